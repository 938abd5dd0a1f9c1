"""Saving a model's text while it is generated, for whoever follows the run's stream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.store.db.database import UNREACHABLE
from latchwork.store.runs import deltas

FIRST_SECONDS = 0.01
"""How long a reply's first text waits, in case the whole reply has come at once."""
BATCH_SECONDS = 0.2
"""The time between two batches of later text."""


class LiveText:
    """Saves the text of one attempt at a reply, the start of it at once and the rest in batches.

    A reply that is complete within `FIRST_SECONDS` costs no write at all.

    Args:
        loaded_run: The run.
    """

    def __init__(self, loaded_run: LoadedRun) -> None:
        self._loaded_run = loaded_run
        self._unsaved: list[str] = []
        self._arrived = asyncio.Event()
        self._finished = asyncio.Event()
        self._saver: asyncio.Task[None] | None = None
        self.attempt: int | None = None
        """The number of this attempt in the run's stream, once some of its text is saved."""

    @asynccontextmanager
    async def saving(self) -> AsyncIterator[Callable[[str], None]]:
        """Yield a function that takes each piece of text, and finish saving when the block ends."""
        try:
            yield self._take
            if self._saver:
                self._finished.set()
                self._arrived.set()
                await self._saver
        finally:
            if self._saver:
                self._saver.cancel()

    def _take(self, text: str) -> None:
        if text:
            self._unsaved.append(text)
            self._arrived.set()
            self._saver = self._saver or asyncio.create_task(self._save_batches())

    async def _save_batches(self) -> None:
        # Saving stops at the first failed write. That write may have committed, so a retry could
        # repeat text and going on could skip some. The reply's step will have all of it anyway.
        with suppress(*UNREACHABLE):
            while not self._finished.is_set() or (self.attempt and self._unsaved):
                await self._arrived.wait()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._next_save()):
                        await self._finished.wait()
                wanted = self.attempt or not self._finished.is_set()
                if wanted and self._unsaved and not await self._save():
                    return

    def _next_save(self) -> float:
        """Return the event loop's time at which the unsaved text is due."""
        now = asyncio.get_running_loop().time()
        if self.attempt is None:
            return now + FIRST_SECONDS
        # All of a worker's replies save at the same moments, so that they share a transaction.
        return (now // BATCH_SECONDS + 1) * BATCH_SECONDS

    async def _save(self) -> bool:
        """Store the unsaved text, and return whether this attempt may go on saving."""
        text, self._unsaved = "".join(self._unsaved), []
        self._arrived.clear()
        attempt, agent = self._loaded_run.attempt, self._loaded_run.agent
        # The end user is not shown the text of an answer that may yet fail the agent's checks.
        may_be_rejected = agent.output is not None or "done" in agent.hooks
        attempt_number = await deltas.append(
            attempt.pool, attempt.run_id, attempt.fence, self.attempt, text, held=may_be_rejected
        )
        self.attempt = attempt_number or self.attempt
        return attempt_number is not None
