"""Runs wait across deploys, workers of two versions overlap, and sometimes none is left."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
import temporalio.worker
from temporalio.common import RetryPolicy

from latchwork import Agent, ApiError, Worker, tool, use
from latchwork.activities import decide
from latchwork.activities.runtime.attempt import Superseded
from latchwork.client import client as client_module
from latchwork.store.errors import Unreachable
from latchwork.store.workers import deploys, presence
from latchwork.testing import Harness
from latchwork.workflows import polling
from tests.activities.strategies.test_children import boss, payer
from tests.activities.test_deploys import with_another_schema
from tests.provider import Use
from tests.support.plans import Hold, follower, plan, until, until_ended
from tests.support.shop import Shop, refund
from tests.workflows.watching import after_sweeps, pool_of

AT_ONCE = RetryPolicy(timedelta(milliseconds=10), backoff_coefficient=1)


async def listed(latchwork):
    return [agent.name for agent in await latchwork.client.agents()]


async def test_runs_wait_across_two_deploys(latchwork, provider):
    model, first, last = provider.alias(), Shop(), Shop()
    names = ["reworded", "changed", "pruned", "removed"]
    await latchwork.serve(*(Agent(name, model, "First", first.tools) for name in names))
    runs = {}
    for name in names:
        provider.queue(Use("start_refund", {"order": name, "amount": 420}))
        runs[name] = await latchwork.client.wait((await latchwork.client.start(name, name)).id)

    await latchwork.serve(*(Agent(name, model, "Second", Shop().tools) for name in names))
    await latchwork.serve(
        Agent("reworded", model, "Third", last.tools),
        Agent("changed", model, "Third", [last.order_status, *with_another_schema()]),
        Agent("pruned", model, "Third", [last.order_status]),
    )
    provider.queue("Refunded.", "It could not be done.", "It could not be done.")
    for name in names:
        await latchwork.client.approve((await latchwork.client.approvals(run=runs[name].id))[0].id)
        runs[name] = await latchwork.client.wait(runs[name].id)

    assert (first.paid, last.paid) == ([], [("reworded", 420)])
    assert [run.status for run in runs.values()] == ["succeeded"] * 3 + ["halted"]
    assert all("First" in request.instructions for request in provider.requests)
    for request in provider.requests[-2:]:
        assert "changed or removed" in request.results[0]
    assert runs["removed"].stop.reason == "unserved"
    assert (await latchwork.client.cancel(runs["removed"].id)).id == runs["removed"].id
    assert (await latchwork.client.wait(runs["removed"].id)).status == "cancelled"


async def test_a_removed_agent_cannot_be_started_and_its_runs_go_on_when_it_is_back(
    latchwork, shop, replay_export, tmp_path
):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    await latchwork.serve(follower(name="another"))

    assert await listed(latchwork) == ["another"]
    with pytest.raises(ApiError, match="no agent named 'refunds'"):
        await latchwork.client.start("refunds", plan())
    assert "has the agent refunds" in (await run.wait()).unserved
    await run.approve()
    assert (run.status, run.stop.reason, shop.paid) == ("halted", "unserved", [])

    await latchwork.serve(shop.agent)
    await until_ended(latchwork, run)
    assert (run.status, run.unserved, shop.paid) == ("succeeded", None, [("A", 420)])
    (export := tmp_path / "run.json").write_text(await latchwork.client.export(run.id))
    await replay_export(export, shop.agent)


async def test_a_child_stays_halted_while_its_parents_agent_is_gone(latchwork):
    paid = []
    run = await latchwork.run(parent := boss(helper := payer(paid)), "Pay.")
    await latchwork.serve(helper)

    await latchwork.client.approve((approval := (await run.approvals())[0]).id)
    assert "agent boss" in (await latchwork.client.wait(approval.run)).stop.detail
    await after_sweeps(latchwork)

    assert "resume" not in [step.name for step in await latchwork.client.steps(approval.run)]
    await latchwork.serve(parent)
    assert ((await until_ended(latchwork, run)).status, paid) == ("succeeded", [420])


async def test_a_run_with_no_worker_says_so_and_goes_on_when_there_is_one(
    latchwork, shop, monkeypatch, caplog
):
    await latchwork.serve(shop.agent)
    await latchwork.stop()
    monkeypatch.setattr(client_module, "POLL_SECONDS", 0.1)

    run = await latchwork.client.start("refunds", plan(refund(5)))
    waiting = asyncio.create_task(latchwork.client.wait(run.id))

    assert (
        run.unserved == f"No worker is running on the task queue {latchwork.settings.task_queue}."
    )
    await until(lambda: run.unserved in caplog.text)
    await latchwork.serve(shop.agent)
    assert ((await waiting).status, shop.paid) == ("succeeded", [("A", 5)])


async def test_a_worker_that_died_counts_only_until_its_lease_runs_out(latchwork, shop):
    latchwork.settings.heartbeat_seconds = 600  # So that it does not renew it.
    run = await latchwork.run(shop.agent, plan(refund(420)))
    assert run.unserved is None

    await (await pool_of(latchwork)).execute("update workers set alive_until = now()")

    assert "No worker is running" in (await run.wait()).unserved


async def test_an_outage_of_postgres_makes_no_worker_look_dead(latchwork, shop):
    database, lease = (await latchwork.backend()).database, timedelta(minutes=5)
    served = [shop.agent.define({})]
    present = {
        name: presence.WorkerLease("queue", name, served, ["refunds"], lease, name)
        for name in ("old", "new", "dead")
    }
    for each in present.values():
        await each.renew(database)
    await database.pool.execute(
        "update workers set alive_until = now() - interval '1 hour' * (1 + (id = 'dead')::int)"
    )

    await present["old"].renew(database)

    assert await deploys.current(database.pool, "queue") == "new"

    await database.pool.execute("update workers set alive_until = now() - interval '1 hour'")
    await replace(present["old"], id="restarted").renew(database)

    assert await deploys.current(database.pool, "queue") == "new"


async def test_a_migration_during_a_call_does_not_lose_its_result(latchwork_stack, shop):
    async with Harness.open(latchwork_stack.database_url, latchwork_stack.temporal_address) as own:
        own.settings.pool_size = 1  # So that the worker uses what it had prepared.
        shop.before_paying = hold = Hold()
        run = await own.start(shop.agent, plan(refund(5)))
        await hold.reached.wait()

        await (await pool_of(own)).execute(
            "alter table latchwork.runs add of_the_next_release text"
        )
        hold.release.set()

        assert ((await run.wait()).status, shop.paid) == ("succeeded", [("A", 5)])


@pytest.mark.parametrize(("failures", "status"), [(4, "succeeded"), (5, "halted")])
async def test_only_real_failures_count_towards_a_fault(latchwork, monkeypatch, failures, status):
    errors = [Superseded(), Unreachable("Postgres is away."), *[KeyError("bug")] * failures]

    async def fail_first(_):
        if errors:
            raise errors.pop(0)

    monkeypatch.setattr(decide, "require_suitable_worker", fail_first)
    monkeypatch.setattr("latchwork.workflows.run._UNTIL_IT_WORKS", AT_ONCE)

    run = await latchwork.run(follower(), plan())

    assert (run.status, errors) == (status, [])
    assert status == "succeeded" or run.stop.reason == "fault"


@pytest.mark.parametrize("old", ["lacks the agent", "has another schema", "lacks the tool"])
async def test_no_call_is_lost_to_an_old_worker_in_a_rolling_deploy(latchwork, shop, old):
    outdated = {
        "lacks the agent": follower(name="another"),
        "has another schema": follower(shop.order_status, *with_another_schema(), name="refunds"),
        "lacks the tool": follower(shop.order_status, name="refunds"),
    }[old]
    await latchwork.serve(outdated)
    await latchwork.serve(shop.agent)
    runs = [
        await latchwork.run(shop.agent, plan(refund(420, order), use("order_status", order=order)))
        for order in "ABCDEF"
    ]

    async with Worker([outdated], latchwork.settings):
        for run in runs:
            await latchwork.client.approve((await run.approvals())[0].id)
        statuses = [(await run.wait()).status for run in runs]

    assert statuses == ["succeeded"] * 6
    assert sorted(shop.paid) == [(order, 420) for order in "ABCDEF"]
    assert sorted(shop.looked_up) == list("ABCDEF")


async def test_a_new_run_is_offered_its_new_tool_whichever_worker_hears_of_it(latchwork, shop):
    await latchwork.serve(follower(name="refunds"))

    async with Worker([shop.agent], latchwork.settings):
        for order in "ABCD":
            run = await latchwork.client.start("refunds", plan(refund(5, order)))
            await latchwork.client.wait(run.id)

    assert shop.paid == [(order, 5) for order in "ABCD"]


async def test_a_short_read_leaves_a_worker_that_lacks_its_agent(latchwork, monkeypatch):
    """Such a read runs where its workflow is, and here only the wrong worker has workflows."""
    looked = []

    @tool.read
    def look():
        looked.append(True)

    monkeypatch.setattr(polling, "ASK_EVERY_SECONDS", 3600)  # So the old worker does not stand by.
    await latchwork.serve(follower(name="another"))
    real = temporalio.worker.Worker
    monkeypatch.setattr(
        temporalio.worker, "Worker", lambda *a, **options: real(*a, **options | {"workflows": []})
    )
    async with Worker([follower(look)], latchwork.settings):
        run = await latchwork.client.wait(
            (await latchwork.client.start("follower", plan(use("look")))).id
        )

    assert (run.status, looked) == ("succeeded", [True])
