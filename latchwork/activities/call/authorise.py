"""Whether a call has the approval that it needs, for these arguments and today's facts."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from latchwork import feedback
from latchwork.activities.attempt import trace_of
from latchwork.agents.gates import Assessment, Proposal
from latchwork.machine.call import CallStatus, Effect
from latchwork.store import approvals, precedents, principals
from latchwork.store.detaching import has_effects
from latchwork.store.ledger import Ledger
from latchwork.store.rows import RULE, ApprovalRow, ApprovalStatus, CallRow, Cause, new_id

MAY_HAVE_HAPPENED = "The same call was started before, and may have taken effect."
MADE_ACROSS_A_FORK = "This run's source, or a fork, made the same call. It could happen twice."
RESTORED = "The run was restored from a backup, and may have made this call since."


@dataclass(frozen=True)
class _Why:
    """Why a person is asked: a name for programs, and a sentence for the approver."""

    cause: Cause
    note: str


async def authorise(ledger: Ledger, call: CallRow, proposal: Proposal, found: Assessment) -> None:
    """Leave the call cleared, or awaiting a person."""
    if call.effect is Effect.READ:
        return call.move(CallStatus.CLEARED)
    given = await ledger.latest_approval(call)
    if given and (given.status is not ApprovalStatus.APPROVED or given.arguments != call.arguments):
        given = None
    changes = proposal.changes(given.facts, await ledger.masked(found.facts)) if given else {}

    if given and given.decided_by != RULE:
        why = _Why(Cause.FACTS, "The facts changed after it was approved.") if changes else None
        why = why or await _approver_falls_short(ledger, given, found)
        if why is None:
            given.summary = found.summary if call.edited else given.summary
            return call.move(CallStatus.CLEARED)
    else:
        why = await _why_no_rule(ledger, call, proposal, found)
        if why is None and not proposal.tool.gated:
            return call.move(CallStatus.CLEARED)
        if why is None and found.rule_approves:
            return _approve_by_rule(ledger, call, proposal, found, given)

    if given:
        approvals.close(ledger, given, call, ApprovalStatus.STALE)
    request = _request(ledger, call, proposal, found, changes=changes, **(vars(why) if why else {}))
    trace = trace_of(found.rule_error) if found.rule_error else None
    approvals.record(ledger, request, call, changes=changes or None, traceback=trace)
    return call.move(CallStatus.AWAITING)


async def _approver_falls_short(
    ledger: Ledger, given: ApprovalRow, found: Assessment
) -> _Why | None:
    """An edit, or facts that do not make an approval stale, can still call for another approver."""
    if found.permission == given.permission:
        return None
    for name in given.votes:
        approver = await principals.find(ledger.connection, name)
        if not (approver and approver.can(found.permission)):
            note = f"It now takes the permission {found.permission!r}, which {name} lacks."
            return _Why(Cause.APPROVERS, note)
    return None


async def _why_no_rule(
    ledger: Ledger, call: CallRow, proposal: Proposal, found: Assessment
) -> _Why | None:
    """Why a person must decide, whatever a rule says."""
    if ledger.run.restored_at and has_effects(ledger.run, call):
        return _Why(Cause.RESTORED, RESTORED)
    if await precedents.repeats_an_unknown(ledger.connection, call):
        return _Why(Cause.IN_DOUBT, MAY_HAVE_HAPPENED)
    if await precedents.repeats_across_a_fork(ledger.connection, ledger.run, call):
        return _Why(Cause.FORK, MADE_ACROSS_A_FORK)
    if ledger.run.untrusted and proposal.tool.gated:
        note = f"This thread has read {ledger.run.untrusted}, so no rule approves in it."
        return _Why(Cause.UNTRUSTED, note)
    if found.rule_error:
        note = f"The auto_approve rule failed ({feedback.describe(found.rule_error)})."
        return _Why(Cause.RULE_FAILED, note)
    if found.rule_approves and await precedents.was_rejected(ledger.connection, call):
        note = f"An earlier {proposal.tool.name} was rejected in this thread, so no rule applies."
        return _Why(Cause.REJECTED, note)
    return None


def _approve_by_rule(
    ledger: Ledger, call: CallRow, proposal: Proposal, found: Assessment, given: ApprovalRow | None
) -> None:
    if given:  # The record shows the facts on which the call really started.
        given.facts, given.summary = found.facts, found.summary
    else:
        approval = _request(ledger, call, proposal, found, decided_by=RULE)
        approvals.close(ledger, approval, call, ApprovalStatus.APPROVED)
    call.move(CallStatus.CLEARED)


def _request(
    ledger: Ledger, call: CallRow, proposal: Proposal, found: Assessment, **columns: Any
) -> ApprovalRow:
    tool, run = proposal.tool, ledger.run
    expires_at = ledger.now + timedelta(seconds=tool.expires)
    barred = (run.end_user, None if tool.self_approval else run.principal)
    return ledger.add(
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
            created_at=ledger.now,
            expires_at=expires_at,
            remind_at=expires_at - timedelta(seconds=tool.remind) if tool.remind else None,
            barred=[name for name in barred if name],
            votes_needed=tool.quorum,
            **columns,
        )
    )
