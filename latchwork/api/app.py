"""Assembles the FastAPI application from its routes, middleware and console."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from pydantic import AnyHttpUrl

from latchwork.agents.errors import require_extra
from latchwork.api import api_docs, console, problems
from latchwork.api.agui import routes as agui
from latchwork.api.auth.callers import Authenticate, TenantScope, identify
from latchwork.api.auth.failures import FailureLimit
from latchwork.api.backend import Connections
from latchwork.api.console.signing_in import has_session
from latchwork.api.limits import BodyLimits, Throttle
from latchwork.api.public_url import PathPrefix
from latchwork.api.routes import (
    approvals,
    endpoints,
    events,
    mcp,
    record,
    runs,
    schedules,
    service,
    tenants,
    toolsets,
    waits,
    webhooks,
)
from latchwork.config import read_table
from latchwork.settings import Settings
from latchwork.store.errors import Unreachable
from latchwork.telemetry import http


def create_app(
    settings: Settings | None = None, *, authenticate: Authenticate | None = None
) -> FastAPI:
    """Return the REST API and the console, as an app to serve or to mount in another app.

    Args:
        settings: Where Postgres and Temporal are. By default they are read from the environment.
        authenticate: An async function that turns a request into a `Principal`. If it returns None,
            the request's bearer token is tried. If it raises an `HTTPException`, that is the
            response. It can read what the host's middleware put in `request.state`, but
            `request.app` is this app, not the host.

    Raises:
        ConfigError: `public_url` or `[oidc]` in latchwork.toml is not valid.
        MissingExtra: latchwork.toml has an `[oidc]` table, and the `oidc` extra is not installed.
    """
    settings = settings or Settings()
    connections = Connections(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with aclosing(connections):
            # The API starts without its database, and answers 503 until it has connected.
            with suppress(Unreachable):
                await connections.open()
            yield

    app = FastAPI(
        title="Latchwork",
        summary="Start runs of agents, decide their approvals and read their traces.",
        version=version("latchwork"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        telemetry=http.CONFIG,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.connections, app.state.authenticate = connections, authenticate
    app.state.issuer = _read_issuer()
    app.state.throttle = Throttle(settings.requests_per_second)
    app.state.public_url = read_table("public_url", AnyHttpUrl | None, None)
    app.state.failures = FailureLimit(settings.auth_failures_per_second)
    app.state.sign_on = None
    if app.state.issuer and app.state.issuer.config.console:
        from latchwork.api.auth.sign_on import SignOn

        app.state.sign_on = SignOn(app.state.issuer, app.state.public_url)
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, problems.respond)
    app.add_middleware(BodyLimits, is_authenticated=_is_authenticated)
    app.add_middleware(TenantScope)
    app.add_middleware(http.RequestContext)
    if app.state.public_url:
        app.add_middleware(PathPrefix, public_url=app.state.public_url)
    for module in (
        runs,
        waits,
        events,
        agui,
        approvals,
        record,
        schedules,
        service,
        tenants,
        webhooks,
        endpoints,
    ):
        app.include_router(module.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.include_router(toolsets.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.include_router(mcp.router)
    app.include_router(service.probes)
    if (settings.slack_signing_secret or "").strip():
        require_extra("slack", "LATCHWORK_SLACK_SIGNING_SECRET")
        from latchwork.api import slack

        app.include_router(slack.router(settings))
    api_docs.install(app)
    console.install(app, settings)
    return app


def _read_issuer() -> Any:
    """Return the `Issuer` that latchwork.toml describes, or None if it has no `[oidc]` table."""
    if read_table("oidc", Any, None) is None:
        return None
    require_extra("oidc", "The [oidc] table")
    from latchwork.api.auth.oidc import Issuer, Oidc

    return Issuer(read_table("oidc", Oidc, None))


async def _is_authenticated(request: Request) -> bool:
    """Return whether a request has valid credentials, without reading its body.

    This only picks the queue for a large upload. The route authenticates the request again, and
    reports any error.
    """
    try:
        return await has_session(request) or bool(await identify(request))
    except Exception:
        return False
