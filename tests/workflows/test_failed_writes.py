"""Postgres answers, but for a while it cannot write."""

from contextlib import asynccontextmanager

import httpx2
import pytest

from latchwork.store.auth import keys
from latchwork.testing import Harness
from tests.deploy.servers import free_ports
from tests.support.plans import plan, until
from tests.support.shop import refund
from tests.workflows.watching import pool_of

_FAIL = """
    set local search_path = latchwork;
    create function fail() returns trigger language plpgsql as $$ begin raise {}; end $$;
    create trigger fail before insert or update on runs for each row execute function fail();
    create trigger fail before update on upkeep for each row execute function fail();
    create trigger fail before insert on observations for each row execute function fail();
"""


@pytest.fixture
async def own(latchwork_stack):
    async with Harness.open(latchwork_stack.database_url, latchwork_stack.temporal_address) as own:
        yield own


@asynccontextmanager
async def http_of(harness):
    key = await keys.create(await pool_of(harness), "shop", ["run"])
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(harness.app),
        base_url="http://latchwork.test",
        headers={"Authorization": f"Bearer {key}"},
    ) as http:
        yield http


@pytest.mark.parametrize(("error", "moment"), [("io_error", "asking"), ("disk_full", "starting")])
async def test_nothing_is_ready_and_no_run_is_harmed(own, shop, caplog, error, moment):
    [own.settings.probe_port] = free_ports(1)
    pool = await pool_of(own)

    async def break_the_disk():
        shop.before_checking = None
        await pool.execute(_FAIL.format(error))

    if moment == "starting":
        run = await own.run(shop.agent, plan(refund(420)))
    shop.before_checking = break_the_disk
    async with http_of(own) as http, httpx2.AsyncClient(trust_env=False) as probe:
        if moment == "asking":
            run = await own.start(shop.agent, plan(refund(420)))
            await until(lambda: caplog.text.count("An activity failed") > 5)  # Five mean a `fault`.
        else:
            await own.client.approve((await run.approvals())[0].id)
            await until(lambda: "A write to Postgres failed" in caplog.text)
        answers = [
            await http.post("/v1/runs", json={"agent": "refunds", "input": plan()}),
            await http.get("/readyz"),
            await probe.get(f"http://127.0.0.1:{own.settings.probe_port}/readyz"),
        ]
        await pool.execute("drop function fail cascade")

        assert [answer.status_code for answer in answers] == [503] * 3
        assert all("cannot write" in answer.json()["detail"] for answer in answers)
        assert (await http.get("/readyz")).status_code == 200
    if (await run.wait()).status == "waiting":
        await run.approve()
    assert (run.status, shop.paid) == ("succeeded", [("A", 420)])


async def test_a_lock_timeout_is_a_503(own, shop):
    run, pool = await own.run(shop.agent, plan(refund(420))), await pool_of(own)
    name = await pool.fetchval("select current_database()")
    await pool.execute(f"alter database {name} set lock_timeout = '100ms'")
    await pool.connections.expire_connections()

    async with http_of(own) as http, pool.connections.acquire() as holder, holder.transaction():
        await holder.execute("lock table latchwork.outbox")
        answer = await http.post("/v1/runs", json={"agent": "refunds", "input": plan()})

    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
    assert (await run.approve()).status == "succeeded"
