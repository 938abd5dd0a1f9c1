"""Latchwork, through the REST API of the deployment that the benchmark started."""

import asyncio
import itertools
import os
import re
from contextlib import AsyncExitStack

from bench import agents
from bench.drivers import load
from latchwork import Client

CLIENTS = 50
"""The runs are spread over several clients, since each scans its connections for every request."""


async def main() -> None:
    """Connect to the API, and serve the benchmark's jobs."""
    async with AsyncExitStack() as exits:
        approver = await exits.enter_async_context(Client(key=os.environ["BENCH_APPROVER_KEY"]))
        callers = [await exits.enter_async_context(Client()) for _ in range(CLIENTS)]
        for client in (approver, *callers):
            client.http.timeout = load.PATIENCE_SECONDS
        in_turn = itertools.cycle(callers)

        async def run(goal: str) -> object:
            client, words = next(in_turn), dict(re.findall(r"(\w+)=(\S+)", goal))
            budget = agents.ceilings(int(words["turns"])).model_dump(exclude_unset=True)
            started = await client.start("mixed", goal, budget=budget | {"seconds": 3600})
            while (found := await client.wait(started.id)).status == "waiting":
                [approval] = await approver.approvals(run=found.id)
                await load.approver_decides(int(words["run"]))
                await approver.approve(approval.id)
            return found.stop or found.output

        await load.serve(run)


if __name__ == "__main__":
    asyncio.run(main())
