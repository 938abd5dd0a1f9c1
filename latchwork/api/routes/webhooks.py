"""Routes that list webhooks and their deliveries, and send events again. Each needs `admin`."""

from fastapi import APIRouter

from latchwork import views
from latchwork.api.auth.callers import Caller
from latchwork.api.backend import Services
from latchwork.api.routes.parameters import Filter, Id, KeyCursor, PageSize
from latchwork.store import webhooks

router = APIRouter(tags=["webhooks"])


@router.get("/webhooks")
async def list_webhooks(caller: Caller, backend: Services) -> views.Page[views.WebhookStatus]:
    """List each webhook, with its backlog and its last error. It needs `admin`."""
    return views.Page(items=await webhooks.statuses(backend.pool, caller))


@router.post("/webhooks/{name}/resume")
async def resume_webhook(
    name: Id, caller: Caller, backend: Services, queue: Filter = None
) -> views.WebhookStatus:
    """End a webhook's stop or pause, and queue again what was given up. It needs `admin`.

    Give `queue` if several task queues have a webhook of this name.
    """
    return await webhooks.resume(backend.database, caller, name, queue)


@router.get("/deliveries")
async def list_deliveries(
    caller: Caller,
    backend: Services,
    webhook: Filter = None,
    status: views.DeliveryStatus | None = None,
    run: Filter = None,
    cursor: KeyCursor = None,
    limit: PageSize = 50,
) -> views.Page[views.WebhookDelivery]:
    """List webhooks' deliveries, newest first. It needs `admin`.

    One that has arrived is kept for 7 days. A tenant's admin sees those to its own endpoints.
    """
    return await webhooks.list_deliveries(
        backend.pool, caller, webhook=webhook, status=status, run=run, cursor=cursor, limit=limit
    )


@router.post("/deliveries/{id}/resend")
async def resend_delivery(id: Id, caller: Caller, backend: Services) -> views.WebhookDelivery:
    """Queue a delivery to be sent now, with the same id, even if it has arrived. It needs `admin`.

    If its webhook is stopped or paused, it waits with that webhook's other events.
    """
    return await webhooks.resend(backend.database, caller, id)
