"""Changing a run in one round trip, where nobody else has touched it since it was read.

A transaction under the row lock takes four or more, which was most of what a turn cost. The
statement that takes their place writes nothing unless the run's row is the version that was
read, and every ledger that writes anything makes a new version. So it does just what the
transaction would have done.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NoReturn, cast

from latchwork.machine.run import RunStatus
from latchwork.store.database import Connection, Database, Queryable
from latchwork.store.errors import NotFound
from latchwork.store.ledger import Ledger
from latchwork.store.principals import Principal
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.statement import Statement
from latchwork.store.tracing import Change
from latchwork.store.unit import build

# Postgres's own name for a version of a row, which no update can forget to change.
_VERSION = "concat(runs.xmin, runs.ctid)"
_CALL = ", ".join(f"calls.{name} as call_{name}" for name in CallRow.__annotations__)
_GLANCE = f"""
    select runs.*, {_CALL}, {_VERSION} as version, clock_timestamp() as now,
           permissions, vouched_at, principals.xmin::text as standing
    from runs left join principals on name = principal and revoked_at is null
    left join calls on (calls.run, calls.turn, calls.position) = (id, $2, $3) where id = $1
"""
_STANDING = "(select xmin::text from principals where name = principal and revoked_at is null)"


class NeedsLock(BaseException):
    """Nothing was written. Not an `Exception`, so that no handler on the way takes it for one."""


@dataclass
class Glance:
    """A run as it was last read or written, without its lock."""

    run: RunRow
    call: CallRow | None
    principal: Principal | None
    """None if it was revoked."""
    version: str
    principal_version: str | None
    read_at: datetime
    ticks: float = field(default_factory=time.monotonic)

    @property
    def now(self) -> datetime:
        """On the database's clock, whatever this machine's says."""
        return self.read_at + timedelta(seconds=time.monotonic() - self.ticks)


async def glance(db: Queryable, run_id: str, call: tuple[int, int] | None = None) -> Glance:
    """`call` is the turn and position of one to read with the run."""
    record = await db.fetchrow(_GLANCE, run_id, *(call or (None, None)))
    if record is None:
        raise NotFound(f"There is no run {run_id}.")
    name, granted = record["principal"], record["permissions"]
    return Glance(
        build(RunRow, record),
        build(CallRow, record, "call_") if record["call_run"] else None,
        None if granted is None else Principal(name, frozenset(granted), record["vouched_at"]),
        record["version"],
        record["standing"],
        record["now"],
    )


@asynccontextmanager
async def open_unlocked(database: Database, seen: Glance) -> AsyncIterator[Ledger]:
    """Raises `NeedsLock` if the run has changed, or if the block asks the database anything."""
    if seen.run.status is not RunStatus.RUNNING:  # Waking it may wake its parent.
        raise NeedsLock
    ledger = _Unlocked(database, seen)
    try:
        yield ledger
    except Exception as error:  # It may come of a view that is out of date.
        raise NeedsLock from error
    await ledger.flush()
    if ledger.change and database.on_commit:
        await database.on_commit(ledger.change)


class _NoConnection:
    def __getattr__(self, _: str) -> NoReturn:
        raise NeedsLock


class _Unlocked(Ledger):
    def __init__(self, database: Database, seen: Glance) -> None:
        super().__init__(cast(Connection, _NoConnection()), copy(seen.run), seen.now)
        self.anchor = self.track(self.run)
        self.change: Change | None = None
        self._pool, self._seen, self._version = database.pool, seen, seen.version
        self._call = seen.call and self.track(copy(seen.call))

    async def call(self, turn: int, position: int) -> CallRow:
        if self._call and (self._call.turn, self._call.position) == (turn, position):
            return self._call
        raise NeedsLock

    async def paused_by(self, tool: str) -> None:
        """The write is on condition that the call's tool is not paused."""
        if not (self._call and self._call.tool == tool):
            raise NeedsLock

    async def flush(self) -> None:
        calls = [call for call, _ in self.pending(CallRow)]
        await super().flush()
        self._seen.call = copy(calls[0]) if len(calls) == 1 else None

    def _announce(self, change: Change) -> None:
        self.change = change

    async def _execute(self, statement: Statement) -> None:
        seen, mark = self._seen, statement.mark
        tool = self._call and self._call.tool
        conditions = [
            f"{_VERSION} = {mark(self._version)}",
            f"{_STANDING} = {mark(seen.principal_version)}",
            f"not exists (select from paused_tools where name = {mark(tool)})",
        ]
        sql = statement.sql(conditions, f"{_VERSION} as version, clock_timestamp() as now")
        if (written := await self._pool.fetchrow(sql, *statement.values)) is None:
            raise NeedsLock
        seen.run, seen.version = copy(self.run), written["version"]
        seen.read_at, seen.ticks = written["now"], time.monotonic()
