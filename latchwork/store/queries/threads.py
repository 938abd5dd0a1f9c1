"""Reads a thread as one conversation, for the console.

A thread's name is unique only together with its tenant, its principal and its end user. So a
thread is named here by any one of its runs. A request that names a run is kept to that run's
tenant.
"""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from latchwork import views
from latchwork.store.auth.access import SEES_RUN
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import build
from latchwork.store.errors import NotFound
from latchwork.store.paging import page_of
from latchwork.store.queries.listings import IN_CONVERSATION
from latchwork.store.rows import RunRow


class Utterance(BaseModel):
    """Something that was said in a thread. `by` is the principal who sent it, or None."""

    by: str | None
    text: str
    at: datetime


@dataclass(frozen=True)
class ThreadRun:
    """One of a thread's runs, with what was said in it, oldest first."""

    run: RunRow
    said: list[Utterance]


@browses
async def runs(
    db: Queryable, principal: Principal, member: RunRow, before: int | None, limit: int
) -> views.Page[ThreadRun]:
    """Return a page of the runs of a thread that a principal may see, newest first.

    Dry runs are left out, since no later run continues from them.

    Args:
        db: The database.
        principal: The reader.
        member: Any run of the thread.
        before: The cursor, which is a run's number, or None for the first page.
        limit: The size of a page.

    Raises:
        NotFound: That run is on no thread.
    """
    if member.thread is None or member.dry_run:
        raise NotFound(f"{member.id} is not part of a thread.")
    records = await db.fetch(
        f"""select runs.*, (
                select coalesce(json_agg(said order by number), '[]') from (
                    select steps.number, case kind when 'input' then name end as by,
                           coalesce(text, body->>'text') as text, steps.created_at as at
                    from steps left join messages
                    on (messages.run, messages.number) = (steps.run, steps.message)
                    where steps.run = runs.id and {IN_CONVERSATION}) as said where text <> ''
            ) as said
            from runs where {SEES_RUN} and not dry_run
            and principal = $3 and end_user is not distinct from $4 and thread = $5
            and ($6::bigint is null or number < $6) order by number desc limit $7""",
        *(principal.id, list(principal.permissions)),
        *(member.principal, member.end_user, member.thread, before, limit + 1),
    )
    return page_of(
        records,
        limit,
        lambda it: ThreadRun(build(RunRow, it), [Utterance(**each) for each in it["said"]]),
    )
