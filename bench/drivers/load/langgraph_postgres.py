"""LangGraph, with a checkpoint in Postgres before each step, and `interrupt` for approvals."""

import asyncio
import itertools
import uuid

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command, interrupt
from openai import DefaultAioHttpClient
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench import workload
from bench.drivers import load


async def change(step: int, run: int) -> str:
    """Make a change that needs approval."""
    interrupt(run)
    return await load.change(step, run)


async def main() -> None:
    """Build the agent and its checkpointer, and serve the benchmark's jobs."""
    async with AsyncConnectionPool(
        workload.address("postgres"),
        max_size=load.CONNECTIONS,
        timeout=load.PATIENCE_SECONDS,
        kwargs={"autocommit": True, "row_factory": dict_row},
        open=False,
    ) as pool:
        await AsyncPostgresSaver(pool).setup()
        model = ChatOpenAI(
            model="bench",
            base_url=workload.address("provider"),
            api_key="none",
            use_responses_api=False,
            streaming=True,
            timeout=load.PATIENCE_SECONDS,
            http_async_client=DefaultAioHttpClient(),
        )
        # A checkpointer sends one statement at a time, so there is one for each connection.
        agents = itertools.cycle(
            [
                create_agent(model, [load.lookup, change], checkpointer=AsyncPostgresSaver(pool))
                for _ in range(load.CONNECTIONS)
            ]
        )

        async def run(goal: str) -> object:
            agent = next(agents)
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 100_000}
            state = await agent.ainvoke({"messages": [("user", goal)]}, config, durability="sync")
            while asked := state.get("__interrupt__"):
                await load.approver_decides(asked[0].value)
                state = await agent.ainvoke(Command(resume=True), config, durability="sync")
            return state["messages"][-1].content

        await load.serve(run)


if __name__ == "__main__":
    asyncio.run(main())
