"""Faults that crashes brought out, where the short run would meet them only by luck."""

import asyncio
import threading

import psutil
import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

from latchwork import Pending, tool, use
from latchwork.settings import Settings
from latchwork.store.guards import locks
from latchwork.workflows import reconcile, reconciler
from latchwork.workflows.connection import connect
from tests.support.plans import follower, plan, until, until_ended
from tests.support.shop import Shop, break_down, refund


async def test_tries_that_ended_are_not_taken_for_lost(latchwork):
    @tool.irreversible(auto_approve=lambda: True, idempotent=True)
    async def wire():
        raise ConnectionError

    wire.reconcile(lambda: None)

    run = await latchwork.run(follower(wire), plan(use("wire")))

    assert [call.status for call in run.open_calls] == ["unconfirmed"]
    assert "lost_try" not in [step.name for step in await latchwork.client.steps(run.id)]


async def test_a_callback_corrects_a_person_who_denied_a_call_that_was_only_slow(latchwork):
    may_return = threading.Event()

    @tool.irreversible(auto_approve=lambda: True, timeout=0.1)
    def wire() -> str | Pending:
        may_return.wait(60)
        return Pending("wired")

    async def has_succeeded():
        return "succeeded" in [step.status for step in await run.steps("tool")]

    run = await latchwork.run(follower(wire), plan(use("wire")))
    await run.resume(outcomes={"1.0": {"happened": False}})
    await latchwork.client.callback("wired", "Sent.")
    may_return.set()
    await until(has_succeeded)

    assert "late_result" in [step.name for step in await latchwork.client.steps(run.id)]


async def test_a_poll_does_not_outlive_the_heartbeat_of_a_worker_that_froze(latchwork):
    """The stock server keeps it for a minute, and hands it the very tasks that the worker lost."""
    client = await connect(latchwork.settings)
    request = PollActivityTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name="nothing-comes")
    )

    polling = client.workflow_service.poll_activity_task_queue(request)

    assert not (await asyncio.wait_for(polling, 3 * Settings().heartbeat_seconds)).task_token


@pytest.mark.parametrize("obstacle", ["a doubt", "a paused tool"])
async def test_a_blocked_run_wakes_though_the_api_died_as_it_freed_it(
    latchwork, monkeypatch, obstacle
):
    async def never_reached(_):
        return []

    monkeypatch.setattr(locks, "wake_blocked", never_reached)
    shop = Shop()
    await latchwork.serve(shop.agent)
    if obstacle == "a doubt":
        shop.before_paying = break_down
        halted = await latchwork.run(shop.agent, plan(refund(10)))
        shop.before_paying = None
    else:
        await latchwork.client.pause_tool("start_refund")
    waiter = await latchwork.run(shop.agent, plan(refund(20)))
    assert waiter.status == "waiting"

    if obstacle == "a doubt":
        await halted.resume(outcomes={"1.0": {"happened": False}})
    else:
        await latchwork.client.resume_tool("start_refund")
    await until_ended(latchwork, waiter)

    assert shop.paid == [("A", 20)]


async def test_the_check_for_a_restore_outwaits_a_slow_temporal(latchwork, latchwork_stack):
    """Mutations are held until it has its lists, so giving up on each would hold them for good."""
    client, server = await connect(latchwork.settings), psutil.Process(latchwork_stack.temporal_pid)

    server.suspend()
    try:
        listing = asyncio.create_task(
            reconciler._list_workflows(client, "TaskQueue = 'nothing-comes'")
        )
        await asyncio.wait([listing], timeout=reconcile.RPC_TIMEOUT.total_seconds() + 1)
    finally:
        server.resume()

    assert await listing == {}
