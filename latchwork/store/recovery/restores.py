"""Notices that the database has been restored to an earlier time, and halts its open runs.

The row in `upkeep` remembers three things about the server, which change in different cases:

- `copy` changes when the data is loaded from a dump. That counts as a restore.
- `timeline` changes at a point-in-time restore and at a failover. It counts as a restore unless
  the last sweep on record is recent, and found that commits waited for a replica. Otherwise the
  commit that started a mutation may be lost, and nothing else would show that.
- `booted_at` changes at any restart. A restored disk snapshot looks just like a crash, so the sweep
  has to ask Temporal whether it knows more than the rows do.

After a dump or a restart, a trigger lets no mutation start until the row has been brought up to
date. It does the same while `evidence` is set, which means that open runs are still being halted.
"""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.stops import StopReason
from latchwork.store import audit
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database, Queryable, switched_to
from latchwork.store.guards import locks
from latchwork.store.recovery.detaching import detach, has_effects
from latchwork.store.rows import CallRow, new_id
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.transaction import RunTransaction, run_transaction

LONGEST_FAILOVER = timedelta(minutes=10)
"""The longest gap since the last sweep for which a new timeline is taken to be a failover."""
TIME_TO_RECONNECT = timedelta(seconds=10)
"""How long workers get after a failover to renew the leases on their running tools."""

_TRUST_THIS_SERVER = """copy = default, timeline = default, booted_at = default,
                        synchronous = default"""
_ENSURE_ROW = "insert into upkeep default values on conflict do nothing"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Restart:
    """Postgres has restarted, or been replaced, since it was last known to agree with Temporal."""

    booted_at: datetime
    swept_at: datetime
    """When the last successful sweep on record began. A restore would have lost what came later."""


async def check(database: Database) -> Restart | None:
    """Declare a restore if the database itself shows one, or finish one that was interrupted.

    Args:
        database: The database.

    Returns:
        A restart that only Temporal can tell from a restore, or None if there is nothing to ask.
    """
    await database.pool.execute(_ENSURE_ROW)
    [seen] = await database.pool.fetch(
        """select evidence, swept_at, synchronous, copy <> this_copy() as loaded,
                  timeline <> this_timeline() as promoted, now() - swept_at > $1 as rewound,
                  nullif(pg_postmaster_start_time(), booted_at) as booted_at
           from upkeep""",
        LONGEST_FAILOVER,
    )
    if seen["promoted"]:
        # Nobody could renew a lease during the failover, and the replica has been up for long.
        await database.pool.execute(
            "update latchwork.bodies set alive_until = greatest(alive_until, now() + $1)",
            TIME_TO_RECONNECT,
        )
    if seen["evidence"] or seen["loaded"]:
        await declare(database, "it was loaded from a dump", only_if="copy <> this_copy()")
    elif seen["promoted"] and (seen["rewound"] or not seen["synchronous"]):
        gap = f"goes back to {seen['swept_at']:%F %H:%M} UTC"
        loss = gap if seen["rewound"] else "replication was not synchronous"
        evidence = f"it is on a new timeline, and {loss}"
        await declare(database, evidence, only_if="timeline <> this_timeline()")
    elif seen["booted_at"]:
        return Restart(seen["booted_at"], seen["swept_at"])
    return None


async def accept_restart(db: Queryable, restart: Restart) -> None:
    """Let mutations start again after a restart, unless Postgres has since restarted once more.

    Args:
        db: The database.
        restart: What `check` returned. Temporal has shown no sign that it was a restore.
    """
    sql = f"""update upkeep set {_TRUST_THIS_SERVER}
              where pg_postmaster_start_time() = $1 and copy = this_copy()"""
    await db.execute(sql, restart.booted_at)


async def adopt_namespace(db: Queryable, namespace: str) -> bool:
    """Return whether the runs' workflows are in a Temporal namespace, adopting it if none is known.

    Args:
        db: The database.
        namespace: The id of the namespace to which this process is connected.
    """
    await db.execute(_ENSURE_ROW)
    sql = "update upkeep set namespace = coalesce(namespace, $1) returning namespace = $1"
    return bool(await db.fetchval(sql, namespace))


