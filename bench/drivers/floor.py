"""The floor: a bare Temporal loop with no guards, and the transcript in Postgres.

The model call is an activity and the tool a local one, which is the least that keeps a model call
from running twice unnoticed. The request skips the SDK's transform of each message.
"""

import asyncio
import json
import uuid
from datetime import timedelta
from typing import Any

import asyncpg
from openai import AsyncOpenAI
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from bench import workload

SCHEMA = {"type": "object", "properties": {"step": {"type": "integer"}}}
TIMEOUT = timedelta(seconds=30)


class Steps:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._pool = pool
        self._model = AsyncOpenAI(base_url=workload.address("provider"), api_key="none")

    @activity.defn
    async def think(self, goal: str, number: int) -> dict[str, Any] | str | None:
        sql = "select body from messages where run = $1 order by number"
        rows = await self._pool.fetch(sql, activity.info().workflow_id)
        messages = [{"role": "user", "content": goal}, *(json.loads(row["body"]) for row in rows)]
        reply = await self._model.chat.completions.create(
            model="bench",
            tools=[{"type": "function", "function": {"name": "lookup", "parameters": {**SCHEMA}}}],
            messages=[],
            extra_body={"messages": messages},
        )
        message = reply.choices[0].message
        await self._append(number, message.model_dump(exclude_none=True))
        return message.tool_calls[0].model_dump() if message.tool_calls else message.content

    @activity.defn
    async def act(self, call: dict[str, Any], number: int) -> None:
        result = workload.lookup_result(**json.loads(call["function"]["arguments"]))
        await self._append(number, {"role": "tool", "tool_call_id": call["id"], "content": result})

    async def _append(self, number: int, message: dict[str, Any]) -> None:
        sql = "insert into messages values ($1, $2, $3) on conflict do nothing"
        await self._pool.execute(sql, activity.info().workflow_id, number, json.dumps(message))


@workflow.defn(sandboxed=False)
class Bench:
    @workflow.run
    async def run(self, goal: str) -> str:
        number = 0
        while True:
            reply = await workflow.execute_activity_method(
                Steps.think, args=[goal, number], start_to_close_timeout=TIMEOUT
            )
            if not isinstance(reply, dict):
                return str(reply)
            await workflow.execute_local_activity_method(
                Steps.act, args=[reply, number + 1], start_to_close_timeout=TIMEOUT
            )
            number += 2


async def main() -> None:
    pool = await asyncpg.create_pool(workload.address("postgres"))
    await pool.execute(
        "create table messages (run text, number int, body text, primary key (run, number))"
    )
    client = await Client.connect(workload.address("temporal"))
    steps, queue = Steps(pool), uuid.uuid4().hex

    async def run(goal: str) -> tuple[object, str]:
        name = uuid.uuid4().hex
        return await client.execute_workflow(Bench.run, goal, id=name, task_queue=queue), name

    activities: list[Any] = [steps.think, steps.act]
    async with Worker(client, task_queue=queue, workflows=[Bench], activities=activities):
        await workload.serve(run)


if __name__ == "__main__":
    asyncio.run(main())
