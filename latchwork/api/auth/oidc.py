"""Checks a bearer JWT against the `[oidc]` table of latchwork.toml, and maps it to a principal."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import quote

import jwt
from fastapi import HTTPException
from pydantic import AfterValidator, BaseModel, Field

from latchwork.api.auth.oidc_keys import IssuerKeys, require_secure
from latchwork.names import DEFAULT_TENANT
from latchwork.store.auth.principals import PERMISSION, Principal
from latchwork.text import clean, shorten

LEEWAY_SECONDS = 30
SCOPE_CLAIMS = ("scope", "scp")
"""The claims whose text is split at spaces, as OAuth writes scopes.

Other claims are not split, because a role's name can contain a space.
"""

# Only public-key algorithms are allowed. With a shared secret, whoever can check a token can also
# make one.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
Permissions = list[Annotated[str, Field(pattern=f"^{PERMISSION}$")]]
NonEmptyText = Annotated[str, Field(min_length=1)]
SecureUrl = Annotated[str, AfterValidator(require_secure)]


def _require_online(scope: str) -> str:
    if scope == "offline_access":
        raise ValueError("leave out offline_access, since Latchwork keeps no refresh token")
    return scope


class InvalidToken(HTTPException):
    """The 401 response for a token that is refused.

    Args:
        detail: A sentence that tells the token's holder why.
    """

    def __init__(self, detail: str) -> None:
        super().__init__(401, detail, {"WWW-Authenticate": "Bearer"})


class OidcConsole(BaseModel, extra="forbid"):
    """The `[oidc.console]` table, which turns on single sign-on to the console."""

    client_id: NonEmptyText
    """The id under which the console is registered with the identity provider."""
    client_secret_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The environment variable that holds the client's secret. A public client has none."""
    scopes: list[Annotated[str, Field(pattern=r"^\S+$"), AfterValidator(_require_online)]] = [
        "profile",
        "email",
    ]
    """The scopes to ask for besides `openid`. They must bring the claims that `[oidc]` names."""
    session_hours: float = Field(12, gt=0, le=7 * 24)
    """How long a session lasts. The provider is not asked about the person in that time."""

    @property
    def session_lifetime(self) -> timedelta:
        """`session_hours` as a duration."""
        return timedelta(hours=self.session_hours)


class Oidc(BaseModel, extra="forbid"):
    """The `[oidc]` table, which docs/auth.md describes."""

    issuer: SecureUrl
    """The identity provider's URL, exactly as in its tokens' `iss` claim."""
    jwks_uri: SecureUrl | None = None
    """The URL of the provider's public keys. By default it is found by OIDC discovery."""
    audience: NonEmptyText
    """The value that a token's `aud` claim must have."""
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    """The signature algorithms that are accepted."""
    name_claim: NonEmptyText = "sub"
    """The claim that names the principal. Choose one that users cannot edit."""
    roles_claim: NonEmptyText = "roles"
    """The claim that lists the roles. It can be a path, such as `realm_access.roles`."""
    tenant_claim: NonEmptyText | None = None
    """The claim that names the principal's tenant. Without it, all are in the default tenant."""
    roles: dict[str, Permissions] = {}
    """The permissions of each role. A role grants nothing else, even if it is named `admin`."""
    everyone: Permissions = []
    """The permissions that any valid token grants."""
    console: OidcConsole | None = None
    """How the console signs people in. Without it, the console takes only keys."""


