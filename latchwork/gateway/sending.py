"""Makes one attempt at a model call or at an embedding."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import httpx2

from latchwork.decimals import read_json
from latchwork.gateway import embedding, hiding
from latchwork.gateway.access import Access, CloudChains, access_to
from latchwork.gateway.accounts import Account, CredentialsHook, find_account
from latchwork.gateway.apis import API_FORMATS
from latchwork.gateway.apis.reading import ReplyReader
from latchwork.gateway.catalogue import cost_of
from latchwork.gateway.clients import SdkClients
from latchwork.gateway.embedding import Embeddings
from latchwork.gateway.embedding_local import embed_locally
from latchwork.gateway.exchange import ModelError, OnText, Reply, Request, Tokens
from latchwork.gateway.failures import failure_from
from latchwork.gateway.model import Model, host_of
from latchwork.gateway.providers import provider_of
from latchwork.text import as_text, clean, shorten

_LONGEST_EXPLANATION = 800


class Gateway:
    """The connections to all providers. One gateway serves a whole worker, on one event loop.

    Args:
        credentials_hook: The application's hook that gives a tenant's own credentials, if any.
    """

    def __init__(self, credentials_hook: CredentialsHook | None = None) -> None:
        self._credentials_hook = credentials_hook
        self._chains = CloudChains()
        self._clients = SdkClients()

    async def prepare(self, model: Model) -> None:
        """Do a model's slow imports now, in a thread, so that they do not delay its first call.

        Args:
            model: The model, with its fallbacks.
        """
        for candidate in (model, *model.fallbacks):
            if candidate.has_provider:
                await asyncio.to_thread(cost_of, candidate, Tokens(1, 1))
                await self._clients.get(candidate)

    async def account(self, model: Model, tenant: str, region: str | None) -> Account:
        """Return the account for one attempt. This runs users' code, so hold no lock meanwhile.

        Args:
            model: The model that is about to be called.
            tenant: The run's tenant.
            region: The region that the run is kept in, if any.
        """
        return await find_account(self._credentials_hook, model, tenant, region)

    async def send(
        self,
        request: Request,
        body: bytes,
        on_text: OnText | None = None,
        account: Account | None = None,
    ) -> Reply:
        """Send a request once, and return the whole reply.

        Args:
            request: The request.
            body: The bytes from `gateway.render`.
            on_text: A function that is given the reply's text as it arrives.
            account: What `account` returned for the model. By default, the installation's.

        Raises:
            ModelError: The attempt failed, for whatever reason.
        """
        model = request.model
        if model.api == "scripted":
            raise ModelError("A scripted policy has no provider.", "permanent", may_have_cost=False)
        access = await access_to(account or Account(model), self._chains)
        api = API_FORMATS[model.api]
        with hiding.hiding_in_stream(access.key, on_text) as on_safe_text:
            reader = api.reader(request, on_safe_text)
            try:
                async with self._post(
                    access, api.path(model), body, api.headers(model)
                ) as response:
                    await _read(model, response, reader)
                return hiding.hide_in_reply(access.key, reader.reply())
            except Exception as error:
                has_files = any(message.attachments for message in request.messages)
                failure = failure_from(error, has_files=has_files, has_output=reader.has_output)
            failure.stop_reason = as_text(reader.stop_reason) if reader.stop_reason else None
            # This is outside `except` so that it is not chained to an error that quotes the key.
            raise self._failed(failure, access, reader.tokens)

    async def embed(
        self, model: Model, texts: Sequence[str], account: Account | None = None
    ) -> Embeddings:
        """Return a vector for each text. Of a long text, only the start is embedded.

        Args:
            model: An embedder from `resolve_embedder`.
            texts: Any number of texts. They are sent in batches, once each.
            account: What `account` returned for the model. By default, the installation's.

        Raises:
            ModelError: A batch failed, for whatever reason.
        """
        parts: list[Embeddings] = []
        if model.api == "local":
            for batch in embedding.batches(model, texts):
                vectors, count = await asyncio.to_thread(embed_locally, model, batch)
                parts.append(Embeddings(vectors, Tokens(count, 0)))
            return embedding.joined(parts)
        access = await access_to(account or Account(model), self._chains)
        try:
            for batch in embedding.batches(model, texts):
                body = embedding.render_batch(model, batch)
                async with self._post(access, "/embeddings", body, {}) as response:
                    parts.append(embedding.read_batch(await response.aread(), batch))
            return embedding.joined(parts)
        except Exception as error:
            failure = failure_from(error)
        failure.may_have_cost |= bool(parts)
        raise self._failed(failure, access, embedding.reported_tokens(parts))

    async def aclose(self) -> None:
        """Close all connections."""
        await self._clients.aclose()

    @asynccontextmanager
    async def _post(
        self, access: Access, path: str, body: bytes, headers: dict[str, str]
    ) -> AsyncIterator[httpx2.Response]:
        """Address and authenticate a request in its provider's way, and yield the response."""
        model, provider = access.model, provider_of(access.model)
        client = await self._clients.get(model, access.tenant)
        url = provider.request_url(model, access.url, path)
        with hiding.hiding_in_logs(access.key, *access.private):
            if access.credentials:
                headers = headers | provider.authorization(model, access.credentials, url, body)
            is_the_sdks_account = provider.takes_sdk_headers and not access.tenant
            headers = client.headers(headers, from_environment=is_the_sdks_account)
            async with client.post(url, body, headers, model.idle_timeout) as response:
                if "text/html" in response.headers.get("content-type", ""):
                    raise ModelError("answered with a web page. Check its base URL", "permanent")
                yield response

    def _failed(self, failure: ModelError, access: Access, tokens: Tokens | None) -> ModelError:
        """Return the error for the caller. It names the model and any remedy, and hides the key."""
        if failure.kind == "denied" and access.is_from_chain:
            self._chains.forget(access.model.provider)
        text = hiding.hide(access.key, f"{access.model.label} at {host_of(access.url)} {failure}")
        for part in access.private:
            text = text.replace(part, "[tenant's]")
        text = shorten(text, _LONGEST_EXPLANATION).rstrip(". \n") + "."
        return ModelError(
            clean(f"{text} {access.remedy}" if failure.kind == "denied" else text),
            failure.kind,
            retry_after=failure.retry_after,
            tokens=tokens,
            stop_reason=failure.stop_reason,
            may_have_cost=failure.may_have_cost,
        )


async def _read(model: Model, response: httpx2.Response, reader: ReplyReader) -> None:
    """Read a stream or a whole body, as the content type says. Some servers never stream."""
    if events := provider_of(model).events(response):
        await _read_events(events, reader)
    else:
        reader.take_body(read_json(await response.aread()))
    if not reader.complete:
        raise ModelError("ended its reply before it was complete")


async def _read_events(events: AsyncIterator[str], reader: ReplyReader) -> None:
    try:
        async for data in events:
            if data.strip() == "[DONE]":
                reader.take_done()
            elif data.strip():
                reader.take_event(read_json(data))
    except httpx2.TransportError:
        if not reader.complete:  # Otherwise the reply is whole, and paid for.
            raise
