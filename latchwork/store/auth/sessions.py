"""The sessions of browsers that are signed in to the console.

A session is opened with an API key or by single sign-on. It ends when it expires, or when its key
or its principal is revoked. A *link* is a short-lived row in the same table, whose code can be
exchanged once for a session.
"""

import secrets
from datetime import timedelta

from latchwork.store.auth import principals
from latchwork.store.auth.keys import WORKING, authenticate
from latchwork.store.auth.principals import Principal, from_record, hash_of
from latchwork.store.db.database import Queryable

LIFETIME = timedelta(days=7)
LINK_LIFETIME = timedelta(hours=12)
REMEMBERED = timedelta(days=30)
"""How long an expired session is kept, so that its holder can be told why it no longer works."""


async def begin(db: Queryable, key: str) -> str | None:
    """Exchange a key for a session's token. Return None if the key is unknown or revoked.

    Args:
        db: The database.
        key: The API key.
    """
    # Authenticating also notes the key's use, which admins read before they revoke one.
    return await _issue(db, hash_of(key), is_link=False) if await authenticate(db, key) else None


async def begin_vouched(db: Queryable, principal: Principal, lifetime: timedelta) -> str:
    """Return the token of a new session for someone whom an identity provider has signed in.

    Args:
        db: The database.
        principal: What `principals.vouch_for` returned for them.
        lifetime: How long the session lasts.
    """
    token = secrets.token_urlsafe(32)
    await _sweep(db)
    await db.execute(
        """insert into sessions
               (token_hash, is_link, expires_at, principal, permissions, vouched_at)
           values ($1, false, clock() + $2, $3, $4, $5)""",
        *(hash_of(token), lifetime, principal.id),
        *(sorted(principal.permissions), principal.vouched_at),
    )
    return token


async def link(db: Queryable, key: str) -> str | None:
    """Return a code that can be used once in place of a key, and so may be put in a URL.

    Args:
        db: The database.
        key: The API key. If it is unknown or revoked, None is returned.
    """
    return await _issue(db, hash_of(key), is_link=True)


async def redeem(db: Queryable, code: str) -> str | None:
    """Exchange a link's code for a session's token. Return None if the code is no longer valid.

    Args:
        db: The database.
        code: What `link` returned.
    """
    key_hash = await db.fetchval(
        """delete from sessions where token_hash = $1 and is_link and expires_at > clock()
           returning key_hash""",
        hash_of(code),
    )
    return await _issue(db, key_hash, is_link=False) if key_hash else None


async def holder(db: Queryable, token: str) -> Principal | None:
    """Return who is signed in with a token, or None if the session is unknown or has ended.

    Args:
        db: The database.
        token: The session's token.
    """
    sql = "select * from sessions where token_hash = $1 and not is_link and expires_at > clock()"
    if not (row := await db.fetchrow(sql, hash_of(token))):
        return None
    if row["key_hash"]:
        return await _key_holder(db, row["key_hash"])
    # The session stands for the provider's statement as a bearer token does. So it loses what a
    # newer statement takes away, and using it does not make the permissions any fresher.
    stated = Principal.of(row["principal"], row["permissions"], row["vouched_at"])
    return await principals.vouch_for(db, stated)


async def has_expired(db: Queryable, token: str) -> bool:
    """Return whether a session ended by running out of time, and not in some other way.

    Args:
        db: The database.
        token: The session's token.
    """
    sql = "select expires_at <= clock() from sessions where token_hash = $1"
    return bool(await db.fetchval(sql, hash_of(token)))


async def end(db: Queryable, token: str) -> None:
    """End a session, if it exists.

    Args:
        db: The database.
        token: The session's token.
    """
    await db.execute("delete from sessions where token_hash = $1", hash_of(token))


async def _issue(db: Queryable, key_hash: str, *, is_link: bool) -> str | None:
    """Store a new token for a valid key and return it."""
    if not await _key_holder(db, key_hash):
        return None
    token = secrets.token_urlsafe(32)
    await _sweep(db)
    await db.execute(
        """insert into sessions (token_hash, key_hash, is_link, expires_at)
           values ($1, $2, $3, clock() + $4)""",
        *(hash_of(token), key_hash, is_link, LINK_LIFETIME if is_link else LIFETIME),
    )
    return token


async def _key_holder(db: Queryable, key_hash: str) -> Principal | None:
    sql = f"select principals.* from {WORKING} where hash = $1"
    return from_record(await db.fetchrow(sql, key_hash))


async def _sweep(db: Queryable) -> None:
    await db.execute("delete from sessions where expires_at <= clock() - $1::interval", REMEMBERED)
