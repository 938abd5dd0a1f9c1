"""One caller's load does not stall the others, and time in a queue is shown and not spent."""

import asyncio
from datetime import UTC, datetime, timedelta

import httpx2
import pytest

from latchwork import Agent, Budget, Scripted, Toolset, tool, use
from latchwork.activities.runtime import capacity, pacing
from latchwork.activities.runtime.attempt import heartbeat_interval
from latchwork.machine.run import RunStatus
from latchwork.settings import Settings
from latchwork.store.rows import RunRow
from latchwork.store.runs import outbox, queueing
from latchwork.workflows import dispatch
from tests.api.streams.wire import key_of
from tests.support.commands import command_of
from tests.support.plans import follower, plan, until, until_ended, workflow_of


class Stuck:
    """An app whose reads and model hang until `release` is set, with a count of what hangs."""

    def __init__(self, timeout=30):
        self.now, self.most, self.release = 0, 0, asyncio.Event()

        @tool.read(timeout=timeout)
        async def hang(n: int = 0) -> str:
            """Wait."""
            return await self._hang()

        @tool.read
        async def quick() -> str:
            """Answer at once."""
            return "Here."

        @tool.irreversible
        async def pay(amount: int) -> str:
            """Pay."""
            return "Paid."

        self.reader = follower(hang, quick, pay, name="reader")
        self.thinker = Agent("thinker", Scripted(self._hang))

    async def _hang(self, _transcript=None):
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            await self.release.wait()
        finally:
            self.now -= 1
        return "Done."


async def serve(latchwork, *agents, **settings):
    for name, value in settings.items():
        setattr(latchwork.settings, name, value)
    await latchwork.serve(*agents)


async def fill(latchwork):
    """Return an app whose worker has one slot for the tester, which a model call holds."""
    app = Stuck()
    await serve(latchwork, app.reader, app.thinker, slots=3)
    await latchwork.client.start("thinker", "Think.")
    await until(lambda: app.now == 1)
    return app


async def until_true_of(latchwork, run, condition):
    async def check():
        return condition(found := await latchwork.client.get(run.id)) and found

    return await until(check)


async def console_page(latchwork, path):
    async with httpx2.AsyncClient(
        base_url="http://latchwork.test/console",
        headers={"Sec-Fetch-Site": "same-origin"},
        transport=httpx2.ASGITransport(latchwork.app),
    ) as browser:
        await browser.post("/sign-in", data={"key": key_of(latchwork.client)})
        return (await browser.get(path)).text


async def until_queued_for(latchwork, run, seconds):
    def is_long_enough(found):
        since = found.queued_since
        return since and datetime.now(UTC) - since > timedelta(seconds=seconds)

    return await until_true_of(latchwork, run, is_long_enough)


@pytest.mark.parametrize("hung", ["local reads", "reads", "models"])
async def test_others_go_on_and_cancels_work_while_one_caller_fills_the_worker(latchwork, hung):
    app, busy = Stuck(timeout=30 if hung == "local reads" else 600), latchwork.client
    await serve(latchwork, app.reader, app.thinker, slots=12)
    if hung == "models":
        runs = [await busy.start("thinker", "Think.") for _ in range(14)]
    else:
        reads = plan([use("hang", n=n) for n in range(7)])
        runs = [await busy.start("reader", reads) for _ in range(2)]
    await until(lambda: app.now == 10)

    for tenant in ("acme", "default"):
        other = await latchwork.client_for("ann", "run", tenant=tenant)
        run = await other.wait((await other.start("reader", plan(use("quick")))).id)
        assert run.status == "succeeded"
    assert (app.now, app.most) == (10, 10)
    for run in reversed(runs):
        await busy.cancel(run.id)
    assert {(await until_status(busy, run)) for run in runs} == {"cancelled"}


async def until_status(client, run):
    return (await client.wait(run.id)).status


@pytest.mark.parametrize("setting", ["tenant_slots", "principal_slots", "agent_slots"])
async def test_a_ceiling_holds_with_nobody_else_there(latchwork, setting):
    app = Stuck()
    await serve(latchwork, app.thinker, **{setting: 2})
    runs = [await latchwork.client.start("thinker", "Think.") for _ in range(3)]
    pool = (await latchwork.backend()).pool

    async def one_has_waited():
        return await queueing.count(pool) == 1 and await queueing.longest_wait(pool) > 0.5

    await until(one_has_waited)
    app.release.set()

    assert {await until_status(latchwork.client, run) for run in runs} == {"succeeded"}
    assert app.most == 2


