"""Lists and counts everything that waits for one person, across all runs."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from latchwork import views
from latchwork.store.auth.access import OWN_OR_ADMIN, SEES_APPROVAL, SEES_RUN
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Queryable
from latchwork.store.guards.repeats import SUPERSEDED
from latchwork.store.queries import listings
from latchwork.store.runs import reviews

InboxKind = Literal["approval", "unknown", "overrun", "question", "halted", "review"]

MOST_COUNTED = 1000
"""Counting stops here, because every page of the console shows the counts and must stay quick."""

_CALLS = """
    select id || '/' || calls.turn || '.' || position, id, agent, end_user, input, {since}, tool,
           {text}
    from calls join runs on runs.id = calls.run where"""
_APPROVES_CALL = """exists (select from approvals where permission = any($2)
    and (run, turn, position) = (calls.run, calls.turn, calls.position))"""

# Each query selects the fields of `InboxItem`, in order, for the principal whose name is $1 and
# whose permissions are $2. The most urgent kind comes first.
_WAITING: dict[InboxKind, str] = {
    "approval": f"""
        select approvals.id, run, agent, end_user, input, approvals.created_at, tool, summary
        from approvals join runs on runs.id = approvals.run
        where approvals.status = 'pending' and {SEES_APPROVAL}""",
    "unknown": _CALLS.format(since="started_at", text="arguments::text")
    + f""" ({OWN_OR_ADMIN} or {_APPROVES_CALL}) and effect = 'irreversible' and erased_at is null
        and (calls.status = 'unknown' or calls.status = 'unconfirmed' and not {SUPERSEDED})""",
    "overrun": _CALLS.format(since="started_at", text="arguments::text")
    + f" ({OWN_OR_ADMIN}) and overrunning",
    "question": _CALLS.format(since="status_since", text="arguments->>'question'")
    + f" ({OWN_OR_ADMIN}) and calls.status = 'awaiting' and wait = 'question'",
    "halted": f"""
        select id, id, agent, end_user, input, status_since, coalesce(stop_reason, status),
               stop_detail
        from runs where status = 'halted' and stop_reason is distinct from 'unknown_outcome'
        and ({OWN_OR_ADMIN})""",
    "review": f"""
        select id, id, agent, end_user, input, status_since, status,
               coalesce(stop_detail, output #>> '{{}}')
        from reviews join runs on runs.id = reviews.run
        where verdict is null and status in ('succeeded', 'failed', 'cancelled')
        and $2 && array['{reviews.PERMISSION}', 'admin'] and end_user is distinct from $1
        and {SEES_RUN}""",
}


class InboxItem(BaseModel):
    """One thing that waits for a person."""

    id: str
    """The id of the approval or the run. For a call it is `RUN/TURN.POSITION`."""
    run: str
    agent: str
    user: str | None
    input: Any
    since: datetime
    name: str
    """The tool's name, the reason for a halt, or the status with which the run ended."""
    text: str | None
    """What to show of it, such as an approval's summary, a call's arguments or a question."""


async def counts(db: Queryable, principal: Principal) -> dict[InboxKind, int]:
    """Return how many items of each kind wait for someone, with the most urgent kind first.

    Args:
        db: The database.
        principal: The person.
    """
    columns = ", ".join(
        f"(select count(*) from ({sql} limit {MOST_COUNTED}) as waiting)"
        for sql in _WAITING.values()
    )
    [record] = await db.fetch(f"select {columns}", principal.id, list(principal.permissions))
    return dict(zip(_WAITING, record, strict=True))


def stated(count: int) -> int | str:
    """Return a count as the console shows it, which is "999+" once counting has stopped.

    Args:
        count: A count from `counts`, or a sum of them.
    """
    return count if count < MOST_COUNTED else f"{MOST_COUNTED - 1}+"


async def items(
    db: Queryable, principal: Principal, kind: InboxKind, cursor: str | None, limit: int
) -> views.Page[InboxItem]:
    """Return a page of the items of one kind that wait for someone, oldest first.

    Args:
        db: The database.
        principal: The person.
        kind: The kind of item to list.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.
    """
    columns = ", ".join(f'"{name}"' for name in InboxItem.model_fields)
    records = await db.fetch(
        f"""select * from ({_WAITING[kind]}) as waiting ({columns})
            where (since, id) > (coalesce($3::timestamptz, '-infinity'), coalesce($4, ''))
            order by since, id limit $5""",
        *(principal.id, list(principal.permissions), *listings.key_of(cursor), limit + 1),
    )
    return listings.page_of(
        records,
        limit,
        lambda record: InboxItem(**record),
        lambda record: listings.cursor_of(record["since"], record["id"]),
    )
