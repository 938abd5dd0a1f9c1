"""Runs and calls wait for a time, and waiting spends none of the budget's `seconds`."""

import asyncio
from datetime import datetime, timedelta

import pytest

from latchwork import Agent, ApiError, Retry, Scripted, ask_user, tool, use, wait_until
from latchwork.activities.call import execution
from latchwork.store.db import clock
from latchwork.store.queries import event_log
from tests.support.plans import Hold, follower, plan, until, until_step

DAY = timedelta(days=1)


def payer(facts, **options):
    @tool.irreversible(resource="invoice", not_before=lambda facts: facts["due"], **options)
    def pay() -> str:
        """Pay on the due date."""
        return "Paid."

    pay.precondition(lambda: dict(facts))
    return follower(pay)


async def test_a_call_is_approved_now_and_starts_on_its_date(latchwork, identical):
    due = await latchwork.now() + 20 * DAY
    agent, pool = payer({"due": due.isoformat()}), (await latchwork.backend()).pool
    run = await latchwork.run(agent, plan(use("pay")))
    [approval] = await run.approvals()
    assert (approval.not_before, approval.expires_at) == (due, due + 7 * DAY)

    [call] = (await run.approve()).open_calls

    assert (run.status, call.wait, call.wake_at) == ("waiting", "timer", due)
    page = await event_log.read(pool, run.id, (0, 0))
    assert (page.waits, page.wake_at) == (["timer"], due)
    assert not await pool.fetch("select from locks")
    assert (await run.send("Is it paid?")).status == "waiting"
    await latchwork.advance(19 * DAY)
    assert (await run.wait()).status == "waiting"
    await latchwork.advance(DAY)
    assert await (await run.wait()).results() == ["Paid."]
    assert run.usage.seconds < 600
    await identical(run, agent)


@pytest.mark.parametrize(
    ("action", "status"), [("reject", "refused"), ("cancel", "refused"), ("end", "succeeded")]
)
async def test_a_timer_can_be_withdrawn_cancelled_or_ended(latchwork, identical, action, status):
    agent, client = payer({"due": (await latchwork.now() + 9 * DAY).date()}), latchwork.client
    run = await (await latchwork.run(agent, plan(use("pay")))).approve()
    [approval] = await run.approvals("approved")

    act = {"reject": client.reject, "cancel": client.cancel, "end": client.end_wait}[action]
    await act(approval.id if action == "reject" else run.id)

    assert [step.status for step in await (await run.wait()).steps("tool")] == [status]
    events = [entry.event for entry in await client.audit(run.id)]
    assert ("wait.ended" in events) is (action == "end")
    await identical(run, agent)


async def test_a_date_that_moves_is_waited_for_again(latchwork, identical):
    facts = {"due": await latchwork.now() + DAY}
    agent = payer(facts, auto_approve=lambda: True)
    run = await latchwork.run(agent, plan(use("pay")))
    facts["due"] += 20 * DAY

    await latchwork.advance(10 * DAY)

    assert (await run.wait()).open_calls[0].wake_at == facts["due"]
    await latchwork.advance(11 * DAY)
    assert await (await run.wait()).results() == ["Paid."]
    await identical(run, agent)


@pytest.mark.parametrize(
    ("due", "words"),
    [(31 * DAY, "lifetime"), ("9999-01-01", "lifetime"), (datetime(2030, 1, 1), "time zone")],
)
async def test_a_bad_time_is_refused_before_anyone_is_asked(latchwork, identical, due, words):
    run = await latchwork.run(agent := payer({"due": due}), plan(use("pay")))

    assert words in (await run.results())[0]
    assert await run.approvals(None) == []
    await identical(run, agent)


async def test_a_model_that_sleeps_between_checks_is_not_stuck(latchwork, identical):
    agent = follower(wait_until)
    run = await latchwork.run(agent, plan(*[use("wait_until", seconds=86400)] * 6))

    await latchwork.advance(7 * DAY)

    assert (await run.wait()).status == "succeeded"
    assert run.ended_at - run.created_at >= 6 * DAY
    await identical(run, agent)
    dry_run = await latchwork.client.fork(run.id, step=1)
    assert (await latchwork.client.wait(dry_run.id)).status != "waiting"


async def test_a_timer_rings_by_itself(latchwork):
    run = await latchwork.start(follower(wait_until), plan(use("wait_until", seconds=0.5)))

    assert (await until_step(run, "answer")).status == "succeeded"
    assert await run.results() == ["The wait is over."]


