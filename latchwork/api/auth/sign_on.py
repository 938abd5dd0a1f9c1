"""Single sign-on to the console: OpenID Connect's authorization code flow, with PKCE.

The browser is sent to the issuer, and comes back with a code. Authlib exchanges that code for an ID
token and checks it. The token's claims then become a principal exactly as a bearer JWT's do. No
token is kept, and no refresh token is asked for.
"""

import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth, StarletteOAuth2App
from fastapi import HTTPException
from joserfc.errors import JoseError
from pydantic import AnyHttpUrl

from latchwork.api.auth.oidc import LEEWAY_SECONDS, InvalidToken, Issuer
from latchwork.api.auth.oidc_keys import (
    FETCH_SECONDS,
    FRESH_SECONDS,
    discovery_url,
    is_loopback,
    require_secure,
)
from latchwork.config import ConfigError
from latchwork.store.auth.principals import Principal
from latchwork.text import clean, shorten

_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")

log = logging.getLogger(__name__)


class SignOn:
    """The console as a client of the issuer.

    Args:
        issuer: The issuer. Its configuration must have an `[oidc.console]` table.
        public_url: The address at which browsers reach the API.

    Raises:
        ConfigError: There is no public address, or the client's secret is not set.
    """

    def __init__(self, issuer: Issuer, public_url: AnyHttpUrl | None) -> None:
        assert issuer.config.console
        self._issuer, self._table = issuer, issuer.config.console
        if public_url is None:
            raise ConfigError(
                "[oidc.console] needs `public_url`, the address to which the identity provider "
                "sends browsers back. Add it to latchwork.toml, above the first table."
            )
        variable = self._table.client_secret_env
        self._secret = os.environ.get(variable, "").strip() if variable else None
        if self._secret == "":
            raise ConfigError(f"oidc.console.client_secret_env names {variable}, which is not set.")
        self._redirect_uri = f"{str(public_url).rstrip('/')}/console/sign-on-callback"
        self._discovered: StarletteOAuth2App | None = None
        self._discovered_at = -math.inf
        self.session_lifetime = self._table.session_lifetime

    async def begin(self, *, asks_again: bool) -> tuple[str, dict[str, str]]:
        """Return where to send a browser, and the secrets that it must bring back to `finish`.

        Args:
            asks_again: Whether the issuer should ask who is there even if it has a session.

        Raises:
            HTTPException: 503, if the issuer cannot be used.
        """
        with _explaining():
            client = await self._client()
            options = {"prompt": "login"} if asks_again else {}
            secrets = await client.create_authorization_url(self._redirect_uri, **options)
        return secrets.pop("url"), secrets

    async def finish(
        self, answer: Mapping[str, str], secrets: Mapping[str, str]
    ) -> tuple[Principal, str]:
        """Return who has signed in, and a sentence on why their roles may grant too little.

        Args:
            answer: The query with which the issuer sent the browser back.
            secrets: What `begin` returned for that browser and for the answer's `state`.

        Raises:
            InvalidToken: The issuer refused the sign-in, or its token is not acceptable.
            HTTPException: 503, if the issuer cannot be used.
        """
        if not answer.get("code"):
            raise _refusal(answer.get("error", "it sent no code"), answer.get("error_description"))
        with _explaining():
            client = await self._client()
            token = await client.fetch_access_token(
                self._redirect_uri, code=answer["code"], code_verifier=secrets["code_verifier"]
            )
            signed = await client.parse_id_token(token, secrets["nonce"], leeway=LEEWAY_SECONDS)
            if signed is None:
                raise InvalidToken("The identity provider sent no ID token.")
            claims: dict[str, Any] = dict(signed)
            # Many issuers leave all but the subject out of an ID token, and give it when asked.
            if self._issuer.lacks_claims(claims) and "userinfo_endpoint" in client.server_metadata:
                require_secure(client.server_metadata["userinfo_endpoint"])
                # Authlib checks that the answer is about the subject of the token's `userinfo`.
                token["userinfo"] = signed
                claims = {**await client.userinfo(token=token), **claims}
        return self._issuer.holder(claims)

    async def _client(self) -> StarletteOAuth2App:
        """Return Authlib's client. It never refreshes what it discovers, so it is replaced."""
        if self._discovered and time.monotonic() - self._discovered_at < FRESH_SECONDS:
            return self._discovered
        config = self._issuer.config
        client: StarletteOAuth2App = OAuth().register(
            "issuer",
            issuer=config.issuer,
            server_metadata_url=discovery_url(config.issuer),
            client_id=self._table.client_id,
            client_secret=self._secret,
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *self._table.scopes])),
                "code_challenge_method": "S256",
                "timeout": FETCH_SECONDS,
                "trust_env": not is_loopback(config.issuer),
            },
        )
        try:
            metadata = await client.load_server_metadata()
        except AuthlibBaseError as error:  # This is our configuration's fault, not a refusal.
            raise ValueError(error.description) from error
        metadata["jwks_uri"] = config.jwks_uri or metadata.get("jwks_uri")
        metadata["id_token_signing_alg_values_supported"] = config.algorithms
        for name in _ENDPOINTS:
            require_secure(metadata.get(name) or "")
        methods = metadata.get("token_endpoint_auth_methods_supported")
        if self._secret and methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        self._discovered, self._discovered_at = client, time.monotonic()
        return client


@contextmanager
def _explaining() -> Iterator[None]:
    """Turn whatever goes wrong with the issuer into a response for the person who is signing in."""
    try:
        yield
    except AuthlibBaseError as error:
        raise _refusal(error.error, error.description) from None
    except (httpx2.HTTPError, JoseError, ValueError, TypeError, AttributeError) as error:
        log.warning("Single sign-on failed: %r. Check `issuer` under [oidc].", error)
        detail = "The identity provider cannot be used just now. The server's log has the cause."
        raise HTTPException(503, detail) from None


def _refusal(error: object, description: object) -> InvalidToken:
    cause = f"{description} ({error})" if description else str(error)
    return InvalidToken(f"Single sign-on did not succeed: {shorten(clean(cause), 300)}.")
