"""Whether a body that never reported may still be running.

Heartbeats cannot say: a worker that is paused, or cut off from Temporal, misses them too. But such
a worker keeps its connections to Postgres, which a dead one loses.
"""

from datetime import datetime

from latchwork.store.database import Queryable

# After a restart of Postgres, a paused worker has no connections either.
_MAY_LIVE = """
    select pg_postmaster_start_time() > $2 or exists (
        select from pg_stat_activity, unnest($1::integer[]) as worker
        where application_name = 'latchwork-' || worker)
"""


async def may_still_run(db: Queryable, workers: list[int], started_at: datetime | None) -> bool:
    return bool(workers and await db.fetchval(_MAY_LIVE, workers, started_at))
