"""The OpenAI Agents SDK on Temporal. It does not stream, which its plugin calls experimental."""

import asyncio

from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool

from bench import workload
from bench.drivers import load
from bench.drivers.load.on_temporal import TIMEOUT, Approvable, serve
from bench.drivers.load.provider_client import provider_client

lookup, make_change = activity.defn(load.lookup), activity.defn(load.change)


@workflow.defn(sandboxed=False)
class Bench(Approvable):
    """The agent as a workflow."""

    @workflow.run
    async def run(self, goal: str) -> str:
        """Run the agent, and return its answer.

        Args:
            goal: The run's input.
        """

        @function_tool
        async def change(step: int, run: int) -> str:
            """Make a change that needs approval."""
            await self.until_approved(run)
            return await workflow.execute_activity(
                make_change, args=[step, run], start_to_close_timeout=TIMEOUT
            )

        tools = [activity_as_tool(lookup, start_to_close_timeout=TIMEOUT), change]
        agent = Agent(name="bench", model="bench", tools=tools)
        untraced = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, goal, max_turns=10_000, run_config=untraced)
        return str(result.final_output)


async def main() -> None:
    """Serve the benchmark's jobs."""
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(start_to_close_timeout=TIMEOUT),
        model_provider=OpenAIProvider(openai_client=provider_client(), use_responses=False),
        add_temporal_spans=False,
    )
    client = await Client.connect(workload.address("temporal"), plugins=[plugin])
    await serve(client, Bench, [lookup, make_change])


if __name__ == "__main__":
    asyncio.run(main())
