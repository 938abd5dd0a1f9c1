"""What one tenant does is neither seen nor felt in another."""

import asyncpg
import pytest

from latchwork import Call, DeclarationError, tool, use
from latchwork.store.db import tenancy
from latchwork.store.db.database import atomically
from tests.support.plans import Hold, follower, plan, until, until_ended, until_step
from tests.support.shop import Shop, break_down, refund
from tests.tenants.conftest import refused

# These tables describe the installation, or are keyed by something that is unique across tenants.
INSTALLATION_WIDE = """
    agents declarations definitions deploys keys migrations rate_uses sessions teams upkeep
    webhook_pauses workers"""


@pytest.fixture
async def pool(latchwork):
    return (await latchwork.backend()).pool


async def test_every_table_has_a_tenant_or_is_known_to_need_none(pool):
    """A new table gets `tenant text not null default current_tenant()`, or goes in the list."""
    sql = "select table_name from information_schema.tables where table_schema = $1"
    tables = {name for (name,) in await pool.fetch(sql, "latchwork")}
    views = {name for (name,) in await pool.fetch(sql, tenancy.VIEWS)}
    assert sorted(tables - views) == sorted(INSTALLATION_WIDE.split())


async def test_a_query_with_no_condition_sees_and_writes_only_its_tenant(latchwork, acme, pool):
    run = await latchwork.run(follower(), plan(), client=acme)
    for table in ("runs", "steps", "messages", "audit"):
        sql = f"select array_agg(distinct tenant) from {table} where tenant <> 'default'"
        assert await pool.fetchval(sql) is None
        with tenancy.within("acme"):
            assert await pool.fetchval(sql) == ["acme"]
    assert (
        await pool.execute("update runs set thread = 'taken' where id = $1", run.id) == "UPDATE 0"
    )
    with pytest.raises(asyncpg.WithCheckOptionViolationError):
        await pool.execute("insert into paused_tools values ('pay', 'me', 'acme')")
    with tenancy.everywhere(), pytest.raises(asyncpg.NotNullViolationError):
        await pool.execute("insert into paused_tools values ('pay', 'me')")


async def test_without_the_views_a_query_fails_and_does_not_see_everything(pool):
    with tenancy.everywhere():
        async with atomically(pool, keep=False) as connection:
            await connection.execute(f"alter schema {tenancy.VIEWS} rename to elsewhere")
            with tenancy.within("acme"), pytest.raises(asyncpg.InvalidSchemaNameError):
                await connection.execute(tenancy.scope_sql())


async def test_the_same_business_key_is_another_effect_in_another_tenant(latchwork, acme, globex):
    paid = []

    @tool.irreversible(key="{invoice}", auto_approve=lambda: True)
    def pay(call: Call, invoice: str):
        """Pay an invoice."""
        paid.append((call.tenant, call.principal, call.key))
        return f"Paid for {call.tenant}"

    agent, results = follower(pay), []
    for client in (acme, globex, latchwork.client, acme):
        run = await latchwork.run(agent, plan(use("pay", invoice="INV-1")), client=client)
        results += await run.results()
    assert [each[:2] for each in paid] == [
        ("acme", "acme/boss"),
        ("globex", "globex/boss"),
        ("default", "tester"),
    ]
    assert len({key for *_, key in paid}) == 3
    assert ["acme" in text for text in results] == [True, False, False, True]


async def test_a_stuck_resource_a_rejection_and_a_rate_stay_in_their_tenant(
    latchwork, acme, globex
):
    shop = Shop(rate="2/h")
    rejected = await latchwork.run(shop.agent, plan(refund(420, "B")), client=acme)
    await rejected.reject()
    await latchwork.run(shop.agent, plan(refund(1, "C")), client=acme)
    shop.before_paying = break_down
    assert (await latchwork.run(shop.agent, plan(refund(5)), client=acme)).status == "halted"
    shop.before_paying = None
    free = await latchwork.run(shop.agent, plan(refund(6), refund(7, "B")), client=globex)
    assert (free.status, free.tenant, len(shop.paid)) == ("succeeded", "globex", 3)


