"""Making room for a backup, in such a way that a failed restore loses nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from latchwork.settings import Settings
from latchwork.store.database import open_database
from latchwork.store.errors import StoreError
from latchwork.store.rows import new_id


@asynccontextmanager
async def emptied(url: str, *, replace: bool) -> AsyncIterator[None]:
    """An empty schema for the block to fill. The old one is only set aside until it has."""
    try:
        connection = await asyncpg.connect(url, timeout=10)
    except (OSError, ValueError) as error:
        raise StoreError(f"Cannot connect to LATCHWORK_DATABASE_URL: {error!r}") from None

    async def has(table: str) -> bool:
        return bool(await connection.fetchval("select to_regclass($1) is not null", table))

    try:
        if await has("latchwork.workers") and await connection.fetchval(
            "select exists (select from latchwork.workers where alive_until > now())"
        ):
            raise StoreError("Workers are running on this database. Stop them and the API first.")
        if await has("latchwork.runs") and not replace:
            raise StoreError(
                "The database already holds Latchwork's data. --replace discards it, so back it "
                "up first: it shows what runs have done since the older backup."
            )
        aside = new_id("latchwork_replaced")
        await connection.execute(
            f"""create schema if not exists latchwork; alter schema latchwork rename to {aside};
                create schema latchwork"""
        )
        try:
            yield
            if not await has("latchwork.runs"):
                raise StoreError("The file is a dump, but has none of Latchwork's data.")
            async with open_database(Settings(database_url=url, migrate=True)):
                pass  # A backup that cannot be migrated must not replace anything.
        except BaseException:
            await connection.execute(
                f"drop schema latchwork cascade; alter schema {aside} rename to latchwork"
            )
            raise
        await connection.execute(f"drop schema {aside} cascade")
    finally:
        await connection.close()
