"""`if_busy`: what a request gets when its thread has an open run."""

import asyncio

import pytest

from latchwork import Agent, ApiError, Scripted, ask_user, use
from tests.support.commands import command_of
from tests.support.identical import assert_identical, export_of


def reply(seen):
    return use("ask_user", question="Restart it?") if seen.turn == 1 else "Done."


PAGER = Agent("pager", Scripted(reply), tools=[ask_user])


async def notes_of(latchwork, run):
    return [step.text for step in await latchwork.client.steps(run) if step.status == "note"]


@pytest.mark.parametrize("if_busy", ["refuse", "join", "send"])
async def test_thirty_racing_starts_make_one_run(latchwork, if_busy):
    await latchwork.serve(PAGER)
    alerts = [f"Alert {number}" for number in range(30)]
    starts = (latchwork.client.start("pager", it, thread="db", if_busy=if_busy) for it in alerts)

    answers = await asyncio.gather(*starts, return_exceptions=True)

    [run] = [each async for each in latchwork.client.runs()]
    refusals = [(each.status, each.run) for each in answers if isinstance(each, ApiError)]
    assert refusals == [(409, run.id)] * (29 if if_busy == "refuse" else 0)
    assert {each.id for each in answers if not isinstance(each, ApiError)} == {run.id}
    heard = [run.input, *await notes_of(latchwork, run.id)]
    assert sorted(heard) == (sorted(alerts) if if_busy == "send" else [run.input])


@pytest.mark.parametrize("if_busy", ["join", "send"])
async def test_a_repeat_gets_the_same_run_even_after_it_has_ended(
    latchwork, latchwork_workbench, if_busy
):
    run = await latchwork.run(PAGER, "Down", thread="db")
    options = {"thread": "db", "if_busy": if_busy, "idempotency_key": "alert-2"}

    for _ in range(2):
        assert (await latchwork.client.start("pager", "Still down", **options)).id == run.id
    [question] = (await run.wait()).questions  # The alert did not answer it.
    assert (await run.send("Yes", question=question.id)).status == "succeeded"

    assert (await latchwork.client.start("pager", "Still down", **options)).id == run.id
    assert await notes_of(latchwork, run.id) == ["Still down"] * (if_busy == "send")
    with pytest.raises(ApiError, match="another body"):
        await latchwork.client.start("pager", "Up", **options)
    await assert_identical(await export_of(latchwork, run), PAGER, latchwork_workbench)


async def test_a_message_keeps_the_protections_that_its_request_asked_for(latchwork):
    await latchwork.serve(PAGER, Agent("other", Scripted(reply), tools=[ask_user]))
    run = await latchwork.client.start("pager", "Down", thread="db")
    for agent, options, status, why in (
        ("other", {}, 409, "belongs to the agent 'pager'"),
        ("pager", {"region": "eu"}, 409, "not in the region"),
        ("pager", {"dry_run": True}, 422, "dry run"),
        ("pager", {"thread": None}, 422, "needs a `thread`"),
    ):
        with pytest.raises(ApiError, match=why) as refusal:
            await latchwork.client.start(agent, "Hi", if_busy="send", **{"thread": "db"} | options)
        assert refusal.value.status == status

    line = "run pager Again --thread db --if-busy send --untrusted --detach"
    assert run.id in await command_of(latchwork, line)

    assert (await latchwork.client.get(run.id)).untrusted
    assert await notes_of(latchwork, run.id) == ["Again"]
