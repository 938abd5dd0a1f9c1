"""A schedule's firings. Each is recorded once, in the transaction that starts its run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from latchwork import views
from latchwork.store import principals, starting
from latchwork.store.database import Connection, Database
from latchwork.store.errors import NotFound, RequestError
from latchwork.store.schedules import FIRINGS_SHOWN, ScheduleRow
from latchwork.store.starting import NewRun
from latchwork.store.unit import select
from latchwork.text import clean, digest


@dataclass(frozen=True)
class Fire:
    """All that Temporal knows of a firing."""

    __stored_as__ = "Fire"

    schedule: str
    due_at: datetime


class _NoRun(Exception):
    def __init__(self, outcome: str, detail: str) -> None:
        self.outcome, self.detail = outcome, detail


async def by_clock(database: Database, fire: Fire) -> views.Firing | None:
    """None if the schedule has been deleted."""
    async with database.transaction() as connection:
        if not (schedule := await _lock(connection, fire.schedule)):
            return None
        key = f"clock:{fire.due_at.timestamp()}"
        return await _fire(connection, schedule, key, fire.due_at, None)


async def by_hand(database: Database, schedule_id: str, by: str, key: str) -> views.Firing:
    async with database.transaction() as connection:
        if not (schedule := await _lock(connection, schedule_id)):
            raise NotFound(f"There is no schedule {schedule_id}.")
        now = await connection.fetchval("select clock_timestamp()")
        return await _fire(connection, schedule, f"hand:{by}:{digest(key)}", now, by)


async def _lock(connection: Connection, schedule_id: str) -> ScheduleRow | None:
    found = await select(connection, ScheduleRow, "id = $1 for no key update", schedule_id)
    return next(iter(found), None)


async def _fire(
    connection: Connection, schedule: ScheduleRow, key: str, due_at: datetime, by: str | None
) -> views.Firing:
    sql = "select * from firings where schedule = $1 and key = $2"
    if earlier := await connection.fetchrow(sql, schedule.id, key):
        return views.Firing(**earlier)
    run, outcome, detail = None, "started", None
    try:
        if by is None:
            await _require_timely(connection, schedule, due_at)
        run = await _start(connection, schedule, due_at)
    except _NoRun as reason:
        outcome, detail = reason.outcome, clean(reason.detail)
    # Those that started a run are kept, since they are what stops a second one.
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


async def _require_timely(connection: Connection, schedule: ScheduleRow, due_at: datetime) -> None:
    """Firings queue up while no worker runs. One of them is enough to catch up."""
    if schedule.paused:
        raise _NoRun("skipped", "The schedule was paused.")
    late = (await connection.fetchval("select clock_timestamp()") - due_at).total_seconds()
    if late > schedule.catch_up:
        raise _NoRun("missed", f"It was {late:.0f} s late, and `catch_up` is {schedule.catch_up}.")
    if covering := await connection.fetchval(
        """select run from (select * from firings where schedule = $1 and outcome = 'started'
                            order by number desc limit 1) as last where fired_at > $2""",
        *(schedule.id, due_at),
    ):
        raise _NoRun("missed", f"It was late, and {covering} has started since it was due.")


async def _start(connection: Connection, schedule: ScheduleRow, due_at: datetime) -> str:
    if not (creator := await principals.find(connection, schedule.principal)):
        raise _NoRun("refused", f"{schedule.principal}, who created the schedule, was revoked.")
    if schedule.overlap == "skip" and (
        unfinished := await connection.fetchrow(
            """select id, status from runs join firings on run = id
               where schedule = $1 and status in ('running', 'waiting', 'halted') limit 1""",
            schedule.id,
        )
    ):
        raise _NoRun("skipped", f"{unfinished['id']} was still {unfinished['status']}.")
    origin = {"schedule": schedule.id, "due_at": due_at.isoformat()}
    try:
        new = NewRun(**schedule.run | {"metadata": origin | schedule.run["metadata"]})
        async with connection.transaction():
            run_id, _ = await starting.accept(connection, creator, new)
    except (RequestError, ValidationError) as error:
        raise _NoRun("refused", str(error)) from None
    # No request waits to deliver it, so the next sweep does.
    await connection.execute("update outbox set due_at = now() where run = $1", run_id)
    return run_id
