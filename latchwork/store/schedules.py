"""Schedules: what to start, as whom and when. Temporal is only their clock."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from latchwork import views
from latchwork.decimals import exact_numbers
from latchwork.redaction import mask
from latchwork.store import audit, definitions, starting
from latchwork.store.database import Connection, Database, Queryable
from latchwork.store.errors import Conflict, NotFound
from latchwork.store.principals import Principal
from latchwork.store.rows import Row, new_id
from latchwork.store.starting import NewRun
from latchwork.store.unit import build
from latchwork.text import jsonable

FIRINGS_SHOWN = 20

_YEAR = 366 * 24 * 3600
# Temporal also takes a zone or a comment in the line, which would bypass the other fields.
_CRON = r"@(hourly|daily|weekly|monthly|yearly)|[\w*/,-]+( [\w*/,-]+){4}"
_VISIBLE = "('admin' = any($2) or (principal = $1 and 'run' = any($2)))"


class NewSchedule(BaseModel, extra="forbid"):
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
        # Temporal takes `Local` for the zone of whichever server it happens to run on.
        if zone == "Local" or not re.fullmatch(r"[A-Z][\w+/-]{0,63}", zone, re.ASCII):
            raise ValueError("give an IANA name, such as Europe/Berlin")
        return zone

    @model_validator(mode="after")
    def _one_rhythm(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("give either `cron` or `every`")
        if self.every and self.time_zone != "UTC":
            raise ValueError("an interval has no time zone. For a time of day, give `cron`")
        return self


@dataclass(kw_only=True)
class ScheduleRow(Row):
    table = "schedules"

    id: str
    number: int
    name: str
    principal: str
    run: dict[str, Any]
    cron: str | None
    every: int | None
    time_zone: str
    overlap: str
    catch_up: int
    paused: bool
    created_at: datetime


async def create(database: Database, principal: Principal, new: NewSchedule) -> ScheduleRow:
    """It is paused until its clock has been set."""
    principal.require("run", "Creating a schedule")
    name = new.name or new.run.agent
    async with database.transaction() as connection:
        await _rehearse(connection, principal, new.run)
        record = await connection.fetchrow(
            """insert into schedules
                   (id, name, principal, run, cron, every, time_zone, overlap, catch_up, paused)
               values ($1, $2, $3, $4, $5, $6, $7, $8, $9, true)
               on conflict (principal, name) do nothing returning *""",
            *(new_id("sch"), name, principal.name, await _storable(connection, new.run)),
            *(new.cron, new.every, new.time_zone, new.overlap, new.catch_up),
        )
        if record is None:
            raise Conflict(
                f"{principal.name} already has a schedule named {name}. "
                "Delete it, or give this one another name."
            )
        await _audit(connection, record["id"], "created", principal, agent=new.run.agent)
    return build(ScheduleRow, record)


async def get(db: Queryable, principal: Principal, id_or_name: str) -> ScheduleRow:
    """A name means one of the principal's own."""
    record = await db.fetchrow(
        f"""select * from schedules where {_VISIBLE} and (id = $3 or (principal, name) = ($1, $3))
            order by id = $3 desc limit 1""",
        *(principal.name, list(principal.permissions), id_or_name),
    )
    if record is None:
        raise NotFound(f"There is no schedule {id_or_name}.")
    return build(ScheduleRow, record)


async def listing(db: Queryable, principal: Principal, after: int, limit: int) -> list[ScheduleRow]:
    records = await db.fetch(
        f"select * from schedules where {_VISIBLE} and number > $3 order by number limit $4",
        *(principal.name, list(principal.permissions), after, limit),
    )
    return [build(ScheduleRow, record) for record in records]


async def set_paused(database: Database, by: Principal, row: ScheduleRow, paused: bool) -> None:
    async with database.transaction() as connection:
        sql = "update schedules set paused = $2 where id = $1 and paused <> $2 returning true"
        if await connection.fetchval(sql, row.id, paused):
            await _audit(connection, row.id, "paused" if paused else "activated", by)
    row.paused = paused


async def delete(database: Database, by: Principal, row: ScheduleRow) -> None:
    """Its runs stay."""
    async with database.transaction() as connection:
        if await connection.fetchval("delete from schedules where id = $1 returning true", row.id):
            await _audit(connection, row.id, "deleted", by)


async def firings(db: Queryable, row: ScheduleRow) -> list[views.Firing]:
    sql = "select * from firings where schedule = $1 order by number desc limit $2"
    return [views.Firing(**record) for record in await db.fetch(sql, row.id, FIRINGS_SHOWN)]


async def _rehearse(connection: Connection, principal: Principal, run: NewRun) -> None:
    """Whatever would turn the run down next week does so now. Its thread may be free by then."""
    savepoint = connection.transaction()
    await savepoint.start()
    try:
        await starting.accept(connection, principal, run.model_copy(update={"thread": None}))
    finally:
        await savepoint.rollback()


async def _storable(connection: Connection, run: NewRun) -> dict[str, Any]:
    """Only what the creator wrote, so that the other ceilings stay the agent's of the day."""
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
    await audit.append(connection, f"schedule:{schedule}", f"schedule.{event}", by.name, **detail)
