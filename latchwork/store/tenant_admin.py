"""Creates, caps, suspends and erases tenants.

Each change is logged in the tenant's own audit chain, `tenant:NAME`.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from latchwork import views
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.names import DEFAULT_TENANT
from latchwork.store import audit
from latchwork.store.auth import keys, tenants
from latchwork.store.auth.principals import TENANTS, Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, Database, Queryable
from latchwork.store.erasure import erasing
from latchwork.store.errors import Conflict, Forbidden, Invalid, NotFound
from latchwork.store.recovery import detaching
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.runs import steering
from latchwork.store.transaction import run_transaction

Dollars = Annotated[Decimal, Field(ge=0, lt=10**12, decimal_places=6)]

_TENANTS = """
    select *, tenant as name, case when erased_at is not null then 'erased'
        when suspended_at is not null then 'suspended' else 'active' end as status
    from latchwork.tenants
"""
# The default tenant gets its row when it is first capped. It is as old as the first principal.
_UNCAPPED_DEFAULT = """
    select $1::text as name, 'active' as status, null as daily_cap, null as monthly_cap,
           coalesce(min(created_at), clock()) as created_at from latchwork.principals
"""


class TenantCaps(BaseModel, extra="forbid"):
    """A tenant's caps on model spending. Null lifts a cap, and one that is left out stays."""

    daily_cap: Dollars | None = Field(None, description="Dollars in a day (UTC).")
    monthly_cap: Dollars | None = Field(None, description="Dollars in a calendar month (UTC).")


class NewTenant(TenantCaps):
    """A request to create a tenant."""

    name: str = Field(max_length=200, description="Small letters, digits and . _ - only.")


async def create(database: Database, principal: Principal, new: NewTenant) -> None:
    """Create a tenant.

    Args:
        database: The database.
        principal: The installation's admin.
        new: The request.

    Raises:
        Invalid: The name is malformed.
        Conflict: The name is taken. An erased tenant's name stays taken.
    """
    _require_installation_admin(principal, "Creating a tenant")
    if not re.fullmatch(tenancy.NAME, new.name):
        raise Invalid(
            f"{new.name!r} cannot be a tenant's name. Use up to 63 small letters, digits and "
            ". _ -, and begin with a letter or a digit."
        )
    sql = """insert into tenants (tenant, daily_cap, monthly_cap) values ($1, $2, $3)
             on conflict do nothing returning true"""
    with tenancy.within(new.name):
        async with database.transaction() as connection:
            values = (new.name, new.daily_cap, new.monthly_cap)
            if new.name == DEFAULT_TENANT or not await connection.fetchval(sql, *values):
                raise Conflict(f"There is already a tenant named {new.name}.")
            await _log(connection, "created", principal, **_stated(new))


async def get(db: Queryable, principal: Principal, name: str) -> views.Tenant:
    """Return a tenant to one of its own principals, or to one that may act inside it.

    Args:
        db: The database.
        principal: Who is asking.
        name: The tenant's name.

    Raises:
        NotFound: There is no such tenant, or the principal may not see it.
    """
    record = await db.fetchrow(f"{_TENANTS} where tenant = $1", name)
    if name == DEFAULT_TENANT and not record:
        record = await db.fetchrow(_UNCAPPED_DEFAULT, name)
    if not (record and principal.reaches(name)):
        raise NotFound(f"There is no tenant {name!r}.")
    return views.Tenant(**record)


async def listing(
    db: Queryable, principal: Principal, after: str, limit: int
) -> views.Page[views.Tenant]:
    """Return a page of the tenants that a principal may see, in the order of their names.

    Args:
        db: The database.
        principal: Who is asking.
        after: The last name of the previous page, or "".
        limit: The most to return.
    """
    if principal.tenant == DEFAULT_TENANT:
        principal.require(TENANTS, "Listing tenants")
    records = await db.fetch(
        f"""{_TENANTS} where tenant = coalesce($1, tenant) and tenant <> '{DEFAULT_TENANT}'
            and tenant > $2 order by tenant limit $3""",
        *(None if principal.tenant == DEFAULT_TENANT else principal.tenant, after, limit + 1),
    )
    found = [views.Tenant(**record) for record in records]
    return views.Page(items=found[:limit], next=found[limit - 1].name if found[limit:] else None)


async def set_caps(database: Database, principal: Principal, name: str, caps: TenantCaps) -> None:
    """Change a tenant's caps, which hold from the next model call on.

    Args:
        database: The database.
        principal: The installation's admin. The tenant's own admin may only lower a cap.
        name: The tenant's name.
        caps: The caps to change.
    """
    async with _changing(database, principal, name, or_default=True) as (connection, tenant):
        principal.require("admin", "Changing a tenant's caps")
        for column, cap in caps.model_dump(exclude_unset=True).items():
            if (was := getattr(tenant, column)) is not None and (cap is None or cap > was):
                _require_installation_admin(principal, "Raising a cap")
            await connection.execute(f"update tenants set {column} = $1", cap)
        await _log(connection, "capped", principal, **_stated(caps))


