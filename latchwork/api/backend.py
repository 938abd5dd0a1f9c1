"""What the routes stand on, and who is asking."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from latchwork.api.events_hub import Hub
from latchwork.settings import Settings
from latchwork.store import principals
from latchwork.store.database import Database, Queryable, open_database
from latchwork.store.principals import Principal
from latchwork.store.watch import RunWatch
from latchwork.workflows.dispatch import Dispatcher

Authenticate = Callable[[Request], Awaitable[Principal | None]]

WAIT_POLL_SECONDS = 0.025


@dataclass(frozen=True)
class Backend:
    database: Database
    dispatcher: Dispatcher
    watch: RunWatch
    streams: Hub

    @property
    def pool(self) -> Queryable:
        return self.database.pool


class Connections:
    """Opened on first use, since an app that is mounted in another gets no start-up event."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._exits = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._backend: Backend | None = None

    async def open(self) -> Backend:
        async with self._opening:
            if self._backend is None:
                enter = self._exits.enter_async_context
                database = await enter(open_database(self._settings))
                dispatcher = await enter(Dispatcher(self._settings, database).sweeping())
                watch = await enter(RunWatch(database).beating(WAIT_POLL_SECONDS))
                streams = await enter(Hub(database).serving())
                self._backend = Backend(database, dispatcher, watch, streams)
        return self._backend

    async def aclose(self) -> None:
        self._backend = None
        await self._exits.aclose()


async def _backend(request: Request) -> Backend:
    connections: Connections = request.app.state.connections
    return await connections.open()


Services = Annotated[Backend, Depends(_backend)]
_bearer = HTTPBearer(auto_error=False, description="A key from `latchwork keys create`.")


async def _caller(
    request: Request,
    backend: Services,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> Principal:
    principal = None
    authenticate: Authenticate | None = request.app.state.authenticate
    if authenticate and (vouched := await authenticate(request)):
        principal = await principals.vouch_for(backend.pool, vouched)
    elif credentials:
        principal = await principals.authenticate(backend.pool, credentials.credentials)
    if not principal:
        problem = "The key is unknown or was revoked." if credentials else "No valid key was sent."
        detail = (
            f"{problem} Send `Authorization: Bearer KEY`, with one from `latchwork keys create`."
        )
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    return principal


Caller = Annotated[Principal, Depends(_caller)]


async def identify(request: Request) -> Principal:
    """The caller afresh, for a response that can outlast its key."""
    return await _caller(request, await _backend(request), await _bearer(request))
