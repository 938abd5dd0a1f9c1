"""Running a command so that a signal unwinds it, and everything that it started stops in order."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Loops = Callable[[], asyncio.AbstractEventLoop] | None

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signalled(SystemExit):
    """The command was unwound by a signal, and exits as a shell expects."""


def run_to_end(work: Coroutine[Any, Any, T], loop_factory: Loops = None) -> T:
    """Like `asyncio.run`, but SIGTERM and a closed terminal cancel `work` as Ctrl-C does."""
    received: list[int] = []
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def on_signal(number: int, _: object) -> None:
            if not received:
                received.append(number)
                loop.call_soon_threadsafe(task.cancel)
            elif number == signal.SIGINT:
                os._exit(128 + number)  # Asked twice. Keepers still stop our children.

        # Under nohup, a closed terminal is no reason to stop.
        ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()
        before = {each: signal.signal(each, on_signal) for each in _SIGNALS if each not in ignored}
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            if received:
                raise Signalled(128 + received[0]) from None
            raise
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)


def run_service(work: Coroutine[Any, Any, None], loop_factory: Loops = None) -> None:
    """For what runs until it is told to stop, so that being told is a success."""
    with suppress(Signalled):
        run_to_end(work, loop_factory)


async def first_of(*rivals: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever finishes first, once the others have unwound."""
    tasks = [asyncio.create_task(rival) for rival in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
