"""Loads a backup in place of the present data, so that a failed restore loses nothing."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import asyncpg

from latchwork.settings import Settings
from latchwork.store.db import urls
from latchwork.store.db.database import open_database
from latchwork.store.db.tenancy import VIEWS
from latchwork.store.errors import StoreError
from latchwork.store.recovery.carry_over import CarryOverReport, carry_over
from latchwork.store.rows import new_id


async def load(
    url: str, fill: Callable[[], Awaitable[None]], *, replace: bool
) -> CarryOverReport | None:
    """Load a backup into an empty schema, migrate it, and carry restrictions over to it.

    The old tables and views are set aside meanwhile. They are dropped on success, and put back
    after a failure.

    Args:
        url: The database's URL.
        fill: Loads the backup into the schema `latchwork`.
        replace: Data that is already there may be dropped.

    Returns:
        What was carried over from that data, or None if there was none.

    Raises:
        StoreError: The database cannot be reached, workers are running on it, it has data and
            `replace` is false, or the backup holds none of Latchwork's data.
    """
    try:
        connection = await urls.connect(url)
    except (OSError, ValueError) as error:
        raise StoreError(f"Cannot connect to LATCHWORK_DATABASE_URL: {error!r}") from None

    async def has(table: str) -> bool:
        return bool(await connection.fetchval("select to_regclass($1) is not null", table))

    try:
        with suppress(asyncpg.PostgresError):  # The table may be missing, or damaged.
            if await connection.fetchval(
                "select exists (select from latchwork.workers where alive_until > now())"
            ):
                raise StoreError(
                    "Workers are running on this database. Stop them and the API first."
                )
        had_data = await has("latchwork.runs") or await has("latchwork.principals")
        if had_data and not replace:
            raise StoreError(
                "The database already holds Latchwork's data. --replace discards it, so back it "
                "up first: it shows what runs have done since the older backup."
            )
        aside = new_id("latchwork_replaced")
        await connection.execute(
            f"""create schema if not exists latchwork; alter schema latchwork rename to {aside};
                create schema if not exists {VIEWS}; alter schema {VIEWS} rename to {aside}_views;
                create schema latchwork"""
        )
        try:
            await fill()
            if not await has("latchwork.runs"):
                raise StoreError("The file is a dump, but has none of Latchwork's data.")
            # A backup that cannot be migrated must not replace anything.
            async with open_database(Settings(database_url=url, migrate=True)) as database:
                carried = await carry_over(database, aside) if had_data else None
        except BaseException:
            await connection.execute(
                f"""drop schema if exists latchwork, {VIEWS} cascade;
                    alter schema {aside} rename to latchwork;
                    alter schema {aside}_views rename to {VIEWS}"""
            )
            raise
        await connection.execute(f"drop schema {aside}, {aside}_views cascade")
        return carried
    finally:
        await connection.close()
