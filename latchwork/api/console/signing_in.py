"""Identifies the console's viewer, and signs viewers in and out.

A viewer gets a session cookie in exchange for a key, for the code in a single-use link, or by
single sign-on. If the API is mounted in a host application, its `authenticate` hook is asked first.
"""

from collections.abc import Awaitable
from datetime import timedelta
from typing import Annotated
from urllib.parse import parse_qsl, quote, unquote, urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Match

from latchwork.api.auth.callers import Authenticate, enter_tenant, why_refused
from latchwork.api.backend import Services, backend_of
from latchwork.api.console.pages import Visit, address, render
from latchwork.api.routes.parameters import Filter
from latchwork.store.auth import principals, sessions, tenants
from latchwork.store.db import tenancy
from latchwork.store.errors import Forbidden, NotFound

router = APIRouter()

COOKIE = "latchwork_session"
SIGN_ON_COOKIE = "latchwork_sign_on_{state}"
"""Holds the secrets of one single sign-on while the browser is away at the identity provider.

It ties the provider's answer to the browser that asked, and any API process can read it. Each try
has its own, so that several tabs can sign in at once.
"""
SIGN_ON_LIFETIME = timedelta(minutes=30)
MAX_NEXT = 1000
"""The longest path that is put in that cookie. A browser drops a cookie of over 4,096 bytes."""


class SignedOut(HTTPException):
    """The request has no viewer, so the browser is sent to the sign-in page.

    Args:
        why: What became of the browser's session. It is empty if there was none.
    """

    def __init__(self, why: str = "") -> None:
        super().__init__(401, why)


async def identify_viewer(request: Request, backend: Services) -> Visit:
    """Find who sent a request, without counting it against any rate limit.

    Args:
        request: The request.
        backend: The API's connections.

    Raises:
        SignedOut: The host does not know the sender, and there is no valid session.
        Forbidden: The host named a principal that was revoked, or that belongs to a key.
    """
    authenticate: Authenticate | None = request.app.state.authenticate
    if authenticate and (external := await authenticate(request)):
        if viewer := await principals.vouch_for(backend.pool, external):
            return Visit(request, backend, viewer, has_session=False)
        raise Forbidden(why_refused(external))
    if not (token := request.cookies.get(COOKIE)):
        raise SignedOut
    if viewer := await sessions.holder(backend.pool, token):
        return Visit(request, backend, viewer, has_session=True)
    if await sessions.has_expired(backend.pool, token):
        raise SignedOut("Your session has expired.")
    raise SignedOut("Your session was ended, or your access was revoked.")


async def _counted(request: Request, backend: Services) -> Visit:
    async with request.app.state.failures.checking(request, may_refuse=False):
        visit = await identify_viewer(request, backend)
    request.app.state.throttle.admit(visit.viewer.id)
    await enter_tenant(request, backend, visit.viewer)
    return visit


CurrentVisit = Annotated[Visit, Depends(_counted)]
"""A route's parameter of this type receives the `Visit`, and so requires a viewer."""


async def _in_chosen_tenant(visit: CurrentVisit, tenant: Filter = None) -> Visit:
    viewer = visit.viewer
    if tenant not in (None, viewer.tenant) and not viewer.is_installation_admin:
        raise NotFound("There is no page at this address.")
    tenancy.enter(await tenants.admit(visit.pool, viewer, tenant or viewer.tenant))
    return visit


TenantVisit = Annotated[Visit, Depends(_in_chosen_tenant)]
"""Like `CurrentVisit`, for a page that is about one tenant, which is normally the viewer's own.

The installation's admin can choose another with `?tenant=`. The choice is in the address and not in
the session, so that a form in one tab never acts in the tenant that was chosen in another.
"""


async def ask_to_sign_in(request: Request, _: Exception) -> Response:
    """Handle `SignedOut` by redirecting to the sign-in page, which leads back afterwards.

    Args:
        request: The request that had no viewer.
    """
    page, after = _page_of(request), None if request.method == "GET" else "form"
    return RedirectResponse(address(request, "/sign-in", next=page, after=after), 303)


