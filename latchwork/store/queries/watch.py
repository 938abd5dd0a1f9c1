"""Lets many tasks wait for runs to change, at the cost of one query in each polling interval."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from latchwork.machine.run import RunStatus
from latchwork.store.db.database import UNREACHABLE, Database


@dataclass(frozen=True)
class RunProgress:
    """The few columns of a run that show whether anything has happened to it."""

    status: RunStatus
    stopping: bool
    """Whether the run has been asked to stop."""
    last_step: int
    last_delta: int

    @classmethod
    def of(cls, run: Any) -> "RunProgress":
        """Return the progress that a record shows.

        Args:
            run: A record with these columns of `runs`: `status`, `cancel_reason`, `last_step` and
                `last_delta`.
        """
        stopping = run["cancel_reason"] is not None
        return cls(RunStatus(run["status"]), stopping, run["last_step"], run["last_delta"])


_Condition = Callable[[RunProgress], bool]
_PROGRESS = "select id, status, cancel_reason, last_step, last_delta from runs where id = any($1)"


class RunWatch:
    """Polls the runs that tasks are waiting for, and makes no query while nobody waits.

    Waiters are woken only inside `polling`. Entering `listening` as well wakes them sooner.

    Args:
        database: The database.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, dict[asyncio.Future[RunProgress], _Condition]] = {}
        self._has_waiters, self._has_urgent = asyncio.Event(), asyncio.Event()
        self._urgent: set[str] = set()
        self._is_listening = False

    async def until(self, run_id: str, condition: _Condition) -> RunProgress:
        """Wait until a run's progress meets a condition, and return that progress.

        The wait outlasts a database outage, and never ends for a run that does not exist.

        Args:
            run_id: The run's id.
            condition: Returns whether the wait is over.
        """
        waiter: asyncio.Future[RunProgress] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(run_id, {})[waiter] = condition
        self._has_waiters.set()
        if self._is_listening:  # The notification may have come just before.
            self._read_soon(run_id)
        try:
            return await waiter
        finally:
            del self._waiters[run_id][waiter]
            if not self._waiters[run_id]:
                del self._waiters[run_id]

    @asynccontextmanager
    async def polling(self, interval: float) -> AsyncIterator["RunWatch"]:
        """Poll in the background while the block runs.

        Args:
            interval: The seconds between two polls.
        """
        task = asyncio.create_task(self._poll(interval))
        try:
            yield self
        finally:
            task.cancel()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator["RunWatch"]:
        """While the block runs, read an awaited run as soon as Postgres announces its new status.

        This takes a connection of its own. A notification can be lost, in which case the next
        regular poll finds the change.
        """
        tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._read_urgent())]
        self._is_listening = True
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()

    async def _listen(self) -> None:
        def on_notification(_connection: object, _pid: int, _channel: str, run_id: object) -> None:
            self._read_soon(str(run_id))

        if connector := self._database.connector:
            await connector.hold_session(
                lambda session: session.add_listener("latchwork_statuses", on_notification)
            )

    def _read_soon(self, run_id: str) -> None:
        if run_id in self._waiters:
            self._urgent.add(run_id)
            self._has_urgent.set()

    async def _read_urgent(self) -> None:
        """Read only the runs that may have changed, since there can be thousands of others."""
        while await self._has_urgent.wait():
            self._has_urgent.clear()
            run_ids, self._urgent = self._urgent, set()
            await self._read(run_ids)

    async def _poll(self, interval: float) -> None:
        while await self._has_waiters.wait():
            await asyncio.sleep(interval)
            if self._waiters:
                await self._read(self._waiters)
            else:
                self._has_waiters.clear()

    async def _read(self, run_ids: Iterable[str]) -> None:
        # The waiters are copied first. One that arrives during the query must not be given a state
        # from before it began to wait.
        waiters = {run_id: dict(self._waiters.get(run_id, {})) for run_id in run_ids}
        with suppress(*UNREACHABLE):
            for record in await self._database.pool.fetch(_PROGRESS, list(waiters)):
                progress = RunProgress.of(record)
                for waiter, condition in waiters[record["id"]].items():
                    if not waiter.done() and condition(progress):
                        waiter.set_result(progress)
