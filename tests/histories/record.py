"""Records the histories beside this file again: `python -m tests.histories.record`.

They stand for the runs that are in flight when a release is deployed. Record them again only for
a change that is meant to leave such runs behind.
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from latchwork import use
from latchwork.embedded import open_stack
from latchwork.testing import Harness
from tests.runtime.plans import plan, until_ended
from tests.runtime.shop import Shop, break_down, refund

FOLDER = Path(__file__).parent


async def plain(latchwork):
    lookup = use("order_status", order="A")
    return await latchwork.run(Shop().agent, plan(lookup, [refund(1), refund(1, "B")]))


async def approved(latchwork):
    return await (await latchwork.run(Shop().agent, plan(refund(420)))).approve()


async def rejected(latchwork):
    return await (await latchwork.run(Shop().agent, plan(refund(420)))).reject("Too much")


async def expired(latchwork):
    run = await latchwork.start(Shop(expires=1).agent, plan(refund(420)))
    return await until_ended(latchwork, run)


async def cancelled(latchwork):
    return await (await latchwork.run(Shop().agent, plan(refund(420)))).cancel()


async def resumed(latchwork):
    shop = Shop()
    shop.before_paying = break_down
    run = await latchwork.run(shop.agent, plan(refund(1)))
    return await run.resume(outcomes={"1.0": {"happened": True}})


async def continued_as_new(latchwork):
    latchwork.settings.history_events = 30
    return await latchwork.run(Shop().agent, plan(refund(1), refund(2)))


SCENARIOS = [plain, approved, rejected, expired, cancelled, resumed, continued_as_new]


async def main():
    for old in FOLDER.glob("*.json"):
        old.unlink()
    with TemporaryDirectory() as home:
        async with open_stack(Path(home)) as stack:
            for scenario in SCENARIOS:
                async with Harness.open(stack.database_url, stack.temporal_address) as latchwork:
                    run = await scenario(latchwork)
                    for path in await run.save_history(FOLDER / f"{scenario.__name__}.json"):
                        print(f"{path.name}: {run.status}")


if __name__ == "__main__":
    asyncio.run(main())
