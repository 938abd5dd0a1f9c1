"""Pausing a tool across a tenant's runs. Its calls are blocked until an admin resumes it.

A pause that is made in the default tenant holds for every tenant.
"""

from latchwork.names import DEFAULT_TENANT
from latchwork.store import audit, definitions
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database, Queryable, switched_to
from latchwork.store.errors import Forbidden, NotFound
from latchwork.store.guards import locks
from latchwork.text import suggest


async def pause(database: Database, principal: Principal, tool: str) -> None:
    """Pause a tool. Calls that have started are not affected, and pausing it again does nothing.

    Args:
        database: The database.
        principal: Who is asking.
        tool: The tool's name.

    Raises:
        Forbidden: The principal is not an admin.
        NotFound: No published agent has such a tool.
    """
    principal.require("admin", "Pausing a tool")
    agents = (await definitions.published(database.pool)).values()
    if tool not in (names := sorted({name for agent in agents for name in agent.listed})):
        raise NotFound(f"No agent has a tool named {tool!r}. {suggest(tool, names)}")
    sql = "insert into paused_tools values ($1, $2) on conflict do nothing returning true"
    async with database.transaction() as connection:
        if await connection.fetchval(sql, tool, principal.id):
            await audit.append(connection, chain_of(tool), "tool.paused", principal.id)


async def resume(database: Database, principal: Principal, tool: str) -> list[str]:
    """Let a paused tool run again.

    Args:
        database: The database.
        principal: Who is asking.
        tool: The tool's name.

    Returns:
        The ids of the runs that were woken, whose outbox entries the caller should deliver.

    Raises:
        Forbidden: The principal is not an admin.
        NotFound: The tool is not paused.
    """
    principal.require("admin", "Resuming a tool")
    if tool not in (names := await paused(database.pool)):
        others = ", ".join(names) or "none"
        raise NotFound(f"Tool {tool!r} is not paused. Those that are: {others}.")
    sql = "delete from paused_tools where name = $1 returning true"
    woken = None if tenancy.current() == DEFAULT_TENANT else tenancy.current()
    async with database.transaction() as connection:
        if await connection.fetchval(sql, tool):
            await audit.append(connection, chain_of(tool), "tool.resumed", principal.id)
            async with switched_to(connection, woken):
                await locks.queue_wakes(connection)
        elif tool in await paused(connection):
            raise Forbidden(f"Tool {tool!r} is paused for all tenants, so one cannot resume it.")
    with tenancy.within(woken):
        return await locks.wake_blocked(database)


def chain_of(tool: str) -> str:
    """Return the name of the audit chain that has the current tenant's pauses of a tool.

    Args:
        tool: The tool's name.
    """
    return f"tool:{tenancy.qualified(tool)}"


async def paused(db: Queryable) -> dict[str, str]:
    """Return who paused each paused tool, by the tool's name.

    Args:
        db: The database.
    """
    records = await db.fetch(
        """select name, paused_by from latchwork.paused_tools
           where tenant in (current_tenant(), $1) order by name""",
        DEFAULT_TENANT,
    )
    return {record["name"]: record["paused_by"] for record in records}
