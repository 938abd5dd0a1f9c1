"""Routes for schedules, which start runs at set times."""

import asyncio
import secrets
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Backend, Services
from latchwork.api.routes.parameters import Cursor, ExactRoute, Id
from latchwork.store.auth import principals
from latchwork.store.db import clock
from latchwork.store.errors import Conflict
from latchwork.store.queries import listings
from latchwork.store.schedules import firings, schedules
from latchwork.store.schedules.schedules import NewSchedule, ScheduleRow

router = APIRouter(tags=["schedules"], route_class=ExactRoute)

TIMES_SHOWN = 10
"""How many of a schedule's next times a response lists."""


@router.post("/schedules", status_code=201)
async def create_schedule(new: NewSchedule, caller: Caller, backend: Services) -> views.Schedule:
    """Create a schedule that starts `run` at set times, as the caller.

    Only the caller and admins can see it. `run` is checked now, and again at each firing against
    the agent that is then deployed. Each run's `metadata` gains `schedule` and `due_at`, unless it
    already has them.
    """
    return await _view(backend, await schedules.create(backend.database, caller, new))


@router.get("/schedules")
async def list_schedules(
    caller: Caller,
    backend: Services,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
) -> views.Page[views.Schedule]:
    """List the caller's schedules, or all schedules for an admin, oldest first."""
    rows = await schedules.listing(backend.pool, caller, cursor or 0, limit + 1)
    return views.Page(
        items=await asyncio.gather(*(_view(backend, row) for row in rows[:limit])),
        next=str(rows[limit - 1].number) if len(rows) > limit else None,
    )


@router.get("/schedules/{id}")
async def get_schedule(id: Id, caller: Caller, backend: Services) -> views.Schedule:
    """Return a schedule, with its next times and its recent firings.

    In every route for one schedule, `id` can also be the name of one of the caller's schedules.
    """
    return await _view(backend, await schedules.get(backend.pool, caller, id))


@router.post("/schedules/{id}/pause")
async def pause_schedule(id: Id, caller: Caller, backend: Services) -> views.Schedule:
    """Stop a schedule from starting runs at its set times. Runs that have started continue."""
    row = await schedules.get(backend.pool, caller, id)
    return await _view(backend, await schedules.set_paused(backend.database, caller, row.id, True))


@router.post("/schedules/{id}/resume")
async def resume_schedule(id: Id, caller: Caller, backend: Services) -> views.Schedule:
    """Resume a paused schedule. The times that passed while it was paused are skipped."""
    row = await schedules.get(backend.pool, caller, id)
    return await _view(backend, await schedules.set_paused(backend.database, caller, row.id, False))


@router.post("/schedules/{id}/trigger", status_code=201)
async def trigger_schedule(
    id: Id,
    caller: Caller,
    backend: Services,
    idempotency_key: Annotated[
        str | None, Header(min_length=1, max_length=255, pattern=r"^[^\x00]+$")
    ] = None,
) -> views.Run:
    """Start a schedule's run now, as the schedule's creator, even if the schedule is paused.

    If no run was started, the response is 409 and says why.
    """
    row = await schedules.get(backend.pool, caller, id)
    key = idempotency_key or secrets.token_hex(16)
    firing = await firings.fire_manually(backend.database, row.id, caller.id, key)
    if firing.run is None:
        raise Conflict(f"No run was started. {firing.detail or 'Its run has been erased.'}")
    backend.dispatcher.deliver_soon(firing.run)
    return await listings.run(backend.pool, caller, firing.run)


@router.delete("/schedules/{id}", status_code=204)
async def delete_schedule(id: Id, caller: Caller, backend: Services) -> None:
    """Delete a schedule, with its input and its record of firings. Its runs are kept."""
    row = await schedules.get(backend.pool, caller, id)
    await schedules.delete(backend.database, caller, row)


async def _view(backend: Backend, row: ScheduleRow) -> views.Schedule:
    times = () if row.paused else row.times_after(await clock.now(backend.pool))
    next_times = list(islice(times, TIMES_SHOWN))
    status: Literal["active", "paused", "unauthorized"] = "paused" if row.paused else "active"
    creator = await principals.find(backend.pool, row.principal)
    if not (creator and creator.can("run")):
        status = "unauthorized"
    recent = await schedules.firings(backend.pool, row)
    return views.Schedule(**vars(row), status=status, next_times=next_times, firings=recent)
