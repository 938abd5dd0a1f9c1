"""Lists that are read by audience hold exactly what the conditions in `access.py` allow."""

import asyncio
from datetime import date, timedelta
from importlib.resources import files

import pytest

from latchwork import Budget, use
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db import database, tenancy
from latchwork.store.db.browsing import browsing
from latchwork.store.db.database import atomically
from latchwork.store.queries import audiences, listings
from latchwork.store.queries.search import RunSearch
from tests.support.plans import follower, plan, until
from tests.support.shop import Shop, break_down, refund

READERS = [
    Principal("tester", {"admin"}),
    Principal("starter", {"run"}),
    Principal("starter", {"approve"}),
    Principal("both", {"run", "finance", "support"}),
    *(Principal(name, {name}) for name in ("finance", "lead", "support", "oncall", "nothing")),
]


@pytest.fixture
async def pool(latchwork):
    return (await latchwork.backend()).pool


async def all_pages(read, cursor_type=int):
    """Follow a list's cursors to its end, and return what identifies each item."""
    page = await read(None)
    items = page.items
    while page.next:
        page = await read(cursor_type(page.next))
        items += page.items
    return [getattr(item, "id", None) or (item.run, item.created_at) for item in items]


async def lists_of(pool, reader):
    """Check a reader's lists against the conditions, and return their lengths."""

    async def allowed(sql):
        records = await pool.fetch(sql, reader.id, list(reader.permissions))
        return [it[0] if len(it) == 1 else tuple(it) for it in records]

    runs = await allowed(f"select id from runs where {access.SEES_RUN} order by number desc")
    assert await all_pages(lambda at: listings.runs(pool, reader, RunSearch(), at, 2)) == runs
    approvals = {}
    for status in ("pending", "approved", None):
        approvals[status] = await allowed(
            f"""select approvals.id from approvals join runs on runs.id = run
                where {access.SEES_APPROVAL} and approvals.status like '{status or "%"}'
                order by approvals.number"""
        )
        assert approvals[status] == await all_pages(
            lambda at, status=status: listings.approvals(pool, reader, {"status": status}, at, 2)
        )
    incidents = await allowed(
        f"""select run, happened_at from {listings._INCIDENTS} join runs on runs.id = run
            where {access.SEES_RUN} order by happened_at desc, incidents.id desc"""
    )
    assert await all_pages(lambda at: listings.incidents(pool, reader, at, 2), str) == incidents
    counted = await audiences.incidents_by_day(pool, reader, date(2000, 1, 1))
    assert counted.total() == len(incidents)
    return len(runs), len(approvals[None]), len(incidents)


async def test_every_way_to_see_a_run_is_listed_and_erasure_takes_it_away(latchwork, pool):
    starter = await latchwork.client_for("starter", "run")
    acme = await latchwork.client_for("starter", "run", tenant="acme")
    escalate = {timedelta(hours=1): "lead"}
    shop = Shop(approvers="finance", escalate=escalate, expires=timedelta(hours=3))
    parent = follower(shop.agent, name="parent", viewers="support", operators="oncall", review=True)
    await latchwork.serve(shop.agent, parent)

    async def run(agent, *turns, client=starter, **options):
        return await latchwork.run(agent, plan(*turns), client=client, **options)

    async def lengths():
        with tenancy.within("acme"):
            for reader in READERS:
                await lists_of(pool, Principal(reader.name, reader.permissions, tenant="acme"))
        with tenancy.everywhere():
            await lists_of(pool, READERS[0])
        return [await lists_of(pool, reader) for reader in READERS]

    await run(shop.agent, refund(1, "ruled"))
    await run(shop.agent, refund(400), client=acme)
    await run(parent, use("refunds", input=plan(refund(500, "child"))), user="ada")
    # Its incident comes before its approval, and so before the approvers can see it.
    look = use("order_status", order="B")
    halted = await run(shop.agent, look, refund(600, "late"), budget=Budget(steps=1), user="ada")
    await halted.resume(budget=Budget(steps=9))
    await run(parent, use("give_up", reason="No."), user="ada")
    shop.before_paying = break_down
    assert (await run(shop.agent, refund(2, "doubt"))).status == "halted"
    waiting = await lengths()
    assert waiting[:3] == [(6, 4, 3), (6, 4, 3), (1, 0, 1)]
    assert waiting[4:] == [(3, 4, 2), (0, 0, 0), (3, 1, 1), (3, 1, 1), (0, 0, 0)]

    await latchwork.advance(timedelta(hours=2))
    assert (await lengths())[5] == (2, 2, 1)
    await latchwork.advance(timedelta(hours=2))
    expired = await lengths()
    assert expired[0] == (6, 4, 5)
    await migration_derives_the_same(pool)

    await latchwork.client.erase(user="ada", cancel=True)
    erased = await lengths()
    assert (erased[0], erased[2], erased[5]) == (expired[0], (0, 0, 0), (0, 0, 0))
    await migration_derives_the_same(pool)


