"""The pages that show a toolset's tools, and that list and cancel toolsets' calls.

A call has no page of its own, since its run's page shows all of it.
"""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from latchwork import views
from latchwork.api.console import agents
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.runs import run_page
from latchwork.api.console.signing_in import CurrentVisit, TenantVisit
from latchwork.api.routes import toolsets as routes
from latchwork.api.routes.parameters import Cursor, Id
from latchwork.store.auth import access
from latchwork.store.errors import NotFound
from latchwork.store.queries import console_queries, toolsets
from latchwork.store.rows import RunRow

router = APIRouter()

CALLS_PER_PAGE = 30

_Box = Annotated[str, Query(max_length=200, pattern=r"^[^\x00-\x1f]*$")]


@router.get("/toolsets/{name}")
async def show_toolset(name: Id, visit: TenantVisit) -> Response:
    """Show a toolset's tools and versions."""
    return await _toolset_page(visit, name)


@router.post("/toolsets/{name}/{switch}")
async def pause_or_resume_tool(
    name: Id, switch: Literal["pause", "resume"], visit: TenantVisit
) -> Response:
    """Pause or resume the tool that the form names, for every agent and toolset."""

    async def act(submitted: FormValues) -> str:
        await agents.switch_tool(visit, switch, submitted)
        return visit.within(f"/toolsets/{name}")

    return await visit.submit(switch, act, partial(_toolset_page, visit, name))


@router.get("/calls")
async def list_calls(
    visit: CurrentVisit,
    toolset: _Box = "",
    thread: _Box = "",
    user: _Box = "",
    cursor: Cursor = None,
) -> Response:
    """Show the calls that the viewer may see and that match the form, newest first."""
    given = {"toolset": toolset, "thread": thread, "user": user}
    return await calls_page(visit, {name: it for name, it in given.items() if it}, cursor)


@router.get("/calls/{id}")
async def show_call(id: Id, visit: CurrentVisit) -> Response:
    """Lead from a call's id to its run's page."""
    return visit.redirect(f"/runs/{(await toolsets.call(visit.pool, visit.viewer, id)).run}")


@router.post("/calls/{id}/cancel")
async def cancel_call(id: Id, visit: CurrentVisit) -> Response:
    """Cancel a call, and go to its run's page, which follows it to its outcome."""
    call = await toolsets.call(visit.pool, visit.viewer, id)

    async def act(_: FormValues) -> str:
        await routes.cancel_call(id, visit.viewer, visit.backend)
        return f"/runs/{call.run}"

    return await visit.submit("cancel", act, partial(run_page, visit, call.run))


async def calls_page(
    visit: Visit,
    chosen: dict[str, str],
    cursor: int | None,
    form_error: FormError | None = None,
    beside: RunRow | None = None,
) -> Response:
    """Render a page of calls.

    Args:
        visit: The request.
        chosen: The `toolset`, `thread` and `user` that the calls must have, where one is wanted.
        cursor: The `next` of the page before, or None for the first page.
        form_error: The error to show, if a form was refused.
        beside: Show only the calls that share a thread with this call's run.
    """
    pool, viewer = visit.pool, visit.viewer
    page = await toolsets.calls(
        pool,
        viewer,
        **chosen,
        beside=beside.id if beside else None,
        before=cursor,
        limit=CALLS_PER_PAGE,
    )
    return await visit.page(
        "calls.html",
        form_error,
        page=page,
        chosen=chosen,
        cursor=cursor,
        beside=beside,
        labels=await console_queries.labels(pool, viewer, [call.run for call in page.items]),
        cancellable=[call.id for call in page.items if await _may_cancel(visit, call)],
    )


async def _may_cancel(visit: Visit, call: views.ToolsetCall) -> bool:
    if call.settled:
        return False
    run = await access.run_row(visit.pool, visit.viewer, call.run)
    return not run.cancel_reason and await access.may_steer(visit.pool, visit.viewer, run)


async def _toolset_page(visit: Visit, name: str, form_error: FormError | None = None) -> Response:
    for toolset in await toolsets.published(visit.pool, visit.viewer):
        if toolset.name == name:
            values = await agents.details(visit, toolset)
            # As over REST, the page leaves out the tools that the viewer may not use.
            own, usable = values["family"][0], [tool.name for tool in toolset.tools]
            values["withheld"] = set(own.listed) - set(usable)
            return await visit.page("toolset.html", form_error, **values)
    raise NotFound(f"There is no toolset named {name!r}.")
