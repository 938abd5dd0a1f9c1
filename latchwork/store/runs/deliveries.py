"""The queue of webhook events, and the pauses that receivers ask for.

A delivery is one event for one webhook. It is added in the transaction of the step or the skipped
firing that it announces, and holds no content: that is read from the run when it is sent. One
that has arrived is kept for `KEPT`, so that `store/webhooks.py` can list and resend it.

A tenant's endpoint (`store/endpoints.py`) is a webhook whose name is its id, on `NO_QUEUE`.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from latchwork.store.db.database import Queryable
from latchwork.views import WebhookStatus

KEPT = timedelta(days=7)
NO_QUEUE = ""
"""The task queue of endpoints' deliveries and pauses. A worker of any application can send them."""
STATUS = """case when delivered_at is not null then 'delivered'
                 when due_at is null then 'given_up' else 'pending' end"""
"""SQL for a delivery's status."""
QUEUE_AGAIN = "update deliveries set due_at = clock(), tries = 0, delivered_at = null"
SECRETS = "secret || case when old_secrets_until > clock() then old_secrets end"
"""SQL for the secrets with which an endpoint's requests are signed now, newest first."""

# This claims the due deliveries, and joins each to the rows from which its event is built.
_CLAIM = """
    with pause as (
        select until from webhook_pauses where (task_queue, webhook, address) = ($1, $2, $3)
    ), due as materialized (
        select id from deliveries where task_queue = $1 and webhook = $2 and due_at <= clock()
        order by due_at limit case
            when (select until from pause) > clock() then 0
            -- A receiver that has just limited its rate would refuse most of a batch.
            when (select until from pause) > clock() - interval '1 minute' then 1
            else $5::integer end
        for update skip locked
    ), claimed as (
        update deliveries set tries = tries + 1, due_at = clock() + make_interval(secs => $4)
        where id in (select id from due) returning *)
    select claimed.id, tries, event, claimed.run, claimed.schedule, agent, thread, dry_run, lost,
           end_user as "user", claimed.tenant,
           coalesce(steps.created_at, skips.created_at, claimed.created_at) as happened_at,
           case when kind = 'run' and steps.status <> 'succeeded' then name end as reason,
           case when kind = 'run' then text end as detail, (
               select to_json(approval) from (
                   select id, tool, summary, note, cause, permission, status, expires_at,
                          escalated_to,
                          case when steps.status in ('approved', 'rejected', 'withdrawn')
                          then detail->>'decided_by' end as decided_by
                   from approvals where id = detail->>'approval') as approval
           ) as approval, salt, array(
               with recursive family (definition, parent) as (
                   select runs.definition, runs.parent
                   union all select above.definition, above.parent
                   from runs as above join family on above.id = family.parent)
               select definition from family where definition is not null
           ) as definitions
    from claimed left join runs on runs.id = claimed.run
    left join steps on (steps.run, steps.number) = (claimed.run, claimed.step)
    left join skips on (skips.run, skips.schedule) = (claimed.run, claimed.schedule)
    order by happened_at, steps.number
"""

# The subquery has a `limit` so that Postgres probes the index once for each endpoint, and does not
# read through the backlogs of those that are stopped.
_DUE_ENDPOINTS = f"""
    select id, tenant, url, address, allow_private, {SECRETS} as secrets from endpoints,
    lateral (select due_at from deliveries where (task_queue, webhook) = ($1, endpoints.id)
             and due_at <= clock() order by due_at limit 1) as oldest
    where tenant not in (select tenant from tenants where suspended_at is not null)
    and not exists (select from webhook_pauses where until > clock()
                    and (task_queue, webhook, address) = ($1, endpoints.id, endpoints.address))
    order by due_at
"""


class Receiver(NamedTuple):
    """Where a webhook's events go.

    Args:
        task_queue: The application's queue.
        webhook: The webhook's name.
        address: A digest of its URL. A pause holds for this address only.
    """

    task_queue: str
    webhook: str
    address: str


@dataclass(frozen=True)
class DueEndpoint:
    """A tenant's endpoint that has events to send, with what it takes to send them."""

    id: str
    tenant: str
    url: str = field(repr=False)
    address: str
    """A digest of the URL."""
    allow_private: bool
    secrets: list[str] = field(repr=False)


@dataclass(frozen=True)
class Delivery:
    """An event that a worker has claimed, with what the rows say about it."""

    id: str
    tries: int
    """The number of tries, including this one."""
    event: str
    happened_at: datetime
    tenant: str
    run: str
    agent: str
    thread: str | None
    user: str | None
    dry_run: bool
    reason: str | None
    detail: str | None
    schedule: str | None
    """In a `schedule.skipped` event, the schedule that the run has kept from firing."""
    approval: dict[str, Any] | None
    definitions: list[str]
    """The digests of the definitions of the run and its ancestors, for their rules of redaction."""
    salt: str = field(repr=False)
    call: dict[str, Any] | None = None
    """In a `call.settled` event, the call's id, tool and status."""


async def due_endpoints(db: Queryable) -> list[DueEndpoint]:
    """Return the endpoints that have deliveries due, the one that has waited longest first.

    Those that are paused, and those of suspended tenants, are left out.

    Args:
        db: The database.
    """
    return [DueEndpoint(**record) for record in await db.fetch(_DUE_ENDPOINTS, NO_QUEUE)]


