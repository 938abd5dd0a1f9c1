"""The queries about runs that wait for a worker, and about who has many runs under way.

A run is *queued* while some of its work is ready and no worker executes it. It stays `running`, has
`queued_since` set, and spends no `seconds`. `RunRow.leave_queue` does the accounting.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from latchwork.store.db import clock
from latchwork.store.db.database import Pool, Queryable, atomically
from latchwork.store.rows import RunRow

QUEUED = "from runs where status = 'running' and queued_since is not null"
"""SQL that follows `select` to find the queued runs."""


@dataclass(frozen=True)
class Owner:
    """Whose work a run is. This never changes."""

    tenant: str
    principal: str
    agent: str


async def owner_of(db: Queryable, run_id: str) -> Owner | None:
    """Return the owner of any run, whichever tenant is current, or None if there is no such run.

    Args:
        db: The database.
        run_id: The run's id.
    """
    sql = "select tenant, principal, agent from latchwork.runs where id = $1"
    record = await db.fetchrow(sql, run_id)
    return Owner(*record) if record else None


async def mark_queued(pool: Pool, waits: Callable[[], Mapping[str, float]]) -> set[str]:
    """Mark runs as queued, and return the ids of those among them that have been asked to stop.

    Args:
        pool: The database.
        waits: Returns how many seconds each run has waited so far. It is called after the time has
            been read, so a wait that ends meanwhile has a later `queue_counted_at`, and is skipped.
    """
    async with atomically(pool) as connection:
        now, seconds = await clock.now(connection), waits()
        records = await connection.fetch(
            """with unmarked as (
                   select id, waited from unnest($1::text[], $2::float[]) as waits (id, waited)
                   join runs using (id) where status = 'running' and queued_since is null
                   and (queue_counted_at is null or queue_counted_at < $3)
                   for no key update of runs skip locked),
               marked as (
                   update runs set queued_since = $3::timestamptz - waited * interval '1 second'
                   from unmarked where runs.id = unmarked.id)
               select id from runs where id = any($1) and cancel_reason is not null""",
            *(list(seconds), list(seconds.values()), now),
        )
    return {run_id for (run_id,) in records}


async def running_beside(db: Queryable, run: RunRow, most: int) -> tuple[int, int]:
    """Return how many runs are running for a run's tenant, and how many for its principal.

    Args:
        db: The database.
        run: The run.
        most: Where to stop counting.
    """
    running = "select from latchwork.runs where status = 'running' and tenant = $1"
    of_tenant, of_principal = await db.fetchrow(
        f"""select (select count(*) from ({running} limit $3) as runs),
                   (select count(*) from ({running} and principal = $2 limit $3) as runs)""",
        *(run.tenant, run.principal, most),
    ) or (0, 0)
    return of_tenant, of_principal


async def count(db: Queryable) -> int:
    """Return the number of queued runs.

    Args:
        db: The database.
    """
    return int(await db.fetchval(f"select count(*) {QUEUED}"))


async def longest_wait(db: Queryable) -> float:
    """Return for how many seconds the run that has been queued longest has waited, or 0.

    Args:
        db: The database.
    """
    sql = f"select greatest(0, extract(epoch from exact_clock() - min(queued_since))) {QUEUED}"
    return float(await db.fetchval(sql))
