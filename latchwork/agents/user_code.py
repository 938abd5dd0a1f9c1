"""Runs users' functions where they cannot block the worker's heartbeats.

The worker has an event loop of its own. Coroutines go back to the loop on which the worker was
started, where users' pools and clients live. Plain functions get a thread each.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

users_loop: contextvars.ContextVar[asyncio.AbstractEventLoop] = contextvars.ContextVar("users_loop")
_tasks: set["asyncio.Task[None]"] = set()


class Interrupted(Exception):
    """A user's function ended by `sys.exit()`, a cancellation or the like."""

    __stored_as__ = "Interrupted"


class Running:
    """A function that has been started. `outcome` settles only when it has really ended."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._loop = users_loop.get(asyncio.get_running_loop())
        self._task: asyncio.Task[None] | None = None
        self._future: Future[Any] = Future()
        self._future.set_running_or_notify_cancel()
        self.outcome = asyncio.wrap_future(self._future)
        # Nobody may be left to hear how an abandoned function ended.
        self.outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        if inspect.iscoroutinefunction(function):
            self._loop.call_soon_threadsafe(self._begin, function)
        else:
            # Not a pool's thread, so that a hung tool starves no other and blocks no exit.
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._call, function), daemon=True).start()

    def interrupt(self) -> None:
        """Cancel a coroutine, which may take its time. A thread runs on."""
        if not self._future.done():
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def _call(self, function: Callable[[], Any]) -> None:
        try:
            result = function()
            if inspect.isawaitable(result):  # A lambda or a wrapper around a coroutine function.
                self._loop.call_soon_threadsafe(self._begin, lambda: result)
            else:
                self._future.set_result(result)
        except BaseException as error:
            self._fail(error)

    def _begin(self, function: Callable[[], Awaitable[Any]]) -> None:
        self._task = self._loop.create_task(self._await(function))
        _tasks.add(self._task)
        self._task.add_done_callback(self._forget)

    async def _await(self, function: Callable[[], Awaitable[Any]]) -> None:
        try:
            self._future.set_result(await function())
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self._fail(error)

    def _forget(self, task: "asyncio.Task[None]") -> None:
        _tasks.discard(task)
        if not self._future.done():  # It was cancelled before its first line.
            self._fail(asyncio.CancelledError())

    def _fail(self, error: BaseException) -> None:
        # asyncio's futures cannot carry these.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            error = Interrupted(repr(error)).with_traceback(error.__traceback__)
        self._future.set_exception(error)


async def run(function: Callable[[], Any]) -> Any:
    running = Running(function)
    try:
        return await running.outcome
    finally:
        running.interrupt()
