"""A simulated process: an event loop without sockets, threads or real time.

Each process has a loop of its own. So a pause is a loop that is not run, and a crash is a loop
whose tasks can no longer reach anything outside it.
"""

import asyncio
import dataclasses
import heapq
import secrets
import sys
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random
from typing import Any, TypeVar, cast
from unittest.mock import patch

T = TypeVar("T")

EPOCH = datetime(2100, 1, 1, tzinfo=UTC)
"""When every simulation begins. It is later than any real time that a table holds."""


class Callback:
    """A function that a process is to call, unless it is cancelled first."""

    def __init__(self, function: Callable[..., Any], arguments: Any, context: Context | None):
        self.function, self.arguments = function, arguments
        self.context = copy_context() if context is None else context
        self.is_cancelled = False

    def cancel(self) -> None:
        """Keep the function from being called."""
        self.is_cancelled = True


class Clock:
    """The simulated time, and the timers of all processes.

    Attributes:
        now: The seconds since `EPOCH`.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._timers: list[tuple[float, int, Process, Callback]] = []
        self._order = count()

    @property
    def date(self) -> datetime:
        """The present time."""
        return EPOCH + timedelta(seconds=self.now)

    def add_timer(self, when: float, process: "Process", callback: Callback) -> None:
        """Have a process call a function at some time.

        Args:
            when: The time, in seconds since `EPOCH`.
            process: The process.
            callback: The function.
        """
        heapq.heappush(self._timers, (when, next(self._order), process, callback))

    def next_timer(self) -> float | None:
        """Return the time of the next timer, or None if there is none."""
        while self._timers and (self._timers[0][3].is_cancelled or self._timers[0][2].is_dead):
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def move_to(self, time: float) -> None:
        """Move the clock, and queue the timers that become due in their processes.

        Args:
            time: The new time. If it has passed, the clock stays.
        """
        self.now = max(self.now, time)
        while self._timers and self._timers[0][0] <= self.now:
            _, _, process, callback = heapq.heappop(self._timers)
            process.ready.append(callback)


class Process:
    """An event loop with as much of asyncio's interface as tasks, futures and timeouts need.

    Args:
        name: Names it in the trace.
        clock: The clock.
        random: Gives the ids and salts that Latchwork makes in this process.

    Attributes:
        ready: The callbacks that are due.
        is_paused: Whether it is stopped for now, as by `SIGSTOP`.
        is_dead: Whether it has been killed.
        was_held_up: Whether a fault may have kept it from renewing its leases.
    """

    def __init__(self, name: str, clock: Clock, random: Random) -> None:
        self.name, self.clock, self.random = name, clock, random
        self.ready: deque[Callback] = deque()
        self.is_paused = self.is_dead = self.was_held_up = False
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._conditions: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []
        self._task_factory: Any = None

    def run(self) -> None:
        """Call callbacks until none is due."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(cast(Any, self))
        try:
            while self.ready:
                if not (callback := self.ready.popleft()).is_cancelled:
                    callback.context.run(callback.function, *callback.arguments)
                if not self.ready:
                    self._check_conditions()
        finally:
            asyncio._set_running_loop(outer)

    def wind_up(self) -> None:
        """End the tasks of a dead process, whose `finally` blocks can no longer have any effect."""
        self.run()
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            self.run()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition, which is tested whenever the process has nothing else to do.

        Args:
            condition: Returns whether the wait is over.
        """
        if self.is_dead:  # A workflow would take a cancellation for a request, and wait again.
            raise ProcessLookupError(self.name)
        self._conditions.append((condition, met := self.create_future()))
        await met

    def _check_conditions(self) -> None:
        self._conditions = [each for each in self._conditions if not each[1].done()]
        for condition, met in self._conditions:
            if condition():
                met.set_result(None)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]

    # The rest is the interface of `asyncio.AbstractEventLoop`, which documents it.

    def time(self) -> float:
        return self.clock.now

    def call_soon(self, function: Any, *arguments: Any, context: Context | None = None) -> Callback:
        self.ready.append(callback := Callback(function, arguments, context))
        return callback

    call_soon_threadsafe = call_soon

    def call_at(self, when: float, function: Any, *arguments: Any, context: Any = None) -> Callback:
        self.clock.add_timer(when, self, callback := Callback(function, arguments, context))
        return callback

    def call_later(self, delay: float, function: Any, *arguments: Any, **options: Any) -> Callback:
        return self.call_at(self.clock.now + delay, function, *arguments, **options)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=cast(Any, self))

    def create_task(self, work: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        task: asyncio.Task[T]
        if self._task_factory:
            task = self._task_factory(self, work, **options)
        else:
            task = asyncio.Task(work, loop=cast(Any, self), **options)
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def get_task_factory(self) -> Any:
        return self._task_factory

    def set_task_factory(self, factory: Any) -> None:
        self._task_factory = factory

    def run_in_executor(self, *_: Any) -> None:
        raise NotImplementedError("A thread would make the order of events depend on real time.")

    def call_exception_handler(self, _: dict[str, Any]) -> None:
        pass  # This reports errors that nobody awaited, and a killed process leaves many.

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False


def running() -> Process:
    """Return the process in which the caller runs."""
    return cast(Process, asyncio.get_running_loop())


@contextmanager
def repeatable() -> Iterator[None]:
    """Within the block, simulated processes get simulated monotonic time and seeded random ids."""
    real_time, real_token = time.monotonic, secrets.token_hex

    def monotonic() -> float:
        loop: object = asyncio._get_running_loop()
        return loop.time() if isinstance(loop, Process) else real_time()

    def token_hex(size: int) -> str:
        loop: object = asyncio._get_running_loop()
        return loop.random.randbytes(size).hex() if isinstance(loop, Process) else real_token(size)

    with ExitStack() as exits:
        exits.enter_context(patch("time.monotonic", monotonic))
        exits.enter_context(patch("secrets.token_hex", token_hex))
        # A dataclass keeps each `default_factory` in its constructor's closure.
        for kind in _dataclasses_of_latchwork():
            for cell in getattr(kind.__init__, "__closure__", None) or ():
                if cell.cell_contents is real_time:
                    cell.cell_contents = monotonic
                    exits.callback(setattr, cell, "cell_contents", real_time)
        yield


def _dataclasses_of_latchwork() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name.startswith("latchwork."):
            for each in vars(module).values():
                if type(each) is type and dataclasses.is_dataclass(each):
                    yield each
