"""One attempt at one activity, and the exceptions with which it can end early.

Temporal retries an activity whose worker has gone silent, though that worker may still be running
it. A *fence* keeps the two attempts apart. Each attempt's fence is the time at which it was
scheduled. The attempt claims a row by writing its fence there, and checks later that it is still
there. So the later attempt wins, and the earlier one raises `Superseded`.
"""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from temporalio import activity

from latchwork import feedback, telemetry
from latchwork.activities.runtime.capacity import Ticket
from latchwork.activities.runtime.worker_state import Runtime
from latchwork.agents.hooks.recorder import Recording
from latchwork.machine.call import Effect
from latchwork.machine.stops import StopReason
from latchwork.store.db.database import UNREACHABLE, retry_until_connected
from latchwork.store.observations import observing
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.transaction import RunTransaction, run_transaction
from latchwork.store.workers import deploys

T = TypeVar("T")

FAILURES_BEFORE_FAULT = 5
"""After this many unexpected errors of one activity on one worker, the run halts as `fault`."""
MOST_FAILING = 10_000
"""The most activities whose failures a worker remembers."""
NOTICEABLE_SECONDS = 0.1
"""A shorter wait for a worker is the ordinary cost of handing work over, and counts as running."""
SLOW_HOOK_SECONDS = 0.5
"""Once a hook has run this long, its run is shown to have left the queue without further delay."""


class Stopped(Exception):
    """Raised anywhere in an activity to halt or end the run. `Attempt.supervise` records it.

    Args:
        reason: The stop reason, which determines whether the run halts or ends.
        detail: An explanation for a person.
        **evidence: More fields for the detail of the step that records the stop.
    """

    __stored_as__ = "Stopped"

    def __init__(self, reason: StopReason, detail: str = "", **evidence: Any) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.evidence = evidence


class Superseded(Exception):
    """This attempt may change nothing, since a later attempt or workflow has taken over."""

    __stored_as__ = "Superseded"


class WrongWorker(Superseded):
    """This worker's code may not act on a run. Temporal retries, perhaps on another worker.

    Args:
        run: The run.
    """

    def __init__(self, run: RunRow) -> None:
        self.run = run


class WorkerFull(Superseded):
    """This worker has no room for a local activity, which is then tried as an ordinary one.

    Waiting here would hold up its workflow's task, and no other worker could take it over.
    """


