"""One approval: what it shows, and each way in which it is decided."""

import asyncio
from datetime import timedelta

import pytest

from latchwork import Agent, ApiError, tool, use
from tests.provider import Use
from tests.support.plans import follower, plan, until, until_ended, workflow_of
from tests.support.shop import GIFT_CARD, Shop, refund


async def test_an_irreversible_call_waits_and_runs_once_approved(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    [asked] = await run.approvals()
    assert (run.status, shop.paid) == ("waiting", [])
    assert asked.summary == "Refund $420 to Ada Example (order A)"
    assert asked.facts == {"customer": "Ada Example", "refunded": 0}
    assert (asked.tool, asked.arguments) == ("start_refund", {"order": "A", "amount": 420})
    assert (asked.trace_id, asked.turn, asked.decided_by) == (run.trace_id, 1, None)
    assert asked.expires_at - asked.created_at == timedelta(days=7)

    maria = await latchwork.client_for("maria", "approve")
    decided = await maria.approve(asked.id)
    await run.wait()

    assert (decided.status, decided.decided_by) == ("approved", "maria")
    assert (run.status, shop.paid) == ("succeeded", [("A", 420)])
    assert await run.results() == ["Receipt 1"]
    assert (await run.steps("approval"))[-1].detail["decided_by"] == "maria"


async def test_a_write_waits_only_if_it_asks_to(latchwork):
    written = []

    @tool.write
    def draft():
        written.append("draft")

    @tool.write(approval=True)
    def publish(title: str):
        written.append(title)

    run = await latchwork.run(
        follower(draft, publish), plan(use("draft"), use("publish", title="News"))
    )
    assert written == ["draft"]
    assert [asked.summary for asked in await run.approvals()] == ['publish(title="News")']
    await run.approve()
    assert written == ["draft", "News"]


async def test_the_reason_for_a_rejection_is_the_models_next_input(latchwork, provider, shop):
    provider.queue(Use("start_refund", {"order": "A", "amount": 420}), "I could not refund it.")
    run = await latchwork.run(Agent("desk", provider.alias(), tools=shop.tools), "Refund A")

    await run.reject("Offer a voucher instead")

    [told] = provider.requests[-1].results
    assert "Offer a voucher instead" in told
    assert "Nothing was executed" in told
    [rejected] = await run.approvals("rejected")
    assert (rejected.decided_by, rejected.reason) == ("tester", "Offer a voucher instead")
    assert (run.output, shop.paid) == ("I could not refund it.", [])


async def test_a_refusing_precondition_troubles_no_person(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(5, GIFT_CARD)))

    assert "not refundable" in (await run.results())[0]
    assert (await run.approvals(None), shop.paid) == ([], [])


async def test_expiry_is_a_rejection(latchwork):
    shop = Shop(expires=0.3)
    run = await latchwork.start(shop.agent, plan(refund(420)), thread="t")
    await until_ended(latchwork, run)

    [expired] = await run.approvals(None)
    assert (expired.status, expired.decided_by) == ("expired", None)
    assert "expired" in (await run.results())[0]
    with pytest.raises(ApiError, match="expired") as refusal:
        await latchwork.client.approve(expired.id)
    assert refusal.value.status == 409

    smaller = await latchwork.run(shop.agent, plan(refund(99)), thread="t")
    assert [asked.decided_by for asked in await smaller.approvals(None)] == [None]
    assert shop.paid == []


async def test_an_overdue_approval_cannot_be_given_while_no_worker_runs(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    await latchwork.stop()
    await (await latchwork.backend()).pool.execute("update approvals set expires_at = now()")

    [overdue] = await run.approvals(None)
    with pytest.raises(ApiError, match="expired"):
        await latchwork.client.approve(overdue.id)
    assert (await latchwork.client.approval(overdue.id)).status == "expired"


async def test_of_racing_decisions_one_wins_and_the_rest_get_409(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    [asked] = await run.approvals()
    client = latchwork.client

    answers = await asyncio.gather(
        *(decide(asked.id) for decide in [client.approve, client.reject] * 4),
        return_exceptions=True,
    )
    await run.wait()

    taken = sorted(answer.status for answer in answers if not isinstance(answer, ApiError))
    refused = [answer.status for answer in answers if isinstance(answer, ApiError)]
    # A rejection that comes between the approval and the call's start withdraws the approval.
    # Each answer is read after its commit, so the approver's can already show that.
    assert taken in (["approved"], ["rejected"], ["approved", "withdrawn"], ["withdrawn"] * 2)
    assert refused == [409] * (8 - len(taken))
    assert shop.paid == ([("A", 420)] if taken == ["approved"] else [])
    assert (await client.approval(asked.id)).status == taken[-1]


async def test_the_runs_user_cannot_decide(latchwork, shop):
    ada = await latchwork.client_for("ada", "admin")
    run = await latchwork.run(shop.agent, plan(refund(420)), user="ada")
    [asked] = await run.approvals()

    for decide in (ada.approve, ada.reject):
        with pytest.raises(ApiError, match="someone else must decide") as refusal:
            await decide(asked.id)
        assert refusal.value.status == 403
    assert await run.approvals() == [asked]


@pytest.mark.parametrize(
    "approvers",
    ["finance", lambda amount: "finance" if amount > 400 else "approve"],
    ids=["a word", "a hook"],
)
async def test_only_those_with_the_tools_permission_decide(latchwork, approvers):
    shop = Shop(approvers=approvers)
    clerk = await latchwork.client_for("clerk", "run", "approve")
    run = await latchwork.run(shop.agent, plan(refund(420)), client=clerk)
    [asked] = await run.approvals()

    with pytest.raises(ApiError, match="'finance'") as refusal:
        await clerk.approve(asked.id)
    assert refusal.value.status == 403

    await (await latchwork.client_for("fay", "finance")).approve(asked.id)
    await run.wait()
    assert shop.paid == [("A", 420)]


async def test_a_bare_signal_approves_nothing(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    [asked] = await run.approvals()
    workflow = await workflow_of(latchwork, run)

    await workflow.signal("approve", asked.id)
    await workflow.signal("wake")

    async def looked_since():
        events = (await workflow.fetch_history()).events
        last = max(
            e.event_id for e in events if e.workflow_execution_signaled_event_attributes.signal_name
        )
        return any(e.HasField("marker_recorded_event_attributes") for e in events[last:])

    await until(looked_since)
    assert ((await run.wait()).status, shop.paid) == ("waiting", [])
    assert await run.approvals() == [asked]


async def test_a_test_sees_approvals_in_the_models_order_whichever_asked_first(latchwork):
    @tool.irreversible
    def pay(order: str):
        """Pay for an order."""

    @pay.precondition
    async def second_first(order):
        if order == "A":
            await until(latchwork.client.approvals)

    run = await latchwork.run(follower(pay), plan([use("pay", order=each) for each in "AB"]))

    assert [each.arguments["order"] for each in await latchwork.client.approvals()] == ["B", "A"]
    assert [each.arguments["order"] for each in await run.approvals()] == ["A", "B"]
