"""The quick way to write a turn does what the row lock would, and costs what the docs say."""

import asyncio
import json

import pytest
from temporalio import activity

from latchwork import LATS, Agent, Budget, Scripted, tool, use
from latchwork.activities import relay
from latchwork.store import connecting, glances, transcript_cache
from latchwork.store.errors import Unreachable
from latchwork.store.glances import NeedsLock, glance, open_unlocked
from latchwork.store.ledger import open_ledger
from latchwork.store.watch import RunWatch
from latchwork.transcript import Message
from tests.runtime.plans import Hold, follower, plan, until, until_step, workflow_of


@tool.read
async def page(number: int, size: int = 10) -> str:
    """Read a page."""
    return f"{number} " * size


@pytest.fixture
async def held(latchwork):
    """The database, and a run whose one call has started."""
    hold = Hold()

    @tool.read(timeout=600)
    async def slow() -> None:
        """Take a while."""
        await hold()

    run = await latchwork.start(follower(slow), plan(use("slow")))
    await hold.reached.wait()
    yield (await latchwork.backend()).database, run
    hold.release.set()


async def add_step(database, seen):
    async with open_unlocked(database, seen) as ledger:
        ledger.step("guard", "probe", message=ledger.append(Message("user", "Hello")))
        (await ledger.call(1, 0)).waits_for = "the probe"


async def test_one_write_follows_another_with_no_read_between(held):
    database, run = held
    seen = await glance(database.pool, run.id, (1, 0))

    await add_step(database, seen)
    await add_step(database, seen)

    fresh = await glance(database.pool, run.id, (1, 0))
    assert (seen.run, seen.call, seen.version) == (fresh.run, fresh.call, fresh.version)
    assert [step.name for step in await run.steps("guard")] == ["probe", "probe"]


async def test_nothing_is_written_once_another_has_changed_so_much_as_a_call(held):
    database, run = held
    seen = await glance(database.pool, run.id, (1, 0))
    async with open_ledger(database, run.id) as ledger:
        (await ledger.call(1, 0)).tries += 1
    before = await glance(database.pool, run.id, (1, 0))
    messages = await database.pool.fetchval("select count(*) from messages")

    with pytest.raises(NeedsLock):
        await add_step(database, seen)

    after = await glance(database.pool, run.id, (1, 0))
    assert (after.run, after.call, await run.steps("guard")) == (before.run, before.call, [])
    assert await database.pool.fetchval("select count(*) from messages") == messages


async def test_a_write_waits_for_the_lock_and_then_gives_way_to_its_holder(held):
    database, run = held
    seen = await glance(database.pool, run.id, (1, 0))
    waiting = """select count(*) from pg_stat_activity
                 where datname = current_database() and wait_event_type = 'Lock'"""

    async with open_ledger(database, run.id) as ledger:
        writing = asyncio.create_task(add_step(database, seen))
        await until(lambda: database.pool.fetchval(waiting))
        ledger.step("guard", "holder")

    with pytest.raises(NeedsLock):
        await writing
    assert [step.name for step in await run.steps("guard")] == ["holder"]


async def test_a_read_that_is_paused_after_the_glance_does_not_start(latchwork):
    async def permissions():
        if await pool.fetchval("select count(*) from calls"):
            await latchwork.client.pause_tool("page")
        return []

    pool = (await latchwork.backend()).pool
    run = await latchwork.run(follower(page, permissions=permissions), plan(use("page", number=1)))

    assert (run.status, await run.results()) == ("waiting", [])
    await until_step(run, "paused")


async def test_every_write_can_be_made_again_under_the_lock(latchwork, monkeypatch):
    """A search keeps a tree in memory, and a tight budget rewrites the request."""

    async def trace():
        run = await latchwork.run(agent, "Read page 1.", budget=Budget(tokens=9000))
        steps = [(s.kind, s.name, s.status, s.detail.get("branch")) for s in await run.steps()]
        limits = [step.detail["max_output"] for step in await run.steps("model")]
        return run.status, steps, limits

    async def always_late(*_):
        raise NeedsLock

    async def policy(transcript):
        if transcript.purpose == "value":
            return json.dumps({"score": 1 if "Done" in transcript.messages[-1].text else 0.6})
        return "Done." if transcript.results else use("page", number=1)

    agent = Agent("searcher", Scripted(policy), tools=[page], strategy=LATS())
    unhindered = await trace()
    monkeypatch.setattr(glances._Unlocked, "_execute", always_late)

    assert await trace() == unhindered
    assert unhindered[0] == "succeeded"
    assert any(branch for *_, branch in unhindered[1])
    assert len(set(unhindered[2])) > 1


