"""Routes with which a tenant's admin manages that tenant's own webhook endpoints."""

from datetime import timedelta

from fastapi import APIRouter
from pydantic import BaseModel, Field

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import Id, KeyCursor, PageSize
from latchwork.store import endpoints
from latchwork.store.auth import keys
from latchwork.store.auth.principals import Principal
from latchwork.store.endpoints import EndpointChange, NewEndpoint
from latchwork.webhooks import addresses

router = APIRouter(tags=["webhooks"])


class SecretRotation(BaseModel, extra="forbid"):
    """How to replace an endpoint's signing secret."""

    overlap: float = Field(
        keys.OVERLAP.total_seconds(),
        ge=0,
        le=timedelta(days=90).total_seconds(),
        description="The seconds for which requests are signed with the old secret too.",
    )


@router.post("/endpoints", status_code=201)
async def create_endpoint(
    new: NewEndpoint, caller: Caller, backend: Services
) -> views.IssuedEndpoint:
    """Have the tenant's events posted to a URL. It needs `admin`, as all of these routes do."""
    await _check_url(caller, new)
    return await endpoints.create(backend.pool, caller, new)


@router.get("/endpoints")
async def list_endpoints(
    caller: Caller, backend: Services, cursor: KeyCursor = None, limit: PageSize = 50
) -> views.Page[views.WebhookEndpoint]:
    """List the tenant's endpoints, each with its backlog and its last error."""
    return await endpoints.listing(backend.pool, caller, cursor, limit)


@router.get("/endpoints/{id}")
async def get_endpoint(id: Id, caller: Caller, backend: Services) -> views.WebhookEndpoint:
    """Return an endpoint, without its secret or its URL's path."""
    return await endpoints.get(backend.pool, caller, id)


@router.patch("/endpoints/{id}")
async def change_endpoint(
    id: Id, wanted: EndpointChange, caller: Caller, backend: Services
) -> views.WebhookEndpoint:
    """Change an endpoint. A new URL gets the undelivered events, and ends a stop or a pause."""
    await endpoints.get(backend.pool, caller, id)
    await _check_url(caller, wanted)
    await endpoints.change(backend.pool, caller, id, wanted)
    return await endpoints.get(backend.pool, caller, id)


@router.post("/endpoints/{id}/rotate")
async def rotate_endpoint_secret(
    id: Id, caller: Caller, backend: Services, body: SecretRotation | None = None
) -> views.IssuedEndpoint:
    """Give an endpoint a new signing secret. Requests are signed with both for a while."""
    overlap = timedelta(seconds=(body or SecretRotation()).overlap)
    return await endpoints.rotate(backend.pool, caller, id, overlap)


@router.post("/endpoints/{id}/resume")
async def resume_endpoint(id: Id, caller: Caller, backend: Services) -> views.WebhookEndpoint:
    """End an endpoint's stop or pause, and queue again what was given up."""
    await endpoints.resume(backend.pool, caller, id)
    return await endpoints.get(backend.pool, caller, id)


@router.delete("/endpoints/{id}", status_code=204)
async def delete_endpoint(id: Id, caller: Caller, backend: Services) -> None:
    """Delete an endpoint with its deliveries, including those that have not been sent."""
    await endpoints.delete(backend.pool, caller, id)


async def _check_url(caller: Principal, asked: NewEndpoint | EndpointChange) -> None:
    """Refuse a URL that is not allowed. Only someone who may set it can have its host looked up."""
    endpoints.require_manager(caller, allow_private=asked.allow_private)
    if asked.url is not None:
        await addresses.resolve(asked.url, allow_private=bool(asked.allow_private))
