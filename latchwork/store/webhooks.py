"""Lists webhooks and their deliveries, and sends events again.

The webhooks of latchwork.toml are for the installation's admin. A tenant's admin sees only the
deliveries to its own endpoints. `runs/deliveries.py` is the queue itself, as the workers use it.
"""

from latchwork import views
from latchwork.store import audit, endpoints, paging
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses, in_tenant
from latchwork.store.db.database import Database, Queryable, switched_to
from latchwork.store.errors import Forbidden, Invalid, NotFound
from latchwork.store.runs import deliveries
from latchwork.store.runs.deliveries import NO_QUEUE, QUEUE_AGAIN, STATUS

# This is whether a delivery is shown. $1 says whether the caller is the installation's admin. An
# event can be queued for an endpoint in the moment of its deletion, and is then never sent.
_VISIBLE = f"""case when task_queue <> '{NO_QUEUE}' then $1
                    else exists (select from endpoints where endpoints.id = webhook) end"""


async def statuses(db: Queryable, principal: Principal) -> list[views.WebhookStatus]:
    """Return the status of each webhook.

    Args:
        db: The database.
        principal: Who is asking.

    Raises:
        Forbidden: The principal is not the installation's admin.
    """
    _require_admin(principal, "Listing webhooks")
    return await deliveries.statuses(db)


async def resume(
    database: Database, principal: Principal, name: str, task_queue: str | None = None
) -> views.WebhookStatus:
    """End a webhook's stop or pause, queue again what was given up, and return its new status.

    Args:
        database: The database.
        principal: Who is asking.
        name: The webhook's name.
        task_queue: Its application's queue, if several have a webhook of that name.

    Raises:
        Forbidden: The principal is not the installation's admin.
        NotFound: There is no such webhook.
        Invalid: Several queues have one, and none was named.
    """
    _require_admin(principal, "Resuming a webhook")
    # A webhook has one queue for all tenants' events.
    async with database.transaction() as connection, switched_to(connection, None):
        task_queue = (await _find(connection, name, task_queue)).task_queue
        await deliveries.resume(connection, task_queue, name)
        await audit.append(
            connection, f"webhook:{name}", "webhook.resumed", principal.id, task_queue=task_queue
        )
        return await _find(connection, name, task_queue)


@browses
async def list_deliveries(
    db: Queryable,
    principal: Principal,
    *,
    webhook: str | None,
    status: views.DeliveryStatus | None,
    run: str | None,
    cursor: str | None,
    limit: int,
) -> views.Page[views.WebhookDelivery]:
    """Return a page of deliveries, newest first.

    Args:
        db: The database.
        principal: Who is asking.
        webhook: Only those for the webhook with this name, or the endpoint with this id.
        status: Only those with this status.
        run: Only those about this run.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.

    Raises:
        Forbidden: The principal is not an admin.
    """
    principal.require("admin", "Listing deliveries")
    records = await db.fetch(
        f"""select *, {STATUS} as status from deliveries where {in_tenant()} and {_VISIBLE}
            and ($2::text is null or webhook = $2) and ($3::text is null or {STATUS} = $3)
            and ($4::text is null or run = $4)
            and ($5::timestamptz is null or (created_at, id) < ($5, $6))
            order by created_at desc, id desc limit $7""",
        principal.is_installation_admin,
        *(webhook, status, run, *paging.key_of(cursor), limit + 1),
    )
    return paging.page_of(
        records,
        limit,
        lambda record: views.WebhookDelivery(**record),
        lambda record: paging.cursor_of(record["created_at"], record["id"]),
    )


async def resend(database: Database, principal: Principal, id: str) -> views.WebhookDelivery:
    """Queue a delivery to be sent now, with all its tries, and return it.

    Args:
        database: The database.
        principal: Who is asking.
        id: The delivery's id.

    Raises:
        Forbidden: The principal is not an admin.
        NotFound: There is no such delivery, or its webhook has been removed.
    """
    principal.require("admin", "Resending a delivery")
    async with database.transaction() as connection:
        sql = f"{QUEUE_AGAIN} where {_VISIBLE} and id = $2 returning *, {STATUS} as status"
        if (record := await connection.fetchrow(sql, principal.is_installation_admin, id)) is None:
            kept = f"One that has arrived is kept for {deliveries.KEPT.days} days."
            raise NotFound(f"There is no delivery {id}. {kept}")
        delivery = views.WebhookDelivery(**record)
        if delivery.task_queue == NO_QUEUE:
            await endpoints.log(connection, delivery.webhook, "resent", principal.id, delivery=id)
            return delivery
        await _find(connection, delivery.webhook, delivery.task_queue)
        chain = f"webhook:{delivery.webhook}"
        async with switched_to(connection, None):  # The webhook's chain is the installation's.
            await audit.append(connection, chain, "webhook.resent", principal.id, delivery=id)
    return delivery


def _require_admin(principal: Principal, doing: str) -> None:
    principal.require("admin", doing)
    if not principal.is_installation_admin:
        raise Forbidden(f"{doing} is for an admin of the default tenant.")


async def _find(db: Queryable, name: str, task_queue: str | None) -> views.WebhookStatus:
    """Return the one webhook that has this name, on this queue if one is given."""
    known = await deliveries.statuses(db)
    found = [it for it in known if it.name == name and task_queue in (None, it.task_queue)]
    if not found:
        names = ", ".join(f"{it.name} (queue {it.task_queue})" for it in known) or "none"
        raise NotFound(f"There is no webhook {name!r}. Those that there are: {names}.")
    if len(found) > 1:
        queues = ", ".join(it.task_queue for it in found)
        raise Invalid(f"Several task queues have a webhook {name!r}. Name one of: {queues}.")
    return found[0]