async def test_a_reply_whose_commit_lands_unheard_is_counted_once(latchwork, monkeypatch):
    execute, unheard = glances._Unlocked._execute, []

    async def lose_one_answer(ledger, statement):
        await execute(ledger, statement)
        if ledger.run.turn == 1 and not unheard:
            unheard.append(statement)
            raise Unreachable("The connection broke after the commit.")

    monkeypatch.setattr(glances._Unlocked, "_execute", lose_one_answer)
    run = await latchwork.run(follower(page), plan(use("page", number=1)))

    steps = await run.steps("model")
    spent = sum(step.detail["tokens"]["input"] + step.detail["tokens"]["output"] for step in steps)
    assert unheard
    assert ([step.status for step in steps], run.usage.tokens) == (["calls", "answer"], spent)


async def test_an_ordinary_turn_is_four_statements(latchwork, monkeypatch):
    """Whatever an activity sends counts, whichever table it names, and so do begin and commit."""
    sent_by = []

    def counted(send):
        def counting(*arguments, **options):
            if activity.in_activity():
                sent_by.append(activity.info().workflow_id)
            return send(*arguments, **options)

        return counting

    async def statements_for(turns):
        run = await latchwork.run(agent, plan(*(use("page", number=n) for n in range(turns))))
        return sent_by.count(run.id)

    for name in ("execute", "executemany", "fetch", "fetchmany", "fetchrow", "fetchval"):
        send = getattr(connecting._Connection, name)
        monkeypatch.setattr(connecting._Connection, name, counted(send))
    agent = follower(page)
    await statements_for(1)  # The first run fills the worker's caches.

    assert await statements_for(6) - await statements_for(1) == 5 * 4


@pytest.mark.parametrize("turn", [1, 2], ids=["before the read", "before the next turn"])
@pytest.mark.parametrize("change", ["revoke", "cancel", "note"])
async def test_what_changes_between_two_activities_is_seen(latchwork, monkeypatch, turn, change):
    take, pending = relay.Relay.take, [turn]
    users = asyncio.get_running_loop()

    async def make_change(run_id):
        if change == "revoke":
            await latchwork.revoke("caller")
        elif change == "cancel":
            await latchwork.client.cancel(run_id)
        else:
            await latchwork.client.send(run_id, "Hurry.")

    def take_late(self, run_id, call):
        seen = take(self, run_id, call)
        if seen and pending and (1 if call else 2) == turn:
            asyncio.run_coroutine_threadsafe(make_change(run_id), users).result(60)
            pending.clear()
        return seen

    monkeypatch.setattr(relay.Relay, "take", take_late)
    caller = await latchwork.client_for("caller", "run")
    started = await latchwork.start(follower(page), plan(use("page", number=1)), client=caller)
    run = await latchwork.client.wait(started.id)

    steps = await latchwork.client.steps(run.id)
    read = any((step.name, step.status) == ("page", "succeeded") for step in steps)
    asked = [step.detail["messages"] for step in steps if step.kind == "model"]
    assert not pending
    assert (run.status, read, asked) == {
        "revoke": ("halted", turn == 2, [1]),
        "cancel": ("cancelled", turn == 2, [1]),
        "note": ("succeeded", True, [1, 4]),
    }[change]


@pytest.mark.parametrize("size", [1, 5000])
async def test_an_ordinary_turn_adds_under_1500_bytes_of_history(latchwork, size):
    async def history_of(turns):
        reads = (use("page", number=n, size=size) for n in range(turns))
        workflow = await workflow_of(latchwork, await latchwork.run(agent, plan(*reads)))
        await workflow.result()
        return (await workflow.describe()).raw_info.history_size_bytes

    agent = follower(page)

    assert 0 < (await history_of(12) - await history_of(2)) / 10 < 1500


async def test_a_waiter_hears_of_a_new_status_without_polling(held):
    database, run = held
    listeners = """select pid from pg_stat_activity
                   where datname = current_database() and query ilike 'listen%'"""
    others = len(await database.pool.fetch(listeners))

    async def listens():
        return len(await database.pool.fetch(listeners)) > others

    async with RunWatch(database).beating(3600) as watch, watch.listening():
        await until(listens)
        pulses = []
        ending = asyncio.create_task(
            watch.until(run.id, lambda pulse: pulses.append(pulse) or pulse.status.ended)
        )
        await until(lambda: pulses)
        await run.cancel()

        assert (await ending).status == "cancelled"


async def test_a_worker_forgets_a_conversation_that_it_has_not_used_for_a_while(held, monkeypatch):
    database, run = held
    row = (await glance(database.pool, run.id)).run
    row.next_message = 1
    cache = transcript_cache.TranscriptCache()
    monkeypatch.setattr(transcript_cache, "IDLE_SECONDS", 0.05)

    async def first_text():
        return (await cache.in_epoch(database.pool, row))[1][0].text

    async def is_gone():
        await asyncio.sleep(0.1)  # Each use keeps it for longer.
        return await first_text() == "Gone"

    assert "slow" in await first_text()
    await database.pool.execute("""update messages set body = '{"role": "user", "text": "Gone"}'""")

    await until(is_gone)
