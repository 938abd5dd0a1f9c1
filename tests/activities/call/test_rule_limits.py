"""A rule approves no more than its `auto_approve_limit`, and a person is asked about the rest."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest

from latchwork import DeclarationError, Limit, tool, use
from latchwork.store.db import clock
from latchwork.testing import check_tool
from tests.support.identical import assert_identical, export_of
from tests.support.plans import follower, plan


def limited(*limits):
    @tool.irreversible(auto_approve=lambda: True, auto_approve_limit=limits)
    def pay(payee: str, amount: Decimal | None = None) -> str:
        """Pay."""
        return "paid"

    return pay


def paying(*amounts, payee="acme"):
    return plan(*(use("pay", payee=payee, amount=amount) for amount in amounts))


async def statuses(latchwork, agent, *amounts):
    return [(await latchwork.run(agent, paying(amount))).status for amount in amounts]


async def test_racing_runs_get_exactly_the_limit_for_each_value(latchwork):
    await latchwork.serve(agent := follower(limited(Limit(2, per=3600, by="{payee}"))))
    payees = ["a", "b"] * 6

    runs = await asyncio.gather(*(latchwork.run(agent, paying(1, payee=it)) for it in payees))

    paid = [payee for payee, run in zip(payees, runs, strict=True) if run.status == "succeeded"]
    notes = [approval.note for approval in await latchwork.client.approvals()]
    assert (sorted(paid), len(notes)) == (["a", "a", "b", "b"], 8)
    assert "at most 2 calls per hour for each {payee}" in notes[0]


async def test_a_sum_is_exact_and_counts_only_the_rule_within_the_period(latchwork):
    agent = follower(limited(Limit(0.3, of="amount"), Limit(100)))
    await (await latchwork.run(agent, paying("9"))).approve()

    found = await statuses(latchwork, agent, "0.1", "-5", "0.3", "0.2", "0.01")
    await clock.run_ahead(pool := (await latchwork.backend()).pool, timedelta(days=1))
    try:
        next_day = await statuses(latchwork, agent, "0.3")
    finally:
        await clock.run_ahead(pool, timedelta(0))

    assert found == ["succeeded", "waiting", "waiting", "succeeded", "waiting"]
    assert next_day == ["succeeded"]


async def test_a_call_that_never_starts_gives_its_room_back_and_an_erasure_does_not(latchwork):
    await latchwork.serve(agent := follower(limited(Limit(1))))
    await latchwork.client.pause_tool("pay")
    held = await latchwork.run(agent, paying(1))
    assert len(await (await latchwork.run(agent, paying(2))).approvals()) == 1

    await held.cancel()
    await latchwork.client.resume_tool("pay")

    assert (await latchwork.run(agent, paying(3), user="ada")).status == "succeeded"
    await latchwork.client.erase(user="ada")
    assert await statuses(latchwork, agent, 4) == ["waiting"]


async def test_each_tenant_has_its_own_count(latchwork):
    agent, acme = follower(limited(Limit(1))), await latchwork.client_for("a", "run", tenant="acme")

    runs = [await latchwork.run(agent, paying(1), client=it) for it in (acme, None, acme)]

    assert [run.status for run in runs] == ["succeeded", "succeeded", "waiting"]


async def test_dry_runs_and_replays_agree_with_the_limit(latchwork, latchwork_workbench):
    agent = follower(limited(Limit(2, by="{payee}"), Limit(100, of="amount")))
    early = await latchwork.run(agent, paying(1), dry_run=True)
    await latchwork.run(agent, paying(1))
    run = await (await latchwork.run(agent, paying(2, 3))).approve()
    late = await latchwork.run(agent, paying(1), dry_run=True)

    deciders = [approval.decided_by for approval in await run.approvals(None)]
    assert deciders == ["rule:auto_approve", "tester"]
    needs = [(await it.steps("tool"))[0].detail["needs_person"] for it in (early, late)]
    assert needs == [False, True]
    for each in (run, early, late):
        await assert_identical(await export_of(latchwork, each), agent, latchwork_workbench)


@pytest.mark.parametrize(
    ("amount", "outcome"),
    [(50, "auto_approved"), *((it, "needs_approval") for it in (51, -1, None))],
)
async def test_check_tool_applies_a_limit_to_the_one_call(amount, outcome):
    verdict = await check_tool(limited(Limit(50, of="amount")), {"payee": "a", "amount": amount})
    assert verdict.outcome == outcome


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: Limit(-1), "0 or more"),
        (lambda: Limit(True), "0 or more"),
        (lambda: Limit(1, per="1h"), "positive number of seconds"),
        (lambda: Limit(1, of="{amount}"), "Give a name"),
        (lambda: limited(Limit(1, of="amont")), "amount"),
        (lambda: limited(Limit(1, by="{payer}")), "payee"),
        (lambda: limited(5), "Give a list"),
        (lambda: tool.irreversible(limited().function, auto_approve_limit=[Limit(1)]), "no auto_"),
        (lambda: tool.write(limited().function, escalate={60: "lead"}), "needs no approval"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(declare, said):
    with pytest.raises(DeclarationError, match=said):
        declare()
