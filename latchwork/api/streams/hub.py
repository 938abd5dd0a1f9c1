"""Serves all the open streams of one API process, with one polling task and a few connections.

A stream learns of most changes by polling. A person is waiting for the first text of a reply, so
Postgres announces that, and the run's streams read it at once.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from latchwork.api.streams.reader import EventReader, StreamPosition
from latchwork.events import Event, View
from latchwork.store.db.database import Database, retry_until_connected
from latchwork.store.errors import NotFound
from latchwork.store.queries import event_log
from latchwork.store.queries.disclosure import Disclosure
from latchwork.store.queries.event_log import LogPage
from latchwork.store.queries.watch import RunProgress, RunWatch
from latchwork.store.runs.deltas import FIRST_TEXT_CHANNEL

AccessCheck = Callable[[], Awaitable[bool]]
"""Returns whether the reader may still read the run, since a key can be revoked mid-stream."""

POLL_SECONDS = 0.05
READS_AT_ONCE = 3
"""The most database connections that streams use at once, so that other requests get some."""
ACCESS_CHECK_SECONDS = 5.0
"""A reader's access is checked again before sending, if the last check is older than this."""
IDLE_SECONDS = 60
"""A stream reads its run, and checks its reader's access, at least this often."""

_LogPosition = tuple[str, tuple[int, int]]
"""A run's id, with the numbers of a step and of a delta."""


class StreamHub:
    """The open streams of one process.

    Args:
        database: The database that holds the runs.
    """

    def __init__(self, database: Database) -> None:
        self._pool = database.pool
        self._connector = database.connector
        self._watch = RunWatch(database)
        self._first_texts: dict[str, set[asyncio.Future[None]]] = {}
        self._has_streamed = asyncio.Event()
        self._connections = asyncio.Semaphore(READS_AT_ONCE)
        self._queued: dict[_LogPosition, asyncio.Task[LogPage]] = {}
        self._reads: set[asyncio.Task[LogPage]] = set()
        self._waits: set[asyncio.Timeout] = set()
        self._closing = False

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["StreamHub"]:
        """Watch for changes to streamed runs until the block ends."""
        listening = asyncio.create_task(self._listen())
        try:
            async with self._watch.polling(POLL_SECONDS):
                yield self
        finally:
            for task in (listening, *self._reads):
                task.cancel()

    def end_all(self) -> None:
        """End every stream and `interruptible` block, so that none delays a shutdown.

        Readers can resume at another process.
        """
        self._closing = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)

    @asynccontextmanager
    async def interruptible(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Run a block that is cut short, without an error, by a timeout or by `end_all`.

        Args:
            seconds: The timeout. None means that there is none.
        """
        wait = asyncio.timeout(0 if self._closing else seconds)
        try:
            async with wait:
                self._waits.add(wait)
                yield
        except TimeoutError:
            if not wait.expired():
                raise
        finally:
            self._waits.discard(wait)

    async def follow(
        self,
        run_id: str,
        may_read: AccessCheck,
        *,
        after: StreamPosition,
        view: View = "full",
        disclosure: Disclosure | None = None,
    ) -> AsyncGenerator[Event]:
        """Yield a run's events until it ends, the reader loses access or the process shuts down.

        The caller must have just checked that the reader may read the run.

        Args:
            run_id: The run.
            may_read: Repeats that check while the stream is open.
            after: The position of the last event that the reader has.
            view: `full` for every step, or `user` for what an end user may see.
            disclosure: Which sensitive parts of steps the reader gets. By default it gets none.
        """
        reader = EventReader(run_id, view, after, disclosure or Disclosure())
        checked_at = time.monotonic()
        with suppress(NotFound):  # The run was erased.
            while True:
                # This begins before the read, or text that came just after it would be missed.
                with self._expecting_text(run_id) as first_text:
                    async with self.interruptible():
                        position = (reader.position.step, reader.position.delta)
                        page = await self._read((run_id, position))
                        if time.monotonic() - checked_at >= ACCESS_CHECK_SECONDS:
                            async with self._connections:
                                if not await retry_until_connected(may_read):
                                    return
                            checked_at = time.monotonic()
                    if self._closing:
                        return
                    for event in reader.events_in(page):
                        yield event
                    if page.more:
                        continue
                    if page.progress.status.ended:
                        return
                    await self._until_changed(run_id, page.progress, first_text)

    async def _listen(self) -> None:
        """Pass on announcements. This takes a connection, so it begins with the first stream."""

        def announce(_connection: object, _pid: int, _channel: str, run_id: str) -> None:
            for first_text in self._first_texts.get(run_id, ()):
                if not first_text.done():
                    first_text.set_result(None)

        await self._has_streamed.wait()
        if self._connector:
            await self._connector.hold_session(
                lambda session: session.add_listener(FIRST_TEXT_CHANNEL, announce)
            )

    @contextmanager
    def _expecting_text(self, run_id: str) -> Iterator[asyncio.Future[None]]:
        """Yield a future that is done once a reply's first text is announced during the block."""
        self._has_streamed.set()
        first_text: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        (expected := self._first_texts.setdefault(run_id, set())).add(first_text)
        try:
            yield first_text
        finally:
            expected.remove(first_text)
            if not expected:
                del self._first_texts[run_id]

    async def _until_changed(
        self, run_id: str, seen: RunProgress, first_text: asyncio.Future[None]
    ) -> None:
        polled = asyncio.create_task(self._watch.until(run_id, lambda progress: progress != seen))
        either: list[asyncio.Future[Any]] = [polled, first_text]
        try:
            async with self.interruptible(IDLE_SECONDS):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            polled.cancel()

    async def _read(self, position: _LogPosition) -> LogPage:
        """Read the log after a position.

        Readers at the same position share one query, but only while it is still queued. A query
        that has begun could miss the change that woke a later reader.
        """
        if position not in self._queued:
            read = self._queued[position] = asyncio.create_task(self._read_when_free(position))
            self._reads.add(read)
            read.add_done_callback(self._reads.discard)
        return await asyncio.shield(self._queued[position])

    async def _read_when_free(self, position: _LogPosition) -> LogPage:
        async with self._connections:
            del self._queued[position]
            return await retry_until_connected(partial(event_log.read, self._pool, *position))
