"""Runs the MCP server for agents: over stdio with one key, or over HTTP with each request's key."""

import re
from collections.abc import Callable

from mcp.server.stdio import stdio_server
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from latchwork.client import ApiError, Client
from latchwork.mcp.serving import AgentTools
from latchwork.mcp.toolsets import RequestScope

_CLIENT = "latchwork.client"
"""The key of the ASGI scope under which a request's REST client is kept."""


async def serve_stdio(tools: AgentTools, client: Client) -> None:
    """Serve on standard input and output, until the input ends.

    Args:
        tools: What to offer.
        client: The REST client for every call.
    """
    server = tools.server(lambda _: client)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def http_app(tools: AgentTools, connect: Callable[[str], Client], host: str) -> Starlette:
    """Return an app that serves streamable HTTP at `/mcp`.

    It keeps no sessions, so nothing of one caller's can reach another.

    Args:
        tools: What to offer.
        connect: Returns a REST client for a bearer key.
        host: The address that will be listened on. For a loopback address, the SDK guards against
            DNS rebinding.
    """

    def client_of(context: RequestScope) -> Client:
        assert context.request
        client: Client = context.request.scope[_CLIENT]
        return client

    app = tools.server(client_of).streamable_http_app(
        stateless_http=True, json_response=True, host=host
    )
    app.add_middleware(_ClientPerRequest, connect)
    return app


class _ClientPerRequest:
    """Middleware that checks each request's key with the REST API, and attaches a client."""

    def __init__(self, app: ASGIApp, connect: Callable[[str], Client]) -> None:
        self._app, self._connect = app, connect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("authorization", "")
        if not (bearer := re.fullmatch(r"(?i:bearer) +([!-~]+) *", given)):
            refusal = ApiError(401, "Send a Latchwork key, as `Authorization: Bearer KEY`.")
            return await _refuse(refusal)(scope, receive, send)
        async with self._connect(bearer[1]) as client:
            try:
                await client.agents()
            except ApiError as error:
                return await _refuse(error)(scope, receive, send)
            return await self._app({**scope, _CLIENT: client}, receive, send)


def _refuse(error: ApiError) -> JSONResponse:
    """Return an error as JSON-RPC, because MCP clients show the message of such an error."""
    status = error.status if error.status in (401, 403, 429) else 502
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": error.detail}}
    return JSONResponse(body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {})
