"""A toolset's tools for an agent of the OpenAI Agents SDK.

The SDK can pause only before a tool runs, when it asks `needs_approval`. So that hook makes the
call, and says whether it waits. The tool's body then repeats the request, which finds that call.
"""

import json
from collections.abc import Callable
from typing import Any

from latchwork.adapters.calls import CallOptions, ToolUse, request_for, send
from latchwork.agents.errors import require_extra
from latchwork.client import Client
from latchwork.views import ToolsetCall, ToolsetTool

require_extra("openai-agents", "The adapter for the OpenAI Agents SDK")

from agents import (
    FunctionTool,
    RunContextWrapper,
    RunState,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

__all__ = ["load_tools", "release"]


class _GatedFunctionTool(FunctionTool):
    """A tool that Latchwork runs. `release` knows it by this class."""


async def load_tools(
    client: Client,
    toolset: str,
    *,
    thread: Callable[[RunContextWrapper[Any]], str],
    pause: bool = False,
    options: Callable[[RunContextWrapper[Any]], CallOptions] | None = None,
) -> list[Tool]:
    """Return those of a toolset's tools that the client may use, for an agent's `tools`.

    If the API later refuses a request or cannot be reached, the agent's run raises `UserError`.

    Args:
        client: The client with which calls are made.
        toolset: The toolset's name.
        thread: Returns the conversation's id from the run's context, since the SDK keeps none.
        pause: Whether a call that waits ends the run with `interruptions`. Otherwise the run waits
            with the call.
        options: Returns a call's `user`, `context`, `untrusted` and `metadata`, from the run's
            context.

    Raises:
        ApiError: There is no such toolset, or the API cannot be reached.
    """

    def request(run: RunContextWrapper[Any], use: ToolUse) -> dict[str, Any]:
        history: list[Any] = run.turn_input
        # A session keeps only the last call with each id, so the user's messages are counted.
        is_reused = any(item.get("call_id") == use.id for item in history)
        repeat = sum(item.get("role") == "user" for item in history) if is_reused else 0
        return request_for(toolset, thread(run), use, repeat, options(run) if options else {})

    def adapt(tool: ToolsetTool) -> Tool:
        async def waits(run: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
            call = await send(client, request(run, ToolUse(id, tool.name, arguments)), pause=True)
            return not call.settled

        async def invoke(run: ToolContext[Any], text: str) -> Any:
            if (arguments := _parse(text)) is None:
                return f"{tool.name} was not called, since its arguments are not a JSON object."
            use = ToolUse(run.tool_call_id, tool.name, arguments)
            return _output(await send(client, request(run, use), pause=False))

        return _GatedFunctionTool(
            name=tool.name,
            description=tool.description,
            params_json_schema=tool.parameters,
            on_invoke_tool=invoke,
            strict_json_schema=False,  # A strict schema could have no optional argument.
            needs_approval=waits if pause else False,
        )

    return [adapt(tool) for tool in await client.toolset_tools(toolset)]


def release(state: RunState[Any, Any]) -> None:
    """Let a paused run go on to collect the outcomes of its Latchwork calls.

    This approves nothing in Latchwork: if a call is still open, the resumed run waits for it. The
    interruptions of other tools are left for you to decide.

    Args:
        state: The run's state, which you then pass to `Runner.run`.
    """
    for item in state.get_interruptions():
        gated = (tool for tool in item.agent.tools if isinstance(tool, _GatedFunctionTool))
        if any(tool.qualified_name == item.qualified_name for tool in gated):
            state.approve(item)


def _parse(text: str) -> dict[str, Any] | None:
    """Return a model's arguments, or None if they are not a JSON object."""
    try:
        # `int` raises for NaN and Infinity, which Python would otherwise accept.
        arguments = json.loads(text.strip() or "{}", parse_constant=int)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def _output(call: ToolsetCall) -> Any:
    files = [
        ToolOutputImage(image_url=each.url)
        if each.is_image
        else ToolOutputFileContent(file_data=each.url, filename=each.name or "document.pdf")
        for each in call.attachments
    ]
    return [ToolOutputText(text=call.message), *files] if files else call.message
