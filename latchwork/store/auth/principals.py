"""Principals, which are the callers of the API. `keys.py` issues their keys.

A principal that signs in by other means has a row too. Workers read that row to learn what the
principal's open runs may still do.

Rows and audit entries name a principal by its *id*. A principal is looked up before its tenant is
known, and can act outside that tenant, so the lookups here name the table in full.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from latchwork.names import DEFAULT_TENANT, qualified
from latchwork.store import audit
from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, Queryable, atomically
from latchwork.store.errors import Forbidden, Invalid

KEY_PREFIX = "lw_"
PERMISSION = r"[\w.:/-]{1,200}"
"""The pattern that a permission's name must match."""
DEBUG = "latchwork:debug"
"""The permission to read tracebacks and the messages of exceptions."""
WORKFLOWS = "latchwork:workflows"
"""The permission that lets Temporal workflows act as its holder.

A workflow presents no key, so this must be granted on purpose: `admin` does not imply it.
"""
TENANTS = "latchwork:tenants"
"""The permission with which a principal of the default tenant acts inside any other."""
IS_ACTIVE = "principals.revoked_at is null and coalesce(principals.expires_at > clock(), true)"
"""SQL for whether a row of `principals` has neither been revoked nor expired."""
_VOUCHED = "principals.vouched_at is not null and principals.revoked_at is null"
"""SQL for whether a row of `principals` signs in without a key and has not been revoked."""


@dataclass(frozen=True)
class Principal:
    """A caller of the API, with its permissions.

    Args:
        name: Identifies the caller within its tenant.
        permissions: What it may do, such as `{"run", "approve"}`.
        vouched_at: When a token's issuer or the host application stated these permissions. It is
            None for a key, whose permissions do not age.
        tenant: Its home tenant.
    """

    name: str
    permissions: Collection[str]
    vouched_at: datetime | None = field(default=None, compare=False)
    tenant: str = field(default=DEFAULT_TENANT, kw_only=True)

    @classmethod
    def of(cls, id: str, permissions: Collection[str], vouched_at: datetime | None = None) -> Self:
        """Make a principal from its stored form.

        Args:
            id: Its id.
            permissions: What it may do.
            vouched_at: When those were stated, if it has no key.
        """
        tenant, _, name = id.rpartition("/")
        return cls(name, frozenset(permissions), vouched_at, tenant=tenant or DEFAULT_TENANT)

    @property
    def id(self) -> str:
        """What runs, votes and bars know it by: `tenant/name`, or `name` in the default tenant."""
        return qualified(self.name, self.tenant)

    @property
    def is_installation_admin(self) -> bool:
        """Whether it is an admin of the default tenant, and so of all tenants."""
        return self.tenant == DEFAULT_TENANT and self.can("admin")

    def reaches(self, tenant: str) -> bool:
        """Return whether this principal may act inside a tenant.

        Args:
            tenant: The tenant's name.
        """
        return tenant == self.tenant or (self.tenant == DEFAULT_TENANT and self.can(TENANTS))

    def can(self, permission: str) -> bool:
        """Return whether this principal has a permission.

        `admin` implies every permission except `latchwork:workflows`. Outside the default tenant it
        does not imply `latchwork:debug` either, since exceptions can quote the secrets of the
        application, which all tenants share.

        Args:
            permission: The permission's name.
        """
        is_implied = "admin" in self.permissions and permission != WORKFLOWS
        if permission == DEBUG and self.tenant != DEFAULT_TENANT:
            is_implied = False
        return permission in self.permissions or is_implied

    def can_any(self, permissions: Collection[str]) -> bool:
        """Return whether this principal has at least one of some permissions.

        Args:
            permissions: Their names, such as those that can decide an escalated approval.
        """
        return any(map(self.can, permissions))

    def controls(self, starter: str) -> bool:
        """Return whether this principal may do anything with a run, and read all of its thread.

        Args:
            starter: The id of the principal who started the run.
        """
        return self.can("admin") or (self.id == starter and self.can("run"))

    def require(self, permission: str, doing: str) -> None:
        """Check that this principal has a permission.

        Args:
            permission: The permission's name.
            doing: How a refusal begins, such as "Starting a run".

        Raises:
            Forbidden: It lacks the permission.
        """
        if not self.can(permission):
            raise Forbidden(
                f"{doing} takes the permission {permission!r}, which {self.name} lacks."
            )


