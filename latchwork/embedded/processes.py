"""Start programs that cannot outlive this process, and say why when one fails."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from latchwork.embedded.errors import StackError

_KEEPER = Path(__file__).with_name("keeper.py")
_POLL_SECONDS = 0.02
_START_SECONDS = 120
_TAIL_LINES = 15
_LOG_ROTATION_BYTES = 10_000_000


@dataclass(frozen=True)
class Program:
    """A running program, seen through its keeper."""

    name: str
    keeper: subprocess.Popen[bytes]
    log: Path
    log_start: int

    @property
    def pid(self) -> int:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.keeper.pid).children():
                return child.pid
        raise self._failure("stopped as soon as it had started")

    async def until(self, ready: Callable[[], Awaitable[bool]]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not await ready():
            if (status := self.keeper.poll()) is not None:
                raise self._failure(f"failed to start (exit status {status})")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} seconds")
            await asyncio.sleep(_POLL_SECONDS)

    async def exit_status(self) -> int:
        while (status := self.keeper.poll()) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return status

    async def succeed(self) -> None:
        if status := await self.exit_status():
            raise self._failure(f"failed (exit status {status})")

    def log_tail(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self.log_start)
            return "\n".join(log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])

    def _failure(self, what: str) -> StackError:
        return StackError(f"{self.name} {what}. The end of {self.log}:\n{self.log_tail()}")


@asynccontextmanager
async def running(
    name: str,
    command: Sequence[str | Path],
    *,
    folder: Path,
    log: Path,
    user: str | None = None,
    environment: Mapping[str, str] | None = None,
    show_stderr: bool = False,
) -> AsyncIterator[Program]:
    """Run `command` in `folder`. When the block ends, however it ends, the program has exited."""
    if log.exists() and log.stat().st_size > _LOG_ROTATION_BYTES:
        log.replace(log.with_suffix(".old.log"))
    with log.open("ab") as output:
        log_start = output.tell()
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", _KEEPER, user or "", *command],
            bufsize=0,
            cwd=folder,
            env=environment or _bare_environment(folder),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=None if show_stderr else output,
            # A terminal's Ctrl-C then reaches only the owner, which stops things in its own order.
            start_new_session=True,
        )
    program = Program(name, keeper, log, log_start)
    # Leaving this block waits for the keeper without yielding, so no cancellation can skip it.
    with keeper:
        try:
            yield program
        finally:
            _release(keeper)
            await program.exit_status()


def _release(keeper: subprocess.Popen[bytes]) -> None:
    # Closing the pipe would not do: a forked child of ours may hold it open.
    assert keeper.stdin is not None
    with suppress(BrokenPipeError):
        keeper.stdin.write(b"\n")


def _bare_environment(folder: Path) -> dict[str, str]:
    """Keeps API keys, and the PG* and TEMPORAL_* settings of other servers, away from ours."""
    inherited = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    return {**inherited, "PATH": os.defpath, "HOME": str(folder), "LC_ALL": "C", "TZ": "UTC"}
