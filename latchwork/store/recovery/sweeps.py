"""Schedules the sweep, and selects the runs that it compares with Temporal's workflows.

An ordinary sweep looks only at the workflows that have closed since the last one. Now and then a
sweep also takes a *roll call*, which compares all open runs with all running workflows.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from latchwork.store.db.database import Queryable
from latchwork.store.rows.runs import IS_OPEN

_ATTACHED = f"{IS_OPEN} and not detached"


@dataclass(frozen=True)
class Sweep:
    """One process's turn to sweep."""

    now: datetime
    swept_at: datetime
    """When the last successful sweep began."""
    roll_call: bool
    """Whether a roll call is due."""


async def claim(db: Queryable, every: timedelta) -> Sweep | None:
    """Claim the next sweep, or return None if it is not due or another process has claimed it.

    Args:
        db: The database.
        every: The interval between sweeps, however many processes ask.
    """
    record = await db.fetchrow(
        """insert into upkeep default values on conflict (single)
           do update set sweep_due = now() + $1 where upkeep.sweep_due <= now()
           returning now(), swept_at, roll_call_due <= now() as roll_call""",
        every,
    )
    return Sweep(**record) if record else None


async def release_claim(db: Queryable) -> None:
    """Make the next sweep due at once, after this process has failed at one.

    Otherwise the failing process would be the first to claim the next sweep too.

    Args:
        db: The database.
    """
    await db.execute("update upkeep set sweep_due = now()")


async def finish(db: Queryable, sweep: Sweep) -> None:
    """Record that a sweep has succeeded, and whether commits wait for a replica at present.

    Nothing is recorded if Postgres has restarted meanwhile, because the next sweep must look for a
    restore from the earlier time.

    Args:
        db: The database.
        sweep: What `claim` returned.
    """
    await db.execute(
        """update upkeep set swept_at = greatest(swept_at, $1), synchronous = default
           where booted_at = pg_postmaster_start_time()""",
        sweep.now,
    )


async def seconds_since(db: Queryable) -> int:
    """Return the seconds since the last successful sweep began, or 0 if none has been tried.

    Args:
        db: The database.
    """
    return int(await db.fetchval("select extract(epoch from now() - swept_at) from upkeep") or 0)


async def postpone_roll_call(db: Queryable, by: timedelta) -> None:
    """Set when the next roll call is due.

    Args:
        db: The database.
        by: How long from now.
    """
    await db.execute("update upkeep set roll_call_due = now() + $1", by)


async def task_queues(db: Queryable) -> list[str]:
    """Return the task queues that have open runs or registered agents.

    Args:
        db: The database.
    """
    sql = f"select task_queue from runs where {IS_OPEN} union select task_queue from agents"
    return [task_queue for (task_queue,) in await db.fetch(sql)]


async def attached_on(db: Queryable, task_queue: str) -> set[str]:
    """Return the ids of a task queue's runs that should have a running workflow.

    Args:
        db: The database.
        task_queue: The application's task queue.
    """
    return await _run_ids(db, f"{_ATTACHED} and task_queue = $1", task_queue)


async def attached_among(db: Queryable, run_ids: Collection[str]) -> set[str]:
    """Return the runs that should have a running workflow.

    Args:
        db: The database.
        run_ids: The runs to consider.
    """
    return await _run_ids(db, f"{_ATTACHED} and id = any($1)", list(run_ids))


async def unknown_among(db: Queryable, run_ids: Collection[str]) -> set[str]:
    """Return the ids for which this database has no run.

    Args:
        db: The database.
        run_ids: The ids of some workflows.
    """
    return set(run_ids) - await _run_ids(db, "id = any($1)", list(run_ids))


async def ended_among(db: Queryable, run_ids: Collection[str], ago: timedelta) -> set[str]:
    """Return the runs that ended a while ago, so that their workflows should have ended too.

    Args:
        db: The database.
        run_ids: The runs to consider.
        ago: How long a workflow may take to follow its row.
    """
    where = f"id = any($1) and not {IS_OPEN} and status_since < clock() - $2::interval"
    return await _run_ids(db, where, list(run_ids), ago)


async def detached_among(db: Queryable, run_ids: Collection[str]) -> set[str]:
    """Return the open runs that should have no workflow.

    Args:
        db: The database.
        run_ids: The runs to consider.
    """
    return await _run_ids(db, f"id = any($1) and {IS_OPEN} and detached", list(run_ids))


async def stalled(db: Queryable, quiet: timedelta, limit: int) -> list[str]:
    """Return runs that have had work to do for a while, and show no sign of doing it.

    These are the running ones with no recent step, and those with a wait that is overdue.
    A parent is left out while a child runs, since it then has nothing to do itself.

    Args:
        db: The database.
        quiet: How long the sign must have been missing.
        limit: The most to return. They are picked at random, so each gets its turn.
    """
    records = await db.fetch(
        """with due as (
               select id from runs join steps on (steps.run, steps.number) = (id, last_step)
               where runs.status = 'running'
               and greatest(status_since, steps.created_at) < clock() - $1::interval
               and id not in (
                   select parent from runs where status = 'running' and parent is not null)
               union select run from calls where wake_at < clock() - $1::interval
               and wait in ('timer', 'callback', 'question')
               union select id from runs
               where status = 'waiting' and turn = 0 and start_at < clock() - $1::interval
               union select run from approvals
               where status = 'pending'
               and least(escalate_at[1], remind_at, expires_at) < clock() - $1::interval)
           select id from due where not exists (select from outbox where run = due.id)
           order by random() limit $2""",
        *(quiet, limit),
    )
    return [run_id for (run_id,) in records]


async def _run_ids(db: Queryable, where: str, *values: object) -> set[str]:
    return {run_id for (run_id,) in await db.fetch(f"select id from runs where {where}", *values)}
