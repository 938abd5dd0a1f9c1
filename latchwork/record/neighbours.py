"""Other runs' calls that bore on the recorded run. An export has only what they meant for it."""

from dataclasses import replace

from latchwork.machine.call import CallStatus
from latchwork.record.lines import Line
from latchwork.record.script import Script
from latchwork.store import later_writes, rehearsal
from latchwork.store.database import Queryable
from latchwork.store.glances import glance
from latchwork.store.rows import ApprovalRow, ApprovalStatus, CallRow, Cause, ResultRow, Row, new_id
from latchwork.store.unit import select


async def add_neighbour(db: Queryable, script: Script, due: Line) -> None:
    """If the step tells of another run's call, make one up for today's guards to find."""
    step = due.step
    if script.export.row.undoes:
        await _later_write(db, script, due)
    together = (line for line in script.lines if line.step.created_at == step.created_at)
    asked = next((line for line in together if line.approval and line.cause), None)
    done_elsewhere = step.detail.get("done_in", step.run) not in {r.id for r in script.export.runs}
    came_late = step.detail.get("guard") == "late_result" and step.detail["done_in"] != step.run
    if not (asked or done_elsewhere or came_late):
        return
    where = "run = $1 and turn = $2 and position = $3"
    [call] = await select(db, CallRow, where, step.run, step.turn, step.position)
    seen = await glance(db, step.run)
    run, now = seen.run, seen.now
    other = replace(run, id=new_id("run"), extends=None, dry_run=False)
    twin = replace(call, run=other.id, status=CallStatus.SUCCEEDED, started_at=now)
    twin.key, twin.misreported = script.calls[call.label].key, came_late
    kin = replace(other, parent=run.id)

    rows: list[Row] = []
    if came_late and await select(
        db, CallRow, "misreported and fingerprint = $1", call.fingerprint
    ):
        return  # The export has that call, and it had already succeeded.
    if asked is None:
        wholes = (row for row in script.export.results if row.run == run.id)
        text = next((row.text for row in wholes if row.message == call.message), due.text)
        if step.status != CallStatus.SUCCEEDED:
            twin.fingerprint = "of other arguments"
        rows = [
            kin if came_late else other,
            twin,
            ResultRow(run=other.id, message=call.message, text=text),
        ]
    elif asked.cause == Cause.FORK:
        rows = [replace(other, origin=run.origin or run.id), twin]
    elif asked.cause == Cause.IN_DOUBT:
        # One that is already here may be resolved later, which a made-up one would not be.
        in_doubt = "(status in ('unknown', 'unconfirmed') or misreported) and fingerprint = $1"
        if not await select(db, CallRow, in_doubt, call.fingerprint):
            rows = [kin, replace(twin, status=CallStatus.UNCONFIRMED)]
    elif asked.cause == Cause.REJECTED and asked.approval:
        rows = [kin, replace(twin, status=CallStatus.REFUSED), _rejection(asked.approval, twin)]
    await rehearsal.insert(db, *rows)


async def _later_write(db: Queryable, script: Script, due: Line) -> None:
    """Put a later write in the way of an undo's call if the record had one, and otherwise none.

    The export can hold one that came after the undo, or that the first release did not look for.
    """
    source, label = script.export.row.undoes or "", script.calls[due.call or ""].arguments.get("of")
    if due.step.detail.get("guard") != "later_write":
        return await later_writes.set_aside(db, source, str(label))
    write = next(it for it in script.export.calls if (it.run, it.label) == (source, label))
    seen = await glance(db, source)
    other = replace(seen.run, id=new_id("run"), extends=None, thread=None)
    later = replace(write, run=other.id, started_at=seen.now, undone=False)
    return await rehearsal.insert(db, other, later)


def _rejection(like: ApprovalRow, of: CallRow) -> ApprovalRow:
    rejected = ApprovalStatus.REJECTED
    return replace(like, id=new_id("apr"), run=of.run, resource=of.resource, status=rejected)
