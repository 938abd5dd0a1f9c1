"""A database that lasts for one test."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg

from latchwork.store.rows import new_id


@asynccontextmanager
async def scratch_database(server_url: str) -> AsyncIterator[str]:
    name = new_id("scratch")
    connection = await asyncpg.connect(server_url)
    try:
        await connection.execute(f"create database {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            await connection.execute(f"drop database {name} with (force)")
    finally:
        await connection.close()