async def suspend(database: Database, principal: Principal, name: str) -> list[str]:
    """Shut out a tenant's principals and halt its runs. Suspending it again does no harm.

    A run that is at work finishes the call that it has started, and a guard then halts it.

    Args:
        database: The database.
        principal: The installation's admin.
        name: The tenant's name.

    Returns:
        The ids of the runs whose outbox entries are to be delivered.
    """
    async with _changing(database, principal, name) as (connection, tenant):
        _require_installation_admin(principal, "Suspending a tenant")
        if tenant.status == "active":
            await connection.execute("update tenants set suspended_at = clock()")
            await _log(connection, "suspended", principal)
    with tenancy.within(name):
        waiting = await _run_ids(database, "status = 'waiting'")
        for run_id in waiting:
            async with run_transaction(database, run_id) as tx:
                # A cancelled run starts nothing, and a halt would keep it from ending.
                if tx.run.status is RunStatus.WAITING and not tx.run.cancel_reason:
                    detaching.halt_in_place(tx, StopReason.SUSPENDED)
    return waiting


async def resume(database: Database, principal: Principal, name: str) -> list[str]:
    """End a tenant's suspension, and resume the runs that it halted.

    Args:
        database: The database.
        principal: The installation's admin.
        name: The tenant's name.

    Returns:
        The ids of the runs whose outbox entries are to be delivered.
    """
    async with _changing(database, principal, name) as (connection, tenant):
        _require_installation_admin(principal, "Resuming a tenant")
        if tenant.status == "suspended":
            await connection.execute("update tenants set suspended_at = null")
            await _log(connection, "resumed", principal)
    with tenancy.within(name):
        halted = await _run_ids(database, "status = 'halted' and stop_reason = 'suspended'")
        for run_id in halted:
            await steering.resume_if_cause_is_gone(database, run_id)
    return halted


async def cancel_all(database: Database, principal: Principal, name: str) -> list[str]:
    """Suspend a tenant and ask its open runs to stop, so that it can be erased.

    Args:
        database: The database.
        principal: The installation's admin.
        name: The tenant's name.

    Returns:
        The ids of those runs.
    """
    await suspend(database, principal, name)
    with tenancy.within(name):
        return await erasing.cancel_runs(database, principal, await _run_ids(database, IS_OPEN))


async def erase(database: Database, principal: Principal, name: str) -> None:
    """Erase the content of a suspended tenant, revoke its keys, and delete its schedules.

    Args:
        database: The database.
        principal: The installation's admin.
        name: The tenant's name.

    Raises:
        Conflict: A run has not ended, or has a call in doubt. The other runs have been erased.
    """
    _require_installation_admin(principal, "Erasing a tenant")
    with tenancy.within(name):
        await erasing.erase_tenant(database, principal.id)
        for holder in await keys.listing(database.pool):
            await keys.revoke(database.pool, holder.name, by=principal)
    async with _changing(database, principal, name) as (connection, _):
        await connection.execute("update tenants set erased_at = clock()")
        await _log(connection, "erased", principal)


@asynccontextmanager
async def _changing(
    database: Database, principal: Principal, name: str, *, or_default: bool = False
) -> AsyncIterator[tuple[Connection, views.Tenant]]:
    """Yield a transaction inside a tenant, with that tenant's row locked, and the tenant."""
    if name == DEFAULT_TENANT == principal.tenant and not or_default:
        raise Invalid("The default tenant cannot be suspended or erased.")
    known = await get(database.pool, principal, name)
    await tenants.require_known(database.pool, name)
    with tenancy.within(name):
        async with database.transaction() as connection:
            if name == DEFAULT_TENANT:
                sql = "insert into tenants values ($1, $2) on conflict do nothing"
                await connection.execute(sql, name, known.created_at)
            await connection.execute("select from tenants for update")
            yield connection, await get(connection, principal, name)


async def _run_ids(database: Database, where: str) -> list[str]:
    sql = f"select id from runs where {where} order by number"
    return [run_id for (run_id,) in await database.pool.fetch(sql)]


async def _log(connection: Connection, event: str, by: Principal, **detail: Any) -> None:
    chain = f"tenant:{tenancy.current()}"
    await audit.append(connection, chain, f"tenant.{event}", by.id, **detail)


def _stated(caps: TenantCaps) -> dict[str, Any]:
    return caps.model_dump(mode="json", exclude_unset=True, exclude={"name"})


def _require_installation_admin(principal: Principal, doing: str) -> None:
    if not principal.is_installation_admin:
        raise Forbidden(f"{doing} is for an admin of the default tenant.")
