"""Where a thread stands, for a front end that knows threads and nothing of runs."""

from dataclasses import dataclass

from latchwork.machine.run import RunStatus
from latchwork.store.database import Queryable


@dataclass(frozen=True)
class Latest:
    run: str
    agent: str
    ended: bool
    taken_by: str | None
    """The run that already has the message with this key."""
    taken_at: int | None
    """The step that holds it."""


async def latest(
    db: Queryable, principal: str, user: str | None, thread: str, key: str
) -> Latest | None:
    record = await db.fetchrow(
        """with thread as (
               select id, number, agent, status, idempotency_key from runs where principal = $1
               and end_user is not distinct from $2 and thread = $3 and not dry_run)
           select id, agent, status, taken.run, taken.step from thread left join (
               select run, steps.number as step from thread join steps on run = id
               where kind = 'input' and $4 in (idempotency_key, detail->>'key')
               order by steps.number limit 1) as taken on true
           order by number desc limit 1""",
        *(principal, user, thread, key),
    )
    if record is None:
        return None
    run, agent, status, taken_by, taken_at = record
    return Latest(run, agent, RunStatus(status).ended, taken_by, taken_at)