async def forget_namespace(db: Queryable) -> None:
    """Let the next process that connects decide which Temporal namespace has the workflows.

    Do this only when an operator asks, since a process in the wrong namespace would find every
    workflow lost.

    Args:
        db: The database.
    """
    await db.execute("update upkeep set namespace = null")


async def declare_moved(database: Database) -> None:
    """Record an operator's word that the database was moved or upgraded with nothing lost.

    Args:
        database: The database.
    """
    async with database.transaction() as connection:
        await connection.execute(f"update upkeep set {_TRUST_THIS_SERVER}")
        await audit.append(connection, "database", "database.moved", None)


async def declare(database: Database, evidence: str, *, only_if: str = "true") -> int:
    """Declare that the database was restored, and halt every run that was open.

    No mutation starts until all are halted. If this process dies first, the next sweep carries on.

    Args:
        database: The database.
        evidence: How the restore became known, as a clause such as "it was loaded from a dump".
        only_if: An SQL condition on `upkeep`, which stops two processes from declaring the same
            restore twice.

    Returns:
        The number of runs that are now halted because of a restore.
    """
    async with database.transaction() as connection, switched_to(connection, None):
        await connection.execute(_ENSURE_ROW)
        if await connection.fetchval(
            f"""update upkeep set evidence = $1, restored_at = exact_clock(), {_TRUST_THIS_SERVER},
                    swept_at = now(), roll_call_due = now()
                where evidence is null and {only_if} returning true""",
            evidence,
        ):
            await audit.append(connection, "database", "database.restored", None, sign=evidence)
            log.error("The database was restored (%s), so its open runs halt.", evidence)
    [(evidence, restored_at)] = await database.pool.fetch(
        "select evidence, restored_at from upkeep"
    )
    left = f"""select id, tenant from latchwork.runs where {IS_OPEN}
               and restored_at is distinct from $1 and (created_at < $1
                   or parent in (select id from latchwork.runs where restored_at = $1))"""
    while evidence and (runs := await database.pool.fetch(left, restored_at)):
        for run_id, tenant in runs:
            with tenancy.within(tenant):
                async with run_transaction(database, run_id) as tx:
                    await _halt(tx, restored_at, evidence)
    await database.pool.execute(
        "update upkeep set evidence = null where restored_at = $1", restored_at
    )
    sql = "select count(*) from latchwork.runs where status = 'halted' and stop_reason = 'restored'"
    return int(await database.pool.fetchval(sql))


async def _halt(tx: RunTransaction, restored_at: datetime, evidence: str) -> None:
    run = tx.run
    if run.status.ended or run.restored_at == restored_at:
        return
    run.restored_at = restored_at
    detail = (
        f"The database was restored ({evidence}), and the run may have done more than its record "
        "shows. Find out, then resume or cancel it. Each further change will need an approval."
    )
    await detach(tx, StopReason.RESTORED, detail)
    for call in await tx.calls(run.turn):
        if call.answered or call.status is CallStatus.UNKNOWN:
            continue
        if has_effects(run, call) and (call.started_at or not run.cancel_reason):
            await _put_in_doubt(tx, call)
        elif call.child and not call.started_at:
            # The child gets a new id, since Temporal may already have run one under the old id.
            call.child = new_id("run")


async def _put_in_doubt(tx: RunTransaction, call: CallRow) -> None:
    """Mark a mutation as unknown, even if the rows show no start: it may have run since."""
    call.move(CallStatus.UNKNOWN, after_restore=True)
    call.started_at = call.started_at or tx.now
    if call.effect is Effect.IRREVERSIBLE:
        await locks.acquire(tx, call)
    else:
        await tx.release(call)
    text = f"{call.tool} may have run after the backup was made."
    tx.step("tool", call.tool, text, status=call.status, call=call)
