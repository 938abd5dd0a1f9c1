"""Approving with other arguments, and approving on facts that then change."""

import pytest

from latchwork import ApiError
from tests.runtime.plans import plan
from tests.runtime.shop import GIFT_CARD, Shop, refund


async def test_an_edit_is_what_runs_and_the_model_is_told(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    await run.approve({"order": "A", "amount": 200})

    assert shop.paid == [("A", 200)]
    [told] = await run.results()
    assert "changed the arguments" in told
    assert '"amount": 200' in told
    assert "Receipt 1" in told
    [given] = await run.approvals(None)
    assert (given.arguments["amount"], given.proposed_arguments["amount"]) == (200, 420)
    assert given.summary == "Refund $200 to Ada Example (order A)"


async def test_an_invalid_edit_leaves_the_approval_pending(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    [asked] = await run.approvals()
    edits = {
        "order": {"amount": 5},
        "amount": {"order": "A", "amount": [5]},
        "tip": {"order": "A", "amount": 5, "tip": 1},
    }

    for culprit, arguments in edits.items():
        with pytest.raises(ApiError, match=culprit) as refusal:
            await run.approve(arguments)
        assert refusal.value.status == 422
    assert (await run.approvals(), shop.paid) == ([asked], [])


async def test_a_mistyped_amount_leaves_the_approval_pending(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    for amount in ("2OO", "$200", float("nan")):
        with pytest.raises(ApiError, match="amount"):
            await run.approve({"order": "A", "amount": amount})
    await run.approve({"order": "A", "amount": "200.00"})

    assert shop.paid == [("A", 200)]


async def test_an_edit_that_the_precondition_refuses_does_not_run(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))

    await run.approve({"order": GIFT_CARD, "amount": 420})

    [told] = await run.results()
    assert "changed the arguments" in told
    assert "not refundable" in told
    assert (run.status, shop.paid) == ("succeeded", [])


async def test_an_edit_cannot_go_beyond_what_the_editor_may_approve(latchwork):
    shop = Shop(approvers=lambda amount: "finance" if amount > 500 else "approve")
    clerk = await latchwork.client_for("clerk", "approve")
    run = await latchwork.run(shop.agent, plan(refund(420)))

    [asked] = await run.approvals()
    await clerk.approve(asked.id, arguments={"order": "A", "amount": 9000})
    await run.wait()

    [again] = await run.approvals()
    assert (again.permission, again.arguments["amount"], shop.paid) == ("finance", 9000, [])


async def test_a_precondition_that_no_longer_holds_goes_back_to_the_model(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    shop.closed.add("A")

    await run.approve()

    assert "Order A is not refundable" in (await run.results())[0]
    assert (run.status, shop.paid) == ("succeeded", [])


async def test_changed_facts_make_an_approval_stale_and_ask_afresh(latchwork, shop):
    run = await latchwork.run(shop.agent, plan(refund(420)))
    shop.customer = "Bo Example"

    await run.approve()

    first, second = await run.approvals(None)
    assert (first.status, second.status, shop.paid) == ("stale", "pending", [])
    assert second.changes == {"customer": {"was": "Ada Example", "now": "Bo Example"}}
    assert second.summary == "Refund $420 to Bo Example (order A)"
    await run.approve()
    assert shop.paid == [("A", 420)]


async def test_only_the_facts_in_stale_on_matter(latchwork):
    shop = Shop(stale_on=["refunded"])
    first = await latchwork.run(shop.agent, plan(refund(420)))
    second = await latchwork.run(shop.agent, plan(refund(300)))
    shop.customer = "Bo Example"

    await first.approve()
    await second.approve()

    assert shop.paid == [("A", 420)]
    [again] = await second.approvals()
    assert again.changes == {"refunded": {"was": 0, "now": 420}}
