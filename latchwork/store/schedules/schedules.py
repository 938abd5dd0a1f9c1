"""Creating, reading, pausing and deleting schedules, and working out their times.

The first release kept each schedule's timing in a Temporal Schedule. `still_in_temporal`, `adopt`
and `mark_gone_from_temporal` take those over after an upgrade.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, Field, field_validator, model_validator

from latchwork import views
from latchwork.decimals import exact_numbers
from latchwork.redaction import mask
from latchwork.store import audit, definitions
from latchwork.store.auth.access import one_visible
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock
from latchwork.store.db.database import Connection, Database, Queryable, atomically
from latchwork.store.db.unit import build, select, select_one
from latchwork.store.errors import Conflict, Invalid, NotFound
from latchwork.store.rows import Row, new_id
from latchwork.store.runs import starting
from latchwork.store.runs.starting import NewRun
from latchwork.text import jsonable

FIRINGS_SHOWN = 20
"""How many of a schedule's latest firings are listed."""

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_YEAR = 366 * 24 * 3600
_CRON = r"@(hourly|daily|weekly|monthly|yearly)|[\w*/,-]+( [\w*/,-]+){4}"
_VISIBLE = "('admin' = any($2) or (principal = $1 and 'run' = any($2)))"
log = logging.getLogger(__name__)


class NewSchedule(BaseModel, extra="forbid"):
    """A request to start a run at set times. Give either `cron` or `every`."""

    run: NewRun
    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")] | None = Field(
        None, description="Unique among the creator's schedules. By default, the agent's name."
    )
    cron: str | None = Field(None, max_length=200, examples=["0 9 * * MON"])
    every: int | None = Field(None, ge=1, le=_YEAR, description="Seconds, counted from now.")
    time_zone: str = Field("UTC", description="For `cron`: an IANA name, such as Europe/Berlin.")
    overlap: Literal["skip", "allow"] = Field(
        "skip", description="Whether to start a run while an earlier one has not ended."
    )
    catch_up: int = Field(
        6 * 3600, ge=10, le=_YEAR, description="How many seconds late a run may still start."
    )

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str | None) -> str | None:
        if cron is not None and not re.fullmatch(_CRON, cron := " ".join(cron.split()), re.ASCII):
            raise ValueError("give minute, hour, day, month and weekday, as in `0 9 * * MON`")
        return cron

    @field_validator("time_zone")
    @classmethod
    def _named_zone(cls, zone: str) -> str:
        if zone == "Local" or not re.fullmatch(r"[A-Z][\w+/-]{0,63}", zone, re.ASCII):
            raise ValueError("give an IANA name, such as Europe/Berlin")
        return zone

    @model_validator(mode="after")
    def _cron_or_every(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("give either `cron` or `every`")
        if self.every and self.time_zone != "UTC":
            raise ValueError("an interval has no time zone. For a time of day, give `cron`")
        return self


@dataclass(kw_only=True)
class ScheduleRow(Row):
    """One schedule. `NewSchedule` describes most of its fields."""

    table = "schedules"

    id: str
    number: int
    tenant: str
    name: str
    principal: str
    run: dict[str, Any]
    """The request with which each run is started."""
    cron: str | None
    every: int | None
    time_zone: str
    overlap: str
    catch_up: int
    paused: bool
    created_at: datetime
    next_at: datetime | None = None
    """When it is next due. This is None while it is paused, or has yet to be adopted."""

    def times_after(self, after: datetime) -> Iterator[datetime]:
        """Return the schedule's times in order, whether or not it is paused.

        Args:
            after: Only later times are given.
        """
        if not (every := self.every):
            return cron_times_after(self.cron or "", self.time_zone, after)
        start = int(self.created_at.timestamp())
        passed = (int(after.timestamp()) - start) // every
        return (datetime.fromtimestamp(start + n * every, UTC) for n in count(passed + 1))

    def time_after(self, after: datetime) -> datetime:
        """Return the schedule's first time after a given one.

        Args:
            after: The given time.

        Raises:
            Invalid: There is none.
        """
        if (time := next(self.times_after(after), None)) is None:
            raise Invalid(f"The time `{self.cron}` never comes.")
        return time


def cron_times_after(cron: str, time_zone: str, after: datetime) -> Iterator[datetime]:
    """Yield a cron expression's times in order, in UTC.

    Args:
        cron: Five fields, or a shorthand such as `@daily`.
        time_zone: The IANA name of the zone in which it is read.
        after: Only later times are yielded.

    Raises:
        Invalid: The expression or the zone cannot be used.
    """
    *rest, month, weekday = _SHORTHANDS.get(cron, cron).split()
    line = " ".join([*rest, _abbreviated(month, _MONTHS, 3), _abbreviated(weekday, _WEEKDAYS, 2)])
    try:
        times = CronSim(line, after.astimezone(ZoneInfo(time_zone)))
    except CronSimError as error:
        raise Invalid(f"The time `{cron}` never comes. {error}.") from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f"There is no time zone {time_zone}.") from None
    times.day_and = True  # A day and a weekday must both match, unlike in Unix cron.
    for time in times:
        # When clocks go back, an hour occurs twice. During the second, the library can give a time
        # in the first, which has passed.
        if (in_utc := time.astimezone(UTC)) > after:
            yield (after := in_utc)


