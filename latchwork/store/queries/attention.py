"""Counts what needs a person's attention, in all tenants, for the gauges that alerts watch."""

from latchwork.store.db.database import Queryable
from latchwork.store.rows.runs import IS_OPEN


async def halted_runs(db: Queryable) -> dict[str, int]:
    """Return the number of halted runs for each stop reason that has any.

    Args:
        db: The database.
    """
    sql = "select stop_reason, count(*) from runs where status = 'halted' group by stop_reason"
    return {row["stop_reason"]: row["count"] for row in await db.fetch(sql)}


async def expiring_approvals(db: Queryable) -> int:
    """Return the number of pending approvals that have less than a quarter of their time left.

    Args:
        db: The database.
    """
    sql = """select count(*) from approvals where status = 'pending'
             and expires_at - (select clock()) < (expires_at - created_at) / 4"""
    return int(await db.fetchval(sql))


async def blocked_schedules(db: Queryable) -> int:
    """Return the number of schedules that have skipped a firing for a run that is still open.

    Args:
        db: The database.
    """
    sql = f"""select count(*) from schedules where id in (
                  select schedule from skips join runs on runs.id = skips.run where {IS_OPEN})"""
    return int(await db.fetchval(sql))
