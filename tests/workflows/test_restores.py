"""Postgres is restored from a backup, while Temporal and the outside world are not."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from latchwork import ApiError, tool, use
from latchwork.store.recovery import restores
from latchwork.workflows import reconciler
from tests.activities.strategies.test_children import boss, child_of, payer
from tests.support.plans import Hold, follower, plan, until, until_delivered, until_ended
from tests.support.shop import refund
from tests.workflows.watching import (
    call_the_roll,
    delete_workflow,
    pool_of,
    until_listed,
    until_stopped,
    until_workflow,
)

_EACH_TABLE = """
    do $$ declare name text; begin
        set local session_replication_role = replica;
        set local search_path = latchwork;
        for name in select tablename from pg_tables where schemaname = 'latchwork' loop
            execute format('{}', name);
        end loop;
    end $$
"""
_SAVE = "create table snapshot.%1$I as table %1$I"
_LOAD = "delete from %1$I; insert into %1$I overriding system value table snapshot.%1$I"


@asynccontextmanager
async def forgotten(latchwork, *agents, restart=True):
    """What the block does is lost as with a disk's snapshot, which leaves no mark on Postgres."""
    pool = await pool_of(latchwork)
    await until_delivered(latchwork)
    await pool.execute("drop schema if exists snapshot cascade; create schema snapshot")
    await pool.execute(_EACH_TABLE.format(_SAVE))
    yield
    await latchwork.stop()
    restarted = "; update upkeep set booted_at = '2000-01-01'" if restart else ""
    await pool.execute(_EACH_TABLE.format(_LOAD) + restarted)
    await latchwork.serve(*agents)


async def declare(latchwork):
    return await restores.declare((await latchwork.backend()).database, "an operator says so")


