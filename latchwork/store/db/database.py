"""The connection pool, transactions and advisory locks."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import asyncpg

from latchwork.settings import Settings
from latchwork.store.db import schema, tenancy, urls
from latchwork.store.db.commits import CommittedChange
from latchwork.store.db.connections import UNREACHABLE as UNREACHABLE
from latchwork.store.db.connections import Connector, is_misconfigured, raising_unreachable
from latchwork.store.errors import RequestError, StoreError, Unavailable, Unreachable
from latchwork.store.rows import new_id
from latchwork.text import digest

T = TypeVar("T")
Connection: TypeAlias = "asyncpg.pool.PoolConnectionProxy[asyncpg.Record]"
Queryable: TypeAlias = "Pool | Connection"

# This write tests the server in two ways. Updating a row fails if the write-ahead log cannot be
# written. On a full disk that can still work, by reusing room in a file, so a temporary table asks
# for a new file too.
_TRIAL_WRITE = """
    do $$ begin
        update upkeep set single = true where exists (select from upkeep for update skip locked);
        if has_database_privilege(current_database(), 'temporary') then
            create temporary table trial_write on commit drop as select 1;
        end if;
    end $$
"""
_WRITE_EVERY_SECONDS = 1
SLOW_TURNS_EACH = 2
"""How many slow requests of one principal in one tenant can be under way at once."""
SLOW_TURN_WAIT_SECONDS = 30
# These two keep a paused process from holding a run's row lock for ever. The timeout does not cover
# a client that stops between preparing a statement and executing it, so that is looked for.
_BEGIN = "begin; set local idle_in_transaction_session_timeout = '10s'"
_END_STALLED = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where (datname, usename) = (current_database(), session_user)
    and application_name like 'latchwork%' and (state, wait_event) = ('active', 'ClientRead')
    and state_change < statement_timestamp() - interval '10 seconds'
"""

log = logging.getLogger(__name__)
_uncommitted: dict[Connection, list[CommittedChange]] = {}
"""The changes that each open transaction will pass to `Database.on_commit`."""


def _in_own_transaction(method: str) -> Callable[..., Awaitable[Any]]:
    async def run(pool: "Pool", /, *arguments: Any, **options: Any) -> Any:
        async with atomically(pool) as connection:
            return await getattr(connection, method)(*arguments, **options)

    return run


