"""A tenant's own webhooks, which its admin sets over REST."""

import json
from datetime import timedelta

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from latchwork.store.db import tenancy
from latchwork.store.runs import deliveries
from latchwork.webhooks import sender
from tests.support.commands import command_of
from tests.support.plans import plan, until
from tests.support.shop import Shop, refund
from tests.tenants.conftest import acme, connect, globex, refused
from tests.webhooks.test_delivery import GREETER

__all__ = ["acme", "connect", "globex"]


@pytest.fixture
def create(latchwork, configure, config, receiver, connect, names):
    """`create(tenant)` has the installation's admin allow that tenant a path of the receiver."""
    config.touch()

    def create(tenant, **options):
        url = f"{receiver.url}/{tenant}?token=hidden"
        return connect(latchwork.client, tenant).create_endpoint(url, allow_private=True, **options)

    return create


def opened(posted, endpoint):
    return Webhook(endpoint.secret).verify(posted.body, posted.headers)


async def listed(client, **filters):
    return [each async for each in client.deliveries(**filters)]


async def until_it(client, endpoint, condition):
    async def holds():
        return condition(found := await client.endpoint(endpoint.id)) and found

    return await until(holds)


async def test_a_tenant_gets_its_own_events_and_sees_only_its_own_deliveries(
    latchwork, configure, create, receiver, acme, globex
):
    configure(ops={"events": ["run.succeeded"]})
    await latchwork.serve(GREETER)
    ours, theirs, default = [await create(name) for name in ("acme", "globex", "default")]
    await create("acme", agents=["other"])
    await create("acme", events=["run.failed"])
    run = await latchwork.run(GREETER, "Hi", client=acme)
    await latchwork.run(GREETER, "Hi")
    posted = [await receiver.next() for _ in range(4)]
    by_path = {each.path.partition("?")[0]: each for each in posted}
    assert (by_path.keys(), len(await listed(latchwork.client))) == (
        {"/ops", "/acme", "/default"},
        4,
    )
    data = opened(by_path["/acme"], ours)["data"]
    assert (data["run"], data["tenant"], data["url"].endswith(run.id)) == (run.id, "acme", True)
    assert "tenant" not in opened(by_path["/default"], default)["data"]
    with pytest.raises(WebhookVerificationError):
        opened(by_path["/acme"], theirs)

    [delivery] = await until(lambda: listed(acme, status="delivered"))
    assert (await listed(acme), delivery.webhook, await listed(globex)) == ([delivery], ours.id, [])
    assert [each.id for each in await globex.endpoints()] == [theirs.id]
    assert len(await latchwork.client.endpoints()) == 5
    for request in (
        *(globex.endpoint(ours.id), globex.change_endpoint(ours.id, events=[])),
        *(globex.rotate_endpoint_secret(ours.id), globex.resume_endpoint(ours.id)),
        *(globex.delete_endpoint(ours.id), globex.resend_delivery(delivery.id)),
        globex.audit(f"endpoint:{ours.id}"),
    ):
        assert (await refused(request))[0] == 404
    plain = await latchwork.client_for("plain", "run", "approve", tenant="acme")
    for request in (plain.endpoints(), plain.create_endpoint("x"), plain.delete_endpoint(ours.id)):
        assert (await refused(request))[0] == 403

    await acme.resend_delivery(delivery.id)
    assert (await receiver.next()).headers["webhook-id"] == delivery.id
    await acme.delete_endpoint(ours.id)
    assert await listed(acme) == []
    entries = await acme.audit(f"endpoint:{ours.id}")
    assert [(each.event, each.actor) for each in entries] == [
        ("endpoint.created", "tester"),
        ("endpoint.resent", "acme/boss"),
        ("endpoint.deleted", "acme/boss"),
    ]
    shown = str(entries) + (await acme.http.get("/v1/endpoints")).text
    assert ("hidden" in shown, "whsec_" in shown) == (False, False)
    assert (await latchwork.client.verify_audit()).faults == []


async def test_only_the_installations_admin_allows_a_private_address_and_for_one_url(
    latchwork, create, receiver, acme, names
):
    assert (await refused(acme.create_endpoint(receiver.url)))[0] == 422
    assert (await refused(acme.create_endpoint(receiver.url, allow_private=True)))[0] == 403
    endpoint = await create("acme")
    assert (await acme.change_endpoint(endpoint.id, description="Billing")).allow_private
    assert (await refused(acme.change_endpoint(endpoint.id, url=f"{receiver.url}/x")))[0] == 422
    assert (await refused(acme.change_endpoint(endpoint.id, allow_private=True)))[0] == 403

    # The name is public while it is saved, and leads to the receiver before anything is sent.
    names["rebound.test"] = ["8.8.8.8"]
    url = receiver.url.replace("http://127.0.0.1", "https://rebound.test")
    assert not (await acme.change_endpoint(endpoint.id, url=url)).allow_private
    names["rebound.test"] = ["127.0.0.1"]
    await latchwork.run(GREETER, "Hi", client=acme)
    failing = await until_it(acme, endpoint, lambda it: it.error)
    assert (failing.error, receiver.received) == ("the host is unknown or not allowed", [])