@router.get("/sign-in")
async def show_sign_in(
    request: Request, backend: Services, next: str = "/", code: str = "", after: str = ""
) -> Response:
    """Show the ways to sign in, unless the link's `code` works or the viewer is known already."""
    try:
        async with request.app.state.failures.checking(request, may_refuse=False):
            if code and (token := await sessions.redeem(backend.pool, code)):
                return await _start_session(request, token, next)
            viewer = (await identify_viewer(request, backend)).viewer
            await tenants.admit(backend.pool, viewer, viewer.tenant)
        return _redirect(request, next)
    except SignedOut as signed_out:
        notice = signed_out.detail
    except Forbidden as error:  # Other pages refuse this viewer, who may have another account.
        return _form(request, next, 403, why=str(error), asks_again=True)
    if after == "form":
        notice += " What you sent was not carried out. Sign in, and send it again."
    elif after == "sign-out":
        notice = "You have signed out of the console."
        if request.app.state.sign_on:
            notice += " That does not sign you out of your identity provider."
    elif notice:
        notice += " Sign in to go back to where you were."
    why = code and "This link has been used or has expired. Sign in with a key."
    return _form(request, next, why=why, notice=notice.strip(), asks_again=after == "sign-out")


@router.post("/sign-in")
async def sign_in(
    request: Request,
    backend: Services,
    key: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    """Exchange a key for a session."""

    async def open_session() -> str:
        if token := await sessions.begin(backend.pool, key.strip()):
            return token
        raise SignedOut("This key is unknown or was revoked.")

    return await _try_to_sign_in(request, open_session(), next)


@router.get("/sign-on")
async def begin_sign_on(request: Request, next: str = "/", again: bool = False) -> Response:
    """Send the browser to the identity provider.

    This is a link and not a form, because the console's content security policy lets no form lead
    to another site.
    """
    _require_sign_on(request)
    try:
        url, secrets = await request.app.state.sign_on.begin(asks_again=again)
    except HTTPException as error:
        return _form(request, next, error.status_code, why=error.detail, asks_again=again)
    response = RedirectResponse(url, 303)
    name = SIGN_ON_COOKIE.format(state=secrets.pop("state"))
    value = urlencode({**secrets, "next": next if len(quote(next)) <= MAX_NEXT else "/"})
    _set_cookie(request, response, name, quote(value), SIGN_ON_LIFETIME, "/sign-on-callback")
    return response


@router.get("/sign-on-callback")
async def finish_sign_on(request: Request, backend: Services, state: str = "") -> Response:
    """Exchange the code with which the identity provider sent the browser back for a session."""
    _require_sign_on(request)
    sign_on, name = request.app.state.sign_on, SIGN_ON_COOKIE.format(state=state)
    secrets = dict(parse_qsl(unquote(request.cookies.get(name, ""))))
    was_begun = state.isascii() and state.isalnum() and {"nonce", "code_verifier"} <= set(secrets)

    async def open_session() -> str:
        if not was_begun:
            raise SignedOut("This sign-in took too long, or began in another browser. Try again.")
        stated, roles_hint = await sign_on.finish(request.query_params, secrets)
        # The statement is stored even if it grants nothing, since it may take permissions away.
        if not (viewer := await principals.vouch_for(backend.pool, stated)):
            raise SignedOut(why_refused(stated))
        if not viewer.permissions:
            raise SignedOut(f"{viewer.name} has no permissions here. {roles_hint}".rstrip())
        return await sessions.begin_vouched(backend.pool, viewer, sign_on.session_lifetime)

    response = await _try_to_sign_in(
        request, open_session(), secrets.get("next", "/"), asks_again=was_begun
    )
    if was_begun:
        response.delete_cookie(name, path=address(request, "/sign-on-callback"))
    return response


@router.post("/sign-out")
async def sign_out(request: Request, backend: Services) -> Response:
    """End the session, and delete its cookie."""
    await sessions.end(backend.pool, request.cookies.get(COOKIE, ""))
    url = address(request, "/sign-in", next=_page_of(request), after="sign-out")
    response = RedirectResponse(url, 303)
    response.delete_cookie(COOKIE, path=address(request, ""))
    return response


async def has_session(request: Request) -> bool:
    """Return whether a request has the cookie of a valid session.

    Args:
        request: The request.
    """
    pool = (await backend_of(request)).pool
    return await sessions.holder(pool, request.cookies.get(COOKIE, "")) is not None


def _require_sign_on(request: Request) -> None:
    if not request.app.state.sign_on:
        raise NotFound("Single sign-on is not set up. It needs [oidc.console] in latchwork.toml.")


async def _try_to_sign_in(
    request: Request, opening: Awaitable[str], next: str, *, asks_again: bool = False
) -> Response:
    """Start the session whose token `opening` returns, or show the form with why it raised."""
    try:
        async with request.app.state.failures.checking(request):
            token = await opening
    except HTTPException as error:
        # A 401 must come with a challenge, and a form has none to give.
        status = 403 if error.status_code == 401 else error.status_code
        page = _form(request, next, status, why=error.detail, asks_again=asks_again)
        if seconds := (error.headers or {}).get("Retry-After"):
            page.headers["Retry-After"] = seconds
        return page
    return await _start_session(request, token, next)


def _form(
    request: Request, next: str, status: int = 200, *, why: str, asks_again: bool, notice: str = ""
) -> Response:
    """Render the sign-in page.

    With `asks_again`, single sign-on has the provider ask who is there. Otherwise someone who has
    just signed out, or been refused, would come straight back with the same account.
    """
    return render(
        request,
        "sign_in.html",
        status,
        next=_inside(next),
        why=why,
        notice=notice,
        asks_again=asks_again,
        has_host=bool(request.app.state.authenticate),
        has_sign_on=bool(request.app.state.sign_on),
    )


async def _start_session(request: Request, token: str, path: str) -> Response:
    if replaced := request.cookies.get(COOKIE):
        await sessions.end((await backend_of(request)).pool, replaced)
    response = _redirect(request, path)
    # The cookie outlasts the session, so that its holder can be told that the session has expired.
    _set_cookie(request, response, COOKIE, token, sessions.REMEMBERED, "")
    return response


def _set_cookie(
    request: Request, response: Response, name: str, value: str, lifetime: timedelta, path: str
) -> None:
    # Behind a proxy that ends TLS, only the browser or the configuration may know the scheme.
    origin = request.headers.get("origin") or request.app.state.public_url or request.url
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=address(request, path),
        secure=str(origin).startswith("https"),
        httponly=True,
        # With "strict", a browser would not send it when it follows a link in a notification, or
        # comes back from the identity provider.
        samesite="lax",
    )


