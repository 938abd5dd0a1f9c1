"""Routes about the service itself: its agents and its health."""

import asyncio

from fastapi import APIRouter, HTTPException

from latchwork import views
from latchwork.api.backend import Caller, Services
from latchwork.gateway import Model
from latchwork.store import definitions

router = APIRouter(tags=["service"])
probes = APIRouter(tags=["service"])

READY_SECONDS = 2


@router.get("/agents")
async def list_agents(caller: Caller, backend: Services) -> views.Page[views.AgentInfo]:
    """The agents that workers have published."""
    caller.require("run", "Listing agents")
    agents = [
        views.AgentInfo(
            name=definition.name,
            version=digest,
            model=Model.model_validate(definition.model).label,
            input=definition.input,
            tools=[views.ToolInfo(**dict(tool)) for tool in definition.tools.values()],
            budget=definition.budget,
        )
        for digest, definition in (await definitions.published(backend.pool)).items()
    ]
    return views.Page(items=agents)


@probes.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is up."""
    return {"status": "ok"}


@probes.get("/readyz")
async def ready(backend: Services) -> dict[str, str]:
    """Postgres and Temporal both answer."""

    async def ping_temporal() -> None:
        await (await backend.dispatcher.client()).service_client.check_health()

    for name, ping in (("Postgres", backend.database.ping), ("Temporal", ping_temporal)):
        try:
            await asyncio.wait_for(ping(), READY_SECONDS)
        except Exception:
            raise HTTPException(503, f"{name} does not answer.") from None
    return {"status": "ok"}
