"""Waiting for the system to get somewhere."""

import asyncio
import inspect
import time
from collections.abc import Callable

POLL_SECONDS = 0.05
PATIENCE_SECONDS = 120
"""How long nothing may happen, with every process up, before that is a failure."""


class Stalled(Exception):
    """A scene could not be played."""


async def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Whether the condition, which may be a coroutine function, came to hold in time."""
    deadline = time.monotonic() + seconds
    while not (await answer if inspect.isawaitable(answer := condition()) else answer):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(POLL_SECONDS)
    return True


async def until(what: str, condition: Callable[[], object]) -> None:
    if not await within(PATIENCE_SECONDS, condition):
        raise Stalled(f"Waited {PATIENCE_SECONDS} s in vain until {what}.")
