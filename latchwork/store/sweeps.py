"""What the sweep reads: whose turn it is, and the runs for which Temporal should have workflows."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from latchwork.store.database import Queryable

OPEN = "status in ('running', 'waiting', 'halted')"
_ATTACHED = f"{OPEN} and not detached"


@dataclass(frozen=True)
class Sweep:
    now: datetime
    swept_at: datetime
    """When the last one that succeeded began."""
    roll_call: bool


async def claim(db: Queryable, every: timedelta) -> Sweep | None:
    """However many processes ask, one gets a sweep in each interval."""
    record = await db.fetchrow(
        """insert into upkeep default values on conflict (single)
           do update set sweep_due = now() + $1 where upkeep.sweep_due <= now()
           returning now(), swept_at, roll_call_due <= now() as roll_call""",
        every,
    )
    return Sweep(**record) if record else None


async def pass_on(db: Queryable) -> None:
    """After a failure, or the process that cannot sweep would be the first to claim the next."""
    await db.execute("update upkeep set sweep_due = now()")


async def finish(db: Queryable, sweep: Sweep) -> None:
    """A sweep that a restart overtook leaves the mark, from which the next looks for a restore."""
    await db.execute(
        """update upkeep set swept_at = greatest(swept_at, $1)
           where booted_at = pg_postmaster_start_time()""",
        sweep.now,
    )


async def seconds_since(db: Queryable) -> int:
    return int(await db.fetchval("select extract(epoch from now() - swept_at) from upkeep") or 0)


async def put_off_roll_call(db: Queryable, by: timedelta) -> None:
    await db.execute("update upkeep set roll_call_due = now() + $1", by)


async def attached_by_queue(db: Queryable) -> dict[str, int]:
    """Each task queue that is in use, with the number of workflows that it should have."""
    records = await db.fetch(
        f"""select task_queue, sum(runs) from (
                select task_queue, 1 as runs from runs where {_ATTACHED}
                union all select task_queue, 0 from agents) as used group by task_queue"""
    )
    return {record["task_queue"]: record["sum"] for record in records}


async def attached_on(db: Queryable, task_queue: str) -> set[str]:
    sql = f"select id from runs where {_ATTACHED} and task_queue = $1"
    return {run_id for (run_id,) in await db.fetch(sql, task_queue)}


async def attached_among(db: Queryable, run_ids: Collection[str]) -> set[str]:
    sql = f"select id from runs where {_ATTACHED} and id = any($1)"
    return {run_id for (run_id,) in await db.fetch(sql, list(run_ids))}


async def strangers_among(db: Queryable, run_ids: Collection[str]) -> set[str]:
    """Those of which this database has never heard."""
    sql = """select given from unnest($1::text[]) as given
             where not exists (select from runs where id = given)"""
    return {run_id for (run_id,) in await db.fetch(sql, list(run_ids))}