async def test_a_backend_has_threads_and_idempotency_keys_in_each_tenant(
    latchwork, acme, globex, connect
):
    backend, shop = (
        await latchwork.client_for("backend", "run", "latchwork:tenants"),
        Shop(self_approval=False),
    )
    same = {"thread": "t", "idempotency_key": "k", "user": "boss"}
    first, second = [
        await latchwork.run(shop.agent, plan(refund(420)), client=connect(backend, name), **same)
        for name in ("acme", "globex")
    ]
    assert [(run.tenant, run.principal) for run in (first, second)] == [
        ("acme", "backend"),
        ("globex", "backend"),
    ]
    assert [run async for run in backend.runs()] == []
    assert (await refused(backend.get(first.id)))[0] == 404
    [approval] = await acme.approvals()
    assert (approval.run, approval.tenant) == (first.id, "acme")
    assert approval.barred == ["acme/boss", "backend"]
    assert "acts for acme/boss" in (await refused(acme.approve(approval.id)))[1]

    # A namesake in the tenant is someone else: it owns nothing, and is not barred.
    namesake = await latchwork.client_for("backend", "run", "approve", tenant="acme")
    assert (await refused(namesake.cancel(first.id)))[0] == 403
    assert (await namesake.approve(approval.id)).decided_by == "acme/backend"
    assert (await until_ended(latchwork, first)).status == "succeeded"


async def test_who_may_send_the_header(latchwork, acme, globex, connect):
    plain = await latchwork.client_for("plain", "run")
    powerful = await latchwork.client_for("p", "run", "latchwork:tenants", tenant="acme")
    status, why = await refused(connect(plain, "acme").agents())
    assert (status, "latchwork:tenants" in why) == (403, True)
    for client, tenant in (
        *((client, name) for client in (acme, powerful) for name in ("globex", "default", "none")),
        *((latchwork.client, name) for name in ("none", "Acme", "a'b", "*", "é")),
    ):
        assert (await refused(connect(client, tenant).agents()))[0] == 404
    assert (await refused(connect(latchwork.client, "").agents()))[0] == 422
    assert await connect(acme, "acme").agents() == await connect(plain, "default").agents() == []


async def test_the_installations_admin_covers_every_tenant(latchwork, acme, globex, connect):
    shop, admin = Shop(), latchwork.client
    for client in (acme, globex):
        run = await latchwork.run(shop.agent, plan(refund(420)), client=client)
    assert [each.tenant for each in await admin.approvals()] == ["acme", "globex"]
    assert [each.tenant async for each in connect(admin, "acme").runs()] == ["acme"]
    assert [each async for each in connect(admin, "default").runs()] == []
    assert (await run.approve()).status == "succeeded"
    assert [each.group for each in await admin.usage(by=["tenant"])] == [
        {"tenant": "acme"},
        {"tenant": "globex"},
    ]
    assert [each.group for each in await acme.usage(by=["tenant"])] == [{"tenant": "acme"}]
    own, all_of_them = await acme.verify_audit(), await admin.verify_audit()
    assert (own.chains, own.faults, all_of_them.chains, all_of_them.faults) == (3, [], 7, [])
    assert (await admin.start("refunds", plan())).tenant == "default"


async def test_a_tenant_pauses_a_tool_for_itself_and_the_installation_for_all(
    latchwork, acme, globex
):
    shop = Shop()
    await latchwork.serve(shop.agent)
    await acme.pause_tool("start_refund")
    held = await latchwork.run(shop.agent, plan(refund(1)), client=acme)
    free = await latchwork.run(shop.agent, plan(refund(1)), client=globex)
    assert (held.status, free.status) == ("waiting", "succeeded")

    await latchwork.client.pause_tool("start_refund")
    second = await latchwork.run(shop.agent, plan(refund(2)), client=globex)
    assert second.status == "waiting"
    assert (await refused(globex.resume_tool("start_refund")))[0] == 403
    await latchwork.client.resume_tool("start_refund")
    assert (await until_ended(latchwork, second)).status == "succeeded"
    assert len(shop.paid) == 2
    await acme.resume_tool("start_refund")
    assert (await until_ended(latchwork, held)).status == "succeeded"


