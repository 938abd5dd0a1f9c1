"""Issues, rotates and revokes the API keys of the current tenant. Only a key's hash is stored.

Runs belong to a principal and not to one of its keys, so a rotation halts none of them.

Each function that changes something takes `by`, the principal who asks over REST. It is None for a
command that has the database's URL, which may do anything.
"""

import re
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta

from latchwork import views
from latchwork.names import DEFAULT_TENANT
from latchwork.store.auth import principals, tenants
from latchwork.store.auth.principals import IS_ACTIVE, KEY_PREFIX, Principal, hash_of, log_change
from latchwork.store.db import clock, tenancy
from latchwork.store.db.database import Connection, Queryable, atomically
from latchwork.store.errors import Conflict, Forbidden, Invalid, NotFound

OVERLAP = timedelta(days=1)
"""How long the old key goes on working after a rotation, unless the request says otherwise."""
_NOT_RETIRED = "coalesce(keys.retires_at > clock(), true)"
WORKING = f"""(keys join latchwork.principals
                    on principals.name = keys.principal and {IS_ACTIVE} and {_NOT_RETIRED})"""
"""SQL for the keys that work at this moment, each joined to its principal."""

_HOLDERS = f"""
    select principals.*, split_part(name, '/', -1) as short_name, case
        when revoked_at is not null then 'revoked' when {IS_ACTIVE} then 'active' else 'expired'
    end as status, (
        select coalesce(json_agg(keys order by created_at desc), '[]') from keys
        where principal = name and {_NOT_RETIRED}) as keys
    from principals where name = coalesce($1, name) order by tenant, name
"""


async def authenticate(db: Queryable, key: str) -> Principal | None:
    """Return the principal that a key belongs to, or None if the key does not work.

    Args:
        db: The database.
        key: The API key.
    """
    # The use is noted only once a minute, so that a busy key's requests do not queue for its row.
    record = await db.fetchrow(
        f"""with used as (
                update keys set last_used_at = clock() where hash in (
                    select hash from {WORKING} where hash = $1
                    and coalesce(last_used_at < clock() - interval '1 minute', true)
                    for no key update of keys skip locked))
            select principals.* from {WORKING} where hash = $1""",
        hash_of(key),
    )
    return principals.from_record(record)


async def create(
    db: Queryable,
    name: str,
    permissions: Iterable[str],
    *,
    expires_at: datetime | None = None,
    by: Principal | None = None,
) -> str:
    """Create a principal, and return its new key, which cannot be read again.

    A revoked principal's name can be used again, and the new key then owns that principal's runs.

    Args:
        db: The database.
        name: The principal's name.
        permissions: What it may do.
        expires_at: When the key stops working, if ever.
        by: Who asks.

    Raises:
        Invalid: The name or a permission is malformed, or there is no permission.
        Forbidden: `by` may not manage keys, or lacks one of the permissions.
        Conflict: A principal of that name exists and has not been revoked.
    """
    principals.check_name(name)
    granted = sorted(set(permissions))
    if not granted or not all(re.fullmatch(principals.PERMISSION, word) for word in granted):
        raise Invalid("Give one or more permissions, each a word such as run, approve or admin.")
    _require_manager(by, granted)
    id = tenancy.qualified(name)
    async with atomically(db) as connection:
        await tenants.require_known(connection, tenancy.current() or DEFAULT_TENANT)
        if not await connection.fetchval(
            """insert into principals (name, permissions) values ($1, $2) on conflict (name)
               do update set permissions = $2, revoked_at = null, vouched_at = null
               where principals.revoked_at is not null returning true""",
            *(id, granted),
        ):
            raise Conflict(
                f"{name} already has a key, or signs in by other means. "
                "Rotate or revoke it, or choose another name."
            )
        await log_change(connection, id, "key.created", by, permissions=granted)
        return await _issue(connection, id, expires_at)


async def rotate(
    db: Queryable,
    name: str,
    *,
    overlap: timedelta = OVERLAP,
    expires_at: datetime | None = None,
    by: Principal | None = None,
) -> str:
    """Give a principal a new key and return it. Its older keys work until the overlap has passed.

    Args:
        db: The database.
        name: The principal's name.
        overlap: How long the older keys go on working. None outlasts its own expiry.
        expires_at: When the new key stops working, if ever.
        by: Who asks.

    Raises:
        NotFound: There is no such principal.
        Forbidden: `by` may not manage keys, or lacks one of the key's permissions.
        Conflict: It was revoked, or signs in without a key.
    """
    async with atomically(db) as connection:
        holder = await _lock(connection, name, by, grants=True)
        if holder.revoked_at or holder.vouched_at:
            why = "was revoked, so create it again" if holder.revoked_at else "has no key"
            raise Conflict(f"{name} {why}.")
        id, until = tenancy.qualified(name), await clock.now(connection) + overlap
        until = min(until, holder.expires_at or until)
        sql = "update keys set retires_at = least(retires_at, $2) where principal = $1"
        await connection.execute(sql, id, until)
        await log_change(connection, id, "key.rotated", by, until=until.isoformat())
        return await _issue(connection, id, expires_at)


