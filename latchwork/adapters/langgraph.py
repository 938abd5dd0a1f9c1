"""A toolset's tools for LangGraph's `ToolNode`, and for LangChain's `create_agent`.

A call that waits interrupts the graph. On resuming, LangGraph runs the node again, and the repeated
request finds the same call. So the interrupt needs no answer.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from latchwork.adapters.calls import CallOptions, ToolUse, request_for, send, send_sync
from latchwork.agents.errors import require_extra
from latchwork.client import Client, SyncClient
from latchwork.views import ToolsetCall, ToolsetTool

require_extra("langgraph", "The adapter for LangGraph")

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt

__all__ = ["aload_tools", "load_tools"]

OptionsOfRuntime = Callable[[ToolRuntime[Any, Any]], CallOptions]


def load_tools(
    client: SyncClient,
    toolset: str,
    *,
    pause: bool = False,
    options: OptionsOfRuntime | None = None,
) -> list[BaseTool]:
    """Return those of a toolset's tools that the client may use, for a graph that you `invoke`.

    The graph's `thread_id` is the calls' thread. If the API later refuses a request or cannot be
    reached, the tool raises `ApiError`.

    Args:
        client: The client with which calls are made.
        toolset: The toolset's name.
        pause: Whether a call that waits interrupts the graph, which needs a checkpointer. Otherwise
            the graph waits with the call.
        options: Returns a call's `user`, `context`, `untrusted` and `metadata`, from the tool's
            runtime.

    Raises:
        ApiError: There is no such toolset, or the API cannot be reached.
    """
    return [_adapt(client, toolset, tool, pause, options) for tool in client.toolset_tools(toolset)]


async def aload_tools(
    client: Client, toolset: str, *, pause: bool = False, options: OptionsOfRuntime | None = None
) -> list[BaseTool]:
    """Do what `load_tools` does, for a graph that you `ainvoke`.

    Args:
        client: The client with which calls are made.
        toolset: The toolset's name.
        pause: As for `load_tools`.
        options: As for `load_tools`.

    Raises:
        ApiError: There is no such toolset, or the API cannot be reached.
    """
    tools = await client.toolset_tools(toolset)
    return [_adapt(client, toolset, tool, pause, options) for tool in tools]


class _GatedGraphTool(BaseTool):
    """A tool that Latchwork runs. A `StructuredTool` would swallow an argument named `config`."""

    client: Client | SyncClient
    pause: bool
    func: Callable[..., dict[str, Any]]
    """Returns the request. `ToolNode` looks at this attribute's signature to inject its runtime."""

    def _run(self, /, **arguments: Any) -> ToolMessage:
        if not isinstance(self.client, SyncClient):
            raise TypeError("Tools from `aload_tools` need `ainvoke`. Otherwise use `load_tools`.")
        request = self.func(**arguments)
        call = send_sync(self.client, request, pause=self.pause)
        return _answer(call, request, arguments["latchwork_runtime"])

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        if isinstance(self.client, SyncClient):
            return await asyncio.to_thread(self._run, **arguments)
        request = self.func(**arguments)
        call = await send(self.client, request, pause=self.pause)
        return _answer(call, request, arguments["latchwork_runtime"])


def _adapt(
    client: Client | SyncClient,
    toolset: str,
    tool: ToolsetTool,
    pause: bool,
    options: OptionsOfRuntime | None,
) -> BaseTool:
    def request(
        latchwork_runtime: ToolRuntime[Any, Any] | None = None, **arguments: Any
    ) -> dict[str, Any]:
        if (runtime := latchwork_runtime) is None:
            raise TypeError(f"Run {tool.name} in a `ToolNode`, which knows the id of its call.")
        if (thread := runtime.config.get("configurable", {}).get("thread_id")) is None:
            raise ValueError(f"{tool.name} needs a `thread_id` in the graph's `configurable`.")
        use = ToolUse(runtime.tool_call_id, tool.name, arguments)
        chosen = options(runtime) if options else {}
        return request_for(toolset, str(thread), use, _earlier(runtime.state).count(use), chosen)

    return _GatedGraphTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        client=client,
        pause=pause,
        func=request,
    )


def _earlier(state: Any) -> list[ToolUse]:
    """Return the requests of earlier turns. A state is a dict, an object or a list of messages."""
    messages = (
        state.get("messages", []) if isinstance(state, dict) else getattr(state, "messages", state)
    )
    if not isinstance(messages, list):
        return []
    turns = [each for each in messages if isinstance(each, AIMessage)]
    return [ToolUse(c["id"], c["name"], c["args"]) for turn in turns[:-1] for c in turn.tool_calls]


def _answer(
    call: ToolsetCall, request: dict[str, Any], runtime: ToolRuntime[Any, Any]
) -> ToolMessage:
    """Return the message for a call that has settled, or else interrupt the graph."""
    if not call.settled:
        # `interrupt()` hands out a node's answers by position. This call is not interrupted again
        # once it has settled, so with that function its answer could go to another tool. An
        # interrupt with an id of its own takes no position.
        value = {"latchwork_call": call.id, "tool": call.tool, "reason": call.reason}
        raise GraphInterrupt([Interrupt(value, id=request["idempotency_key"][:32])])
    files: list[str | dict[str, Any]] = [
        {"type": "image" if f.is_image else "file", "base64": f.base64, "mime_type": f.media_type}
        for f in call.attachments
    ]
    return ToolMessage(
        [{"type": "text", "text": call.message}, *files] if files else call.message,
        artifact=call.result,
        name=call.tool,
        tool_call_id=runtime.tool_call_id,
        status="success" if call.status == "succeeded" else "error",
    )