@pytest.mark.parametrize("patience", [60, 0.2], ids=["in the worker", "sent away"])
async def test_a_queued_run_is_shown_so_and_spends_no_seconds(latchwork, monkeypatch, patience):
    monkeypatch.setattr(capacity, "PATIENCE_SECONDS", patience)
    app = await fill(latchwork)
    run = await latchwork.client.start("thinker", "Think.", budget=Budget(seconds=2))
    doomed = await latchwork.client.start("thinker", "Think.")

    queued = await until_queued_for(latchwork, run, 2.5)
    assert (queued.status, queued.queued_since) == ("running", queued.created_at)
    assert "queued for a worker" in await command_of(latchwork, f"show {run.id}")
    assert "running, queued" in await command_of(latchwork, "runs")
    assert "It has waited for a worker since" in await console_page(latchwork, f"/runs/{run.id}")
    await latchwork.client.cancel(doomed.id)
    assert await until_status(latchwork.client, doomed) == "cancelled"
    app.release.set()

    ended = await latchwork.client.wait(run.id)
    assert (ended.status, ended.queued_since, app.most) == ("succeeded", None, 1)
    assert ended.queued_seconds > 2.5
    lasted = (ended.ended_at - ended.created_at).total_seconds()
    assert ended.usage.seconds + ended.queued_seconds == pytest.approx(lasted, abs=0.01)


async def test_a_toolsets_queued_call_is_shown_so(latchwork):
    app, client = Stuck(), latchwork.client
    gates = Toolset("gates", [app.reader.tools["quick"]])
    await serve(latchwork, app.thinker, gates, principal_slots=1)
    await client.start("thinker", "Think.")
    await until(lambda: app.now == 1)

    queued = await client.call("gates", "quick", wait=0)
    assert (queued.status, queued.queued_since) == ("running", queued.created_at)
    assert ">queued<" in await console_page(latchwork, "/calls")
    app.release.set()

    await client.wait(queued.run)
    assert (await client.get_call(queued.id)).queued_since is None
    assert ">queued<" not in await console_page(latchwork, "/calls")


async def test_a_decision_and_an_edit_need_no_slot_but_the_call_does(latchwork, monkeypatch):
    monkeypatch.setattr(capacity, "PATIENCE_SECONDS", 0.2)
    app = Stuck()
    await serve(latchwork, app.reader, app.thinker, principal_slots=1)
    run = await latchwork.run(app.reader, plan(use("pay", amount=5)))
    await latchwork.client.start("thinker", "Think.")
    await until(lambda: app.now == 1)

    [approval] = await run.approvals()
    await latchwork.client.approve(approval.id, arguments={"amount": 4})
    held = await until_true_of(latchwork, run, lambda it: it.open_calls[0].wait == "queue")
    assert (held.status, held.open_calls[0].waits_for) == ("running", "Waiting for a worker")
    app.release.set()

    [result] = await (await until_ended(latchwork, run)).results()
    assert result.endswith('{"amount": 4}.\nPaid.')


async def test_a_run_spends_nothing_while_no_worker_runs_and_nor_does_its_parent(latchwork):
    app = Stuck()
    parent = follower(app.thinker, name="parent")
    await serve(latchwork, parent, app.thinker, agent_slots=1)
    await latchwork.client.start("thinker", "Think.")
    await until(lambda: app.now == 1)
    run = await latchwork.client.start("parent", plan(use("thinker", input="Think.")))
    pool = (await latchwork.backend()).pool

    async def child_has_waited():
        return await queueing.longest_wait(pool) > 1.5

    await until(child_has_waited)
    app.release.set()
    assert (await latchwork.client.wait(run.id)).queued_seconds > 1.5

    await latchwork.stop()
    run = await latchwork.client.start("parent", plan())
    assert (await until_queued_for(latchwork, run, 0.2)).usage.seconds == 0


