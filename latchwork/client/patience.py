"""Asking again when the API says `Retry-After`."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

import httpx2

SECONDS = {429: 300, 503: 10}
"""How long to go on asking. A rate limit always passes, and an outage is worth hearing of."""


async def patiently(send: Callable[[], Awaitable[httpx2.Response]]) -> httpx2.Response:
    began = time.monotonic()
    while True:
        response = await send()
        asked = response.headers.get("retry-after", "")
        if not (asked.isdecimal() and _is_safe_to_repeat(response)):
            return response
        if time.monotonic() - began + float(asked) > SECONDS[response.status_code]:
            return response
        await response.aclose()
        # Spread out, so that those who were refused together do not come back together.
        await asyncio.sleep(float(asked) + random.uniform(0.05, 1))


def _is_safe_to_repeat(response: httpx2.Response) -> bool:
    """After a 429 nothing was done. After a 503, a commit may have been on its way."""
    request = response.request
    is_idempotent = request.method == "GET" or "idempotency-key" in request.headers
    return response.status_code == 429 or (response.status_code == 503 and is_idempotent)
