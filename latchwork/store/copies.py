"""Which runs were given something of another's, so that an erasure can follow it there."""

from latchwork.store.database import Connection


async def claim(connection: Connection, source: str, run_id: str) -> bool:
    """Note that a run copies from `source`. False if that is erased, and so may not be copied."""
    # The lock waits for an erasure under way, and makes a later one wait until it can see this row.
    return bool(
        await connection.fetchval(
            """with source as (
                   select id from runs where id = $1 and erased_at is null for key share
               ), noted as (insert into copies select id, $2 from source on conflict do nothing)
               select true from source""",
            *(source, run_id),
        )
    )
