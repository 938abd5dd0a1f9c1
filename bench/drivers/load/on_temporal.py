"""What the drivers on Temporal share: a worker with raised limits, and approval by a signal."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from bench.drivers import load

TIMEOUT = timedelta(seconds=load.PATIENCE_SECONDS)
POLLERS = 20
_approvers: set[asyncio.Task[None]] = set()


@activity.defn
async def ask_approver(run: int) -> None:
    """Tell the approver of a request, and return without waiting for the decision.

    Args:
        run: The number of the run that asks.
    """
    asking = activity.client().get_workflow_handle(activity.info().workflow_id or "")

    async def decide() -> None:
        await load.approver_decides(run)
        await asking.signal("approve")

    _approvers.add(task := asyncio.create_task(decide()))
    task.add_done_callback(_approvers.discard)


class Approvable:
    """The base of a workflow that can wait for one approval."""

    _is_approved = False

    @workflow.signal
    def approve(self) -> None:
        """Grant the approval."""
        self._is_approved = True

    async def until_approved(self, run: int) -> None:
        """Ask the approver, and wait for the signal.

        Args:
            run: The run's number.
        """
        await workflow.execute_activity(ask_approver, run, start_to_close_timeout=TIMEOUT)
        await workflow.wait_condition(lambda: self._is_approved)


async def serve(client: Client, agent: Any, activities: Sequence[Callable[..., Any]] = ()) -> None:
    """Start a worker, and serve the benchmark's jobs.

    Args:
        client: The connection to Temporal, with the system's plugin.
        agent: The workflow's class.
        activities: The activities that the plugin does not add.
    """
    queue = uuid.uuid4().hex

    async def run(goal: str) -> object:
        return await client.execute_workflow(
            agent.run,
            goal,
            id=uuid.uuid4().hex,
            task_queue=queue,
            task_timeout=timedelta(minutes=2),  # This is the most that Temporal allows.
        )

    async with Worker(
        client,
        task_queue=queue,
        workflows=[agent],
        activities=[ask_approver, *activities],
        max_cached_workflows=load.SLOTS,
        max_concurrent_activities=load.SLOTS,
        max_concurrent_local_activities=load.SLOTS,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(POLLERS),
    ):
        await load.serve(run)
