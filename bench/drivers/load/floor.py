"""The floor: a bare agent loop on Temporal, with no guards and its transcript in Postgres.

It reads each reply as a stream of plain JSON, and keeps none of the text until the reply is whole.
"""

import json
from typing import Any

import asyncpg
import uvloop
from temporalio import activity, workflow
from temporalio.client import Client

from bench import workload
from bench.drivers import load
from bench.drivers.floor import SCHEMA
from bench.drivers.load.on_temporal import TIMEOUT, Approvable, serve
from bench.drivers.load.provider_client import provider_client

TOOLS: dict[str, Any] = {"lookup": load.lookup, "change": load.change}


class Steps:
    """The loop's two activities."""

    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        """Make the client of the fake model.

        Args:
            pool: Connections to the database that holds the transcript.
        """
        self._pool = pool
        self._model = provider_client()

    @activity.defn
    async def think(self, goal: str, number: int) -> dict[str, Any] | str:
        """Ask the model, store its reply, and return its tool call or else its answer.

        Args:
            goal: The run's input.
            number: The reply's position in the transcript.
        """
        sql = "select body from messages where run = $1 order by number"
        rows = await self._pool.fetch(sql, activity.info().workflow_id)
        messages = [{"role": "user", "content": goal}, *(json.loads(row["body"]) for row in rows)]
        tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in TOOLS]
        text, calls = "", []
        async with self._model.chat.completions.with_streaming_response.create(
            model="bench",
            messages=[],
            stream=True,
            extra_body={"messages": messages, "tools": tools},
        ) as response:
            async for line in response.iter_lines():
                if line.startswith("data: {"):
                    delta = json.loads(line.removeprefix("data: "))["choices"][0]["delta"]
                    text += delta["content"] or ""
                    calls += delta.get("tool_calls", [])
        await self._append(number, {"role": "assistant", "content": text, "tool_calls": calls})
        return calls[0] if calls else text

    @activity.defn
    async def act(self, call: dict[str, Any], number: int) -> None:
        """Run a tool call and store its result.

        Args:
            call: The call, as the model sent it.
            number: The result's position in the transcript.
        """
        function = call["function"]
        result = await TOOLS[function["name"]](**json.loads(function["arguments"]))
        await self._append(number, {"role": "tool", "tool_call_id": call["id"], "content": result})

    async def _append(self, number: int, message: dict[str, Any]) -> None:
        sql = "insert into messages values ($1, $2, $3) on conflict do nothing"
        await self._pool.execute(sql, activity.info().workflow_id, number, json.dumps(message))


@workflow.defn(name="Load", sandboxed=False)
class Bench(Approvable):
    """The agent loop as a workflow."""

    @workflow.run
    async def run(self, goal: str) -> str:
        """Alternate between the model and the tools, and return the model's answer.

        Args:
            goal: The run's input.
        """
        number = 0
        while True:
            reply = await workflow.execute_activity_method(
                Steps.think, args=[goal, number], start_to_close_timeout=TIMEOUT
            )
            if not isinstance(reply, dict):
                return str(reply)
            execute: Any = workflow.execute_local_activity_method
            if reply["function"]["name"] == "change":
                await self.until_approved(json.loads(reply["function"]["arguments"])["run"])
                execute = workflow.execute_activity_method  # A local activity can run twice.
            await execute(Steps.act, args=[reply, number + 1], start_to_close_timeout=TIMEOUT)
            number += 2


async def main() -> None:
    """Create the transcript's table, and serve the benchmark's jobs."""
    pool = await asyncpg.create_pool(workload.address("postgres"))
    await pool.execute(
        "create table messages (run text, number int, body text, primary key (run, number))"
    )
    steps = Steps(pool)
    await serve(await Client.connect(workload.address("temporal")), Bench, [steps.think, steps.act])


if __name__ == "__main__":
    uvloop.run(main())
