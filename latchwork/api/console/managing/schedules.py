"""The pages that list, create, pause, trigger and delete schedules."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Response

from latchwork.api.console import agents
from latchwork.api.console.managing import tabs
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit, TenantVisit
from latchwork.api.routes import schedules as routes
from latchwork.api.routes.parameters import Cursor, Id
from latchwork.store.errors import Invalid
from latchwork.store.schedules.schedules import NewSchedule

router = APIRouter()

SCHEDULES_PER_PAGE = 30


@router.get("/schedules")
async def list_schedules(visit: TenantVisit, cursor: Cursor = None) -> Response:
    """Show the viewer's schedules or, for an admin, everyone's."""
    page = await routes.list_schedules(visit.viewer, visit.backend, cursor, SCHEDULES_PER_PAGE)
    return await tabs.page(visit, "schedules", None, page=page, cursor=cursor)


@router.get("/schedules/{id}")
async def show_schedule(id: Id, visit: CurrentVisit) -> Response:
    """Show a schedule, with its next times and its latest firings."""
    return await _page(visit, id)


@router.post("/schedules/{id}/{change}")
async def change_schedule(
    id: Id, change: Literal["pause", "resume", "trigger", "delete"], visit: CurrentVisit
) -> Response:
    """Pause, resume or delete a schedule, or start its run now."""

    async def act(submitted: FormValues) -> str:
        viewer, backend = visit.viewer, visit.backend
        if change == "trigger":
            run = await routes.trigger_schedule(id, viewer, backend, submitted.get("once"))
            return f"/runs/{run.id}"
        if change == "delete":
            await routes.delete_schedule(id, viewer, backend)
            return visit.within("/schedules")
        handler = routes.pause_schedule if change == "pause" else routes.resume_schedule
        return f"/schedules/{(await handler(id, viewer, backend)).id}"

    return await visit.submit(change, act, partial(_page, visit, id))


@router.get("/agents/{name}/schedules")
async def show_new_schedule(name: Id, visit: TenantVisit) -> Response:
    """Show the form that creates a schedule for an agent."""
    return await _new_page(visit, name)


@router.post("/agents/{name}/schedules/create")
async def create_schedule(name: Id, visit: TenantVisit) -> Response:
    """Create a schedule, and go to its page."""

    async def act(submitted: FormValues) -> str:
        run = agents.read_run(await agents.published(visit, name), submitted)
        keys = ("name", "cron", "time_zone", "overlap")
        given = {key: text for key in keys if (text := submitted.get(key, "").strip())}
        minutes = submitted.get("minutes", "").strip()
        if bool(minutes) == ("cron" in given):
            raise Invalid("Give either the times or the minutes between runs.")
        if minutes and not (minutes.isdecimal() and len(minutes) < 7):
            raise Invalid("Give the minutes between runs as a whole number, such as 30.")
        every = int(minutes) * 60 if minutes else None
        new = NewSchedule.model_validate({**given, "run": run, "every": every})
        return f"/schedules/{(await routes.create_schedule(new, visit.viewer, visit.backend)).id}"

    return await visit.submit("create", act, partial(_new_page, visit, name))


async def _page(visit: Visit, id: str, form_error: FormError | None = None) -> Response:
    schedule = await routes.get_schedule(id, visit.viewer, visit.backend)
    return await tabs.page(visit, "schedule", form_error, schedule=schedule)


async def _new_page(visit: Visit, name: str, form_error: FormError | None = None) -> Response:
    agent = await agents.published(visit, name)
    fields = agents.input_fields(agent)
    return await tabs.page(visit, "new_schedule", form_error, agent=agent, fields=fields)
