"""What an ordinary turn costs, and the cache and the notifications that keep it cheap."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from temporalio import activity

from latchwork import tool, use
from latchwork.activities.runtime import attempt
from latchwork.store import transcripts
from latchwork.store.db import connections
from latchwork.store.errors import Unreachable
from latchwork.store.queries.watch import RunWatch
from latchwork.store.runs.snapshots import read_snapshot
from tests.support.plans import Hold, follower, plan, until, until_step, workflow_of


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


async def test_a_read_that_is_paused_after_the_run_was_read_does_not_start(latchwork):
    async def permissions():
        if await pool.fetchval("select count(*) from calls"):
            await latchwork.client.pause_tool("page")
        return []

    pool = (await latchwork.backend()).pool
    run = await latchwork.run(follower(page, permissions=permissions), plan(use("page", number=1)))

    assert (run.status, await run.results()) == ("waiting", [])
    await until_step(run, "paused")


async def test_a_reply_whose_commit_lands_unheard_is_counted_once(latchwork, monkeypatch):
    run_transaction, unheard = attempt.run_transaction, []

    @asynccontextmanager
    async def lose_one_answer(*arguments):
        async with run_transaction(*arguments) as tx:
            yield tx
        if tx.run.turn == 1 and not unheard:
            unheard.append(tx)
            raise Unreachable("The connection broke after the commit.")

    monkeypatch.setattr(attempt, "run_transaction", lose_one_answer)
    run = await latchwork.run(follower(page), plan(use("page", number=1)))

    steps = await run.steps("model")
    spent = sum(step.detail["tokens"]["input"] + step.detail["tokens"]["output"] for step in steps)
    assert unheard
    assert ([step.status for step in steps], run.usage.tokens) == (["calls", "answer"], spent)


async def test_an_ordinary_turn_is_four_commits_and_two_reads(latchwork, monkeypatch):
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
        send = getattr(connections._AttributedConnection, name)
        monkeypatch.setattr(connections._AttributedConnection, name, counted(send))
    agent = follower(page)
    await statements_for(1)  # The first run fills the worker's caches.

    # Each of its two activities also reads the run first, in a transaction that enters the tenant.
    assert await statements_for(6) - await statements_for(1) == 5 * 25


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

    async with RunWatch(database).polling(3600) as watch, watch.listening():
        await until(listens)
        updates = []
        ending = asyncio.create_task(
            watch.until(run.id, lambda progress: updates.append(progress) or progress.status.ended)
        )
        await until(lambda: updates)
        await run.cancel()

        assert (await ending).status == "cancelled"


async def test_a_worker_forgets_a_conversation_that_it_has_not_used_for_a_while(held, monkeypatch):
    database, run = held
    row = (await read_snapshot(database.pool, run.id)).run
    row.next_message = 1
    cache = transcripts.TranscriptCache()
    monkeypatch.setattr(transcripts, "IDLE_SECONDS", 0.05)

    async def first_text():
        return (await cache.in_epoch(database.pool, row))[1][0].text

    async def is_gone():
        await asyncio.sleep(0.1)  # Poll slowly, since each use keeps it cached for longer.
        return await first_text() == "Gone"

    assert "slow" in await first_text()
    await database.pool.execute("""update messages set body = '{"role": "user", "text": "Gone"}'""")

    await until(is_gone)
