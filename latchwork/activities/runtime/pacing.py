"""Slows a worker down when Temporal is what cannot keep up.

Every activity that ends makes Temporal write to its database several times, and Temporal serves
those writes in no fair order. A worker that ran all that it was handed would move the whole backlog
there, and everyone's runs would wait in it.

Temporal notes an activity's start, writes that, and only then hands the activity over. So each
arrival shows how long a write took, with any wait for the worker's own event loop. The *delay* is
how much longer that takes now than at best. While there is a delay, each activity needs one of a
few permits, which comes back only after a multiple of it. The longer Temporal's queue, the less is
added to it, and the backlog stays in the worker, which shares it fairly.
"""

import asyncio
import math
import time
from collections import defaultdict
from datetime import datetime

from latchwork.fair_share import Caller, Claim, FairShare

_PERMITS = 2
"""For each priority. More would let activities through in bursts."""
_HOLD = 1.5
"""A permit is held for this many delays. That leaves Temporal enough work to be fully used."""
_HOLD_BEHIND_OTHERS = 8
"""The same while another caller has work of a higher priority, which then meets little queue."""
_LONGEST_HOLD_SECONDS = 5
_RECENT_SECONDS = 3
"""For at least this long after its last activity, a caller counts as having work."""
_JITTER_SECONDS = 0.005
_MEMORY_SECONDS = 30
"""The best time is that of this period and the one before, since clocks drift and servers move."""


class Pace:
    """Hands out the permits of one worker.

    Attributes:
        delay: By how many seconds activities have lately arrived later than at best.
    """

    def __init__(self) -> None:
        self.delay = 0.0
        self._permits: dict[int, FairShare] = defaultdict(lambda: FairShare(_PERMITS))
        self._best = self._best_before = math.inf
        self._period_began = time.monotonic()
        self._priorities: dict[int, tuple[Caller, float]] = {}

    def note_arrival(self, started: datetime) -> None:
        """Bring `delay` up to date with an ordinary activity that has just arrived.

        Args:
            started: When Temporal started it, by a clock that need not agree with the worker's.
        """
        now = time.monotonic()
        if now - self._period_began > _MEMORY_SECONDS:
            self._best, self._best_before, self._period_began = math.inf, self._best, now
        took = now - started.timestamp()
        self._best = min(self._best, took)
        late = max(0, took - min(self._best, self._best_before) - _JITTER_SECONDS)
        self.delay += (late - self.delay) / 3

    def claim(self, caller: Caller, priority: int) -> Claim | None:
        """Ask for an activity's permit, or return None if it needs none.

        Args:
            caller: The run's tenant and principal.
            priority: The run's priority in Temporal. A lower number goes first.
        """
        self._priorities[priority] = caller, time.monotonic()
        return self._permits[priority].claim(caller) if self.delay > _JITTER_SECONDS / 5 else None

    def give_back(self, claim: Claim, priority: int) -> None:
        """Release a permit once it has been held for long enough, or stop waiting for it.

        Args:
            claim: What `claim` returned.
            priority: What it was given.
        """
        if not claim.granted:
            claim.release()
            return
        recent = _RECENT_SECONDS + _HOLD_BEHIND_OTHERS * self.delay
        is_behind = any(
            other < priority and caller != claim.caller and time.monotonic() - at < recent
            for other, (caller, at) in self._priorities.items()
        )
        hold = self.delay * (_HOLD_BEHIND_OTHERS if is_behind else _HOLD)
        asyncio.get_running_loop().call_later(min(hold, _LONGEST_HOLD_SECONDS), claim.release)
