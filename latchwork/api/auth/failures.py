"""Limits the requests that fail to authenticate, without shutting out anyone who does not fail.

Failures are counted by network address, but many callers can share one, as they do behind a proxy.
So an address that is over its limit is never refused outright. Two other things happen:

- Its failures are answered with 429.
- Its credentials are checked a few at a time, so a flood cannot take all of the database's
  connections. Credentials that were valid when last seen skip that queue.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from ipaddress import IPv6Address, IPv6Network

from fastapi import HTTPException, Request

from latchwork.api.limits import MAX_REMEMBERED, Throttle
from latchwork.store.auth.principals import hash_of

CHECKS_AT_ONCE = 2
"""How many unknown credentials are checked at a time, for all addresses over their limit."""


class FailureLimit:
    """Limits each address's rate of failed authentications in this process.

    Args:
        per_second: The rate of failures that an address can keep up. 0 means no limit.
        clock: Returns the time in seconds.
    """

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._failures = Throttle(per_second, clock)
        self._queue = asyncio.Semaphore(CHECKS_AT_ONCE)
        self._valid: OrderedDict[str, None] = OrderedDict()

    @asynccontextmanager
    async def checking(self, request: Request, *, may_refuse: bool = True) -> AsyncIterator[None]:
        """Wrap the check of a request's credentials, which fails by raising a 401.

        Args:
            request: The request.
            may_refuse: False keeps the 401 however many have failed. The console's pages need
                that, because their 401 leads to the sign-in form.

        Raises:
            HTTPException: 429 in place of the 401, if the request's address is over its limit.
        """
        address = _address(request)
        sent = request.headers.get("authorization") or request.headers.get("cookie")
        digest = hash_of(sent or "")
        was_valid = digest in self._valid
        must_queue = not was_valid and self._failures.seconds_to_wait(address)
        try:
            async with self._queue if must_queue else nullcontext():
                yield
        except HTTPException as error:
            if error.status_code != 401:
                raise
            self._valid.pop(digest, None)
            # A caller whose token has just expired needs the 401, which tells it to get another.
            if was_valid or not (seconds := self._failures.take(address)) or not may_refuse:
                raise
            raise HTTPException(
                429,
                f"{error.detail} Too many requests from {address} have failed to authenticate "
                f"(LATCHWORK_AUTH_FAILURES_PER_SECOND). Try again in {seconds} s.",
                {"Retry-After": str(seconds)},
            ) from None
        if sent:
            self._valid[digest] = None
            self._valid.move_to_end(digest)
            if len(self._valid) > MAX_REMEMBERED:
                self._valid.popitem(last=False)


def _address(request: Request) -> str:
    """Return the sender's address. For IPv6 it is the /64 network, as one host has all of that."""
    host = request.client.host if request.client else "an unknown address"
    with suppress(ValueError):
        address = IPv6Address(host)
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host
