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
from typing import Any

users_loop: contextvars.ContextVar[asyncio.AbstractEventLoop] = contextvars.ContextVar("users_loop")


class Interrupted(Exception):
    """A user's function ended by `sys.exit()`, a stray cancellation or the like."""


def launch(function: Callable[[], Any]) -> "Future[Any]":
    """Start a function. Cancelling the future stops a coroutine; a thread runs on."""
    loop = users_loop.get(None) or asyncio.get_running_loop()
    if inspect.iscoroutinefunction(function):
        return asyncio.run_coroutine_threadsafe(_contained(function), loop)
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    # A daemon rather than a pool's thread, so that a hung tool starves no other and blocks no exit.
    context = contextvars.copy_context()
    threading.Thread(
        target=context.run, args=(_fulfil, future, function, loop), daemon=True
    ).start()
    return future


async def run(function: Callable[[], Any]) -> Any:
    return await asyncio.wrap_future(launch(function))


async def _contained(function: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await function()
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Interrupted(repr(error)) from error


def _fulfil(
    future: "Future[Any]", function: Callable[[], Any], loop: asyncio.AbstractEventLoop
) -> None:
    try:
        result = function()
        if inspect.isawaitable(result):  # A lambda or a wrapper around a coroutine function.
            pending = result
            result = asyncio.run_coroutine_threadsafe(_contained(lambda: pending), loop).result()
        future.set_result(result)
    except BaseException as error:
        # asyncio's futures cannot carry these.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            error = Interrupted(repr(error)).with_traceback(error.__traceback__)
        future.set_exception(error)
