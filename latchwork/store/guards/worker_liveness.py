"""Keeps a mutation's locks for as long as its *body*, the tool's own function, is still running.

A Python thread cannot be stopped, and a worker that Temporal takes for dead may be alive. So a call
can be given an outcome while its body still runs, and that body could then overwrite the next write
on its resource. A worker therefore keeps a lease on each body that holds a lock. The lock is freed
when the body ends, when the lease runs out, or when a person says so.
"""

from datetime import timedelta

from latchwork.machine.call import has_result
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select
from latchwork.store.errors import Conflict
from latchwork.store.guards import locks
from latchwork.store.rows import BodyRow, CallRow
from latchwork.store.transaction import RunTransaction, run_transaction

OVERRUN, RELEASED = "overrun", "released"
"""The names of the guard steps that open and close the incident."""

# Nobody can renew a lease while Postgres is down. So a lease counts as lost only if a sweep has
# begun since it ran out, and Postgres has been up for long enough to have heard from the worker.
_LAPSED = """alive_until < (select swept_at from upkeep)
             and pg_postmaster_start_time() < now() - interval '10 seconds'"""


async def begin(db: Queryable, call: CallRow, body_id: str, lease: timedelta) -> None:
    """Take a lease on a body that is about to run.

    Args:
        db: The transaction that marks the call as started.
        call: The call.
        body_id: A new id for this execution of the body.
        lease: How long the lease lasts unless it is renewed.
    """
    await db.execute(
        """insert into bodies (id, run, turn, position, alive_until)
           values ($1, $2, $3, $4, clock_timestamp() + $5)""",
        *(body_id, *call.place, lease),
    )


async def renew(db: Queryable, body_id: str, lease: timedelta) -> None:
    """Extend the lease on a body that still runs. This does nothing once the lease has ended.

    Args:
        db: The database.
        body_id: The id that was given to `begin`.
        lease: How long it lasts from now.
    """
    await db.execute("update bodies set alive_until = now() + $2 where id = $1", body_id, lease)


async def note_overrun(tx: RunTransaction, call: CallRow, body_id: str) -> None:
    """Open an incident for a body that has passed its timeout, if it still has its lease.

    Args:
        tx: The run's transaction.
        call: The call.
        body_id: The id that was given to `begin`.
    """
    if not call.overrunning and await select(tx.connection, BodyRow, "id = $1", body_id):
        call.overrunning = True
        text = (
            f"{call.tool} (call {call.label}) has passed its timeout and still runs, so it keeps "
            "its lock. Wait for it to end, stop its worker, or release the lock."
        )
        tx.step("guard", OVERRUN, text, call=call)


async def end(tx: RunTransaction, call: CallRow, body_id: str | None) -> None:
    """End a body's lease. If it was the call's last and the call has a result, free its locks.

    Args:
        tx: The run's transaction.
        call: The call.
        body_id: The id that was given to `begin`, or None for all of the call's bodies.
    """
    others = await tx.connection.fetchval(
        """with own as (select id, id = coalesce($4, id) as ends from bodies
                        where (run, turn, position) = ($1, $2, $3)),
                ended as (delete from bodies where id in (select id from own where ends))
           select count(*) from own where not ends""",
        *(*call.place, body_id),
    )
    if others:
        return
    if has_result(call.status, call.effect):
        await tx.release(call)
    if call.overrunning:
        call.overrunning = False
        await locks.queue_wakes(tx.connection)


async def end_lapsed(database: Database) -> None:
    """End the leases that workers have stopped renewing.

    Args:
        database: The database.
    """
    for body in await select(database.pool, BodyRow, _LAPSED):
        async with run_transaction(database, body.run) as tx:
            if await select(tx.connection, BodyRow, f"id = $1 and {_LAPSED}", body.id):
                await end(tx, await tx.call(body.turn, body.position), body.id)


async def release(database: Database, principal: Principal, run_id: str, label: str) -> list[str]:
    """Stop waiting for a body that runs past its timeout, because a person says so.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The run's id.
        label: The call's label, such as `2.0`.

    Returns:
        The ids of the runs that were woken, whose outbox entries the caller should deliver.

    Raises:
        Conflict: That call is not running past its timeout.
    """
    await access.require_control(database, principal, run_id, "Releasing a lock of")
    async with run_transaction(database, run_id) as tx:
        calls = {it.label: it for it in await tx.load(CallRow, "run = $1 and overrunning", run_id)}
        if label not in calls:
            raise Conflict(
                f"Call {label!r} is not running past its timeout. "
                f"Those that are: {', '.join(calls) or 'none'}."
            )
        await end(tx, calls[label], None)
        text = f"{principal.id} said not to wait for the body of {calls[label].tool}."
        tx.step("guard", RELEASED, text, call=calls[label], released_by=principal.id)
    return await locks.wake_blocked(database)
