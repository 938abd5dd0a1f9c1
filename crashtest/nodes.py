"""One process of the deployment, under a supervisor that starts it again."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

import psutil

from crashtest.waiting import PATIENCE_SECONDS, until
from latchwork.embedded import StackError
from latchwork.embedded.processes import Program

Role = Literal["worker", "api", "temporal", "postgres"]


@dataclass
class Node:
    name: str
    role: Role
    launch: Callable[[], AbstractAsyncContextManager[Program]]
    """Enters once the process is ready. A keeper stops it even if the driver is killed."""
    on_unprompted_exit: Callable[[str], None]
    up_since: float | None = None
    """None while it is dead, starting or paused."""
    _process: psutil.Process | None = None
    _wanted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def start(self) -> None:
        self._wanted.set()
        await until(f"{self.name} was up", lambda: self.up_since)

    async def kill(self) -> None:
        """It stays dead until `start`."""
        self._wanted.clear()
        self.up_since = None
        _send(self._freeze(), signal.SIGKILL)
        await until(f"{self.name} was gone", lambda: self._process is None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.up_since = None
        family = self._freeze()
        try:
            yield
        finally:
            _send(family, signal.SIGCONT)
            self.up_since = time.time() if self._wanted.is_set() else None

    @asynccontextmanager
    async def supervised(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        supervisor = tasks.create_task(self._supervise())
        try:
            yield
        finally:
            supervisor.cancel()
            await asyncio.wait([supervisor])

    async def _supervise(self) -> None:
        failing_since = None
        while await self._wanted.wait():
            try:
                await self._live_once()
                failing_since = None
            except StackError:  # A worker or an API may refuse to start while a server is away.
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > PATIENCE_SECONDS:
                    raise
                await asyncio.sleep(1)

    async def _live_once(self) -> None:
        async with self.launch() as program:
            self._process, self.up_since = psutil.Process(program.pid), time.time()
            try:
                status = await program.exit_status()
            finally:
                if self.role != "postgres":  # Which must free its shared memory. The others drain.
                    _send(self._freeze(), signal.SIGKILL)
                self._process = self.up_since = None
            if self._wanted.is_set():
                self.on_unprompted_exit(f"{self.name} exited by itself, with status {status}.")

    def _freeze(self) -> list[psutil.Process]:
        """The parent stops first, so that it starts no child behind our back."""
        family = []
        with suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.suspend()
                family = [*self._process.children(recursive=True), self._process]
        _send(family, signal.SIGSTOP)
        return family


def _send(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises it for a pid that was reused.
            process.send_signal(number)