class Issuer:
    """Checks the tokens of one issuer.

    Args:
        config: Which tokens to accept, and what their roles grant.
    """

    def __init__(self, config: Oidc) -> None:
        self._keys = IssuerKeys(config.issuer, config.jwks_uri)
        self.config = config

    async def authenticate(self, token: str) -> tuple[Principal, str]:
        """Return a token's holder, and a sentence about its roles to add to any 403.

        Args:
            token: The bearer token.

        Raises:
            InvalidToken: It is malformed, forged or expired, or is meant for someone else.
        """
        try:
            claims = await self._verified(clean(token))
            issued_at = datetime.fromtimestamp(float(claims["iat"]), UTC)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, OSError) as error:
            cause = shorten(str(error), 400).rstrip(".")
            raise InvalidToken(f"The token is not valid: {cause}.") from None
        return self.holder(claims, issued_at)

    def holder(
        self, claims: dict[str, Any], issued_at: datetime | None = None
    ) -> tuple[Principal, str]:
        """Return the principal that verified claims describe, and a sentence about its roles.

        Args:
            claims: The claims of a bearer token, or of a sign-in to the console.
            issued_at: When the issuer stated them. None means just now.

        Raises:
            InvalidToken: They do not say who the holder is, or in which tenant.
        """
        roles = self._roles(claims)
        granted = [self.config.roles.get(role, ()) for role in roles]
        permissions = frozenset(self.config.everyone).union(*granted)
        holder = Principal(self._name(claims), permissions, issued_at, tenant=self._tenant(claims))
        return holder, self._roles_hint(roles)

    def lacks_claims(self, claims: dict[str, Any]) -> bool:
        """Return whether any claim that `holder` reads is missing.

        Args:
            claims: The claims of an ID token.
        """
        paths = [self.config.name_claim, self.config.roles_claim, self.config.tenant_claim]
        if self.config.name_claim == "email":
            paths.append("email_verified")
        return any(_claim(claims, path) is None for path in paths if path)

    async def _verified(self, token: str) -> dict[str, Any]:
        config, header = self.config, jwt.get_unverified_header(token)
        if header.get("alg") not in config.algorithms:
            raise ValueError(f"it must be signed with {' or '.join(config.algorithms)}")
        if (key := await self._keys.find(header.get("kid"))) is None:
            raise ValueError("the issuer does not publish the key that it names")
        claims = jwt.decode(
            token,
            key.key,  # Given the whole JWK, PyJWT would assume RS256 where it names no algorithm.
            algorithms=config.algorithms,
            leeway=LEEWAY_SECONDS,
            options={"require": ["exp", "iat", "iss"], "verify_aud": False},
        )
        if claims["iss"] != config.issuer:
            raise ValueError(f"its issuer is {claims['iss']!r}, not {config.issuer!r}")
        # Cognito's access tokens have no audience. They name only the client that got them.
        claim = "aud" if "aud" in claims else "client_id"
        if (named := claims.get(claim)) is None:
            raise ValueError("it has neither an 'aud' nor a 'client_id' claim")
        if config.audience not in (named if isinstance(named, list) else [named]):
            raise ValueError(f"its {claim!r} is {named!r}, and the audience is {config.audience!r}")
        return claims

    def _name(self, claims: dict[str, Any]) -> str:
        claim = self.config.name_claim
        if not (name := _claim(claims, claim)) or not isinstance(name, str):
            raise InvalidToken(f"The token has no {claim!r} claim to name its holder.")
        if claim == "email" and claims.get("email_verified") is not True:
            raise InvalidToken("The token's email address is not verified.")
        # Unusual characters are escaped instead of dropped, so that two holders never share a name.
        if len(name := quote(name, "@+|", errors="surrogatepass").replace("~", "%7E")) > 200:
            raise InvalidToken(f"The token's {claim!r} claim is too long for a name.")
        return name

    def _tenant(self, claims: dict[str, Any]) -> str:
        """Return the tenant that a token names. Whether it exists is checked in the store."""
        if (claim := self.config.tenant_claim) is None:
            return DEFAULT_TENANT
        value = _claim(claims, claim)
        if isinstance(value, list) and len(value) == 1:
            [value] = value
        if type(value) not in (str, int) or value == "":
            raise InvalidToken(f"The token has no {claim!r} claim that names one tenant.")
        # Otherwise a customer who got this name at the provider would reach every other tenant.
        if value == DEFAULT_TENANT:
            raise InvalidToken(f"The token's {claim!r} claim may not name the default tenant.")
        return str(value)

    def _roles(self, claims: dict[str, Any]) -> list[str]:
        match _claim(claims, self.config.roles_claim):
            case str(text):
                return text.split() if self.config.roles_claim in SCOPE_CLAIMS else [text]
            case list(roles):
                return [role for role in roles if isinstance(role, str)]
        return []

    def _roles_hint(self, roles: list[str]) -> str:
        """Return a sentence on why a token's roles may grant less than its holder expects."""
        if not roles:
            return f"The token has no roles in a {self.config.roles_claim!r} claim."
        if unlisted := ", ".join(repr(role) for role in roles if role not in self.config.roles):
            return f"Of the token's roles, [oidc.roles] does not list {shorten(unlisted, 200)}."
        return ""


def _claim(claims: Any, path: str) -> Any:
    """Return the claim at a path such as `realm_access.roles`, or None.

    A claim's name can itself contain dots, as a URL or a client's id does, so the longest name is
    tried first.
    """
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    for name in sorted(claims, key=len, reverse=True):
        if path.startswith(f"{name}."):
            found = _claim(claims[name], path.removeprefix(f"{name}."))
            if found is not None:
                return found
    return None