def hash_of(key: str) -> str:
    """Return the hash that is stored for a secret.

    The secret is 256 random bits, so a slow hash would add nothing.

    Args:
        key: An API key, a session's token or a sign-in code.
    """
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


async def tenant_exists(db: Queryable, tenant: str) -> bool:
    """Return whether a tenant exists and has not been erased.

    Args:
        db: The database.
        tenant: Any text that is given as a tenant's name.
    """
    sql = "select true from latchwork.tenants where tenant = $1 and erased_at is null"
    return tenant == DEFAULT_TENANT or bool(
        re.fullmatch(tenancy.NAME, tenant) and await db.fetchval(sql, tenant)
    )


async def vouch_for(db: Queryable, principal: Principal) -> Principal | None:
    """Store the permissions that a token's issuer or the host application states for someone.

    The row keeps the newest statement, so an older token cannot bring back a permission.

    Args:
        db: The database.
        principal: Who has signed in, with the stated permissions.

    Returns:
        The principal as which the request may act. It is None if the name has been revoked or
        belongs to a key, or if there is no such tenant.

    Raises:
        TypeError: An `authenticate` hook returned something malformed.
        Invalid: The name is malformed.
    """
    if not isinstance(principal, Principal):
        raise TypeError("The authenticate hook must return a Principal, or None.")
    check_name(principal.name)
    if isinstance(principal.permissions, str | Mapping):
        raise TypeError("Give a Principal's permissions as a set, such as {'run'}.")
    if not await tenant_exists(db, principal.tenant):
        return None
    with tenancy.within(principal.tenant):
        return await _store_statement(db, principal)


async def _store_statement(db: Queryable, principal: Principal) -> Principal | None:
    granted = sorted(set(principal.permissions))
    values = (principal.id, granted, principal.vouched_at)
    # Usually the permissions are unchanged, which needs no audit entry. `least` ignores a null, and
    # keeps an issuer whose clock runs ahead from prolonging the permissions.
    same = f"""update principals set vouched_at = greatest(vouched_at, least($3, clock()))
               where name = $1 and permissions = $2 and {_VOUCHED} returning *"""
    if record := await db.fetchrow(same, *values):
        return from_record(record)
    async with atomically(db) as connection:
        if await connection.fetchval(
            f"""insert into principals (name, permissions, vouched_at)
                values ($1, $2, least($3, clock()))
                on conflict (name) do update set permissions = $2, vouched_at = excluded.vouched_at
                where {_VOUCHED} and principals.permissions <> $2
                and principals.vouched_at <= excluded.vouched_at returning true""",
            *values,
        ):
            await log_change(connection, principal.id, "key.vouched", None, permissions=granted)
    sql = f"select * from principals where name = $1 and {_VOUCHED}"
    if not (newest := from_record(await db.fetchrow(sql, principal.id))):
        return None
    # The request gets only what both its own token and the newest one allow.
    either = {*granted, *newest.permissions}
    both = [each for each in either if principal.can(each) and newest.can(each)]
    return Principal.of(principal.id, both, newest.vouched_at)


async def find(db: Queryable, id: str) -> Principal | None:
    """Return a principal of any tenant, or None if it is unknown, revoked or expired.

    Args:
        db: The database.
        id: The principal's id.
    """
    sql = f"select * from latchwork.principals where name = $1 and {IS_ACTIVE}"
    return from_record(await db.fetchrow(sql, id))


async def log_change(
    connection: Connection, id: str, event: str, by: Principal | None, **detail: Any
) -> None:
    """Add an entry to a principal's audit chain.

    Args:
        connection: The transaction that makes the change.
        id: The principal's id.
        event: What happened, such as `key.revoked`.
        by: Who did it over REST. Otherwise the only actor that is known is the database's role.
        **detail: Names and figures.
    """
    actor = by.id if by else f"database:{await connection.fetchval('select session_user')}"
    await audit.append(connection, f"key:{id}", event, actor, **detail)


def check_name(name: str) -> None:
    """Raise `Invalid` if a principal cannot have a name.

    Args:
        name: The name, without a tenant.
    """
    if not re.fullmatch(r"[\w.@+|%-]{1,200}", name):
        raise Invalid(f"{name!r} cannot be a principal's name. Use letters, digits and . _ @ + | -")


def from_record(record: Any) -> Principal | None:
    """Return the principal in a query's record, or None if there is no record.

    Args:
        record: A row of `principals`.
    """
    if record is None:
        return None
    return Principal.of(record["name"], record["permissions"], record["vouched_at"])
