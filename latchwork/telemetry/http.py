"""The API's part in a trace. FastAPI makes the request's span."""

import re

from fastapi.telemetry import TelemetryConfig
from opentelemetry import context, propagate, trace
from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from latchwork.telemetry.context import naming

_RUN_IN_PATH = re.compile(r"/runs/(run_[0-9a-f]+)")


def _is_left_out(scope: Scope) -> bool:
    """Probes are noise, and a span would record the code in a sign-in link."""
    is_probe = scope["path"].endswith(("/healthz", "/readyz"))
    return is_probe or "code" in QueryParams(scope["query_string"])


# FastAPI's log records hold exceptions' messages, which are content.
CONFIG: TelemetryConfig = {"logs": False, "operation_spans": False, "exclude": _is_left_out}


class RequestContext:
    """Names the run that a request is about, and honours `traceparent` even with no SDK."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        within = context.get_current()
        if not trace.get_current_span().get_span_context().is_valid:
            within = propagate.extract(Headers(scope=scope), within)
        if named := _RUN_IN_PATH.search(scope["path"]):
            within = naming(named[1], within)
        token = context.attach(within)
        try:
            await self._app(scope, receive, send)
        finally:
            context.detach(token)
