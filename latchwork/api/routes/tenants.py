"""Routes with which a backend onboards its customers: tenants, their caps and their keys."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, Field

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Backend, Services
from latchwork.api.routes.parameters import Filter, Id, PageSize
from latchwork.store import tenant_admin
from latchwork.store.auth import keys

router = APIRouter()
_EXPIRES = "When the key stops working. By default it never does."


class NewKey(BaseModel, extra="forbid"):
    """A request to create a principal with a key."""

    name: str = Field(max_length=200, description="The person or service that holds the key.")
    permissions: list[Annotated[str, Field(max_length=200)]] = Field(max_length=100)
    expires_at: AwareDatetime | None = Field(None, description=_EXPIRES)


class Rotation(BaseModel, extra="forbid"):
    """How to replace a key."""

    overlap: float = Field(
        keys.OVERLAP.total_seconds(),
        ge=0,
        le=timedelta(days=90).total_seconds(),
        description="The seconds for which the old key goes on working.",
    )
    expires_at: AwareDatetime | None = Field(None, description=_EXPIRES)


@router.post("/tenants", status_code=201, tags=["tenants"])
async def create_tenant(
    new: tenant_admin.NewTenant, caller: Caller, backend: Services
) -> views.Tenant:
    """Create a tenant. It needs `admin` in the default tenant."""
    await tenant_admin.create(backend.database, caller, new)
    return await tenant_admin.get(backend.pool, caller, new.name)


@router.get("/tenants", tags=["tenants"])
async def list_tenants(
    caller: Caller, backend: Services, cursor: Filter = None, limit: PageSize = 1000
) -> views.Page[views.Tenant]:
    """List the tenants that the caller may act in, other than the default one."""
    return await tenant_admin.listing(backend.pool, caller, cursor or "", limit)


@router.get("/tenants/{name}", tags=["tenants"])
async def get_tenant(name: Id, caller: Caller, backend: Services) -> views.Tenant:
    """Return a tenant, with its status and its caps."""
    return await tenant_admin.get(backend.pool, caller, name)


@router.post("/tenants/{name}/caps", tags=["tenants"])
async def set_tenant_caps(
    name: Id, caps: tenant_admin.TenantCaps, caller: Caller, backend: Services
) -> views.Tenant:
    """Change a tenant's caps, with immediate effect. Its own admin can only lower them."""
    await tenant_admin.set_caps(backend.database, caller, name, caps)
    return await tenant_admin.get(backend.pool, caller, name)


@router.post("/tenants/{name}/suspend", tags=["tenants"])
async def suspend_tenant(name: Id, caller: Caller, backend: Services) -> views.Tenant:
    """Shut out a tenant's principals, and halt its runs. Its pending approvals are kept."""
    backend.dispatcher.deliver_soon(*await tenant_admin.suspend(backend.database, caller, name))
    return await tenant_admin.get(backend.pool, caller, name)


@router.post("/tenants/{name}/resume", tags=["tenants"])
async def resume_tenant(name: Id, caller: Caller, backend: Services) -> views.Tenant:
    """End a tenant's suspension, and resume the runs that it halted."""
    backend.dispatcher.deliver_soon(*await tenant_admin.resume(backend.database, caller, name))
    return await tenant_admin.get(backend.pool, caller, name)


@router.post("/tenants/{name}/erase", tags=["tenants"])
async def erase_tenant(name: Id, caller: Caller, backend: Services) -> views.Tenant:
    """Permanently erase all of a tenant's content, and revoke its keys.

    The tenant is first suspended, and its open runs are cancelled. If one has not ended within 15
    seconds or has a call in doubt, the answer is 409. Settle that run, and send this again.
    """
    await backend.until_ended(await tenant_admin.cancel_all(backend.database, caller, name))
    await tenant_admin.erase(backend.database, caller, name)
    return await tenant_admin.get(backend.pool, caller, name)


@router.post("/keys", status_code=201, tags=["keys"])
async def create_key(new: NewKey, caller: Caller, backend: Services) -> views.IssuedKey:
    """Create a principal and its key, which grants no more than the caller holds.

    Managing keys needs `admin`, or `latchwork:tenants` with the header `Latchwork-Tenant`.
    """
    key = await keys.create(
        backend.pool, new.name, new.permissions, expires_at=new.expires_at, by=caller
    )
    return await _issued(backend, new.name, key)


@router.get("/keys", tags=["keys"])
async def list_keys(caller: Caller, backend: Services) -> views.Page[views.KeyHolder]:
    """List the principals, with their permissions and when their keys were last used."""
    return views.Page(items=await keys.listing(backend.pool, by=caller))


@router.post("/keys/{name}/rotate", tags=["keys"])
async def rotate_key(
    name: Id, caller: Caller, backend: Services, body: Rotation | None = None
) -> views.IssuedKey:
    """Give a principal a new key. The old one works for a while longer, and no run halts."""
    body = body or Rotation()
    overlap = timedelta(seconds=body.overlap)
    key = await keys.rotate(
        backend.pool, name, overlap=overlap, expires_at=body.expires_at, by=caller
    )
    return await _issued(backend, name, key)


@router.post("/keys/{name}/revoke", tags=["keys"])
async def revoke_key(name: Id, caller: Caller, backend: Services) -> views.KeyHolder:
    """Stop all of a principal's keys from working. Its open runs halt at their next step."""
    await keys.revoke(backend.pool, name, by=caller)
    return (await keys.listing(backend.pool, name))[0]


async def _issued(backend: Backend, name: str, key: str) -> views.IssuedKey:
    [holder] = await keys.listing(backend.pool, name)
    return views.IssuedKey(**vars(holder), key=key)
