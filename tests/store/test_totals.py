"""The running totals always equal the charges, whenever they were last added up."""

import asyncio
import random
from decimal import Decimal

import pytest

from latchwork.store import totals
from latchwork.store.db import tenancy
from latchwork.store.db.database import atomically
from latchwork.store.guards import limits
from latchwork.store.transaction import run_transaction
from tests.support.plans import follower, plan, until

CHARGE = """
    insert into charges (id, run, agent, principal, end_user, model, stage, input_tokens,
                         cached_tokens, output_tokens, cost, estimated, reported, cache_hit,
                         created_at)
    select gen_random_uuid(), id, agent, principal, end_user, 'm', 'reasoning', 7, 2, 3, $2, true,
           false, false, clock() - $3 * interval '1 day'
    from runs where id = $1 returning id"""
EVERY_CAP = [limits.Caps(agent=100, principal=100, user=100)]


@pytest.fixture
async def pool(latchwork):
    return (await latchwork.backend()).pool


async def spent(latchwork, run, wanted=0):
    """Return each cap's allowance for a run, by the first word of whom it caps."""
    with tenancy.within(run.tenant):
        async with run_transaction((await latchwork.backend()).database, run.id) as tx:
            found = await limits.allowances(tx, EVERY_CAP, Decimal(wanted))
    return {each.whose.split()[0]: each for each in found}


async def test_totals_follow_racing_charges_in_several_tenants(latchwork, pool):
    agent, chance = follower(), random.Random(1)
    acme = await latchwork.client_for("boss", "admin", tenant="acme")
    other = await latchwork.client_for("other", "run")
    runs = [
        await latchwork.run(agent, plan(), client=client, user=user)
        for client in (latchwork.client, other, acme)
        for user in ("ada", "bob")
    ]

    async def charge(run, cost, days_ago, correction):
        with tenancy.within(run.tenant):
            id = await pool.fetchval(CHARGE, run.id, cost, days_ago)
            await pool.execute(correction, id)
            await totals.add_up(pool)

    corrections = [
        "update charges set cost = cost / 2, estimated = false, output_tokens = 1 where id = $1",
        "update charges set cost = null, cache_hit = true where id = $1",
        "update charges set created_at = created_at - interval '1 day' where id = $1",
        "delete from charges where id = $1",
    ]
    await asyncio.gather(
        *(
            charge(chance.choice(runs), chance.randrange(9), chance.choice([0, 0, 1, 40]), sql)
            for sql in corrections * 30
        )
    )
    with tenancy.within("acme"):  # This one has not been added up, unless a sweep comes by.
        await pool.execute(CHARGE, runs[-1].id, 5, 0)

    for client in (latchwork.client, other, acme):
        for by in ([], ["day"], ["tenant", "agent"], ["principal", "model", "stage", "day"]):
            # Grouping by metadata reads each charge.
            expected = await client.usage(by=[*by, "metadata.none"])
            for each in expected:
                del each.group["metadata.none"]
            assert await client.usage(by=by) == expected != []
    for run in runs:
        sql = """select coalesce(sum(cost), 0),
                        coalesce(sum(cost) filter (where principal = $1), 0),
                        coalesce(sum(cost) filter (where (principal, end_user) = ($1, $2)), 0)
                 from charges where created_at >= date_trunc('day', clock(), 'UTC')"""
        with tenancy.within(run.tenant):
            expected = await pool.fetchrow(sql, run.principal, run.user)
        assert [each.spent for each in (await spent(latchwork, run)).values()] == list(expected)


async def test_charges_do_not_wait_for_each_other_or_for_the_adding_up(latchwork, pool):
    run = await latchwork.run(follower(), plan(), user="ada")
    async with atomically(pool) as first:
        await first.execute(CHARGE, run.id, 1, 0)
        await totals.add_up_now(first)
        async with atomically(pool) as second:
            await second.execute("set local lock_timeout = '1s'")
            await second.execute(CHARGE, run.id, 2, 0)
            await totals.add_up(second)
    await until(lambda: pool.fetchval("select count(*) = 0 from spending_changes"))  # By the sweep.
    assert (await spent(latchwork, run))["user"].spent == 3


async def test_a_reservation_is_in_flight_only_for_a_cap_that_lacks_room(latchwork, pool):
    agent = follower()
    ada, bob = [await latchwork.run(agent, plan(), user=user) for user in ("ada", "bob")]
    await pool.execute(CHARGE, ada.id, 60, 0)

    async def in_flight(run, wanted):
        return [kind for kind, it in (await spent(latchwork, run, wanted)).items() if it.in_flight]

    assert await in_flight(ada, 40) == []
    assert await in_flight(ada, 41) == ["agent", "principal", "user"]
    assert await in_flight(bob, 101) == ["agent", "principal"]
    await pool.execute("update charges set reported = true")
    assert await in_flight(ada, 41) == []


async def test_an_erased_user_keeps_their_total_and_loses_their_name(latchwork, pool):
    agent = follower()
    run = await latchwork.run(agent, plan(), user="ada")
    for days_ago in (0, 1, 2):
        await pool.execute(CHARGE, run.id, 4, days_ago)
    await totals.add_up(pool)
    await pool.execute(CHARGE, run.id, 1, 0)
    await latchwork.client.erase(user="ada")

    named = """select day - (clock() at time zone 'UTC')::date, end_user from (
                   select day, end_user, user_digest from spending_totals union all
                   select day, end_user, user_digest from spending_changes) as both_tables
               where end_user = 'ada' or user_digest = name_digest('ada')"""
    assert list(map(tuple, await pool.fetch(named))) == [(0, "[erased]")]
    again = await latchwork.run(agent, plan(), user="ada")
    assert (await spent(latchwork, again))["user"].spent == 5
