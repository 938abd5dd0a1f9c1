"""A waiting call reports what it waits for and its deadline, all measured by one clock."""

from datetime import timedelta

from latchwork import Retry, ask_user, tool, use
from tests.support.plans import follower, plan, until_step


@tool.irreversible(expires=timedelta(days=3), remind=timedelta(days=1))
def pay() -> str:
    """Pay."""
    return "paid"


@tool.read
def busy() -> str:
    """Ask a service that is busy."""
    raise Retry(after=600)


async def test_an_approval_wakes_for_its_reminder_and_then_for_its_expiry(latchwork):
    run = await latchwork.run(follower(pay), plan(use("pay")))
    [call], [approval] = run.open_calls, await run.approvals()
    assert (call.wait, call.wake_at) == ("approval", approval.expires_at - timedelta(days=1))

    await latchwork.advance(timedelta(days=2, hours=1))
    assert (await run.wait()).open_calls[0].wake_at == approval.expires_at
    await latchwork.advance(timedelta(days=2))
    ended = await run.wait()

    steps = await run.steps("approval")
    assert [step.status for step in steps] == ["pending", "reminder", "expired"]
    assert ended.ended_at - ended.created_at >= timedelta(days=3)
    assert ended.usage.seconds < 600  # The days of waiting are not charged to the budget.


async def test_a_question_and_a_pause_have_no_time_to_wake(latchwork):
    agent = follower(ask_user, busy)
    asking = await latchwork.run(agent, plan(use("ask_user", question="Which?")))
    await latchwork.client.pause_tool("busy")
    paused = await latchwork.run(agent, plan(use("busy")))

    waits = [(call.wait, call.wake_at) for call in (*asking.open_calls, *paused.open_calls)]
    assert waits == [("question", None), ("pause", None)]


async def test_a_retry_sleeps_while_its_run_stays_running(latchwork):
    started = await latchwork.start(follower(busy), plan(use("busy")))
    await until_step(started, "retry")

    run, [step] = await latchwork.client.get(started.id), await started.steps("guard")
    [call] = run.open_calls
    assert (run.status, call.wait) == ("running", "retry")
    assert call.wake_at == step.created_at + timedelta(seconds=600)
