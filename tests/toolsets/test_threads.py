"""What the calls on a toolset's thread share, and what they do not."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from latchwork import Agent, Retry, Scripted, Toolset, tool
from latchwork.store.db import clock
from latchwork.store.erasure import lineage
from tests.toolsets.bank import run_of

SMALL, LARGE = {"amount": 100}, {"amount": 101}


@asynccontextmanager
async def later(latchwork, **delay):
    pool = (await latchwork.backend()).pool
    await clock.run_ahead(pool, timedelta(**delay))
    try:
        yield
    finally:
        await clock.run_ahead(pool, timedelta())


@pytest.mark.parametrize("thread", ["t", None])
async def test_a_rejected_payment_cannot_come_back_smaller(call, bank, identical, thread):
    rejected = await (await call("pay", LARGE, thread=thread)).reject("Disputed.")
    smaller = await call("pay", SMALL, thread=thread)
    others = [
        await call("pay", SMALL, thread="u"),
        await call("pay", SMALL, thread=thread, user="b"),
    ]

    assert (rejected.status, rejected.reason, smaller.status) == (
        "rejected",
        "Disputed.",
        "waiting",
    )
    assert [each.status for each in others] == ["succeeded"] * 2
    await identical(run_of(smaller), bank.toolset)


async def test_after_needs_a_success_on_the_thread(call, bank, identical):
    await call("invoice", {"id": "7"}, thread="t")
    wrong = [await call("settle", {"id": "8"}, thread="t"), await call("settle", {"id": "7"})]
    first, again = [await call("settle", {"id": "7"}, thread="t") for _ in range(2)]

    assert [each.status for each in wrong] == ["refused"] * 2
    assert (first.result, again.result, bank.paid) == ("Settled 7.", "Settled 7.", ["7"])
    for each in (wrong[0], first, again):
        await identical(run_of(each), bank.toolset)


@pytest.mark.parametrize("cause", ["untrusted", "rejected"])
async def test_a_held_call_is_checked_again_as_it_starts(call, bank, latchwork, identical, cause):
    large = await call("pay", LARGE, thread="t")
    await latchwork.client.pause_tool("pay")
    held = await call("pay", SMALL, thread="t")
    assert (held.status, await held.approvals()) == ("waiting", [])
    await (call("mail", thread="t") if cause == "untrusted" else large.reject())

    await latchwork.client.resume_tool("pay")
    while not await held.approvals():
        assert not (await held.wait()).settled

    assert bank.paid == []
    assert (await held.approve()).status == "succeeded"
    await identical(run_of(held), bank.toolset)


async def test_a_retried_write_does_not_take_a_shared_mark_for_its_own(bank, latchwork):
    checking, marked = asyncio.Event(), asyncio.Event()

    @tool.write(untrusted=True)
    def edit() -> None:
        """Edit a page."""

    @edit.precondition
    async def is_up():
        if not checking.is_set():
            checking.set()
            await marked.wait()
            raise Retry(after=0)

    await latchwork.serve(bank.toolset, Toolset("wiki", [edit]))
    made = await latchwork.client.call("wiki", "edit", wait=0)
    await checking.wait()
    await latchwork.client.call("bank", "mail")
    marked.set()

    assert (await latchwork.client.wait_call(made.id)).status == "waiting"


async def test_without_a_thread_calls_share_for_a_day(call, latchwork):
    await (await call("pay", LARGE, user="ann")).reject()
    await call("mail")
    await call("mail", thread="t")
    async with later(latchwork, hours=23):
        marked = await call("note", {"text": "a"})
        assert (marked.status, "untrusted content (in call_" in marked.untrusted) == (
            "waiting",
            True,
        )
    async with later(latchwork, hours=25):
        assert (await call("note", {"text": "b"})).status == "succeeded"
        assert (await call("pay", SMALL, user="ann")).status == "succeeded"
        assert (await call("note", {"text": "c"}, thread="t")).status == "waiting"


async def test_an_agents_thread_of_the_same_name_is_separate(call, bank, latchwork):
    await latchwork.serve(bank.toolset, desk := Agent("desk", Scripted(["Hello."])))
    await call("pay", SMALL, thread="t", untrusted=True)

    run = await latchwork.run(desk, "Hi.", thread="t")

    assert (run.status, run.untrusted) == ("succeeded", None)
    assert [each.text for each in await latchwork.client.messages("t")] == ["Hi.", "Hello."]


async def test_retention_treats_a_thread_as_a_whole(call, latchwork):
    made = [await call("mail", thread=thread) for thread in ("t", "t", "u", "t")]
    pool = (await latchwork.backend()).pool
    found = await lineage.related_runs(pool, [made[1].run], lineage.RELATIVES)
    assert [run.id for run in found] == [each.run for each in made if each.thread == "t"]
