"""What keeps other sites from using a signed-in browser, and outside text from running."""

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork.store.errors import Forbidden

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
    """Against CSRF. No page can forge these headers, and unlike a token tied to our session they
    also cover the sign-in form and the cookies of a host application."""
    if request.method in ("GET", "HEAD"):
        return
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:  # Browsers leave that one out over plain HTTP.
        is_ours = headers.get("origin", "").partition("://")[2] == request.url.netloc
    if not is_ours:
        raise Forbidden("This form was not sent from a page of the console, so nothing was done.")


class SecurityHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                # Static files are revalidated. Nothing else may outlast signing out.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await self._app(scope, receive, send_with_headers)
