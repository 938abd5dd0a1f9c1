"""A schedule's clock, which is a Temporal Schedule, and the workflow that it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from temporalio import client, workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.service import RPCError, RPCStatusCode

from latchwork import names
from latchwork.store.errors import Invalid
from latchwork.store.firings import Fire
from latchwork.store.schedules import ScheduleRow

_DUE_AT = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_RPC_TIMEOUT = timedelta(seconds=5)
_UNTIL_IT_WORKS = RetryPolicy(maximum_interval=timedelta(seconds=10))


@workflow.defn(name=names.FIRING_WORKFLOW, sandboxed=False)
class FiringWorkflow:
    """It ends once the run is on record. The run has a workflow of its own, like any other."""

    @workflow.run
    async def run(self, schedule_id: str) -> str:
        info = workflow.info()
        due_at = info.typed_search_attributes.get(_DUE_AT) or info.workflow_start_time
        outcome: str = await workflow.execute_activity(
            names.stored_name(Fire),
            Fire(schedule_id, due_at),
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=_UNTIL_IT_WORKS,
        )
        return outcome


class Clock:
    """Every method can be repeated."""

    def __init__(self, temporal: client.Client, row: ScheduleRow) -> None:
        self._temporal = temporal
        self._row = row
        self._handle = temporal.get_schedule_handle(row.id)

    async def start(self, task_queue: str) -> None:
        wanted = self._schedule(task_queue)
        try:
            await self._temporal.create_schedule(self._row.id, wanted, rpc_timeout=_RPC_TIMEOUT)
        except client.ScheduleAlreadyRunningError:
            update = client.ScheduleUpdate(wanted)
            await self._handle.update(lambda _: update, rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.INVALID_ARGUMENT:
                raise
            raise Invalid(f"The `cron` or `time_zone` cannot be used: {error.message}.") from None

    async def stop(self) -> None:
        with _unless_gone():
            await self._handle.pause(rpc_timeout=_RPC_TIMEOUT)

    async def remove(self) -> None:
        with _unless_gone():
            await self._handle.delete(rpc_timeout=_RPC_TIMEOUT)

    async def next_times(self) -> list[datetime]:
        """Empty if it was paused or deleted, here or in Temporal's own UI."""
        with _unless_gone():
            found = await self._handle.describe(rpc_timeout=_RPC_TIMEOUT)
            if not found.schedule.state.paused:
                return list(found.info.next_action_times)
        return []

    def _schedule(self, task_queue: str) -> client.Schedule:
        row = self._row
        spec = client.ScheduleSpec(time_zone_name=row.time_zone)
        if row.every:
            # Temporal counts from 1970, by which every weekly interval would fall on a Thursday.
            offset = timedelta(seconds=int(row.created_at.timestamp()) % row.every)
            spec.intervals = [client.ScheduleIntervalSpec(timedelta(seconds=row.every), offset)]
        elif row.cron:
            spec.cron_expressions = [row.cron]
        return client.Schedule(
            client.ScheduleActionStartWorkflow(
                FiringWorkflow.run, row.id, id=row.id, task_queue=task_queue
            ),
            spec,
            # Overlap is a matter of runs, which only Postgres knows, so every firing goes to it.
            client.SchedulePolicy(
                client.ScheduleOverlapPolicy.ALLOW_ALL, timedelta(seconds=row.catch_up)
            ),
        )


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
