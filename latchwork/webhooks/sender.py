"""Sends webhook events, each at least once. Every worker of a task queue takes a share.

A worker *claims* a delivery for a limited time before it posts it. If the worker dies, the claim
runs out and another worker sends it. The receiver's answer decides what happens next:

- 2xx: The event has arrived.
- 429: All of the receiver's events wait, on every worker. This does not count as a try.
- 410: The same, until an operator resumes the webhook or gives it another address.
- Anything else, or no answer: This counts as a try, and only this event waits for its retry.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

import httpx2

from latchwork.gateway.retries import parse_retry_after
from latchwork.store.db.database import Database
from latchwork.store.runs import deliveries
from latchwork.store.runs.deliveries import Delivery, Receiver
from latchwork.text import digest
from latchwork.webhooks import formats
from latchwork.webhooks.config import LONGEST_DELAY, Endpoint
from latchwork.webhooks.content import without_content

POLL_SECONDS = 0.5
SENT_AT_ONCE = 10
SLOW_SECONDS = 1.0
"""A request that takes longer stops counting towards `SENT_AT_ONCE`, so that it delays no other."""
MOST_OPEN = 100
"""The most requests to one receiver that a worker has open, including the slow ones."""
GRACE_SECONDS = 10.0
"""How much longer than the webhook's timeout a claim lasts."""
DEFAULT_PAUSE_SECONDS = 5.0
"""The pause after a 429 whose `Retry-After` is missing, unreadable or not in the future."""

_FORMATS = {"standard": formats.standard, "slack": formats.slack}
log = logging.getLogger(__name__)

# The HTTP library logs each address that it posts to, and a webhook's address can be a secret. This
# filter silences the library in the tasks that send webhooks, and nowhere else.
_sending = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _sending.get())


@asynccontextmanager
async def delivering(
    database: Database, task_queue: str, endpoints: Sequence[Endpoint]
) -> AsyncIterator[None]:
    """Send events in the background while the block runs.

    Args:
        database: The database.
        task_queue: The application's queue.
        endpoints: The webhooks. Each gets its own connections, so none can hold up another.
    """
    limits = httpx2.Limits(max_connections=MOST_OPEN)
    async with AsyncExitStack() as exits:
        for endpoint in endpoints:
            http = await exits.enter_async_context(httpx2.AsyncClient(timeout=None, limits=limits))
            receiver = Receiver(task_queue, endpoint.name, digest(endpoint.url))
            task = asyncio.create_task(_Sender(database, receiver, endpoint, http).run())
            exits.push_async_callback(asyncio.wait, [task])
            exits.callback(task.cancel)
        yield


def seconds_to_wait(retry_after: str) -> float:
    """Return the wait that a `Retry-After` header asks for, from 0 to `LONGEST_DELAY`.

    Args:
        retry_after: A number of seconds, or an HTTP date. Anything else gives 0.
    """
    return min(parse_retry_after(retry_after), LONGEST_DELAY)


@dataclass(frozen=True)
class _Failure:
    """Why one post did not arrive."""

    error: str
    """What is logged and stored. It never quotes the address or the reply, which may hold secrets.
    """
    status: int | None = None
    asked_to_wait: float = 0


