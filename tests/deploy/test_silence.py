"""Open connections go silent while new ones work, as after a failover.

`PATIENCE` is far above what a recovery takes, and below the drivers' own timeouts.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import asyncpg
import pytest

from crashtest.network import Link
from latchwork import ApiError
from latchwork.settings import Settings
from latchwork.store.db.database import UNREACHABLE, open_database, scratch_database
from latchwork.testing.harness import Harness
from tests.deploy.servers import free_ports
from tests.support.plans import Hold, plan, until
from tests.support.shop import Shop, refund

PATIENCE = 28


@asynccontextmanager
async def linked(address):
    """A link to a server, and the server's address or URL as it is through that link."""
    port = urlsplit(address if "//" in address else f"//{address}").port
    async with Link(*free_ports(1), port).serving() as link:
        yield link, address.replace(f":{port}", f":{link.port}")


@pytest.fixture
async def direct(latchwork_stack):
    async with scratch_database(latchwork_stack.database_url) as url:
        yield url


@pytest.fixture
async def observer(direct):
    connection = await asyncpg.connect(direct)
    yield connection
    connection.terminate()


@asynccontextmanager
async def opened(direct):
    """A database as a worker opens it, and its link, once the probes have begun."""
    async with linked(direct) as (link, url), open_database(Settings(database_url=url)) as database:
        await until(lambda: len(link.connections) == 2)
        yield link, database


@pytest.mark.parametrize("server", ["postgres", "temporal"])
async def test_a_worker_and_the_api_go_on(latchwork_stack, direct, server):
    async with (
        linked(direct) as (postgres, url),
        linked(latchwork_stack.temporal_address) as (temporal, address),
        Harness.within(url, address) as latchwork,
    ):
        shop = Shop()
        shop.before_paying = hold = Hold()
        under_way = await latchwork.start(shop.agent, plan(refund(1, "A")))
        await hold.reached.wait()

        {"postgres": postgres, "temporal": temporal}[server].silence()
        hold.release.set()

        async def start():
            with suppress(ApiError):  # The API answers 503 until it has new connections.
                return await latchwork.client.start(shop.agent.name, plan(refund(2, "B")))

        async with asyncio.timeout(PATIENCE):
            new = await until(start)
            await until(lambda: len(shop.paid) == 2)
        for run in (under_way, new):
            assert (await latchwork.client.wait(run.id)).status == "succeeded"
        assert sorted(shop.paid) == [("A", 1), ("B", 2)]


async def test_a_listener_is_replaced_though_only_it_is_silent(direct, observer):
    heard, sessions = [], []

    async def listen(session):
        await session.add_listener("news", lambda *notification: heard.append(notification))
        sessions.append(session)

    async with opened(direct) as (link, database):
        others = set(link.connections)
        holding = asyncio.create_task(database.connector.hold_session(listen))
        try:
            await until(lambda: sessions)
            [listener] = link.connections - others
            listener.is_silent = True

            await until(lambda: len(sessions) == 2)
            await observer.execute("notify news")
            await until(lambda: heard)
        finally:
            holding.cancel()


async def test_an_idle_connection_is_replaced_though_only_it_is_silent(direct):
    async with opened(direct) as (link, database):
        before = set(link.connections)
        async with database.transaction(), database.transaction():
            [idle] = link.connections - before
        idle.is_silent = True

        async with asyncio.timeout(PATIENCE):
            with pytest.raises(UNREACHABLE):
                async with database.transaction(), database.transaction():
                    pass

        assert before <= link.connections
        async with database.transaction(), database.transaction() as connection:
            assert await connection.fetchval("select 1")


async def test_the_server_is_told_to_drop_a_silent_connection(direct, observer):
    """It would otherwise keep the connection and its locks, since it never hears of the close."""
    async with opened(direct) as (link, database):
        await database.pool.execute("select pg_advisory_lock(1)")

        link.silence()
        async with asyncio.timeout(PATIENCE):
            with pytest.raises(UNREACHABLE):
                await database.pool.execute("select 1")

        assert await database.pool.fetchval("select 1")
        await until(lambda: observer.fetchval("select pg_try_advisory_lock(1)"))


async def test_a_worker_keeps_its_connections_while_new_ones_are_silent_too(direct):
    async with opened(direct) as (link, database), database.transaction() as connection:
        with link.black_hole():
            asking = asyncio.create_task(connection.fetchval("select 1"))
            await until(lambda: len(link.connections) > 2)  # It is trying a new connection.

        assert await asking == 1
