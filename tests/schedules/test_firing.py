"""What happens when a schedule's time comes."""

import asyncio
import shutil
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest
from temporalio.client import ScheduleBackfill

from latchwork import ApiError
from latchwork.examples import digest
from latchwork.store import firings
from latchwork.store.schedules import FIRINGS_SHOWN
from tests.schedules.conftest import PAYER


@pytest.fixture
def fire(latchwork):
    """Does what a firing's activity does."""

    async def at(schedule, due_at=None):
        database = (await latchwork.backend()).database
        return await firings.by_clock(
            database, firings.Fire(schedule.id, due_at or datetime.now(UTC))
        )

    return at


async def runs_of(client):
    return [run async for run in client.runs()][::-1]


async def test_each_firing_starts_one_run_and_temporal_learns_no_content(ann, temporal, fired):
    private = {"name": "private-name", "user": "private-user", "metadata": {"a": "private-note"}}
    schedule = await ann.create_schedule(
        "echo", "private-text", every=1, overlap="allow", **private
    )
    await fired(2, schedule)
    await ann.pause_schedule(schedule.id)

    started = [each for each in await fired(2, schedule) if each.run]
    assert [run.id for run in await runs_of(ann)] == [each.run for each in started]
    assert (await ann.wait(started[0].run)).output == "private-text"
    described = await temporal.get_schedule_handle(schedule.id).describe()
    [first, *_] = described.info.recent_actions
    assert first.scheduled_at in [each.due_at for each in await fired(2, schedule)]
    firing = temporal.get_workflow_handle(first.action.workflow_id)
    await firing.result()
    known = [described.raw_description, *(await firing.fetch_history()).events]
    everything = b"".join(each.SerializeToString() for each in known)
    assert (schedule.id.encode() in everything, b"private" in everything) == (True, False)


async def test_the_weekly_digest_runs_weekly(latchwork, ann, temporal, fired, tmp_path):
    notes = shutil.copytree(
        files("latchwork.examples.weekly_digest") / "sample_notes", tmp_path / "n"
    )
    await latchwork.serve(digest)
    schedule = await ann.create_schedule(
        "digest", {"folder": str(notes)}, cron="0 9 * * MON", time_zone="Europe/Berlin"
    )
    mondays = [each.astimezone(ZoneInfo("Europe/Berlin")) for each in schedule.next_times]
    assert {(each.weekday(), each.hour) for each in mondays} == {(0, 9)}
    assert mondays[1] - mondays[0] == timedelta(weeks=1)

    # Temporal acts as if the first of those times had come.
    minute, monday = timedelta(minutes=1), schedule.next_times[0]
    await temporal.get_schedule_handle(schedule.id).backfill(
        ScheduleBackfill(monday - minute, monday + minute)
    )

    [firing] = await fired(1, schedule)
    assert (firing.due_at, (await ann.wait(firing.run)).status) == (monday, "waiting")
    await latchwork.client.approve((await ann.approvals())[0].id)
    assert (await ann.wait(firing.run)).status == "succeeded"
    assert any(each.read_text().startswith("# Weekly digest") for each in notes.rglob("*.md"))


async def test_a_firing_that_is_tried_again_starts_no_second_run(ann, fire):
    schedule = await ann.create_schedule("echo", "Hi.", cron="@yearly", overlap="allow")
    due_at = datetime.now(UTC)

    attempts = await asyncio.gather(*(fire(schedule, due_at) for _ in range(5)))

    [run] = await runs_of(ann)
    assert [each.run for each in attempts] == [run.id] * 5


async def test_a_run_that_has_not_ended_holds_back_the_next(ann, fire):
    schedule = await ann.create_schedule("payer", "Pay.", cron="@yearly")
    first = await ann.wait((await ann.trigger_schedule("payer")).id)

    for _ in range(FIRINGS_SHOWN + 5):  # The older ones are forgotten, but not the run.
        skipped = await fire(schedule)
        assert (skipped.outcome, skipped.detail) == ("skipped", f"{first.id} was still waiting.")
    with pytest.raises(ApiError, match="still waiting"):
        await ann.trigger_schedule("payer")
    await ann.cancel(first.id)
    await ann.wait(first.id)
    assert (await fire(schedule)).outcome == "started"

    eager = await ann.create_schedule("payer", "Pay.", cron="@yearly", name="e", overlap="allow")
    assert [(await fire(eager)).outcome for _ in range(2)] == ["started"] * 2


async def test_after_an_outage_one_run_catches_up_if_it_is_not_too_late(ann, fire):
    schedule = await ann.create_schedule("echo", "Hi.", cron="@yearly", overlap="allow")
    now = datetime.now(UTC)

    queued = [await fire(schedule, now - timedelta(hours=ago)) for ago in (7, 5, 3, 1)]

    assert [each.outcome for each in queued] == ["missed", "started", "missed", "missed"]
    assert "`catch_up` is 21600" in queued[0].detail
    assert queued[1].run in queued[2].detail
    assert (await fire(schedule)).outcome == "started"


async def test_a_queued_firing_heeds_a_pause_and_a_deletion(ann, fire):
    schedule = await ann.create_schedule("echo", "Hi.", cron="@yearly")

    await ann.pause_schedule("echo")
    assert (await fire(schedule)).outcome == "skipped"
    await ann.delete_schedule("echo")
    assert (await fire(schedule), await runs_of(ann)) == (None, [])


async def test_a_revoked_creator_or_a_lost_agent_starts_nothing_and_says_so(latchwork, ann, fire):
    schedule = await ann.create_schedule("echo", "Hi.", cron="@yearly")
    admin = latchwork.client

    await latchwork.serve(PAYER)
    await fire(schedule)
    await latchwork.revoke("ann")
    await fire(schedule)
    with pytest.raises(ApiError, match="was revoked"):
        await admin.trigger_schedule(schedule.id)
    assert (await admin.schedule(schedule.id)).status == "unauthorized"
    await latchwork.client_for("ann", "approve")
    await fire(schedule)

    shown = await admin.schedule(schedule.id)
    causes = ["which ann lacks", "was revoked", "was revoked", "no agent named 'echo'"]
    for firing, cause in zip(shown.firings, causes, strict=True):
        assert (firing.outcome, cause in firing.detail) == ("refused", True)
    assert (shown.status, await runs_of(admin)) == ("unauthorized", [])