async def claim(db: Queryable, receiver: Receiver, *, seconds: float, limit: int) -> list[Delivery]:
    """Claim the deliveries that are due, unless the receiver is paused. Each uses up a try.

    Args:
        db: The database.
        receiver: Whose deliveries to claim.
        seconds: Each comes due again after this long, in case its worker dies.
        limit: The most to claim.
    """
    claimed = []
    for record in await db.fetch(_CLAIM, *receiver, seconds, limit):
        columns = dict(record)
        # If a restore has lost the rows that an event is about, `lost` holds their fields.
        lost = columns.pop("lost") or {}
        claimed.append(Delivery(**columns | lost))
    return claimed


async def arrived(db: Queryable, receiver: Receiver, delivery: Delivery) -> None:
    """Record that a delivery was accepted.

    This also deletes some that arrived long ago, and any pause of an address that the webhook no
    longer has.

    Args:
        db: The database.
        receiver: Who accepted it.
        delivery: The delivery.
    """
    await db.execute(
        """with moved as (
               delete from webhook_pauses where task_queue = $1 and webhook = $2 and address <> $3
           ), expired as (
               delete from deliveries where id in (
                   select id from deliveries where delivered_at < clock() - $5::interval
                   and id <> $4 limit 100 for update skip locked))
           update deliveries set delivered_at = clock(), due_at = null, error = null
           where id = $4""",
        *(*receiver, delivery.id, KEPT),
    )


async def failed(db: Queryable, delivery: Delivery, error: str, retry_in: float | None) -> None:
    """Record a failed try.

    Args:
        db: The database.
        delivery: The delivery.
        error: What went wrong.
        retry_in: The seconds until the next try, or None to give up.
    """
    await db.execute(
        """update deliveries set error = $3, due_at = clock() + make_interval(secs => $4)
           where id = $1 and tries = $2 and delivered_at is null""",
        *(delivery.id, delivery.tries, error, retry_in),
    )


async def pause(
    db: Queryable, receiver: Receiver, delivery: Delivery, error: str, seconds: float | None
) -> None:
    """Hold back all of a receiver's deliveries.

    The refused delivery gets its try back, and keeps its place in the queue.

    Args:
        db: The database.
        receiver: Who asked for the pause.
        delivery: The delivery that it refused.
        error: What it answered.
        seconds: How long to pause, or None to stop until `resume`. No pause is ever shortened.
    """
    await db.execute(
        """with paused as (
               insert into webhook_pauses
               values ($1, $2, $3, coalesce(clock() + make_interval(secs => $7), 'infinity'))
               on conflict (task_queue, webhook, address)
               do update set until = greatest(webhook_pauses.until, excluded.until))
           update deliveries set tries = tries - 1, error = $6, due_at = created_at
           where id = $4 and tries = $5 and delivered_at is null""",
        *(*receiver, delivery.id, delivery.tries, error, seconds),
    )


async def resume(db: Queryable, task_queue: str, webhook: str) -> None:
    """End a webhook's stop or pause, and queue again what was given up.

    Args:
        db: The database.
        task_queue: The application's queue.
        webhook: The webhook's name.
    """
    await db.execute(
        f"""with resumed as (delete from webhook_pauses where task_queue = $1 and webhook = $2)
            {QUEUE_AGAIN} where task_queue = $1 and webhook = $2 and {STATUS} = 'given_up'""",
        *(task_queue, webhook),
    )


def progress(task_queue: str, webhook: str, address: str = "address") -> str:
    """Return a query for the fields of `views.WebhookProgress`, to be joined as `lateral`.

    Args:
        task_queue: SQL for the webhook's task queue.
        webhook: SQL for its name.
        address: SQL for the digest of its URL. By default, the pause of any address counts.
    """
    own = f"(task_queue, webhook) = ({task_queue}, {webhook})"
    return f"""
        select queue.*, coalesce(until = 'infinity', false) as stopped,
               case when until > clock() then nullif(until, 'infinity') end as paused_until
        from (select count(due_at) as backlog, count(*) - count(due_at) as given_up,
                     coalesce(date_part('epoch', clock() - min(created_at)
                                        filter (where due_at is not null)), 0) as age,
                     (array_agg(error order by created_at desc)
                      filter (where error is not null))[1] as error
              from deliveries where delivered_at is null and {own}) as queue,
             (select max(until) as until from webhook_pauses
              where {own} and address = {address}) as pause"""


async def statuses(db: Queryable) -> list[WebhookStatus]:
    """Return the status of every webhook that a worker has declared.

    Args:
        db: The database.
    """
    # A webhook that was removed is left out, since nothing will ever send what it still has queued.
    records = await db.fetch(
        f"""select * from (select distinct task_queue, name from declarations
                           where kind = 'webhook' and value::jsonb <> '[]') as declared,
            lateral ({progress("declared.task_queue", "declared.name")}) as progress
            order by task_queue, name"""
    )
    return [WebhookStatus(**record) for record in records]


async def backlog(db: Queryable) -> int:
    """Return the number of events that are still to be delivered, to all declared webhooks.

    Args:
        db: The database.
    """
    return sum(each.backlog for each in await statuses(db))


async def backlog_age(db: Queryable) -> float:
    """Return the seconds for which the oldest undelivered event has waited, or 0.

    Args:
        db: The database.
    """
    return max((each.age for each in await statuses(db)), default=0.0)
