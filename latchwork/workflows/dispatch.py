"""Delivers the outbox to Temporal.

A transaction that needs a workflow to be started or woken writes that to the outbox table. Its
process then delivers the entry at once. If that fails, or the process dies, any process delivers it
later. An entry may therefore be delivered twice, which does no harm.

One caller can start runs faster than Temporal and the workers take them. So the outbox holds back
such a caller's starts, deliveries are shared fairly, wakes have a share of their own, and the runs
of a caller that has many under way get a lower priority.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import Client
from temporalio.common import Priority
from temporalio.common import WorkflowIDReusePolicy as Reuse
from temporalio.exceptions import WorkflowAlreadyStartedError

from latchwork.fair_share import FairShare
from latchwork.gateway import Model
from latchwork.machine.run import RunStatus
from latchwork.settings import Settings
from latchwork.store import definitions
from latchwork.store.db import tenancy
from latchwork.store.db.database import UNREACHABLE, Database
from latchwork.store.recovery import detaching
from latchwork.store.rows import RunRow
from latchwork.store.runs import outbox, queueing
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.transaction import run_transaction
from latchwork.telemetry import gauges
from latchwork.workflows import reconcile, reconciler
from latchwork.workflows.agent_workflow import EditWorkflow
from latchwork.workflows.connection import RPC_TIMEOUT, connect, ignoring_not_found
from latchwork.workflows.periodic import repeating
from latchwork.workflows.readiness import Readiness
from latchwork.workflows.run import RunWorkflow, Setup, start_options

SWEEP_SECONDS = 1
BACKLOG_SECONDS = 0.1
"""The pause between sweeps for as long as starts that were held back keep coming due."""
STALLED_SECONDS = 3
GAUGE_SECONDS = 30
DELIVERIES_AT_ONCE, DELIVERIES_RESERVED = 16, 4
MANY_OF_PRINCIPAL, MANY_OF_TENANT = 10, 30
"""A caller with more runs under way than this has its new ones put behind those of others."""
_CONTROL = Priority(priority_key=1)
log = logging.getLogger(__name__)


class Dispatcher:
    """Starts and wakes workflows as the outbox says. Each API process and worker has one.

    Args:
        settings: The settings.
        database: The database.
        client: A Temporal client. Without one, the dispatcher connects when it first needs to.
    """

    def __init__(
        self, settings: Settings, database: Database, client: Client | None = None
    ) -> None:
        self._settings = settings
        self._database = database
        self._client = client
        self._connecting = asyncio.Lock()
        # Some deliveries call Temporal while they hold a run's lock, and so a connection. This
        # limit keeps them from using up the pool while Temporal is down.
        self._row_lock_slots = asyncio.Semaphore(2)
        self._starts = FairShare(DELIVERIES_AT_ONCE, DELIVERIES_RESERVED)
        self._wakes = FairShare(DELIVERIES_AT_ONCE, DELIVERIES_RESERVED)
        self._following_backlog = False
        self._deliveries: set[asyncio.Task[None]] = set()

    async def client(self) -> Client:
        """Return the Temporal client, and connect first if there is none yet.

        Raises:
            TemporalUnreachable: The connection failed. The next call tries again.
        """
        async with self._connecting:
            self._client = self._client or await connect(self._settings, self._database)
        return self._client

    async def ask_worker(self, task_queue: str, command: CheckEdit, seconds: float) -> bool:
        """Have a worker check an edit or a callback's data, and return whether one did.

        Args:
            task_queue: The application's queue.
            command: Names what is to be checked.
            seconds: How long to wait for the worker, and for Temporal.
        """
        try:
            async with asyncio.timeout(seconds):
                await (await self.client()).execute_workflow(
                    EditWorkflow.run,
                    command,
                    id=command.edit,
                    task_queue=task_queue,
                    execution_timeout=timedelta(seconds=seconds),
                    priority=_CONTROL,
                )
        except Exception as error:
            log.warning("No worker checked an edit or a callback: %r", error)
            return False
        return True

    def deliver_soon(self, *run_ids: str) -> None:
        """Deliver some runs' outbox entries in the background.

        Nobody needs to wait for this, since the entries are committed and a failed delivery is
        tried again.

        Args:
            *run_ids: The runs.
        """
        for run_id in run_ids:
            self._spawn(self._deliver(run_id))

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator["Dispatcher"]:
        """Retry overdue entries, run the reconciler and read the gauges while the block lasts."""
        database = self._database
        sweep = partial(reconciler.sweep, database, self.client)
        read_readiness = partial(gauges.read_readiness, Readiness(database, self.client).complaint)
        try:
            async with (
                repeating(SWEEP_SECONDS, self._deliver_overdue, "Cannot read the outbox"),
                repeating(reconciler.SWEEP_SECONDS, sweep, "Cannot compare runs with workflows"),
                repeating(STALLED_SECONDS, database.end_stalled, "Cannot end stalled queries"),
                repeating(GAUGE_SECONDS, partial(gauges.read, database.pool), "Cannot read gauges"),
                repeating(GAUGE_SECONDS, read_readiness, "Cannot report readiness"),
            ):
                yield self
        finally:
            for task in (tasks := tuple(self._deliveries)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)

    async def _deliver_overdue(self) -> None:
        if await self._sweep():
            self._follow_backlog()

    async def _sweep(self) -> bool:
        """Deliver the entries that are due, and return whether there were any."""
        due = await outbox.claim_overdue(self._database.pool)
        await asyncio.gather(*(self._deliver(run_id, is_due=True) for run_id in due))
        return bool(due)

    def _follow_backlog(self) -> None:
        """Sweep often, until nothing has come due for as long as the regular sweep's pause."""

        async def follow() -> None:
            found_at = time.monotonic()
            try:
                with suppress(*UNREACHABLE):  # The regular sweep reports that, and takes over.
                    while time.monotonic() - found_at < SWEEP_SECONDS:
                        await asyncio.sleep(BACKLOG_SECONDS)
                        found_at = time.monotonic() if await self._sweep() else found_at
            finally:
                self._following_backlog = False

        if not self._following_backlog:
            self._following_backlog = True
            with tenancy.everywhere():
                self._spawn(follow())

    async def _deliver(self, run_id: str, *, is_due: bool = False) -> None:
        tenancy.enter(None)  # A request in one tenant can free a lock that another waits for.
        try:
            if not (pending := await outbox.pending(self._database.pool, run_id)):
                return
            may_hold = pending.actions == ["start"] and not is_due
            if may_hold and await outbox.hold_back(self._database.pool, pending.run):
                self._follow_backlog()
            else:
                await self._send_in_turn(pending)
        except Exception as error:
            problem = "Temporal has not heard about %s yet, and will be told again: %s"
            log.warning(problem, run_id, error, extra={"run_id": run_id})

    async def _send_in_turn(self, pending: outbox.UnsentActions) -> None:
        run, share = pending.run, self._wakes if "wake" in pending.actions else self._starts
        claim = share.claim((run.tenant, run.principal))
        try:
            if claim.granted:
                return await self._send(pending)
            await claim.answered.wait()
            # Another process may have delivered the entries meanwhile.
            if still_pending := await outbox.pending(self._database.pool, run.id):
                await self._send(still_pending)
        finally:
            claim.release()

    async def _send(self, pending: outbox.UnsentActions) -> None:
        """Carry out one run's entries, and remove them from the outbox."""
        run, has_workflow = pending.run, True
        if run.detached:
            await self._replace_workflow(run.id)
        else:
            if "restart" in pending.actions:
                await self._start(run, Reuse.ALLOW_DUPLICATE)
            elif "start" in pending.actions:
                await self._start(run, Reuse.REJECT_DUPLICATE)
            if "wake" in pending.actions:
                has_workflow = await self._wake(run)
        await outbox.delivered(self._database.pool, pending.entries)
        if not has_workflow and not run.status.ended:
            async with self._row_lock_slots:
                await reconcile.inspect(await self.client(), self._database, run.id)
        if run.detached or not has_workflow:
            self.deliver_soon(run.id)  # The steps above may have written new entries.
        if run.cancel_reason:
            self.deliver_soon(*run.lent)  # These are its children, which were cancelled with it.

    async def _replace_workflow(self, run_id: str) -> None:
        """Terminate a detached run's workflow, and ask for a new one unless the run is halted."""
        temporal = await self.client()
        # Without the run's lock, this could terminate a workflow that another delivery has just
        # started.
        async with self._row_lock_slots, run_transaction(self._database, run_id) as tx:
            if tx.run.detached:
                await reconcile.terminate(temporal, run_id, "Latchwork has halted the run.")
                if tx.run.status is not RunStatus.HALTED:
                    tx.run.detached = False
                    tx.send("restart")

    async def _start(self, run: RunRow, reuse: Reuse) -> None:
        if run.status.ended:
            return
        definition = await definitions.get(self._database.pool, run.definition)
        setup = Setup(
            await detaching.state_of(self._database.pool, run),
            Model.model_validate(definition.models["reasoning"]).label,
            self._settings.heartbeat_seconds,
            self._settings.history_events,
            run.parent,
            decides_locally=run.toolset_call,
        )
        with suppress(WorkflowAlreadyStartedError):
            await (await self.client()).start_workflow(
                RunWorkflow.run,
                setup,
                id=run.id,
                task_queue=run.task_queue,
                id_reuse_policy=reuse,
                **start_options(run.agent, setup),
                priority=await self._priority_of(run),
                rpc_timeout=RPC_TIMEOUT,
            )

    async def _priority_of(self, run: RunRow) -> Priority:
        """Return a run's priority, from 2 (first) to 5. Its activities and children inherit it."""
        if run.cancel_reason:
            return _CONTROL
        tenant, principal = await queueing.running_beside(
            self._database.pool, run, MANY_OF_TENANT + 1
        )
        return Priority(2 + 2 * (tenant > MANY_OF_TENANT) + (principal > MANY_OF_PRINCIPAL))

    async def _wake(self, run: RunRow) -> bool:
        """Signal a run's workflow, and return whether it has one that is running."""
        handle = (await self.client()).get_workflow_handle(run.id)
        with ignoring_not_found():
            await handle.signal(RunWorkflow.wake, rpc_timeout=RPC_TIMEOUT)
            return True
        return False
