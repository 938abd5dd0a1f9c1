"""A toolset's tools for a Pydantic AI agent.

A call that waits is *deferred*, as a tool that runs elsewhere is. It is not one of Pydantic AI's
approvals, because denying one of those would leave the real call open.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import TypeAdapter

from latchwork.adapters.calls import PATIENCE_SECONDS, CallOptions, ToolUse, request_for, send
from latchwork.agents.errors import require_extra
from latchwork.client import Client
from latchwork.views import ToolsetCall

require_extra("pydantic-ai", "The adapter for Pydantic AI")

from pydantic_ai import (
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    ToolDefinition,
    ToolFailed,
)
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["LatchworkToolset"]

# Latchwork checks the arguments, and records a call that it refuses.
_ANY_OBJECT: Any = TypeAdapter(dict[str, Any]).validator


@dataclass
class LatchworkToolset(AbstractToolset[Any]):
    """A Latchwork toolset, for an agent's `toolsets`. The run's `conversation_id` is the thread.

    If the API refuses a request or cannot be reached, the agent's run raises `ApiError`.

    Args:
        client: The client with which calls are made.
        name: The toolset's name.
        pause: Whether a call that waits ends the run with `DeferredToolRequests`, which must then
            be in the agent's `output_type`. Otherwise the run waits with the call.
        options: Returns a call's `user`, `context`, `untrusted` and `metadata`, from the run's
            context.
    """

    client: Client
    name: str
    _: KW_ONLY
    pause: bool = False
    options: Callable[[RunContext[Any]], CallOptions] | None = None

    @property
    def id(self) -> str:
        """The name by which Pydantic AI tells this toolset from others."""
        return self.name

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the tools that the client may use. Pydantic AI calls this before each turn.

        Args:
            ctx: The run's context.
        """
        return {
            each.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=each.name,
                    description=each.description,
                    parameters_json_schema=each.parameters,
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for each in await self.client.toolset_tools(self.name)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Make a call, and return what the model is told. Pydantic AI calls this.

        Args:
            name: The tool's name.
            tool_args: The model's arguments.
            ctx: The run's context.
            tool: The tool, as `get_tools` returned it.

        Raises:
            CallDeferred: The call waits, and `pause` is set.
            ToolFailed: The call has settled without success. The model is told why.
        """
        turns = [each for each in ctx.messages if isinstance(each, ModelResponse)]
        # A wrapper may have renamed the tool, so the history's names are not compared.
        earlier = [
            ToolUse(part.tool_call_id, name, part.args_as_dict())
            for turn in turns[:-1]
            for part in turn.tool_calls
        ]
        use = ToolUse(ctx.tool_call_id, name, tool_args)
        options = self.options(ctx) if self.options else {}
        request = request_for(self.name, str(ctx.conversation_id), use, earlier.count(use), options)
        call = await send(self.client, request, pause=self.pause)
        if not call.settled:
            raise CallDeferred({"latchwork_call": call.id})
        if isinstance(outcome := _outcome(call), ToolFailed):
            raise outcome
        return outcome

    async def results(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """Return the `deferred_tool_results` that resume a paused run, once its calls have settled.

        This answers the calls of every Latchwork toolset. Add the answers to any other requests.

        Args:
            requests: The output with which the run paused.

        Raises:
            ApiError: A call does not exist, or the API cannot be reached.
        """
        results = DeferredToolResults()
        for part in requests.calls:
            if id := requests.metadata.get(part.tool_call_id, {}).get("latchwork_call"):
                call = await self.client.wait_call(id, until="settled", patience=PATIENCE_SECONDS)
                results.calls[part.tool_call_id] = _outcome(call)
        return results


def _outcome(call: ToolsetCall) -> Any:
    if call.status != "succeeded":
        return ToolFailed(call.message)
    files = [BinaryContent(each.data, media_type=each.media_type) for each in call.attachments]
    return [call.message, *files] if files else call.message
