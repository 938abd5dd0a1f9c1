"""How an operator hears of trouble, and where they read what to do."""

import asyncio
import re
from pathlib import Path

import httpx2

from latchwork.cli.render import following
from latchwork.cli.render.endings import print_summary
from latchwork.cli.terminal import out
from latchwork.machine.stops import StopReason
from latchwork.store.auth import keys
from latchwork.telemetry import gauges, providers
from tests.support.plans import plan, until
from tests.support.shop import refund
from tests.telemetry.conftest import exported, receiver  # noqa: F401
from tests.workflows.watching import pool_of

DOCS = Path(__file__).parents[2] / "docs"


async def unserved_run(latchwork, shop):
    await latchwork.serve(shop.agent)
    await latchwork.stop()
    return await latchwork.client.start("refunds", plan(refund(5)))


async def test_the_commands_say_that_no_worker_serves_a_run(latchwork, shop, capsys, monkeypatch):
    monkeypatch.setattr(following, "_SERVICE_CHECK_SECONDS", 0.05)
    run = await unserved_run(latchwork, shop)

    await print_summary(latchwork.client, run, out)
    assert run.unserved in capsys.readouterr().out

    follower = asyncio.create_task(following.Follower(latchwork.client, run.id).until_at_rest())
    await until(lambda: "Warning: No worker is running" in capsys.readouterr().err)
    await latchwork.serve(shop.agent)
    assert (await follower).status == "succeeded"


async def test_the_console_says_so(latchwork, shop):
    run = await unserved_run(latchwork, shop)
    key = await keys.create(await pool_of(latchwork), "olga", ["admin"])

    async with httpx2.AsyncClient(
        base_url="http://latchwork.test/console",
        headers={"Sec-Fetch-Site": "same-origin"},
        transport=httpx2.ASGITransport(latchwork.app),
    ) as browser:
        await browser.post("/sign-in", data={"key": key})
        assert run.unserved in (await browser.get(f"/runs/{run.id}")).text
        assert "unserved" in (await browser.get("/runs")).text


async def test_gauges(latchwork, shop, exported):  # noqa: F811
    await unserved_run(latchwork, shop)

    await gauges.read(await pool_of(latchwork))
    await asyncio.to_thread(providers.flush)

    names = ("latchwork.workers", "latchwork.runs.unserved", "latchwork.webhooks.backlog")
    assert [exported.points(name)[0][1].as_int for name in names] == [0, 1, 0]


def test_every_stop_reason_is_explained():
    table = (DOCS / "reference" / "stop-reasons.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)

    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(StopReason)
