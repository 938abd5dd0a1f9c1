"""Passing a run, as one activity wrote it, to the next on the same worker, to spare it a read.

What is passed may be out of date. The next activity's first write finds that out, and it then
starts over. So nothing is passed for an agent that would have asked users' code by then.
"""

import asyncio
from contextvars import Context
from dataclasses import replace

from latchwork.machine.call import CallStatus, Effect
from latchwork.store.glances import Glance

KEPT_SECONDS = 5


class StartOver(BaseException):
    """The attempt has done nothing yet, and must read the run for itself."""


class Relay:
    def __init__(self) -> None:
        self._passed: dict[str, tuple[Glance, asyncio.TimerHandle]] = {}

    def put(self, seen: Glance) -> None:
        self._drop(run_id := seen.run.id)
        loop = asyncio.get_running_loop()
        expiry = loop.call_later(KEPT_SECONDS, self._drop, run_id, context=Context())
        self._passed[run_id] = (seen, expiry)

    def take(self, run_id: str, call: tuple[int, int] | None) -> Glance | None:
        """Only for a read that is about to start, or for the turn after it."""
        seen = self._drop(run_id)
        if not (seen and (held := seen.call) and held.effect is Effect.READ):
            return None
        if call is None:
            return replace(seen, call=None) if held.answered else None
        is_due = (held.turn, held.position) == call and held.status is CallStatus.CLEARED
        return seen if is_due else None

    def _drop(self, run_id: str) -> Glance | None:
        if (passed := self._passed.pop(run_id, None)) is None:
            return None
        passed[1].cancel()
        return passed[0]