async def test_a_backlog_waits_in_the_outbox_and_behind_other_callers(latchwork, monkeypatch):
    monkeypatch.setattr(dispatch, "MANY_OF_PRINCIPAL", 2)
    agent, pool = follower(), (await latchwork.backend()).pool
    await latchwork.serve(agent)
    await latchwork.stop()
    runs = [await latchwork.client.start("follower", plan()) for _ in range(outbox.MOST_QUEUED + 3)]
    other = await latchwork.client_for("ann", "run", tenant="acme")
    newcomer = await other.start("follower", plan())

    async def priority_of(run):
        described = await (await workflow_of(latchwork, run)).describe()
        return described.raw_info.priority.priority_key

    await until(lambda: pool.fetchval("select count(*) = 3 from latchwork.outbox"))
    held = {run_id for (run_id,) in await pool.fetch("select run from outbox")}
    assert (held, await outbox.size(pool)) == ({run.id for run in runs[-3:]}, 0)
    assert (await priority_of(newcomer), await priority_of(runs[-4])) == (2, 5)
    await latchwork.client.cancel(runs[-1].id)
    await latchwork.serve(agent)

    statuses = [await until_status(latchwork.client, run) for run in runs]
    assert statuses == ["succeeded"] * (len(runs) - 1) + ["cancelled"]


@pytest.mark.parametrize(("size", "at_once"), [(10, 24), (2**20, 14)])
async def test_large_results_limit_how_many_calls_start(latchwork, size, at_once):
    app = Stuck()

    @tool.read(timeout=600, overflow="truncate")
    async def fetch(n: int) -> str:
        """Fetch a page."""
        return "x" * size if n < 0 else await app._hang()

    agent = follower(fetch)
    await serve(latchwork, agent, result_megabytes=16)
    await latchwork.run(agent, plan(use("fetch", n=-1)))
    reads = plan([use("fetch", n=n) for n in range(8)])
    runs = [await latchwork.client.start("follower", reads) for _ in range(3)]
    await until(lambda: app.now >= at_once)
    if at_once < 24:
        pool = (await latchwork.backend()).pool

        async def some_wait():
            return await queueing.longest_wait(pool) > 0.5

        await until(some_wait)
    assert app.now == at_once
    app.release.set()

    assert {await until_status(latchwork.client, run) for run in runs} == {"succeeded"}


async def test_activities_need_permits_only_while_temporal_is_slow():
    pace, busy = pacing.Pace(), ("acme", "ann")
    temporals_time = datetime.now(UTC) - timedelta(hours=1)  # Its clock may be anywhere.
    pace.note_arrival(temporals_time)
    assert pace.claim(busy, 5) is None

    pace.note_arrival(temporals_time - timedelta(seconds=0.1))
    claims = [pace.claim(busy, 5) for _ in range(3)]
    assert [claim.granted for claim in claims] == [True, True, False]
    assert pace.claim(("globex", "bob"), 2).granted
    pace.give_back(claims[0], 5)
    assert not claims[2].granted
    await until(lambda: claims[2].granted)


async def test_work_that_gets_no_permit_goes_ahead_before_it_needs_a_heartbeat(monkeypatch):
    assert heartbeat_interval(Settings().heartbeat_seconds) / 2 >= capacity.PERMIT_SECONDS
    monkeypatch.setattr(capacity, "PERMIT_SECONDS", 0.05)
    worker, busy = capacity.Capacity(), ("acme", "ann")
    worker.pace.delay = 1
    never_given_back = [worker.pace.claim(busy, 5) for _ in range(2)]

    async with asyncio.timeout(30):
        await worker.keep_pace(ticket := capacity.Ticket("run"), busy, 5)

    assert all(claim.granted for claim in never_given_back)
    assert ticket.waited > 0


def test_reads_that_hang_locally_leave_workflow_tasks_for_control_work():
    worker = capacity.Capacity()

    admitted = sum(worker.admit_local(capacity.Ticket(str(n))) for n in range(1000))

    assert 100 < admitted < capacity.WORKFLOW_TASKS


def test_waits_that_overlap_are_taken_off_once():
    start = datetime(2030, 1, 1, tzinfo=UTC)
    run = RunRow.__new__(RunRow)
    run.status, run.status_since = RunStatus.RUNNING, start

    def at(seconds):
        return start + timedelta(seconds=seconds)

    run.enter_queue(at(1))
    assert run.seconds_at(at(9)) == 1
    run.leave_queue(at(10))
    run.leave_queue(at(12), waited=11)
    run.leave_queue(at(12), waited=11)
    assert (run.seconds_at(at(13)), run.queued_seconds) == (2, 11)

    run.set_asleep(True, at(13))
    run.leave_queue(at(20), waited=5)
    run.set_asleep(False, at(20))
    run.leave_queue(at(21), waited=9)
    run.move(RunStatus.SUCCEEDED, at(22))
    assert run.seconds == 3
