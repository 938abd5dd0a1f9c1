"""An approval that waits too long reaches more people."""

from datetime import timedelta

import pytest

from latchwork import ApiError, DeclarationError, tool, use
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock
from latchwork.store.queries import inbox
from latchwork.store.transaction import run_transaction
from tests.support.identical import assert_identical, export_of
from tests.support.plans import follower, plan, until

LADDER = {timedelta(days=1): "cfo", timedelta(hours=4): "lead"}
PAY = plan(use("pay", amount=420))


def payer(balance=None, fails=False, **options):
    @tool.irreversible(**{"approvers": "finance", "escalate": LADDER} | options)
    def pay(amount: int) -> str:
        """Pay."""
        if fails:
            raise ConnectionError
        return "paid"

    pay.precondition(lambda: dict(balance or {}))
    return follower(pay)


@pytest.fixture
async def escalate(latchwork):
    """Moves the clock, and returns a run's approval once it has escalated so many times."""
    backend = await latchwork.backend()

    async def after(run, times=1, **ahead):
        await clock.run_ahead(backend.pool, timedelta(**ahead))
        async with run_transaction(backend.database, run.id) as tx:
            tx.wake()
        backend.dispatcher.deliver_soon(run.id)

        async def escalated():
            return [it for it in await run.approvals() if len(it.escalated_to) == times]

        return (await until(escalated))[0]

    yield after
    await clock.run_ahead(backend.pool, timedelta(0))


async def test_each_permission_can_see_and_decide_from_its_time_on(
    latchwork, escalate, latchwork_workbench
):
    run = await latchwork.run(agent := payer(), PAY)
    lead, cfo = [await latchwork.client_for(name, name) for name in ("lead", "cfo")]
    [approval], pool = await run.approvals(), (await latchwork.backend()).pool
    assert run.open_calls[0].wake_at == approval.created_at + timedelta(hours=4)
    with pytest.raises(ApiError, match="no approval"):
        await lead.approve(approval.id)

    escalated = await escalate(run, hours=5)

    assert (await lead.approvals(), await cfo.approvals()) == ([escalated], [])
    assert (await inbox.counts(pool, Principal("lead", {"lead"})))["approval"] == 1
    [call] = (await lead.get(run.id)).open_calls
    assert call.wake_at == approval.created_at + timedelta(days=1)
    assert (await escalate(run, 2, hours=25)).permissions == ["finance", "lead", "cfo"]
    await lead.approve(approval.id)
    assert await (await run.wait()).results() == ["paid"]
    steps = [(it.status, it.detail.get("permission")) for it in await run.steps("approval")]
    assert steps[1:] == [("escalated", "lead"), ("escalated", "cfo"), ("approved", None)]
    logged = [entry.event for entry in await latchwork.client.audit(run.id)]
    assert logged.count("approval.escalated") == 2
    await assert_identical(await export_of(latchwork, run), agent, latchwork_workbench)


async def test_a_real_timer_escalates_and_the_first_approvers_can_still_decide(latchwork):
    run = await latchwork.run(payer(escalate={0.2: "lead"}), PAY)
    lead, clerk = (
        await latchwork.client_for("l", "lead"),
        await latchwork.client_for("c", "finance"),
    )

    [approval] = await until(lead.approvals)

    assert (await clerk.reject(approval.id)).status == "rejected"
    assert (await run.wait()).status == "succeeded"


async def test_who_it_reached_is_asked_again_and_settles_an_unknown_outcome(latchwork, escalate):
    run = await latchwork.run(payer(balance := {"left": 1}, fails=True), PAY)
    lead, pool = await latchwork.client_for("lead", "lead"), (await latchwork.backend()).pool
    first = await escalate(run, hours=5)
    balance["left"] = 2

    await lead.approve(first.id)
    await run.wait()
    [second] = await lead.approvals()
    await lead.approve(second.id)

    assert (second.escalated_to, (await run.wait()).status) == (["lead"], "halted")
    assert (await inbox.counts(pool, Principal("lead", {"lead"})))["unknown"] == 1
    await lead.resume(run.id, outcomes={second.call: {"happened": True, "result": "paid"}})
    assert (await run.wait()).status == "succeeded"


async def test_a_deploy_that_removes_the_escalation_voids_its_vote(latchwork, escalate):
    run = await latchwork.run(payer(), PAY)
    first = await escalate(run, hours=5)
    await latchwork.serve(payer(escalate={}))

    await (await latchwork.client_for("lead", "lead")).approve(first.id)

    [again] = await (await run.wait()).approvals()
    assert (again.escalated_to, "which lead lacks" in again.note) == ([], True)


async def test_an_escalation_lifts_no_bar(latchwork, escalate):
    run = await latchwork.run(payer(), PAY, user="lead")
    approval = await escalate(run, hours=5)

    with pytest.raises(ApiError, match="someone else must decide"):
        await (await latchwork.client_for("lead", "lead")).approve(approval.id)


@pytest.mark.parametrize(
    ("escalate", "said"),
    [
        ("lead", "permission for each time"),
        ({"lead": 60}, "permission for each time"),
        ({"4h": "lead"}, "a time that is '4h'"),
        ({timedelta(days=7): "lead"}, "has expired"),
    ],
)
def test_an_escalation_that_cannot_work_is_refused(escalate, said):
    with pytest.raises(DeclarationError, match=said):
        payer(escalate=escalate)
