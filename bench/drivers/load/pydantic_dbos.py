"""Pydantic AI on DBOS, with a message to the workflow for approvals."""

import asyncio
import contextvars
from collections.abc import AsyncIterable

from dbos import DBOS
from pydantic_ai import RunContext
from pydantic_ai.durable_exec.dbos import DBOSDurability

from bench import workload
from bench.drivers import load
from bench.drivers.load import pydantic_agent

DBOS(
    config={
        "name": "bench",
        "system_database_url": workload.address("postgres"),
        "log_level": "ERROR",
        "sys_db_pool_size": load.CONNECTIONS,
        "db_engine_kwargs": {"pool_timeout": load.PATIENCE_SECONDS},
    }
)


async def read_stream(_: RunContext, events: AsyncIterable[object]) -> None:
    """Read a reply's events and drop them. An agent streams only if it has such a handler."""
    async for _event in events:
        pass


agent = pydantic_agent.build(
    DBOSDurability(event_stream_handler=read_stream),
    DBOS.step()(load.lookup),
    DBOS.step()(load.change),
)


async def _decide(run: int, workflow: str) -> None:
    await load.approver_decides(run)
    await DBOS.send_async(workflow, "approved")


async def _until_approved(run: int) -> None:
    # An empty context keeps the approver outside the workflow.
    approver = asyncio.create_task(_decide(run, DBOS.workflow_id), context=contextvars.Context())
    await DBOS.recv_async(timeout_seconds=load.PATIENCE_SECONDS)
    await approver


@DBOS.workflow()
async def run(goal: str) -> str:
    """Run the agent as a DBOS workflow, and return its answer.

    Args:
        goal: The run's input.
    """
    return await pydantic_agent.answer(agent, goal, _until_approved)


async def main() -> None:
    """Launch DBOS, and serve the benchmark's jobs."""
    DBOS.launch()
    await load.serve(run)
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
