"""The route that serves each toolset as an MCP server, over streamable HTTP.

It keeps no sessions. Each request is authenticated like any other, and is answered by a server that
is made for that one caller, so nothing of one caller's can reach another. `latchwork.mcp.toolsets`
has the server. It is imported only when it is used, since it needs the extra `mcp`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork import views
from latchwork.agents.values.parameters import InvalidValue
from latchwork.api import problems
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Backend, Services
from latchwork.api.limits import MAX_BODY_BYTES
from latchwork.api.public_url import is_same_origin
from latchwork.api.routes import toolsets as routes
from latchwork.api.routes.parameters import Filter, Id
from latchwork.client import ApiError
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import UNREACHABLE
from latchwork.store.errors import Forbidden, RequestError, StoreError
from latchwork.store.runs.toolset_calls import NewCall

router = APIRouter(include_in_schema=False)


@router.post("/mcp/{name}")
async def serve_mcp(
    name: Id,
    request: Request,
    caller: Caller,
    backend: Services,
    user: Filter = None,
    thread: Filter = None,
) -> Response:
    """Answer one message of an MCP client, whose calls are made for `user` and on `thread`."""
    from latchwork.mcp.toolsets import ToolsetTools, answer_over_http

    # The protocol demands this check, so that another site's page cannot use a browser's access.
    if is_same_origin(request) is False:
        raise Forbidden("A page on another origin cannot use this MCP server.")
    tools = await routes.list_toolset_tools(name, caller, backend)
    server = ToolsetTools(_LocalCalls(caller, backend), {name: tools.items}, user, thread).server()
    return _Delegated(answer_over_http(server, MAX_BODY_BYTES), await request.body())


class _Delegated(Response):
    """A response that another ASGI app writes, after it has read the request's body again."""

    def __init__(self, app: ASGIApp, request_body: bytes) -> None:
        super().__init__()
        self._app = app
        self._unread: list[Message] = [{"type": "http.request", "body": request_body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        await self._app(scope, receive_again, send)


@dataclass(frozen=True)
class _LocalCalls:
    """The methods of `Client` that the MCP server uses, answered by this process's own routes."""

    caller: Principal
    backend: Backend

    async def call(
        self,
        toolset: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        wait: float = 0,
        **fields: Any,
    ) -> views.ToolsetCall:
        with _as_api_error():
            new = NewCall(tool=tool, arguments=dict(arguments or {}), **fields)
            return await routes.make_call(
                toolset,
                new,
                self.caller,
                self.backend,
                Response(),
                wait,
                "waiting",
                idempotency_key,
            )

    async def get_call(
        self, call: str, *, wait: float = 0, until: Literal["waiting", "settled"] = "waiting"
    ) -> views.ToolsetCall:
        with _as_api_error():
            return await routes.get_call(call, self.caller, self.backend, wait, until)

    async def cancel_call(self, call: str) -> views.ToolsetCall:
        with _as_api_error():
            return await routes.cancel_call(call, self.caller, self.backend)


@contextmanager
def _as_api_error() -> Iterator[None]:
    """Raise what a REST client would, with the words that the API would have sent it."""
    try:
        yield
    except ValidationError as error:
        raise ApiError(422, str(InvalidValue.of(error))) from None
    except (RequestError, StoreError, *UNREACHABLE) as error:
        problem, _ = problems.describe(error)
        raise ApiError(problem.status, problem.detail) from None
