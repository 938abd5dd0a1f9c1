"""The page of one run, with its live updates.

A run's page is a timeline of steps, surrounded by *panels* such as the header and the budget. While
the run is open, `run.js` listens to `stream_events`. When that reports a change, the script fetches
`show_updates`, appends the new steps and replaces the panels. The stream does not report what
happens in other runs, so while a child or an undo is open the script also fetches at intervals.
"""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from temporalio.envconfig import ClientConfig

from latchwork.activities.context import rebuilding
from latchwork.api.console import drawings, timeline
from latchwork.api.console.formats import show_invisible
from latchwork.api.console.pages import FormError, Visit, render
from latchwork.api.console.signing_in import CurrentVisit, SignedOut, identify_viewer
from latchwork.api.routes.parameters import Cursor, Id, StepNumber
from latchwork.api.streams.reader import StreamPosition
from latchwork.settings import Settings
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.errors import RequestError
from latchwork.store.guards.toolset_threads import call_id
from latchwork.store.queries import console_queries, listings, resources, toolsets
from latchwork.store.rows import RunRow
from latchwork.store.runs import reviews, waits

router = APIRouter()

CEILINGS = ("steps", "tool_calls", "tokens", "cost", "seconds")
RESOURCES_SHOWN = 20


async def _visible_run(id: Id, visit: CurrentVisit) -> RunRow:
    return await access.run_row(visit.pool, visit.viewer, id)


ShownRun = Annotated[RunRow, Depends(_visible_run)]


@router.get("/runs/{id}")
async def show_run(
    run: ShownRun, visit: CurrentVisit, after: Cursor = None, turn: Cursor = None
) -> Response:
    """Show a run."""
    return await run_page(visit, run.id, after=after, turn=turn)


async def run_page(
    visit: Visit,
    id: str,
    form_error: FormError | None = None,
    after: int | None = None,
    turn: int | None = None,
) -> Response:
    """Render a run's page. By default it shows the latest steps.

    Args:
        visit: The request.
        id: The run's id.
        form_error: The error to show, if one of the page's forms was refused.
        after: Show the steps after the one with this number.
        turn: Show the steps around this turn, unless `after` is given.
    """
    panels = await _panel_values(visit, id)
    after = await timeline.start_of(visit, panels["row"], turn) if after is None else after
    steps = await timeline.read(visit, id, after)
    # `steps.has_later` would be wrong here: steps recorded during this request can make it true.
    is_latest = after >= timeline.last_page(panels["row"])
    return await visit.page("run.html", form_error, steps=steps, is_latest=is_latest, **panels)


@router.get("/runs/{id}/news")
async def show_updates(
    id: Id, visit: CurrentVisit, after: Cursor = None, turn: Cursor = None
) -> Response:
    """Render the current panels, and the steps after the last that an open page has."""
    panels = await _panel_values(visit, id)
    steps = await timeline.read(visit, id, after or 0, turn or 0)
    return render(visit.request, "run/updates.html", visit=visit, steps=steps, **panels)


@router.get("/runs/{id}/steps/{number}/request")
async def show_request(id: Id, number: StepNumber, visit: CurrentVisit) -> Response:
    """Show the exact request that a step sent to the model."""
    sent = await rebuilding.sent_request(visit.pool, visit.viewer, id, number)
    after = max(0, number - timeline.CONTEXT_STEPS)
    return await visit.page("request.html", id=id, number=number, after=after, sent=sent)


@router.get("/runs/{id}/events", response_class=EventSourceResponse)
async def stream_events(
    run: ShownRun, request: Request, visit: CurrentVisit
) -> AsyncIterator[ServerSentEvent]:
    """Stream the model's text as it is generated, and the name of every other event.

    The page needs only the name of those, because it then fetches `show_updates`.
    """

    async def may_read() -> bool:
        try:
            await _visible_run(run.id, await identify_viewer(request, visit.backend))
        except (SignedOut, RequestError):
            return False
        return True

    now = StreamPosition(run.last_step)
    async for event in visit.backend.streams.follow(run.id, may_read, after=now):
        text = show_invisible(event.text) if event.type == "text" else None
        data = {"attempt": getattr(event, "attempt", None), "text": text}
        yield ServerSentEvent(event=event.type, data=data)


async def _panel_values(visit: Visit, id: str) -> dict[str, Any]:
    """Return the variables of the panels' templates.

    Call this before reading the steps, so that a page never shows a run as ended without its last
    step.
    """
    pool, viewer = visit.pool, visit.viewer
    run = await listings.run(pool, viewer, id)
    row = await access.run_row(pool, viewer, id)
    pending = await listings.approvals(pool, viewer, {"run": id, "status": "pending"}, None, 100)
    definition = await definitions.get(pool, row.definition)
    graph = None if row.undoes else definition.graph
    stage = graph and drawings.stage_of(graph, row, await console_queries.stage_results(pool, row))
    return {
        "run": run,
        "labels": (await console_queries.labels(pool, viewer, [id]))[id],
        "undone": await console_queries.undone_calls(pool, id),
        "resources": await resources.of_run(pool, viewer, id, RESOURCES_SHOWN),
        "stage": stage,
        "row": row,
        "toolset_call": await toolsets.call(pool, viewer, call_id(id))
        if row.toolset_call
        else None,
        "may_end_waits": viewer.can(waits.PERMISSION),
        "pending": pending.items,
        "children": await console_queries.children(pool, viewer, id),
        "review": await reviews.of_run(pool, id) if run.status.ended else None,
        "may_review": viewer.can(reviews.PERMISSION) and viewer.id != row.user_as_principal,
        "may_steer": await access.may_steer(pool, viewer, row),
        "why_not_settle": await console_queries.calls_in_doubt(pool, viewer, row),
        "ceilings": CEILINGS,
        "definition": definition,
        "drawings": drawings,
        "phase": drawings.phase_of(run, stopping=row.cancel_reason is not None),
        "temporal": _temporal_link(visit.request.app.state.settings, id),
    }


def _temporal_link(settings: Settings, id: str) -> str | None:
    if not settings.temporal_ui:
        return None
    namespace = ClientConfig.load_client_connect_config().get("namespace") or "default"
    return f"{settings.temporal_ui.rstrip('/')}/namespaces/{namespace}/workflows/{id}"
