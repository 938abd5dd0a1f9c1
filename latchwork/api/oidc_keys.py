"""An issuer's public keys: found by discovery, cached, and fetched no more often than is useful."""

import asyncio
import logging
import math
import time
from typing import Any
from urllib.parse import urlsplit

import httpx2
from fastapi import HTTPException
from pydantic import BaseModel

FRESH_SECONDS = 300
"""Older keys are fetched again behind the request that finds them so."""
USABLE_SECONDS = 3600
"""Older keys are not used, since the issuer may have withdrawn them."""
PAUSE_SECONDS = 10
"""Between fetches, however many tokens name a key that is not known."""
FETCH_SECONDS = 5

Jwk = dict[str, Any]
log = logging.getLogger(__name__)


class _Discovery(BaseModel):
    issuer: str
    jwks_uri: str


class _Published(BaseModel):
    keys: list[Jwk]


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def require_secure(url: str) -> str:
    if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
        raise ValueError("keys are fetched only from an https:// address, or from this machine")
    return url


class KeySet:
    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: list[Jwk] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: str | None) -> Jwk | None:
        if self._age > FRESH_SECONDS or not self._named(key_id):
            self._fetch_soon()
        if self._fetching and (self._age > USABLE_SECONDS or not self._named(key_id)):
            await asyncio.shield(self._fetching)
        # After a failed fetch, a key that is not known here may still be a good one.
        failed = self._tried_at > self._fetched_at
        if self._age > USABLE_SECONDS or (failed and not self._named(key_id)):
            detail = "The issuer's keys cannot be fetched. The server's log has the cause."
            raise HTTPException(503, detail, {"Retry-After": str(PAUSE_SECONDS)})
        return self._named(key_id)

    async def aclose(self) -> None:
        if fetching := self._fetching:
            self._fetching = None
            fetching.cancel()
            await asyncio.gather(fetching, return_exceptions=True)

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _named(self, key_id: str | None) -> Jwk | None:
        """A token need not name its key if the issuer has only one."""
        found = [key for key in self._keys if key_id in (None, key.get("kid"))]
        return found[0] if found and (key_id or len(found) == 1) else None

    def _fetch_soon(self) -> None:
        idle = self._fetching is None or self._fetching.done()
        if idle and time.monotonic() - self._tried_at >= PAUSE_SECONDS:
            self._fetching = asyncio.create_task(self._fetch())

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                published = await self._download()
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            log.warning("Cannot fetch the keys of %s: %r", self._issuer, error)
            self._tried_at = time.monotonic()
        else:
            self._keys = [key for key in published.keys if key.get("use", "sig") == "sig"]
            self._fetched_at = self._tried_at = time.monotonic()

    async def _download(self) -> _Published:
        # Making a client reads the machine's certificates, which would hold up the loop.
        client = await asyncio.to_thread(
            httpx2.AsyncClient, trust_env=not is_loopback(self._issuer)
        )

        async def get(url: str) -> bytes:
            return (await client.get(require_secure(url))).raise_for_status().content

        async with client:
            document = await get(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
            found = _Discovery.model_validate_json(document)
            if found.issuer != self._issuer:
                raise ValueError(f"it calls itself {found.issuer!r}, and `issuer` must match that")
            return _Published.model_validate_json(await get(found.jwks_uri))
