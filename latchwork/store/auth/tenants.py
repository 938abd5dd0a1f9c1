"""Decides in which tenant a principal acts. `store/db/tenancy.py` then keeps its queries there."""

import re

from latchwork.names import DEFAULT_TENANT
from latchwork.store.auth.principals import TENANTS, Principal, tenant_exists
from latchwork.store.db import tenancy
from latchwork.store.db.database import Queryable
from latchwork.store.errors import Forbidden, NotFound

_OWNER = """
    select tenant from latchwork.runs where id = $1
    union all select tenant from latchwork.runs where id = regexp_replace($1, '^call_', 'run_')
    union all select tenant from latchwork.approvals where id = $1
    union all select tenant from latchwork.schedules where id = $1
    union all select tenant from latchwork.deliveries where id = $1
    union all select tenant from latchwork.endpoints where id = $1
"""


async def admit(db: Queryable, principal: Principal, tenant: str) -> str:
    """Check that a principal may act inside a tenant, and return that tenant's name.

    Args:
        db: The database.
        principal: Who is asking.
        tenant: The tenant's name.

    Raises:
        NotFound: There is no such tenant, or the principal belongs to another one.
        Forbidden: The principal lacks the permission, or the tenant is suspended.
    """
    if not principal.reaches(tenant):
        if principal.tenant == DEFAULT_TENANT:
            principal.require(TENANTS, "Acting inside another tenant")
        raise _no_such(tenant)
    # The installation's admin can still look into a suspended tenant, and put its runs in order.
    if await _is_suspended(db, tenant) and not principal.is_installation_admin:
        raise Forbidden(f"The tenant {tenant} is suspended.")
    return tenant


async def require_open(db: Queryable, principal: Principal) -> None:
    """Check that a principal may begin new work in the current tenant.

    Args:
        db: The database.
        principal: Who is asking.

    Raises:
        Forbidden: The principal may no longer act in this tenant, or the tenant is suspended.
    """
    tenant = tenancy.current() or DEFAULT_TENANT
    if not principal.reaches(tenant):
        raise Forbidden(f"{principal.id} may no longer act inside the tenant {tenant}.")
    if await _is_suspended(db, tenant):
        raise Forbidden(f"The tenant {tenant} is suspended.")


async def require_known(db: Queryable, tenant: str) -> None:
    """Raise `NotFound` unless a tenant exists and has not been erased.

    Args:
        db: The database.
        tenant: The tenant's name.
    """
    if not await tenant_exists(db, tenant):
        raise _no_such(tenant)


async def holding(db: Queryable, principal: Principal, id: str) -> str:
    """Return the tenant in which a principal should look for something that it names by id.

    That is its home tenant, except that the installation's admin is led to the thing's own.

    Args:
        db: The database.
        principal: Who is asking.
        id: The id of a run, a toolset's call, an approval, a schedule, a delivery or an endpoint.
    """
    if principal.is_installation_admin and id.isprintable():
        return await owner_of(db, id)
    return principal.tenant


async def owner_of(db: Queryable, id: str) -> str:
    """Return the tenant that something belongs to, or the default tenant if it does not exist.

    Args:
        db: The database.
        id: The id of a run, an approval, a schedule, a delivery or an endpoint.
    """
    return str(await db.fetchval(_OWNER, id) or DEFAULT_TENANT)


async def _is_suspended(db: Queryable, tenant: str) -> bool:
    """Return whether a tenant is suspended, as an erased one always is. Raise if it is unknown."""
    if tenant == DEFAULT_TENANT:
        return False
    sql = "select suspended_at from latchwork.tenants where tenant = $1"
    if not (re.fullmatch(tenancy.NAME, tenant) and (found := await db.fetchrow(sql, tenant))):
        raise _no_such(tenant)
    return found["suspended_at"] is not None


def _no_such(tenant: str) -> NotFound:
    return NotFound(f"There is no tenant {tenant!r}.")
