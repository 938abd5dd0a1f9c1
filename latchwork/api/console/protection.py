"""What keeps other sites from using a signed-in browser, and outside text from running."""

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from latchwork.api.origins import is_same_origin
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
    """Against CSRF. Unlike a token tied to our session, this also covers the sign-in form and the
    cookies of a host application."""
    if request.method not in ("GET", "HEAD") and not is_same_origin(request):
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