@dataclass(frozen=True)
class _Sender:
    """Sends one webhook's events, each in a task of its own."""

    database: Database
    receiver: Receiver
    endpoint: Endpoint
    http: httpx2.AsyncClient

    async def run(self) -> None:
        """Claim and send deliveries until cancelled, with as many open as the limits allow."""
        _sending.set(True)
        started: dict[asyncio.Task[None], float] = {}
        finished = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            while True:
                finished.clear()
                started = {task: at for task, at in started.items() if not task.done()}
                recent = sum(time.monotonic() - at < SLOW_SECONDS for at in started.values())
                room = min(SENT_AT_ONCE - recent, MOST_OPEN - len(started))
                for delivery in await self._claim(room) if room > 0 else ():
                    task = tasks.create_task(self._deliver(delivery))
                    task.add_done_callback(lambda _: finished.set())
                    started[task] = time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await finished.wait()

    async def _claim(self, limit: int) -> list[Delivery]:
        pool, lease = self.database.pool, self.endpoint.table.timeout + GRACE_SECONDS
        try:
            return await deliveries.claim(pool, self.receiver, seconds=lease, limit=limit)
        except Exception as error:
            log.warning("Cannot read the events of webhook %s: %r", self.endpoint.name, error)
            return []

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            if failure := await self._post(delivery):
                await self._record(delivery, failure)
            else:
                await deliveries.arrived(self.database.pool, self.receiver, delivery)
        except Exception as error:  # The delivery comes due again when its claim runs out.
            log.warning("Cannot work on webhook %s just now: %r", self.endpoint.name, error)

    async def _record(self, delivery: Delivery, failure: _Failure) -> None:
        pool, name, delays = self.database.pool, self.endpoint.name, self.endpoint.table.retry_after
        what = f"Webhook {name} did not take {delivery.event} of {delivery.run} ({failure.error})."
        ids = {"run_id": delivery.run}
        if failure.status == HTTPStatus.GONE:
            remedy = f"Change its address, or run `latchwork webhooks resume {name}`."
            log.error("%s It is stopped, and its events are kept. %s", what, remedy, extra=ids)
            await deliveries.pause(pool, self.receiver, delivery, failure.error, None)
        elif failure.status == HTTPStatus.TOO_MANY_REQUESTS:
            wait = failure.asked_to_wait or DEFAULT_PAUSE_SECONDS
            log.info("%s Pausing it for %g s.", what, wait, extra=ids)
            await deliveries.pause(pool, self.receiver, delivery, failure.error, wait)
        elif delivery.tries <= len(delays):
            wait = max(delays[delivery.tries - 1], failure.asked_to_wait)
            log.warning("%s Trying again in %g s.", what, wait, extra=ids)
            await deliveries.failed(pool, delivery, failure.error, wait)
        else:
            log.error("%s Giving up after %d tries.", what, delivery.tries, extra=ids)
            await deliveries.failed(pool, delivery, failure.error, None)

    async def _post(self, delivery: Delivery) -> _Failure | None:
        endpoint, now = self.endpoint, datetime.now(UTC)
        sendable = await without_content(self.database.pool, delivery)
        if endpoint.table.format == "slack_app":
            return await self._post_as_slack_app(sendable)
        body = json.dumps(_FORMATS[endpoint.table.format](sendable, endpoint.console))
        headers = {
            "content-type": "application/json",
            "user-agent": "latchwork",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if signatures := [signer.sign(delivery.id, now, body) for signer in endpoint.signers]:
            headers["webhook-signature"] = " ".join(signatures)
        try:
            async with (
                asyncio.timeout(endpoint.table.timeout),
                self.http.stream("POST", endpoint.url, content=body, headers=headers) as response,
            ):
                # Only the status and the headers matter, so the body is not read.
                pass
        except TimeoutError:
            return _Failure(f"no answer within {endpoint.table.timeout:g} s")
        except httpx2.HTTPError as error:
            return _Failure(type(error).__name__)
        if response.is_success:
            return None
        wait = seconds_to_wait(response.headers.get("retry-after", ""))
        return _Failure(f"HTTP {response.status_code}", response.status_code, wait)

    async def _post_as_slack_app(self, delivery: Delivery) -> _Failure | None:
        from latchwork.webhooks import slack_app  # It needs an extra.

        try:
            async with asyncio.timeout(seconds := self.endpoint.table.timeout):
                refusal = await slack_app.deliver(self.database.pool, self.endpoint, delivery)
        except TimeoutError:
            return _Failure(f"no answer within {seconds:g} s")
        if refusal is None:
            return None
        return _Failure(refusal.error, refusal.status, seconds_to_wait(refusal.retry_after))
