"""A tenant's own webhooks, which are called *endpoints* and which its admin manages over REST.

Their events go through the queue in `runs/deliveries.py`, like those of any webhook. A URL can hold
a token, so only its origin is ever shown, and a secret is shown only when it is made. The audit
chain `endpoint:ID` outlasts an erasure, so it has neither. `webhooks/addresses.py` judges the URLs.
"""

import base64
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated, Any, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from latchwork import views
from latchwork.names import DEFAULT_TENANT
from latchwork.store import audit, paging
from latchwork.store.auth import tenants
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, Queryable, advisory_lock, atomically
from latchwork.store.errors import Conflict, Forbidden, NotFound
from latchwork.store.rows import new_id
from latchwork.store.runs import deliveries
from latchwork.store.runs.deliveries import NO_QUEUE
from latchwork.text import digest

MOST_PER_TENANT = 10
MOST_OLD_SECRETS = 4

_ONE_LINE = r"^[^\x00-\x1f]*$"
Url = Annotated[str, Field(max_length=2000, description="Where events are posted.")]
Label = Annotated[str, Field(max_length=200, pattern=_ONE_LINE)]
Events = Annotated[list[views.EventName], Field(max_length=100)]
Agents = Annotated[list[Label], Field(min_length=1, max_length=100)]
_PRIVATE = (
    "Lets this URL lead to a private or loopback address, and use http://. "
    "It needs `admin` in the default tenant."
)

_ENDPOINTS = f"""
    select endpoints.*, progress.* from endpoints,
    lateral ({deliveries.progress(f"'{NO_QUEUE}'", "endpoints.id", "endpoints.address")}) progress
"""


class NewEndpoint(BaseModel, extra="forbid"):
    """A request to create an endpoint."""

    url: Url
    description: Label = ""
    events: Events = Field(list(get_args(views.EventName)), description="By default, all.")
    agents: Agents | None = Field(None, description="Whose events to send. Null means all.")
    allow_private: bool = Field(False, description=_PRIVATE)


class EndpointChange(BaseModel, extra="forbid"):
    """What to change in an endpoint. Whatever is left out stays."""

    url: Url | None = None
    description: Label | None = None
    events: Events | None = Field(None, description="With an empty list, nothing new is sent.")
    agents: Agents | None = Field(None, description="Whose events to send. Null means all.")
    allow_private: bool | None = Field(None, description=f"{_PRIVATE} A new `url` ends it.")


def require_manager(principal: Principal, *, allow_private: bool | None = False) -> None:
    """Check that a principal may manage the current tenant's endpoints.

    Args:
        principal: Who is asking.
        allow_private: Whether the request allows a private address.

    Raises:
        Forbidden: The principal is no admin, or not the installation's when that is needed.
    """
    principal.require("admin", "Managing endpoints")
    if allow_private and not principal.is_installation_admin:
        raise Forbidden("Allowing a private address is for an admin of the default tenant.")


async def create(db: Queryable, principal: Principal, new: NewEndpoint) -> views.IssuedEndpoint:
    """Create an endpoint in the current tenant, and return it with its secret.

    Args:
        db: The database.
        principal: An admin.
        new: The request.

    Raises:
        Conflict: The tenant has as many endpoints as it may.
    """
    require_manager(principal, allow_private=new.allow_private)
    id, secret = new_id("ep"), _new_secret()
    async with atomically(db) as connection:
        await tenants.require_known(connection, tenancy.current() or DEFAULT_TENANT)
        await advisory_lock(connection, "endpoints", tenancy.current())
        if await connection.fetchval("select count(*) from endpoints") >= MOST_PER_TENANT:
            raise Conflict(f"A tenant can have {MOST_PER_TENANT} endpoints. Delete one first.")
        await connection.execute(
            """insert into endpoints (id, secret, url, address, description, events, agents,
                                      allow_private) values ($1, $2, $3, $4, $5, $6, $7, $8)""",
            *(id, secret, new.url, digest(new.url), new.description, new.events, new.agents),
            new.allow_private,
        )
        await log(connection, id, "created", principal.id, allow_private=new.allow_private)
        return views.IssuedEndpoint(**vars(await get(connection, principal, id)), secret=secret)


async def get(db: Queryable, principal: Principal, id: str) -> views.WebhookEndpoint:
    """Return an endpoint, with how far behind it is.

    Args:
        db: The database.
        principal: An admin.
        id: The endpoint's id.

    Raises:
        NotFound: The current tenant has no such endpoint.
    """
    require_manager(principal)
    if (record := await db.fetchrow(f"{_ENDPOINTS} where id = $1", id)) is None:
        raise NotFound(f"There is no endpoint {id}.")
    return _view(record)


