"""A model's text as it is being generated, stored in pieces so that the API can stream it.

Each piece, or *delta*, records the step that it follows, so a stream can send steps and deltas in
one order and resume from any point. A worker can have a thousand replies under way, so it stores
their pieces together.
"""

import asyncio
from dataclasses import dataclass
from datetime import datetime

import asyncpg

from latchwork.store.db import tenancy
from latchwork.store.db.database import Pool, Queryable, atomically

FIRST_TEXT_CHANNEL = "latchwork_first_text"
"""Postgres announces a run's id on this channel when the first piece of a reply is stored."""
_BUSY_SECONDS = 0.02

# A run that another transaction has locked is skipped, and its piece is sent again. Waiting for it
# would delay the other runs' text, and could deadlock with a cancel, which also locks several runs.
# Only `runs` is joined, by its key, so that the time is in proportion to the number of pieces.
_APPEND = f"""
    with pieces as (
        select * from unnest($1::text[], $2::timestamptz[], $3::int[], $4::bool[], $5::text[])
            with ordinality as given (run, fence, attempt, held, text, place)
        left join lateral (
            select tenant, last_step, last_delta + 1 as number,
                   fence = given.fence and status = 'running' and cancel_reason is null as is_wanted
            from runs where id = given.run for no key update skip locked) as locked on true),
    counted as (
        update runs set last_delta = pieces.number from pieces where id = run and is_wanted),
    stored as (
        insert into deltas (tenant, run, after_step, number, attempt, held, text)
        select tenant, run, last_step, number, coalesce(attempt, number), held, text
        from pieces where is_wanted)
    select case when is_wanted then coalesce(attempt, number) end as attempt,
           number is null and exists (select from runs where id = run) as was_busy,
           case when is_wanted and attempt is null then pg_notify('{FIRST_TEXT_CHANNEL}', run) end
    from pieces order by place
"""


@dataclass(frozen=True)
class Delta:
    """One piece of a reply that is being generated."""

    after_step: int
    number: int
    """Its place among all of the run's deltas."""
    attempt: int
    """Identifies the try at the reply, by the number of that try's first delta."""
    held: bool
    """Whether a guard may yet reject the reply, so that the end user must not be shown it."""
    text: str


_Writer = tuple[str, datetime]
"""The activity attempt that receives a reply, as its run's id and its fence."""


class _Batch:
    """Pieces of several runs' replies, which are stored in one transaction.

    It takes pieces until it has a connection, so the busier the worker is, the larger it grows.
    """

    def __init__(self, pool: Pool) -> None:
        self.pieces: dict[_Writer, tuple[int | None, bool, str]] = {}
        """A writer sends one piece at a time, so a second replaces one that it has abandoned."""
        self.stored = asyncio.create_task(self._store(pool))

    async def _store(self, pool: Pool) -> dict[_Writer, asyncpg.Record]:
        try:
            with tenancy.everywhere():  # Each piece takes its tenant from its run's row.
                async with atomically(pool) as connection:
                    del _open_batches[pool]
                    rows = [(*writer, *piece) for writer, piece in self.pieces.items()]
                    outcomes = await connection.fetch(_APPEND, *zip(*rows, strict=True))
            return dict(zip(self.pieces, outcomes, strict=True))
        finally:
            if _open_batches.get(pool) is self:
                del _open_batches[pool]


_open_batches: dict[Pool, _Batch] = {}


async def append(
    pool: Pool, run_id: str, fence: datetime, attempt: int | None, text: str, *, held: bool
) -> int | None:
    """Store the next piece of a reply. Pieces that come at the same time share a transaction.

    Args:
        pool: The database.
        run_id: The run's id.
        fence: The fence of the activity attempt that is receiving the reply.
        attempt: What the previous call returned, or None for the reply's first piece.
        text: The piece.
        held: Whether a guard may yet reject the reply.

    Returns:
        The delta's `attempt`. It is None, and nothing is stored, if the run is no longer running,
        is being cancelled, or has been taken over by a later activity attempt.
    """
    while True:
        batch = _open_batches[pool] = _open_batches.get(pool) or _Batch(pool)
        batch.pieces[run_id, fence] = (attempt, held, text)
        outcome = (await asyncio.shield(batch.stored))[run_id, fence]
        if not outcome["was_busy"]:
            attempt_number: int | None = outcome["attempt"]
            return attempt_number
        await asyncio.sleep(_BUSY_SECONDS)


async def between(
    db: Queryable, run_id: str, after: tuple[int, int], through: tuple[int, int]
) -> list[Delta]:
    """Return a range of a run's deltas, in order.

    Args:
        db: The database.
        run_id: The run's id.
        after: Only deltas after this step number and delta number are returned.
        through: The last such pair to include.
    """
    records = await db.fetch(
        """select after_step, number, attempt, held, text from deltas
           where run = $1 and (after_step, number) > ($2, $3) and (after_step, number) <= ($4, $5)
           order by after_step, number""",
        *(run_id, *after, *through),
    )
    return [Delta(**record) for record in records]
