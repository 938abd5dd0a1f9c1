"""Lets many tasks wait for runs to change, at the cost of one query in each polling interval."""

import asyncio
from collections.abc import AsyncIterator, Callable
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


class RunWatch:
    """Polls the runs that tasks are waiting for, and makes no query while nobody waits.

    Waiters are woken only inside `polling`. Entering `listening` as well wakes them sooner.

    Args:
        database: The database.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[asyncio.Future[RunProgress], tuple[str, _Condition]] = {}
        self._has_waiters, self._poll_now = asyncio.Event(), asyncio.Event()
        self._is_listening = False

    async def until(self, run_id: str, condition: _Condition) -> RunProgress:
        """Wait until a run's progress meets a condition, and return that progress.

        The wait outlasts a database outage, and never ends for a run that does not exist.

        Args:
            run_id: The run's id.
            condition: Returns whether the wait is over.
        """
        waiter: asyncio.Future[RunProgress] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = (run_id, condition)
        self._has_waiters.set()
        if self._is_listening:  # Poll now, since the notification may have come just before.
            self._poll_now.set()
        try:
            return await waiter
        finally:
            del self._waiters[waiter]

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
        """While the block runs, poll at once when Postgres announces an awaited run's new status.

        This takes a connection of its own. A notification can be lost, in which case the next
        regular poll finds the change.
        """
        task, self._is_listening = asyncio.create_task(self._listen()), True
        try:
            yield self
        finally:
            task.cancel()

    async def _listen(self) -> None:
        def on_notification(_connection: object, _pid: int, _channel: str, run_id: object) -> None:
            if any(run_id == awaited for awaited, _ in self._waiters.values()):
                self._poll_now.set()

        if connector := self._database.connector:
            await connector.hold_session(
                lambda session: session.add_listener("latchwork_statuses", on_notification)
            )

    async def _poll(self, interval: float) -> None:
        while True:
            await self._has_waiters.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._poll_now.wait(), interval)
            self._poll_now.clear()
            if not self._waiters:
                self._has_waiters.clear()
                continue
            with suppress(*UNREACHABLE):
                await self._read()

    async def _read(self) -> None:
        # The waiters are copied first. One that arrives during the query must not be given a state
        # from before it began to wait.
        waiters = dict(self._waiters)
        records = await self._database.pool.fetch(
            "select id, status, cancel_reason, last_step, last_delta from runs where id = any($1)",
            list({run_id for run_id, _ in waiters.values()}),
        )
        progress = {record["id"]: RunProgress.of(record) for record in records}
        for waiter, (run_id, condition) in waiters.items():
            if not waiter.done() and run_id in progress and condition(progress[run_id]):
                waiter.set_result(progress[run_id])
