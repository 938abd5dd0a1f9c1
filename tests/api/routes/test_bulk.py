"""Resuming and cancelling all the runs that match a filter."""

import pytest

from latchwork import ApiError, tool, use
from latchwork.cli import terminal
from latchwork.store.runs import bulk
from tests.support.commands import command_of
from tests.support.plans import follower, plan, until_ended


@tool.irreversible(auto_approve=lambda: True)
def pay():
    """Has an unknown outcome."""
    raise ConnectionError


AGENT = follower(pay)


async def halted(latchwork, **options):
    return await latchwork.run(AGENT, plan(), budget={"steps": 0}, **options)


def obstacles(batch):
    return {run.id: run.obstacle for run in batch.items}


async def test_a_preview_says_what_a_resume_then_does(latchwork, monkeypatch):
    monkeypatch.setattr(bulk, "RUNS_AT_ONCE", 2)
    client, runs = latchwork.client, [await halted(latchwork) for _ in range(3)]
    in_doubt = await latchwork.run(AGENT, plan(use("pay")))
    unraised = await client.resume_all(reason="budget", preview=True)
    assert ["would halt again" in run.obstacle for run in unraised.items] == [True] * 3

    preview = await client.resume_all(budget={"steps": 5}, preview=True)
    assert {run.status async for run in client.runs()} == {"halted"}
    done = await client.resume_all(budget={"steps": 5})

    assert obstacles(done) == obstacles(preview)
    assert [run.obstacle is None for run in done.items] == [True, True, True, False]
    assert "1.0 (pay)" in obstacles(done)[in_doubt.id]
    assert [(await until_ended(latchwork, run)).status for run in runs] == ["succeeded"] * 3
    assert (await client.get(in_doubt.id)).status == "halted"


async def test_a_cancel_takes_only_the_callers_matching_runs(latchwork):
    ann = await latchwork.client_for("ann", "run")
    theirs = await halted(latchwork, user="bo")
    hers, other = [await halted(latchwork, client=ann, user=user) for user in ("bo", "cy")]
    with pytest.raises(ApiError, match="Say which runs"):
        await ann.cancel_all()
    assert (await ann.cancel_all(runs=[])).items == []

    assert obstacles(await ann.cancel_all(user="bo")) == {hers.id: None}

    assert (await until_ended(latchwork, hers)).stop.detail == "Cancelled by ann."
    left = await latchwork.client.cancel_all(status="halted", preview=True)
    assert list(obstacles(left)) == [theirs.id, other.id]


async def test_the_commands_list_and_ask_first(latchwork, monkeypatch):
    run = await halted(latchwork)
    assert "--yes" in await command_of(latchwork, "cancel-all --agent follower", code=1)
    assert "Resumed: 0 of 1." in await command_of(latchwork, "resume-all --yes", code=1)
    monkeypatch.setattr(terminal, "is_interactive", lambda: True)
    monkeypatch.setattr(terminal, "discard_typeahead", lambda: None)

    line = "cancel-all --reason budget"
    assert "Nothing was cancelled" in await command_of(latchwork, line, stdin="n", code=1)
    printed = await command_of(latchwork, line, stdin="y")

    assert f"{run.id}  follower, halted (budget)\nCancelled: 1 of 1." in printed
    assert (await until_ended(latchwork, run)).status == "cancelled"


async def test_only_the_installations_admin_reaches_other_tenants(latchwork):
    acme = await latchwork.client_for("root", "admin", tenant="acme")
    ours, theirs = [await halted(latchwork, client=each, user="bo") for each in (None, acme)]

    assert list(obstacles(await acme.cancel_all(reason="budget", preview=True))) == [theirs.id]
    assert list(obstacles(await latchwork.client.cancel_all(user="bo", preview=True))) == [ours.id]
    done = await latchwork.client.resume_all(budget={"steps": 5})

    assert obstacles(done) == {ours.id: None, theirs.id: None}
    assert (await until_ended(latchwork, theirs)).status == "succeeded"