class Attempt:
    """One try at one activity. It must be created inside that activity.

    Args:
        runtime: The state that the worker's activities share.

    Attributes:
        pool: The database's connections, for reads that need no lock.
        run_id: The calling workflow's id, which for a run's workflow is the run's.
        fence: The value with which this attempt claims rows.
        heartbeat_timeout: How long Temporal waits for a heartbeat. A local activity has no limit.
        is_local: Whether it is a local activity.
        priority: Its priority in Temporal, where 1 is first and 3 is the default.
        ticket: Its place in the worker's queues.
        queued_since: When its run's wait for a worker began, if there has been one.
        waited_since_load: The seconds that it has waited since it last loaded its run.
        is_live: Whether time passes for the run. In a replay, only the record ends a wait.
    """

    is_live = True

    def __init__(self, runtime: Runtime) -> None:
        info = activity.info()
        self.runtime = runtime
        self.pool = runtime.database.pool
        self.run_id = info.workflow_id or ""
        # Temporal's server gives an ordinary activity this time, so it grows with each attempt
        # and each command. A local activity gets it from its own worker's clock.
        self.fence = info.current_attempt_scheduled_time
        self.heartbeat_timeout = info.heartbeat_timeout
        self.is_local = info.is_local
        self.priority = info.priority.priority_key or 3
        self.ticket = Ticket(self.run_id)
        self.queued_since: datetime | None = None
        self.waited_since_load = 0.0
        if self.is_live and not info.is_local:
            runtime.capacity.pace.note_arrival(info.started_time)
            # This much was spent in Temporal's task queue.
            self.ticket.waited = max(0, (info.started_time - self.fence).total_seconds())
        self._waits: list[tuple[datetime, float]] = []
        self._info = info
        self._recording = Recording()

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """Wait for this attempt's turn to use the database. Such blocks must not be nested."""
        owner = await self.runtime.owner_of(self.run_id)
        caller = (owner.tenant, owner.principal, owner.agent)
        async with self.runtime.capacity.connection(self.ticket, caller):
            yield

    def leave_queue(self, run: RunRow, now: datetime) -> None:
        """Take the time that this attempt has waited so far off the `seconds` of its run.

        This costs no statement, since each wait is kept until a transaction has stored it.

        Args:
            run: The run's row, which has just been read with or without its lock.
            now: When it was read.
        """
        waited, self.ticket.waited = self.ticket.waited, 0
        if waited >= NOTICEABLE_SECONDS or run.queued_since:
            began = now - timedelta(seconds=waited)
            self.queued_since = self.queued_since or min(began, run.queued_since or began)
            self._waits.append((now, waited))
            self.waited_since_load += waited
        for ended, seconds in self._waits:
            run.leave_queue(ended, seconds)

    async def store_waits(self) -> None:
        """Store what `leave_queue` has noted, if anything, when no other transaction is due."""
        if self._waits:  # `transaction` would also store answers that nothing has used yet.
            async with self.in_turn(), run_transaction(self.runtime.database, self.run_id) as tx:
                self.leave_queue(tx.run, tx.now)
            self._waits.clear()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[RunTransaction]:
        """Open a transaction that holds the run's row lock.

        What the application's code has answered so far in this attempt is stored along with the
        changes, for a replay to use.
        """
        with self._recording.draft():  # If the commit fails, the next one stores those answers.
            async with self.in_turn(), run_transaction(self.runtime.database, self.run_id) as tx:
                telemetry.enter(tx.run)
                self.leave_queue(tx.run, tx.now)
                with observing(tx, tx.run, self._recording):
                    yield tx
        self._waits.clear()
        self.runtime.transcripts.add(tx.run, tx.said)

    async def write_until_stored(
        self,
        change: Callable[[RunTransaction], Awaitable[T]],
        despite: tuple[type[Exception], ...] = UNREACHABLE,
    ) -> T:
        """Make a change under the run's lock, and make it again for as long as Postgres fails.

        This is for a reply or a result that exists only in this worker's memory, and would be lost
        if the activity failed.

        Args:
            change: Makes the change. It may be called several times, so it must have no effect
                outside the transaction.
            despite: The errors after which to try again.

        Returns:
            What `change` returned.
        """

        async def once() -> T:
            async with self.transaction() as tx:
                return await change(tx)

        return await retry_until_connected(once, despite)

    @property
    def is_worker_stopping(self) -> bool:
        """Whether this activity was cancelled by its worker's shutdown, and not by Temporal."""
        details = activity.cancellation_details()
        return details is None or details.worker_shutdown

    def now(self, tx: RunTransaction) -> datetime:
        """Return the time with which a timer is compared. A replay gives the recorded one.

        Args:
            tx: The run's transaction.
        """
        return tx.now

    def claim(self, row: RunRow | CallRow) -> None:
        """Become the one attempt that may change a row.

        Any attempt may take over a read, which is safe to repeat. Reads can run as local
        activities, and comparing their fences would let a worker with a fast clock shut out the
        others.

        Args:
            row: The run's row, to decide a turn, or a call's row, to move that call.

        Raises:
            Superseded: A later attempt has claimed the row.
        """
        is_read = isinstance(row, CallRow) and row.effect is Effect.READ
        if not is_read and row.fence and row.fence > self.fence:
            raise Superseded
        row.fence = self.fence

    async def unless_cancelled(self, work: Awaitable[T]) -> T:
        """Await some work and return its result, but abandon it if the run is cancelled.

        Args:
            work: Work that is safe to abandon, such as a model call.

        Raises:
            Stopped: The run was cancelled first.
        """
        working = asyncio.ensure_future(work)
        watching = asyncio.create_task(
            self.runtime.watch.until(self.run_id, lambda progress: progress.stopping)
        )
        try:
            either = partial(asyncio.wait, [working, watching], return_when=asyncio.FIRST_COMPLETED)
            if self._waits and not (await either(timeout=SLOW_HOOK_SECONDS))[0]:
                await self.store_waits()
            await either()
            if not working.done():
                raise Stopped(StopReason.CANCELLED)
            return working.result()
        finally:
            working.cancel()
            watching.cancel()

    async def supervise(
        self, work: Awaitable[T], report: Callable[[RunTransaction, Stopped], Awaitable[T]]
    ) -> T:
        """Do an activity's work while sending heartbeats, and record why if it stops the run.

        This is for turns, calls and replies. Any other activity is control work.

        Besides `Stopped`, two things stop the run: an agent that no worker has, and an unexpected
        error that keeps recurring. Any other error is raised, so that Temporal retries.

        Args:
            work: The activity's work.
            report: Builds the activity's answer after a stop, in the transaction that records it.

        Returns:
            What `work` or `report` returned.
        """
        self.ticket.is_control = False
        async with self._heartbeat():
            try:
                with self.ticket.holdings:
                    return await work
            except Stopped as raised:
                stop = raised
            except WrongWorker as wrong:
                if await deploys.has_agent(self.pool, wrong.run):
                    raise
                detail = (
                    f"No worker has the agent {wrong.run.agent}. The run goes on once one does."
                )
                stop = Stopped(StopReason.UNSERVED, detail)
            except (*UNREACHABLE, Superseded):
                raise
            except Exception as error:
                if not self._has_failed_too_often():
                    raise
                detail = f"The worker failed repeatedly ({feedback.describe(error)})."
                stop = Stopped(
                    StopReason.FAULT, detail, cause="worker", traceback=format_traceback(error)
                )
            async with self.transaction() as tx:
                if stop.reason is not StopReason.CANCELLED and not tx.run.status.ended:
                    tx.step("guard", stop.reason, stop.detail, **stop.evidence)
                    tx.explain_stop(stop.reason, stop.detail)
                return await report(tx, stop)

    def _has_failed_too_often(self) -> bool:
        """Count an unexpected error, and return whether this activity has had too many.

        Temporal's count of attempts would not do, as it includes outages and work that was left to
        another worker.
        """
        failures, key = self.runtime.failures, (self.run_id, self._info.activity_id)
        failures[key] = failures.pop(key, 0) + 1
        if len(failures) > MOST_FAILING:
            del failures[next(iter(failures))]
        return failures[key] >= FAILURES_BEFORE_FAULT

    @asynccontextmanager
    async def _heartbeat(self) -> AsyncIterator[None]:
        async def beat() -> None:
            # While Temporal is slow, the attempt arrived late and its first heartbeat will too.
            early = 2 * self.runtime.capacity.pace.delay
            while timeout := self.heartbeat_timeout:
                interval = heartbeat_interval(timeout.total_seconds())
                await asyncio.sleep(max(interval - early, interval / 2))
                activity.heartbeat()
                early = 0

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()


def heartbeat_interval(timeout: float) -> float:
    """Return the seconds before each heartbeat of an activity, including its first.

    Temporal Cloud bills each one, and recovery needs only one within each timeout. So they come at
    the SDK's own rate, unless that would leave a heartbeat less than two seconds to arrive.

    Args:
        timeout: The seconds of silence after which Temporal takes the worker for dead.
    """
    return timeout * (0.8 if timeout >= 10 else 0.5)


def format_traceback(error: BaseException) -> str:
    """Return the end of an error's traceback, short enough to store on a step.

    Args:
        error: The error.
    """
    return "".join(traceback.format_exception(error))[-8000:]