async def revoke(db: Queryable, name: str, *, by: Principal | None = None) -> None:
    """Revoke a principal with all its keys, if it has any. Revoking it again does nothing.

    Args:
        db: The database.
        name: The principal's name.
        by: Who asks.

    Raises:
        NotFound: There is no such principal.
        Forbidden: `by` may not manage keys.
    """
    async with atomically(db) as connection:
        if not (await _lock(connection, name, by)).revoked_at:
            id = tenancy.qualified(name)
            await connection.execute(
                """with dropped as (delete from keys where principal = $1)
                   update principals set revoked_at = clock() where name = $1""",
                id,
            )
            await log_change(connection, id, "key.revoked", by)


async def restore(db: Queryable, name: str, *, by: Principal | None = None) -> None:
    """Let a revoked principal that has no key sign in again.

    A revoked key may have leaked, so it cannot be restored.

    Args:
        db: The database.
        name: The principal's name.
        by: Who asks.

    Raises:
        NotFound: There is no such revoked principal.
        Forbidden: `by` may not manage keys, or lacks one of the principal's permissions.
    """
    async with atomically(db) as connection:
        holder, id = await _lock(connection, name, by, grants=True), tenancy.qualified(name)
        if not (holder.revoked_at and holder.vouched_at):
            raise NotFound(
                f"Nobody named {name} signed in without a key and was revoked. "
                "To replace a revoked key, create it again."
            )
        await connection.execute("update principals set revoked_at = null where name = $1", id)
        await log_change(connection, id, "key.restored", by)


async def listing(
    db: Queryable, name: str | None = None, *, by: Principal | None = None
) -> list[views.KeyHolder]:
    """Return principals in the order of their names, including the revoked.

    Args:
        db: The database.
        name: The only principal to return, if not all are wanted.
        by: Who asks.

    Raises:
        Forbidden: `by` may not manage keys.
    """
    _require_manager(by)
    records = await db.fetch(_HOLDERS, name and tenancy.qualified(name))
    return [views.KeyHolder(**dict(each, name=each["short_name"])) for each in records]


async def _issue(connection: Connection, id: str, expires_at: datetime | None) -> str:
    if expires_at and expires_at <= await clock.now(connection):
        raise Invalid(f"The key would expire on {expires_at:%Y-%m-%d}, which has passed.")
    key = f"{KEY_PREFIX}{secrets.token_urlsafe(32)}"
    await connection.execute(
        """with retired as (delete from keys where principal = $1 and retires_at <= exact_clock()),
                renewed as (update principals set expires_at = $3 where name = $1)
           insert into keys (principal, hash, created_at) values ($1, $2, exact_clock())""",
        *(id, hash_of(key), expires_at),
    )
    return key


async def _lock(
    connection: Connection, name: str, by: Principal | None, *, grants: bool = False
) -> views.KeyHolder:
    """Lock a principal and return it. With `grants`, the change hands out its permissions anew."""
    _require_manager(by)
    sql = "select from principals where name = $1 for no key update"
    await connection.execute(sql, tenancy.qualified(name))
    if not (found := await listing(connection, name)):
        raise NotFound(f"There is no key named {name}.")
    # Only an admin may shut out someone who can do more than they can.
    if grants or not (by and by.can("admin")):
        _require_manager(by, found[0].permissions)
    return found[0]


def _require_manager(by: Principal | None, permissions: Iterable[str] = ()) -> None:
    """Check that someone may manage this tenant's keys, and holds the permissions of one."""
    if by is None:
        return
    is_backend = tenancy.current() not in (None, by.tenant)
    if not is_backend:
        by.require("admin", "Managing keys")
    if lacking := [each for each in permissions if not by.can(each)]:
        raise Forbidden(
            f"The key has the permission {lacking[0]!r}, which {by.name} lacks. "
            "Nobody can manage a key that grants more than they hold."
        )
