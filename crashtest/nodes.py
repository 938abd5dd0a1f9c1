"""One process of the deployment, which can be killed, paused and started again."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

import psutil

from crashtest.waiting import STALL_SECONDS, until
from latchwork.embedded import StackError
from latchwork.embedded.processes import Program

Role = Literal["worker", "api", "temporal", "postgres"]
SERVERS: tuple[Role, ...] = ("postgres", "temporal")


@dataclass
class Node:
    """A process with a supervisor task, which restarts it if it exits by itself."""

    name: str
    role: Role
    launch: Callable[[], AbstractAsyncContextManager[Program]]
    """Starts the process, and enters once it is ready. It stops even if the driver is killed."""
    on_unexpected_exit: Callable[[str], None]
    up_since: float | None = None
    """When it last became available, or None while it is dead, starting or paused."""
    _process: psutil.Process | None = None
    _wanted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pid(self) -> int | None:
        """The process's id, or None if it is not running."""
        return self._process.pid if self._process else None

    async def start(self) -> None:
        """Start the process unless it is running, and wait until it is ready."""
        self._wanted.set()
        await until(f"{self.name} was up", lambda: self.up_since)

    async def kill(self) -> None:
        """Send SIGKILL to the process and its children. It stays dead until `start` is called."""
        self._wanted.clear()
        self.up_since = None
        _send(self._freeze(), signal.SIGKILL)
        await until(f"{self.name} was gone", lambda: self._process is None)

    async def quit(self) -> None:
        """End Postgres for good with SIGQUIT: as in a crash, but it frees its shared memory."""
        self._wanted.clear()
        self.up_since = None
        _send([self._process] if self._process else [], signal.SIGQUIT)
        await until(f"{self.name} was gone", lambda: self._process is None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the process and its children stopped, with SIGSTOP, until the block ends."""
        self.up_since = None
        processes = self._freeze()
        try:
            yield
        finally:
            _send(processes, signal.SIGCONT)
            self.up_since = time.time() if self._wanted.is_set() else None

    @asynccontextmanager
    async def supervised(self, tasks: asyncio.TaskGroup) -> AsyncIterator[None]:
        """Run the supervisor until the block ends, and then stop the process.

        Args:
            tasks: The task group in which the supervisor runs.
        """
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
                await self._run_once()
                failing_since = None
            except StackError:  # A worker or an API may fail to start while a server is down.
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > STALL_SECONDS:
                    raise
                await asyncio.sleep(1)

    async def _run_once(self) -> None:
        async with self.launch() as program:
            self._process, self.up_since = psutil.Process(program.pid), time.time()
            try:
                status = await program.exit_status()
            finally:
                # Kill the process, since a graceful stop would wait for its work to finish. Only
                # Postgres is stopped gracefully, because it must free its shared memory.
                if self.role != "postgres":
                    _send(self._freeze(), signal.SIGKILL)
                self._process = self.up_since = None
            if self._wanted.is_set():
                self.on_unexpected_exit(f"{self.name} exited by itself, with status {status}.")

    def _freeze(self) -> list[psutil.Process]:
        """Suspend the process and its descendants, and return them all.

        The parent is suspended first, so that it cannot start a child after they have been listed.
        """
        processes = []
        with suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.suspend()
                processes = [*self._process.children(recursive=True), self._process]
        _send(processes, signal.SIGSTOP)
        return processes


def _send(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises it for a pid that was reused.
            process.send_signal(number)
