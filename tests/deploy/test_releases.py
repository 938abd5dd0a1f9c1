"""Two releases of Latchwork never share a database."""

from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from latchwork.settings import Settings
from latchwork.store.db import schema
from latchwork.store.db.database import UNREACHABLE, open_database, scratch_database
from latchwork.store.errors import StoreError
from latchwork.store.rows import new_id


@pytest.fixture
async def url(latchwork_stack):
    async with scratch_database(latchwork_stack.database_url) as url:
        yield url


@asynccontextmanager
async def connected(url, name="psql"):
    connection = await asyncpg.connect(url, server_settings={"application_name": name})
    try:
        yield connection
    finally:
        await connection.close()


async def start_up(url, **options):
    async with open_database(Settings(database_url=url, **options)) as database:
        return await database.pool.fetchval("select count(*) from migrations")


@pytest.mark.parametrize("older", ["latchwork-1234567", f"latchwork-schema-{schema.NUMBER - 1}"])
async def test_no_migration_runs_beside_an_older_release_of_another_role(
    latchwork_stack, url, older
):
    role, parts = new_id("role"), urlsplit(url)
    as_role = parts._replace(netloc=f"{role}:dummy@{parts.hostname}:{parts.port}").geturl()
    async with connected(url, older) as old:
        await old.execute(f"create role {role} login password 'dummy'")
        await old.execute(f"grant create on database {parts.path[1:]} to {role}")

        with pytest.raises(StoreError, match=f"older release .* Stop its workers.* {older} "):
            await start_up(as_role)
        assert await old.fetchval("select to_regnamespace('latchwork')") is None

    async with connected(latchwork_stack.database_url, older):  # That is another database.
        assert await start_up(as_role) == schema.NUMBER


async def test_a_newer_schema_is_refused_at_the_start_and_on_reconnecting(url):
    async with open_database(Settings(database_url=url)) as running:
        await running.pool.execute("insert into migrations values ('9999_future.sql')")

        for migrate in (True, False):
            with pytest.raises(StoreError, match=r"newer release .*9999_future") as refusal:
                await start_up(url, migrate=migrate)
            assert not isinstance(refusal.value, UNREACHABLE)  # Or a worker would wait for ever.

        await running.pool.connections.expire_connections()
        with pytest.raises(UNREACHABLE, match="newer release"):
            await running.pool.fetch("select from runs")
