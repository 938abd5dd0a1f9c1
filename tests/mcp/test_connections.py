"""Whose connection a call gets, and how many there can be."""

import asyncio

import pytest

from latchwork import Call, Retry
from tests.mcp.servers import until

ANN, BOB = Call(principal="app", user="ann"), Call(principal="app", user="bob")
CALLERS = [ANN, BOB, Call(principal="other", user="ann"), Call(principal="app")]


@pytest.mark.parametrize(("shared", "processes"), [(False, 4), (True, 1)])
async def test_each_principal_and_user_has_a_connection(faulty, shared, processes):
    look = faulty.server(shared=shared)["look"]
    async with look.lifespan():
        for caller in CALLERS * 2:
            await look(caller)

        pids = [call["pid"] for call in faulty.calls]
        assert (pids[:4], len(set(pids))) == (pids[4:], processes)
        await until(lambda: set(faulty.running) == set(pids))


async def test_many_users_take_turns_in_a_small_pool(faulty):
    look = faulty.server(max_connections=2)["look"]

    async def running_during_a_call(user):
        await look(Call(principal="app", user=user))
        return len(faulty.running)

    async with look.lifespan():
        counts = await asyncio.gather(*map(running_during_a_call, "abcdef"))

    assert (max(counts), len({call["pid"] for call in faulty.calls})) == (2, 6)


async def test_a_connection_in_use_is_never_taken_for_another_user(faulty):
    server = faulty.server(max_connections=1, options={"look": {"timeout": 0.2}})
    under_way = asyncio.create_task(server["edit"](ANN, then="hang"))
    await until(lambda: faulty.calls)
    waiting = asyncio.create_task(server["edit"](BOB))

    with pytest.raises(Retry, match="unavailable"):
        await server["look"](BOB)
    assert (len(faulty.running), under_way.done(), waiting.done()) == (1, False, False)

    under_way.cancel()
    assert await waiting == "edit ran"
    assert len({call["pid"] for call in faulty.calls}) == 2


async def test_a_dead_connection_is_replaced_in_a_full_pool(faulty):
    look = faulty.server(max_connections=1)["look"]
    async with look.lifespan():
        await look(ANN)
        await faulty.kill()

        assert await look(ANN) == "look ran"
