"""Limits on requests: each principal's rate, and the size and shape of a body.

FastAPI reads a body before it checks the key, so anyone can send one. The limits on bodies
therefore have to bound the memory and time that an unauthenticated caller can use.
"""

import asyncio
import json
import math
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from fastapi import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork.text import MAX_DEPTH, is_too_deep

BURST_SECONDS = 10
"""A principal can send this many seconds' worth of requests at once."""
MAX_REMEMBERED = 10_000
"""The most principals whose recent requests are remembered."""

MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_VALUES = 100_000
"""The most JSON keys and values in a body.

The limit on bytes is not enough: a value can take two bytes to send, and a thousand to parse and to
report as invalid.
"""
MAX_BODY_DEPTH = 4 * MAX_DEPTH
"""The deepest nesting of a whole body.

Each field is held to `MAX_DEPTH` later. This looser limit catches a body that is so deep that the
parsers would give up without saying why.
"""
LARGE_BYTES = 64 * 1024
"""A body over this size needs a slot, which it holds until its response begins."""
LARGE_AT_ONCE = 8
"""The number of slots for authenticated requests."""
LARGE_AT_ONCE_UNAUTHENTICATED = 1
"""Unauthenticated uploads have their own slots, so they cannot delay authenticated ones."""
SLOT_WAIT_SECONDS = 10
UPLOAD_SECONDS = 60

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class Throttle:
    """Limits the rate of requests to this process, with a token bucket for each name.

    Args:
        per_second: The rate that each name can keep up. 0 means no limit.
        clock: Returns the time in seconds.
    """

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = max(1, per_second * BURST_SECONDS)
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def admit(self, name: str) -> None:
        """Count a request, or refuse it. A refused request does not count.

        Args:
            name: The principal's name.

        Raises:
            HTTPException: 429, if the principal is over the limit.
        """
        if seconds := self.take(name):
            raise HTTPException(
                429,
                f"{name} is over the limit of {self._per_second:g} requests a second "
                f"(LATCHWORK_REQUESTS_PER_SECOND). Nothing was done. Try again in {seconds} s.",
                {"Retry-After": str(seconds)},
            )

    def take(self, name: str) -> int:
        """Count a request and return 0, or return the seconds until one can be counted.

        Args:
            name: Whose request it is.
        """
        if not self._per_second:
            return 0
        seconds, tokens = self.seconds_to_wait(name), self._tokens(name)
        self._buckets[name] = (tokens if seconds else tokens - 1, self._clock())
        self._buckets.move_to_end(name)
        if len(self._buckets) > MAX_REMEMBERED:
            # Whoever has been quiet for longest is forgotten, and so gets a full bucket.
            self._buckets.popitem(last=False)
        return seconds

    def seconds_to_wait(self, name: str) -> int:
        """Return the seconds until a request can be counted, which is 0 if one can be now.

        Args:
            name: Whose request it would be.
        """
        tokens = self._tokens(name)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / self._per_second)

    def _tokens(self, name: str) -> float:
        now = self._clock()
        tokens, counted_at = self._buckets.get(name, (self._burst, now))
        return min(self._burst, tokens + (now - counted_at) * self._per_second)


class BodyLimits:
    """Middleware that refuses a body which is too large, too slow or too complex.

    It raises its error only when a route asks for the body. The route's own error handlers then
    apply, so the console can answer with a page.

    Args:
        app: The rest of the application.
        is_authenticated: Says whether a request has valid credentials, without reading its body.
    """

    def __init__(
        self, app: ASGIApp, is_authenticated: Callable[[Request], Awaitable[bool]]
    ) -> None:
        self._app = app
        self._is_authenticated = is_authenticated
        self._slots = asyncio.Semaphore(LARGE_AT_ONCE)
        self._anonymous_slots = asyncio.Semaphore(LARGE_AT_ONCE_UNAUTHENTICATED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        slot, is_read = AsyncExitStack(), False

        async def receive_checked() -> Message:
            nonlocal is_read
            if is_read:
                return await receive()
            is_read = True
            return await self._read(Request(scope), receive, slot)

        async def free_slot_and_send(message: Message) -> None:
            nonlocal is_read
            # Once the response has begun it is too late to refuse. If a stream calls `receive`
            # after this, it is only listening for a disconnect.
            is_read = True
            await slot.aclose()
            await send(message)

        async with slot:
            await self._app(scope, receive_checked, free_slot_and_send)

    async def _read(self, request: Request, receive: Receive, slot: AsyncExitStack) -> Message:
        """Read and check the whole body. If it takes a slot, closing `slot` gives that back."""
        if (length := request.headers.get("content-length", "")[:20]).isdecimal():
            _check_size(int(length))
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                while more:
                    if (message := await receive())["type"] != "http.request":
                        return message
                    chunk, more = message.get("body", b""), message.get("more_body", False)
                    _check_size(len(body) + len(chunk))
                    if len(body) <= LARGE_BYTES < len(body) + len(chunk):
                        await self._wait_for_slot(request, slot)
                    body += chunk
        except TimeoutError:
            raise HTTPException(408, f"The body took over {UPLOAD_SECONDS} s to arrive.") from None
        if "json" in request.headers.get("content-type", "").lower():
            _check_shape(body)
        return {"type": "http.request", "body": bytes(body)}

    async def _wait_for_slot(self, request: Request, slot: AsyncExitStack) -> None:
        has_key = await self._is_authenticated(request)
        try:
            async with asyncio.timeout(SLOT_WAIT_SECONDS):
                await slot.enter_async_context(self._slots if has_key else self._anonymous_slots)
        except TimeoutError:
            detail = "Too many large bodies are arriving at once. Nothing was done. Try again."
            raise HTTPException(429, detail, {"Retry-After": "1"}) from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes.")


class _CountingDecoder(json.JSONDecoder):
    """Refuses a text with too many values before parsing it, since they could fill the memory."""

    def decode(self, s: str, *_: Any) -> Any:
        # Outside strings, each key or value except the first follows one of `[{,:`. So counting
        # those characters, apart from empty lists and objects, counts the keys and values.
        bare = _STRING.sub("0", s, MAX_VALUES).replace(" ", "")
        if sum(map(bare.count, "[{,:")) - bare.count("[]") - bare.count("{}") >= MAX_VALUES:
            raise HTTPException(413, f"The body has over {MAX_VALUES:,} JSON keys and values.")
        return super().decode(s)


def _check_shape(body: bytearray) -> None:
    # A body that is not JSON passes, because the route's own parser says what is wrong with it.
    with suppress(ValueError):
        with suppress(RecursionError):
            if not is_too_deep(json.loads(body, cls=_CountingDecoder), MAX_BODY_DEPTH):
                return
        raise HTTPException(422, f"A value in the body is over {MAX_DEPTH} levels deep.")
