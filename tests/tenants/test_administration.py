"""Onboarding a customer over REST: its tenant, keys and caps, and suspending or erasing it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from latchwork import Agent
from latchwork.store.db import clock, tenancy
from tests.provider import Say
from tests.store.erasure.catalogue import sightings
from tests.support.plans import Hold, plan, until_ended
from tests.support.shop import Shop, break_down, refund
from tests.tenants.conftest import refused


@pytest.fixture
async def run_ahead(latchwork):
    pool = (await latchwork.backend()).pool
    yield lambda **by: clock.run_ahead(pool, timedelta(**by))
    await clock.run_ahead(pool, timedelta())


async def test_only_the_installations_admin_creates_tenants_and_raises_caps(latchwork, acme):
    admin = latchwork.client
    backend = await latchwork.client_for("backend", "run", "latchwork:tenants")
    for client in (acme, backend):
        assert (await refused(client.create_tenant("new")))[0] == 403
        for change in (client.suspend_tenant, client.resume_tenant, client.erase_tenant):
            assert (await refused(change("acme")))[0] == 403
    for name, status in (("acme", 409), ("default", 409), ("Acme Inc", 422), ("a/b", 422)):
        assert (await refused(admin.create_tenant(name)))[0] == status
    assert (await refused(admin.suspend_tenant("default")))[0] == 422

    await admin.create_tenant("globex", monthly_cap=100)
    assert [each.name for each in await backend.tenants()] == ["acme", "globex"]
    assert [each.name for each in await acme.tenants()] == ["acme"]
    assert (await acme.set_caps("acme", daily_cap="7.5")).daily_cap == 7.5
    for higher in (8, None):
        assert (await refused(acme.set_caps("acme", daily_cap=higher)))[0] == 403
    changed = await admin.set_caps("globex", daily_cap=9)
    assert (changed.daily_cap, changed.monthly_cap) == (9, 100)
    events = [entry.event for entry in await acme.audit("tenant:acme")]
    assert events == ["tenant.created", "tenant.capped"]


async def test_no_key_grants_more_than_its_creator_holds(latchwork, acme, connect):
    backend = await latchwork.client_for("backend", "run", "latchwork:tenants")
    inside = connect(backend, "acme")
    issued = await inside.create_key("app", ["run"])
    assert (issued.tenant, issued.name, issued.status) == ("acme", "app", "active")
    assert await connect(issued.key).agents() == []
    for request in (
        inside.create_key("more", ["run", "approve"]),
        inside.rotate_key("boss"),
        inside.revoke_key("boss"),
        backend.create_key("at-home", ["run"]),
        connect(issued.key).keys(),
        acme.create_key("robot", ["latchwork:workflows"]),
    ):
        assert (await refused(request))[0] == 403
    assert (await refused(acme.create_key("app", ["run"])))[0] == 409
    assert (await refused(acme.revoke_key("tester")))[0] == 404
    assert [each.name for each in await acme.keys()] == ["app", "boss"]
    assert [(each.event, each.actor) for each in await acme.audit("key:acme/app")] == [
        ("key.created", "backend")
    ]


async def test_a_rotation_overlaps_and_halts_no_run(latchwork, acme, connect, run_ahead):
    shop, old = Shop(), connect((await acme.create_key("app", ["run"])).key)
    run = await latchwork.run(shop.agent, plan(refund(420)), client=old)
    rotated = await acme.rotate_key("app", overlap=timedelta(hours=1))
    assert [(bool(key.last_used_at), bool(key.retires_at)) for key in rotated.keys] == [
        (False, False),
        (True, True),
    ]
    new = connect(rotated.key)
    assert (await old.get(run.id)).id == (await new.get(run.id)).id

    await run_ahead(hours=2)
    assert (await refused(old.get(run.id)))[0] == 401
    await acme.approve((await acme.approvals())[0].id)
    assert (await new.wait(run.id)).status == "succeeded"
    assert (await acme.revoke_key("app")).keys == []
    assert (await refused(new.get(run.id)))[0] == 401
    assert (await refused(acme.rotate_key("app")))[0] == 409


async def test_an_expired_key_stays_expired_when_it_is_rotated(latchwork, acme, connect, run_ahead):
    tomorrow, shop = datetime.now(UTC) + timedelta(days=1), Shop()
    past = tomorrow - timedelta(days=2)
    assert (await refused(acme.create_key("app", ["run"], expires_at=past)))[0] == 422
    old = connect((await acme.create_key("app", ["run"], expires_at=tomorrow)).key)
    run = await latchwork.run(shop.agent, plan(refund(420)), client=old)

    await run_ahead(days=2)
    assert (await refused(old.agents()))[0] == 401
    assert [each.status for each in await acme.keys()] == ["expired", "active"]
    await acme.approve((await acme.approvals())[0].id)
    assert (await acme.wait(run.id)).stop.reason == "unauthorized"
    new = connect((await acme.rotate_key("app")).key)
    assert (await refused(old.agents()))[0] == 401
    await new.resume(run.id)
    assert (await new.wait(run.id)).status == "succeeded"


async def test_a_suspension_halts_runs_and_keeps_their_approvals(
    latchwork, acme, globex, connect, tmp_path, replay_export
):
    shop, admin = Shop(), latchwork.client
    waiting = await latchwork.run(shop.agent, plan(refund(420)), client=acme)
    other = await latchwork.run(shop.agent, plan(refund(420)), client=globex)
    shop.before_paying = hold = Hold()
    working = await latchwork.start(shop.agent, plan(refund(1, "B"), refund(1, "C")), client=acme)
    await hold.reached.wait()
    [approval] = await acme.approvals()

    assert (await admin.suspend_tenant("acme")).status == "suspended"
    hold.release.set()
    for run in (waiting, working):
        halted = await admin.wait(run.id)
        assert (halted.status, halted.stop.reason) == ("halted", "suspended")
    for request in (acme.approve(approval.id), connect(admin, "acme").start("refunds", plan())):
        status, why = await refused(request)
        assert (status, "suspended" in why) == (403, True)
    assert shop.paid == [("B", 1)]
    assert (await globex.get(other.id)).status == "waiting"

    await admin.resume_tenant("acme")
    assert (await until_ended(latchwork, working)).status == "succeeded"
    await admin.approve(approval.id)
    assert (await until_ended(latchwork, waiting)).status == "succeeded"
    assert sorted(shop.paid) == [("A", 420), ("B", 1), ("C", 1)]
    for run in (waiting, working):
        (file := tmp_path / "run.json").write_text(await acme.export(run.id))
        await replay_export(file, shop.agent)


async def test_erasing_a_tenant_removes_all_its_content_and_nobody_elses(latchwork, acme, globex):
    shop, admin, pool = Shop(), latchwork.client, (await latchwork.backend()).pool
    for client, mark in ((acme, "canary-acme"), (globex, "canary-globex")):
        for amount in (1, 420):
            await latchwork.run(shop.agent, plan(refund(amount, mark)), client=client, user=mark)
        await client.create_schedule("refunds", plan(refund(1, mark)), every=3600)
    shop.before_paying = break_down
    in_doubt = await latchwork.run(shop.agent, plan(refund(2, "canary-acme-2")), client=acme)

    status, why = await refused(admin.erase_tenant("acme"))
    assert (status, in_doubt.id in why) == (409, True)
    await admin.resume(in_doubt.id, outcomes={"1.0": {"happened": False}})
    assert (await admin.erase_tenant("acme")).status == "erased"
    with tenancy.everywhere():
        assert await sightings(pool, "canary-acme") == set()
        assert "calls.arguments" in await sightings(pool, "canary-globex")
    assert (await refused(acme.agents()))[0] == 401
    assert (await refused(admin.resume_tenant("acme")))[0] == 404
    assert (await refused(admin.create_tenant("acme")))[0] == 409
    assert (await admin.verify_audit()).faults == []
    assert [each.group["tenant"] for each in await admin.usage(by=["tenant"])] == ["acme", "globex"]


@pytest.mark.parametrize("cap", ["daily_cap", "monthly_cap"])
async def test_a_cap_holds_for_one_tenant_and_changes_without_a_restart(
    latchwork, provider, acme, globex, cap
):
    provider.respond = lambda request: Say("Hi.", input_tokens=10, output_tokens=30)
    # Each call reserves 64 cents and costs 30, so there is room for two, one after the other.
    agent = Agent("desk", provider.alias(price={"input": 0, "output": 10_000}, max_output=64))
    await latchwork.serve(agent)
    await latchwork.client.set_caps("acme", **{cap: 1})

    clients = [acme] * 4 + [globex] * 3
    runs = await asyncio.gather(*(latchwork.run(agent, "Hi.", client=each) for each in clients))
    halted = [run for run in runs if run.stop]
    assert [(run.tenant, run.stop.reason) for run in halted] == [("acme", "spend_cap")] * 2
    assert "tenant acme" in halted[0].stop.detail

    await latchwork.client.set_caps("acme", **{cap: None})
    assert (await halted[0].resume()).status == "succeeded"


async def test_the_default_tenant_can_be_capped_but_not_suspended(latchwork, provider):
    admin, olga = latchwork.client, await latchwork.client_for("olga", "run")
    provider.respond = lambda request: Say("Hi.")
    agent = Agent("desk", provider.alias(price={"input": 1, "output": 1}))
    assert (await admin.tenant("default")).daily_cap is None
    assert (await refused(olga.set_caps("default", daily_cap=5)))[0] == 403

    assert (await admin.set_caps("default", daily_cap=0)).daily_cap == 0
    run = await latchwork.run(agent, "Hi.")
    assert (run.stop.reason, "tenant" in run.stop.detail) == ("spend_cap", False)
    assert await admin.tenants() == []
    for change in (admin.suspend_tenant, admin.resume_tenant, admin.erase_tenant):
        assert (await refused(change("default")))[0] == 422

    acme = await latchwork.client_for("boss", "admin", tenant="acme")
    assert (await latchwork.run(agent, "Hi.", client=acme)).status == "succeeded"
    assert (await refused(acme.set_caps("default", daily_cap=0)))[0] == 404
    await admin.set_caps("default", daily_cap=None)
    assert (await run.resume()).status == "succeeded"
