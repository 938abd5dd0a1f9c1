"""The pages on which runs are found: the list of runs, and a resource's timeline."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import model_validator

from latchwork.api.console.signing_in import CurrentVisit
from latchwork.api.routes.parameters import KeyCursor, RunQuery
from latchwork.machine.run import RunStatus
from latchwork.store import definitions
from latchwork.store.auth import tenants
from latchwork.store.db import tenancy
from latchwork.store.errors import NotFound
from latchwork.store.queries import console_queries, listings, resources, usage
from latchwork.store.queries.search import RunSearch
from latchwork.store.runs import reviews

router = APIRouter()

RUNS_PER_PAGE = 30
EVENTS_PER_PAGE = 200


class RunsForm(RunQuery):
    """The search form, whose fields are the parameters of `GET /v1/runs`."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, sent: dict[str, Any]) -> dict[str, Any]:
        """Leave out the empty fields, which a form sends too."""
        typed = {name: it.strip() if isinstance(it, str) else it for name, it in sent.items()}
        typed["metadata"] = [pair.strip() for pair in sent.get("metadata", ()) if pair.strip()]
        return {name: value for name, value in typed.items() if value}


class TimelineForm(RunsForm):
    """The timeline's form. It uses `resource`, `tenant`, `since` and `until`."""

    before: KeyCursor = None


@router.get("/runs")
async def list_runs(visit: CurrentVisit, form: Annotated[RunsForm, Query()]) -> Response:
    """Show the runs that the viewer may see and that match the search, newest first."""
    page = await listings.runs(visit.pool, visit.viewer, form, form.cursor, RUNS_PER_PAGE)
    is_partial = page.next is not None and len(page.items) < RUNS_PER_PAGE
    if is_partial and form.cursor is None and _chosen(form).keys() == {"text"}:
        # A run is found by its id at once, however far the search is from reaching it.
        with suppress(NotFound):
            named = await listings.run(visit.pool, visit.viewer, form.text or "")
            page.items += [] if named.id in [run.id for run in page.items] else [named]
    ids = [run.id for run in page.items]
    return await visit.page(
        "runs.html",
        page=page,
        is_partial=is_partial,
        costs=await usage.own_costs(visit.pool, ids),
        labels=await console_queries.labels(visit.pool, visit.viewer, ids),
        chosen=_chosen(form),
        cursor=form.cursor,
        has_tenants=await console_queries.sees_tenants(visit.pool, visit.viewer),
        has_toolsets=any(
            it.is_toolset for it in (await definitions.published(visit.pool)).values()
        ),
        statuses=list(RunStatus),
        verdicts=list(reviews.ReviewVerdict),
    )


@router.get("/timeline")
async def show_timeline(visit: CurrentVisit, form: Annotated[TimelineForm, Query()]) -> Response:
    """Show the latest events of a resource, in the order in which they happened."""
    viewer, page, problem = visit.viewer, None, None
    if form.resource:
        try:
            # A name is unique only within a tenant, so even the installation's admin reads one's.
            tenant = await tenants.admit(visit.pool, viewer, form.tenant or viewer.tenant)
            with tenancy.within(tenant):
                page = await resources.timeline(
                    *(visit.pool, viewer, form.resource),
                    since=form.since,
                    until=form.until,
                    cursor=form.before,
                    limit=EVENTS_PER_PAGE,
                )
        except NotFound as error:
            problem = str(error)
    return await visit.page(
        "resource.html",
        page=page,
        problem=problem,
        chosen=_chosen(form),
        before=form.before,
        has_tenants=await console_queries.sees_tenants(visit.pool, viewer),
    )


def _chosen(form: RunSearch) -> dict[str, Any]:
    """Return the conditions that are set, as a form's fields and a link's query hold them."""
    chosen = {name: value for name in RunSearch.model_fields if (value := getattr(form, name))}
    for name in chosen.keys() & {"since", "until"}:
        chosen[name] = chosen[name].replace(tzinfo=None).isoformat(timespec="seconds")
    return chosen
