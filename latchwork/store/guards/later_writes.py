"""Finds the writes that an undo would wipe out.

If one run sets an address and a second changes it again, undoing the first would lose the second's
change. So a write cannot be undone while a later write on its resource is still in effect.
"""

from dataclasses import dataclass

from latchwork.store.db.database import Queryable
from latchwork.store.rows import RunRow

REASON = "a later write"
"""How each of the reasons that a `LaterWrite` gives begins."""

# SQL for whether the call `later` changed the declared resource of the call `write` after it, and
# is still in effect.
#
# - A running call is left out. It holds the lock, so an undo waits for its outcome anyway.
# - An undo's own calls are left out, since the write that each reverses counts until it succeeds.
# - A write whose reversal has succeeded is left out even if it is not yet marked `undone`, as
#   happens when a person gave the reversal's outcome.
# - `tool:NAME` is the lock that a rule gets on a whole tool. It is not a declared resource.
# - The first 200 characters are compared separately, so that the index on them is used.
_COMES_AFTER = """
    left(later.resource, 200) = left(write.resource, 200) and later.resource = write.resource
    and later.started_at > write.started_at and write.effect <> 'read'
    and write.resource <> 'tool:' || write.tool
"""
_IS_IN_EFFECT = """
    later.effect <> 'read'
    and later.status in ('succeeded', 'unknown', 'unconfirmed') and not later.undone
    and exists (select from runs where id = later.run and undoes is null and not dry_run)
    and not exists (select from runs join calls as reversal on reversal.run = runs.id
                    where undoes = later.run and reversal.status = 'succeeded'
                    and reversal.arguments->>'of' = later.turn || '.' || later.position)
"""
_IS_LATER_WRITE = f"{_COMES_AFTER} and {_IS_IN_EFFECT}"
_IS_THE_WRITE = "write.run = $1 and write.turn || '.' || write.position = $2"


@dataclass(frozen=True)
class LaterWrite:
    """A write that prevents an undo. As a string, it is the reason that the undo gives."""

    name: str
    """A phrase that names its call and run, unless it is another owner's or was erased."""
    in_doubt: bool

    def __str__(self) -> str:
        if self.in_doubt:
            return f"{REASON} ({self.name}) may have changed its resource"
        return f"{REASON} ({self.name}) changed its resource, and has not been undone"


async def newest(db: Queryable, undo: RunRow, label: str) -> LaterWrite | None:
    """Return the newest write that prevents reversing a call, if there is one.

    The answer stays true only while the caller holds the lock on the call's resource.

    Args:
        db: The database.
        undo: The run that reverses the call.
        label: The call's label, in the run that is being undone.
    """
    # An erasure replaces a later write by the flag `overwritten`. Both are read in one statement,
    # so that an erasure in between cannot hide the write.
    found = await db.fetchrow(
        f"""select write.overwritten, later.run, later.turn, later.position, later.status,
                   (select (principal, end_user) is not distinct from ($3::text, $4::text)
                    from runs where id = later.run) as same_owner
            from calls as write left join calls as later on {_IS_LATER_WRITE}
            where {_IS_THE_WRITE} order by later.started_at desc limit 1""",
        *(undo.undoes, label, undo.principal, undo.end_user),
    )
    if found and found["overwritten"]:
        return LaterWrite("in a run that was erased", in_doubt=False)
    if not (found and found["run"]):
        return None
    call = f"call {found['turn']}.{found['position']} of {found['run']}"
    name = call if found["same_owner"] else "for another caller"
    return LaterWrite(name, in_doubt=found["status"] != "succeeded")


async def mark_overwritten(db: Queryable, erased: list[str], *, timeout: float) -> None:
    """Flag the writes that some runs wrote over, before an erasure removes those runs' resources.

    Args:
        db: The erasure's transaction.
        erased: The ids of the runs.
        timeout: The seconds that it may take.
    """
    # Only the newest write on each resource is compared, since there can be very many on one.
    await db.execute(
        f"""with later as materialized (
                select resource, max(started_at) as started_at from calls as later
                where later.run = any($1) and {_IS_IN_EFFECT} group by resource)
            update calls as write set overwritten = true from later
            where write.run <> all($1) and not write.overwritten and write.effect = 'write'
            and {_COMES_AFTER}""",
        erased,
        timeout=timeout,
    )


async def treat_as_undone(db: Queryable, run_id: str, label: str) -> None:
    """In a replay's database, mark as undone every write that prevents undoing a call.

    Args:
        db: The replay's database.
        run_id: The call's run.
        label: The call's label.
    """
    await db.execute(
        f"""update calls as later set undone = true from calls as write
            where {_IS_THE_WRITE} and {_IS_LATER_WRITE}""",
        *(run_id, label),
    )
