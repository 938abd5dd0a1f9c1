"""Writes the audit log, whose entries form chains in which each hash covers the entry before.

Each run has a chain. It grows under the run's row lock, in the same statement as the change that it
describes, so it needs no lock and no round trip of its own. Changes that belong to no run, such as
a new key, have chains of their own.

Content, such as a call's arguments, appears only as digests that are salted per run. Once the salt
and the content are erased, the digests reveal nothing and the chain can still be verified.
`queries/audit_log.py` reads and verifies the log.
"""

import hmac
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from latchwork.machine.call import IN_DOUBT, CallStatus, Effect
from latchwork.names import DEFAULT_TENANT
from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, switched_to
from latchwork.store.db.unit import UnitOfWork, insert
from latchwork.store.rows import (
    ApprovalRow,
    ApprovalStatus,
    CallRow,
    ResultRow,
    Row,
    RunRow,
    StepRow,
)
from latchwork.text import digest

# `FAILED` is here because a late result can turn even a failure into a success.
_OUTCOME_CAN_CHANGE = (CallStatus.STARTED, CallStatus.PENDING, *IN_DOUBT, CallStatus.FAILED)
_HAS_DECIDER = (ApprovalStatus.APPROVED, ApprovalStatus.REJECTED, ApprovalStatus.WITHDRAWN)


@dataclass(kw_only=True)
class AuditRow(Row):
    """One entry of the audit log."""

    table = "audit"

    chain: str
    """A run's id, or else `key:NAME`, `tool:NAME`, `schedule:ID` and so on."""
    number: int
    at: datetime
    event: str
    actor: str | None
    detail: dict[str, Any]
    """Ids, names and figures, which an erasure leaves in place."""
    digests: dict[str, str]
    """A salted digest of each piece of content."""
    hash: str = ""

    def hash_after(self, previous: str | None) -> str:
        """Return the hash that this entry must have.

        Args:
            previous: The hash of the entry before it, or None if it is the first of its chain.
        """
        fields = [self.chain, self.number, self.at.astimezone(UTC).isoformat(), self.event]
        return digest([previous, *fields, self.actor, self.detail, self.digests])


@dataclass(frozen=True)
class _AuditEvent:
    """An entry before it has been numbered and its content has been turned into digests."""

    name: str
    actor: str | None
    detail: dict[str, Any]
    content: dict[str, Any] = field(default_factory=dict)


def salted(salt: str, content: Any) -> str:
    """Return the digest that stands for some content in the log.

    Args:
        salt: The run's `audit_salt`.
        content: JSON data.
    """
    return hmac.new(salt.encode(), digest(content).encode(), "sha256").hexdigest()


async def extend(unit: UnitOfWork, run: RunRow, now: datetime) -> None:
    """Add an entry to a run's chain for each change that is about to be written.

    The entries are derived from the changed rows, so no code that starts a mutation or records a
    decision can forget to log it.

    Args:
        unit: The unit of work that holds the changes. The entries are added to it.
        run: The run, whose row lock must be held.
        now: The present time.
    """
    for event in list(_events(unit, run)):
        salt = run.audit_salt = run.audit_salt or secrets.token_hex(16)
        # The digest is of the masked content. A card number could be guessed from its own digest.
        content = await unit.masked(event.content)
        entry = AuditRow(
            chain=run.id,
            number=run.audit_length + 1,
            at=now,
            event=event.name,
            actor=event.actor,
            detail={name: value for name, value in event.detail.items() if value is not None},
            digests={name: salted(salt, it) for name, it in content.items() if it is not None},
        )
        entry.hash = entry.hash_after(run.audit_head)
        run.audit_length, run.audit_head = unit.add(entry).number, entry.hash


async def append(
    connection: Connection, chain: str, event: str, actor: str | None, **detail: Any
) -> None:
    """Add an entry for a change that belongs to no run.

    Args:
        connection: The transaction that makes the change.
        chain: The chain's name, such as `tool:refund`. It must be unique across tenants, so pass
            a name that tenants can share through `tenancy.qualified`.
        event: What happened, such as `tool.paused`.
        actor: Who did it, if that is known.
        **detail: Ids and names. They are stored as they are, so they must not be content.
    """
    if tenancy.current() is None:  # What concerns all tenants is logged in the default one.
        async with switched_to(connection, DEFAULT_TENANT):
            return await append(connection, chain, event, actor, **detail)
    # The upsert locks this chain's head until the commit. Other chains are not held up.
    [(number, previous, now)] = await connection.fetch(
        """insert into audit_heads values ($1, 1) on conflict (chain)
           do update set length = audit_heads.length + 1
           returning length, head, exact_clock()""",
        chain,
    )
    entry = AuditRow(
        chain=chain, number=number, at=now, event=event, actor=actor, detail=detail, digests={}
    )
    entry.hash = entry.hash_after(previous)
    await insert(connection, entry)
    await connection.execute("update audit_heads set head = $2 where chain = $1", chain, entry.hash)
    return None


