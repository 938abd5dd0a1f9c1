"""Deciding, editing, escalating, expiring and closing approvals.

A decision is a change to the approval's row, made under the run's lock. The workflow is then woken
and reads the row, so a forged or repeated signal approves nothing. `activities/guards/approval.py`
is what asks for approvals.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from latchwork import feedback
from latchwork.agents.definition import ToolDefinition
from latchwork.agents.tools.proposal import as_call
from latchwork.agents.values import template
from latchwork.agents.values.arguments import value_at
from latchwork.agents.values.parameters import InvalidValue, check_against
from latchwork.decimals import exact_numbers
from latchwork.machine.call import CallStatus
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database
from latchwork.store.errors import Conflict, Forbidden, Invalid, Unavailable
from latchwork.store.rows import ApprovalRow, ApprovalStatus, CallRow, Cause, EditRow, new_id
from latchwork.store.transaction import RunTransaction, run_transaction
from latchwork.store.workers.presence import UNSERVED
from latchwork.text import MAX_DEPTH, as_text, clean, is_too_deep, jsonable

_UNSERVED = f"select {UNSERVED} from runs where id = $1"


@dataclass(frozen=True)
class CheckEdit:
    """Asks a worker to check the row of `edits` that has this id."""

    __stored_as__ = "CheckEdit"

    edit: str
    is_result: bool = False
    """Whether the row holds a callback's `data`, under that key, and not a call's arguments."""


AskWorker = Callable[[str, CheckEdit], Awaitable[bool]]
"""Has a worker of a task queue carry out the command, and returns whether one did."""


async def check_edit(
    database: Database,
    principal: Principal,
    approval_id: str,
    arguments: dict[str, Any],
    ask_worker: AskWorker,
) -> None:
    """Have a worker check edited arguments before they are approved. The approval is not changed.

    Args:
        database: The database.
        principal: The approver.
        approval_id: The approval. If it is no longer pending, this returns and `decide` says so.
        arguments: What the approver sent. Unchanged arguments are not checked.
        ask_worker: Has a worker of the given task queue carry out the command.

    Raises:
        Forbidden: The principal may not decide the approval.
        Invalid: The tool's schema, validators or gates refuse the arguments.
        Unavailable: No worker checked them.
    """
    run_id = await access.run_of_approval(database.pool, principal, approval_id)
    async with run_transaction(database, run_id) as tx:
        approval = await _load_to_decide(tx, principal, approval_id)
        if approval.status is not ApprovalStatus.PENDING or approval.expires_at <= tx.now:
            return
        call = await tx.call(approval.turn, approval.position)
        if (edited := _checked_edit(approval, await _tool_of(tx, call), arguments)) is None:
            return
    try:
        fault = await find_fault(database, call, edited, ask_worker)
    except Unavailable as why:
        unchecked = "The edit could not be checked, so the approval still waits. Try again."
        raise Unavailable(f"{why} {unchecked}") from None
    if fault:
        raise Invalid(f"{fault} The edit was not recorded, and the approval still waits.")


async def find_fault(
    database: Database,
    call: CallRow,
    values: dict[str, Any],
    ask_worker: AskWorker,
    *,
    is_result: bool = False,
) -> str | None:
    """Return what the tool's own code finds wrong with some values, or None if it accepts them.

    Args:
        database: The database.
        call: The call that the values are for. It is not changed.
        values: Its edited arguments, or a callback's data under the key `data`.
        ask_worker: Reaches a worker, since the API does not have the tool's code.
        is_result: Whether the values are a callback's.

    Raises:
        Unavailable: No worker checked them.
    """
    async with run_transaction(database, call.run) as tx:
        if unserved := await tx.connection.fetchval(_UNSERVED, call.run):
            raise Unavailable(unserved)
        # The values travel in a row, since Temporal's history must hold no content.
        edit = EditRow(
            id=new_id("edit"),
            run=call.run,
            turn=call.turn,
            position=call.position,
            arguments=values,
        )
        tx.add(edit)
    try:
        if not await ask_worker(tx.run.task_queue, CheckEdit(edit.id, is_result)):
            raise Unavailable("No worker answered.")
    finally:
        sql = "delete from edits where id = $1 returning fault"
        fault: str | None = await database.pool.fetchval(sql, edit.id)
    return fault


async def decide(
    database: Database,
    principal: Principal,
    approval_id: str,
    verdict: ApprovalStatus,
    *,
    arguments: dict[str, Any] | None = None,
    reason: str | None = None,
) -> str:
    """Approve or reject, and return the run's id.

    If the approval needs several votes, approving adds one. Rejecting an approval that was granted
    withdraws it, provided that its call has not started.

    Args:
        database: The database.
        principal: The approver.
        approval_id: The approval's id.
        verdict: `APPROVED` or `REJECTED`.
        arguments: The arguments to approve, if the approver has edited them.
        reason: The approver's reason. After a rejection, the model is told it.

    Raises:
        NotFound: There is no such approval, or the principal may not see it.
        Forbidden: The principal may not decide it.
        Conflict: It is no longer pending, or the principal has voted already.
        Invalid: The edited arguments do not fit the tool's schema.
    """
    run_id = await access.run_of_approval(database.pool, principal, approval_id)
    async with run_transaction(database, run_id) as tx:
        approval = await _load_to_decide(tx, principal, approval_id)
        if await expire_overdue(tx):
            tx.wake()
        is_unused = approval in await tx.open_approvals()
        withdraws = is_unused and verdict is ApprovalStatus.REJECTED
        if on_time := approval.status is ApprovalStatus.PENDING or withdraws:
            approval.reason = clean(reason) if reason else None
            await _apply_verdict(tx, approval, principal.id, verdict, arguments)
            tx.wake()
    if not on_time:  # This is raised outside the transaction, so that an expiry is committed.
        by = f", decided by {approval.decided_by}" if approval.decided_by else ""
        raise Conflict(f"Approval {approval_id} is no longer pending: it is {approval.status}{by}.")
    return run_id


async def expire_overdue(tx: RunTransaction) -> bool:
    """Expire a run's overdue approvals, granted or not, and return whether there were any.

    Args:
        tx: The run's transaction.
    """
    overdue = [each for each in await tx.open_approvals() if each.expires_at <= tx.now]
    for approval in overdue:
        await expire(tx, approval, await tx.call(approval.turn, approval.position))
    return bool(overdue)


async def expire(tx: RunTransaction, approval: ApprovalRow, call: CallRow) -> None:
    """Close an approval as expired, and refuse its call.

    Args:
        tx: The run's transaction.
        approval: The approval.
        call: Its call.
    """
    close(tx, approval, call, ApprovalStatus.EXPIRED)
    await tx.settle(call, CallStatus.REFUSED, feedback.expired(call.tool))


async def cancel_repeat(database: Database, repeat: CallRow) -> None:
    """Cancel the pending approval of a repeat whose first try has turned out to have succeeded.

    The repeat goes through its guards again, which give it the first try's result.

    Args:
        database: The database.
        repeat: The repeated call, which can be in another run than the first try.
    """
    async with run_transaction(database, repeat.run) as tx:
        call = await tx.call(repeat.turn, repeat.position)
        approval = await tx.latest_approval(call)
        if approval and approval.status is ApprovalStatus.PENDING:
            approval.reason = "The first try of this call has succeeded after all."
            close(tx, approval, call, ApprovalStatus.CANCELLED, late=True)
            call.move(CallStatus.PROPOSED)
            tx.wake()


async def escalate_and_remind(tx: RunTransaction) -> None:
    """Carry out the escalations and the reminders that are due. Each happens once, and is a step.

    Args:
        tx: The run's transaction.
    """
    for approval in await tx.pending_approvals():
        if approval.due_at > tx.now:
            continue
        call = await tx.call(approval.turn, approval.position)
        while approval.escalate_at and approval.escalate_at[0] <= tx.now:
            permission, *approval.later_permissions = approval.later_permissions
            approval.escalate_at = approval.escalate_at[1:]
            approval.escalated_to = [*approval.escalated_to, permission]
            record(tx, approval, call, "escalated", permission=permission)
        if approval.remind_at and approval.remind_at <= tx.now:
            approval.remind_at = None
            record(tx, approval, call, "reminder")
        call.wake_at = call.wake_at and approval.due_at


def close(
    tx: RunTransaction, approval: ApprovalRow, call: CallRow, status: ApprovalStatus, **detail: Any
) -> None:
    """Give an approval its new status, and record that as a step.

    Args:
        tx: The run's transaction.
        approval: The approval.
        call: Its call.
        status: The new status.
        **detail: More detail for the step.
    """
    approval.status, approval.decided_at = status, approval.decided_at or tx.now
    record(tx, approval, call, **detail)


def record(
    tx: RunTransaction,
    approval: ApprovalRow,
    call: CallRow,
    status: str | None = None,
    **detail: Any,
) -> None:
    """Add a step about an approval, from which its events and webhooks are derived.

    Args:
        tx: The run's transaction.
        approval: The approval.
        call: Its call.
        status: The step's status, such as `vote` or `reminder`. By default it is the approval's.
        **detail: More detail for the step.
    """
    tx.step(
        "approval",
        approval.tool,
        approval.summary,
        status=status or approval.status,
        call=call,
        approval=approval.id,
        decided_by=approval.decided_by,
        votes=approval.votes if approval.votes_needed > 1 else None,
        reason=approval.reason,
        note=approval.note,
        cause=approval.cause,
        **detail,
    )


def replace_arguments(call: CallRow, arguments: dict[str, Any]) -> None:
    """Give a call an approver's arguments, which a worker has yet to validate.

    Args:
        call: The call. It loses its fingerprint and its key, which only a worker can derive again.
        arguments: The edited arguments.
    """
    call.defaulted = [
        path
        for path in call.defaulted
        if value_at(arguments, path) == value_at(call.arguments, path)
    ]
    call.arguments, call.edited = arguments, True
    call.fingerprint = call.key = None


async def _load_to_decide(
    tx: RunTransaction, principal: Principal, approval_id: str
) -> ApprovalRow:
    """Load an approval, and raise `Forbidden` unless the principal may decide it."""
    [approval] = await tx.load(ApprovalRow, "id = $1", approval_id)
    if not any(map(principal.can, approval.permissions)):
        needed = " or ".join(map(repr, approval.permissions))
        raise Forbidden(
            f"Deciding this approval takes the permission {needed}, which {principal.id} lacks."
        )
    if principal.id in approval.barred:
        whose = "acts for" if principal.id == tx.run.user_as_principal else "was started by"
        raise Forbidden(f"This run {whose} {principal.id}, so someone else must decide.")
    return approval


async def _tool_of(tx: RunTransaction, call: CallRow) -> ToolDefinition:
    return (await definitions.get(tx.connection, call.definition)).tools[call.tool]


def _checked_edit(
    approval: ApprovalRow, tool: ToolDefinition, sent: dict[str, Any] | None
) -> dict[str, Any] | None:
    """Return edited arguments in their stored form, or None if nothing was changed.

    Raises:
        Invalid: They do not fit the tool's schema.
    """
    if is_too_deep(sent):
        raise Invalid(f"The edited arguments are nested more than {MAX_DEPTH} deep.")
    exact = exact_numbers(sent, tool.parameters)
    if exact in (None, approval.arguments):
        return None
    arguments = {as_text(name): jsonable(value) for name, value in exact.items()}
    try:
        check_against(tool.parameters, arguments)
    except InvalidValue as fault:
        raise Invalid(f"The edited arguments do not fit {approval.tool}: {fault}") from None
    return arguments


async def _apply_verdict(
    tx: RunTransaction,
    approval: ApprovalRow,
    name: str,
    verdict: ApprovalStatus,
    arguments: dict[str, Any] | None,
) -> None:
    """Record a rejection or a vote by the principal `name`, and move the call on if it decides."""
    call = await tx.call(approval.turn, approval.position)
    if verdict is ApprovalStatus.REJECTED:
        approval.decided_by, approval.decided_at = name, tx.now
        was_granted = approval.status is ApprovalStatus.APPROVED
        close(tx, approval, call, ApprovalStatus.WITHDRAWN if was_granted else verdict)
        told = feedback.rejected(call.tool, approval.reason or "")
        await tx.settle(call, CallStatus.REFUSED, told)
        return
    tool = await _tool_of(tx, call)
    if (edited := _checked_edit(approval, tool, arguments)) is not None:
        if approval.votes_needed > 1:
            approval = _replace_for_new_votes(tx, approval, call, name)
        _apply_edit(approval, call, tool, edited)
    elif name in approval.votes:
        raise Conflict(f"{name} has already approved this. It now needs someone else.")
    approval.votes = [*approval.votes, name]
    if len(approval.votes) < approval.votes_needed:
        # An editor's vote is the first on a new approval, whose step must show it as pending.
        is_new = len(approval.votes) == 1 and approval.proposed_arguments is not None
        record(tx, approval, call, None if is_new else "vote")
        return
    approval.decided_by = name
    # An edited call goes back through its guards, which have not seen the new arguments.
    call.move(CallStatus.CLEARED if approval.proposed_arguments is None else CallStatus.PROPOSED)
    close(tx, approval, call, verdict)


def _replace_for_new_votes(
    tx: RunTransaction, approval: ApprovalRow, call: CallRow, editor: str
) -> ApprovalRow:
    """Replace an approval by one with a new id and no votes.

    An approver who saw the old arguments then cannot approve the edited ones by mistake.
    """
    note = f"{editor} edited the arguments, so it needs approving again."
    fresh = replace(approval, id=new_id("apr"), votes=[], note=note, created_at=tx.now)
    fresh.cause = Cause.EDITED
    close(tx, approval, call, ApprovalStatus.STALE)
    return tx.add(fresh)


def _apply_edit(
    approval: ApprovalRow, call: CallRow, tool: ToolDefinition, arguments: dict[str, Any]
) -> None:
    approval.summary = as_call(call.tool, arguments)
    # The template may need what only a worker has, such as a default or a typed value. The plain
    # call then serves as the summary.
    with suppress(ArithmeticError, LookupError, AttributeError, TypeError, ValueError):
        if tool.summary:
            values = {"facts": approval.facts} | arguments
            approval.summary = template.sentence(tool.summary, values)
    approval.proposed_arguments, approval.arguments = call.arguments, arguments
    replace_arguments(call, arguments)
    # This has a worker derive the new resource and key at once, even if more votes are needed.
    call.move(CallStatus.PROPOSED)
