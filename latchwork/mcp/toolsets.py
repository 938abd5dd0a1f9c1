"""An MCP server that offers toolsets' tools, each call of which passes the gates.

The API serves it at `/mcp/NAME`, and `latchwork mcp serve` through a REST client. Both go through
the same routes, so a caller can do only what its key can.

An MCP request cannot stay open while a person decides. So a call that has not settled gives a
*pending* result with its id, and there is a tool that waits for it. No tool decides an approval,
because the caller is a model and approvals are for people.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal, Protocol

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp, Receive, Scope, Send

from latchwork.agents.values.parameters import InvalidValue, check_against
from latchwork.attachment import Attachment
from latchwork.client import ApiError
from latchwork.machine.call import Effect
from latchwork.mcp.offers import failure
from latchwork.text import as_text, suggest
from latchwork.views import ToolsetCall, ToolsetTool

WAIT_CALL, CANCEL_CALL = "latchwork_wait_call", "latchwork_cancel_call"
KEY_ARGUMENT, KEY_IN_META = "idempotency_key", "latchwork/idempotency-key"
WAIT_SECONDS = 50
"""How long a request waits before it answers that its call is pending. Clients allow about 60."""
PROGRESS_SECONDS = 1.0
"""How often a request that asks for progress looks whether its call has made any."""

RequestScope = ServerRequestContext[Any, Any]

_VERSION = version("latchwork")
_KEY_SCHEMA = {
    "type": "string",
    "pattern": "^[!-~]{1,255}$",
    "description": "Usually leave this out. A repeat of a call that is open, or that ended in the "
    "last ten minutes, gets that same call. To really do it again, give any new value here.",
}
_SETTLED = ["succeeded", "refused", "rejected", "expired", "failed", "unknown", "cancelled"]
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "call": {"type": "string"},
        "status": {"type": "string", "enum": ["pending", *_SETTLED]},
        "result": {"description": "What the tool returned, unless that is too long to show."},
        "message": {"type": "string"},
    },
    "required": ["call", "status", "result", "message"],
}
_ONE_CALL = {
    "type": "object",
    "properties": {
        "call": {
            "type": "string",
            "pattern": r"^\w{1,200}$",
            "description": "The pending call's id.",
        }
    },
    "required": ["call"],
    "additionalProperties": False,
}
_CALL_TOOLS = {
    WAIT_CALL: types.Tool(
        name=WAIT_CALL,
        description="Wait for a call that was pending, and get its result.",
        input_schema=_ONE_CALL,
        output_schema=_OUTPUT_SCHEMA,
        annotations=types.ToolAnnotations(read_only_hint=True),
    ),
    CANCEL_CALL: types.Tool(
        name=CANCEL_CALL,
        description="Cancel a pending call. If it has already started, it may still take effect.",
        input_schema=_ONE_CALL,
        output_schema=_OUTPUT_SCHEMA,
        annotations=types.ToolAnnotations(
            read_only_hint=False, destructive_hint=True, idempotent_hint=True
        ),
    ),
}


class CallsApi(Protocol):
    """The methods of `Client` that the server uses. The API answers them without a network."""

    async def call(
        self,
        toolset: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        thread: str | None = None,
        untrusted: bool = False,
        from_mcp: bool = False,
        idempotency_key: str | None = None,
        wait: float = 0,
    ) -> ToolsetCall:
        """Propose a call.

        Args:
            toolset: The toolset's name.
            tool: The tool's name.
            arguments: The tool's arguments.
            user: The end user.
            thread: The thread's label.
            untrusted: Whether the caller's model has read a stranger's text.
            from_mcp: Whether an MCP client made it.
            idempotency_key: Tells a repeat from a new call.
            wait: The most seconds to wait.
        """

    async def get_call(
        self, call: str, *, wait: float = 0, until: Literal["waiting", "settled"] = "waiting"
    ) -> ToolsetCall:
        """Return a call.

        Args:
            call: Its id.
            wait: The most seconds to wait.
            until: Whether the wait goes on while the call is `waiting`.
        """

    async def cancel_call(self, call: str) -> ToolsetCall:
        """Cancel a call.

        Args:
            call: Its id.
        """


@dataclass(frozen=True)
class ToolsetTools:
    """The tools that one caller is offered in one request, and how their calls are made.

    Attributes:
        api: Makes the calls as that caller.
        toolsets: The tools that the caller may use, by their toolset's name.
        user: The end user for whom calls are made. If it is set, other users' cannot be reached.
        thread: The thread of every call.
        untrusted: Whether calls are marked as untrusted even if their toolset trusts MCP clients.
        wait: Seconds before a request answers that its call is pending.
        prefixed: Whether each tool's name begins with its toolset's, to tell it from others.
    """

    api: CallsApi
    toolsets: Mapping[str, Sequence[ToolsetTool]]
    user: str | None = None
    thread: str | None = None
    untrusted: bool = False
    wait: float = WAIT_SECONDS
    prefixed: bool = False

    @cached_property
    def _targets(self) -> dict[str, tuple[str, ToolsetTool]]:
        return {
            f"{toolset}__{tool.name}" if self.prefixed else tool.name: (toolset, tool)
            for toolset, tools in self.toolsets.items()
            for tool in tools
        }

    @cached_property
    def offers(self) -> dict[str, types.Tool]:
        """The MCP tools by name, with those that wait for a call and cancel one."""
        offers = {name: _offer(name, tool) for name, (_, tool) in self._targets.items()}
        return offers | _CALL_TOOLS if self.toolsets else {}

    def server(self) -> Server[Any]:
        """Return an MCP server that offers only these tools."""

        async def list_tools(*_: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=list(self.offers.values()))

        return Server(
            "latchwork", version=_VERSION, on_list_tools=list_tools, on_call_tool=self.call
        )

    async def call(
        self, scope: RequestScope, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """Carry out a client's request, and return its result. A failure is a result too.

        Args:
            scope: The request's scope, through which the client is told of progress.
            asked: The request.
        """
        if asked.name not in self.offers:
            return failure(f"There is no tool {asked.name!r}. {suggest(asked.name, self.offers)}")
        try:
            if asked.name in _CALL_TOOLS:
                call = await self._steer(asked.name, asked.arguments or {})
                return _report(await self._follow(scope, call, "settled"))
            return await self._propose(scope, asked)
        except InvalidValue as fault:
            return failure(f"The arguments are invalid: {fault}. Nothing was done.")
        except ApiError as error:
            return failure(error.detail)

    async def _propose(
        self, scope: RequestScope, asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        (toolset, tool), arguments = self._targets[asked.name], dict(asked.arguments or {})
        given = arguments.pop(KEY_ARGUMENT, None) if _takes_a_key(tool) else None
        key: Any = (asked.meta or {}).get(KEY_IN_META, given)
        if key is not None:
            check_against({"properties": {KEY_ARGUMENT: _KEY_SCHEMA}}, {KEY_ARGUMENT: key})
        call = await self.api.call(
            toolset,
            tool.name,
            arguments,
            user=self.user,
            thread=self.thread,
            untrusted=self.untrusted,
            from_mcp=True,
            idempotency_key=key,
            wait=0,
        )
        call = await self._follow(scope, call, "waiting")
        may_retry = _takes_a_key(tool) and call.status in ("refused", "failed", "cancelled")
        again = f" To make this same call anew within ten minutes, give a new {KEY_ARGUMENT}."
        return _report(call, again if may_retry else "")

    async def _steer(self, name: str, arguments: dict[str, Any]) -> ToolsetCall:
        check_against(_ONE_CALL, arguments)
        call = await self.api.get_call(arguments["call"])
        if call.toolset not in self.toolsets or self.user not in (None, call.user):
            raise ApiError(404, f"There is no call {call.id}.")
        return await self.api.cancel_call(call.id) if name == CANCEL_CALL else call

    async def _follow(
        self, scope: RequestScope, call: ToolsetCall, until: Literal["waiting", "settled"]
    ) -> ToolsetCall:
        """Wait for a call, and return it. If the wait fails, return it as it was.

        An error would hide the call's id, and would read as if nothing had been done.
        """
        wants_progress = (scope.meta or {}).get("progress_token") is not None
        relay = asyncio.create_task(self._relay_progress(scope, call)) if wants_progress else None
        try:
            return await self.api.get_call(call.id, wait=self.wait, until=until)
        except ApiError:
            return call
        finally:
            if relay:
                relay.cancel()

    async def _relay_progress(self, scope: RequestScope, call: ToolsetCall) -> None:
        """Notify the client of each change in a call's progress, until this is cancelled.

        Progress is never put in a result. It can be an outsider's text, and models read results.
        """
        count, last = 0, None
        while True:
            if call.progress not in (None, last):
                count, last = count + 1, call.progress
                await scope.session.report_progress(count, message=last)
            await asyncio.sleep(PROGRESS_SECONDS)
            with suppress(ApiError):
                call = await self.api.get_call(call.id)


def answer_over_http(server: Server[Any], max_body_bytes: int) -> ASGIApp:
    """Return an ASGI app that answers one request of streamable HTTP, and keeps no session.

    Args:
        server: The MCP server.
        max_body_bytes: The size of the largest request.
    """

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        manager = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=max_body_bytes
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    return answer


def _takes_a_key(tool: ToolsetTool) -> bool:
    """Return whether a tool gets our key as an argument. It may have its own of that name."""
    has_its_own = KEY_ARGUMENT in tool.parameters.get("properties", {})
    return tool.effect is not Effect.READ and not has_its_own


def _offer(name: str, tool: ToolsetTool) -> types.Tool:
    """Return a tool's MCP form, with hints that come from its declaration and from no server."""
    schema: dict[str, Any] = tool.parameters | {"type": "object"}
    reads = tool.effect is Effect.READ
    if _takes_a_key(tool):
        schema["properties"] = schema.get("properties", {}) | {KEY_ARGUMENT: _KEY_SCHEMA}
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=schema,
        output_schema=_OUTPUT_SCHEMA,
        annotations=types.ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=not (reads or tool.has_undo),
            idempotent_hint=reads or tool.has_key,
            # No declaration says that a tool stays in a closed world, so that is never claimed.
            open_world_hint=tool.untrusted or None,
        ),
    )


def _report(call: ToolsetCall, advice: str = "") -> types.CallToolResult:
    """Return the result that tells a client how a call stands. A pending call is not an error."""
    text = call.message + advice
    if not call.settled:
        text += f' To get its result, call {WAIT_CALL} with call "{call.id}".'
    # Many clients show the structured content to their model, so `max_output` bounds it too.
    fits = len(as_text(call.result)) <= len(text)
    return types.CallToolResult(
        content=[types.TextContent(text=text), *map(_content_of, call.attachments)],
        structured_content={
            "call": call.id,
            "status": call.status if call.settled else "pending",
            "result": call.result if fits else None,
            "message": text,
        },
        is_error=call.settled and call.status != "succeeded",
    )


def _content_of(file: Attachment) -> types.ImageContent | types.EmbeddedResource:
    if file.is_image:
        return types.ImageContent(data=file.base64, mime_type=file.media_type)
    blob = types.BlobResourceContents(
        uri=f"attachment:{file.sha256}", blob=file.base64, mime_type=file.media_type
    )
    return types.EmbeddedResource(resource=blob)
