"""The sessions of browsers that are signed in to the console.

A session is opened with an API key, and ends when it expires or that key is revoked. A *link* is a
short-lived row in the same table, whose code can be exchanged once for a session.
"""

import secrets
from datetime import timedelta

from latchwork.store.auth.keys import WORKING
from latchwork.store.auth.principals import Principal, from_record, hash_of
from latchwork.store.db.database import Queryable

LIFETIME = timedelta(days=7)
LINK_LIFETIME = timedelta(hours=12)


async def begin(db: Queryable, key: str) -> str | None:
    """Exchange a key for a session's token. Return None if the key is unknown or revoked.

    Args:
        db: The database.
        key: The API key.
    """
    return await _issue(db, hash_of(key), is_link=False)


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
    record = await db.fetchrow(
        f"""select principals.* from sessions join {WORKING} on keys.hash = key_hash
            where token_hash = $1 and not is_link and sessions.expires_at > clock()""",
        hash_of(token),
    )
    return from_record(record)


async def end(db: Queryable, token: str) -> None:
    """End a session, if it exists.

    Args:
        db: The database.
        token: The session's token.
    """
    await db.execute("delete from sessions where token_hash = $1", hash_of(token))


async def _issue(db: Queryable, key_hash: str, *, is_link: bool) -> str | None:
    """Store a new token for a valid key and return it. Expired tokens are deleted on the way."""
    token = secrets.token_urlsafe(32)
    issued = await db.fetchval(
        f"""with swept as (delete from sessions where expires_at <= clock())
            insert into sessions select $1, hash, $3, clock() + $4 from {WORKING}
            where hash = $2 returning true""",
        *(hash_of(token), key_hash, is_link, LINK_LIFETIME if is_link else LIFETIME),
    )
    return token if issued else None
