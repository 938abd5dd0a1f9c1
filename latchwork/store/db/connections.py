"""Makes connections to Postgres, and tells an outage from other errors.

Callers wait out an outage, so they must not mistake a tool's own `OSError` for one, or the reverse.
Every way in which Postgres can be unavailable therefore ends as one of the errors in `UNREACHABLE`.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakSet

import asyncpg

from latchwork.store.db import urls
from latchwork.store.db.schema import APPLICATION_NAME
from latchwork.store.errors import NewerSchema, Unreachable

CANNOT_WRITE = (
    asyncpg.exceptions.DiskFullError,
    asyncpg.exceptions.PostgresSystemError,  # Such as an I/O error.
    asyncpg.exceptions.LockNotAvailableError,  # The server's `lock_timeout` has passed.
    asyncpg.exceptions.ObjectInUseError,
    asyncpg.exceptions.ReadOnlySQLTransactionError,  # During a failover.
)
"""The errors with which Postgres says that it is up, but cannot write for now."""

UNREACHABLE = (
    *CANNOT_WRITE,
    Unreachable,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,  # The server closed a connection that was idle.
    asyncpg.PostgresConnectionError,
    asyncpg.exceptions.OperatorInterventionError,
    asyncpg.exceptions.InsufficientResourcesError,
    asyncpg.exceptions.TransactionRollbackError,
    asyncpg.exceptions.TransactionTimeoutError,
    asyncpg.exceptions.IdleInTransactionSessionTimeoutError,
    asyncpg.exceptions.InvalidCachedStatementError,  # A table was altered under a statement.
)
"""The errors that are no fault of the request, which may work later. Workers wait them out."""

PROBE_EVERY_SECONDS = 0.5
SILENCE_SECONDS = 2.5
"""Postgres counts as silent once a probe has had no answer for this long."""
_TICKS = 25
_CACHED_STATEMENTS = 250
_NO_DIRECT_URL = (
    "LATCHWORK_DATABASE_URL leads to a connection pooler. Set LATCHWORK_DIRECT_DATABASE_URL too, "
    "or a request that waits for a run may learn of its end half a second late."
)
log = logging.getLogger(__name__)


def raising_unreachable(call: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """Wrap a function of asyncpg so that it raises `Unreachable` in place of `OSError`.

    asyncpg reports a timeout or a broken socket as a bare `OSError`, which other code raises too,
    for instance when a disk is full.

    Args:
        call: The asynchronous function.
    """

    async def wrapped(*arguments: Any, **options: Any) -> Any:
        try:
            return await call(*arguments, **options)
        except OSError as error:
            raise Unreachable(f"Postgres does not answer: {error!r}") from error

    return wrapped


def _statement(method: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """Wrap a method that sends SQL, so that it also drops a connection to a read-only server."""

    async def run(connection: "_AttributedConnection", *arguments: Any, **options: Any) -> Any:
        try:
            return await method(connection, *arguments, **options)
        except asyncpg.exceptions.ReadOnlySQLTransactionError:
            connection.terminate()  # After a failover, a new connection may reach the new primary.
            raise

    return raising_unreachable(run)


class _AttributedConnection(asyncpg.Connection):
    """A connection whose network errors are attributed to Postgres, by raising `Unreachable`."""

    execute = _statement(asyncpg.Connection.execute)
    executemany = _statement(asyncpg.Connection.executemany)
    fetch = _statement(asyncpg.Connection.fetch)
    fetchmany = _statement(asyncpg.Connection.fetchmany)
    fetchrow = _statement(asyncpg.Connection.fetchrow)
    fetchval = _statement(asyncpg.Connection.fetchval)


class Connector:
    """Makes a pool's connections, and can close them all at once if Postgres goes silent.

    The URL may lead to a pooler in transaction mode, such as PgBouncer, which gives each
    transaction whichever server connection is free. So a connection keeps no settings of its own,
    and behind a pooler no prepared statements either.

    Args:
        url: The database's URL.
        direct_url: The same database without a pooler, for what needs a session.
    """

    def __init__(self, url: str, direct_url: str | None = None) -> None:
        self._url, self._direct_url = url, direct_url
        self._is_pooled = False
        self._connections: WeakSet[_AttributedConnection] = WeakSet()
        self._probe: _AttributedConnection | None = None
        self._is_silent = False

    async def connect(self, *_: object, **__: object) -> Any:
        """Return a new connection. The arguments that asyncpg's pool passes are ignored.

        Raises:
            Unreachable: No connection could be made, or Postgres is known to be silent.
        """
        if self._is_silent:
            raise Unreachable("Postgres does not answer.")
        return await self._connect()

    async def connect_directly(self) -> Any:
        """Return a new connection that has a server process to itself, if there is a URL for one.

        Raises:
            Unreachable: No connection could be made.
        """
        if not self._direct_url:
            return await self.connect()
        return await self._open(self._direct_url, "LATCHWORK_DIRECT_DATABASE_URL", APPLICATION_NAME)

    async def hold_session(self, setup: Callable[[Any], Awaitable[object]]) -> None:
        """Keep a direct connection open until cancelled, and replace it whenever it is lost.

        Args:
            setup: Prepares each new connection, for instance by listening on a channel.
        """
        while True:
            with suppress(*UNREACHABLE, asyncpg.PostgresError, OSError):
                await _hold_until_closed(await self.connect_directly(), setup)
            await asyncio.sleep(1)

    @asynccontextmanager
    async def failing_fast(self) -> AsyncIterator[None]:
        """Within the block, make every query fail at once while Postgres is silent.

        A server that is paused or cut off closes no socket, so it looks like a slow query or a busy
        pool. A spare connection therefore probes it. When a probe gets no answer, all connections
        are closed, which also fails the queries that are under way.
        """
        watching = asyncio.create_task(self._watch_for_silence())
        try:
            yield
        finally:
            watching.cancel()
            if self._probe:
                self._probe.terminate()

    async def _connect(self) -> _AttributedConnection:
        # A pooler's server connections keep their last client's name long after that client has
        # gone. If a direct connection can tell a migration that this release runs, it alone does.
        name = "latchwork" if self._direct_url else APPLICATION_NAME
        was_pooled = self._is_pooled
        connection = await self._open(self._url, "LATCHWORK_DATABASE_URL", name)
        if was_pooled or await _reaches_own_process(connection):
            return connection
        connection.terminate()
        if not (self._is_pooled or self._direct_url):
            log.warning(_NO_DIRECT_URL)
        self._is_pooled = True
        return await self._connect()

    async def _open(self, url: str, setting: str, name: str) -> _AttributedConnection:
        try:
            connection: _AttributedConnection = await urls.connect(
                url,
                command_timeout=30,
                connection_class=_AttributedConnection,
                statement_cache_size=0 if self._is_pooled else _CACHED_STATEMENTS,
                server_settings={"application_name": name},
            )
        except (OSError, ValueError, asyncpg.PostgresError, *UNREACHABLE) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise Unreachable(f"Cannot connect to {setting}: {cause}") from error
        self._connections.add(connection)
        await connection.set_type_codec(
            "json",
            schema="pg_catalog",
            encoder=lambda value: json.dumps(value, ensure_ascii=False, allow_nan=False),
            decoder=json.loads,
        )
        return connection

    async def _watch_for_silence(self) -> None:
        while True:
            await asyncio.sleep(PROBE_EVERY_SECONDS)
            was_silent, self._is_silent = self._is_silent, not await self._probe_answers()
            if self._is_silent:
                for connection in list(self._connections):
                    connection.terminate()
            if self._is_silent != was_silent:
                log.warning("Postgres is %s silent.", "no longer" if was_silent else "now")

    async def _probe_answers(self) -> bool:
        probing = asyncio.create_task(self._send_probe())
        try:
            # The wait is counted in ticks, so that a stall of this process uses up only one and is
            # not taken for silence.
            for _ in range(_TICKS):
                if (await asyncio.wait([probing], timeout=SILENCE_SECONDS / _TICKS))[0]:
                    return True
            return False
        finally:
            probing.cancel()

    async def _send_probe(self) -> None:
        # An error counts as an answer, since other queries will fail just as quickly.
        with suppress(*UNREACHABLE):
            if not self._probe or self._probe.is_closed():
                self._probe = await self._connect()
            await self._probe.execute("select 1")


async def _reaches_own_process(connection: _AttributedConnection) -> bool:
    """Return whether there is no pooler. One makes up the process id that it tells its clients."""
    sql = f"select where pg_backend_pid() = {connection.get_server_pid():d}"
    return bool(await connection.execute(sql) == "SELECT 1")


async def _hold_until_closed(connection: Any, setup: Callable[[Any], Awaitable[object]]) -> None:
    closed = asyncio.Event()
    connection.add_termination_listener(lambda _: closed.set())
    try:
        await setup(connection)
        await closed.wait()
    finally:
        connection.terminate()


def is_misconfigured(error: Unreachable) -> bool:
    """Return whether waiting cannot help, as with a bad URL, a wrong password or a newer schema.

    Args:
        error: Why a connection failed.
    """
    cause = error.__cause__
    is_refusal = isinstance(cause, asyncpg.PostgresError) and not isinstance(cause, UNREACHABLE)
    return is_refusal or isinstance(cause, ValueError) or isinstance(error, NewerSchema)
