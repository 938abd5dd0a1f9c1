"""Restores, retention, the response cache and other workflows keep each row in its tenant."""

from datetime import timedelta

import pytest
from temporalio.client import WorkflowFailureError

from latchwork import Agent
from latchwork.store.auth import keys
from latchwork.store.db import tenancy
from latchwork.store.erasure import retention
from latchwork.store.rows import new_id
from tests.api.streams.wire import key_of
from tests.store.erasure.canaries import ECHO
from tests.store.erasure.catalogue import sightings
from tests.store.test_carry_over import command, shop, url
from tests.support.plans import plan, until
from tests.support.shop import refund
from tests.workflows.test_backups import service

__all__ = ["command", "service", "shop", "url"]


async def test_a_restore_keeps_each_tenants_restrictions(service, shop, url, command):
    async with service(url) as latchwork:
        admin = latchwork.client
        acme, gone = [await latchwork.client_for("boss", "admin", tenant=it) for it in ("a", "b")]
        rotated = (await acme.create_key("app", ["run"])).key
        waiting = await latchwork.run(shop.agent, plan(refund(420)), client=acme)
        await latchwork.run(shop.agent, plan(refund(10, "private")), client=gone)
        await command("backup kept.dump")

        await acme.rotate_key("app", overlap=timedelta(0))
        await latchwork.run(shop.agent, plan(refund(10, "paid")), client=acme)
        await acme.pause_tool("order_status")
        await admin.erase_tenant("b")
        issued = [rotated, key_of(gone), key_of(acme)]

    said = await command("restore kept.dump --replace")

    assert "suspensions: 1, erasures: 1, pauses: 1, used business keys: 1" in said
    async with service(url) as latchwork:
        admin, pool = latchwork.client, (await latchwork.backend()).pool
        assert [bool(await keys.authenticate(pool, key)) for key in issued] == [0, 0, 1]
        assert [each.status for each in await admin.tenants()] == ["active", "erased"]
        assert (await admin.get(waiting.id)).stop.reason == "restored"
        with tenancy.everywhere():
            assert await sightings(pool, "private") == set()
        acme, paid = await latchwork.client_for("other", "admin", tenant="a"), len(shop.paid)
        for client, is_paused, more in ((acme, True, 0), (admin, False, 1)):
            await latchwork.run(shop.agent, plan(refund(10, "paid")), client=client)
            [agent] = await client.agents()
            assert any(each.paused_by for each in agent.tools) is is_paused
            assert len(shop.paid) == paid + more
        assert (await admin.verify_audit()).faults == []


async def test_retention_erases_in_every_tenant(latchwork, acme):
    latchwork.settings.retention_days = 30
    old = [await latchwork.run(ECHO, "Old.", client=each) for each in (acme, latchwork.client)]
    await latchwork.run(ECHO, "New.", client=acme)
    database = (await latchwork.backend()).database
    with tenancy.everywhere():
        await database.pool.execute(
            """update runs set created_at = created_at - interval '1 year',
               status_since = status_since - interval '1 year' where id = any($1)""",
            [run.id for run in old],
        )
        await until(lambda: database.pool.fetchval("select count(*) from declarations"))
        await retention.sweep(database, latchwork.settings.task_queue)
    erased = {run.id async for run in latchwork.client.runs() if run.erased_at}
    assert erased == {run.id for run in old}
    assert (await acme.verify_audit()).faults == []


async def test_a_backends_cached_reply_stays_in_its_tenant(
    latchwork, provider, acme, globex, connect
):
    provider.queue("First.", "Second.")
    agent = Agent("desk", provider.alias(), cache=timedelta(hours=1))
    clients = [connect(latchwork.client, name) for name in ("acme", "globex", "acme")]
    runs = [await latchwork.run(agent, "Hello.", client=each) for each in clients]
    assert [run.output for run in runs] == ["First.", "Second.", "First."]


async def test_a_workflow_starts_a_run_in_a_tenant_only_with_the_permission(latchwork, acme):
    await latchwork.serve(ECHO)
    await latchwork.client_for("plain", "run", "latchwork:workflows")
    await latchwork.client_for("backend", "run", "latchwork:workflows", "latchwork:tenants")
    temporal = await (await latchwork.backend()).dispatcher.client()

    def run_as(name, tenant):
        request = {"principal": name, "tenant": tenant, "agent": "echo", "input": "Hi."}
        return temporal.execute_workflow(
            "LatchworkAgent", request, id=new_id("own"), task_queue=latchwork.settings.task_queue
        )

    for name, tenant, why in (
        ("plain", "acme", "latchwork:tenants"),
        ("backend", "none", "no tenant"),
        ("backend", "", "no tenant"),
    ):
        with pytest.raises(WorkflowFailureError) as failure:
            await run_as(name, tenant)
        assert why in str(failure.value.cause)
    done = await run_as("backend", "acme")
    assert (done["output"], (await acme.get(done["id"])).tenant) == ("Hi.", "acme")
