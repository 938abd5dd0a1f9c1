"""Delivers the outbox to Temporal.

A transaction that needs a workflow to be started or woken writes that to the outbox table. Its
process then delivers the entry at once. If that fails, or the process dies, any process delivers it
later. An entry may therefore be delivered twice, which does no harm.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy as Reuse
from temporalio.exceptions import WorkflowAlreadyStartedError

from latchwork.gateway import Model
from latchwork.machine.run import RunStatus
from latchwork.settings import Settings
from latchwork.store import definitions
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database
from latchwork.store.recovery import detaching
from latchwork.store.rows import RunRow
from latchwork.store.runs import outbox
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.transaction import run_transaction
from latchwork.telemetry import gauges
from latchwork.workflows import reconcile, reconciler
from latchwork.workflows.agent_workflow import EditWorkflow
from latchwork.workflows.connection import RPC_TIMEOUT, connect, ignoring_not_found
from latchwork.workflows.periodic import repeating
from latchwork.workflows.run import RunWorkflow, Setup, start_options

SWEEP_SECONDS = 1
STALLED_SECONDS = 3
GAUGE_SECONDS = 30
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
            task = asyncio.create_task(self._deliver(run_id))
            self._deliveries.add(task)
            task.add_done_callback(self._deliveries.discard)

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator["Dispatcher"]:
        """Retry overdue entries, run the reconciler and read the gauges while the block lasts."""
        database = self._database
        sweep = partial(reconciler.sweep, database, self.client)
        try:
            async with (
                repeating(SWEEP_SECONDS, self._deliver_overdue, "Cannot read the outbox"),
                repeating(reconciler.SWEEP_SECONDS, sweep, "Cannot compare runs with workflows"),
                repeating(STALLED_SECONDS, database.end_stalled, "Cannot end stalled queries"),
                repeating(GAUGE_SECONDS, partial(gauges.read, database.pool), "Cannot read gauges"),
            ):
                yield self
        finally:
            for task in (tasks := tuple(self._deliveries)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _deliver_overdue(self) -> None:
        await asyncio.gather(*map(self._deliver, await outbox.claim_overdue(self._database.pool)))

    async def _deliver(self, run_id: str) -> None:
        tenancy.enter(None)  # A request in one tenant can free a lock that another waits for.
        try:
            if pending := await outbox.pending(self._database.pool, run_id):
                await self._send(pending)
        except Exception as error:
            problem = "Temporal has not heard about %s yet, and will be told again: %s"
            log.warning(problem, run_id, error, extra={"run_id": run_id})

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
                rpc_timeout=RPC_TIMEOUT,
            )

    async def _wake(self, run: RunRow) -> bool:
        """Signal a run's workflow, and return whether it has one that is running."""
        handle = (await self.client()).get_workflow_handle(run.id)
        with ignoring_not_found():
            await handle.signal(RunWorkflow.wake, rpc_timeout=RPC_TIMEOUT)
            return True
        return False
