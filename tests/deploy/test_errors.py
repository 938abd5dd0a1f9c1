"""Only the database's own failures are put down to it."""

import httpx2
import pytest

from latchwork.store import queries
from latchwork.store.database import UNREACHABLE, insist
from tests.api.problems import problem

OTHERS = [FileNotFoundError("a file"), ConnectionRefusedError("a service"), TimeoutError("a wait")]


@pytest.mark.parametrize("error", OTHERS, ids=repr)
async def test_another_os_error_is_a_fault_of_the_server(latchwork, monkeypatch, error):
    async def fail(*_):
        async with (await latchwork.backend()).database.transaction():
            raise error

    monkeypatch.setattr(queries, "runs", fail)
    transport = httpx2.ASGITransport(latchwork.app, raise_app_exceptions=False)
    headers = latchwork.client.http.headers
    async with httpx2.AsyncClient(transport=transport, headers=headers) as http:
        answer = await http.get("http://latchwork.test/v1/runs")

    assert problem(answer, 500) == "The server failed. Its log has the cause."
    with pytest.raises(type(error)):
        await insist(fail)


@pytest.mark.parametrize("method", ["execute", "fetch", "fetchrow", "fetchval"])
async def test_a_query_that_times_out_is_the_databases(latchwork, method):
    pool = (await latchwork.backend()).pool

    with pytest.raises(UNREACHABLE):
        await getattr(pool, method)("select pg_sleep(60)", timeout=0.01)
