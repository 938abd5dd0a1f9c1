"""Routes about the service as a whole: its agents and tools, its reports and its health."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import Id, KeyCursor, PageSize
from latchwork.gateway import Model
from latchwork.store import definitions
from latchwork.store.guards import pauses
from latchwork.store.queries import listings, resources, usage
from latchwork.store.queries.search import Moment, Phrase
from latchwork.text import clean

router = APIRouter()
probes = APIRouter(tags=["health"])
"""The health checks, which need no key and are not under `/v1`."""

_BY = "Any of agent, model, principal, user, stage, day, tenant and metadata.KEY. Repeatable."


@router.get("/agents", tags=["agents"])
async def list_agents(caller: Caller, backend: Services) -> views.Page[views.AgentInfo]:
    """List the agents that workers have published, with their tools."""
    caller.require("run", "Listing agents")
    paused = await pauses.paused(backend.pool)
    agents = [
        views.AgentInfo(
            name=definition.name,
            version=digest,
            model=Model.model_validate(definition.models["reasoning"]).label,
            input=definition.input,
            tools=[
                views.ToolInfo(**dict(definition.tools[name]), paused_by=paused.get(name))
                for name in definition.listed
            ],
            description=definition.description,
            strategy="pipeline" if definition.graph else definition.strategy["kind"],
            mermaid=definition.graph.mermaid() if definition.graph else None,
            budget=definition.budget,
        )
        for digest, definition in (await definitions.published(backend.pool)).items()
        if not definition.is_toolset
    ]
    return views.Page(items=agents)


@router.post("/tools/{name:path}/pause", status_code=204, tags=["agents"])
async def pause_tool(name: Id, caller: Caller, backend: Services) -> None:
    """Pause a tool in every run. Its calls wait until it is resumed. It needs `admin`."""
    await pauses.pause(backend.database, caller, name)


@router.post("/tools/{name:path}/resume", status_code=204, tags=["agents"])
async def resume_tool(name: Id, caller: Caller, backend: Services) -> None:
    """Resume a paused tool, so that its waiting calls can start. It needs `admin`."""
    backend.dispatcher.deliver_soon(*await pauses.resume(backend.database, caller, name))


@router.get("/incidents", tags=["reports"])
async def list_incidents(
    caller: Caller, backend: Services, cursor: KeyCursor = None, limit: PageSize = 50
) -> views.Page[views.Incident]:
    """List halts, failures, overruns, expired approvals and skipped firings, newest first."""
    return await listings.incidents(backend.pool, caller, cursor, limit)


@router.get("/resources/{name:path}/timeline", tags=["reports"])
async def get_timeline(
    name: Annotated[Phrase, Path(description="The whole name, such as `order:7`.")],
    caller: Caller,
    backend: Services,
    since: Annotated[Moment | None, Query(description="At or after. UTC if no zone.")] = None,
    until: Annotated[Moment | None, Query(description="Before. UTC if no zone.")] = None,
    cursor: KeyCursor = None,
    limit: PageSize = 200,
) -> views.Page[views.ResourceEvent]:
    """List every call on a resource with its decisions and its outcome, newest first.

    It covers the runs that the caller may see. An erased run no longer names its resources.
    """
    return await resources.timeline(
        backend.pool, caller, name, since=since, until=until, cursor=cursor, limit=limit
    )


@router.get("/usage", tags=["reports"])
async def get_usage(
    caller: Caller,
    backend: Services,
    by: Annotated[list[str] | None, Query(max_length=8, description=_BY)] = None,
    since: date | None = None,
    until: date | None = None,
) -> views.Page[views.Spending]:
    """Report the tokens and dollars spent, in the groups that `by` names.

    An admin gets everyone's usage, and any other caller its own. Days are in UTC.
    """
    groups = [clean(name) for given in by or () for name in given.split(",")]
    return views.Page(items=await usage.report(backend.pool, caller, groups, since, until))


@probes.get("/healthz")
async def alive() -> dict[str, str]:
    """Answer 200 as long as the process is up. Use it as a liveness probe."""
    return {"status": "ok"}


@probes.get("/readyz")
async def ready(backend: Services) -> dict[str, str]:
    """Answer 200 if Postgres can write and Temporal answers, or else 503.

    Use it as a readiness probe.
    """
    if complaint := await backend.readiness.complaint():
        raise HTTPException(503, complaint, {"Retry-After": "1"})
    return {"status": "ok"}
