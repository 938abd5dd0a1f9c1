"""Posts requests through the providers' SDKs.

Importing an SDK takes seconds, so each is imported only when a model needs it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any, Literal

import httpx2

from latchwork.gateway.model import Model

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

Sdk = Literal["openai", "anthropic"]

_CONNECT_TIMEOUT = 10
# The SDKs demand a key and a base URL, although each request brings its own.
_NO_KEY, _NO_URL = "none", "http://unused.invalid"
_DUMMIES = (_NO_KEY, f"Bearer {_NO_KEY}")
_KEY_HEADERS = {"authorization", "x-api-key"}
_PLAIN_HEADERS = {"accept", "content-type", "user-agent", "anthropic-version"}


def sdk_of(model: Model) -> Sdk:
    """Return the SDK that posts a model's requests. Only Messages needs one of its own.

    Args:
        model: The model.
    """
    return "anthropic" if model.api == "messages" else "openai"


class SdkClient:
    """One SDK client, which retries nothing. Building it blocks, so do that in a thread.

    It has no address and no credentials of its own, and keeps no cookies, so all accounts can share
    it. It uses the SDK's aiohttp transport, which costs less for each request than the default one.

    Args:
        sdk: Which SDK to use.
    """

    def __init__(self, sdk: Sdk) -> None:
        self._sdk: AsyncOpenAI | AsyncAnthropic
        self._stream_class: Any
        self._omit: Any
        options: dict[str, Any] = {"api_key": _NO_KEY, "base_url": _NO_URL, "max_retries": 0}
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
        if sdk == "openai":
            import openai

            http = openai.DefaultAioHttpClient(cookies=no_cookies)
            self._sdk = openai.AsyncOpenAI(http_client=http, **options)
            self._stream_class, self._omit = openai.AsyncStream[object], openai.omit
        else:
            import anthropic

            options["http_client"] = anthropic.DefaultAioHttpClient(cookies=no_cookies)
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
