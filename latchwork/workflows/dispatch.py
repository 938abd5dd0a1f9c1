"""Telling Temporal what the outbox holds: at once, and again until it has heard."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy as Reuse
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from latchwork.gateway import Model
from latchwork.machine.run import RunState
from latchwork.settings import Settings
from latchwork.store import definitions, outbox
from latchwork.store.database import Database
from latchwork.store.rows import RunRow
from latchwork.workflows.connection import connect
from latchwork.workflows.run import RunWorkflow, Setup, start_options

SWEEP_SECONDS = 1
_RPC_TIMEOUT = timedelta(seconds=5)
log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, settings: Settings, database: Database, client: Client | None = None
    ) -> None:
        self._settings = settings
        self._database = database
        self._client = client
        self._connecting = asyncio.Lock()
        self._deliveries: set[asyncio.Task[None]] = set()

    async def client(self) -> Client:
        async with self._connecting:
            self._client = self._client or await connect(self._settings)
        return self._client

    def deliver_soon(self, *run_ids: str) -> None:
        """Nobody waits for this: the rows are committed, and a sweep makes up for a failure."""
        for run_id in run_ids:
            task = asyncio.create_task(self._deliver(run_id))
            self._deliveries.add(task)
            task.add_done_callback(self._deliveries.discard)

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator["Dispatcher"]:
        sweeper = asyncio.create_task(self._sweep())
        try:
            yield self
        finally:
            for task in (tasks := (sweeper, *self._deliveries)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            try:
                overdue = await outbox.claim_overdue(self._database.pool)
                await asyncio.gather(*map(self._deliver, overdue))
            except Exception as error:
                log.warning("Cannot read the outbox: %r", error)

    async def _deliver(self, run_id: str) -> None:
        try:
            if pending := await outbox.pending(self._database.pool, run_id):
                if "start" in pending.actions:
                    await self._start(pending.run)
                if "wake" in pending.actions:
                    await self._wake(pending.run)
                await outbox.delivered(self._database.pool, pending.entries)
                if pending.run.cancel_reason:
                    self.deliver_soon(*pending.run.lent)
        except Exception as error:
            problem = "Temporal has not heard about %s yet, and will be told again: %s"
            log.warning(problem, run_id, error, extra={"run_id": run_id})

    async def _start(self, run: RunRow, *, to_close: bool = False) -> None:
        definition = await definitions.get(self._database.pool, run.definition)
        setup = Setup(
            RunState(run.counters(), used={"steps": run.turn}, cancelling=to_close),
            Model.model_validate(definition.models["reasoning"]).label,
            self._settings.heartbeat_seconds,
            self._settings.history_events,
            run.parent,
        )
        reuse = Reuse.ALLOW_DUPLICATE_FAILED_ONLY if to_close else Reuse.REJECT_DUPLICATE
        with suppress(WorkflowAlreadyStartedError):
            await (await self.client()).start_workflow(
                RunWorkflow.run,
                setup,
                id=run.id,
                task_queue=run.task_queue,
                id_reuse_policy=reuse,
                **start_options(run.agent, setup),
                rpc_timeout=_RPC_TIMEOUT,
            )

    async def _wake(self, run: RunRow) -> None:
        handle = (await self.client()).get_workflow_handle(run.id)
        try:
            await handle.signal(RunWorkflow.wake, rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            # The workflow has ended. If it was terminated, nothing else would ever close the run.
            if run.cancel_reason and not run.status.ended:
                await self._start(run, to_close=True)