async def test_a_pending_call_that_has_since_run_does_not_run_again(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    async with forgotten(latchwork, shop.agent):
        await run.approve()
        await until_listed(latchwork, run, "Completed")

    await until_stopped(latchwork, run, "restored")

    assert (await run.approvals(), run.open_calls[0].status) == ([], "unknown")
    with pytest.raises(ApiError, match=r"1\.0 \(start_refund\)"):
        await run.resume()
    await run.resume(outcomes={"1.0": {"happened": True, "result": "Receipt 1"}})
    assert (run.status, shop.paid, await run.results()) == (
        "succeeded",
        [("A", 420)],
        ["Receipt 1"],
    )
    assert (await latchwork.client.verify_audit()).faults == []


async def test_a_pending_call_that_has_not_run_is_asked_for_afresh(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    assert await declare(latchwork) == 1
    await run.resume(outcomes={"1.0": {"happened": False}})

    assert (run.status, shop.paid) == ("waiting", [])
    assert ((await run.approve()).status, shop.paid) == ("succeeded", [("A", 420)])
    assert run.usage.tool_calls == 1


async def test_no_later_change_goes_ahead_without_a_person(latchwork, shop):
    sent = []

    @tool.write
    def send():
        sent.append("mail")

    agent = follower(*shop.tools, send)
    run = await latchwork.run(agent, plan(refund(420), refund(5, "B"), use("send")))
    async with forgotten(latchwork, agent):
        await run.approve()
        await until_listed(latchwork, run, "Completed")
    await until_stopped(latchwork, run, "restored")

    await run.resume(outcomes={"1.0": {"happened": True}})
    for _ in range(2):
        [asked] = await run.approvals()
        assert "restored from a backup" in asked.note
        await run.reject()

    assert (run.status, shop.paid, sent) == ("succeeded", [("A", 420), ("B", 5)], ["mail"])


async def test_a_write_waits_for_a_persons_word_too(latchwork):
    hold = Hold()

    @tool.write(resource="outbox")
    async def send():
        await hold()

    run = await latchwork.start(follower(send), plan(use("send")))
    await hold.reached.wait()

    await declare(latchwork)

    with pytest.raises(ApiError, match=r"1\.0 \(send\)"):
        await run.resume()
    await run.resume(outcomes={"1.0": {"happened": True, "result": "Sent."}})
    assert (run.status, await run.results()) == ("succeeded", ["Sent."])


async def test_a_call_in_doubt_holds_its_resource(latchwork, shop):
    old = await latchwork.run(shop.agent, plan(refund(420)))
    await declare(latchwork)

    new = await latchwork.run(shop.agent, plan(refund(5)))

    assert (new.open_calls[0].status, shop.paid) == ("blocked", [])
    await old.resume(outcomes={"1.0": {"happened": False}})
    assert ((await until_ended(latchwork, new)).status, shop.paid) == ("succeeded", [("A", 5)])


@pytest.mark.parametrize("first", [0, 1])
async def test_a_resource_is_held_until_the_last_doubt_about_it_is_resolved(latchwork, shop, first):
    old = [await latchwork.run(shop.agent, plan(refund(420))) for _ in range(2)]
    await declare(latchwork)

    await old.pop(first).resume(outcomes={"1.0": {"happened": True}})
    new = await latchwork.run(shop.agent, plan(refund(5)))

    assert (new.status, shop.paid) == ("waiting", [])
    assert old[0].id in new.open_calls[0].waits_for
    await old[0].resume(outcomes={"1.0": {"happened": True}})
    assert ((await until_ended(latchwork, new)).status, shop.paid) == ("succeeded", [("A", 5)])


@pytest.mark.parametrize(
    "turns",
    [[refund(420), refund(500, "B")], [[refund(420), refund(500, "B")]]],
    ids=["by a turn", "within a turn"],
)
async def test_a_workflow_that_is_ahead_gives_the_restore_away(latchwork, shop, turns):
    run = await latchwork.run(shop.agent, plan(*turns))
    bystander = await latchwork.run(shop.agent, plan(refund(420, "C")))
    async with forgotten(latchwork, shop.agent, restart=False):
        await run.approve()

    await latchwork.client.approve((await run.approvals())[-1].id)

    await until_stopped(latchwork, run, "restored")
    await until_stopped(latchwork, bystander, "restored")
    assert "ahead of its rows" in run.stop.detail
    assert shop.paid.count(("A", 420)) == 1


async def test_a_run_that_the_backup_lacks_gives_it_away_and_is_ended(latchwork, shop):
    old = await latchwork.run(shop.agent, plan(refund(420)))
    async with forgotten(latchwork, shop.agent):
        lost = await latchwork.run(shop.agent, plan(refund(420, "B")))
        await until_listed(latchwork, lost, "Running")

    assert lost.id in (await until_stopped(latchwork, old, "restored")).stop.detail
    await until_workflow(latchwork, old, "TERMINATED")
    await call_the_roll(latchwork)
    await until_workflow(latchwork, lost, "TERMINATED")


async def test_with_an_empty_temporal(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(use("order_status", order="A"), refund(420)))
    await delete_workflow(latchwork, run)

    await declare(latchwork)
    await run.resume(outcomes={"2.0": {"happened": False}})

    assert ((await run.approve()).status, shop.looked_up) == ("succeeded", ["A"])


async def test_a_snapshot_beside_an_empty_temporal_is_taken_for_a_restore(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    async with forgotten(latchwork, shop.agent):
        await run.approve()
        await until_listed(latchwork, run, "Completed")
        await delete_workflow(latchwork, run)

    assert "does not know" in (await until_stopped(latchwork, run, "restored")).stop.detail


async def test_a_child_that_has_since_finished(latchwork):
    paid = []
    agent = boss(payer(paid))
    run = await latchwork.run(agent, "Pay.")
    async with forgotten(latchwork, agent):
        await run.approve()
        await until_listed(latchwork, run, "Completed")
    await until_stopped(latchwork, run, "restored")
    child = await until_stopped(latchwork, await child_of(latchwork, run), "restored")

    assert (await run.resume()).status == "waiting"
    await latchwork.client.resume(
        child.id, outcomes={"1.0": {"happened": True, "result": {"total": 420}}}
    )

    assert ((await until_ended(latchwork, run)).status, paid) == ("succeeded", [420])


async def test_a_child_that_started_after_the_backup_starts_anew_under_no_rule(latchwork):
    paid = []
    agent = boss(payer(paid), amounts=[5])
    await latchwork.serve(agent)
    await latchwork.client.pause_tool("payer")
    run = await latchwork.run(agent, "Pay.")
    async with forgotten(latchwork, agent):
        await latchwork.client.resume_tool("payer")
        await until_listed(latchwork, run, "Completed")
    await until_stopped(latchwork, run, "restored")

    await latchwork.client.resume_tool("payer")
    await run.resume()

    [asked] = await run.approvals()
    assert (asked.agent, "restored" in asked.note, paid) == ("payer", True, [5])


async def test_a_start_that_the_backups_outbox_holds_is_not_sent(latchwork, shop, monkeypatch):
    await latchwork.serve(shop.agent)
    monkeypatch.setattr((await latchwork.backend()).dispatcher, "deliver_soon", lambda *_: None)
    run = await latchwork.start(shop.agent, plan(refund(5)))

    await declare(latchwork)
    await until_delivered(latchwork)

    assert ((await run.wait()).stop.reason, run.usage.steps, shop.paid) == ("restored", 0, [])


async def test_after_a_restart_mutations_wait_for_the_check_and_then_go_on(
    latchwork, shop, monkeypatch, caplog
):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    look, go = reconciler._look_for_a_restore, asyncio.Event()

    async def slow(*arguments):
        await go.wait()
        await look(*arguments)

    monkeypatch.setattr(reconciler, "_look_for_a_restore", slow)
    await (await pool_of(latchwork)).execute("update upkeep set booted_at = '2000-01-01'")
    await latchwork.client.approve((await run.approvals())[0].id)
    await until(lambda: "checked for a restore" in caplog.text)

    assert shop.paid == []
    go.set()
    assert ((await run.wait()).status, shop.paid) == ("succeeded", [("A", 420)])


async def test_a_sweep_finishes_what_a_process_that_died_had_declared(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    pool = await pool_of(latchwork)
    await pool.execute("update upkeep set evidence = 'so it seemed', restored_at = now()")

    assert "so it seemed" in (await until_stopped(latchwork, run, "restored")).stop.detail
    await until(lambda: pool.fetchval("select evidence is null from upkeep"))


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_live_worker_drops_the_result_of_a_call_that_a_failover_lost(
    latchwork, shop, caplog, is_replaced
):
    """It must not try for ever to store it, or give it to the next call in the same place."""
    shop.before_paying = hold = Hold()
    run = await latchwork.start(shop.agent, plan(refund(1)))
    await hold.reached.wait()
    pool = await pool_of(latchwork)
    replace = "update calls set values_digest = 'of other arguments', fence = null"
    lose = "set local session_replication_role = replica; delete from calls"
    await pool.execute(replace if is_replaced else lose)

    hold.release.set()

    await until(lambda: ("taken its place" if is_replaced else "has no call 1.0") in caplog.text)
    assert "succeeded" not in [step.status for step in await run.steps("tool")]
