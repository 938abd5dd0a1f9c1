"""Assembles the console. It is a separate FastAPI app, so that its errors are pages, not JSON."""

from urllib.parse import quote

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork.api import problems
from latchwork.api.console import (
    agents,
    approvals,
    callbacks,
    finding,
    inbox,
    managing,
    runs,
    signing_in,
    steering,
    threads,
    toolsets,
    trends,
)
from latchwork.api.console.pages import address, render
from latchwork.api.public_url import is_same_origin
from latchwork.settings import Settings
from latchwork.store.errors import Forbidden

PATH = "/console"
ROUTERS = [each.router for each in (signing_in, inbox, approvals, runs, steering, agents, trends)]
ROUTERS += [finding.router, threads.router, callbacks.router, toolsets.router, *managing.ROUTERS]
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def require_same_origin(request: Request) -> None:
    """Refuse a form that was sent from another site, to prevent cross-site request forgery.

    A CSRF token would be tied to our session. This check also protects the sign-in form, and
    viewers whom a host application identifies by its own cookie.

    Args:
        request: Any request to the console.

    Raises:
        Forbidden: The request could change something, and did not come from one of our pages.
    """
    if request.method not in ("GET", "HEAD") and not is_same_origin(request):
        raise Forbidden("This form was not sent from a page of the console, so nothing was done.")


class SecurityHeaders:
    """Middleware that adds `HEADERS` and a caching policy to every response.

    Args:
        app: The console.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)  # A download has a stricter policy of its own.
                # A browser may keep static files, which have an ETag. It must keep nothing else, or
                # that could be read after signing out.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await self._app(scope, receive, send_with_headers)


def install(api: FastAPI, settings: Settings) -> None:
    """Mount the console at `/console`, and redirect `/` to it.

    Args:
        api: The REST API. The console shares its `state`, and so its connections and rate limit.
        settings: The API's settings.
    """
    console = FastAPI(openapi_url=None, dependencies=[Depends(require_same_origin)])
    console.state = api.state
    console.state.settings = settings
    for router in ROUTERS:
        console.include_router(router)
    console.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in problems.HANDLED:
        console.add_exception_handler(kind, _error_page)
    console.add_exception_handler(signing_in.SignedOut, signing_in.ask_to_sign_in)

    for path in ("/", PATH):
        api.add_route(path, _to_inbox, include_in_schema=False)
    api.add_exception_handler(404, _missing_outside)
    api.mount(PATH, SecurityHeaders(console))


async def _to_inbox(request: Request) -> Response:
    return RedirectResponse(f"{request.scope.get('root_path', '')}{PATH}/")


async def _missing_outside(request: Request, error: Exception) -> Response:
    """Give a browser a page for a mistyped address outside the console. Programs get JSON."""
    root = request.scope.get("root_path", "")
    is_api = request.scope["path"].removeprefix(root).startswith("/v1/")
    if is_api or "text/html" not in request.headers.get("accept", ""):
        return await problems.respond(request, error)
    page = await _error_page(Request({**request.scope, "root_path": root + PATH}), error)
    page.headers.update(HEADERS)
    return page


async def _error_page(request: Request, error: Exception) -> Response:
    problem, headers = problems.describe(error)
    # A form posts to its page's path plus one segment, so dropping that leads back to the page.
    path = request.scope["path"].removeprefix(request.scope["root_path"])
    form_page = address(request, quote(path.rpartition("/")[0]) or "/")
    form_page += f"?{request.url.query}".removesuffix("?")
    if problem.status == 405 and request.method == "GET":  # A form's address was opened again.
        return RedirectResponse(form_page, 303)
    why = problem.detail
    if isinstance(error, RequestValidationError):
        why = f"Part of this address is not valid ({why})."
    elif why == "Not Found":
        why = "There is no page at this address."
    back = form_page if request.method == "POST" and problem.status != 404 else None
    page = render(request, "error.html", problem.status, problem=problem, why=why, back=back)
    # Besides `Retry-After`, a host's `authenticate` hook may send a `Location` or a challenge.
    page.headers.update(headers)
    return page
