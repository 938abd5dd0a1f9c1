"""Sends webhook events, each at least once. Every worker of a task queue takes a share.

A worker *claims* a delivery for a limited time before it posts it. If the worker dies, the claim
runs out and another worker sends it. The receiver's answer decides what happens next:

- 2xx: The event has arrived.
- 429: All of the receiver's events wait, on every worker. This does not count as a try.
- 410: The same, until an operator resumes the webhook or gives it another address.
- Anything else, or no answer: This counts as a try, and only this event waits for its retry.

A worker has two loops, however many receivers there are: one for the webhooks of latchwork.toml,
and one for all tenants' endpoints. Each request is a task of its own, so no loop waits for one.
"""

import asyncio
import json
import logging
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

import httpx2
from standardwebhooks import Webhook

from latchwork.gateway.retries import parse_retry_after
from latchwork.store.db.database import Database
from latchwork.store.errors import Invalid
from latchwork.store.runs import deliveries
from latchwork.store.runs.deliveries import NO_QUEUE, Delivery, Receiver
from latchwork.text import digest
from latchwork.webhooks import addresses, formats
from latchwork.webhooks.config import LONGEST_DELAY, Endpoint, WebhookTable
from latchwork.webhooks.content import without_content

POLL_SECONDS = 0.5
SENT_AT_ONCE = 10
SLOW_SECONDS = 1.0
"""A request that takes longer stops counting towards `SENT_AT_ONCE`, so that it delays no other."""
MOST_OPEN = 100
"""The most requests to one receiver that a worker has open, including the slow ones."""
MOST_OPEN_PER_ENDPOINT = 10
"""The same for a tenant's endpoint."""
CROWDED = 250
"""With this many requests open to endpoints, only a tenant that has none open gets another. Twice
as many are never exceeded, so that receivers which hang cannot use up a worker's sockets."""
GRACE_SECONDS = 10.0
"""How much longer than the webhook's timeout a claim lasts."""
DEFAULT_PAUSE_SECONDS = 5.0
"""The pause after a 429 whose `Retry-After` is missing, unreadable or not in the future."""
SHORTEST_PAUSE_SECONDS = 1.0
"""A 429 uses up no try, so shorter pauses would let a receiver keep a worker busy."""

# Every tenant's endpoint has the default format, timeout and retries.
_DEFAULTS = WebhookTable(events=())
_FORMATS = {"standard": formats.standard, "slack": formats.slack}
log = logging.getLogger(__name__)

# The HTTP library logs each address that it posts to, and a webhook's address can be a secret. This
# filter silences the library in the tasks that send webhooks, and nowhere else.
_sending = ContextVar("sending", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _sending.get())


@asynccontextmanager
async def delivering(
    database: Database, task_queue: str, endpoints: Sequence[Endpoint], console: str
) -> AsyncIterator[None]:
    """Send events in the background while the block runs.

    Args:
        database: The database.
        task_queue: The application's queue.
        endpoints: The webhooks of latchwork.toml. Each gets its own connections.
        console: The console's public URL, for tenants' events. It can be empty.
    """
    limits = httpx2.Limits(max_connections=MOST_OPEN)
    async with AsyncExitStack() as exits:
        declared: list[_Sender] = []
        for endpoint in endpoints:
            http = await exits.enter_async_context(httpx2.AsyncClient(timeout=None, limits=limits))
            receiver = Receiver(task_queue, endpoint.name, digest(endpoint.url))
            declared.append(_Sender(database, receiver, endpoint, partial(_post_with, http)))

        async def declared_senders() -> list[_Sender]:
            return declared

        tenants_senders = partial(_tenants_senders, database, console, httpx2.create_ssl_context())
        for senders in (declared_senders, tenants_senders):
            task = asyncio.create_task(_send(senders))
            exits.push_async_callback(asyncio.wait, [task])
            exits.callback(task.cancel)
        yield


async def _post_with(
    http: httpx2.AsyncClient, url: str, body: str, headers: dict[str, str]
) -> httpx2.Response:
    # Only the status and the headers matter, so the body is not read.
    async with http.stream("POST", url, content=body, headers=headers) as response:
        return response


async def _tenants_senders(
    database: Database, console: str, tls: ssl.SSLContext
) -> list["_Sender"]:
    """Return a sender for each endpoint that has events due, as the endpoint is set up just now."""
    return [
        _Sender(
            database,
            Receiver(NO_QUEUE, due.id, due.address),
            Endpoint(due.id, _DEFAULTS, console, due.url, [Webhook(it) for it in due.secrets]),
            partial(addresses.post, allow_private=due.allow_private, tls=tls),
            due.tenant,
        )
        for due in await deliveries.due_endpoints(database.pool)
    ]


