"""Finds the principal behind a REST request, counts the request, and chooses its tenant."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from latchwork.api.backend import Backend, Services, backend_of
from latchwork.api.public_url import is_same_origin
from latchwork.names import DEFAULT_TENANT
from latchwork.store.auth import keys, principals, tenants
from latchwork.store.auth.principals import KEY_PREFIX, Principal
from latchwork.store.db import tenancy
from latchwork.store.errors import Forbidden, Invalid

Authenticate = Callable[[Request], Awaitable[Principal | None]]
"""A host application's hook, which returns the principal behind a request if it knows one."""

_bearer = HTTPBearer(
    auto_error=False, description="A key from `latchwork keys create`, or the OIDC issuer's JWT."
)


async def identify(request: Request) -> Principal:
    """Authenticate a request outside FastAPI's dependencies, without counting it.

    A stream calls this again and again, because its key can be revoked while it is open.

    Args:
        request: The request.

    Raises:
        HTTPException: 401, if the request has no valid credentials.
    """
    backend = await backend_of(request)
    principal = await _authenticated(request, backend, await _bearer(request))
    await tenants.admit(backend.pool, principal, _tenant_named(request) or principal.tenant)
    return principal


async def enter_tenant(request: Request, backend: Backend, principal: Principal) -> None:
    """Keep the rest of a request's queries to the tenant in which it acts.

    Every route and console page passes through here. The tenant is the one in the header, or else
    the principal's own. Without the header, the installation's admin sees all tenants in a list,
    and acts in the tenant of whatever the path names by id.

    Args:
        request: The request.
        backend: The API's connections.
        principal: Who sent it.

    Raises:
        NotFound: There is no such tenant, or the principal belongs to another one.
        Forbidden: The principal may not act there, or the tenant is suspended.
    """
    named, path = _tenant_named(request), request.path_params
    if named or not principal.is_installation_admin:
        tenancy.enter(await tenants.admit(backend.pool, principal, named or principal.tenant))
    elif "id" in path:
        tenancy.enter(await tenants.holding(backend.pool, principal, path["id"]))
    elif request.method == "GET" and not path:
        tenancy.enter(None)


def _tenant_named(request: Request) -> str | None:
    """Return the tenant in the header. An empty header is refused, as it is likely a mistake."""
    if (named := request.headers.get("latchwork-tenant")) == "":
        raise Invalid("The header Latchwork-Tenant is empty. Name a tenant, or leave it out.")
    return named


class TenantScope:
    """Middleware that begins each request in the default tenant, and ends the one it entered.

    A client in the same process calls the app within its own task, whose tenant must not change.

    Args:
        app: The app to wrap.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with tenancy.within(DEFAULT_TENANT):
            await self._app(scope, receive, send)


async def _authenticated(
    request: Request,
    backend: Services,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Principal:
    token = credentials.credentials if credentials else None
    if external := await _from_host(request, token) or await _from_jwt(request, token):
        if principal := await principals.vouch_for(backend.pool, external):
            return principal
        unknown = "" if external.tenant == DEFAULT_TENANT else ", or its tenant is unknown"
        raise _unauthorized(f"{external.id} was revoked, or is the name of a key{unknown}.")
    if token and (principal := await keys.authenticate(backend.pool, token)):
        return principal
    problem = "The key is unknown or was revoked." if token else "No valid key was sent."
    raise _unauthorized(
        f"{problem} Send `Authorization: Bearer KEY`, with one from `latchwork keys create`."
    )


async def _from_host(request: Request, token: str | None) -> Principal | None:
    authenticate: Authenticate | None = request.app.state.authenticate
    principal = await authenticate(request) if authenticate else None
    if principal and not token and _could_be_forged(request):
        raise Forbidden("A request from another origin must have `Content-Type: application/json`.")
    return principal


def _could_be_forged(request: Request) -> bool:
    """Return whether a request could be a cross-site request forgery.

    The host's hook may rely on a cookie, which a browser also sends with a form on another site.
    A JSON request is safe, because the browser sends it only if the host's CORS policy allows.
    """
    is_json = request.headers.get("content-type", "").startswith("application/json")
    return request.method != "GET" and not is_json and is_same_origin(request) is False


async def _from_jwt(request: Request, token: str | None) -> Principal | None:
    issuer, principal = request.app.state.issuer, None
    if issuer and token and not token.startswith(KEY_PREFIX):
        principal, request.state.roles_hint = await issuer.authenticate(token)
    return principal


def _unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


async def _caller(
    request: Request,
    backend: Services,
    principal: Annotated[Principal, Depends(_authenticated)],
) -> AsyncIterator[Principal]:
    await enter_tenant(request, backend, principal)
    # A backend has a rate for each tenant, so that one busy customer cannot use up the others'.
    is_at_home = (named := _tenant_named(request)) in (None, principal.tenant)
    request.app.state.throttle.admit(principal.id if is_at_home else f"{principal.id} in {named}")
    try:
        yield principal
    except Forbidden as error:
        # The holder of a JWT may have the right role, under a name or claim that is not mapped.
        hint = getattr(request.state, "roles_hint", "")
        raise Forbidden(f"{error} {hint}".rstrip()) from None


Caller = Annotated[Principal, Depends(_caller)]
"""A route's parameter of this type receives the principal. Without one, the response is 401."""
