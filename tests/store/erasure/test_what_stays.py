"""Records that guarantees depend on survive an erasure: keys, caps and the audit chain."""

import asyncio
import os
import threading
from contextlib import suppress
from pathlib import Path

from latchwork import Agent, tool, use
from latchwork.activities.call import execution
from latchwork.replay.files import parse_export
from latchwork.replay.replay import replay
from latchwork.store.db.database import atomically
from latchwork.store.erasure import scrubbing
from tests.provider import Say
from tests.store.erasure.canaries import ECHO
from tests.store.erasure.catalogue import sightings
from tests.support.plans import follower, plan, until
from tests.support.shop import Shop, refund


async def test_an_idempotency_key_starts_no_second_run(latchwork, pool):
    client = latchwork.client
    run = await latchwork.run(ECHO, "Hi.", idempotency_key="once")
    schedule = await client.create_schedule("echo", "Hi.", cron="@yearly")
    fired = await client.wait((await client.trigger_schedule(schedule.id, idempotency_key="k")).id)
    for each in (run, fired):
        await client.erase(run=each.id)

    again = await client.start("echo", "Hi.", idempotency_key="once")
    fired_again = await client.trigger_schedule(schedule.id, idempotency_key="k")

    assert (again.id, again.output, fired_again.id) == (run.id, "[erased]", fired.id)
    assert await pool.fetchval("select count(*) from runs") == 2
    await client.delete_schedule(schedule.id)


async def test_a_business_key_runs_no_second_call(latchwork, shop, latchwork_workbench):
    for order, user in (("A", None), ("B", "ada")):
        first = await latchwork.run(shop.agent, plan(refund(10, order)), user=user)
        await latchwork.client.erase(run=first.id)

    run = await latchwork.run(shop.agent, plan(refund(10), refund(11)))
    adas = await latchwork.run(shop.agent, plan(refund(10, "B")), user="ada")

    # Nothing is left to show that the first call was Ada's own.
    assert [step.status for step in await adas.steps("tool")] == ["refused"]
    same, other = await run.results()
    assert "already done" in same
    assert "erased" in same
    assert "with other arguments" in other
    assert shop.paid == [("A", 10), ("B", 10)]
    export = parse_export(await latchwork.client.export(run.id), run.id)
    assert (report := await replay(export, [shop.agent], latchwork_workbench)).identical, report


async def test_what_an_erased_fork_did_still_needs_a_person_in_another(latchwork):
    client, shop = latchwork.client, Shop()
    source = await latchwork.run(shop.agent, plan(refund(10)), dry_run=True)
    first = await client.wait((await client.fork(source.id, step=1, dry_run=False)).id)
    assert [run.id for run in (await client.erase(run=first.id)).runs] == [first.id]

    second = await client.wait((await client.fork(source.id, step=1, dry_run=False)).id)

    assert (second.status, shop.paid) == ("waiting", [("A", 10)])


async def test_no_other_digest_of_content_stays(latchwork, pool):
    run = await latchwork.run(Shop().agent, plan(use("order_status", order="A"), refund(10)))
    digests = await pool.fetchval(
        """select array[salt, audit_salt, request_digest] || seen
                  || array(select fingerprint from calls)
                  || array(select detail->>'request' from steps where kind = 'model') from runs"""
    )
    await latchwork.client.erase(run=run.id)

    assert len(digests) == 10
    assert [each for each in digests if await sightings(pool, each)] == []


async def test_erasing_a_user_does_not_reset_their_cap(latchwork, provider, pool):
    agent = Agent("chat", provider.alias("chat", price={"input": 0, "output": 1000}))
    with Path(os.environ["LATCHWORK_CONFIG"]).open("a") as config:
        config.write("\n[caps]\nuser = 0.1\n")
    provider.queue(*[Say("Hello.", output_tokens=64)] * 3)
    assert (await latchwork.run(agent, "Hi.", user="ada")).status == "succeeded"
    await latchwork.client.erase(user="ada")
    await scrubbing.forget_past_spenders(pool)

    assert (await latchwork.run(agent, "Hi.", user="ada")).stop.reason == "spend_cap"
    assert (await latchwork.run(agent, "Hi.", user="bob")).status == "succeeded"

    await pool.execute("update charges set created_at = created_at - interval '1 day'")
    await scrubbing.forget_past_spenders(pool)
    assert await pool.fetchval("select count(erased_user) from charges") == 0


async def test_a_result_that_comes_after_the_erasure_is_not_stored(latchwork, pool, monkeypatch):
    release, over = asyncio.Event(), threading.Event()
    await_late = execution._Execution._await_late

    async def noticed(*arguments):
        await await_late(*arguments)
        over.set()

    @tool.write(timeout=0.01)
    async def stubborn():
        """Hold out."""
        with suppress(asyncio.CancelledError):
            await release.wait()
        await release.wait()
        return "private"

    monkeypatch.setattr(execution._Execution, "_await_late", noticed)
    run = await latchwork.run(follower(stubborn), plan(use("stubborn")))
    await latchwork.client.erase(run=run.id)

    release.set()
    await until(over.is_set)

    assert await sightings(pool, "private") == set()


async def test_the_audit_log_still_shows_tampering(latchwork, shop, pool):
    client = latchwork.client
    edited, cut, unsalted, sound = [
        await latchwork.run(shop.agent, plan(refund(10, order))) for order in "ABCD"
    ]
    before = await client.audit(sound.id)
    for run in (edited, cut, sound):
        await client.erase(run=run.id)
    assert (await client.audit(sound.id))[:-1] == before
    assert (await client.verify_audit()).faults == []

    async with atomically(pool) as owner:
        await owner.execute("set local session_replication_role = replica")  # No triggers.
        edit = "update audit set actor = 'eve' where chain = $1 and number = 2"
        await owner.execute(edit, edited.id)
        await owner.execute("delete from audit where chain = $1 and event = 'run.erased'", cut.id)
    await pool.execute("update runs set audit_salt = null where id = $1", unsalted.id)

    faults = (await client.verify_audit()).faults
    assert {fault.chain for fault in faults} == {edited.id, cut.id, unsalted.id}
