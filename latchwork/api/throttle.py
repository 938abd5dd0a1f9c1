"""The request rate of each principal: a token bucket, in this process's memory."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from fastapi import HTTPException

BURST_SECONDS = 10
MAX_REMEMBERED = 10_000


class Throttle:
    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = max(1, per_second * BURST_SECONDS)
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def admit(self, name: str) -> None:
        """Count a request, or refuse it. One that is refused does not count."""
        if not self._per_second:
            return
        now = self._clock()
        tokens, then = self._buckets.pop(name, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        self._buckets[name] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > MAX_REMEMBERED:
            self._buckets.popitem(last=False)  # Whoever was quiet for longest starts afresh.
        if tokens < 1:
            seconds = math.ceil((1 - tokens) / self._per_second)
            raise HTTPException(
                429,
                f"{name} is over the limit of {self._per_second:g} requests a second "
                f"(LATCHWORK_REQUESTS_PER_SECOND). Nothing was done. Try again in {seconds} s.",
                {"Retry-After": str(seconds)},
            )
