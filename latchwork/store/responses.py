"""The rows of the response cache."""

from typing import Any

from latchwork.store.database import Queryable


async def fresh(db: Queryable, key: str) -> Any:
    """A reply that has not expired, if there is one. Each look clears away a few that have."""
    return await db.fetchval(
        """with cleared as (delete from responses where id in (
               select id from responses where expires_at <= now() limit 10 for update skip locked))
           select reply from responses where key = $1 and expires_at > now() limit 1""",
        key,
    )
