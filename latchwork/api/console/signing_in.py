"""Identifies the console's viewer, and signs viewers in and out.

A viewer exchanges a key, or the code in a single-use link, for a session cookie. If the API is
mounted in a host application, the host's `authenticate` hook is asked first.
"""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from latchwork.api.auth.callers import Authenticate, enter_tenant
from latchwork.api.backend import Services, backend_of
from latchwork.api.console.pages import Visit, address, render
from latchwork.store.auth import principals, sessions
from latchwork.store.errors import Forbidden

router = APIRouter()

COOKIE = "latchwork_session"


class SignedOut(Exception):
    """The request has no viewer, so the browser is sent to the sign-in page."""


async def identify_viewer(request: Request, backend: Services) -> Visit:
    """Find who sent a request, without counting it against their rate limit.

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
        raise Forbidden(f"{external.id} was revoked, or is the name of a key.")
    token = request.cookies.get(COOKIE)
    if token and (viewer := await sessions.holder(backend.pool, token)):
        return Visit(request, backend, viewer, has_session=True)
    raise SignedOut


async def _counted(visit: Annotated[Visit, Depends(identify_viewer)]) -> Visit:
    visit.request.app.state.throttle.admit(visit.viewer.id)
    await enter_tenant(visit.request, visit.backend, visit.viewer)
    return visit


CurrentVisit = Annotated[Visit, Depends(_counted)]
"""A route's parameter of this type receives the `Visit`, and so requires a viewer."""


async def ask_to_sign_in(request: Request, _: Exception) -> Response:
    """Handle `SignedOut` by redirecting to the sign-in page, which leads back afterwards.

    Args:
        request: The request that had no viewer.
    """
    path = quote(request.scope["path"].removeprefix(request.scope["root_path"]))
    # A form posts to its page's path plus one segment, so dropping that leads back to the page.
    if request.method != "GET":
        return RedirectResponse(address(request, "/sign-in", next=path.rpartition("/")[0]), 303)
    wanted = f"{path}?{request.url.query}".removesuffix("?")
    return RedirectResponse(address(request, "/sign-in", next=wanted.removesuffix("/")), 303)


@router.get("/sign-in")
async def show_sign_in(
    request: Request, backend: Services, next: str = "/", code: str | None = None
) -> Response:
    """Show the sign-in form, unless the link's `code` or an existing session lets the viewer in."""
    if code and (token := await sessions.redeem(backend.pool, code)):
        return _start_session(request, token, next)
    if await has_session(request):
        return _redirect(request, next)
    why = code and "This link has been used or has expired. Sign in with a key."
    return render(request, "sign_in.html", next=next, why=why)


@router.post("/sign-in")
async def sign_in(
    request: Request,
    backend: Services,
    key: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    """Exchange a key for a session."""
    if token := await sessions.begin(backend.pool, key.strip()):
        return _start_session(request, token, next)
    why = "This key is unknown or was revoked."
    return render(request, "sign_in.html", 403, next=next, why=why)


@router.post("/sign-out")
async def sign_out(request: Request, backend: Services) -> Response:
    """End the session, and delete its cookie."""
    await sessions.end(backend.pool, request.cookies.get(COOKIE, ""))
    response = _redirect(request, "/sign-in")
    response.delete_cookie(COOKIE, path=address(request, ""))
    return response


async def has_session(request: Request) -> bool:
    """Return whether a request has the cookie of a valid session.

    Args:
        request: The request.
    """
    pool = (await backend_of(request)).pool
    return await sessions.holder(pool, request.cookies.get(COOKIE, "")) is not None


def _start_session(request: Request, token: str, path: str) -> Response:
    response = _redirect(request, path)
    response.set_cookie(
        COOKIE,
        token,
        max_age=int(sessions.LIFETIME.total_seconds()),
        path=address(request, ""),
        # Behind a proxy that ends TLS, only the browser may know the scheme.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
        # With "strict", following a link in a notification would ask for the key again.
        samesite="lax",
    )
    return response


def _redirect(request: Request, path: str) -> Response:
    """Redirect to a path that the request gave, or to the inbox if it could leave the console."""
    is_inside = path.startswith("/") and ".." not in path and "%2e" not in path.lower()
    return RedirectResponse(address(request, path if is_inside else "/"), 303)