async def _send(senders: Callable[[], Awaitable[list["_Sender"]]]) -> None:
    """Claim and send deliveries until cancelled, with as many open as the limits allow."""
    _sending.set(True)
    requests, finished = OpenRequests(), asyncio.Event()

    async def deliver(sender: _Sender, delivery: Delivery, began: float) -> None:
        await sender.deliver(delivery)
        requests.end(sender.endpoint.name, sender.tenant, began)
        finished.set()

    async with asyncio.TaskGroup() as tasks:
        while True:
            finished.clear()
            try:
                for sender in await senders():
                    room = requests.room(sender.endpoint.name, sender.tenant)
                    for delivery in await sender.claim(room) if room > 0 else ():
                        began = requests.begin(sender.endpoint.name, sender.tenant)
                        tasks.create_task(deliver(sender, delivery, began))
            except Exception as error:
                log.warning("Cannot read the events of tenants' endpoints: %r", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await finished.wait()


class OpenRequests:
    """Counts the requests that one loop has open, and says how many more a receiver may get."""

    def __init__(self) -> None:
        self._began: dict[str, list[float]] = {}
        self._by_tenant: Counter[str | None] = Counter()

    def room(self, webhook: str, tenant: str | None) -> int:
        """Return how many more requests may be opened to a webhook now.

        Args:
            webhook: Its name.
            tenant: The tenant whose endpoint it is, or None for one of latchwork.toml.
        """
        began = self._began.get(webhook, [])
        room = SENT_AT_ONCE - sum(time.monotonic() - at < SLOW_SECONDS for at in began)
        if tenant is None:
            return min(room, MOST_OPEN - len(began))
        if (total := self._by_tenant.total()) >= CROWDED:
            return int(total < 2 * CROWDED and not self._by_tenant[tenant])
        return min(room, MOST_OPEN_PER_ENDPOINT - len(began))

    def begin(self, webhook: str, tenant: str | None) -> float:
        """Count a request as open, and return the time to pass to `end`.

        Args:
            webhook: As for `room`.
            tenant: As for `room`.
        """
        self._began.setdefault(webhook, []).append(now := time.monotonic())
        self._by_tenant[tenant] += 1
        return now

    def end(self, webhook: str, tenant: str | None, began: float) -> None:
        """Count a request as finished.

        Args:
            webhook: As for `room`.
            tenant: As for `room`.
            began: What `begin` returned.
        """
        self._began[webhook].remove(began)
        if not self._began[webhook]:
            del self._began[webhook]
        self._by_tenant -= Counter([tenant])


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
    """Sends one webhook's events."""

    database: Database
    receiver: Receiver
    endpoint: Endpoint
    post: Callable[[str, str, dict[str, str]], Awaitable[httpx2.Response]]
    """Takes the URL, the body and the headers."""
    tenant: str | None = None
    """The tenant whose endpoint this is, or None for a webhook of latchwork.toml."""

    async def claim(self, limit: int) -> list[Delivery]:
        """Claim up to `limit` of the deliveries that are due."""
        pool, lease = self.database.pool, self.endpoint.table.timeout + GRACE_SECONDS
        try:
            return await deliveries.claim(pool, self.receiver, seconds=lease, limit=limit)
        except Exception as error:
            log.warning("Cannot read the events of webhook %s: %r", self.endpoint.name, error)
            return []

    async def deliver(self, delivery: Delivery) -> None:
        """Make one try at a claimed delivery, and record how it went."""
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

        def report(level: int, outcome: str) -> None:
            # A tenant's receiver is for that tenant to mend, so it must not alarm the operator.
            level = logging.INFO if self.tenant else level
            log.log(level, "%s %s", what, outcome, extra={"run_id": delivery.run})

        if failure.status == HTTPStatus.GONE:
            command = f"latchwork {'endpoints' if self.tenant else 'webhooks'} resume {name}"
            remedy = f"Change its address, or run `{command}`."
            report(logging.ERROR, f"It is stopped, and its events are kept. {remedy}")
            await deliveries.pause(pool, self.receiver, delivery, failure.error, None)
        elif failure.status == HTTPStatus.TOO_MANY_REQUESTS:
            wait = max(failure.asked_to_wait or DEFAULT_PAUSE_SECONDS, SHORTEST_PAUSE_SECONDS)
            report(logging.INFO, f"Pausing it for {wait:g} s.")
            await deliveries.pause(pool, self.receiver, delivery, failure.error, wait)
        elif delivery.tries <= len(delays):
            wait = max(delays[delivery.tries - 1], failure.asked_to_wait)
            report(logging.WARNING, f"Trying again in {wait:g} s.")
            await deliveries.failed(pool, delivery, failure.error, wait)
        else:
            report(logging.ERROR, f"Giving up after {delivery.tries} tries.")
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
            async with asyncio.timeout(endpoint.table.timeout):
                response = await self.post(endpoint.url, body, headers)
        except Invalid:
            return _Failure("the host is unknown or not allowed")
        except TimeoutError:
            return _Failure(f"no answer within {endpoint.table.timeout:g} s")
        except (httpx2.HTTPError, OSError) as error:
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
