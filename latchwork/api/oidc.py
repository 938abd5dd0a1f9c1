"""Bearer JWTs from the issuer in latchwork.toml's `[oidc]`, and the principal that each names."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote

import jwt
from pydantic import AfterValidator, BaseModel, Field

from latchwork.api.oidc_keys import KeySet, require_secure
from latchwork.config import read_table
from latchwork.store.principals import PERMISSION, Principal
from latchwork.text import clean, shorten

LEEWAY_SECONDS = 30

# Only those with a public key: with a shared secret, whoever can check a token can make one.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
Permissions = list[Annotated[str, Field(pattern=f"^{PERMISSION}$")]]
Text = Annotated[str, Field(min_length=1)]


class InvalidToken(Exception):
    pass


class Oidc(BaseModel, extra="forbid"):
    issuer: Annotated[str, AfterValidator(require_secure)]
    audience: Text
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    name_claim: Text = "sub"
    roles_claim: Text = "roles"
    roles: dict[str, Permissions] = {}
    """A role grants only what is written here, even one that the issuer calls `admin`."""
    everyone: Permissions = []


class Issuer:
    def __init__(self, config: Oidc) -> None:
        self.keys = KeySet(config.issuer)
        self._config = config

    async def principal(self, token: str) -> Principal:
        try:
            claims = await self._verified(clean(token))
            issued_at = datetime.fromtimestamp(float(claims["iat"]), UTC)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, OSError) as error:
            cause = shorten(str(error), 200).rstrip(".")
            raise InvalidToken(f"The token is not valid: {cause}.") from None
        granted = [self._config.roles.get(role, ()) for role in self._roles(claims)]
        permissions = frozenset(self._config.everyone).union(*granted)
        return Principal(self._name(claims), permissions, issued_at)

    async def _verified(self, token: str) -> dict[str, Any]:
        config, header = self._config, jwt.get_unverified_header(token)
        if header.get("alg") not in config.algorithms:
            raise ValueError(f"it must be signed with {' or '.join(config.algorithms)}")
        if (key := await self.keys.find(header.get("kid"))) is None:
            raise ValueError("the issuer does not publish the key that it names")
        return jwt.decode(
            token,
            jwt.PyJWK(key, key.get("alg") or header["alg"]),
            algorithms=config.algorithms,
            issuer=config.issuer,
            audience=config.audience,
            leeway=LEEWAY_SECONDS,
            options={"require": ["exp", "iat"]},
        )

    def _name(self, claims: dict[str, Any]) -> str:
        claim = self._config.name_claim
        if not (name := _claim(claims, claim)) or not isinstance(name, str):
            raise InvalidToken(f"The token has no {claim!r} claim to name its holder.")
        if claim == "email" and claims.get("email_verified") is not True:
            raise InvalidToken("The token's email address is not verified.")
        # Escaped, not dropped, so that two holders never come to share a name.
        if len(name := quote(name, "@+|", errors="surrogatepass").replace("~", "%7E")) > 200:
            raise InvalidToken(f"The token's {claim!r} claim is too long for a name.")
        return name

    def _roles(self, claims: dict[str, Any]) -> list[str]:
        match _claim(claims, self._config.roles_claim):
            case str(words):
                return words.split()
            case list(roles):
                return [role for role in roles if isinstance(role, str)]
        return []


def read_issuer() -> Issuer | None:
    config = read_table("oidc", Oidc | None, None)
    return Issuer(config) if config else None


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which can be a URL, or else by a path such as `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    outer, _, inner = name.partition(".")
    return claims[name] if name in claims else _claim(claims.get(outer), inner)
