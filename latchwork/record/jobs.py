"""One of the machine's commands, run as its real activity and held wherever it would wait."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, Literal, NoReturn, TypeVar, cast

from temporalio.testing import ActivityEnvironment

from latchwork.activities.attempt import Attempt, Stopped
from latchwork.activities.registry import WORK
from latchwork.activities.runtime import Runtime
from latchwork.machine.commands import Check, Command, Sleep, Start
from latchwork.store.ledger import Ledger

T = TypeVar("T")
Wait = Literal["model", "body", "code"]

current: ContextVar["Job"] = ContextVar("job")
_fences = (datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=tick) for tick in count())


@dataclass(frozen=True)
class Astray:
    """The activity needs something that the record does not have."""

    would: str


class Died:
    """As its worker did, in the record."""


@dataclass(eq=False)
class Job:
    command: Command
    turn: int
    waits_for: Wait | None = None
    _reports: asyncio.Queue[object] = field(default_factory=asyncio.Queue)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def call(self) -> str | None:
        position = (
            self.command.position if isinstance(self.command, Check | Start | Sleep) else None
        )
        return None if position is None else f"{self.turn}.{position}"

    async def advance(self, runtime: Runtime, run_id: str, stop: Stopped | None) -> object:
        """Returns its event, None once it waits, or what went wrong."""
        if self.waits_for:
            self.waits_for = None
            self._released.set()
        else:
            runtime.spawn(self._run(runtime, run_id, stop))
        return await self._reports.get()

    async def wait(self, what: Wait) -> None:
        """Until the record has come to the answer."""
        self.waits_for, self._released = what, asyncio.Event()
        self._reports.put_nowait(None)
        await self._released.wait()

    async def give_up(self, why: Astray | Died) -> NoReturn:
        self._reports.put_nowait(why)
        await never()

    async def _run(self, runtime: Runtime, run_id: str, stop: Stopped | None) -> None:
        async def attempt() -> object:
            current.set(self)
            return await WORK[type(self.command)](_Attempt(runtime, stop), self.command)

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


class _Attempt(Attempt):
    """It can be stopped as the clock, a revoked key or a spend cap stopped the recorded one."""

    def __init__(self, runtime: Runtime, stop: Stopped | None) -> None:
        super().__init__(runtime)
        self._stop = stop

    async def supervise(
        self, work: Awaitable[T], report: Callable[[Ledger, Stopped], Awaitable[T]]
    ) -> T:
        if self._stop:
            cast(Coroutine[Any, Any, T], work).close()
            work = _raise(self._stop)
        return await super().supervise(work, report)

    def pass_on(self) -> None:
        """A replay changes the rows between two commands, and has nothing to gain."""

    async def unless_cancelled(self, work: Awaitable[T]) -> T:
        return await work  # The record says how it ended.


async def _raise(stop: Stopped) -> NoReturn:
    raise stop


async def never() -> NoReturn:
    while True:
        await asyncio.Event().wait()
