"""The Pydantic AI agent that runs on both Temporal and DBOS, with a deferred tool for approvals."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from bench.drivers.load.provider_client import provider_client

_UNLIMITED = UsageLimits(request_limit=None)


def build(durability: Any, lookup: Callable[..., Any], change: Callable[..., Any]) -> Agent:
    """Return the agent.

    Args:
        durability: The capability that makes it durable.
        lookup: The tool `lookup`, as that capability needs it.
        change: The tool `change`, likewise.
    """
    return Agent(
        OpenAIChatModel("bench", provider=OpenAIProvider(openai_client=provider_client())),
        name="bench",
        tools=[lookup, Tool(change, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[durability],
    )


async def answer(agent: Agent, goal: str, until_approved: Callable[[int], Awaitable[None]]) -> str:
    """Run the agent through any approval, and return its answer.

    Args:
        agent: What `build` returned.
        goal: The run's input.
        until_approved: Asks the approver about the run with this number, and waits.
    """
    result = await agent.run(goal, usage_limits=_UNLIMITED)
    while isinstance(result.output, DeferredToolRequests):
        [call] = result.output.approvals
        await until_approved(call.args_as_dict()["run"])
        result = await agent.run(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals={call.tool_call_id: True}),
            usage_limits=_UNLIMITED,
        )
    return result.output