async def migration_derives_the_same(pool):
    [script] = (
        it for it in (files("latchwork.store") / "migrations").iterdir() if "_large" in it.name
    )
    text = script.read_text()
    backfill = text[
        text.index("\nselect list_incidents(") : text.index("create function on_derived")
    ]
    everything = "select * from audiences order by 1, 2, 3, 4, 5"
    with tenancy.everywhere():
        async with atomically(pool, keep=False) as connection:
            by_triggers = await connection.fetch(everything)
            await connection.execute(f"delete from audiences; {backfill}")
            assert await connection.fetch(everything) == by_triggers


async def test_a_search_without_an_index_goes_on_from_page_to_page(latchwork, pool, monkeypatch):
    monkeypatch.setattr(listings, "SEARCHED_AT_ONCE", 2)
    agent, client = follower(), latchwork.client
    users = ["needle", "hay", "needle", "needle", "hay", "hay", "hay"]
    runs = [await latchwork.run(agent, plan(), user=user) for user in users]
    needles = [run.id for run in reversed(runs) if run.user == "needle"]
    search = RunSearch(user_contains="EED")

    first = await listings.runs(pool, READERS[0], search, None, 50)
    assert (first.items, bool(first.next)) == ([], True)
    for seconds in (0, 60):
        monkeypatch.setattr(listings, "SEARCH_SECONDS", seconds)
        for limit in (1, 2, 3, 50):
            found = all_pages(lambda at, n=limit: listings.runs(pool, READERS[0], search, at, n))
            assert await found == needles
    assert [run.id async for run in client.runs(user_contains="EED")] == needles

    key = client.http.headers["authorization"].removeprefix("Bearer ")
    origin = {"Origin": "http://latchwork.test"}
    await client.http.post("/console/sign-in", data={"key": key}, headers=origin)
    page = (await client.http.get("/console/runs", params={"user_contains": "EED"})).text
    assert ("Search older runs" in page, "No run matches" in page) == (True, False)
    page = (await client.http.get("/console/runs", params={"text": runs[0].id})).text
    assert f'href="/console/runs/{runs[0].id}"' in page


async def test_a_time_range_finds_runs_whose_numbers_are_out_of_order(latchwork, pool):
    agent, now = follower(), await latchwork.now()
    ages = {(await latchwork.run(agent, plan())).id: days for days in (1, 9, 0, 5, 3)}
    for id, days in ages.items():
        sql = "update runs set created_at = $2 where id = $1"
        await pool.execute(sql, id, now - timedelta(days=days))
    for days in (-400, 0, 1, 4, 5, 9, 400):
        edge = now - timedelta(days=days)
        since = {run.id async for run in latchwork.client.runs(since=edge)}
        until_then = {run.id async for run in latchwork.client.runs(until=edge)}
        assert since == {id for id, age in ages.items() if age <= days}
        assert until_then == ages.keys() - since


async def test_lists_are_planned_afresh_each_time(pool):
    async with browsing(pool, "tester") as connection:
        for _ in range(12):
            await connection.fetch("select 'planned' from runs where id = $1", "run_1")
        sql = """select generic_plans from pg_prepared_statements
                 where starts_with(statement, 'select ''planned')"""
        assert await connection.fetchval(sql) == 0


async def test_slow_reads_leave_room_for_starts_decisions_and_probes(latchwork, pool, monkeypatch):
    shop, client = Shop(), latchwork.client
    waiting = await latchwork.run(shop.agent, plan(refund(420)))
    [approval] = await waiting.approvals()
    readers = [await latchwork.client_for(f"reader-{number}", "run") for number in range(10)]
    stuck = """select count(*) from pg_stat_activity where wait_event_type = 'Lock'
               and datname = current_database() and query like '%as keys,%'"""

    async def until_stuck(count):
        async def reached():
            return await pool.fetchval(stuck) == count

        await until(reached)

    async with atomically(pool) as holder:
        await holder.execute("set local idle_in_transaction_session_timeout = 0")
        await holder.execute("lock table latchwork.spending_totals")
        reads = [asyncio.create_task(readers[0].usage()) for _ in range(20)]
        await until_stuck(database.SLOW_TURNS_EACH)
        assert [run.id async for run in client.runs()] == [waiting.id]  # Others can still list.

        reads += [asyncio.create_task(reader.usage()) for reader in readers * 2]
        await until_stuck(latchwork.settings.pool_size // 2)
        assert (await client.http.get("/readyz")).status_code == 200
        assert (await client.approve(approval.id)).status == "approved"
        assert (await client.get((await client.start("refunds", plan())).id)).agent == "refunds"
        monkeypatch.setattr(database, "SLOW_TURN_WAIT_SECONDS", 0.1)
        response = await client.http.get("/v1/usage")
        assert (response.status_code, "Too many lists" in response.text) == (503, True)
    assert await asyncio.gather(*reads) == [[]] * 40
