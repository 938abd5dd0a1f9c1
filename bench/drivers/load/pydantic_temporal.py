"""Pydantic AI on Temporal. It does not stream, which would add activities to each turn."""

import asyncio

from pydantic_ai.durable_exec.temporal import (
    PydanticAIPlugin,
    PydanticAIWorkflow,
    TemporalDurability,
)
from temporalio import workflow
from temporalio.client import Client

from bench import workload
from bench.drivers import load
from bench.drivers.load import pydantic_agent
from bench.drivers.load.on_temporal import TIMEOUT, Approvable, serve

durability = TemporalDurability(activity_config={"start_to_close_timeout": TIMEOUT})
agent = pydantic_agent.build(durability, load.lookup, load.change)


@workflow.defn(sandboxed=False)
class Bench(PydanticAIWorkflow, Approvable):
    """The agent as a workflow."""

    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, goal: str) -> str:
        """Run the agent, and return its answer.

        Args:
            goal: The run's input.
        """
        return await pydantic_agent.answer(agent, goal, self.until_approved)


async def main() -> None:
    """Serve the benchmark's jobs."""
    client = await Client.connect(workload.address("temporal"), plugins=[PydanticAIPlugin()])
    await serve(client, Bench)


if __name__ == "__main__":
    asyncio.run(main())