def _abbreviated(field: str, names: str, shortest: int) -> str:
    """Turn names such as `MONDAY` and `Mo` into the three letters that the library knows."""

    def three_letters(word: re.Match[str]) -> str:
        matches = (name[:3] for name in names.split() if name.startswith(word[0].lower()))
        return next(matches, word[0])

    return re.sub(f"[A-Za-z]{{{shortest},}}", three_letters, field)


async def create(database: Database, principal: Principal, new: NewSchedule) -> ScheduleRow:
    """Create a schedule, and return it.

    Args:
        database: The database.
        principal: Its creator, as whom its runs are started.
        new: The request.

    Raises:
        Conflict: The principal already has a schedule of that name.
        Invalid: Its time never comes.
        RequestError: Its run would be refused if it were started now.
    """
    principal.require("run", "Creating a schedule")
    name = new.name or new.run.agent
    async with database.transaction() as connection:
        await _check_run(connection, principal, new.run)
        record = await connection.fetchrow(
            """insert into schedules
                   (id, name, principal, run, cron, every, time_zone, overlap, catch_up, paused)
               values ($1, $2, $3, $4, $5, $6, $7, $8, $9, false)
               on conflict (principal, name, tenant) do nothing returning *""",
            *(new_id("sch"), name, principal.id, await _storable(connection, new.run)),
            *(new.cron, new.every, new.time_zone, new.overlap, new.catch_up),
        )
        if record is None:
            raise Conflict(
                f"{principal.id} already has a schedule named {name}. "
                "Delete it, or give this one another name."
            )
        row = build(ScheduleRow, record)
        await set_next_firing(connection, row, row.created_at)
        await _audit(connection, row.id, "created", principal, agent=new.run.agent)
        await _audit(connection, row.id, "activated", principal)
    return row


async def get(db: Queryable, principal: Principal, id_or_name: str) -> ScheduleRow:
    """Return a schedule that the principal may see.

    Args:
        db: The database.
        principal: Who is asking.
        id_or_name: Its id, or the name of one of the principal's own schedules.

    Raises:
        NotFound: There is no such schedule, or the principal may not see it.
    """
    sql = f"""select * from schedules where {_VISIBLE} and (id = $3 or (principal, name) = ($1, $3))
              order by id = $3 desc limit 1"""
    return build(ScheduleRow, await one_visible(db, principal, sql, "schedule", id_or_name))


async def listing(db: Queryable, principal: Principal, after: int, limit: int) -> list[ScheduleRow]:
    """Return a page of the schedules that the principal may see, oldest first.

    Args:
        db: The database.
        principal: Who is asking.
        after: The `number` of the previous page's last schedule, or 0.
        limit: The most to return.
    """
    where = f"{_VISIBLE} and number > $3 order by number limit $4"
    permissions = list(principal.permissions)
    return await select(db, ScheduleRow, where, principal.id, permissions, after, limit)


async def lock(connection: Connection, schedule_id: str) -> ScheduleRow | None:
    """Lock a schedule against changes and firings, and return it, or None if it was deleted.

    Args:
        connection: A connection that is in a transaction.
        schedule_id: The schedule's id.
    """
    return await select_one(connection, ScheduleRow, "id = $1 for no key update", schedule_id)


async def set_next_firing(connection: Connection, row: ScheduleRow, after: datetime | None) -> None:
    """Set the time at which a schedule fires next.

    Args:
        connection: It must hold the schedule's lock.
        row: The schedule, which is changed too.
        after: It fires at its first time after this. None pauses it.
    """
    row.paused, row.next_at = after is None, after and row.time_after(after)
    sql = "update schedules set paused = $2, next_at = $3 where id = $1"
    await connection.execute(sql, row.id, row.paused, row.next_at)


