"""Cancelling and resuming a run, and recording what a person says became of a call in doubt."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, JsonValue

from latchwork import feedback
from latchwork.agents.budget import Budget
from latchwork.machine.call import CallStatus
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import FIXED_BY_A_DEPLOY, StopReason
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select_one
from latchwork.store.errors import Conflict, Forbidden, Invalid
from latchwork.store.guards import locks
from latchwork.store.rows import ApprovalRow, ApprovalStatus, CallRow, RunRow
from latchwork.store.runs import approvals
from latchwork.store.runs.starting import changed_budget
from latchwork.store.transaction import (
    Result,
    RunTransaction,
    calls_of_turn,
    is_unknown_irreversible,
    lock_run,
    run_transaction,
)
from latchwork.text import as_text


class GivenOutcome(BaseModel, extra="forbid"):
    """What a person says became of a call whose outcome is unknown."""

    happened: bool
    result: JsonValue = Field(None, description="What the tool would have returned.")


async def cancel(database: Database, principal: Principal, run_id: str) -> None:
    """Ask a run to stop, on a principal's behalf. See `request_stop`.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The run's id.

    Raises:
        Conflict: The run has already succeeded or failed.
    """
    await access.require_steering(database, principal, run_id, "Cancelling")
    async with run_transaction(database, run_id) as tx:
        if tx.run.status in (RunStatus.SUCCEEDED, RunStatus.FAILED):
            raise Conflict(f"{run_id} has already {tx.run.status}.")
        text = f"Cancelled by {principal.id}."
        await request_stop(tx, StopReason.CANCELLED, text, by=principal.id)


async def request_stop(
    tx: RunTransaction, reason: StopReason, detail: str, *, by: str | None = None
) -> None:
    """Keep a run and its children from starting anything more, and cancel their pending approvals.

    The run does not end here. Its workflow ends it once the mutations that have started are over.

    Args:
        tx: The run's transaction.
        reason: The stop reason with which it will end.
        detail: The particulars, for a person.
        by: The name of the principal who asked, if one did.
    """
    run = tx.run
    if run.status.ended:
        return
    if run.cancel_reason:
        # It has been asked before, but its workflow may have been terminated since.
        tx.wake()
        return
    run.cancel_reason, run.stop_reason, run.stop_detail = reason, reason, detail
    tx.step("run", reason, detail, status="stopping", by=by)
    for approval in await tx.pending_approvals():
        call = await tx.call(approval.turn, approval.position)
        approvals.close(tx, approval, call, ApprovalStatus.CANCELLED)
    tx.set_status(RunStatus.RUNNING)
    tx.wake()
    for child in run.lent:
        child_tx = await lock_run(tx.connection, child)
        why = f"Its parent, {run.id}, was stopped."
        await request_stop(child_tx, StopReason.CANCELLED, why, by=by)
        await child_tx.flush()


async def resume(
    database: Database,
    principal: Principal,
    run_id: str,
    budget: Budget | None,
    outcomes: Mapping[str, GivenOutcome],
) -> list[str]:
    """Record the outcomes of calls in doubt, and resume the run if it is halted.

    A call's approvers may give its outcome in a run that is not theirs. That resumes the run only
    if the run could not have gone on without an outcome.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The run's id.
        budget: The ceilings to change, if any.
        outcomes: What became of each call in doubt, by the call's label.

    Returns:
        The ids of the runs that were woken, whose outbox entries the caller should deliver.

    Raises:
        Forbidden: The principal may not resume the run, or give one of the outcomes.
        Conflict: The run is not halted, and the request does more than give outcomes.
        Invalid: An outcome is for a call that is not in doubt, or one that is needed is missing.
    """
    run = await access.run_row(database.pool, principal, run_id)
    if budget or not outcomes:
        await access.require_steering(database, principal, run_id, "Resuming")
    run.require_content()
    async with run_transaction(database, run_id) as tx:
        halted = tx.run.status is RunStatus.HALTED
        if not halted and (budget or not outcomes):
            raise Conflict(f"{run_id} is {tx.run.status}. Only a halted run can be resumed.")
        needed_outcome = await _any_needs_outcome(tx)
        resumes = halted and (
            needed_outcome or await access.may_steer(tx.connection, principal, run)
        )
        await _record_outcomes(tx, principal, outcomes)
        if outcomes:
            await locks.queue_wakes(tx.connection)
        children = await _resume(tx, principal, budget) if resumes else []
        tx.wake()
    return [run_id, *children, *(await locks.wake_blocked(database) if outcomes else ())]


async def require_higher_ceiling(
    database: Database, principal: Principal, run_id: str, budget: Budget | None
) -> None:
    """Check that resuming a run would not just halt it again at the same ceiling.

    This is not part of `resume`, since a replay must accept the resumes that older releases did.

    Args:
        database: The database.
        principal: Who wants to resume the run.
        run_id: The run.
        budget: The ceilings that they change.

    Raises:
        Conflict: The run is halted at a ceiling that `budget` does not raise.
    """
    run = await access.require_steering(database, principal, run_id, "Resuming")
    if (run.status, run.stop_reason) != (RunStatus.HALTED, StopReason.BUDGET):
        return
    # A child gives back the budget that it did not use, so there may be room by now.
    if any(c.child and c.started_at for c in await calls_of_turn(database.pool, run.id, run.turn)):
        return
    reached = await database.pool.fetchval(
        """select detail->>'ceiling' from steps where run = $1
           and (kind, name) = ('guard', 'budget') order by number desc limit 1""",
        run_id,
    )
    raised = run.ceilings.changed(budget).raised_above(run.ceilings) if budget else []
    if reached and reached not in raised:
        raise Conflict(f"{run_id} was not resumed, since it would halt again. {run.stop_detail}")


async def require_resumable(
    database: Database, principal: Principal, run_id: str, budget: Budget | None
) -> None:
    """Raise what `resume` would raise for a halted run if it were given no outcome.

    Args:
        database: The database.
        principal: Someone who may steer the run.
        run_id: The run, which is not changed.
        budget: The ceilings that they would change.

    Raises:
        Invalid: The run needs an outcome, or the budget does not fit its agent.
        Forbidden: The principal may not raise a ceiling so far.
    """
    async with run_transaction(database, run_id) as tx:
        await _record_outcomes(tx, principal, {})
        await _budget_after(tx, principal, budget)


async def resume_if_cause_is_gone(database: Database, run_id: str) -> None:
    """Resume a run after a deploy or after its tenant's suspension, if that is why it is halted.

    Args:
        database: The database.
        run_id: The run's id.
    """
    async with run_transaction(database, run_id) as tx:
        is_halted, reason = tx.run.status is RunStatus.HALTED, tx.run.stop_reason
        if is_halted and reason in (*FIXED_BY_A_DEPLOY, StopReason.SUSPENDED):
            cause = "a deploy" if reason in FIXED_BY_A_DEPLOY else "the tenant's suspension"
            _end_halt(tx, f"Resumed after {cause}.")
            tx.wake()


async def wake_after_late_result(tx: RunTransaction) -> None:
    """Wake the run of a call whose result came late, and the calls that its locks blocked.

    If the run had halted only for want of that result, it is resumed.

    Args:
        tx: The transaction in which the result is recorded.
    """
    run = tx.run
    await locks.queue_wakes(tx.connection)
    if run.status.ended:
        return
    halted_for_it = run.status is RunStatus.HALTED and run.stop_reason == StopReason.UNKNOWN_OUTCOME
    # Someone ended a detached run's workflow, so only a person may start it again.
    if halted_for_it and not run.detached and not await _any_needs_outcome(tx):
        _end_halt(tx, "Resumed, since the result has come.")
    tx.wake()


async def why_not_settle(
    db: Queryable, principal: Principal, run: RunRow, call: CallRow
) -> str | None:
    """Return why a principal may not give the outcome of a call in doubt, or None if it may.

    Saying that a payment did not happen lets it be made again, and saying that it did closes the
    matter. So only those who could have approved the call may say either.

    Args:
        db: The database.
        principal: Someone who may see the run.
        run: The call's run.
        call: The call.
    """
    if principal.can("admin"):
        return None
    settling = f"Giving the outcome of {call.tool} (call {call.label})"
    where = "(run, turn, position) = ($1, $2, $3) order by number desc limit 1"
    if approval := await select_one(db, ApprovalRow, where, *call.place):
        if not principal.can_any(approval.permissions):
            needed = " or ".join(map(repr, approval.permissions))
            return f"{settling} takes the permission {needed}, which {principal.id} lacks."
        if principal.id in approval.barred:
            return f"{settling} is for its approvers, and {principal.id} is barred from those."
        return None
    # A restore can put a call in doubt before its approvers have been worked out.
    tool = call.definition and (await definitions.get(db, call.definition)).tools.get(call.tool)
    if tool and tool.approval:
        return f"{settling} takes an admin, since its approvers are not on record."
    if not principal.controls(run.principal):
        return f"{settling} is for the principal who started the run, or an admin."
    return None


async def _record_outcomes(
    tx: RunTransaction, principal: Principal, outcomes: Mapping[str, GivenOutcome]
) -> None:
    """Settle calls in doubt as a person says. Raise if an outcome that is needed is missing."""
    unknown = {call.label: call for call in await tx.calls_in_doubt()}
    for label, outcome in outcomes.items():
        if label not in unknown:
            raise Invalid(
                f"Call {label!r} is not in doubt. Those that are: {', '.join(unknown) or 'none'}."
            )
        call = unknown[label]
        if refusal := await why_not_settle(tx.connection, principal, tx.run, call):
            raise Forbidden(refusal)
        if outcome.happened:
            tx.run.tool_calls += not call.counted
            call.counted = True
            given = call.late_result if outcome.result is None else as_text(outcome.result)
            # The command line and the console take a result as text, even where it is JSON.
            form = None if isinstance(outcome.result, str | None) else "json"
            result = Result(
                given or feedback.confirmed_by_person(call.tool), form=form if given else "note"
            )
            await tx.settle(call, CallStatus.SUCCEEDED, result, resolved_by=principal.id)
        elif not (call.tries or call.answered):
            await _propose_again(tx, call, principal)
        else:
            text = feedback.did_not_happen(call.tool, "a person")
            await tx.settle(call, CallStatus.FAILED, text, resolved_by=principal.id)
    if left := [f"{it.label} ({it.tool})" for it in unknown.values() if _needs_outcome(it)]:
        raise Invalid(f"Say in `outcomes` whether each of these calls happened: {', '.join(left)}.")


def _needs_outcome(call: CallRow) -> bool:
    """Return whether the run cannot go on until a person gives this call's outcome.

    Normally that is so only of an irreversible call. After a restore it is so of a write too, since
    the model has not been told anything about it.
    """
    return is_unknown_irreversible(call) or (
        call.status is CallStatus.UNKNOWN and not call.answered
    )


async def _any_needs_outcome(tx: RunTransaction) -> bool:
    return any(map(_needs_outcome, await tx.calls_in_doubt()))


async def _propose_again(tx: RunTransaction, call: CallRow, principal: Principal) -> None:
    """Send a call through its guards again, if a restore put it in doubt and it never started."""
    call.move(CallStatus.PROPOSED)
    call.started_at = None
    await tx.release(call)
    text = f"{call.tool} did not run after the backup, so it is proposed again."
    tx.step("guard", "restored", text, call=call, resolved_by=principal.id)


async def _resume(tx: RunTransaction, principal: Principal, budget: Budget | None) -> list[str]:
    """Resume a halted run and any children that halted with it. Return those children's ids."""
    run, reason = tx.run, tx.run.stop_reason
    run.budget = await _budget_after(tx, principal, budget)
    # The guards against failures, loops and changed models start afresh. They would otherwise halt
    # the run again at once.
    run.model_failures, run.progress_turn, run.model_versions = 0, run.turn, {}
    changes = budget and budget.model_dump(exclude_unset=True)
    _end_halt(tx, f"Resumed by {principal.id}.", budget=changes, by=principal.id)
    resumed = []
    for child in run.lent if reason in (StopReason.WORKFLOW_LOST, StopReason.RESTORED) else ():
        child_tx = await lock_run(tx.connection, child)
        halted_too = (child_tx.run.status, child_tx.run.stop_reason) == (RunStatus.HALTED, reason)
        if halted_too and not await _any_needs_outcome(child_tx):
            resumed += [child, *await _resume(child_tx, principal, None)]
            child_tx.wake()
            await child_tx.flush()
    return resumed


async def _budget_after(
    tx: RunTransaction, principal: Principal, budget: Budget | None
) -> dict[str, Any]:
    """Return the run's budget with a principal's changes, or raise if they may not make them."""
    run = tx.run
    if run.parent and budget and run.ceilings.changed(budget).raised_above(run.ceilings):
        principal.require("budget", "Raising a child's ceiling above its share of its parent's")
    return changed_budget(principal, await tx.definition(), run.ceilings, budget)


def _end_halt(tx: RunTransaction, text: str, **detail: Any) -> None:
    if tx.run.detached and tx.run.stop_reason == StopReason.SUSPENDED:
        detail["while_waiting"] = True
    tx.run.resumes += 1
    tx.run.stop_reason = tx.run.stop_detail = None
    tx.set_status(RunStatus.RUNNING)
    tx.step("run", "resume", text, status="running", **detail)
