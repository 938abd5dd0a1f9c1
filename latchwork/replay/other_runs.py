"""Makes up the calls of other runs that affected the recorded run.

Some guards look at other runs, for example to find that a business key was already used. An export
does not contain those runs, but its steps show what the guard found. This module inserts rows that
lead today's guard to the same finding.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from latchwork.agents.tools.routing import Limit
from latchwork.machine.call import CallStatus
from latchwork.replay import jobs
from latchwork.replay.entries import TraceEntry
from latchwork.replay.recorded_run import RecordedRun
from latchwork.store.db import unit
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select
from latchwork.store.guards import later_writes
from latchwork.store.rows import ApprovalStatus, CallRow, Cause, ResultRow, Row, new_id
from latchwork.store.runs.snapshots import read_snapshot


@dataclass(frozen=True)
class RecordedLimit(Limit):
    """A limit that is used up exactly where the record shows a call beyond its tool's limits.

    Args:
        record: The recorded run.
    """

    record: RecordedRun

    def charge(self, values: Mapping[str, Any]) -> tuple[str, Decimal]:
        """Return a new counter, since a replay's calls all fall into one period, and an amount.

        Args:
            values: The call's arguments, and `call`.
        """
        expected = self.record.expected(jobs.current.get().call)
        place = expected and (expected.call, expected.step.created_at)
        was_beyond = any(
            (entry.call, entry.step.created_at) == place and entry.cause == Cause.LIMIT
            for entry in self.record.entries
        )
        return new_id("counter"), Decimal("inf") if was_beyond else super().charge(values)[1]


async def insert_other_run(db: Queryable, record: RecordedRun, expected: TraceEntry) -> None:
    """If a step refers to another run's call, insert such a run and call.

    For an undo, this also inserts any later write that stood in its way.

    Args:
        db: The scratch database.
        record: The recorded run.
        expected: The next entry about the call that is about to be checked or started.
    """
    step = expected.step
    if record.export.row.undoes:
        await _arrange_later_write(db, record, expected)
    simultaneous = (entry for entry in record.entries if entry.step.created_at == step.created_at)
    # A step of the same transaction may have asked a person because of the other run.
    asked = next((entry for entry in simultaneous if entry.approval and entry.cause), None)
    done_elsewhere = step.detail.get("done_in", step.run) not in {r.id for r in record.export.runs}
    came_late = step.detail.get("guard") == "late_result" and step.detail["done_in"] != step.run
    if not (asked or done_elsewhere or came_late):
        return
    where = "run = $1 and turn = $2 and position = $3"
    [call] = await select(db, CallRow, where, step.run, step.turn, step.position)
    seen = await read_snapshot(db, step.run)
    run, now = seen.run, seen.now
    other = replace(run, id=new_id("run"), extends=None, dry_run=False)
    other_call = replace(call, run=other.id, status=CallStatus.SUCCEEDED, started_at=now)
    # `misreported` marks a call that succeeded after its model had been told otherwise.
    other_call.key, other_call.misreported = record.calls[call.label].key, came_late
    # Some guards look only at relatives of the run, so for them the other run is made its child.
    child = replace(other, parent=run.id)

    rows: list[Row] = []
    misreported = "misreported and fingerprint = $1"
    if came_late and await select(db, CallRow, misreported, call.fingerprint):
        return  # The export has that call, and it had already succeeded.
    if asked is None:  # Nobody was asked, so a guard found an earlier success.
        text = record.results.get(call.message, expected.text)
        if step.status != CallStatus.SUCCEEDED:
            # This matches no real fingerprint: the same key was used with other arguments.
            other_call.fingerprint = "of other arguments"
        result = ResultRow(run=other.id, message=call.message, text=text)
        rows = [child if came_late else other, other_call, result]
    elif asked.cause == Cause.FORK:
        rows = [replace(other, origin=run.origin or run.id), other_call]
    elif asked.cause == Cause.IN_DOUBT:
        # Prefer a call from the export, since the record may resolve that one later.
        in_doubt = "(status in ('unknown', 'unconfirmed') or misreported) and fingerprint = $1"
        if not await select(db, CallRow, in_doubt, call.fingerprint):
            rows = [child, replace(other_call, status=CallStatus.UNCONFIRMED)]
    elif asked.cause == Cause.REJECTED and asked.approval:
        rejection = replace(asked.approval, id=new_id("apr"), run=other.id, resource=call.resource)
        rejection = replace(rejection, status=ApprovalStatus.REJECTED)
        rows = [child, replace(other_call, status=CallStatus.REFUSED), rejection]
    await unit.insert(db, *rows)


async def _arrange_later_write(db: Queryable, record: RecordedRun, expected: TraceEntry) -> None:
    """Put a later write in the way of an undo's call if the record had one, and otherwise none.

    The export can hold a write that came after the undo, or that the first release did not look
    for. Such a write must not block the replayed undo.
    """
    source = record.export.row.undoes or ""
    label = record.calls[expected.call or ""].arguments.get("of")
    if expected.step.detail.get("guard") != "later_write":
        return await later_writes.treat_as_undone(db, source, str(label))
    write = next(it for it in record.export.calls if (it.run, it.label) == (source, label))
    seen = await read_snapshot(db, source)
    other = replace(seen.run, id=new_id("run"), extends=None, thread=None)
    later = replace(write, run=other.id, started_at=seen.now, undone=False)
    return await unit.insert(db, other, later)