async def listing(
    db: Queryable, principal: Principal, cursor: str | None, limit: int
) -> views.Page[views.WebhookEndpoint]:
    """Return a page of endpoints, oldest first.

    Args:
        db: The database.
        principal: An admin.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.
    """
    require_manager(principal)
    records = await db.fetch(
        f"""{_ENDPOINTS} where $1::timestamptz is null or (created_at, id) > ($1, $2)
            order by created_at, id limit $3""",
        *(*paging.key_of(cursor), limit + 1),
    )
    return paging.page_of(
        records, limit, _view, lambda record: paging.cursor_of(record["created_at"], record["id"])
    )


async def change(db: Queryable, principal: Principal, id: str, wanted: EndpointChange) -> None:
    """Change an endpoint. Its undelivered events go to the new URL, if it gets one.

    Args:
        db: The database.
        principal: An admin.
        id: The endpoint's id.
        wanted: The request.
    """
    require_manager(principal, allow_private=wanted.allow_private)
    stated = wanted.model_dump(exclude_unset=True)
    columns = {name: it for name, it in stated.items() if it is not None or name == "agents"}
    changed = sorted(columns)
    if wanted.url is not None:  # A private address was allowed for the old URL only.
        columns |= {"address": digest(wanted.url), "allow_private": bool(wanted.allow_private)}
    async with _locked(db, principal, id) as connection:
        for column, value in columns.items():
            await connection.execute(f"update endpoints set {column} = $2 where id = $1", id, value)
        private = (await get(connection, principal, id)).allow_private
        await log(connection, id, "changed", principal.id, fields=changed, allow_private=private)


async def rotate(
    db: Queryable, principal: Principal, id: str, overlap: timedelta
) -> views.IssuedEndpoint:
    """Give an endpoint a new secret, and return it with that secret.

    Args:
        db: The database.
        principal: An admin.
        id: The endpoint's id.
        overlap: How long requests are also signed with the secrets that sign them now.
    """
    secret = _new_secret()
    async with _locked(db, principal, id) as connection:
        await connection.execute(
            f"""update endpoints set secret = $2, old_secrets_until = clock() + $3::interval,
                old_secrets = ({deliveries.SECRETS})[1:{MOST_OLD_SECRETS}] where id = $1""",
            *(id, secret, overlap),
        )
        await log(connection, id, "rotated", principal.id, overlap=int(overlap.total_seconds()))
        return views.IssuedEndpoint(**vars(await get(connection, principal, id)), secret=secret)


async def resume(db: Queryable, principal: Principal, id: str) -> None:
    """End an endpoint's stop or pause, and queue again what was given up.

    Args:
        db: The database.
        principal: An admin.
        id: The endpoint's id.
    """
    async with _locked(db, principal, id) as connection:
        await deliveries.resume(connection, NO_QUEUE, id)
        await log(connection, id, "resumed", principal.id)


async def delete(db: Queryable, principal: Principal, id: str) -> None:
    """Delete an endpoint with its deliveries.

    Args:
        db: The database.
        principal: An admin.
        id: The endpoint's id.
    """
    async with _locked(db, principal, id) as connection:
        await remove(connection, id, principal.id)


async def remove(connection: Connection, id: str, actor: str | None) -> None:
    """Delete an endpoint of the current tenant with its deliveries, and check nobody's rights.

    Args:
        connection: A connection that is in a transaction.
        id: The endpoint's id.
        actor: The id of whoever asked for it, if anyone did.
    """
    await connection.execute(
        """with unqueued as (delete from deliveries where (task_queue, webhook) = ($1, $2)),
                unpaused as (delete from webhook_pauses where (task_queue, webhook) = ($1, $2))
           delete from endpoints where id = $2""",
        *(NO_QUEUE, id),
    )
    await log(connection, id, "deleted", actor)


async def log(
    connection: Connection, id: str, event: str, actor: str | None, **detail: Any
) -> None:
    """Add an entry to an endpoint's audit chain.

    Args:
        connection: The transaction that makes the change, in the endpoint's tenant.
        id: The endpoint's id.
        event: What happened, such as `rotated`.
        actor: The id of whoever asked for it, if anyone did.
        **detail: Names and figures.
    """
    await audit.append(connection, f"endpoint:{id}", f"endpoint.{event}", actor, **detail)


@asynccontextmanager
async def _locked(db: Queryable, principal: Principal, id: str) -> AsyncIterator[Connection]:
    """Yield a transaction that holds the row of an endpoint which the principal may manage."""
    require_manager(principal)
    async with atomically(db) as connection:
        if not await connection.fetchval("select true from endpoints where id = $1 for update", id):
            raise NotFound(f"There is no endpoint {id}.")
        yield connection


def _view(record: Any) -> views.WebhookEndpoint:
    url = urlsplit(record["url"])
    return views.WebhookEndpoint(**record, origin=f"{url.scheme}://{url.netloc}")


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
