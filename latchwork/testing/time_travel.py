"""Moves the clock of a test's database, and has the runs notice.

Temporal's timers go by real time. So the clock stops at each deadline on the way, and the runs that
are due are woken and given time to react. A reminder then comes before an expiry, and a timeout
that begins on the way can also end on the way.
"""

import asyncio
from datetime import datetime, timedelta

from latchwork.api.backend import Backend
from latchwork.machine.call import CallStatus
from latchwork.store.db import clock
from latchwork.store.recovery import detaching
from latchwork.store.runs import waits
from latchwork.store.runs.waits import Deadline
from latchwork.store.transaction import run_transaction

PATIENCE_SECONDS = 60


class MovableClock:
    """The clock of one harness.

    Args:
        backend: The harness's connections.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._ahead = backend, timedelta(0)

    async def advance(self, by: timedelta, *, is_served: bool) -> None:
        """Move the clock forward, and wake whatever becomes due.

        Args:
            by: How far.
            is_served: Whether a worker is running. If none is, the runs react once one starts.

        Raises:
            AssertionError: A run keeps working, so that the clock cannot move on.
        """
        pool = self._backend.pool
        if not is_served:
            await self._move_to(end := await clock.now(pool) + by)
            for deadline in await waits.deadlines(pool):
                if deadline.at <= end:
                    await self._wake(deadline)
            return
        upcoming = await self._settle()
        end = await clock.now(pool) + by
        while upcoming and upcoming <= end:
            await self._move_to(upcoming)
            upcoming = await self._settle()
        await self._move_to(end)

    async def reset(self) -> None:
        """Put the clock right again, since the next test may use the same database."""
        if self._ahead:
            await clock.run_ahead(self._backend.pool, timedelta(0))

    async def _move_to(self, time: datetime) -> None:
        self._ahead += max(timedelta(0), time - await clock.now(self._backend.pool))
        await clock.run_ahead(self._backend.pool, self._ahead)

    async def _settle(self) -> datetime | None:
        """Wake the runs that are due, wait until all are at rest, and return the next deadline."""
        pool, loop = self._backend.pool, asyncio.get_running_loop()
        woken: set[Deadline] = set()
        give_up_at, calm = loop.time() + PATIENCE_SECONDS, None
        while True:
            deadlines, now = await waits.deadlines(pool), await clock.now(pool)
            due = {deadline for deadline in deadlines if deadline.at <= now}
            for deadline in due - woken:
                await self._wake(deadline)
            woken |= due
            working = [*await waits.working_runs(pool), *(deadline.run for deadline in due)]
            # The queries are separate, so a run could slip between them. Two equal readings cannot.
            if not working and calm == deadlines:
                return deadlines[0].at if deadlines else None
            if working and loop.time() > give_up_at:
                raise AssertionError(f"The clock cannot move on while {working[0]} keeps working.")
            calm = None if working else deadlines
            await asyncio.sleep(0.02)

    async def _wake(self, deadline: Deadline) -> None:
        async with run_transaction(self._backend.database, deadline.run) as tx:
            calls = await tx.calls(tx.run.turn)
            if not deadline.sleeps:
                tx.send("wake")  # `tx.wake` would set the run running, and so renew its lifetime.
            elif any(call.sleeps for call in calls) and all(
                call.sleeps or call.status is not CallStatus.STARTED for call in calls
            ):
                detaching.replace_workflow(tx)  # A new workflow tries each sleeping call at once.
        self._backend.dispatcher.deliver_soon(deadline.run)
