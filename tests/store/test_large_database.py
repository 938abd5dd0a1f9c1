"""Reading a page takes about as many rows in a large database as in a small one."""

from contextlib import AsyncExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from bench import large_database
from bench.large import READERS_OF
from latchwork.settings import Settings
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.browsing import browsing
from latchwork.store.db.database import atomically, open_database, scratch_database
from latchwork.store.erasure import erasing, scrubbing
from latchwork.store.guards import limits
from latchwork.store.queries import console_queries, inbox, listings, toolsets, usage
from latchwork.store.queries.search import RunSearch
from latchwork.store.transaction import lock_run

RUNS = 10_000
ROWS_READ = """
    select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
    where relnamespace = 'latchwork'::regnamespace and relkind in ('r', 'i')"""


@pytest.fixture
async def large(latchwork, latchwork_stack):
    samples = await large_database.take_samples(latchwork)
    async with AsyncExitStack() as exits:
        url = await exits.enter_async_context(scratch_database(latchwork_stack.database_url))
        await large_database.build(url, samples, RUNS, 20)
        settings = Settings(database_url=url, migrate=True)
        yield await exits.enter_async_context(open_database(settings))


def lists(reader):
    """Return, by name, each query for a page of five items."""
    now = datetime.now(UTC)
    searches = [
        *({}, {"status": "halted"}, {"agent": "none"}, {"agent": "audited"}, {"user": "user-7"}),
        *({"thread": "thread-4"}, {"resource": "order:1"}, {"review": "flagged"}),
        *({"since": now}, {"until": now - timedelta(days=20)}),
    ]
    found = {
        f"runs {search}": lambda db, it=search: listings.runs(db, reader, RunSearch(**it), None, 5)
        for search in searches
    }
    for status in (None, "pending", "expired"):
        found[f"approvals {status}"] = lambda db, it=status: listings.approvals(
            db, reader, {"status": it}, None, 5
        )
    found["incidents"] = lambda db: listings.incidents(db, reader, None, 5)
    found["calls"] = lambda db: toolsets.calls(db, reader, limit=5)
    found["inbox"] = lambda db: inbox.counts(db, reader)
    if reader.can("run"):
        found["usage"] = lambda db: usage.report(db, reader, ["agent"])
        found["trends"] = lambda db: usage.report(db, reader, ["day"], date(2000, 1, 1))
    return found


async def rows_read(connection, query):
    before = await connection.fetchval(ROWS_READ)
    await query(connection)
    return await connection.fetchval(ROWS_READ) - before


async def test_no_page_or_cap_reads_more_than_a_small_part(large, monkeypatch):
    pool, read = large.pool, {}
    for kind, (tenant, name, permissions) in READERS_OF.items():
        reader = Principal(name, frozenset(permissions), tenant=tenant)
        with tenancy.within(None if reader.is_installation_admin else tenant):
            for title, query in lists(reader).items():
                async with browsing(pool, reader.id) as connection:
                    read[kind, title] = await rows_read(connection, query)

    # These statements keep one plan once they have been used a few times.
    owner = Principal(large_database.HEAVY_OWNER, frozenset({"run"}))
    run = await pool.fetchval("select id from runs where principal = $1 limit 1", owner.id)

    async def caps(connection):
        every = limits.Caps(agent=1, principal=1, user=1)
        await connection.execute("insert into tenants values ('default', now(), 1, 1)")
        found = await limits.allowances(await lock_run(connection, run), [every], Decimal(2))
        assert len(found) == 5

    for title, query in {
        "run": lambda db: listings.run(db, owner, run),
        "children": lambda db: console_queries.children(db, owner, run),
        "labels": lambda db: console_queries.labels(db, owner, [run]),
        "its approvals": lambda db: listings.approvals(db, owner, {"run": run}, None, 5),
        "caps": caps,
    }.items():
        async with atomically(pool, keep=False) as connection:
            await connection.execute("set local plan_cache_mode = force_generic_plan")
            read["one plan", title] = await rows_read(connection, query)
    assert {what: rows for what, rows in read.items() if rows > RUNS / 5} == {}
    assert min(read["admin", "runs {}"], read["one plan", "caps"]) > 0

    # The migration has derived the totals of the charges that were there.
    admin = Principal("root", frozenset({"admin"}))
    with tenancy.everywhere():
        [total] = await usage.report(pool, admin, [])
        assert total.calls == await pool.fetchval("select count(*) from charges")

    # An erasure of more runs than one statement takes is still whole.
    monkeypatch.setattr(scrubbing, "RUNS_AT_ONCE", 300)
    user = large_database.HEAVY_USER
    ending = "update runs set status = 'cancelled' where end_user = $1 and detached"
    await pool.execute(ending, user)
    had = await pool.fetchval("select count(*) from runs where end_user = $1", user)
    assert len((await erasing.erase(large, admin, erasing.ErasureSubject(user=user))).runs) == had
    left = """select count(*) filter (where end_user = $1), count(erased_at),
                     (select count(*) from audit where event = 'run.erased') from runs"""
    assert tuple(await pool.fetchrow(left, user)) == (0, had, had)
    assert had > 3 * scrubbing.RUNS_AT_ONCE
