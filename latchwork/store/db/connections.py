"""Makes connections to Postgres, and tells an outage from other errors.

Callers wait out an outage, so they must not mistake a tool's own `OSError` for one, or the reverse.
Every way in which Postgres can be unavailable therefore ends as one of the errors in `UNREACHABLE`.

A server that is paused, cut off or replaced closes no socket, so it looks like a slow query. That
is called *silence* here. To tell it from slowness, a spare connection *probes* the server with a
query that takes no time.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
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
_TICK_SECONDS = 0.1
_HEAD_START_SECONDS = 1
"""How much later than a new connection a probe may be answered, when a paused server goes on."""
_PROBE_TIMEOUT = 24 * 3600
"""This is long because asyncpg's timeout would hide the silence behind an error."""
_MOST_OVERTAKEN = 6
"""A `begin` takes no time either. Its connection is silent once this many probes overtake it."""
_SESSION_CHECK_SECONDS = 2
# Nobody notifies this channel. The statement leaves a listener recognisable in `pg_stat_activity`.
_SESSION_CHECK = "listen latchwork_alive"
# A process id alone could by now be another's, or be on another server.
_PROCESS = "pid || ' ' || extract(epoch from backend_start)"
_OWN_PROCESS = f"select coalesce({_PROCESS}, 'hidden') from pg_stat_get_activity(pg_backend_pid())"
# Ending a process that waits for a synchronous replica would show its commit before it is safe.
_END_PROCESSES = f"""
    select pg_terminate_backend(pid) from pg_stat_activity
    where {_PROCESS} = any(string_to_array('{{}}', ',')) and wait_event is distinct from 'SyncRep'
"""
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

    async def run(connection: "_AttributedConnection", sql: str, *rest: Any, **options: Any) -> Any:
        connection.overtaken = 0 if sql.startswith("begin") else None
        try:
            return await method(connection, sql, *rest, **options)
        except asyncpg.exceptions.ReadOnlySQLTransactionError:
            connection.terminate()  # After a failover, a new connection may reach the new primary.
            raise
        finally:
            connection.overtaken = None

    return raising_unreachable(run)


class _AttributedConnection(asyncpg.Connection):
    """A connection whose network errors are attributed to Postgres, by raising `Unreachable`."""

    process: str | None = None
    """Identifies its process on the server. Behind a pooler, it has none of its own."""
    overtaken: int | None = None
    """While it waits for the answer to a `begin`, how many probes have been answered meanwhile."""

    execute = _statement(asyncpg.Connection.execute)
    executemany = _statement(asyncpg.Connection.executemany)
    fetch = _statement(asyncpg.Connection.fetch)
    fetchmany = _statement(asyncpg.Connection.fetchmany)
    fetchrow = _statement(asyncpg.Connection.fetchrow)
    fetchval = _statement(asyncpg.Connection.fetchval)


