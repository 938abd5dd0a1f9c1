"""The outbox, which holds what Temporal has yet to be told: to start, restart or wake a workflow.

`RunTransaction.send` writes an entry in the same transaction as the change that calls for it. The
process that wrote it normally delivers it right after the commit. If that process dies or Temporal
is down, a later sweep does. `workflows/dispatch.py` does the delivering.

A start is *held back* while its caller already has many runs queued. A backlog then waits here,
where it costs nothing, and not in Temporal or in a worker, where it would slow everyone down.
"""

from dataclasses import dataclass

from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import build
from latchwork.store.rows import RunRow
from latchwork.store.runs.queueing import QUEUED
from latchwork.store.transaction import RESEND_AFTER

MOST_QUEUED = 32
"""A start is held back while this many older runs of the same principal and agent are queued."""

_IS_DELIVERABLE = f"""(action <> 'start' or run not in (
    select id from (
        select id,
               row_number() over (partition by tenant, principal, agent order by number) as place
        {QUEUED}) as queued
    where place > {MOST_QUEUED}))"""


@dataclass(frozen=True)
class UnsentActions:
    """A run's undelivered entries."""

    run: RunRow
    actions: list[str]
    entries: list[int]
    """The entries' ids, to pass to `delivered`."""


async def pending(db: Queryable, run_id: str) -> UnsentActions | None:
    """Return a run's undelivered entries, or None if it has none.

    Args:
        db: The database.
        run_id: The run's id.
    """
    record = await db.fetchrow(
        """select runs.*, actions, entries from runs, lateral (
               select array_agg(action) as actions, array_agg(id) as entries
               from outbox where run = $1) as waiting
           where id = $1 and entries is not null""",
        run_id,
    )
    return (
        UnsentActions(build(RunRow, record), record["actions"], record["entries"])
        if record
        else None
    )


async def hold_back(db: Queryable, run: RunRow) -> bool:
    """Return whether a run's start is held back. If so, `claim_overdue` yields it once it is not.

    Args:
        db: The database.
        run: A run whose only entry is its start.
    """
    held = await db.fetch(
        f"""update outbox set due_at = clock() where run = $1 and exists (
                select {QUEUED} and (tenant, principal, agent) = ($2, $3, $4)
                and number < (select number from runs where id = $1) offset $5) returning id""",
        *(run.id, run.tenant, run.principal, run.agent, MOST_QUEUED - 1),
    )
    return bool(held)


async def is_starting(db: Queryable, run_id: str) -> bool:
    """Return whether a run's workflow has yet to be started or restarted.

    Args:
        db: The database.
        run_id: The run's id.
    """
    sql = "select exists (select from outbox where run = $1 and action <> 'wake')"
    return bool(await db.fetchval(sql, run_id))


async def size(db: Queryable) -> int:
    """Return the number of undelivered entries for all runs, without the starts that are held back.

    Args:
        db: The database.
    """
    return int(await db.fetchval(f"select count(*) from outbox where {_IS_DELIVERABLE}"))


async def delivered(db: Queryable, entries: list[int]) -> None:
    """Delete entries that Temporal has accepted.

    Args:
        db: The database.
        entries: Their ids.
    """
    await db.execute("delete from outbox where id = any($1)", entries)


async def claim_overdue(db: Queryable) -> set[str]:
    """Return the ids of the runs of up to 100 overdue entries that are not held back.

    Each of those entries is made due later, so that several sweeping processes share the work.

    Args:
        db: The database.
    """
    records = await db.fetch(
        f"""update outbox set due_at = clock() + $1 where id in (
                select id from outbox where due_at <= clock() and {_IS_DELIVERABLE}
                order by due_at limit 100 for update skip locked)
            returning run""",
        RESEND_AFTER,
    )
    return {record["run"] for record in records}
