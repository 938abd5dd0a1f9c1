"""Only errors that really come from the database are reported as database failures."""

import httpx2
import pytest

from latchwork import Agent, Scripted
from latchwork.store.db.database import UNREACHABLE, retry_until_connected
from latchwork.store.queries import listings
from latchwork.testing import Harness
from tests.api.routes.problems import problem
from tests.support.plans import until

OTHERS = [FileNotFoundError("a file"), ConnectionRefusedError("a service"), TimeoutError("a wait")]


@pytest.mark.parametrize("error", OTHERS, ids=repr)
async def test_another_os_error_is_a_fault_of_the_server(latchwork, monkeypatch, error):
    async def fail(*_):
        async with (await latchwork.backend()).database.transaction():
            raise error

    monkeypatch.setattr(listings, "runs", fail)
    transport = httpx2.ASGITransport(latchwork.app, raise_app_exceptions=False)
    headers = latchwork.client.http.headers
    async with httpx2.AsyncClient(transport=transport, headers=headers) as http:
        answer = await http.get("http://latchwork.test/v1/runs")

    assert problem(answer, 500) == "The server failed. Its log has the cause."
    with pytest.raises(type(error)):
        await retry_until_connected(fail)


@pytest.mark.parametrize("method", ["execute", "fetch", "fetchrow", "fetchval"])
async def test_a_query_that_times_out_is_the_databases(latchwork, method):
    pool = (await latchwork.backend()).pool

    with pytest.raises(UNREACHABLE):
        await getattr(pool, method)("select pg_sleep(60)", timeout=0.01)


async def test_a_server_that_only_reads_is_an_outage_and_its_connections_are_dropped(
    latchwork_stack,
):
    async with Harness.open(latchwork_stack.database_url, latchwork_stack.temporal_address) as own:
        await own.serve(Agent("greeter", Scripted(["Hello."])))
        start = {"agent": "greeter", "input": "Hi"}
        http, pool = own.client.http, (await own.backend()).pool
        alter = f"alter database {await pool.fetchval('select current_database()')}"
        async with pool.connections.acquire() as writable:
            await writable.execute(f"{alter} set default_transaction_read_only = on")
            await pool.connections.expire_connections()

            assert "Postgres" in problem(await http.get("/readyz"), 503)
            problem(await http.post("/v1/runs", json=start), 503)

            await writable.execute(f"{alter} reset default_transaction_read_only")

        async def is_ready():
            return (await http.get("/readyz")).is_success

        await until(is_ready)
        run = await own.client.start(**start, idempotency_key="again")
        assert (await own.client.wait(run.id)).output == "Hello."
