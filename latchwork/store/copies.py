"""Which runs were given something of another's, so that an erasure can follow it there."""

from latchwork.store.database import Connection

SAME_OWNER = """(select (giver.principal, giver.end_user)
                        is not distinct from (taker.principal, taker.end_user)
                 from runs as giver, runs as taker
                 where giver.id = copies.source and taker.id = copies.run)"""
"""Whether a row of `copies` joins two runs of one principal and user. Only the first release gave
a business key's result to other owners."""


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
