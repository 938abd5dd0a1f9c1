"""Sending what is due, at least once. Every worker of a task queue takes a share."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx2

from latchwork.store import deliveries
from latchwork.store.database import Database
from latchwork.store.deliveries import Delivery
from latchwork.webhooks import formats
from latchwork.webhooks.config import LONGEST_DELAY, Endpoint
from latchwork.webhooks.content import without_content

POLL_SECONDS = 0.5
SENT_AT_ONCE = 10
GRACE_SECONDS = 10.0
"""How long after its timeout a delivery is taken for lost with its worker."""

_FORMATS = {"standard": formats.standard, "slack": formats.slack}
log = logging.getLogger(__name__)

# The HTTP library logs each address that it posts to, and a webhook's can be its secret.
_sending = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _sending.get())


@asynccontextmanager
async def delivering(
    database: Database, task_queue: str, endpoints: Sequence[Endpoint]
) -> AsyncIterator[None]:
    async with AsyncExitStack() as exits:
        # Each has its own, so that a receiver which hangs holds up no other.
        for endpoint in endpoints:
            http = await exits.enter_async_context(httpx2.AsyncClient(timeout=None))
            task = asyncio.create_task(Courier(database, task_queue, endpoint, http).run())
            exits.push_async_callback(asyncio.wait, [task])
            exits.callback(task.cancel)
        yield


@dataclass(frozen=True)
class Failure:
    error: str
    """Never the address or the reply, either of which may hold a secret."""
    asked_to_wait: int = 0


@dataclass(frozen=True)
class Courier:
    database: Database
    task_queue: str
    endpoint: Endpoint
    http: httpx2.AsyncClient

    async def run(self) -> None:
        _sending.set(True)
        while True:
            try:
                if await self._send_what_is_due():
                    continue
            except Exception as error:
                log.warning("Cannot work on webhook %s just now: %r", self.endpoint.name, error)
            await asyncio.sleep(POLL_SECONDS)

    async def _send_what_is_due(self) -> bool:
        lease = self.endpoint.table.timeout + GRACE_SECONDS
        due = await deliveries.claim(
            self.database.pool,
            self.task_queue,
            self.endpoint.name,
            seconds=lease,
            limit=SENT_AT_ONCE,
        )
        for outcome in await asyncio.gather(*map(self._send, due), return_exceptions=True):
            if outcome:
                raise outcome
        return bool(due)

    async def _send(self, delivery: Delivery) -> None:
        if (failure := await self._post(delivery)) is None:
            return await deliveries.arrived(self.database.pool, delivery)
        what = f"Webhook {self.endpoint.name} did not take {delivery.event} of {delivery.run}"
        ids = {"run_id": delivery.run}
        delays, retry_in = self.endpoint.table.retry_after, None
        if delivery.tries <= len(delays):
            retry_in = max(delays[delivery.tries - 1], min(failure.asked_to_wait, LONGEST_DELAY))
            log.warning("%s (%s). Trying again in %g s.", what, failure.error, retry_in, extra=ids)
        else:
            tries = delivery.tries
            log.error("%s (%s). Giving up after %d tries.", what, failure.error, tries, extra=ids)
        return await deliveries.failed(self.database.pool, delivery, failure.error, retry_in)

    async def _post(self, delivery: Delivery) -> Failure | None:
        endpoint, now = self.endpoint, datetime.now(UTC)
        sendable = await without_content(self.database.pool, delivery)
        body = json.dumps(_FORMATS[endpoint.table.format](sendable, endpoint.console))
        headers = {
            "content-type": "application/json",
            "user-agent": "latchwork",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if endpoint.signer:
            headers["webhook-signature"] = endpoint.signer.sign(delivery.id, now, body)
        try:
            async with (
                asyncio.timeout(endpoint.table.timeout),
                self.http.stream("POST", endpoint.url, content=body, headers=headers) as response,
            ):
                pass  # The status is the whole answer.
        except TimeoutError:
            return Failure(f"no answer within {endpoint.table.timeout:g} s")
        except httpx2.HTTPError as error:
            return Failure(type(error).__name__)
        if response.is_success:
            return None
        wait = response.headers.get("retry-after", "")[:9]
        return Failure(f"HTTP {response.status_code}", int(wait) if wait.isdecimal() else 0)
