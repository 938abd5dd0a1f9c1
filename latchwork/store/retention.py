"""Erasing runs by their age. A run goes only with all its relatives, so a thread in use stays."""

import logging
from datetime import datetime, timedelta

from latchwork.settings import Settings
from latchwork.store import scrubbing, ties
from latchwork.store.database import Connection, Database, take_turns
from latchwork.store.ties import RELATIVES, Tied

SWEEP_SECONDS = 600
RUNS_AT_ONCE = 100
log = logging.getLogger(__name__)


async def enforce(database: Database, settings: Settings) -> None:
    await scrubbing.forget_past_spenders(database.pool)
    days = settings.retention_days
    if days and (erased := await sweep(database, settings.task_queue, timedelta(days))):
        log.info("Erased %d runs that ended over %g days ago.", erased, days)


async def sweep(database: Database, task_queue: str, age: timedelta) -> int:
    """Erase the queue's runs that ended longer ago than `age`, and return how many went."""
    cutoff: datetime = await database.pool.fetchval("select now() - $1::interval", age)
    erased, after = 0, (datetime.min, "")
    kept: set[str] = set()
    while batch := await database.pool.fetch(
        """select created_at, id from runs
           where erased_at is null and created_at >= $1 and (created_at, id) > ($1, $2)
           and created_at < $3 and status_since < $3 and task_queue = $4
           and status in ('succeeded', 'failed', 'cancelled') order by created_at, id limit $5""",
        *(*after, cutoff, task_queue, RUNS_AT_ONCE),
    ):
        if old := {run["id"] for run in batch} - kept:
            async with database.transaction() as connection:
                erased += await _erase_unused(connection, old, cutoff, kept)
        after = (batch[-1]["created_at"], batch[-1]["id"])
    return erased


async def _erase_unused(
    connection: Connection, old: set[str], cutoff: datetime, kept: set[str]
) -> int:
    """Adds to `kept`, so that a sweep walks a long thread once and not for each batch."""

    async def unused(runs: list[Tied]) -> list[str]:
        used = [r.id for r in runs if not r.status.ended or r.status_since >= cutoff or r.in_doubt]
        kept.update(run.id for run in await ties.reach(connection, used, RELATIVES))
        return [run.id for run in runs if run.id not in kept]

    await take_turns(connection, "erasure")
    # First without locks, so that none is taken on a thread that is in use.
    due = await unused(await ties.reach(connection, old, RELATIVES))
    if due := await unused(await ties.hold(connection, due, RELATIVES)):
        await scrubbing.scrub(connection, due, None, "retention")
    return len(due)