@pytest.mark.parametrize("source", ["body", "precondition"])
@pytest.mark.parametrize(("after", "status"), [(DAY / 32, "running"), (3 * DAY, "waiting")])
async def test_a_retry_is_honoured_and_spends_no_seconds(
    latchwork, identical, source, after, status
):
    failures = {source: [Retry(after=after)]}

    def fail_once(where):
        if failures.get(where):
            raise failures[where].pop()

    @tool.irreversible(auto_approve=lambda: True)
    def send() -> None:
        """Send."""
        fail_once("body")

    send.precondition(lambda: fail_once("precondition"))
    run = await latchwork.start(agent := follower(send), plan(use("send")))
    await latchwork.advance(after * 0.9)
    assert (await latchwork.client.get(run.id)).status == status

    await latchwork.advance(after * 0.1)

    assert (await run.wait()).status == "succeeded"
    assert run.usage.seconds < 600
    await identical(run, agent)


async def test_a_run_starts_at_its_time(latchwork, identical):
    agent, at = follower(), await latchwork.now() + 29 * DAY
    due, early, cancelled = [await latchwork.run(agent, plan(), start_at=at) for _ in range(3)]
    assert (due.status, due.start_at, due.usage.steps) == ("waiting", at, 0)
    with pytest.raises(ApiError, match="lifetime"):
        await latchwork.start(agent, plan(), start_at=at + 2 * DAY)

    await latchwork.client.end_wait(early.id)
    assert ((await early.wait()).status, (await cancelled.cancel()).status) == (
        "succeeded",
        "cancelled",
    )
    await latchwork.advance(29 * DAY)

    assert ((await due.wait()).status, due.ended_at >= at) == ("succeeded", True)
    for run in (due, early, cancelled):
        await identical(run, agent)


async def test_a_question_times_out(latchwork, identical):
    agent = follower(ask_user.with_timeout(DAY))
    run = await latchwork.run(agent, plan(*[use("ask_user", question="Which?")] * 2))

    await latchwork.advance(DAY)

    with pytest.raises(ApiError, match="timed out"):
        await latchwork.client.send(run.id, "That.", question="1.0")
    first, second = await (await (await run.wait()).send("This.")).results()
    assert ("did not answer" in first, second) == (True, "This.")
    await identical(run, agent)


async def test_the_clock_reaches_the_end_of_a_lifetime(latchwork):
    run = await latchwork.run(follower(ask_user), plan(use("ask_user", question="Which?")))

    await latchwork.advance(30 * DAY)

    assert (await run.wait()).stop.reason == "abandoned"


async def test_waiting_for_a_lock_spends_no_seconds_of_a_child_or_its_parent(latchwork):
    hold, pool = Hold(), (await latchwork.backend()).pool

    @tool.write(resource="server")
    async def restart() -> None:
        """Restart."""
        await hold()

    child = follower(restart, name="child")
    parent = follower(restart, child.as_tool())
    await latchwork.start(parent, plan(use("restart")), budget={"seconds": None})
    await hold.reached.wait()
    run = await latchwork.start(parent, plan(use("child", input=plan(use("restart")))))
    asleep = "select count(*) = 2 from runs where asleep_since is not null"
    await until(lambda: pool.fetchval(asleep))

    try:
        await clock.run_ahead(pool, DAY)
        hold.release.set()
        assert (await run.wait()).status == "succeeded"
    finally:
        await clock.run_ahead(pool, timedelta(0))
    assert run.usage.seconds < 600


@pytest.mark.parametrize("slow", ["model", "read"])
async def test_seconds_interrupts_a_model_call_or_a_read(latchwork, identical, slow):
    hold = Hold()

    @tool.read(timeout=300)
    async def search() -> str:
        """Search."""
        await hold()
        return "Found."

    async def reply(transcript):
        if slow == "model":
            await hold()
        return "Done." if transcript.results else use("search")

    agent = Agent("slow", Scripted(reply), tools=[search])
    run = await latchwork.run(agent, "Search.", budget={"seconds": 2})

    assert (run.status, run.stop.reason) == ("halted", "budget")
    hold.release.set()
    assert await (await run.resume(budget={"seconds": 600})).results() == ["Found."]
    await identical(run, agent)


async def test_orderly_restarts_do_not_use_up_a_calls_tries(latchwork, identical, monkeypatch):
    monkeypatch.setattr(execution, "MAX_TRIES", 2)
    begun = asyncio.Queue()

    @tool.write(idempotent=True, timeout=3600)
    async def roll_back() -> str:
        """Roll back."""
        begun.put_nowait(None)
        if restarts:
            await asyncio.Event().wait()
        return "Rolled back."

    restarts = 2
    run = await latchwork.start(agent := follower(roll_back), plan(use("roll_back")))
    while restarts:
        await begun.get()
        await latchwork.stop()
        restarts -= 1
        await latchwork.serve(agent)

    assert await (await run.wait()).results() == ["Rolled back."]
    await identical(run, agent)
