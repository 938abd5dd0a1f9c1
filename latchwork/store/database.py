"""The connection pool and the migrations."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib.resources import files
from typing import Any, TypeAlias, TypeVar

import asyncpg

from latchwork.settings import Settings
from latchwork.store.errors import StoreError
from latchwork.store.tracing import Change
from latchwork.text import digest

T = TypeVar("T")
Connection: TypeAlias = "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"
Queryable: TypeAlias = "asyncpg.Pool[asyncpg.Record] | Connection"

UNREACHABLE = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.PostgresConnectionError,
    asyncpg.exceptions.OperatorInterventionError,
    asyncpg.exceptions.InsufficientResourcesError,
    asyncpg.exceptions.TransactionRollbackError,
    asyncpg.exceptions.IdleInTransactionSessionTimeoutError,
)
"""Errors that pass by themselves."""

log = logging.getLogger(__name__)
_uncommitted: dict[Connection, list[Change]] = {}


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self.pool = pool
        self.on_commit: Callable[[Change], Awaitable[None]] | None = None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with atomically(self.pool) as connection:
            changes = _uncommitted[connection] = []
            try:
                yield connection
            finally:
                del _uncommitted[connection]
        if self.on_commit:
            for change in changes:
                await self.on_commit(change)

    async def ping(self) -> None:
        await self.pool.execute("select 1")

    async def migrate(self) -> list[str]:
        """Apply the migrations that are due, and return their names."""
        async with self.transaction() as connection:
            await take_turns(connection, "migrations")
            await connection.execute("create schema if not exists latchwork")
            await connection.execute(
                "create table if not exists migrations (name text primary key)"
            )
            due = await _due_migrations(connection)
            for name, sql in due.items():
                await connection.execute(sql, timeout=3600)
                await connection.execute("insert into migrations values ($1)", name)
        return list(due)


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    if not settings.database_url:
        raise StoreError(
            "LATCHWORK_DATABASE_URL is not set. Point it at a PostgreSQL database, "
            "or use `latchwork dev`, which brings its own."
        )
    try:
        pool = await asyncpg.create_pool(
            settings.database_url,
            min_size=1,
            max_size=settings.pool_size,
            timeout=10,
            command_timeout=30,
            init=_use_json,
            reset=_keep_session,
            server_settings={
                "search_path": "latchwork",
                # A paused process must not hold a run's row lock for good.
                "idle_in_transaction_session_timeout": "10s",
            },
        )
    except (*UNREACHABLE, asyncpg.PostgresError, ValueError) as error:
        raise StoreError(f"Cannot connect to LATCHWORK_DATABASE_URL: {error!r}") from None
    try:
        database = Database(pool)
        if settings.migrate:
            await database.migrate()
        elif await _due_migrations(pool):
            raise StoreError("The database's schema is out of date. Run `latchwork migrate`.")
        yield database
    finally:
        pool.terminate()


@asynccontextmanager
async def atomically(db: Queryable) -> AsyncIterator[Connection]:
    """A transaction, or a savepoint on a connection that is in one."""
    async with (
        db.acquire(timeout=30) if isinstance(db, asyncpg.Pool) else nullcontext(db) as connection,
        connection.transaction(),
    ):
        yield connection


def report_on_commit(connection: Connection, change: Change) -> None:
    _uncommitted[connection].append(change)


async def take_turns(connection: Connection, *name: str | None) -> None:
    """Hold a lock of this name until the transaction ends."""
    await connection.execute("select pg_advisory_xact_lock($1)", int(digest(name)[:15], 16))


async def insist(write: Callable[[], Awaitable[T]]) -> T:
    """Repeat an idempotent write until the database is back, for what exists only in memory."""
    while True:
        try:
            return await write()
        except UNREACHABLE as error:
            log.warning("Postgres is unreachable (%r); trying again.", error)
            await asyncio.sleep(1)


async def _due_migrations(db: Queryable) -> dict[str, str]:
    applied = []
    if await db.fetchval("select to_regclass('migrations') is not null"):
        applied = [row["name"] for row in await db.fetch("select name from migrations")]
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda path: path.name)
    return {path.name: path.read_text("utf-8") for path in scripts if path.name not in applied}


async def _use_json(connection: "asyncpg.Connection[Any]") -> None:
    await connection.set_type_codec(
        "json",
        schema="pg_catalog",
        encoder=lambda value: json.dumps(value, ensure_ascii=False, allow_nan=False),
        decoder=json.loads,
    )


async def _keep_session(_: "asyncpg.Connection[Any]") -> None:
    """No pooled connection keeps session state, so the default reset is a wasted round trip."""
