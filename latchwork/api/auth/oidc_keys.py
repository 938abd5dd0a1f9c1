"""Fetches and caches the public keys of a token issuer.

PyJWT's client parses the keys, caches them and lets them expire. Its own lookup would make every
request wait for a slow issuer, and would fail as soon as the issuer does. So requests only read its
cache, and this module refreshes that cache on a thread.
"""

import asyncio
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
from fastapi import HTTPException

FRESH_SECONDS = 300
"""Keys older than this are fetched again in the background, and are still used meanwhile."""
USABLE_SECONDS = 3600
"""Keys older than this are not used, since the issuer may have withdrawn them."""
PAUSE_SECONDS = 10
"""The least time between fetches, however many tokens name a key that is not known."""
FETCH_SECONDS = 5

log = logging.getLogger(__name__)


def require_secure(url: str) -> str:
    """Return a URL, after checking that keys could not be altered on their way from it.

    Args:
        url: The address of an issuer or of its keys.

    Raises:
        ValueError: It is neither HTTPS nor on this machine.
    """
    if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
        raise ValueError("keys are fetched only from an https:// address, or from this machine")
    return url


class IssuerKeys(jwt.PyJWKClient):
    """The keys with which one issuer signs its tokens.

    Args:
        issuer: The issuer's address, as in its tokens.
        jwks_uri: Where its keys are. With None, its discovery document is asked.
    """

    def __init__(self, issuer: str, jwks_uri: str | None) -> None:
        super().__init__(issuer, lifespan=USABLE_SECONDS)
        self._issuer, self._jwks_uri = issuer, jwks_uri
        self._tried_at, self._has_failed = -math.inf, False
        self._thread = ThreadPoolExecutor(1, "latchwork-oidc")
        self._refreshing: Future[None] | None = None

    async def find(self, key_id: str | None) -> jwt.PyJWK | None:
        """Return a signing key, or None if the issuer does not publish it.

        Args:
            key_id: The token's `kid`. A token needs none if the issuer has only one key.

        Raises:
            HTTPException: 503, if the key is not cached and the issuer cannot be asked.
        """
        key = self._cached(key_id)
        interval = FRESH_SECONDS if key and not self._has_failed else PAUSE_SECONDS
        is_due = time.monotonic() - self._tried_at >= interval
        if not self._refreshing or (is_due and self._refreshing.done()):
            self._refreshing = self._thread.submit(self._refresh)
        if key:
            return key
        waited = [asyncio.wrap_future(self._refreshing)]
        _, unfinished = await asyncio.wait(waited, timeout=FETCH_SECONDS)
        if not (key := self._cached(key_id)) and (unfinished or self._has_failed):
            detail = "The issuer's keys cannot be fetched. The server's log has the cause."
            raise HTTPException(503, detail, {"Retry-After": str(PAUSE_SECONDS)})
        return key

    def fetch_data(self) -> Any:
        """Download the key set. This replaces PyJWT's method, which does not do OIDC discovery."""
        if self._jwks_uri:
            return _get(self._jwks_uri)
        found = _get(discovery_url(self._issuer))
        if found.get("issuer") != self._issuer:
            raise ValueError(f"it calls itself {found.get('issuer')!r}, and `issuer` must match")
        return _get(found.get("jwks_uri") or "")

    def _cached(self, key_id: str | None) -> jwt.PyJWK | None:
        cached = self.jwk_set_cache and self.jwk_set_cache.get()
        keys = [key for key in cached or () if key.public_key_use in ("sig", None)]
        if key_id is None:
            return keys[0] if len(keys) == 1 else None
        return self.match_kid(keys, key_id)

    def _refresh(self) -> None:
        try:
            self.get_jwk_set(refresh=True)
            self._has_failed = False
        except Exception as error:  # An issuer can send anything, and nobody awaits this thread.
            problem = "Cannot fetch the keys of %s: %r. Check `issuer` and `jwks_uri` under [oidc]."
            log.warning(problem, self._issuer, error)
            self._has_failed = True
        self._tried_at = time.monotonic()


def _get(url: str) -> Any:
    # Plain HTTP is allowed only within this machine, so it must not go through a proxy.
    response = httpx2.get(
        require_secure(url), timeout=FETCH_SECONDS, trust_env=not is_loopback(url)
    )
    return response.raise_for_status().json()


def discovery_url(issuer: str) -> str:
    """Return the address of the document in which an issuer lists its endpoints.

    Args:
        issuer: The issuer's address, as in its tokens.
    """
    return f"{issuer.rstrip('/')}/.well-known/openid-configuration"


def is_loopback(url: str) -> bool:
    """Return whether a URL is on this machine.

    Args:
        url: The URL.
    """
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
