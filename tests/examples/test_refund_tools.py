"""The refund desk's tools and gates, with no server."""

from decimal import Decimal

import pytest

from latchwork import Call, Refused
from latchwork.examples.refund_desk.agent import (
    open_shop,
    order_status,
    policy_lookup,
    start_refund,
)
from latchwork.testing import check_tool, run_tool


@pytest.fixture
def alice(shop):
    return Call(user="alice", deps=shop)


def refund(order, line, amount):
    return {"order": order, "line": line, "amount": amount}


async def test_anothers_order_looks_like_no_order(shop, alice):
    assert (await run_tool(order_status, {"order": "20118"}, Call(user="bob", deps=shop))).lines
    for number in ("20118", "99999", "20118' or '1'='1"):
        with pytest.raises(Refused) as refusal:
            await run_tool(order_status, {"order": number}, alice)
        assert str(refusal.value) == f"There is no order {number} on this account."


@pytest.mark.parametrize(
    ("user", "arguments", "reason"),
    [
        ("alice", refund("20118", 1, 5), "no order 20118 on this account"),
        (None, refund("20114", 1, 5), "Nobody is signed in"),
        ("alice", refund("20117", 1, 50), "Gift cards are never refunded"),
        ("alice", refund("20117", 1, "0.01"), "Gift cards are never refunded"),
        ("bob", refund("20119", 1, 5), "in transit"),
        ("alice", refund("20114", 3, 5), "no line 3"),
        ("alice", refund("20114", 1, "38.01"), "cost $38.00"),
    ],
)
async def test_refused_refunds(shop, user, arguments, reason):
    verdict = await check_tool(start_refund, arguments, Call(user=user, deps=shop))
    assert verdict.outcome == "refused"
    assert reason in verdict.reason


@pytest.mark.parametrize("amount", [0, -5, "0.001", "NaN", "1e30", "ten"])
async def test_an_amount_is_a_positive_number_of_cents(alice, amount):
    assert (await check_tool(start_refund, refund("20115", 1, amount), alice)).outcome == "invalid"


@pytest.mark.parametrize(
    ("amount", "outcome"),
    [("99.99", "auto_approved"), (100, "needs_approval"), (420, "needs_approval")],
)
async def test_the_rule_stops_short_of_100(alice, amount, outcome):
    assert (await check_tool(start_refund, refund("20115", 1, amount), alice)).outcome == outcome


async def test_the_rule_counts_the_orders_other_refunds(alice):
    await run_tool(start_refund, refund("20114", 1, 38), alice)
    under = await check_tool(start_refund, refund("20114", 2, "61.99"), alice)
    level = await check_tool(start_refund, refund("20114", 2, 62), alice)
    assert (under.outcome, level.outcome) == ("auto_approved", "needs_approval")
    assert level.summary == "Refund $62.00 to Alice Liddell for the pocket watch (order 20114)"


async def test_the_shop_itself_pays_a_repeated_refund_once(shop, alice):
    first = await run_tool(start_refund, refund("20114", 1, 19.99), alice)
    async with open_shop() as reopened:
        call = Call(user="alice", deps=reopened)
        assert await run_tool(start_refund, refund("20114", 1, "19.990"), call) == first
    assert first.amount == Decimal("19.99")
    assert shop.ledger() == [first]


async def test_a_line_is_refunded_once(alice):
    await run_tool(start_refund, refund("20114", 1, 10), alice)
    verdict = await check_tool(start_refund, refund("20114", 1, 28), alice)
    assert verdict.reason == "The teapot has had its one refund, of $10.00."


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Can I get a refund on a gift card?", "gift-cards.md"),
        ("my teapot arrived cracked", "damage.md"),
        ("How long does shipping take?", "delivery.md"),
        ("refund", "refunds.md"),
        ('"gift" NOT (card* NEAR', "gift-cards.md"),
    ],
)
async def test_policy_search(query, best):
    assert (await run_tool(policy_lookup, {"query": query}))[0].source == best


@pytest.mark.parametrize("query", ["", "?!", "_", "is it the", "zeppelin"])
async def test_policy_search_can_find_nothing(query):
    assert await run_tool(policy_lookup, {"query": query}) == []
