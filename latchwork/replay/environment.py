"""Repeats what people, the clock and child runs did to the recorded run."""

from contextlib import suppress
from decimal import Decimal

from latchwork.activities.model import model_call
from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.gateway import ConfigError, Model
from latchwork.machine.call import CallStatus
from latchwork.machine.stops import StopReason
from latchwork.replay.entries import TraceEntry
from latchwork.replay.other_runs import insert_other_run
from latchwork.replay.recorded_run import MISSING, RecordedRun
from latchwork.replay.stubs import NO_TIMEOUT, reply_of
from latchwork.store import replay_db
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database
from latchwork.store.rows import ApprovalStatus
from latchwork.store.runs import approvals, notes, steering
from latchwork.store.transaction import Result, run_transaction
from latchwork.transcript import Message


class ReplayEnvironment:
    """Changes the scratch database as the outside world changed the real one.

    Args:
        database: The scratch database.
        record: The recorded run.
        requirements: The permissions that today's tools require.
    """

    def __init__(self, database: Database, record: RecordedRun, requirements: set[str]) -> None:
        """`requirements`: the permissions that today's tools ask for."""
        self._database, self._record, self._requirements = database, record, requirements
        self._run = record.export.row
        children = {row.id: row for row in record.export.children if row.status.ended}
        self._children = {
            label: children[call.child]
            for label, call in record.calls.items()
            if call.child in children
        }

    async def intervene(self, group: list[TraceEntry]) -> None:
        """Repeat an intervention, through the same store functions that the REST API calls.

        Args:
            group: The intervention's entries.

        Raises:
            RequestError: Today's code refuses the action.
        """
        last = group[-1].step
        if stop := next((entry.step for entry in group if entry.step.status == "stopping"), None):
            async with run_transaction(self._database, self._run.id) as tx:
                await steering.request_stop(tx, StopReason(stop.name), stop.text or "")
        elif said := [entry for entry in group if entry.step.kind == "input"]:
            untrusted = group[0].step.kind == "guard"
            sent = [notes.Note(text=it.text, question=it.call, untrusted=untrusted) for it in said]
            context = "".join(entry.text for entry in group if entry.step.kind == "context")
            async with run_transaction(self._database, self._run.id) as tx:
                await notes.record(tx, said[0].step.name, sent, context)
        elif late := next((entry for entry in group if "late" in entry.step.detail), None):
            await self._end_late(late)
        elif last.name == "resume" and "by" not in last.detail:
            await steering.resume_if_cause_is_gone(self._database, self._run.id)
        elif last.name == "resume" or "resolved_by" in last.detail:
            await self._resume(group)
        else:
            await self._decide(group)

    async def fill_cache(self, definition: Definition) -> None:
        """Put into the response cache each reply that the recorded run took from it.

        Args:
            definition: The definition under which the run is replayed.
        """
        async with run_transaction(self._database, self._run.id) as tx:
            for entry in self._record.entries:
                if "cache_hit" in (detail := entry.step.detail):
                    declared = definition.models.get(
                        detail["stage"], definition.models["reasoning"]
                    )
                    with suppress(ConfigError):
                        main = Model.model_validate(declared).in_region(self._run.region)
                        model = (main, *main.fallbacks)[detail.get("fallback", 0)]
                        key = model_call.cache_key(tx.run, model, detail["request"])
                        model_call.cache_reply(tx, key, reply_of(self._record, entry), NO_TIMEOUT)

    async def end_children(self, head: TraceEntry, *, everyone: bool) -> bool:
        """Give child runs their recorded endings, and return whether any child ended.

        Args:
            head: The next entry. The children whose results were collected together with it end.
            everyone: Whether to end all the children, as when the run is being cancelled.
        """
        ended = False
        for label, child in list(self._children.items()):
            expected = self._record.expected(label)
            collected = (
                expected
                and expected.step.kind == "tool"
                and expected.step.created_at == head.step.created_at
            )
            if (collected or everyone) and await replay_db.end_child(
                self._database.pool, self._record.calls[label], child
            ):
                ended = True
                del self._children[label]
        return ended

    async def prepare(self, call: str | None) -> None:
        """Make spending, permissions and other runs' calls what they were before a job's step.

        Args:
            call: The label of the call that the job concerns, or None.
        """
        await self._charge_skipped()
        if self._requirements:
            await self._set_permissions(call)
        if call and (expected := self._record.expected(call)):
            await insert_other_run(self._database.pool, self._record, expected)

    async def _end_late(self, entry: TraceEntry) -> None:
        """Give a call its late outcome, or stop asking about a repeat of one that had it."""
        step, recorded = entry.step, self._record.calls[entry.call or ""]
        if step.kind == "approval":
            return await approvals.cancel_repeat(self._database, recorded)
        shown = entry.message or Message("tool", entry.text)
        kept = self._record.results.get(recorded.message)
        whole = kept if step.detail.get("guard") == "size" else None
        result = Result(shown.text, shown.note, whole, kept, failed=shown.failed)
        async with run_transaction(self._database, self._run.id) as tx:
            call = await tx.call(recorded.turn, recorded.position)
            status = CallStatus(step.status or "")
            await tx.settle(call, status, result, late=True, guard=step.detail.get("guard"))
            return await steering.wake_after_late_result(tx)

    async def _resume(self, group: list[TraceEntry]) -> None:
        """Resume the run, with the recorded budget and verdicts on unknown outcomes."""
        outcomes = {
            entry.call or "": steering.GivenOutcome(
                happened=entry.step.status == CallStatus.SUCCEEDED,
                result=entry.message.text if entry.message else entry.text,
            )
            for entry in group
            if "resolved_by" in entry.step.detail
        }
        detail = group[-1].step.detail
        ceilings = {name: to for name, to in detail.get("budget", {}).items() if name != "seconds"}
        by = _admin(detail.get("by") or detail["resolved_by"])
        budget = Budget(**ceilings) if ceilings else None
        await steering.resume(self._database, by, self._run.id, budget, outcomes)

    async def _decide(self, group: list[TraceEntry]) -> None:
        """Repeat the expiries, votes and decisions of one intervention."""
        expired = {entry.call for entry in group if entry.step.status == "expired"}
        async with run_transaction(self._database, self._run.id) as tx:
            pending = {f"{it.turn}.{it.position}": it for it in await tx.open_approvals()}
            for call in expired & pending.keys():
                pending[call or ""].expires_at = tx.now
            await approvals.expire_overdue(tx)
        for entry in group:
            status, detail = entry.step.status, entry.step.detail
            refused = status in ("rejected", "withdrawn")
            voted = refused or status in ("approved", "vote") or entry.is_edit_awaiting_votes
            if voted and entry.approval and (approval := pending.get(entry.call or "")):
                edited = entry.approval.proposed_arguments is not None
                await approvals.decide(
                    self._database,
                    _admin(detail.get("decided_by") or detail["votes"][-1]),
                    approval.id,
                    ApprovalStatus.REJECTED if refused else ApprovalStatus.APPROVED,
                    arguments=entry.approval.arguments if edited else None,
                    reason=detail.get("reason"),
                )

    async def _charge_skipped(self) -> None:
        """Add the tokens and cost of the steps that are not replayed, since budgets count them."""
        skipped, head = self._record.skipped, self._record.next_work
        while skipped and head and skipped[0].number < head.number:
            if tokens := (detail := skipped.popleft().step.detail).get("tokens"):
                async with run_transaction(self._database, self._run.id) as tx:
                    run, cost = tx.run, detail.get("cost")
                    run.tokens += tokens["input"] + tokens["output"]
                    known = cost is not None and run.cost is not None
                    run.cost = Decimal(str(cost)) + (run.cost or 0) if known else None

    async def _set_permissions(self, call: str | None) -> None:
        """Give the principal the recorded permissions, or the exported ones if none was checked."""
        name = self._run.principal
        today = Principal(name, self._record.export.permissions.get(name, ()))
        held = {each: self._record.answer("permission", each, call) for each in self._requirements}
        granted = {
            each for each, had in held.items() if (today.can(each) if had is MISSING else had)
        }
        await replay_db.grant(self._database.pool, name, granted)


def _admin(name: str) -> Principal:
    """Return a principal who may do anything. The real one was authorised in the recorded run."""
    return Principal(name, ["admin"])
