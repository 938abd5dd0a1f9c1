"""The guards that give a call the approval it needs, or make it wait for one.

A tool's *rule* is its `auto_approve` hook, which can approve a call without a person. Some
situations need a person whatever the rule says, even for a write that otherwise needs no approval.
`_why_person_needed` lists them.

An approval covers the arguments and the *facts* that its approvers saw. The facts are what the
tool's precondition returned. If either has changed when the call is about to start, the approval
is *stale*, and a person is asked again.
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from latchwork import feedback
from latchwork.activities.guards.candidate import Candidate
from latchwork.activities.runtime.attempt import format_traceback
from latchwork.agents.tools.routing import Limit
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.waits import Wait
from latchwork.store.auth import principals
from latchwork.store.guards import call_history, repeats, rule_limits
from latchwork.store.guards.repeats import EarlierTry
from latchwork.store.queries import attachments
from latchwork.store.recovery.detaching import has_effects
from latchwork.store.rows import RULE, ApprovalRow, ApprovalStatus, CallRow, Cause, RunRow, new_id
from latchwork.store.runs import approvals
from latchwork.store.transaction import Result, RunTransaction

MADE_ACROSS_A_FORK = "This run's source, or a fork, made the same call. It could happen twice."
RESTORED = "The run was restored from a backup, and may have made this call since."


@dataclass(frozen=True)
class _ReasonToAsk:
    """Why a person is asked, as a stored name and as a sentence for the approver."""

    cause: Cause
    note: str


async def require_live_approval(candidate: Candidate) -> None:
    """Refuse a call whose granted approval has expired, and hold an edited one that lacks votes.

    Args:
        candidate: The call.
    """
    tx, call = candidate.tx, candidate.call
    latest = None if call.effect is Effect.READ else await tx.latest_approval(call)
    if latest is None:
        return
    if call.edited:  # The API stored the edit, but only a worker can work out its resource.
        latest.resource = call.resource
    if latest.status is ApprovalStatus.PENDING:
        call.begin_wait(Wait.APPROVAL, until=latest.due_at)
    elif latest.status is ApprovalStatus.APPROVED and latest.expires_at <= tx.now:
        await approvals.expire(tx, latest, call)


async def pretend_in_dry_run(candidate: Candidate) -> None:
    """Settle a dry run's mutation with an account of what would have happened.

    Args:
        candidate: The call.
    """
    if not candidate.only_pretends:
        return
    tx, tool, found = candidate.tx, candidate.tool, candidate.assessment
    needs_person = _is_distrusted(tx.run, tool) or (tool.needs_approval and not found.rule_approves)
    why = None if needs_person else await _why_beyond_limits(candidate, _charges(candidate))
    needs_person = needs_person or why is not None
    result = Result("", feedback.dry_run(found.summary, needs_person))
    detail = {"summary": found.summary, "facts": found.facts, "needs_person": needs_person}
    detail["cause"] = why and why.cause
    await tx.settle(candidate.call, CallStatus.SUCCEEDED, result, guard="dry_run", **detail)


async def require_approval(candidate: Candidate) -> None:
    """Clear a call that has the approval it needs, or needs none. Otherwise ask a person.

    Args:
        candidate: The call, after its tool's own checks.
    """
    tx, call, proposal = candidate.tx, candidate.call, candidate.proposal
    found, tries = candidate.assessment, candidate.earlier_tries
    if call.effect is Effect.READ:
        return call.move(CallStatus.CLEARED)
    given = await tx.latest_approval(call)
    if given and given.status is not ApprovalStatus.APPROVED:
        given = None
    changes = proposal.changes(given.facts, await tx.masked(found.facts)) if given else {}

    if given and (given.decided_by != RULE or given.arguments != call.arguments):
        # A person approved the call or edited it, so a rule has no say.
        why = _why_stale(given, call, changes, tries)
        why = why or await _why_other_approvers(candidate, given)
        if why is None:
            given.summary = found.summary if call.edited else given.summary
            return call.move(CallStatus.CLEARED)
        # Whoever is asked again must hear of any try in doubt, whatever else has changed.
        why = _earlier_try_reason(tries) if tries else why
    else:
        why = await _why_person_needed(candidate)
        if why is None and not proposal.tool.needs_approval:
            return call.move(CallStatus.CLEARED)
        if why is None and found.rule_approves:
            why = await _approve_by_rule(candidate, given)
            if why is None:
                return call.move(CallStatus.CLEARED)

    if given:
        approvals.close(tx, given, call, ApprovalStatus.STALE)
    request = _new_approval(candidate, changes=changes, **(vars(why) if why else {}))
    _schedule_escalations(request, proposal.tool, given)
    request.attachments = await attachments.of_run(tx.connection, call.run)
    trace = format_traceback(found.rule_error) if found.rule_error else None
    approvals.record(tx, request, call, changes=changes or None, traceback=trace)
    call.begin_wait(Wait.APPROVAL, until=request.due_at)
    return await tx.release(call)


def _is_distrusted(run: RunRow, tool: AnyTool) -> bool:
    """Return whether a mutation needs a person because untrusted content could have asked for it.

    An undo is exempt because no model chooses its calls. So is calling a sub-agent, because the
    child run counts as having read the same content.
    """
    only_delegates = tool.agent is not None and not tool.needs_approval
    return bool(run.untrusted) and not (tool.allow_untrusted or run.undoes or only_delegates)


def _why_stale(
    given: ApprovalRow, call: CallRow, changes: dict[str, Any], tries: list[EarlierTry]
) -> _ReasonToAsk | None:
    """Return why a granted approval no longer covers what would happen, or None if it does."""
    if given.arguments != call.arguments:
        note = "The tool's defaults or validators changed the edited arguments."
        return _ReasonToAsk(Cause.EDITED, note)
    if changes:
        return _ReasonToAsk(Cause.FACTS, "The facts changed after it was approved.")
    # The approver must have been told of every try in doubt, and so be asked after it began.
    was_told = given.cause in (Cause.IN_DOUBT, Cause.RESTORED)
    starts = (each.call.started_at or given.created_at for each in tries)
    if any(not was_told or start > given.created_at for start in starts):
        return _earlier_try_reason(tries)
    return None


async def _why_other_approvers(candidate: Candidate, given: ApprovalRow) -> _ReasonToAsk | None:
    """Return why those who approved no longer suffice, after an edit, a deploy or new facts."""
    tx, tool, found = candidate.tx, candidate.tool, candidate.assessment
    starter = tx.run.principal
    if len(given.votes) < tool.quorum:
        return _ReasonToAsk(Cause.APPROVERS, f"It now takes {tool.quorum} approvers.")
    if not tool.self_approval and starter in given.votes:
        note = f"{starter} started the run, and may no longer approve this."
        return _ReasonToAsk(Cause.APPROVERS, note)
    allowed = [found.permission, *_escalated_still(given, found.permission, tool)]
    for name in given.votes if allowed != given.permissions else ():
        approver = await principals.find(tx.connection, name)
        if not (approver and approver.can_any(allowed)):
            note = f"It now takes the permission {found.permission!r}, which {name} lacks."
            return _ReasonToAsk(Cause.APPROVERS, note)
    return None


def _escalated_still(earlier: ApprovalRow | None, permission: str, tool: AnyTool) -> list[str]:
    """Return the escalations of an earlier approval of a call that hold for it from now on.

    They lapse if the call now takes another permission, since its holders have had no time to
    decide, or if a deploy has removed them.
    """
    reached = earlier.escalated_to if earlier and earlier.permission == permission else []
    return [each for each in reached if each in tool.escalations]


def _schedule_escalations(request: ApprovalRow, tool: AnyTool, stale: ApprovalRow | None) -> None:
    """Set when a new request escalates. Whoever could decide the one it replaces still can."""
    request.escalated_to = _escalated_still(stale, request.permission, tool)
    later = {name: it for name, it in tool.escalations.items() if name not in request.permissions}
    request.later_permissions = list(later)
    request.escalate_at = [request.created_at + timedelta(seconds=it) for it in later.values()]


async def _why_person_needed(candidate: Candidate) -> _ReasonToAsk | None:
    """Return why a person must decide whatever a rule says, or None if there is no such reason."""
    tx, call, proposal = candidate.tx, candidate.call, candidate.proposal
    found, tries, identity = candidate.assessment, candidate.earlier_tries, candidate.identity
    db, run = tx.connection, tx.run
    if run.restored_at and has_effects(run, call):
        return _ReasonToAsk(Cause.RESTORED, RESTORED)
    if tries:
        return _earlier_try_reason(tries)
    if await call_history.repeats_across_a_fork(db, run, call.tool, identity.fingerprints):
        return _ReasonToAsk(Cause.FORK, MADE_ACROSS_A_FORK)
    if _is_distrusted(run, proposal.tool) and not await _is_own_mark(tx, call, proposal.tool):
        note = (
            f"This thread has read {run.untrusted}, so its changes need a person. "
            "A tool that is safe there can be declared with allow_untrusted=True."
        )
        return _ReasonToAsk(Cause.UNTRUSTED, note)
    if found.rule_error:
        note = f"The auto_approve rule failed ({feedback.describe(found.rule_error)})."
        return _ReasonToAsk(Cause.RULE_FAILED, note)
    if found.rule_approves and await call_history.was_rejected(db, call):
        note = f"An earlier {call.tool} was rejected in this thread, so no rule applies."
        return _ReasonToAsk(Cause.REJECTED, note)
    if found.rule_approves and proposal.tool.resource:
        period = timedelta(seconds=proposal.tool.expires)
        if await call_history.is_resource_barred(db, call, since=tx.now - period):
            resource = candidate.shown_resource
            note = f"An earlier {call.tool} on {resource} was rejected, so no rule applies."
            return _ReasonToAsk(Cause.REJECTED, note)
    needs_nobody = found.rule_approves or not proposal.tool.needs_approval
    if needs_nobody and await repeats.key_was_rejected(db, identity):
        note = "An earlier call with the same business key was rejected, so no rule applies."
        return _ReasonToAsk(Cause.REJECTED, note)
    return None


async def _is_own_mark(tx: RunTransaction, call: CallRow, tool: AnyTool) -> bool:
    """Return whether the thread became untrusted only in the turn of a write that is being retried.

    An untrusted tool marks its thread as it starts. That must not make its own next try need a
    person.
    """
    if tx.run.mark_is_shared:
        return False
    is_retried_write = call.tries > 0 and tool.untrusted and not tool.needs_approval
    return is_retried_write and await call_history.was_marked_this_turn(tx.connection, call.run)


def _earlier_try_reason(tries: list[EarlierTry]) -> _ReasonToAsk:
    """Describe the latest try in doubt of the same call, or else the latest of any call."""
    tried = max(reversed(tries), key=lambda each: each.is_same)
    first = tried.call
    what = "The same call" if tried.is_same else f"A call of {first.tool} on the same thing"
    outcome = "did take effect" if first.misreported else "may have taken effect, or may still"
    note = f"{what} was started before (call {first.label} of {first.run}), and {outcome}."
    return _ReasonToAsk(Cause.IN_DOUBT, note)


async def _approve_by_rule(candidate: Candidate, given: ApprovalRow | None) -> _ReasonToAsk | None:
    """Record that the rule approves a call, or else return which of its limits forbids that."""
    tx, call, found = candidate.tx, candidate.call, candidate.assessment
    charges = _charges(candidate)
    usage = {counter: str(amount) for _, counter, amount in charges} or None
    has_its_room = given is not None and given.limit_usage == usage
    if not has_its_room and (why := await _why_beyond_limits(candidate, charges)):
        return why
    if given:  # The record shows the facts on which the call really started.
        given.facts, given.summary, given.limit_usage = found.facts, found.summary, usage
    else:
        approval = _new_approval(candidate, decided_by=RULE, limit_usage=usage)
        approvals.close(tx, approval, call, ApprovalStatus.APPROVED)
    return None


def _charges(candidate: Candidate) -> list[tuple[Limit, str, Decimal]]:
    return [(it, *it.charge(candidate.proposal.offered())) for it in candidate.tool.limits]


async def _why_beyond_limits(
    candidate: Candidate, charges: list[tuple[Limit, str, Decimal]]
) -> _ReasonToAsk | None:
    tx, call = candidate.tx, candidate.call
    if charges and (limit := await rule_limits.first_exceeded(tx, call, charges)):
        note = f"The rule may approve at most {limit}, and this call does not fit within that."
        return _ReasonToAsk(Cause.LIMIT, note)
    return None


def _new_approval(candidate: Candidate, **columns: Any) -> ApprovalRow:
    """Add a pending approval for the call, with any further columns."""
    tx, call, tool, found = candidate.tx, candidate.call, candidate.tool, candidate.assessment
    expires_at = max(tx.now, call.not_before or tx.now) + timedelta(seconds=tool.expires)
    barred = (tx.run.user_as_principal, None if tool.self_approval else tx.run.principal)
    return tx.add(
        ApprovalRow(
            id=new_id("apr"),
            run=call.run,
            turn=call.turn,
            position=call.position,
            tool=call.tool,
            resource=call.resource,
            arguments=call.arguments,
            summary=found.summary,
            facts=found.facts,
            permission=found.permission,
            created_at=tx.now,
            not_before=call.not_before,
            expires_at=expires_at,
            remind_at=expires_at - timedelta(seconds=tool.remind) if tool.remind else None,
            barred=[name for name in barred if name],
            votes_needed=tool.quorum,
            **columns,
        )
    )
