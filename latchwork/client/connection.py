"""The HTTP layer under the client's methods: connecting, retrying, paging and encoding."""

import asyncio
import hashlib
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from opentelemetry import propagate
from pydantic import BaseModel

from latchwork.agents.budget import Budget
from latchwork.client import local
from latchwork.client.errors import ApiError, error_from, unreachable
from latchwork.decimals import has_long_number, write_json
from latchwork.settings import Settings
from latchwork.text import jsonable
from latchwork.views import Page

V = TypeVar("V", bound=BaseModel)
Ceilings = Budget | Mapping[str, Any]

POLL_SECONDS = 25
"""How long one request of `Client.wait` asks the API to hold back its answer."""

# A header cannot hold a control character other than a tab, and loses white space at its ends.
_SENDABLE_KEY = re.compile(rb"(?![ \t])[^\x00-\x08\x0a-\x1f\x7f]{0,255}(?<![ \t])")

RETRY_SECONDS = {429: 300, 503: 10}
"""How long to go on retrying, by status. A rate limit passes, but an outage should be reported."""


async def send_with_retries(send: Callable[[], Awaitable[httpx2.Response]]) -> httpx2.Response:
    """Send a request, and repeat it while the API answers with `Retry-After` and that is safe.

    Args:
        send: Sends the request once.

    Returns:
        The last response, which may still be a failure.
    """
    began = time.monotonic()
    while True:
        response = await send()
        retry_after = response.headers.get("retry-after", "")
        if not (retry_after.isdecimal() and _is_safe_to_repeat(response)):
            return response
        if time.monotonic() - began + float(retry_after) > RETRY_SECONDS[response.status_code]:
            return response
        await response.aclose()
        # The jitter keeps clients that were refused together from coming back together.
        await asyncio.sleep(float(retry_after) + random.uniform(0.05, 1))


def _is_safe_to_repeat(response: httpx2.Response) -> bool:
    """Return whether a retry is harmless. A 429 means that nothing was done, but a 503 may not."""
    request = response.request
    is_idempotent = request.method == "GET" or "idempotency-key" in request.headers
    return response.status_code == 429 or (response.status_code == 503 and is_idempotent)


async def _continue_trace(request: httpx2.Request) -> None:
    propagate.inject(request.headers)


class ApiConnection:
    """A pool of connections to one API, as one principal.

    Args:
        url: The API's address. The default is `LATCHWORK_URL`, or else the local `latchwork dev`.
        key: An API key or a JWT. The default is `LATCHWORK_API_KEY`, or else the key of the local
            `latchwork dev` if the address was found that way.
        tenant: The tenant to act in, if it is not the key's own. That needs the permission
            `latchwork:tenants`. The default is `LATCHWORK_TENANT`.
        transport: Replaces the network, as in a test.

    Raises:
        ApiError: No address is known, or the key has characters that no key can have.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        settings = Settings()
        key = (key or settings.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ApiError(None, "The API key holds characters that no key has. Copy it afresh.")
        if not (url := url or settings.url):
            if not (running := local.find()):
                remedy = "Start `latchwork dev APP`, pass the API's address, or set LATCHWORK_URL."
                raise ApiError(None, f"Nothing is running on {local.home()}. {remedy}")
            url, key = running.url, key or running.key
            # The default transport obeys HTTP_PROXY, which would send this key to the proxy.
            transport = transport or httpx2.AsyncHTTPTransport()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        if (tenant := settings.tenant if tenant is None else tenant) is not None:
            headers["Latchwork-Tenant"] = quote(tenant, errors="replace")
        self.http = httpx2.AsyncClient(
            base_url=url,
            headers=headers,
            transport=transport,
            event_hooks={"request": [_continue_trace]},
            timeout=POLL_SECONDS + 10,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections. Leaving the client's `with` block does this too."""
        await self.http.aclose()

    async def _pages(self, kind: type[Page[V]], path: str, **query: Any) -> AsyncIterator[V]:
        """Yield the items of a list, and fetch each page when it is needed."""
        while True:
            page = await self._request(kind, "GET", path, params=given(**query))
            for item in page.items:
                yield item
            if page.next is None:
                return
            query["cursor"] = page.next

    async def _list(self, kind: type[Page[V]], path: str, **query: Any) -> list[V]:
        return [item async for item in self._pages(kind, path, **query)]

    async def _post(self, kind: type[V], path: str, **body: Any) -> V:
        return await self._request(kind, "POST", path, json=jsonable(given(**body)))

    async def _request(self, kind: type[V], method: str, path: str, **options: Any) -> V:
        return kind.model_validate_json((await self._send(method, path, **options)).content)

    async def _send(
        self, method: str, path: str, key: str | None = None, **options: Any
    ) -> httpx2.Response:
        """Send a request, with `key` as its idempotency key. Raise `ApiError` if it fails."""
        headers = options["headers"] = {} if key is None else {"Idempotency-Key": _key_header(key)}
        if has_long_number(options.get("json")):  # A command may pass on a number as it was typed.
            options["content"] = write_json(options.pop("json"))
            headers["Content-Type"] = b"application/json"
        try:
            response = await send_with_retries(lambda: self.http.request(method, path, **options))
        except httpx2.TransportError as error:
            raise unreachable(self.http.base_url, error) from None
        media_type = response.headers.get("content-type", "")
        if not response.is_success or (response.content and "json" not in media_type):
            raise error_from(response)
        return response


def _key_header(key: str) -> bytes:
    """Encode an idempotency key in UTF-8, as curl does, or as a digest if no header can hold it."""
    sent = key.encode(errors="surrogatepass")
    return sent if _SENDABLE_KEY.fullmatch(sent) else hashlib.sha256(sent).hexdigest().encode()


def path_of(collection: str, name: str, *rest: str) -> str:
    """Return the path of one item of the API, such as `/v1/runs/ID/steps`.

    Args:
        collection: The kind of item, such as "runs".
        name: The item's id or name, which is escaped.
        *rest: Further segments, which are not escaped.
    """
    # Dots are escaped too, or the name `..` would be read as a step up the path.
    return "/".join(("/v1", collection, quote(name, safe="").replace(".", "%2E"), *rest))


def given(**values: Any) -> dict[str, Any]:
    """Return the values that are not None, so that the API applies its defaults for the rest.

    Args:
        **values: The fields of a query or a body.
    """
    return {name: value for name, value in values.items() if value is not None}


def stated(budget: Ceilings | None) -> Mapping[str, Any] | None:
    """Return only the ceilings that the caller wrote, so that the others stay as they are.

    Args:
        budget: A `Budget`, a dict of its fields, or None.
    """
    return budget.model_dump(exclude_unset=True) if isinstance(budget, Budget) else budget
