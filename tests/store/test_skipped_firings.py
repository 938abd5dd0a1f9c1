"""A schedule never fires twice for one time, and never skips one without recording it."""

from datetime import timedelta

import pytest
from temporalio import client
from temporalio.service import RPCError

from latchwork.workflows.schedules import FiringWorkflow
from tests.store.schedules.conftest import ECHO, PAYER, ann, fire, fired
from tests.support.plans import plan, until, until_ended
from tests.support.shop import Shop, refund
from tests.webhooks.conftest import config, configure, receiver
from tests.webhooks.test_delivery import until_nothing_is_owed

__all__ = ["ann", "config", "configure", "fire", "fired", "receiver"]


async def leave_in_temporal(latchwork, schedule_id, *, paused=False):
    """Make a Temporal Schedule as the first release did, and return a probe for its deletion."""
    temporal = await (await latchwork.backend()).dispatcher.client()
    action = client.ScheduleActionStartWorkflow(
        FiringWorkflow.run, schedule_id, id=schedule_id, task_queue=latchwork.settings.task_queue
    )
    state = client.ScheduleState(paused=paused)
    wanted = client.Schedule(action, client.ScheduleSpec(), state=state)
    handle = await temporal.create_schedule(schedule_id, wanted, trigger_immediately=not paused)

    async def is_deleted():
        try:
            await handle.describe()
        except RPCError:
            return True
        return False

    return is_deleted


async def test_a_schedule_takes_over_from_temporal_and_fires_each_time_once(latchwork, ann, fired):
    await latchwork.serve(ECHO)
    await latchwork.stop()
    pool = (await latchwork.backend()).pool
    behind, current, paused, deleted = [
        await ann.create_schedule("echo", "Hi.", every=7200, name=name, overlap="allow")
        for name in ("behind", "current", "paused", "deleted")
    ]
    # They are five hours old, so two of their times have come.
    await pool.execute(
        """update schedules
           set in_temporal = true, next_at = null, created_at = created_at - interval '5 hours';
           alter table latchwork.audit disable trigger user;
           update audit set at = at - interval '5 hours'"""
    )
    times = {}
    for schedule, hours in ((behind, 3), (current, 1)):
        times[schedule.id] = schedule.created_at.replace(microsecond=0) - timedelta(hours=hours)
        sql = "insert into firings (schedule, key, due_at, outcome) values ($1, 'k', $2, 'started')"
        await pool.execute(sql, schedule.id, times[schedule.id])
    probes = [await leave_in_temporal(latchwork, each.id) for each in (behind, current)]
    probes.append(await leave_in_temporal(latchwork, paused.id, paused=True))
    probes.append(await leave_in_temporal(latchwork, f"{deleted.id}_with_no_row"))

    await latchwork.serve(ECHO)

    for is_deleted in probes:
        await until(is_deleted)
    await until(lambda: pool.fetchval("select not bool_or(in_temporal) from schedules"))
    _, caught_up = await fired(2, behind)
    assert caught_up.due_at == times[behind.id] + timedelta(hours=2)
    assert [run.id async for run in ann.runs()] == [caught_up.run]
    assert [each.status for each in await ann.schedules()] == ["active"] * 2 + ["paused"] * 2


async def incidents(viewer):
    return [(each.run, each.reason, each.open) async for each in viewer.incidents()]


@pytest.mark.parametrize(
    ("options", "format"), [({}, "standard"), ({"overlap": "allow", "thread": "t"}, "slack")]
)
async def test_a_skipped_firing_is_told_once_for_each_run_that_blocks_it(
    latchwork, ann, fire, configure, receiver, options, format
):
    configure(ops={"events": ["schedule.skipped"], "format": format})
    await latchwork.serve(PAYER)
    schedule = await ann.create_schedule("payer", "Pay.", cron="@yearly", **options)
    earlier = []

    for _ in range(2):
        run = await ann.wait((await fire(schedule)).run)
        assert [(await fire(schedule)).run for _ in range(3)] == [None] * 3
        told = (await receiver.next()).body.decode()
        assert (run.id in told, schedule.id in told) == (True, True)
        assert await incidents(ann) == [(run.id, "schedule_skipped", True), *earlier]
        earlier = [(run.id, "schedule_skipped", False)]
        await until_nothing_is_owed(latchwork)
        await ann.cancel(run.id)
        await ann.wait(run.id)

    assert await incidents(await latchwork.client_for("bob", "run")) == []


async def test_an_approval_that_expired_is_an_incident(latchwork):
    run = await latchwork.run(Shop(expires=0.2).agent, plan(refund(420)))

    await until_ended(latchwork, run)

    assert await incidents(latchwork.client) == [(run.id, "approval_expired", False)]
