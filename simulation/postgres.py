"""Lets the scheduler decide when each statement reaches the real Postgres.

Latchwork gets a pool of `Session`s, in which each statement is a step. Only one is sent at a time,
so the order of statements is the scheduler's alone.

A statement can have to wait for another transaction's lock. It then really waits in Postgres, and
only the holder of that lock goes on until it has ended. With two statements waiting for one lock,
Postgres would choose between them, and a seed would not repeat.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, partialmethod
from typing import Any

import asyncpg

from latchwork.store.db import clock, urls
from latchwork.store.errors import Unreachable
from simulation.process import Process, running
from simulation.scheduler import Scheduler, Step

# The tables are tiny, so one plan suits every seed. Deadlocks are found here, at once.
_SETTINGS = """
    set plan_cache_mode = force_generic_plan; set jit = off; set synchronous_commit = off;
    set deadlock_timeout = '1h'; set search_path = latchwork
"""
_LOOK_FOR_LOCK_SECONDS = 0.002
REAL_TIME_STAND_INS = """
    create function now() returns timestamptz language sql stable as 'select latchwork.clock()';
    create function clock_timestamp() returns timestamptz language sql
        as 'select latchwork.exact_clock()'
"""
"""SQL that creates the functions which statements are made to call in place of Postgres's own."""


class Server:
    """The real connections to one database. They are kept from seed to seed, with their plans.

    Args:
        url: The database's URL.

    Attributes:
        own: A connection for the simulation's own queries, which sees all tenants.
        idle: The connections that are in no transaction.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._opened: list[Any] = []
        self.idle: list[Any] = []
        self.own: Any = None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator["Server"]:
        """Open `own`, and close every connection when the block ends."""
        try:
            self.own = await self.connect()
            yield self
        finally:
            for connection in self._opened:
                connection.terminate()

    async def connect(self) -> Any:
        """Return a new connection. Unlike Latchwork's own, it has no timeouts in real time."""
        self._opened.append(connection := await urls.connect(self._url, statement_cache_size=500))
        encode = partial(json.dumps, ensure_ascii=False, allow_nan=False)
        await connection.set_type_codec(
            "json", schema="pg_catalog", encoder=encode, decoder=json.loads
        )
        await connection.execute(_SETTINGS)
        return connection


