"""Posts requests through the providers' SDKs.

Importing an SDK takes seconds, so each is imported only when a model needs it.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal

import httpx2

from latchwork.gateway.model import Model

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

Sdk = Literal["openai", "anthropic"]

_CONNECT_TIMEOUT = 10
# A worker's slots limit its calls. The SDKs' own limit would add a queue that nobody can see.
# None would not lift the limit: aiohttp would then use its default of 100.
_LIMITS = httpx2.Limits(max_connections=1_000_000)
# The SDKs demand a key and a base URL, although each request brings its own.
_NO_KEY, _NO_URL = "none", "http://unused.invalid"
_DUMMIES = (_NO_KEY, f"Bearer {_NO_KEY}")
_KEY_HEADERS = {"authorization", "x-api-key"}
_PLAIN_HEADERS = {"accept", "content-type", "user-agent", "anthropic-version"}


class SdkClient:
    """One SDK client, which retries nothing. Building it blocks, so do that in a thread.

    It has no address and no credentials of its own, so it holds no secret between requests. It uses
    the SDK's aiohttp transport, which costs less for each request than the default one.

    Args:
        sdk: Which SDK to use.
        tls: The context that checks servers' certificates.
    """

    def __init__(self, sdk: Sdk, tls: ssl.SSLContext) -> None:
        self._sdk: AsyncOpenAI | AsyncAnthropic
        self._stream_class: Any
        self._omit: Any
        options: dict[str, Any] = {"api_key": _NO_KEY, "base_url": _NO_URL, "max_retries": 0}
        if sdk == "openai":
            import openai

            http = openai.DefaultAioHttpClient(verify=tls, limits=_LIMITS)
            self._sdk = openai.AsyncOpenAI(http_client=http, **options)
            self._stream_class, self._omit = openai.AsyncStream[object], openai.omit
        else:
            import anthropic

            options["http_client"] = anthropic.DefaultAioHttpClient(verify=tls, limits=_LIMITS)
            self._sdk = anthropic.AsyncAnthropic(open_telemetry=False, **options)
            self._stream_class, self._omit = anthropic.AsyncStream[object], anthropic.omit

    def headers(self, own: dict[str, str], *, from_environment: bool) -> dict[str, Any]:
        """Return the headers to pass to `post`.

        Args:
            own: The API's headers and the credentials.
            from_environment: Whether to keep the headers that the SDK reads from its variables,
                such as the installation's organization.
        """
        own = {name.lower(): value for name, value in own.items()}
        defaults = {name.lower(): value for name, value in self._sdk.default_headers.items()}
        if not from_environment:
            return dict.fromkeys(defaults.keys() - _PLAIN_HEADERS | _KEY_HEADERS, self._omit) | own
        if own.keys() & _KEY_HEADERS:
            own = dict.fromkeys(_KEY_HEADERS, self._omit) | own
        # As in the SDKs themselves, a custom header from the environment wins over the key.
        custom = {name for name in _KEY_HEADERS & defaults.keys() if defaults[name] not in _DUMMIES}
        return {name: value for name, value in own.items() if name not in custom}

    @asynccontextmanager
    async def post(
        self, url: str, body: bytes, headers: dict[str, Any], idle_timeout: float
    ) -> AsyncIterator[httpx2.Response]:
        """Send exactly these bytes, and yield the response with its body still to be read.

        This avoids the SDKs' typed methods, which would rebuild the body. It also avoids their
        streams, which hide how a stream ended and any usage that comes with an error.

        Args:
            url: The whole URL.
            body: The JSON body.
            headers: What `headers` returned.
            idle_timeout: How many seconds the server may be silent.
        """
        timeout = httpx2.Timeout(idle_timeout, connect=_CONNECT_TIMEOUT)
        # A redirect could take the request, and its key, out of the run's region.
        options: Any = {"headers": headers, "timeout": timeout, "follow_redirects": False}
        # aiohttp itself would wait for ever on a server that does not read the request.
        async with asyncio.timeout(_CONNECT_TIMEOUT + idle_timeout):
            stream = await self._sdk.post(
                url,
                cast_to=object,
                content=body,
                options=options,
                stream=True,
                stream_cls=self._stream_class,
            )
        response: httpx2.Response = stream.response
        # The stream and the response are each in a reference cycle that holds the request's body.
        # Both cycles are broken here, or hundreds of whole conversations would stay in memory until
        # the garbage collector ran.
        vars(stream).clear()
        try:
            async with aclosing(response):
                yield response
        finally:
            response.stream = httpx2.ByteStream(b"")

    async def aclose(self) -> None:
        """Close the client's connections."""
        await self._sdk.close()


class SdkClients:
    """The SDK clients of one gateway, each built when it is first needed.

    A tenant that has its own account gets its own clients, since a client keeps the cookies that
    servers set.
    """

    def __init__(self) -> None:
        self._clients: dict[tuple[Sdk, str | None], SdkClient] = {}
        self._building = asyncio.Lock()
        self._tls: ssl.SSLContext | None = None

    async def get(self, model: Model, tenant: str | None = None) -> SdkClient:
        """Return the client that posts a model's requests. Only Messages needs an SDK of its own.

        Args:
            model: The model.
            tenant: The tenant whose own account is used, or None for the installation's.
        """
        sdk: Sdk = "anthropic" if model.api == "messages" else "openai"
        if (key := (sdk, tenant)) not in self._clients:
            async with self._building:
                if key not in self._clients:
                    # The trusted certificates are most of a client's memory, so all share them.
                    self._tls = self._tls or await asyncio.to_thread(httpx2.create_ssl_context)
                    self._clients[key] = await asyncio.to_thread(SdkClient, sdk, self._tls)
        return self._clients[key]

    async def aclose(self) -> None:
        """Close all the clients' connections."""
        while self._clients:
            await self._clients.popitem()[1].aclose()
