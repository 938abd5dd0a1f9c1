"""`restore --replace` undoes no revocation, erasure, pause or use of a business key."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest
from standardwebhooks import Webhook

from latchwork.embedded.binaries import fetch_binaries
from latchwork.store.auth import keys, slack_users
from latchwork.store.db.database import scratch_database
from tests.api.streams.wire import key_of
from tests.cli.shell import Shell
from tests.store.erasure.catalogue import sightings
from tests.support.plans import plan
from tests.support.shop import Shop, break_down, refund
from tests.webhooks.conftest import SECRET, config, receiver
from tests.workflows.test_backups import service  # noqa: F401

__all__ = ["config", "receiver"]


@pytest.fixture
def shop():
    return Shop(key="refund:{order}")


@pytest.fixture
async def url(latchwork_stack):
    async with scratch_database(latchwork_stack.database_url) as url:
        yield url


@pytest.fixture
async def command(url, tmp_path):
    shell = Shell(tmp_path)
    shell.variables["PATH"] = str(await fetch_binaries())

    async def run(line):
        done = await asyncio.to_thread(shell, line, LATCHWORK_DATABASE_URL=url)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stderr.split())

    return run


async def test_what_came_after_the_backup_is_not_undone(service, shop, url, command):  # noqa: F811
    async with service(url) as latchwork:
        client, pool = latchwork.client, (await latchwork.backend()).pool
        issued = [key_of(await latchwork.client_for(it, "admin")) for it in ("gone", "new", "kept")]
        await latchwork.run(shop.agent, plan(refund(10, "private")), user="ada")
        was_open = await latchwork.run(shop.agent, plan(refund(420, "private-too")), user="ada")
        schedule = await client.create_schedule("refunds", "private", cron="@yearly", user="ada")
        await command("backup kept.dump")

        await latchwork.revoke("gone")
        await latchwork.revoke("new")
        late = await latchwork.client_for("late", "run")
        await keys.create(pool, "new", ["admin"])
        await was_open.approve()
        assert (await client.erase(user="ada")).schedules == [schedule.id]
        await latchwork.run(shop.agent, plan(refund(10, "paid")), client=late, user="private-bob")
        shop.before_paying = break_down
        await latchwork.run(shop.agent, plan(refund(10, "doubted")))
        shop.before_paying, paid = None, list(shop.paid)
        await client.pause_tool("order_status")

    said = await command("restore kept.dump --replace")

    assert "revocations: 2, suspensions: 0, erasures: 3, pauses: 1, used business keys: 2" in said
    async with service(url) as latchwork:
        client, pool = latchwork.client, (await latchwork.backend()).pool
        assert [bool(await keys.authenticate(pool, key)) for key in issued] == [0, 0, 1]
        assert await sightings(pool, "private") == set()
        assert (await client.get(was_open.id)).status == "succeeded"
        [agent] = await client.agents()
        assert [each.name for each in agent.tools if each.paused_by] == ["order_status"]
        repeats = [
            await latchwork.run(shop.agent, plan(refund(10, order)))
            for order in ("paid", "private-too", "doubted")
        ]
        assert [run.status for run in repeats] == ["succeeded", "succeeded", "waiting"]
        assert shop.paid == paid
        assert (await client.verify_audit()).faults == []
        assert len([run async for run in client.runs()]) == 7


async def test_an_erasure_is_carried_to_a_backup_in_which_the_run_ended_otherwise(
    service,  # noqa: F811
    shop,
    url,
    command,
):
    async with service(url) as latchwork:
        run = await latchwork.run(shop.agent, plan(refund(420, "private")), user="ada")
        await run.approve()
        await command("backup paid.dump")
        # This is how the rows would be if an older backup had been restored, and the run cancelled.
        pool = (await latchwork.backend()).pool
        await pool.execute("update runs set status = 'cancelled'")
        await pool.execute("update calls set status = 'refused', started_at = null")
        await latchwork.client.erase(user="ada")

    assert "erasures: 1" in await command("restore paid.dump --replace")
    async with service(url) as latchwork:
        pool = (await latchwork.backend()).pool
        assert await sightings(pool, "private") == set()
        assert (await latchwork.client.get(run.id)).status == "succeeded"
        assert (
            await pool.fetchval("select status from calls where business_key <> ''") == "succeeded"
        )


async def test_webhooks_hear_of_approvals_that_the_backup_lacks(
    service,  # noqa: F811
    shop,
    url,
    command,
    config,
    receiver,
):
    config.write_text(
        f"""public_url = "https://agents.example.com"
        [webhooks.ops]
        url = "{receiver.url}"
        secret_env = "HOOK_SECRET"
        events = ["approval.cancelled"]"""
    )
    async with service(url) as latchwork:
        kept = await latchwork.run(shop.agent, plan(refund(420)))
        await command("backup kept.dump")
        lost = await latchwork.run(shop.agent, plan(refund(420, "private")), user="private-ada")
        pending = {(await run.approvals())[0].id: run.id for run in (kept, lost)}

    assert "approvals to announce as cancelled: 1" in await command("restore kept.dump --replace")

    async with service(url):
        posted = [await receiver.next() for _ in pending]
    told = [Webhook(SECRET).verify(each.body, each.headers)["data"] for each in posted]
    assert {data["approval"]["id"]: data["run"] for data in told} == pending
    assert told[0]["approval"].keys() == told[1]["approval"].keys()
    assert "private" not in repr(told)


async def test_a_slack_user_stays_unlinked_and_messages_stay_known(service, shop, url, command):  # noqa: F811
    async with service(url) as latchwork:
        pool = (await latchwork.backend()).pool
        await latchwork.client_for("ann", "approve")
        for member in ("UGONE", "UKEPT"):
            await slack_users.link(pool, "ann", "T1", member)
        await command("backup kept.dump")
        await command("slack unlink --team T1 --user UGONE")
        [lost] = await (await latchwork.run(shop.agent, plan(refund(420)))).approvals()
        sql = "insert into slack_messages values ('msg_1', 'chat', $1, $2, 'C1', '1')"
        await pool.execute(sql, lost.run, lost.id)

    assert "revocations: 1" in await command("restore kept.dump --replace")

    async with service(url) as latchwork:
        pool = (await latchwork.backend()).pool
        assert [link.member for link in await slack_users.listing(pool)] == ["UKEPT"]
        assert await pool.fetchval("select approval from slack_messages") == lost.id


async def test_data_that_cannot_be_read_is_replaced_all_the_same(service, url, command):  # noqa: F811
    async with service(url) as latchwork:
        await latchwork.client_for("gone", "run")
        await command("backup kept.dump")
        await latchwork.revoke("gone")
    connection = await asyncpg.connect(url)
    await connection.execute("drop table latchwork.runs cascade")
    await connection.close()

    said = await command("restore kept.dump --replace")

    assert "revocations: 1" in said
    assert "erasures could not be read" in said
    assert "used business keys could not be read" in said


async def test_no_event_goes_where_a_tenant_no_longer_wants_it(
    service,  # noqa: F811
    shop,
    url,
    command,
    receiver,
):
    async with service(url) as latchwork:
        admin, made = latchwork.client, {}
        for name in ("deleted", "moved", "rotated"):
            made[name] = await admin.create_endpoint(
                f"{receiver.url}/{name}", events=["approval.cancelled"], allow_private=True
            )
        await command("backup kept.dump")
        await admin.delete_endpoint(made["deleted"].id)
        await admin.change_endpoint(made["moved"].id, url=receiver.url, allow_private=True)
        rotated = await admin.rotate_endpoint_secret(made["rotated"].id, overlap=timedelta(0))
        [lost] = await (await latchwork.run(shop.agent, plan(refund(420)))).approvals()

    assert "revocations: 3" in await command("restore kept.dump --replace")

    async with service(url) as latchwork:
        posted = await receiver.next()
        told = Webhook(rotated.secret).verify(posted.body, posted.headers)["data"]
        assert (posted.path, told["approval"]["id"]) == ("/rotated", lost.id)
        left = [(each.id, each.stopped) for each in await latchwork.client.endpoints()]
        assert left == [(made["moved"].id, True), (rotated.id, False)]
        assert (await latchwork.client.verify_audit()).faults == []


async def test_each_tenant_keeps_its_own_used_keys_and_erasure(service, shop, url, command):  # noqa: F811
    async with service(url) as latchwork:
        early, late, gone = [
            await latchwork.client_for("boss", "admin", tenant=it) for it in ("a", "b", "c")
        ]
        await latchwork.run(shop.agent, plan(refund(10, "same")), client=early)
        await gone.callback("private", data="Nobody waits for this.")
        await command("backup kept.dump")
        await latchwork.run(shop.agent, plan(refund(10, "same")), client=late)
        await latchwork.client.erase_tenant("c")

    assert "used business keys: 1" in await command("restore kept.dump --replace")

    async with service(url) as latchwork:
        late = await latchwork.client_for("other", "admin", tenant="b")
        await latchwork.run(shop.agent, plan(refund(10, "same")), client=late)
        assert len(shop.paid) == 2
        pool = (await latchwork.backend()).pool
        assert await pool.fetch("select from latchwork.callbacks") == []