class Pool:
    """The pooled connections, with asyncpg's methods for one statement.

    Each statement gets a transaction of its own, since that is what keeps it to one tenant.

    Args:
        connections: asyncpg's pool.
    """

    def __init__(self, connections: "asyncpg.Pool[asyncpg.Record]") -> None:
        self.connections = connections
        self._slow_turns = asyncio.Semaphore(max(1, connections.get_max_size() // 2))
        self._turns_of = WeakValueDictionary[tuple[str | None, str], asyncio.Semaphore]()

    @asynccontextmanager
    async def slow_turn(self, caller: str) -> AsyncIterator[None]:
        """Wait for a turn at work that can keep one connection for long, such as a search.

        Such work gets half of the pool, so that starts, decisions and probes always find a
        connection. One caller gets only part of that half, so that others can still read lists.

        Args:
            caller: The id of the principal who asks.

        Raises:
            Unavailable: The turn did not come in time.
        """
        key = (tenancy.current(), caller)
        own = self._turns_of.setdefault(key, asyncio.Semaphore(SLOW_TURNS_EACH))
        async with AsyncExitStack() as turns:
            try:
                async with asyncio.timeout(SLOW_TURN_WAIT_SECONDS):
                    await turns.enter_async_context(own)
                    await turns.enter_async_context(self._slow_turns)
            except TimeoutError:
                raise Unavailable("Too many lists and reports are being read. Try again.") from None
            yield

    execute = _in_own_transaction("execute")
    executemany = _in_own_transaction("executemany")
    fetch = _in_own_transaction("fetch")
    fetchrow = _in_own_transaction("fetchrow")
    fetchval = _in_own_transaction("fetchval")


class Database:
    """An open database. Get one from `open_database`.

    Args:
        pool: The connections, for single statements.
        connector: Makes a connection outside the pool. A replay's database has none.
    """

    def __init__(self, pool: Pool, connector: Connector | None) -> None:
        self.pool = pool
        self.connector = connector
        self.on_commit: Callable[[CommittedChange], Awaitable[None]] | None = None
        """Called after each commit that added steps to a run. Telemetry sets it."""
        self._wrote_at = float("-inf")

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """Yield a connection in a transaction, and call `on_commit` after the commit."""
        async with atomically(self.pool) as connection:
            changes = _uncommitted[connection] = []
            try:
                yield connection
            finally:
                del _uncommitted[connection]
        if self.on_commit:
            for change in changes:
                await self.on_commit(change)

    async def end_stalled(self) -> None:
        """End the transactions of Latchwork's processes that have stopped in mid-statement."""
        await self.pool.execute(_END_STALLED)

    async def ping(self) -> None:
        """Raise unless Postgres can write.

        Anyone may call the probes that use this, so it really writes only once a second. In
        between, it sends a statement that needs a writable server and changes nothing.
        """
        if time.monotonic() - self._wrote_at < _WRITE_EVERY_SECONDS:
            await self.pool.execute("delete from outbox where false")
        else:
            await self.pool.execute(_TRIAL_WRITE)
            self._wrote_at = time.monotonic()


@asynccontextmanager
async def open_database(settings: Settings, *, impatient: bool = False) -> AsyncIterator[Database]:
    """Open the pool, and check or migrate the schema. The pool is closed when the block ends.

    Args:
        settings: They give the URL, the pool's size and whether to migrate.
        impatient: Whether queries fail at once while Postgres is silent. That suits the API, whose
            callers are waiting. A worker waits instead, since a commit that it gave up on could
            still take effect.

    Raises:
        StoreError: The URL is missing or wrong, or the schema does not match this release.
        Unreachable: Postgres does not answer.
    """
    if not settings.database_url:
        raise StoreError(
            "LATCHWORK_DATABASE_URL is not set. Point it at a PostgreSQL database, "
            "or use `latchwork dev`, which brings its own."
        )
    connector = Connector(settings.database_url, settings.direct_database_url)
    connections = await asyncpg.create_pool(
        connect=connector.connect,
        init=schema.require_known,
        min_size=0,
        max_size=settings.pool_size,
        reset=_skip_reset,
    )
    pool, session = Pool(connections), None
    try:
        async with connector.failing_fast() if impatient else nullcontext():
            with tenancy.everywhere():
                await _prepare_schema(pool, connector, settings)
            if settings.direct_database_url:  # This shows migrations that this release is running.
                session = asyncio.create_task(connector.hold_session(schema.require_known))
            yield Database(pool, connector)
    finally:
        if session:
            session.cancel()
        connections.terminate()


async def _prepare_schema(pool: Pool, connector: Connector, settings: Settings) -> None:
    """Migrate the schema if the settings allow it, and otherwise check that it is up to date."""
    try:
        if settings.direct_database_url:  # A mistake in this URL would otherwise go unreported.
            (await connector.connect_directly()).terminate()
        async with atomically(pool) as connection:
            if settings.migrate:
                await schema.migrate(connection)
            elif not await schema.is_current(connection):
                raise StoreError("The database's schema is out of date. Run `latchwork migrate`.")
    except Unreachable as error:
        raise StoreError(str(error)) if is_misconfigured(error) else error from None
    except UNREACHABLE as error:
        raise Unreachable(f"Postgres does not answer: {error!r}") from None


@asynccontextmanager
async def atomically(db: Queryable, *, keep: bool = True) -> AsyncIterator[Connection]:
    """Yield a connection in a new transaction, or in a savepoint if `db` is in one already.

    A new transaction sees only the current tenant. This does not report to telemetry, so use
    `Database.transaction` to change a run.

    Args:
        db: The database.
        keep: False rolls the block's changes back even if it raises nothing.
    """
    if not isinstance(db, Pool):
        await db.execute("savepoint part")
        async with _ending(db, "release part" if keep else None, "rollback to part; release part"):
            yield db
        return
    connection = await raising_unreachable(db.connections.acquire)(timeout=30)
    try:
        async with _ending(connection, "commit" if keep else None, "rollback"):
            # asyncpg's own transactions would need a second round trip for the settings.
            await connection.execute(f"{_BEGIN}; {tenancy.scope_sql()}")
            yield connection
    finally:
        await raising_unreachable(db.connections.release)(connection)


@asynccontextmanager
async def _ending(connection: Connection, commit: str | None, rollback: str) -> AsyncIterator[None]:
    try:
        yield
        await connection.execute(commit or rollback)
    except BaseException:
        with suppress(*UNREACHABLE):  # A lost connection has rolled back already.
            await connection.execute(rollback)
        raise


@asynccontextmanager
async def switched_to(connection: Connection, tenant: str | None) -> AsyncIterator[None]:
    """Keep a transaction that has already begun to another tenant, for the length of the block.

    Args:
        connection: A connection that is in a transaction, which must not go on if the block raises.
        tenant: The tenant's name, or None for all tenants.
    """
    with tenancy.within(tenant):
        await connection.execute(tenancy.scope_sql())
        yield
    await connection.execute(tenancy.scope_sql())


def report_on_commit(connection: Connection, change: CommittedChange) -> None:
    """Have a change passed to `Database.on_commit` if its transaction is committed.

    Args:
        connection: A connection from `Database.transaction`.
        change: The change.
    """
    _uncommitted[connection].append(change)


async def advisory_lock(connection: Connection, *name: str | None) -> None:
    """Wait for a named lock, and hold it until the transaction ends.

    Args:
        connection: A connection that is in a transaction.
        *name: The parts of the lock's name, such as `"rate"` and the name of a rate.
    """
    await connection.execute("select pg_advisory_xact_lock($1)", int(digest(name)[:15], 16))


async def retry_until_connected(
    write: Callable[[], Awaitable[T]], despite: tuple[type[Exception], ...] = UNREACHABLE
) -> T:
    """Repeat an idempotent write until it succeeds, to save something that exists only in memory.

    Args:
        write: Makes one try.
        despite: The errors after which to try again. A `RequestError` is always raised, since it
            says that the row is gone or erased.

    Returns:
        What `write` returned.
    """
    while True:
        try:
            return await write()
        except RequestError:
            raise
        except despite as error:
            log.warning("A write to Postgres failed (%r); trying again.", error)
            await asyncio.sleep(1)


async def _skip_reset(_: "asyncpg.Connection[Any]") -> None:
    """Do nothing. No pooled connection has session state, so a reset would waste a round trip."""


@asynccontextmanager
async def scratch_database(server_url: str) -> AsyncIterator[str]:
    """Create an empty database and yield its URL. It is dropped when the block ends.

    Args:
        server_url: The URL of any database on the server.
    """
    name = new_id("scratch")
    connection = await urls.connect(server_url)
    try:
        await connection.execute(f"create database {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            await connection.execute(f"drop database {name} with (force)")
    finally:
        await connection.close()