def _page_of(request: Request) -> str:
    """Return the page that a request asks for or, if it is a form, the page that it came from."""
    root = request.scope["root_path"]
    path, query = request.scope["path"], request.url.query
    if request.method == "GET":
        return f"{quote(path.removeprefix(root))}?{query}".removesuffix("?").removesuffix("/")
    referrer, _, referrer_query = request.headers.get("referer", "").partition("?")
    if (source := unquote("/" + referrer.split("/", 3)[-1])).startswith(f"{root}/"):
        path, query = source, referrer_query
    # A form posts to its page's path plus one segment, and a refused form's page has that address.
    scope = {"type": "http", "method": "GET", "root_path": root, "path": path, "headers": []}
    if not any(route.matches(dict(scope))[0] is Match.FULL for route in request.app.routes):
        path, query = path.rpartition("/")[0], ""
    return f"{quote(path.removeprefix(root))}?{query}".removesuffix("?").removesuffix("/")


def _redirect(request: Request, path: str) -> Response:
    return RedirectResponse(address(request, _inside(path)), 303)


def _inside(path: str) -> str:
    """Return a path that a request gave, or the inbox's if it could lead out of the console."""
    before_query = path.partition("?")[0].lower()
    # A browser drops tabs and line breaks from a link, which could join two dots.
    is_plain = path.isprintable() and not any(each in before_query for each in ("..", "%2e"))
    return path if path.startswith("/") and is_plain else "/"
