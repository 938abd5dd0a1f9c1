"""A tool's `concurrency`, which limits how many of its calls execute at once."""

import asyncio

import pytest

from latchwork import DeclarationError, Pending, Worker, tool, use
from tests.support.identical import assert_identical, export_of
from tests.support.plans import follower, plan, until


class Gate:
    """A tool's body that counts its calls, and holds them until `release` is set."""

    def __init__(self):
        self.now, self.most, self.release = 0, 0, asyncio.Event()

    def tool(self, **options):
        @tool.read(**options)
        async def query(n: int) -> int:
            """Run a query."""
            self.now += 1
            self.most = max(self.most, self.now)
            await self.release.wait()
            self.now -= 1
            return n

        return query


async def until_held(client, run, count=1):
    async def held():
        calls = (await client.get(run.id)).open_calls
        return sum(call.wait == "concurrency" for call in calls) >= count

    await until(held)


async def test_a_concurrency_holds_across_workers(latchwork, latchwork_workbench):
    """Each worker has a queue of its own, so that both are sure to get calls."""
    gate, client = Gate(), latchwork.client
    query, three = gate.tool(concurrency=2), plan([use("query", n=n) for n in range(3)])
    first = await latchwork.start(agent := follower(query, name="first"), three)
    await until_held(client, first)
    other_queue = latchwork.settings.model_copy(update={"task_queue": first.id})
    async with Worker([follower(query, name="second")], other_queue):
        second = await client.start("second", three)
        await until_held(client, second, 3)
        gate.release.set()

        assert [(await client.wait(run.id)).status for run in (first, second)] == ["succeeded"] * 2
    assert gate.most == 2
    [step] = [step for step in await first.steps("guard") if step.name == "concurrency"]
    assert step.text == "Waiting for another call of query to end."
    await assert_identical(await export_of(latchwork, first), agent, latchwork_workbench)


@pytest.mark.parametrize("is_shared", [False, True])
async def test_each_tenant_has_its_own_unless_it_is_shared(latchwork, is_shared):
    gate = Gate()
    query = gate.tool(concurrency=1, across_tenants=["concurrency"] if is_shared else [])
    await latchwork.start(follower(query), plan(use("query", n=1)))
    await until(lambda: gate.now == 1)
    other = await latchwork.client_for("ann", "run", tenant="acme")

    run = await other.start("follower", plan(use("query", n=2)))
    await (until_held(other, run) if is_shared else until(lambda: gate.now == 2))
    gate.release.set()

    assert ((await other.wait(run.id)).status, gate.most) == ("succeeded", 1 if is_shared else 2)


async def test_a_call_that_waits_for_its_callback_is_not_executing(latchwork):
    @tool.write(concurrency=1)
    async def order(n: int) -> str | Pending:
        """Place an order."""
        return Pending(f"order:{n}")

    agent = follower(order)
    runs = [await latchwork.run(agent, plan(use("order", n=n))) for n in range(2)]

    assert [run.open_calls[0].wait for run in runs] == ["callback"] * 2


async def test_a_second_try_gives_up_its_place_and_waits_for_its_turn(latchwork):
    release, tries = asyncio.Event(), []

    @tool.write(concurrency=1, idempotent=True)
    async def send(n: int) -> None:
        """Fail until the other call has begun, which then takes its time."""
        tries.append(n)
        if n == 2:
            await release.wait()
        elif 2 not in tries:
            raise ConnectionError

    agent = follower(send)
    first = await latchwork.start(agent, plan(use("send", n=1)))
    await until(lambda: tries)
    second = await latchwork.start(agent, plan(use("send", n=2)))
    await until_held(latchwork.client, first)
    assert tries[-1] == 2
    release.set()

    assert [(await run.wait()).status for run in (first, second)] == ["succeeded"] * 2


@pytest.mark.parametrize("value", [0, "2", 1.5])
def test_it_must_be_a_positive_whole_number(value):
    with pytest.raises(DeclarationError, match="Give a whole number"):
        Gate().tool(concurrency=value)


def test_a_sub_agent_cannot_have_one():
    with pytest.raises(DeclarationError, match="cannot have a concurrency"):
        follower().as_tool(concurrency=1)
