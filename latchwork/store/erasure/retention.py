"""Erases the runs whose agent's retention period has passed.

A run is erased only when all its relatives are due too, so a thread that is in use stays whole.
"""

import logging
from collections.abc import Mapping
from datetime import datetime

from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, Database, advisory_lock
from latchwork.store.erasure import lineage, scrubbing
from latchwork.store.erasure.lineage import RELATIVES, RelatedRun

SWEEP_SECONDS = 600
RUNS_AT_ONCE = 100
log = logging.getLogger(__name__)

# This selects, for each agent, the time before which a run must have ended to be due. An agent has
# a retention period only if all its workers declare one, and then the longest applies.
_CUTOFFS = """
    select task_queue, agent, clock() - max(days) * interval '24 hours' as cutoff
    from declarations, cast(
        case kind when 'retention' then value #>> '{}' end as double precision) as days
    where kind = 'retention' group by task_queue, agent having every(days is not null)
"""


async def enforce(database: Database, task_queue: str) -> None:
    """Erase the runs that are due, and the digests of erased users that are no longer needed.

    Args:
        database: The database.
        task_queue: The application's task queue.
    """
    await scrubbing.forget_past_spenders(database.pool)
    if erased := await sweep(database, task_queue):
        log.info("Erased %d runs whose retention period had passed.", erased)


async def sweep(database: Database, task_queue: str) -> int:
    """Erase the runs that ended longer ago than their agent's period, and return how many went.

    Args:
        database: The database.
        task_queue: The application's queue.
    """
    cutoffs = {(queue, agent): time for queue, agent, time in await database.pool.fetch(_CUTOFFS)}
    own = {agent: time for (queue, agent), time in cutoffs.items() if queue == task_queue}
    if not own:
        return 0
    erased, after = 0, (datetime.min, "")
    kept: set[str] = set()
    while batch := await database.pool.fetch(
        """select created_at, id, tenant from runs
           where erased_at is null and created_at >= $1 and (created_at, id) > ($1, $2)
           and created_at < $3 and status_since < $3 and task_queue = $4 and agent = any($6)
           and status in ('succeeded', 'failed', 'cancelled') order by created_at, id limit $5""",
        *(*after, max(own.values()), task_queue, RUNS_AT_ONCE, list(own)),
    ):
        for tenant in {run["tenant"] for run in batch}:
            if old := {run["id"] for run in batch if run["tenant"] == tenant} - kept:
                with tenancy.within(tenant):
                    async with database.transaction() as connection:
                        erased += await _erase_unused(connection, old, cutoffs, kept)
        after = (batch[-1]["created_at"], batch[-1]["id"])
    return erased


async def _erase_unused(
    connection: Connection,
    old: set[str],
    cutoffs: Mapping[tuple[str, str], datetime],
    kept: set[str],
) -> int:
    """Erase those of the `old` runs whose relatives are all due, with them, and return how many.

    Runs that must stay are added to `kept`, so that a sweep walks a long thread only once.
    """

    def is_due(run: RelatedRun) -> bool:
        cutoff = cutoffs.get((run.task_queue, run.agent))
        return bool(cutoff and run.status.ended and run.status_since < cutoff and not run.in_doubt)

    async def unused(runs: list[RelatedRun]) -> list[str]:
        used = [run.id for run in runs if not is_due(run)]
        kept.update(run.id for run in await lineage.related_runs(connection, used, RELATIVES))
        return [run.id for run in runs if run.id not in kept]

    await advisory_lock(connection, tenancy.qualified("erasure"))
    # The first pass takes no locks, so that a thread which is in use is never delayed.
    due = await unused(await lineage.related_runs(connection, old, RELATIVES))
    if due := await unused(await lineage.lock_related_runs(connection, due, RELATIVES)):
        await scrubbing.scrub(connection, due, None, "retention")
    return len(due)