async def test_children_edits_schedules_and_replays_stay_in_their_tenant(
    latchwork, acme, replayed, tmp_path, replay_export
):
    shop = Shop(key="{order}")
    parent = follower(shop.agent, name="parent")
    run = await latchwork.run(parent, plan(use("refunds", input=plan(refund(420)))), client=acme)
    await until(run.approvals)
    [approval] = await run.approvals()
    await run.approve({"order": "A", "amount": "300"})
    assert (await until_ended(latchwork, run)).status == "succeeded"
    for each, agent in ((run.id, parent), (approval.run, shop.agent)):
        (file := tmp_path / "run.json").write_text(await acme.export(each))
        await replay_export(file, agent)

    await acme.create_schedule("parent", plan(), every=60)
    with tenancy.everywhere():
        await (await latchwork.backend()).pool.execute("update schedules set next_at = clock()")
    [schedule] = await acme.schedules()
    await until(lambda: fired(acme, schedule))
    assert {each.tenant async for each in latchwork.client.runs()} == {"acme"}


async def fired(client, schedule):
    return [each for each in (await client.schedule(schedule.id)).firings if each.run]


async def test_a_backend_that_loses_the_permission_halts_its_runs(latchwork, acme, connect, pool):
    backend, shop = await latchwork.client_for("backend", "run", "latchwork:tenants"), Shop()
    shop.before_paying = hold = Hold()
    run = await latchwork.start(shop.agent, plan(refund(1)), client=connect(backend, "acme"))
    await hold.reached.wait()
    await pool.execute("update principals set permissions = '{run}' where name = 'backend'")
    hold.release.set()
    assert (await acme.wait(run.id)).stop.reason == "unauthorized"


async def test_a_shared_resource_makes_tenants_wait_and_names_no_holder(latchwork, acme, globex):
    shop = Shop(resource="bank", across_tenants=["resource"])
    shop.before_paying = hold = Hold()
    first = await latchwork.start(shop.agent, plan(refund(1)), client=acme)
    await hold.reached.wait()
    shop.before_paying = None
    second = await latchwork.start(shop.agent, plan(refund(2)), client=globex)
    assert (await until_step(second, "resource")).text == "Waiting for bank, which is shared."
    assert shop.paid == []
    hold.release.set()
    assert (await first.wait()).status == (await second.wait()).status == "succeeded"

    shop.before_paying = break_down
    stuck = await latchwork.run(shop.agent, plan(refund(3)), client=acme)
    shop.before_paying = None
    behind = await latchwork.run(shop.agent, plan(refund(4)), client=globex)
    assert (stuck.status, behind.status) == ("halted", "waiting")
    seen = behind.model_dump_json() + await globex.export(behind.id)
    assert [word for word in (stuck.id, "acme", "unknown") if word in seen] == []
    await stuck.resume(outcomes={"1.0": {"happened": False}})
    assert (await until_ended(latchwork, behind)).status == "succeeded"
    assert [amount for _, amount in shop.paid] == [1, 2, 4]


async def test_a_shared_rate_counts_every_tenants_calls(latchwork, acme, globex):
    shop = Shop(rate="1/h", across_tenants=["rate"])
    await latchwork.run(shop.agent, plan(refund(1)), client=acme)
    await until_step(await latchwork.start(shop.agent, plan(refund(2)), client=globex), "rate")
    assert shop.paid == [("A", 1)]


@pytest.mark.parametrize("shared", ["rate", ["rate"], ["key"]])
def test_only_a_declared_resource_or_rate_can_be_shared(shared):
    with pytest.raises(DeclarationError, match="across_tenants"):
        Shop(across_tenants=shared)
