"""No firing is doubled or dropped in silence."""

from datetime import timedelta

from temporalio import client
from temporalio.service import RPCError

from latchwork.workflows.schedules import FiringWorkflow
from tests.runtime.plans import until
from tests.schedules.conftest import ECHO, ann, fire, fired

__all__ = ["ann", "fire", "fired"]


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
           alter table audit disable trigger user;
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