async def set_paused(
    database: Database, by: Principal, schedule_id: str, paused: bool
) -> ScheduleRow:
    """Pause a schedule, or resume it from now, and return it.

    Args:
        database: The database.
        by: Who asks, for the audit log. The caller has checked that they may.
        schedule_id: The schedule's id.
        paused: True to pause it, and False to resume it.

    Raises:
        NotFound: There is no such schedule.
    """
    async with database.transaction() as connection:
        if not (row := await lock(connection, schedule_id)):
            raise NotFound(f"There is no schedule {schedule_id}.")
        if row.paused != paused:
            now = await clock.now(connection)
            await set_next_firing(connection, row, None if paused else now)
            await _audit(connection, row.id, "paused" if paused else "activated", by)
    return row


async def still_in_temporal(db: Queryable) -> list[str]:
    """Return the ids of the first release's schedules whose Temporal Schedules may still exist.

    Args:
        db: The database.
    """
    return [each for (each,) in await db.fetch("select id from schedules where in_temporal")]


async def adopt(database: Database, schedule_id: str, *, paused: bool) -> None:
    """Let a schedule go on from where its Temporal Schedule left off. This can be repeated.

    Args:
        database: The database.
        schedule_id: The schedule's id.
        paused: Whether Temporal had stopped firing it.
    """
    async with database.transaction() as connection:
        if not (row := await lock(connection, schedule_id)) or row.paused or row.next_at:
            return
        # Its audit chain says when it was last resumed. Earlier times are not made up for.
        since = await connection.fetchval(
            """select greatest($2, (select max(at) from audit where chain = 'schedule:' || $1), (
                   select max(due_at) from firings
                   where schedule = $1 and triggered_by is null and due_at <= clock()))""",
            *(row.id, row.created_at),
        )
        try:
            await set_next_firing(connection, row, None if paused else since)
        except Invalid as fault:
            log.error("The schedule %s is paused. %s", row.id, fault)
            await set_next_firing(connection, row, None)
        if row.paused:
            await audit.append(connection, f"schedule:{row.id}", "schedule.paused", None)


async def mark_gone_from_temporal(db: Queryable, schedule_id: str) -> None:
    """Record that a schedule's Temporal Schedule no longer exists.

    Args:
        db: The database.
        schedule_id: The schedule's id.
    """
    await db.execute("update schedules set in_temporal = false where id = $1", schedule_id)


async def delete(database: Database, by: Principal, row: ScheduleRow) -> None:
    """Delete a schedule. The runs that it started are kept.

    Args:
        database: The database.
        by: Who asks, for the audit log. The caller has checked that they may.
        row: The schedule.
    """
    async with database.transaction() as connection:
        if await connection.fetchval("delete from schedules where id = $1 returning true", row.id):
            await _audit(connection, row.id, "deleted", by)


async def firings(db: Queryable, row: ScheduleRow) -> list[views.Firing]:
    """Return a schedule's latest firings, newest first.

    Args:
        db: The database.
        row: The schedule.
    """
    sql = "select * from firings where schedule = $1 order by number desc limit $2"
    return [views.Firing(**record) for record in await db.fetch(sql, row.id, FIRINGS_SHOWN)]


async def _check_run(connection: Connection, principal: Principal, run: NewRun) -> None:
    """Accept the run and roll that back, so that a bad request is refused now and not later.

    The thread is left out, since it may be busy now and free when the schedule fires.
    """
    async with atomically(connection, keep=False):
        await starting.accept(connection, principal, run.model_copy(update={"thread": None}))


async def _storable(connection: Connection, run: NewRun) -> dict[str, Any]:
    """Return the request in its stored form, with redaction applied.

    Only the fields that the creator set are kept, so the other ceilings follow the agent's deploys.
    """
    pinned, _ = await definitions.current(connection, run.agent)
    definition = await definitions.get(connection, pinned)
    exact = exact_numbers(run.input, definition.input)
    content = {"input": jsonable(exact), "metadata": jsonable(run.metadata)}
    rest: Any = jsonable(run.model_dump(exclude_unset=True, exclude={*content, "attachments"}))
    files = [{"name": jsonable(each.name), "data": each.base64} for each in run.attachments]
    masked = {name: mask(value, definition.redact) for name, value in content.items()}
    return {**rest, **masked, **({"attachments": files} if files else {})}


async def _audit(
    connection: Connection, schedule: str, event: str, by: Principal, **detail: Any
) -> None:
    await audit.append(connection, f"schedule:{schedule}", f"schedule.{event}", by.id, **detail)
