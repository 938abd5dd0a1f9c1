"""Finding runs, and reading a resource's timeline."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from latchwork import Agent, ApiError, Scripted
from tests.api.routes.problems import problem
from tests.support.plans import follower, plan
from tests.support.shop import Shop, break_down, refund


async def found(client, **conditions):
    return [run.id async for run in client.runs(**conditions)]


async def test_each_condition_finds_its_runs(latchwork, shop):
    echo = Agent("echo", Scripted(["Größe XL is sold out."]))
    await latchwork.serve(shop.agent, echo)
    olga = await latchwork.client_for("olga", "run")
    metadata = {"ticket": 7, "plan": "a=b", "vip": True}
    paid = await latchwork.run(
        shop.agent, plan(refund(5, "Q/7")), user="Émile@Example.com", metadata=metadata
    )
    asked = await latchwork.run(echo, "Is it 100% wool?", thread="Chat-42", client=olga)
    between = asked.created_at.astimezone(timezone(timedelta(hours=5)))

    for conditions, expected in [
        ({}, [asked, paid]),
        ({"since": between}, [asked]),
        ({"until": between}, [paid]),
        ({"since": between.astimezone(UTC).replace(tzinfo=None)}, [asked]),
        ({"text": "100% WOOL"}, [asked]),
        ({"text": "GRÖßE"}, [asked]),
        ({"text": "receipt 1"}, [paid]),
        ({"text": paid.id}, [paid]),
        ({"text": "1%l"}, []),
        ({"text": "'; --"}, []),
        ({"metadata": metadata}, [paid]),
        ({"metadata": {"ticket": None}}, [paid]),
        ({"metadata": {"ticket": 7, "plan": "a"}}, []),
        ({"resource": "order:Q/7"}, [paid]),
        ({"resource": "order:Q"}, []),
        ({"user_contains": "éMILE@ex"}, [paid]),
        ({"user": "émile"}, []),
        ({"thread_contains": "hat-4"}, [asked]),
        ({"thread_contains": "_"}, []),
        ({"principal": "olga"}, [asked]),
        ({"principal": "olga", "agent": "refunds"}, []),
    ]:
        assert await found(latchwork.client, **conditions) == [it.id for it in expected], conditions
    assert await found(olga, text="receipt") == await found(olga, resource="order:Q/7") == []

    for name, value in {"since": "soon", "until": "0001-01-01T00:00+05:00", "text": "\0"}.items():
        assert name in problem(await olga.http.get("/v1/runs", params={name: value}), 422)


async def test_a_search_does_not_match_what_is_withheld(latchwork, shop):
    async def leak():
        raise RuntimeError("postgres://secret")

    shop.before_paying = leak
    run = await latchwork.run(shop.agent, plan(refund(420)))
    await run.approve()
    ann = await latchwork.client_for("ann", "approve")
    pool = (await latchwork.backend()).pool
    await pool.execute(
        """update steps set text = 'An earlier secret', detail = '{"stage": "summarising"}'
           where kind = 'epoch'"""
    )

    assert "postgres://secret" in str(await run.steps())
    assert "secret" not in str(await ann.steps(run.id))
    assert (await found(ann, text="secret"), await found(ann, text="Ada Ex")) == ([], [run.id])


async def test_a_timeline_has_every_call_decision_and_outcome(latchwork, shop):
    ann = await latchwork.client_for("ann", "approve")
    by_rule = await latchwork.run(shop.agent, plan([refund(5, "../A"), refund(6, "B")]))
    rejected = await latchwork.run(shop.agent, plan(refund(500, "../A")))
    await ann.reject((await rejected.approvals())[0].id, "Too much.")
    await rejected.wait()
    edited = await latchwork.run(shop.agent, plan(refund(420, "../A")))
    shop.before_paying = break_down
    await ann.approve((await edited.approvals())[0].id, arguments={"order": "../A", "amount": 400})
    await (await edited.wait()).resume(outcomes={"1.0": {"happened": True, "result": "Paid."}})

    events = [event async for event in latchwork.client.timeline("order:../A")][::-1]

    assert [(it.run, it.event, it.by, str(it.arguments["amount"])) for it in events] == [
        (by_rule.id, "call.proposed", "tester", "5"),
        (by_rule.id, "approval.approved", "rule:auto_approve", "5"),
        (by_rule.id, "call.started", None, "5"),
        (by_rule.id, "call.succeeded", None, "5"),
        (rejected.id, "call.proposed", "tester", "500"),
        (rejected.id, "approval.pending", None, "500"),
        (rejected.id, "approval.rejected", "ann", "500"),
        (rejected.id, "call.refused", None, "500"),
        (edited.id, "call.proposed", "tester", "420"),
        (edited.id, "approval.pending", None, "420"),
        (edited.id, "approval.approved", "ann", "400"),
        (edited.id, "call.started", None, "400"),
        (edited.id, "call.unknown", None, "400"),
        (edited.id, "call.succeeded", "tester", "400"),
    ]
    assert (events[6].reason, events[-1].text) == ("Too much.", "Paid.")

    period = {"since": events[4].at, "until": events[8].at}
    within = [it async for it in latchwork.client.timeline("order:../A", **period)]
    assert within[::-1] == events[4:8]

    paged, query = [], {"limit": 1}
    while query.get("cursor", True):
        path = "/v1/resources/order:%2E%2E%2FA/timeline"
        page = (await latchwork.client.http.get(path, params=query)).json()
        paged, query["cursor"] = [it["event"] for it in page["items"]] + paged, page["next"]
    assert paged == [it.event for it in events]

    assert {it.run async for it in ann.timeline("order:../A")} == {rejected.id, edited.id}
    with pytest.raises(ApiError, match="no call on the resource 'order:B'"):
        await anext(ann.timeline("order:B"))
    await latchwork.client.erase(run=by_rule.id)
    with pytest.raises(ApiError, match="no call on the resource"):
        await anext(latchwork.client.timeline("order:B"))


async def test_a_timeline_is_empty_outside_its_period(latchwork, shop):
    await latchwork.run(shop.agent, plan(refund(5)))
    assert [it async for it in latchwork.client.timeline("order:A", until=datetime.min)] == []


async def test_searches_and_timelines_stay_inside_a_tenant(latchwork, shop):
    acme = await latchwork.client_for("ann", "admin", tenant="acme")
    ours = await latchwork.run(shop.agent, plan(refund(5)))
    theirs = await latchwork.run(shop.agent, plan(refund(6)), client=acme)

    for client, run in ((latchwork.client, ours), (acme, theirs)):
        assert {event.run async for event in client.timeline("order:A")} == {run.id}
    assert await found(acme, text="receipt") == await found(acme, resource="order:A") == [theirs.id]
    assert await found(latchwork.client, resource="order:A") == [theirs.id, ours.id]


async def test_an_approver_cannot_guess_private_metadata(latchwork):
    tools = Shop(resource="account:{call.metadata.iban}").tools
    agent = follower(*tools, private_metadata=["iban"])
    run = await latchwork.run(agent, plan(refund(420)), metadata={"iban": "DE89"})
    ann = await latchwork.client_for("ann", "approve")

    for guess in ({"resource": "account:DE89"}, {"metadata": {"iban": "DE89"}}):
        assert (await found(latchwork.client, **guess), await found(ann, **guess)) == ([run.id], [])
    assert (await found(ann), await found(ann, text="DE89")) == ([run.id], [])
    with pytest.raises(ApiError, match="no call on the resource"):
        await anext(ann.timeline("account:DE89"))
