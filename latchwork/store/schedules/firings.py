"""Fires schedules. Each firing is recorded once, in the transaction that starts its run."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError

from latchwork import views
from latchwork.store.auth import principals
from latchwork.store.db import clock, tenancy
from latchwork.store.db.database import Connection, Database, atomically
from latchwork.store.errors import Conflict, NotFound, RequestError
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.runs import starting
from latchwork.store.runs.starting import NewRun
from latchwork.store.schedules import schedules
from latchwork.store.schedules.schedules import FIRINGS_SHOWN, ScheduleRow
from latchwork.text import clean, digest

POLL_SECONDS = 0.5
log = logging.getLogger(__name__)

# A worker fires the schedules of its own queue's agents. It also fires those whose agent no queue
# has, so that their refusals are recorded. Nothing fires until the database has been checked for a
# restore, since that puts `next_at` back to times that may have fired already.
_DUE = """
    select id, tenant from schedules where next_at <= clock()
    and not exists (select from agents where name = run->>'agent' and task_queue <> $1)
    and not exists (select from upkeep where evidence is not null
                    or (copy, booted_at) <> (this_copy(), pg_postmaster_start_time()))
    order by next_at
"""


@dataclass(frozen=True)
class Fire:
    """The command that a Temporal Schedule left by the first release sends when it fires."""

    __stored_as__ = "Fire"

    schedule: str
    due_at: datetime


class _NoRun(Exception):
    """A firing starts no run. `blocked_by` is the id of the open run that prevents it, if any."""

    def __init__(self, outcome: str, detail: str, blocked_by: str | None = None) -> None:
        self.outcome, self.detail, self.blocked_by = outcome, detail, blocked_by


async def fire_due(database: Database, task_queue: str) -> None:
    """Fire the schedules whose time has come. Any number of workers may do so at once.

    Args:
        database: The database.
        task_queue: The worker's queue. Schedules of other queues' agents do not fire.

    Raises:
        ExceptionGroup: Some could not be fired. They do not hold up the others, and stay due.
    """
    errors = []
    for schedule_id, tenant in await database.pool.fetch(_DUE, task_queue):
        try:
            with tenancy.within(tenant):
                async with database.transaction() as connection:
                    if schedule := await schedules.lock(connection, schedule_id):
                        await _catch_up(connection, schedule)
        except Exception as error:
            errors.append(error)
    if errors:
        raise ExceptionGroup("Some schedules did not fire", errors)


async def fire_manually(database: Database, schedule_id: str, by: str, key: str) -> views.Firing:
    """Fire a schedule now, even if it is paused, and return the firing. Its next time is unchanged.

    Args:
        database: The database.
        schedule_id: The schedule's id.
        by: The name of the principal who asks.
        key: An idempotency key. If they have used it before, the earlier firing is returned.

    Raises:
        NotFound: There is no such schedule.
    """
    async with database.transaction() as connection:
        if not (schedule := await schedules.lock(connection, schedule_id)):
            raise NotFound(f"There is no schedule {schedule_id}.")
        now = await clock.now(connection)
        return await _fire(connection, schedule, f"hand:{by}:{digest(key)}", now, by)


async def _catch_up(connection: Connection, schedule: ScheduleRow) -> None:
    """Start at most one run for the times that have come, and move `next_at` past them all."""
    [(now, restored_at)] = await connection.fetch(
        "select exact_clock(), (select restored_at from upkeep)"
    )

    async def fire_if_due(until: datetime, missed: str | None = None) -> None:
        """If the next time has come by `until`, record it, with or without a run, and move on."""
        if (due_at := schedule.next_at) and due_at <= until:
            key = f"clock:{due_at.timestamp()}"
            firing = await _fire(connection, schedule, key, due_at, None, missed)
            if firing.outcome in ("refused", "missed"):
                log.warning("A firing of %s was %s.", schedule.id, firing.outcome)
            await schedules.set_next_firing(connection, schedule, until if missed else due_at)

    # The overdue times fall into up to four ranges, oldest first. Only the third starts a run. Each
    # of the others is recorded as a single missed firing.
    if restored_at:
        await fire_if_due(restored_at, "The database was restored, so it may have fired already.")
    too_late = f"It was too late, since `catch_up` is {schedule.catch_up} s."
    await fire_if_due(now - timedelta(seconds=schedule.catch_up), too_late)
    await fire_if_due(now)
    await fire_if_due(now, "It was late, and one firing catches up for all that are.")


async def _fire(
    connection: Connection,
    schedule: ScheduleRow,
    key: str,
    due_at: datetime,
    by: str | None,
    missed: str | None = None,
) -> views.Firing:
    """Start a run, unless `missed` says why not, and record the firing once for each `key`."""
    sql = "select * from firings where schedule = $1 and key = $2"
    if earlier := await connection.fetchrow(sql, schedule.id, key):
        return views.Firing(**earlier)
    run, outcome, detail = None, "missed", missed
    try:
        if not missed:
            run, outcome = await _start(connection, schedule, due_at), "started"
    except _NoRun as reason:
        outcome, detail = reason.outcome, clean(reason.detail)
        # A person who triggers a firing is told in the response, so that needs no incident.
        if reason.blocked_by and by is None:
            await _report_skip(connection, schedule, reason.blocked_by)
    # Old firings are deleted, except those that started a run: they prevent a second one.
    record: Any = await connection.fetchrow(
        """with forgotten as (
               delete from firings where schedule = $1 and outcome <> 'started' and number < (
                   select number from firings where schedule = $1
                   order by number desc offset $8 limit 1))
           insert into firings (schedule, key, due_at, triggered_by, outcome, detail, run)
           values ($1, $2, $3, $4, $5, $6, $7) returning *""",
        *(schedule.id, key, due_at, by, outcome, detail, run, FIRINGS_SHOWN),
    )
    return views.Firing(**record)


async def _report_skip(connection: Connection, schedule: ScheduleRow, run_id: str) -> None:
    """Open an incident and queue its webhooks, unless this run has blocked the schedule before."""
    await connection.execute(
        """with skip as (
               insert into skips (run, schedule) values ($1, $2) on conflict do nothing returning *)
           insert into deliveries (task_queue, webhook, event, run, schedule)
           select task_queue, webhook, $3, run, schedule from skip, subscribers($1, $3)""",
        *(run_id, schedule.id, "schedule.skipped"),
    )


async def _open_run_on_thread(connection: Connection, schedule: ScheduleRow) -> str | None:
    run_id: str | None = await connection.fetchval(
        f"""select id from runs where principal = $1 and end_user is not distinct from $2
            and thread = $3 and not dry_run and {IS_OPEN} limit 1""",
        *(schedule.principal, schedule.run.get("user"), schedule.run.get("thread")),
    )
    return run_id


async def _start(connection: Connection, schedule: ScheduleRow, due_at: datetime) -> str:
    """Start the schedule's run as its creator, and return the run's id, or raise `_NoRun`."""
    if not (creator := await principals.find(connection, schedule.principal)):
        raise _NoRun("refused", f"{schedule.principal}, who created the schedule, was revoked.")
    sql = f"select id, status from runs join firings on run = id where schedule = $1 and {IS_OPEN}"
    if schedule.overlap == "skip" and (unfinished := await connection.fetchrow(sql, schedule.id)):
        run_id, status = unfinished
        raise _NoRun("skipped", f"{run_id} was still {status}.", run_id)
    origin = {"schedule": schedule.id, "due_at": due_at.isoformat()}
    try:
        new = NewRun(**schedule.run | {"metadata": origin | schedule.run["metadata"]})
        async with atomically(connection):
            run_id, _ = await starting.accept(connection, creator, new)
    except Conflict as busy:
        blocked_by = await _open_run_on_thread(connection, schedule)
        raise _NoRun("refused", str(busy), blocked_by) from None
    except (RequestError, ValidationError) as error:
        raise _NoRun("refused", str(error)) from None
    # No request is going to deliver the outbox entry, so it is made due for the next sweep.
    await connection.execute("update outbox set due_at = clock() where run = $1", run_id)
    return run_id
