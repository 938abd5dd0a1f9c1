"""A connection keeps a statement's plan, and uses it for every tenant."""

import pytest

from latchwork import tool, use
from latchwork.store.db import tenancy
from latchwork.store.db.database import atomically, switched_to
from tests.support.plans import follower, plan


@tool.read
def look(page: int):
    """Read a page."""
    return page


@pytest.mark.parametrize("table", ["runs", "calls", "steps"])
async def test_a_plan_does_not_depend_on_which_tenant_made_it(latchwork, table):
    """Otherwise a new tenant's plan, made for one row, loops over all of a large tenant's."""
    agent = follower(look)
    for page in range(4):
        await latchwork.run(agent, plan(use("look", page=page)))
    expected = {}
    async with atomically((await latchwork.backend()).pool, keep=False) as connection:
        await connection.execute(f"analyze latchwork.{table}")
        for tenant in (tenancy.current(), "newcomer"):
            async with switched_to(connection, tenant):
                [found] = await connection.fetchval(f"explain (format json) select from {table}")
                expected[tenant] = found["Plan"]["Plan Rows"]
    assert expected["newcomer"] == expected["default"] > 1