def _events(unit: UnitOfWork, run: RunRow) -> Iterator[_AuditEvent]:
    """Yield the events that the unit's changes amount to, with decisions before their effects."""
    steps = [step for step, _ in unit.pending(StepRow)]
    for _, before in unit.pending(RunRow):
        yield from _of_run(run, before, steps)
    for approval, before in unit.pending(ApprovalRow):
        if approval.status not in (ApprovalStatus.PENDING, before.get("status")):
            decided = approval.status in _HAS_DECIDER
            yield _of_approval(approval, approval.status, approval.decided_by if decided else None)
        elif approval.votes != before.get("votes", []):
            yield _of_approval(approval, "vote", approval.votes[-1])
        elif before and approval.escalated_to != before["escalated_to"]:
            detail = {"approval": approval.id, "to": approval.escalated_to}
            yield _AuditEvent("approval.escalated", None, detail)
    for step in steps:
        if step.kind in ("callback", "guard") and "by" in step.detail:
            # Someone has sent a callback, or has ended a wait early.
            is_early_end = step.status == "timeout" or step.name == "wait_ended"
            name = "wait.ended" if is_early_end else "callback.received"
            label = None if step.position is None else f"{step.turn}.{step.position}"
            said = {"data": step.detail.get("data"), "text": step.text}
            yield _AuditEvent(name, step.detail["by"], {"call": label}, said)
    results = {result.message: result.text for result, _ in unit.pending(ResultRow)}
    for call, before in unit.pending(CallRow):
        if before and call.effect is not Effect.READ:
            yield from _of_mutation(call, before, steps, results.get(call.message))


def _of_run(run: RunRow, before: dict[str, Any], steps: list[StepRow]) -> Iterator[_AuditEvent]:
    by = next((step.detail["by"] for step in steps if "by" in step.detail), None)
    if not before:
        names = ("agent", "definition", "budget", "dry_run", "forked_from", "undoes")
        detail = {name: getattr(run, name) or None for name in names}
        yield _AuditEvent("run.started", run.principal, detail)
        return
    if run.budget != before["budget"]:
        yield _AuditEvent("budget.changed", by, {"was": before["budget"], "now": run.budget})
    if run.resumes != before["resumes"]:
        yield _AuditEvent("run.resumed", by, {})
    if run.cancel_reason != before["cancel_reason"]:
        yield _AuditEvent("run.stopped", by, {"reason": run.cancel_reason})


def _of_approval(approval: ApprovalRow, verdict: str, actor: str | None) -> _AuditEvent:
    call = f"{approval.turn}.{approval.position}"
    detail = {"approval": approval.id, "call": call, "tool": approval.tool}
    names = ("arguments", "proposed_arguments", "facts", "reason")
    content = {name: getattr(approval, name) for name in names}
    return _AuditEvent(f"approval.{verdict}", actor, detail, content)


def _of_mutation(
    call: CallRow, before: dict[str, Any], steps: list[StepRow], result: str | None
) -> Iterator[_AuditEvent]:
    detail = {"call": call.label, "tool": call.tool, "effect": call.effect, "try": call.tries}
    content = {"arguments": call.arguments}
    if call.status is CallStatus.STARTED and call.tries != before["tries"]:
        yield _AuditEvent("mutation.started", None, detail, content)
    elif before["status"] in _OUTCOME_CAN_CHANGE and call.status not in (
        before["status"],
        CallStatus.STARTED,
    ):
        outcome = "postponed" if call.status is CallStatus.CLEARED else call.status
        resolver = _person_named(steps, call, "resolved_by")
        yield _AuditEvent(f"mutation.{outcome}", resolver, detail, {**content, "result": result})
    if call.late_result != before["late_result"]:
        yield _AuditEvent("mutation.late_result", None, detail, {"result": call.late_result})
    if call.overrunning and not before["overrunning"]:
        yield _AuditEvent("mutation.overran", None, detail)
    if releaser := _person_named(steps, call, "released_by"):
        yield _AuditEvent("mutation.released", releaser, detail)


def _person_named(steps: list[StepRow], call: CallRow, role: str) -> str | None:
    """Return who is named under `role` in the detail of one of the call's steps, if anyone is."""
    own = (step for step in steps if (step.turn, step.position) == (call.turn, call.position))
    return next((step.detail[role] for step in own if role in step.detail), None)
