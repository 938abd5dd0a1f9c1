"""What the audit log records, and how changes to it are prevented and detected."""

import asyncio
import json

import asyncpg
import pytest

from latchwork import ApiError, use
from latchwork.store.audit import AuditRow
from latchwork.store.auth import principals
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import atomically
from latchwork.store.db.unit import select
from latchwork.store.queries import audit_log
from tests.support.plans import plan
from tests.support.shop import break_down, refund


async def events(client, chain):
    return [(entry.event, entry.actor) for entry in await client.audit(chain)]


@pytest.fixture
async def pool(latchwork):
    return (await latchwork.backend()).pool


async def test_every_mutation_decision_and_budget_change(latchwork, shop, pool):
    client, look = latchwork.client, use("order_status", order="A")
    turns = look, refund(10, "secret-order"), refund(500), refund(600, "B"), refund(700, "C")
    run = await latchwork.run(shop.agent, plan(*turns), budget={"steps": 1})
    await run.resume(budget={"steps": 9})
    await run.reject("A private reason.")
    shop.before_paying = break_down
    await run.approve({"order": "B", "amount": 300})
    await run.resume(outcomes={"4.0": {"happened": True, "result": "Receipt"}})
    await run.cancel()

    assert await events(client, run.id) == [
        ("run.started", "tester"),
        ("budget.changed", "tester"),
        ("run.resumed", "tester"),
        ("approval.approved", "rule:auto_approve"),
        ("mutation.started", None),
        ("mutation.succeeded", None),
        ("approval.rejected", "tester"),
        ("approval.approved", "tester"),
        ("mutation.started", None),
        ("mutation.unknown", None),
        ("run.resumed", "tester"),
        ("mutation.succeeded", "tester"),
        ("run.stopped", "tester"),
        ("approval.cancelled", None),
    ]
    entries = await client.audit(run.id)
    assert [entries[1].detail[when]["steps"] for when in ("was", "now")] == [1, 9]
    assert entries[7].digests["arguments"] == entries[8].digests["arguments"]
    assert entries[7].digests["arguments"] != entries[7].digests["proposed_arguments"]
    logged = json.dumps([dict(row) for row in await pool.fetch("select * from audit")], default=str)
    assert [word for word in ("secret", "private", "Ada", "Receipt") if word in logged] == []
    assert (await client.verify_audit()).faults == []

    shop.before_paying = None
    other = await latchwork.run(shop.agent, plan(refund(10, "secret-order")))
    assert (await client.audit(other.id))[2].digests != entries[4].digests


async def test_keys_and_pauses(latchwork, shop, pool, monkeypatch):
    client, clerk = latchwork.client, await latchwork.client_for("clerk", "run")
    run = await latchwork.run(shop.agent, plan(), client=clerk)
    assert await events(clerk, run.id) == [("run.started", "clerk")]
    for attempt, status in ((clerk.audit("key:clerk"), 404), (clerk.verify_audit(), 403)):
        with pytest.raises(ApiError) as refused:
            await attempt
        assert refused.value.status == status

    await asyncio.gather(*(latchwork.revoke("clerk") for _ in range(4)))
    await asyncio.gather(*(client.pause_tool("start_refund") for _ in range(4)))
    await client.resume_tool("start_refund")
    for granted in (["run"], ["run"], ["admin"]):
        await principals.vouch_for(pool, Principal("guest", granted))

    assert [event for event, _ in await events(client, "key:clerk")] == [
        "key.created",
        "key.revoked",
    ]
    assert [e.detail["permissions"] for e in await client.audit("key:guest")] == [
        ["run"],
        ["admin"],
    ]
    paused = [("tool.paused", "tester"), ("tool.resumed", "tester")]
    assert await events(client, "tool:start_refund") == paused
    monkeypatch.setattr(audit_log, "CHAINS_AT_ONCE", 2)
    found = await client.verify_audit()
    assert (found.chains, found.entries, found.faults) == (5, 8, [])


async def test_the_database_refuses_changes_and_verify_finds_them(latchwork, shop, pool):
    for sql in ("update audit set actor = 'x'", "delete from audit", "truncate latchwork.audit"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
            await pool.execute(sql)

    async def rehashed(owner, run):
        *_, previous, last = await select(owner, AuditRow, "chain = $1 order by number", run)
        last.event = "mutation.failed"
        changed = f"event = '{last.event}', hash = '{last.hash_after(previous.hash)}'"
        return f"update audit set {changed} where chain = $1 and number = 4"

    tamperings = {
        "update audit set actor = 'x' where chain = $1 and number = 2": (2, "It was edited"),
        "delete from audit where chain = $1 and number = 2": (2, "It is missing."),
        "delete from audit where chain = $1 and number = 4": (4, "It is missing."),
        "delete from audit where chain = $1": (1, "It is missing, as are those up to 4."),
        "update calls set arguments = '{}' where run = $1": (4, "The stored arguments of 1.0"),
        "update runs set audit_length = 3 where id = $1": (4, "It was added"),
        rehashed: (4, "It is not the entry"),
    }
    await latchwork.serve(shop.agent)
    runs = await asyncio.gather(
        *(latchwork.run(shop.agent, plan(refund(1, f"o{n}"))) for n in range(len(tamperings) + 1))
    )
    async with atomically(pool) as owner:
        await owner.execute("alter table latchwork.audit disable trigger append_only")
        for run, sql in zip(runs, tamperings, strict=False):
            await owner.execute(sql if isinstance(sql, str) else await sql(owner, run.id), run.id)
        await owner.execute("alter table latchwork.audit enable trigger append_only")

    faults = {fault.chain: fault for fault in (await latchwork.client.verify_audit()).faults}
    assert len(faults) == len(tamperings)
    for run, (number, problem) in zip(runs, tamperings.values(), strict=False):
        assert (faults[run.id].number, faults[run.id].problem[: len(problem)]) == (number, problem)
    assert (await latchwork.client.verify_audit(runs[-1].id)).faults == []
