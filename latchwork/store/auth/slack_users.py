"""The links from Slack users to principals, by which a click in Slack counts as a decision.

A link grants nothing of its own. Each click is judged by the principal's permissions at that time.
A link belongs to its principal's tenant, and a Slack user can have one in each tenant.
"""

import re
from dataclasses import dataclass

from latchwork.names import DEFAULT_TENANT
from latchwork.store.auth import principals, tenants
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock, tenancy
from latchwork.store.db.database import Queryable, atomically
from latchwork.store.errors import Conflict, Forbidden, Invalid, NotFound


@dataclass(frozen=True)
class SlackLink:
    """A Slack user, and the principal as which they decide."""

    team: str
    """The id of the user's workspace."""
    member: str
    """The user's member id."""
    principal: str
    """The principal's id."""


async def link(db: Queryable, name: str, team: str, member: str) -> None:
    """Let a Slack user decide as a principal of the current tenant. A repeat does nothing.

    Args:
        db: The database.
        name: The principal's name.
        team: The id of the user's workspace.
        member: The user's member id.

    Raises:
        Invalid: The name or an id is malformed.
        NotFound: There is no such principal.
        Conflict: The user is linked to another principal.
    """
    if not (
        re.fullmatch(r"[TE][A-Z0-9]{1,40}", team) and re.fullmatch(r"[UW][A-Z0-9]{1,40}", member)
    ):
        raise Invalid(
            "Give Slack's ids and not names: a team such as T012AB, a user such as U034CD."
        )
    principals.check_name(name)
    async with atomically(db) as connection:
        if not await principals.find(connection, id := tenancy.qualified(name)):
            raise NotFound(f"There is no principal {id}. It needs a key, or to have signed in.")
        sql = "insert into slack_users values ($1, $2, $3) on conflict do nothing returning true"
        if await connection.fetchval(sql, team, member, id):
            await principals.log_change(
                connection, id, "slack.linked", None, team=team, user=member
            )
        elif (other := await _linked_to(connection, team, member)) != id:
            raise Conflict(f"{member} already decides as {other}. Unlink them first.")


async def unlink(db: Queryable, team: str, member: str) -> None:
    """Stop a Slack user from deciding, with immediate effect.

    Args:
        db: The database.
        team: The id of the user's workspace.
        member: The user's member id.

    Raises:
        NotFound: The user is not linked.
    """
    async with atomically(db) as connection:
        sql = "delete from slack_users where team = $1 and member = $2 returning principal"
        if not (id := await connection.fetchval(sql, team, member)):
            raise NotFound(f"The Slack user {member} of {team} is not linked to a principal.")
        await principals.log_change(connection, id, "slack.unlinked", None, team=team, user=member)


async def listing(db: Queryable) -> list[SlackLink]:
    """Return every link, in the order of the principals' names.

    Args:
        db: The database.
    """
    sql = "select team, member, principal from slack_users order by principal, team, member"
    return [SlackLink(*record) for record in await db.fetch(sql)]


async def principal_of(db: Queryable, team: str, member: str, claims_seconds: float) -> Principal:
    """Return the principal as which a Slack user decides in the current tenant.

    Without a link in that tenant, one in the default tenant counts, if its principal may act there.

    Args:
        db: The database.
        team: The id of the user's workspace.
        member: The user's member id.
        claims_seconds: How long the permissions that a token or a host application stated hold. A
            click carries no token, so someone who has lost a role would otherwise keep it for ever.

    Raises:
        Forbidden: The user is not linked, or the principal is revoked, must sign in again or may
            not act in this tenant.
    """
    tenant, name = tenancy.current() or DEFAULT_TENANT, await _linked_to(db, team, member)
    with tenancy.within(DEFAULT_TENANT):
        name = name or await _linked_to(db, team, member)
    if not name:
        raise Forbidden(
            "Your Slack account is not linked to a principal. An operator can link it with: "
            f"latchwork slack link NAME --team {team} --user {member}"
            + ("" if tenant == DEFAULT_TENANT else f" --tenant {tenant}")
        )
    if not (principal := await principals.find(db, name)):
        raise Forbidden(
            f"Your Slack account is linked to {name}, which was revoked or has expired."
        )
    confirmed = principal.vouched_at
    if confirmed and (await clock.now(db) - confirmed).total_seconds() > claims_seconds:
        raise Forbidden(
            f"The permissions of {name} were last confirmed too long ago. "
            "Sign in to the console, and then click again."
        )
    await tenants.admit(db, principal, tenant)
    return principal


async def _linked_to(db: Queryable, team: str, member: str) -> str | None:
    sql = "select principal from slack_users where team = $1 and member = $2"
    name: str | None = await db.fetchval(sql, team, member)
    return name
