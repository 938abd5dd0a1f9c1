"""Locks on resources and business keys, which make calls that share one run one at a time.

A lock is a row, so it outlives transactions and workers. It has no timeout, because a worker that
seems dead may only be paused: it is held until its call has a result. After that it is still held
for as long as the tool's function runs, which `worker_liveness.py` keeps track of.
`RunTransaction.release` frees it.
"""

from latchwork.machine.waits import Wait
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RESEND_AFTER, RunTransaction, run_transaction
from latchwork.text import digest


async def acquire(tx: RunTransaction, call: CallRow) -> bool:
    """Take all of a call's locks or none of them, and return whether it now holds them.

    Args:
        tx: The run's transaction.
        call: The call.
    """
    names = _names(call)
    if not names:
        return True
    # The update changes nothing but returns the row, so a retry finds the locks that it holds.
    held = await tx.connection.fetch(
        """insert into locks select unnest($1::text[]), $2, $3, $4
           on conflict (name) do update set name = locks.name
           where (locks.run, locks.turn, locks.position) = ($2, $3, $4)
           returning exact_clock()""",
        *(names, *call.place),
    )
    # This makes the call's `started_at` later than that of the lock's last holder, even if this
    # transaction began first. An undo relies on that order.
    tx.now = max([tx.now, *(taken_at for (taken_at,) in held)])
    if 0 < len(held) < len(names):
        await tx.release(call)
    return len(held) == len(names)


async def holders(db: Queryable, call: CallRow) -> list[CallRow]:
    """Return the other calls that hold a lock which this call needs.

    A restore can leave several irreversible calls in doubt that need the same lock. Each of them
    counts as a holder.

    Args:
        db: The database.
        call: The call.
    """
    if not (names := _names(call)):
        return []
    where = """(run, turn, position) in (
                   select run, turn, position from locks where name = any($1)
                   union select run, turn, position from calls where status = 'unknown'
                   and effect = 'irreversible' and (resource = $2 or business_key = any($3)))
               and (run, turn, position) <> ($4, $5, $6)"""
    return await select(db, CallRow, where, names, call.resource, call.business_keys, *call.place)


async def wait_for_another_tenant(db: Queryable, call: CallRow) -> Wait | None:
    """Return how a call must wait if another tenant holds its shared resource, or else None.

    This is all that leaves that tenant: whether the wait may be long, but not who holds it or why.

    Args:
        db: The database.
        call: The call.
    """
    if not call.shared_resource:
        return None
    is_long = await db.fetchval(
        """select bool_or(status = 'unknown' or overrunning or callback is not null)
           from latchwork.calls where tenant <> current_tenant() and (run, turn, position) in (
               select run, turn, position from latchwork.locks where name = $1
               union select run, turn, position from latchwork.calls where status = 'unknown'
               and effect = 'irreversible' and shared_resource and resource = $2)""",
        *(_shared_name(call), call.resource),
    )
    return None if is_long is None else Wait.STUCK_LOCK if is_long else Wait.LOCK


async def queue_wakes(db: Queryable) -> None:
    """Add a wake to the outbox for every run that has a blocked call.

    Call this in the transaction that unblocks them, so that they are woken even if the process dies
    before it reaches `wake_blocked`.

    Args:
        db: That transaction.
    """
    await db.execute(
        """insert into outbox (tenant, run, action, due_at)
           select distinct tenant, run, 'wake', clock() + $1 from calls
           where status = 'blocked' and wait <> 'timer'""",
        RESEND_AFTER,
    )


async def wake_blocked(database: Database) -> list[str]:
    """Wake every run that has a blocked call, so that it tries again, and return their ids.

    Args:
        database: The database.
    """
    sql = "select distinct run from calls where status = 'blocked' and wait <> 'timer'"
    records = await database.pool.fetch(sql)
    for record in records:
        async with run_transaction(database, record["run"]) as tx:
            tx.wake()
    return [record["run"] for record in records]


def _names(call: CallRow) -> list[str]:
    """Return the names of a call's locks. Only a shared resource's is the same in every tenant."""
    names = {tenancy.qualified(digest(("key", key))) for key in call.business_keys}
    if call.shared_resource:
        names.add(_shared_name(call))
    elif call.resource is not None:
        names.add(tenancy.qualified(digest(("resource", call.resource))))
    return sorted(names)


def _shared_name(call: CallRow) -> str:
    return digest(("shared resource", call.resource))
