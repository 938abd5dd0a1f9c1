"""The connections and background tasks that all routes of one API process share."""

import asyncio
import contextvars
import copy
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from latchwork import telemetry
from latchwork.api.streams.hub import StreamHub
from latchwork.settings import Settings
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database, Queryable, open_database
from latchwork.store.errors import StoreError, Unreachable
from latchwork.store.queries.watch import RunWatch
from latchwork.workflows.dispatch import Dispatcher
from latchwork.workflows.readiness import Readiness

WAIT_POLL_SECONDS = 0.5
"""How often a request that waits for a run reads it, in case a notification was lost."""
REOPEN_SECONDS = 1
CANCEL_WAIT_SECONDS = 15
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    """What a route needs in order to do its work.

    Attributes:
        database: Postgres.
        dispatcher: Delivers the starts and signals that routes put in the outbox to Temporal.
        watch: Lets a request wait until a run has changed.
        streams: The process's open event streams.
        readiness: Checks Postgres and Temporal for `/readyz`.
    """

    database: Database
    dispatcher: Dispatcher
    watch: RunWatch
    streams: StreamHub
    readiness: Readiness

    @property
    def pool(self) -> Queryable:
        """The database's connection pool, for queries that need no transaction."""
        return self.database.pool

    async def until_ended(self, run_ids: list[str]) -> None:
        """Deliver the cancels of some runs, and wait a while for those runs to end.

        Args:
            run_ids: The runs, which have been asked to stop.
        """
        self.dispatcher.deliver_soon(*run_ids)
        ends = (self.watch.until(each, lambda now: now.status.ended) for each in run_ids)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*ends), CANCEL_WAIT_SECONDS)


class Connections:
    """Opens the `Backend` on first use, and closes it.

    Opening cannot be left to start-up, because an app that is mounted in another gets no start-up
    event.

    Args:
        settings: Where Postgres and Temporal are.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._exits = AsyncExitStack()
        self._opening: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()
        self._outcome: Backend | Exception = StoreError("It is closed.")

    async def open(self) -> Backend:
        """Return the backend, opening it if this is the first call.

        If the first try fails, a background task keeps trying. Until it succeeds, each call raises
        the latest error at once, so requests do not pile up behind a database that is down.

        Raises:
            StoreError: The database is unreachable or misconfigured.
        """
        if not self._opening:
            self._tried = asyncio.Event()
            # The task outlives this request, so an empty context keeps it out of the request's
            # trace.
            self._opening = asyncio.create_task(
                self._open_until_it_works(), context=contextvars.Context()
            )
        await self._tried.wait()
        if isinstance(self._outcome, Exception):
            # A copy is raised, because the original's traceback would grow with each request.
            raise copy.copy(self._outcome) from self._outcome
        return self._outcome

    def hang_up(self) -> None:
        """End all streams and waiting requests, so that they do not delay a shutdown."""
        if isinstance(self._outcome, Backend):
            self._outcome.streams.end_all()

    async def aclose(self) -> None:
        """Close the backend. A later `open` opens it again."""
        if opening := self._opening:
            opening.cancel()
            await asyncio.wait([opening])
        self._opening, self._outcome = None, StoreError("It is closed.")
        self._tried.set()
        await self._exits.aclose()

    async def _open_until_it_works(self) -> None:
        tenancy.enter(None)  # The background tasks that start here serve all tenants.
        while True:
            try:
                self._outcome = await self._open()
                return
            except Exception as error:
                if isinstance(error, Unreachable) and str(error) != str(self._outcome):
                    log.warning("%s Requests get 503 until it answers.", error)
                self._outcome = error
            finally:
                self._tried.set()
            await asyncio.sleep(REOPEN_SECONDS)

    async def _open(self) -> Backend:
        async with AsyncExitStack() as exits:
            enter = exits.enter_async_context
            database = await enter(open_database(self._settings, impatient=True))
            await enter(telemetry.observing(database))
            dispatcher = await enter(Dispatcher(self._settings, database).sweeping())
            watch = await enter(RunWatch(database).polling(WAIT_POLL_SECONDS))
            await enter(watch.listening())
            streams = await enter(StreamHub(database).serving())
            self._exits = exits.pop_all()
        return Backend(database, dispatcher, watch, streams, Readiness(database, dispatcher.client))


async def backend_of(request: Request) -> Backend:
    """Return the backend of the app that received a request.

    Args:
        request: The request.
    """
    connections: Connections = request.app.state.connections
    return await connections.open()


Services = Annotated[Backend, Depends(backend_of)]
"""A route's parameter of this type receives the `Backend`."""
