"""An MCP server that offers agents as tools, and beside them the tools of toolsets.

The server is a client of the REST API, so a caller can do only what its key can. No tool decides an
approval, because the caller is a model and approvals are for people.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp import MCPError, types
from mcp.server import Server

from latchwork.agents.values.parameters import InvalidValue, check_against
from latchwork.client import ApiError, Client
from latchwork.machine.run import RunStatus
from latchwork.mcp.offers import CANCEL, RUN_TOOLS, SEND, WAIT, agent_tool, failure, report
from latchwork.mcp.toolsets import WAIT_SECONDS, RequestScope, ToolsetTools
from latchwork.text import suggest
from latchwork.views import Run

LONG_POLL_SECONDS = 25
RECHECK_SECONDS = 0.5


@dataclass(frozen=True)
class AgentTools:
    """Which agents and toolsets to offer, and how to run them."""

    agents: Collection[str] = ()
    """The names of the agents to offer. With no agent or toolset named, all are offered."""
    user: str | None = None
    """The end user for whom runs act. If it is set, other users' runs cannot be reached."""
    untrusted: bool = False
    """Whether the caller's inputs and messages are marked as untrusted content."""
    wait: float = WAIT_SECONDS
    """Seconds before a call returns with its run unfinished. Many clients give up after 60."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """Text that replaces an agent's own description, by the agent's name."""
    toolsets: Collection[str] = ()
    """The names of the toolsets to offer."""

    def server(self, client_of: Callable[[RequestScope], Client]) -> Server[Any]:
        """Return the MCP server, ready to be run on a transport.

        Args:
            client_of: Returns the REST client with which to serve a request.
        """

        async def list_tools(context: RequestScope, _: object) -> types.ListToolsResult:
            try:
                client = client_of(context)
                offers = (await self._toolset_tools(client)).offers | await self._offers(client)
            except ApiError as error:
                raise MCPError(types.INTERNAL_ERROR, error.detail) from None
            return types.ListToolsResult(tools=list(offers.values()))

        async def call_tool(
            context: RequestScope, asked: types.CallToolRequestParams
        ) -> types.CallToolResult:
            try:
                return await self._call(client_of(context), context, asked)
            except ApiError as error:
                return failure(error.detail)

        return Server("latchwork", on_list_tools=list_tools, on_call_tool=call_tool)

    async def _offers(self, client: Client) -> dict[str, types.Tool]:
        if self.toolsets and not self.agents:
            return {}
        agents = [agent for agent in await client.agents() if self._is_offered(agent.name)]
        return {
            it.name: agent_tool(it, self.descriptions.get(it.name)) for it in agents
        } | RUN_TOOLS

    async def _toolset_tools(self, client: Client) -> ToolsetTools:
        found = [] if self.agents and not self.toolsets else await client.toolsets()
        offered = {it.name: it.tools for it in found if it.name in (self.toolsets or [it.name])}
        is_alone = len(self.toolsets) == 1 and not self.agents
        return ToolsetTools(
            client, offered, self.user, None, self.untrusted, self.wait, prefixed=not is_alone
        )

    async def _call(
        self, client: Client, context: RequestScope, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, given, offers = asked.name, asked.arguments or {}, await self._offers(client)
        if name not in offers:
            others = await self._toolset_tools(client)
            if name in others.offers:
                return await others.call(context, asked)
            return failure(f"There is no tool {name!r}. {suggest(name, offers | others.offers)}")
        try:
            check_against(offers[name].input_schema, given)
        except InvalidValue as fault:
            return failure(f"The arguments are invalid: {fault}. Nothing was done.")
        if name in RUN_TOOLS:
            run = await self._steer(client, name, given)
        else:
            untrusted = self.untrusted or None  # None leaves the field out of the request.
            run = await client.start(name, **given, user=self.user, untrusted=untrusted)
        try:
            run = await self._follow(client, run, through_approvals=name == WAIT)
        except ApiError as error:  # Without the run's id, the caller would start another.
            return report(run, f"It could not be followed: {error.detail}")
        return report(run)

    async def _follow(self, client: Client, run: Run, *, through_approvals: bool) -> Run:
        """Wait until a run is no longer running or the time is up, and return it.

        A caller is told at once that a run needs an approval. Only when it then calls the tool for
        waiting, which sets `through_approvals`, does the wait continue past that.
        """
        deadline = time.monotonic() + self.wait
        while (left := deadline - time.monotonic()) > 0:
            if through_approvals and run.status is RunStatus.WAITING and not run.questions:
                await asyncio.sleep(min(left, RECHECK_SECONDS))
            elif run.status is not RunStatus.RUNNING:
                break
            run = await client.get(run.id, wait=min(left, LONG_POLL_SECONDS))
        return run

    async def _steer(self, client: Client, name: str, given: dict[str, Any]) -> Run:
        run = await client.get(given["run"])
        if not self._is_offered(run.agent) or self.user not in (None, run.user):
            raise ApiError(404, f"There is no run {given['run']!r} here.")
        if name == SEND:
            return await client.send(
                run.id, given["text"], question=given.get("question"), untrusted=self.untrusted
            )
        return await client.cancel(run.id) if name == CANCEL else run

    def _is_offered(self, agent: str) -> bool:
        return not self.agents or agent in self.agents