async def test_a_stop_and_a_rotation(latchwork, create, receiver, acme):
    first = await create("acme", events=["run.succeeded"])
    receiver.replies = [(410, {})]
    await latchwork.run(GREETER, "Hi", client=acme)
    assert opened(await receiver.next(), first)["data"]["url"] is None
    assert (await until_it(acme, first, lambda it: it.stopped)).backlog == 1
    with tenancy.everywhere():  # A tenant's receiver sets off none of the operator's alerts.
        assert await deliveries.backlog((await latchwork.backend()).pool) == 0

    rotated = [await acme.rotate_endpoint_secret(first.id) for _ in range(2)]
    await acme.resume_endpoint(first.id)
    posted = await receiver.next()
    assert [opened(posted, each) for each in (first, *rotated)] == [posted.json] * 3

    last = await acme.rotate_endpoint_secret(first.id, overlap=timedelta(0))
    receiver.replies = [(410, {})]
    await latchwork.run(GREETER, "Hi", client=acme)
    posted = await receiver.next()
    assert (opened(posted, last), posted.headers["webhook-signature"].count("v1,")) == (
        posted.json,
        1,
    )
    await until_it(acme, first, lambda it: it.stopped)
    moved = {"url": f"{receiver.url}/moved", "allow_private": True}
    assert not (await latchwork.client.change_endpoint(first.id, **moved)).stopped
    assert (await receiver.next()).path == "/moved"


async def test_a_receiver_that_hangs_delays_no_other_tenant(
    latchwork, create, receiver, acme, globex, monkeypatch
):
    monkeypatch.setattr(sender, "CROWDED", 2)
    monkeypatch.setattr(sender, "_DEFAULTS", sender._DEFAULTS.model_copy(update={"timeout": 600}))
    for tenant in ("acme", "acme", "acme", "globex"):
        await create(tenant)
    receiver.replies = ["hang"] * 2
    await latchwork.run(GREETER, "Hi", client=acme)
    for _ in range(2):
        await receiver.next()
    await latchwork.run(GREETER, "Hi", client=globex)
    assert (await receiver.next()).json["data"]["tenant"] == "globex"
    assert sorted(each.tries for each in await listed(acme)) == [0, 1, 1]


def test_tenants_cannot_use_up_a_workers_sockets():
    requests, opened = sender.OpenRequests(), []
    for tenant in map(str, range(1000)):
        opened += [
            (tenant, tenant, requests.begin(tenant, tenant))
            for _ in range(requests.room(tenant, tenant))
        ]
    assert (len(opened), len({each[0] for each in opened})) == (500, 275)
    requests.end(*opened[0])
    assert (requests.room("0", "0"), requests.room("999", "999")) == (0, 1)


async def test_suspending_holds_events_back_and_erasing_deletes_endpoints(
    latchwork, create, receiver, acme, globex
):
    admin, pool = latchwork.client, (await latchwork.backend()).pool
    endpoint = await create("acme", events=["run.halted"])
    other = await create("globex", events=["approval.requested"])
    shop = Shop()
    await latchwork.run(shop.agent, plan(refund(420)), client=acme)
    await admin.suspend_tenant("acme")
    await latchwork.run(shop.agent, plan(refund(420)), client=globex)
    assert (await receiver.next()).json["data"]["tenant"] == "globex"
    assert [each.tries for each in await listed(admin, webhook=endpoint.id)] == [0]

    receiver.replies = [(410, {})]
    await admin.resume_tenant("acme")
    assert opened(await receiver.next(), endpoint)["data"]["reason"] == "suspended"
    await until_it(admin, endpoint, lambda it: it.stopped)

    await admin.erase_tenant("acme")
    assert [each.id for each in await admin.endpoints()] == [other.id]
    assert await pool.fetch("select from webhook_pauses") == []
    assert (await refused(create("acme")))[0] == 404


async def test_bad_requests_and_the_limit(create, acme):
    for options in (
        {"events": ["run.x"]},
        {"agents": []},
        {"agents": "a"},
        {"description": "a\nb"},
    ):
        assert (await refused(create("acme", **options)))[0] == 422
    made = [(await create("acme")).id for _ in range(10)]
    assert (await refused(create("acme")))[0] == 409
    page = (await acme.http.get("/v1/endpoints?limit=6")).json()
    rest = (await acme.http.get("/v1/endpoints", params={"cursor": page["next"]})).json()
    assert [each["id"] for each in page["items"] + rest["items"]] == made


async def test_the_commands(latchwork, receiver):
    async def command(line):
        return await command_of(latchwork, f"endpoints {line}")

    line = f"create {receiver.url}/hidden --allow-private --agent a --json"
    id = json.loads(await command(line))["id"]
    await command(f"change {id} --all-agents --event run.failed --no-allow-private")
    [changed] = await latchwork.client.endpoints()
    assert (changed.agents, changed.events, changed.allow_private) == (None, ["run.failed"], False)
    assert "whsec_" in await command(f"rotate {id} --overlap 1")
    assert "Events to deliver: 0" in await command(f"resume {id}")
    assert id in await command("list")
    await command(f"delete {id}")
    assert await latchwork.client.endpoints() == []
