"""Deliveries can be listed, and sent again whether or not they have arrived."""

import pytest

from latchwork import ApiError
from tests.support.commands import command_of
from tests.support.plans import until
from tests.webhooks.test_delivery import GREETER, until_nothing_is_owed, verified


async def listed(latchwork, **filters):
    return [each async for each in latchwork.client.deliveries(**filters)]


async def test_an_event_is_sent_again_with_its_id(latchwork, configure, receiver):
    configure(ops={"retry_after": []})
    receiver.replies = [(500, {})]
    lost = await latchwork.run(GREETER, "Hi")
    [given_up] = await until(lambda: listed(latchwork, status="given_up"))
    run = await latchwork.run(GREETER, "Hi")
    [arrived] = await until(lambda: listed(latchwork, status="delivered"))
    assert (given_up.run, given_up.error, arrived.run) == (lost.id, "HTTP 500", run.id)
    assert await listed(latchwork, webhook="ops") == [arrived, given_up]
    assert await listed(latchwork, run=lost.id) == [given_up]
    [status] = await latchwork.client.webhooks()
    assert (status.backlog, status.given_up) == (0, 1)
    assert "given_up (HTTP 500)" in await command_of(latchwork, "webhooks deliveries")

    await command_of(latchwork, f"webhooks resend {given_up.id} {arrived.id}")

    await until_nothing_is_owed(latchwork)
    sent = [(each.headers["webhook-id"], verified(each)) for each in receiver.received]
    assert (len(sent), dict(sent[2:])) == (4, dict(sent[:2]))
    entries = await latchwork.client.audit("webhook:ops")
    assert [(each.event, each.actor) for each in entries] == [("webhook.resent", "tester")] * 2


async def test_deliveries_go_with_age_and_with_their_run(latchwork, configure, receiver):
    configure(ops={})
    await latchwork.run(GREETER, "Hi")
    [old] = await until(lambda: listed(latchwork, status="delivered"))
    pool = (await latchwork.backend()).pool
    await pool.execute("update deliveries set delivered_at = delivered_at - interval '8 days'")

    run = await latchwork.run(GREETER, "Hi")
    await until_nothing_is_owed(latchwork)

    assert [each.run for each in await listed(latchwork)] == [run.id]
    with pytest.raises(ApiError, match="kept for 7 days"):
        await latchwork.client.resend_delivery(old.id)
    await latchwork.client.erase(run=run.id)
    assert await listed(latchwork) == []


async def test_a_tenants_events_are_resent_by_the_installations_admin(
    latchwork, configure, receiver
):
    configure(ops={"retry_after": []})
    acme = await latchwork.client_for("root", "admin", tenant="acme")
    receiver.replies = [(500, {})] * 2
    await latchwork.run(GREETER, "Hi", client=acme)
    [delivery] = await until(lambda: listed(latchwork, status="given_up"))
    with pytest.raises(ApiError, match="default tenant"):
        await acme.webhooks()
    with pytest.raises(ApiError, match="no delivery"):
        await acme.resend_delivery(delivery.id)
    assert [each async for each in acme.deliveries()] == []
    assert receiver.received[0].json["data"]["tenant"] == "acme"

    assert (await latchwork.client.resend_delivery(delivery.id)).tenant == "acme"
    await until(lambda: listed(latchwork, status="given_up"))
    await latchwork.client.resume_webhook("ops")

    await until(lambda: listed(latchwork, status="delivered"))
    assert (await latchwork.client.verify_audit()).faults == []