class Session:
    """What Latchwork takes for a pooled connection. It lasts for one transaction.

    Args:
        scheduler: The scheduler.

    Attributes:
        connection: The real connection, while the transaction is open.
        is_lost: Whether the connection has broken.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.process: Process = running()
        self.connection: Any = None
        self.is_lost = self._has_committed = False

    async def _send(self, method: str, sql: str, *values: Any, **_: Any) -> Any:
        if self.is_lost:
            raise Unreachable("The connection was lost.")
        sql, label = _adapted("commit" if self._has_committed else sql)
        try:
            return await self._scheduler.step(label, Statement(self, method, sql, values))
        except asyncio.CancelledError:
            # A cancel can come too late to stop a commit. It then takes the rollback's place.
            self._has_committed = sql == "commit" and self._scheduler.chance(0.5)
            raise

    execute = partialmethod(_send, "execute")
    executemany = partialmethod(_send, "executemany")
    fetch = partialmethod(_send, "fetch")
    fetchrow = partialmethod(_send, "fetchrow")
    fetchval = partialmethod(_send, "fetchval")


@dataclass
class Statement:
    """A statement that a task wants to send.

    Attributes:
        session: Its transaction.
        method: The method of asyncpg's connection.
        sql: Its text.
        values: Its parameters.
        loses_answer: Whether the connection breaks after Postgres has carried it out.
    """

    session: Session
    method: str
    sql: str
    values: tuple[Any, ...]
    loses_answer: bool = False


@dataclass
class _Sent:
    """A statement that Postgres has not answered yet, and the session whose lock it waits for."""

    step: Step
    result: asyncio.Future[Any]
    holder: Session | None = None


class Postgres:
    """Carries out one seed's statements. To Latchwork it looks like asyncpg's pool.

    Args:
        server: The real connections.
        scheduler: The scheduler.

    Attributes:
        lock_waits: How many statements have waited for a lock.
        deadlocks: How many of those waits were deadlocks.
    """

    def __init__(self, server: Server, scheduler: Scheduler) -> None:
        self._server, self._scheduler = server, scheduler
        self._open: list[Session] = []
        self._sent: list[_Sent] = []  # Each waits for the next, and the last for an idle session.
        self.lock_waits = self.deadlocks = 0

    async def acquire(self, **_: Any) -> Session:
        """Return a new session, as asyncpg's pool would return a connection."""
        return Session(self._scheduler)

    async def release(self, session: Session, **_: Any) -> None:
        """Take a session back. If its transaction is still open, that is rolled back.

        Args:
            session: The session.
        """
        session.is_lost = True

    def get_max_size(self) -> int:
        """Return the size of a pool. No simulation needs as many connections."""
        return 100

    @property
    def lock_holder(self) -> Session | None:
        """The session that must go on, because a statement waits for its lock, if one does."""
        return self._sent[-1].holder if self._sent else None

    async def carry_out(self, step: Step) -> None:
        """Send a step's statement, and answer the step unless the statement waits for a lock.

        Args:
            step: A step that has a statement.
        """
        statement: Statement = step.statement
        session, sql, server = statement.session, statement.sql, self._server
        if session.is_lost:
            return step.answer.set_exception(Unreachable("The connection was lost."))
        if session.connection is None:
            session.connection = server.idle.pop() if server.idle else await server.connect()
            self._open.append(session)
        if sql.startswith("begin"):
            sql = clock.begin_at(self._scheduler.clock.date, sql)
        result = _outcome(getattr(session.connection, statement.method)(sql, *statement.values))
        if len(self._open) == 1 or sql.startswith(("begin", "commit", "rollback")):
            self._answer(step, await result)
        else:
            self._sent.append(_Sent(step, asyncio.ensure_future(result)))
        return await self._follow_waits()

    async def roll_back_lost(self) -> bool:
        """End the transactions whose connection or process is gone, and return whether any was."""
        waiting = [sent.step.statement.session for sent in self._sent]
        lost = [it for it in self._open if (it.is_lost or it.process.is_dead) and it not in waiting]
        for session in lost:
            await self._roll_back(session)
            await self._follow_waits()
        return bool(lost)

    async def _follow_waits(self) -> None:
        """Answer the statements that can finish, until one is found to wait for a lock."""
        while self._sent and not (self.lock_holder and self.lock_holder.connection):
            sent = self._sent[-1]
            session = sent.step.statement.session
            sent.holder = await self._holder_for(session, sent.result)
            if sent.holder is None:
                self._answer(self._sent.pop().step, sent.result.result())
            elif any(sent.holder is other.step.statement.session for other in self._sent):
                self.deadlocks += 1
                self._scheduler.note(session.process, "is chosen to end a deadlock")
                pid = session.connection.get_server_pid()
                await self._server.own.execute("select pg_cancel_backend($1)", pid)
                await self._sent.pop().result
                await self._roll_back(session)
                self._answer(sent.step, asyncpg.DeadlockDetectedError("deadlock detected"))
            else:
                self.lock_waits += 1
                self._scheduler.note(session.process, f"waits for {sent.holder.process.name}")

    async def _holder_for(self, session: Session, result: asyncio.Future[Any]) -> Session | None:
        """Wait until a statement has its result, or return the session whose lock it waits for."""
        pid = session.connection.get_server_pid()
        while not (await asyncio.wait([result], timeout=_LOOK_FOR_LOCK_SECONDS))[0]:
            pids = await self._server.own.fetchval("select pg_blocking_pids($1)", pid)
            for other in self._open:
                if other.connection.get_server_pid() in pids:
                    return other
        return None

    def _answer(self, step: Step, outcome: Any) -> None:
        statement: Statement = step.statement
        session = statement.session
        if session.connection and not session.connection.is_in_transaction():
            self._close(session)
        if statement.loses_answer:
            session.is_lost, outcome = True, Unreachable("The connection was lost.")
        if step.answer.done():
            return
        if isinstance(outcome, Exception):
            step.answer.set_exception(outcome)
        elif statement.method == "fetch" and len(outcome) > 1 and "order by" not in statement.sql:
            # Otherwise the order would depend on where earlier seeds have left room in the table.
            step.answer.set_result(sorted(outcome, key=repr))
        else:
            step.answer.set_result(outcome)

    async def _roll_back(self, session: Session) -> None:
        session.is_lost = True
        await session.connection.execute("rollback")
        self._close(session)

    def _close(self, session: Session) -> None:
        self._server.idle.append(session.connection)
        self._open.remove(session)
        session.connection = None


async def _outcome(result: Any) -> Any:
    """Return what a statement returns, or the error with which Postgres or asyncpg refuses it."""
    try:
        return await result
    except (asyncpg.PostgresError, asyncpg.DataError) as error:
        return error


@lru_cache(maxsize=4096)
def _adapted(sql: str) -> tuple[str, str]:
    """Return a statement with real time taken out of it, and its label for the trace.

    Leases then go by the simulated clock too, and no timeout depends on the speed of the machine.
    """
    sql = re.sub(r"(?<![.\w])(now|clock_timestamp)\(\)", r"latchwork.\1()", sql)
    sql = re.sub(r"; set local \w+_timeout = '?\w+'?", "", sql)
    sql = sql.replace(", read only", "")  # The simulated clock is a sequence, which reading moves.
    if writes := re.findall(r"write_\d+ as \((insert into \w+|update \w+)", sql):
        return sql, ", ".join(writes)
    return sql, "begin" if sql.startswith("begin") else " ".join(sql.split())[:80]
