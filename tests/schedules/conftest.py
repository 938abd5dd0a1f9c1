import asyncio

import pytest

from latchwork import Agent, Scripted, tool, use


@tool.irreversible
def pay() -> str:
    """Pay."""
    return "Paid."


ECHO = Agent("echo", Scripted(lambda transcript: transcript.goal))
PAYER = Agent("payer", Scripted([use("pay"), "Done."]), tools=[pay])


@pytest.fixture(autouse=True)
async def served(latchwork):
    """Temporal outlasts the test, so its clocks are removed."""
    await latchwork.serve(ECHO, PAYER)
    yield
    for schedule in await latchwork.client.schedules():
        await latchwork.client.delete_schedule(schedule.id)


@pytest.fixture
async def ann(latchwork):
    return await latchwork.client_for("ann", "run")


@pytest.fixture
async def temporal(latchwork):
    return await (await latchwork.backend()).dispatcher.client()


@pytest.fixture
def fired(latchwork):
    async def once_there_are(count, schedule):
        """Its firings, oldest first."""
        async with asyncio.timeout(60):
            while len(found := (await latchwork.client.schedule(schedule.id)).firings) < count:
                await asyncio.sleep(0.05)
        return found[::-1]

    return once_there_are
