"""The pages that show agents and their tools, with forms to start a run and to pause a tool."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Response

from latchwork import views
from latchwork.api.console import drawings, fields, versions
from latchwork.api.console.pages import FormError, FormValues, Visit
from latchwork.api.console.signing_in import CurrentVisit, TenantVisit
from latchwork.api.routes import runs, service
from latchwork.api.routes.parameters import Id
from latchwork.store import definitions
from latchwork.store.auth.principals import DEBUG
from latchwork.store.errors import NotFound
from latchwork.store.guards import pauses
from latchwork.store.queries import administration, toolsets
from latchwork.store.runs.joining import RunRequest

router = APIRouter()


@router.get("/agents")
async def list_agents(visit: CurrentVisit) -> Response:
    """Show the agents and toolsets that workers have published, and every paused tool."""
    return await _list_page(visit)


@router.post("/agents")
async def resume_tool(visit: CurrentVisit) -> Response:
    """Resume the tool that the form names, which no agent need have any longer."""

    async def act(submitted: FormValues) -> str:
        await service.resume_tool(submitted.get("tool", ""), visit.viewer, visit.backend)
        return "/agents"

    return await visit.submit("resume", act, partial(_list_page, visit))


@router.get("/agents/{name}")
async def show_agent(name: Id, visit: TenantVisit) -> Response:
    """Show an agent's tools, and the form that starts a run."""
    return await _page(visit, name)


@router.post("/agents/{name}/start")
async def start_run(name: Id, visit: TenantVisit) -> Response:
    """Start a run from the form, and go to its page."""

    async def act(submitted: FormValues) -> str:
        new = RunRequest(**read_run(await published(visit, name), submitted))
        run = await runs.start_run(
            new, visit.viewer, visit.backend, Response(), submitted.get("once")
        )
        return f"/runs/{run.id}"

    return await visit.submit("start", act, partial(_page, visit, name))


@router.post("/agents/{name}/{switch}")
async def pause_or_resume_tool(
    name: Id, switch: Literal["pause", "resume"], visit: TenantVisit
) -> Response:
    """Pause or resume the tool that the form names, for every agent."""

    async def act(submitted: FormValues) -> str:
        await switch_tool(visit, switch, submitted)
        return visit.within(f"/agents/{name}")

    return await visit.submit(switch, act, partial(_page, visit, name))


async def switch_tool(visit: Visit, switch: str, submitted: FormValues) -> None:
    """Pause or resume a tool.

    Args:
        visit: The request.
        switch: "pause" or "resume".
        submitted: The form, which names the tool.
    """
    handler = service.pause_tool if switch == "pause" else service.resume_tool
    await handler(submitted.get("tool", ""), visit.viewer, visit.backend)


async def _list_page(visit: Visit, form_error: FormError | None = None) -> Response:
    return await visit.page(
        "agents.html",
        form_error,
        agents=(await service.list_agents(visit.viewer, visit.backend)).items,
        toolsets=await toolsets.published(visit.pool, visit.viewer),
        paused=await pauses.paused(visit.pool),
        served=await definitions.tool_names(visit.pool),
    )


async def details(visit: Visit, agent: views.AgentInfo | views.ToolsetInfo) -> dict[str, Any]:
    """Return the variables of `agent/details.html`, and the tenants that the viewer can choose.

    Args:
        visit: The request.
        agent: An agent or a toolset.
    """
    definition = await definitions.get(visit.pool, agent.version)
    return {
        "agent": agent,
        "tenants": await administration.tenant_choices(visit.pool, visit.viewer),
        "family": [definition, *await definitions.sub_agents(visit.pool, definition)],
        "drawing": definition.graph and drawings.draw_pipeline(definition.graph),
        "paused": await pauses.paused(visit.pool),
        "versions": await versions.history(visit.pool, agent.name),
        # A definition holds the instructions and the models' addresses.
        "shows_values": visit.viewer.can(DEBUG),
    }


async def _page(visit: Visit, name: str, form_error: FormError | None = None) -> Response:
    agent = await published(visit, name)
    values = await details(visit, agent)
    return await visit.page("agent.html", form_error, fields=input_fields(agent), **values)


async def published(visit: Visit, name: str) -> views.AgentInfo:
    """Return a published agent.

    Args:
        visit: The request.
        name: The agent's name.

    Raises:
        NotFound: There is no such agent.
    """
    for agent in (await service.list_agents(visit.viewer, visit.backend)).items:
        if agent.name == name:
            return agent
    raise NotFound(f"There is no agent named {name!r}.")


def read_run(agent: views.AgentInfo, submitted: FormValues) -> dict[str, Any]:
    """Return the fields of a `NewRun`, from a form that has `agent/run_fields.html`.

    Args:
        agent: The agent to run.
        submitted: What was entered.

    Raises:
        Invalid: A field of the input is wrong.
    """
    values = fields.read_object(input_fields(agent), submitted)
    return {
        "agent": agent.name,
        "input": values if "properties" in agent.input else values.get("input", ""),
        "user": submitted.get("user", "").strip() or None,
        "thread": submitted.get("thread", "").strip() or None,
        "dry_run": "dry_run" in submitted,
    }


def input_fields(agent: views.AgentInfo) -> list[fields.FormField]:
    """Return a field for each property of an object input, or one field for any other input.

    Args:
        agent: The agent.
    """
    if "properties" in agent.input:
        return fields.of_object(agent.input, {})
    return [fields.FormField("input", agent.input, required=True)]