class Connector:
    """Makes a pool's connections, and closes those that go silent.

    If a probe gets no answer while a new connection does, as after a failover, all open connections
    are closed. That fails the queries under way, so that their callers try again. While new
    connections get no answer either, the open ones are kept, except within `failing_fast`.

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
        self._watching: asyncio.Task[None] | None = None
        self._connecting = 0
        self._abandoned: set[str] = set()
        self._fails_fast = self._is_silent = False

    async def connect(self, *_: object, **__: object) -> Any:
        """Return a new connection. The arguments that asyncpg's pool passes are ignored.

        Raises:
            Unreachable: No connection could be made, or Postgres is known to be silent.
        """
        if self._is_silent:
            raise Unreachable("Postgres does not answer.")
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch(), context=Context())
        self._connecting += 1
        try:
            return await self._connect()
        finally:
            self._connecting -= 1

    async def connect_directly(self) -> Any:
        """Return a new connection that has a server process to itself, if there is a URL for one.

        Raises:
            Unreachable: No connection could be made.
        """
        if not self._direct_url:
            return await self.connect()
        return await self._open(self._direct_url, "LATCHWORK_DIRECT_DATABASE_URL", APPLICATION_NAME)

    async def hold_session(self, setup: Callable[[Any], Awaitable[object]]) -> None:
        """Keep a direct connection open until cancelled, and replace it if it is lost or silent.

        Args:
            setup: Prepares each new connection, for instance by listening on a channel.
        """
        while True:
            with suppress(*UNREACHABLE, asyncpg.PostgresError, OSError):
                await self._hold_until_lost(await self.connect_directly(), setup)
            await asyncio.sleep(1)

    @asynccontextmanager
    async def failing_fast(self) -> AsyncIterator[None]:
        """Within the block, make every query fail at once while Postgres is silent.

        When a probe gets no answer, all connections are closed without waiting for a new one to
        work, and no more are made until a probe is answered.
        """
        self._fails_fast = True
        try:
            yield
        finally:
            self._fails_fast = self._is_silent = False

    async def _connect(self) -> _AttributedConnection:
        # A pooler's server connections keep their last client's name long after that client has
        # gone. If a direct connection can tell a migration that this release runs, it alone does.
        name = "latchwork" if self._direct_url else APPLICATION_NAME
        was_pooled = self._is_pooled
        connection = await self._open(self._url, "LATCHWORK_DATABASE_URL", name)
        if was_pooled or connection.process:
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
        if await _reaches_own_process(connection):
            connection.process = await connection.fetchval(_OWN_PROCESS)
        return connection

    def _open_connections(self) -> list[_AttributedConnection]:
        """Return the connections that are open, apart from the one for probes."""
        return [it for it in self._connections if it is not self._probe and not it.is_closed()]

    async def _watch(self) -> None:
        """Probe Postgres for as long as any other connection is open or wanted."""
        try:
            while True:
                await asyncio.sleep(PROBE_EVERY_SECONDS)
                if not (self._is_silent or self._connecting or self._open_connections()):
                    return
                if not (answered := await self._probe_answers()) and not self._is_silent:
                    log.warning("The connections to Postgres are silent, so they are replaced.")
                if answered and self._is_silent:
                    log.warning("Postgres is no longer silent.")
                if not answered:
                    for connection in list(self._connections):
                        self._abandon(connection)
                self._is_silent = self._fails_fast and not answered
        finally:
            if self._probe:
                self._probe.terminate()

    async def _probe_answers(self) -> bool:
        """Send a probe, and return False if the connections that are open should be given up."""
        probing = asyncio.create_task(self._send_probe())
        try:
            if await _ends_within(SILENCE_SECONDS, probing) or self._fails_fast:
                return probing.done()
            while not (probing.done() or await self._new_connection_answers()):
                await asyncio.sleep(PROBE_EVERY_SECONDS)
            return await _ends_within(_HEAD_START_SECONDS, probing)
        finally:
            probing.cancel()

    async def _new_connection_answers(self) -> bool:
        try:
            (await asyncio.wait_for(self._connect(), 2 * SILENCE_SECONDS)).terminate()
        except (TimeoutError, *UNREACHABLE):
            return False
        return True

    async def _send_probe(self) -> None:
        # An error counts as an answer, since other queries will fail just as quickly.
        with suppress(*UNREACHABLE, asyncpg.PostgresError):
            if not self._probe or self._probe.is_closed():
                self._probe = await self._connect()
            # The server may not have noticed that a connection was given up. Its process would then
            # keep its locks for a while, and its place among `max_connections` for hours.
            abandoned, self._abandoned = self._abandoned, set()
            sql = _END_PROCESSES.format(",".join(abandoned)) if abandoned else "select 1"
            await self._probe.execute(sql, timeout=_PROBE_TIMEOUT)
            # A firewall can drop only the connections that were idle, and spare the probe's.
            for connection in self._open_connections():
                if connection.overtaken is not None:
                    connection.overtaken += 1
                    if connection.overtaken >= _MOST_OVERTAKEN:
                        self._abandon(connection)

    async def _hold_until_lost(
        self, connection: _AttributedConnection, setup: Callable[[Any], Awaitable[object]]
    ) -> None:
        """Set up a session, and then check on it, since it may send nothing of its own for days."""
        closed = asyncio.Event()
        connection.add_termination_listener(lambda _: closed.set())

        async def check() -> None:
            with suppress(*UNREACHABLE):
                await connection.execute(_SESSION_CHECK)

        try:
            await setup(connection)
            while not closed.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(closed.wait(), _SESSION_CHECK_SECONDS)
                if not await _ends_within(SILENCE_SECONDS, asyncio.create_task(check())):
                    self._abandon(connection)
        finally:
            connection.terminate()

    def _abandon(self, connection: _AttributedConnection) -> None:
        """Close a silent connection, and have the next probe end its process on the server."""
        if connection.process and not connection.is_closed():
            self._abandoned.add(connection.process)
        connection.terminate()


async def _ends_within(seconds: float, task: "asyncio.Task[None]") -> bool:
    # The wait is counted in ticks, so that a stall of this process uses up only one and is not
    # taken for silence.
    for _ in range(round(seconds / _TICK_SECONDS)):
        if (await asyncio.wait([task], timeout=_TICK_SECONDS))[0]:
            return True
    return False


async def _reaches_own_process(connection: _AttributedConnection) -> bool:
    """Return whether there is no pooler. One makes up the process id that it tells its clients."""
    sql = f"select where pg_backend_pid() = {connection.get_server_pid():d}"
    return bool(await connection.execute(sql) == "SELECT 1")


def is_misconfigured(error: Unreachable) -> bool:
    """Return whether waiting cannot help, as with a bad URL, a wrong password or a newer schema.

    Args:
        error: Why a connection failed.
    """
    cause = error.__cause__
    is_refusal = isinstance(cause, asyncpg.PostgresError) and not isinstance(cause, UNREACHABLE)
    return is_refusal or isinstance(cause, ValueError) or isinstance(error, NewerSchema)
