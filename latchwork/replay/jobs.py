"""Runs one of the machine's commands as its real activity, and pauses it where it would wait.

An activity waits when it asks a model, runs a tool's body or asks the `next` hook. The stub that
takes their place calls `Job.wait`, which hands control back to the driver until the record reaches
the answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, Literal, NoReturn, TypeVar, cast

from temporalio.testing import ActivityEnvironment

from latchwork.activities.registry import WORK
from latchwork.activities.runtime.attempt import Attempt, Stopped
from latchwork.activities.runtime.worker_state import Runtime
from latchwork.machine.commands import Check, Command, Sleep, Start
from latchwork.store.transaction import RunTransaction

T = TypeVar("T")
WaitKind = Literal["model", "body", "code"]

current: ContextVar["Job"] = ContextVar("job")
"""The job that the running task belongs to. Stubs find their job through it."""
# An attempt's scheduled time is its fence, so each job needs a later one than the job before.
_fences = (datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=tick) for tick in count())


@dataclass(frozen=True)
class NotRecorded:
    """A job's report that its activity needs an answer which the record does not have."""

    would: str
    """What the activity tried, in words that complete "it would ..."."""


class WorkerDied:
    """A job's report that the recorded attempt ended here because its worker died."""


@dataclass(eq=False)
class Job:
    """One attempt at a command.

    Attributes:
        command: The machine's command.
        turn: The turn in which the machine issued it.
        waits_for: What the activity is paused on, or None if it has not started or is running.
        time: How far the record's time has got, which is what timers are compared with.
    """

    command: Command
    turn: int
    waits_for: WaitKind | None = None
    time: datetime | None = None
    _reports: asyncio.Queue[object] = field(default_factory=asyncio.Queue)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def call(self) -> str | None:
        """The label of the call that the command concerns, if any."""
        if isinstance(self.command, Check | Start | Sleep) and self.command.position is not None:
            return f"{self.turn}.{self.command.position}"
        return None

    async def advance(self, runtime: Runtime, run_id: str, stop: Stopped | None) -> object:
        """Start or resume the activity, and let it run until it ends or waits.

        Args:
            runtime: The activities' runtime.
            run_id: The run that is replayed.
            stop: If given, a newly started activity is stopped by this instead of doing its work.

        Returns:
            The event that the activity returned, None if it now waits, or what went wrong: an
            exception, `NotRecorded` or `WorkerDied`.
        """
        if self.waits_for:
            self.waits_for = None
            self._released.set()
        else:
            runtime.spawn(self._run(runtime, run_id, stop))
        return await self._reports.get()

    async def wait(self, what: WaitKind) -> None:
        """Pause the activity until the driver advances this job again.

        Args:
            what: The kind of answer that the activity needs.
        """
        self.waits_for, self._released = what, asyncio.Event()
        self._reports.put_nowait(None)
        await self._released.wait()

    async def abort(self, why: NotRecorded | WorkerDied) -> NoReturn:
        """Report that the activity cannot go on, and hang until the replay ends.

        It does not raise, because the activity would handle the exception and write a step.

        Args:
            why: The report for the driver.
        """
        self._reports.put_nowait(why)
        while True:
            await asyncio.Event().wait()

    async def _run(self, runtime: Runtime, run_id: str, stop: Stopped | None) -> None:
        async def attempt() -> object:
            current.set(self)
            return await WORK[type(self.command)](_ReplayAttempt(runtime, stop), self.command)

        environment = ActivityEnvironment()
        environment.info = replace(
            environment.info,
            workflow_id=run_id,
            current_attempt_scheduled_time=next(_fences),
            heartbeat_timeout=None,
        )
        try:
            self._reports.put_nowait(await environment.run(attempt))
        except Exception as error:
            self._reports.put_nowait(error)


class _ReplayAttempt(Attempt):
    """An attempt that can be stopped as the clock, a revoked key or a spend cap stopped the run."""

    is_live = False
    is_worker_stopping = False

    def __init__(self, runtime: Runtime, stop: Stopped | None) -> None:
        super().__init__(runtime)
        self._stop = stop

    async def supervise(
        self, work: Awaitable[T], report: Callable[[RunTransaction, Stopped], Awaitable[T]]
    ) -> T:
        if self._stop:
            cast(Coroutine[Any, Any, T], work).close()
            work = _raise(self._stop)
        return await super().supervise(work, report)

    def now(self, tx: RunTransaction) -> datetime:
        return current.get().time or tx.now

    def pass_on(self) -> None:
        """Hand no cached rows to the next activity, since a replay changes rows between the two."""

    async def unless_cancelled(self, work: Awaitable[T]) -> T:
        return await work  # The record says whether it was cancelled.


async def _raise(stop: Stopped) -> NoReturn:
    raise stop
