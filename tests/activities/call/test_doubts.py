"""A call that `reconcile` cannot find may still happen, and a late result says that it did."""

import asyncio
from contextlib import suppress

import pytest

from latchwork import Call, Refused, tool, use
from tests.support.faults import lose_acknowledgement
from tests.support.plans import Hold, follower, plan, until, until_ended, until_step


class Bank:
    """The first request gives no answer, and `reconcile` answers with `finding`."""

    def __init__(self, finding=lambda: None):
        self.keys = []

        @tool.irreversible(resource="account:{account}", auto_approve=lambda: True)
        async def pay(call: Call, account: str, memo: str = ""):
            self.keys.append(call.key)
            if len(self.keys) == 1:
                raise TimeoutError
            return f"Transfer {len(self.keys)}"

        pay.reconcile(finding)
        self.agent = follower(pay)


PAY = use("pay", account="A")


@pytest.mark.parametrize("runs", [[[PAY, PAY]], [[PAY], [PAY]]], ids=["one run", "two runs"])
async def test_after_none_a_repeat_needs_a_person_and_keeps_its_key(latchwork, identical, runs):
    bank = Bank()
    first, *_ = started = [await latchwork.run(bank.agent, plan(*turns)) for turns in runs]
    run = started[-1]

    [asked] = await run.approvals()
    assert f"call 1.0 of {first.id}" in asked.note
    assert (first.open_calls[0].status, len(bank.keys)) == ("unconfirmed", 1)
    await run.approve()

    assert (run.status, bank.keys) == ("succeeded", [bank.keys[0]] * 2)
    later = await latchwork.run(bank.agent, plan(PAY))
    assert (later.status, len(set(bank.keys))) == ("succeeded", 2)
    await identical(run, bank.agent)


async def test_so_does_a_changed_call_on_that_resource_until_a_person_answers(latchwork, identical):
    bank = Bank()
    first = await latchwork.run(bank.agent, plan(PAY))
    turns = plan(use("pay", account="B"), use("pay", account="A", memo="again"))

    run = await latchwork.run(bank.agent, turns)

    assert ([each.call for each in await run.approvals()], len(bank.keys)) == (["2.0"], 2)
    await first.resume(outcomes={"1.0": {"happened": False}})
    freed = await latchwork.run(bank.agent, plan(use("pay", account="A", memo="once more")))
    assert (freed.status, first.open_calls, len(set(bank.keys))) == ("succeeded", [], 3)
    await identical(run, bank.agent)


async def test_a_dry_run_of_the_repeat_settles_nothing(latchwork):
    bank = Bank()
    await latchwork.run(bank.agent, plan(PAY))
    await latchwork.run(bank.agent, plan(PAY), dry_run=True)

    run = await latchwork.run(bank.agent, plan(PAY))

    assert (run.status, len(bank.keys)) == ("waiting", 1)


async def test_only_refused_frees_the_call(latchwork, identical):
    def cancel_it():
        raise Refused("It was cancelled at the bank.")

    bank = Bank(cancel_it)

    run = await latchwork.run(bank.agent, plan(PAY, PAY))

    assert [step.status for step in await run.steps("tool")] == ["failed", "succeeded"]
    await identical(run, bank.agent)


async def test_an_approval_given_before_the_doubt_is_asked_again(latchwork):
    keys = []

    @tool.irreversible
    def pay(call: Call):
        keys.append(call.key)
        raise TimeoutError

    pay.reconcile(lambda: None)
    run = await latchwork.run(follower(pay), plan([use("pay"), use("pay")]))

    await (await run.approve(index=1)).approve()

    [asked] = await run.approvals()
    assert (asked.call, "was started before" in asked.note, len(keys)) == ("1.1", True, 1)


@pytest.fixture
def slow():
    """A write whose first try outlasts its timeout, and ends when the test lets it."""
    hold, sent = Hold(), []

    @tool.write(timeout=0.2)
    async def send():
        sent.append(1)
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await hold()
        return "Ticket 9"

    return send, hold, sent


async def test_a_late_result_stops_a_repeat_that_waits(latchwork, slow, identical):
    send, hold, sent = slow
    run = await latchwork.run(agent := follower(send), plan(use("send"), use("send")))
    assert len(await run.approvals()) == 1

    hold.release.set()
    await until_ended(latchwork, run)

    first, repeat = await run.results()
    assert (first, repeat.endswith("Ticket 9"), sent) == ("Ticket 9", True, [1])
    assert ([each.status for each in await run.approvals(None)], run.open_calls) == (
        ["cancelled"],
        [],
    )
    await identical(run, agent)


async def test_and_one_that_is_proposed_afterwards(latchwork, slow, identical):
    send, hold, sent = slow
    first = await latchwork.run(agent := follower(send), plan(use("send")), thread="t")
    hold.release.set()
    await until_step(first, "late_result")

    run = await latchwork.run(agent, plan(use("send")), thread="t")

    assert ("took effect after all" in (await run.results())[0], sent) == (True, [1])
    await identical(first, agent)
    await identical(run, agent)


@pytest.mark.parametrize("code", ["lock_not_available", "io_error", "disk_full", "data_corrupted"])
async def test_a_result_is_kept_until_it_is_stored_whatever_the_error(latchwork, shop, code):
    pool = (await latchwork.backend()).pool
    await pool.execute(
        f"""create sequence failures;
            create function fail() returns trigger language plpgsql as $$ begin
                if nextval('failures') = 1 then raise {code}; end if;
                return new;
            end $$;
            create trigger fail before insert on latchwork.results
            for each row execute function fail()"""
    )
    try:
        run = await latchwork.run(shop.agent, plan(use("start_refund", order="A", amount=5)))
        tries = await pool.fetchval("select last_value from failures")
    finally:
        await pool.execute("drop function fail cascade; drop sequence failures")

    assert (run.status, await run.results(), tries) == ("succeeded", ["Receipt 1"], 2)


async def test_a_start_whose_commit_lands_unheard_is_taken_back(
    latchwork, shop, monkeypatch, identical
):
    lose_acknowledgement(monkeypatch, lambda call: call.status == "started")

    run = await latchwork.run(shop.agent, plan(use("start_refund", order="A", amount=5)))

    events = [entry.event for entry in await latchwork.client.audit(run.id)]
    assert events[-4:] == [
        f"mutation.{it}" for it in ("started", "postponed", "started", "succeeded")
    ]
    assert (run.status, shop.paid) == ("succeeded", [("A", 5)])
    await identical(run, shop.agent)


async def test_a_read_is_not_fenced_out_by_a_worker_whose_clock_is_ahead(latchwork):
    hold, reads = Hold(), []

    @tool.read(timeout=600)
    async def look():
        reads.append(1)
        return len(reads) > 1 or await hold()

    run = await latchwork.start(agent := follower(look), plan(use("look")))
    await hold.reached.wait()
    await (await latchwork.backend()).pool.execute("update calls set fence = now() + '1 hour'")

    await latchwork.serve(agent)

    await until(lambda: len(reads) > 1)
    assert await (await run.wait()).results() == ["true"]
