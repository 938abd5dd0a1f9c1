"""Lists, searches and counts everything that waits for one person, across all runs.

An approval waits for a person only if they can move it on: they hold its permission, are not barred
from it, and have not voted on it.
"""

import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from latchwork import views
from latchwork.names import DEFAULT_TENANT
from latchwork.store import paging
from latchwork.store.auth.access import (
    IS_APPROVER,
    OWN_OR_ADMIN,
    STEERS_RUN,
)
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses, in_tenant
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import add_parameter
from latchwork.store.guards.repeats import SUPERSEDED
from latchwork.store.runs import reviews

InboxKind = Literal["approval", "unknown", "overrun", "question", "halted", "review"]

MOST_COUNTED = 1000
"""Counting stops here, because every page of the console shows the counts and must stay quick."""

_COLUMNS = 'id, run, agent, "user", input, since, name, text, tenant'
_CALLS = """
    select id || '/' || calls.turn || '.' || position, id, agent, end_user, input, {since}, tool,
           {text}, runs.tenant
    from calls join runs on runs.id = calls.run where"""
_APPROVES_CALL = f"""exists (select from approvals where {IS_APPROVER}
    and (run, turn, position) = (calls.run, calls.turn, calls.position))"""

# Each query selects the `_COLUMNS`, in order, for the principal whose id is $1 and
# whose permissions are $2. The most urgent kind comes first. A count skips a `left join`.
_WAITING: dict[InboxKind, str] = {
    "approval": f"""
        select approvals.id, run, agent, end_user, input, approvals.created_at, tool, summary,
               approvals.tenant
        from approvals left join runs on runs.id = approvals.run
        where approvals.status = 'pending' and ('admin' = any($2) or {IS_APPROVER})
        and $1 <> all(barred) and $1 <> all(votes)""",
    "unknown": _CALLS.format(since="started_at", text="arguments::text")
    + f""" ({OWN_OR_ADMIN} or {_APPROVES_CALL}) and effect = 'irreversible' and erased_at is null
        and (calls.status = 'unknown' or calls.status = 'unconfirmed' and not {SUPERSEDED})""",
    "overrun": _CALLS.format(since="started_at", text="arguments::text")
    + f" ({OWN_OR_ADMIN}) and overrunning",
    "question": _CALLS.format(since="status_since", text="arguments->>'question'")
    + f" {STEERS_RUN} and calls.status = 'awaiting' and tool = 'ask_user' and wait = 'question'",
    "halted": f"""
        select id, id, agent, end_user, input, status_since, coalesce(stop_reason, status),
               stop_detail, tenant
        from runs where status = 'halted' and stop_reason is distinct from 'unknown_outcome'
        and {STEERS_RUN}""",
    # Whoever may review an ended run can see it, so that needs no test of its own.
    "review": f"""
        select id, id, agent, end_user, input, status_since, status,
               coalesce(stop_detail, output #>> '{{}}'), reviews.tenant
        from reviews join runs on runs.id = reviews.run
        where verdict is null and status in ('succeeded', 'failed', 'cancelled')
        and $2 && array['{reviews.PERMISSION}', 'admin']
        and concat(nullif(runs.tenant, '{DEFAULT_TENANT}') || '/', end_user) <> $1""",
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
    tenant: str


_Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
_CHOICES = {"agent": "waiting.agent", "tool": "called.tool", "tenant": "waiting.tenant"}
"""The filters that offer a choice, each with the column that must equal it."""
_WITHIN = {"hour": timedelta(hours=1), "day": timedelta(days=1)}
_SEARCHED = """concat_ws(' ', waiting.id, waiting.run, waiting.agent, waiting."user",
    waiting.name, waiting.text, waiting.input::jsonb, asked.arguments::jsonb, asked.facts::jsonb)"""


class InboxFilter(BaseModel, frozen=True):
    """Which of the waiting items to list, and in which order. An empty field matches them all."""

    q: _Text = ""
    """Words that an item must all contain, in any case. ", " separates alternatives."""
    agent: _Text = ""
    tool: _Text = ""
    tenant: _Text = ""
    user: _Text = ""
    """Part of the end user's name, in any case."""
    expires: Literal["", "hour", "day"] = ""
    """Matches only the approvals that expire within this time."""
    sort: Literal["oldest", "newest", "expiring"] = "oldest"

    @property
    def narrows(self) -> bool:
        """Whether it can leave an item out."""
        return bool(self.q or self.agent or self.tool or self.tenant or self.user or self.expires)


EVERYTHING = InboxFilter()


@browses
async def counts(
    db: Queryable, principal: Principal, matching: InboxFilter = EVERYTHING
) -> dict[InboxKind, int]:
    """Return how many items of each kind wait for someone, with the most urgent kind first.

    Args:
        db: The database.
        principal: The person.
        matching: Which items to count.
    """
    where, values = _conditions(principal, matching)
    columns = ", ".join(
        f"(select count(*) from (select from {_source(kind)} {where} limit {MOST_COUNTED}) as it)"
        for kind in _WAITING
    )
    [record] = await db.fetch(f"select {columns}", *values)
    return dict(zip(_WAITING, record, strict=True))


def stated(count: int) -> int | str:
    """Return a count as the console shows it, which is "999+" once counting has stopped.

    Args:
        count: A count from `counts`, or a sum of them.
    """
    return count if count < MOST_COUNTED else f"{MOST_COUNTED - 1}+"


@browses
async def tallies(
    db: Queryable, principal: Principal, matching: InboxFilter
) -> dict[str, Counter[str]]:
    """Return how many items wait for someone under each value of the filters that offer a choice.

    Like `counts`, it reads no more than `MOST_COUNTED` items of each kind.

    Args:
        db: The database.
        principal: The person.
        matching: The present filters. Only those that offer no choice are applied.
    """
    found = {name: Counter[str]() for name in _CHOICES}
    where, values = _conditions(principal, matching.model_copy(update=dict.fromkeys(found, "")))
    columns = ", ".join(_CHOICES.values())
    everything = " union all ".join(
        f"(select {columns} from {_source(kind)} {where} limit {MOST_COUNTED})" for kind in _WAITING
    )
    names = ", ".join(found)
    sql = f"select {names}, count(*) from ({everything}) as it group by {names}"
    for record in await db.fetch(sql, *values):
        for name, tally in found.items():
            if record[name]:
                tally[record[name]] += record["count"]
    return found


@browses
async def items(
    db: Queryable,
    principal: Principal,
    kind: InboxKind,
    matching: InboxFilter,
    cursor: str | None,
    limit: int,
) -> views.Page[InboxItem]:
    """Return a page of the items of one kind that wait for someone.

    Args:
        db: The database.
        principal: The person.
        kind: The kind of item to list.
        matching: Which items to list, and their order.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.
    """
    where, values = _conditions(principal, matching)
    key = "coalesce(asked.expires_at, since)" if matching.sort == "expiring" else "since"
    beyond, order = ("<", "desc") if matching.sort == "newest" else (">", "asc")
    if cursor:
        values += paging.key_of(cursor)
        where += f" and ({key}, waiting.id) {beyond} (${len(values) - 1}, ${len(values)})"
    records = await db.fetch(
        f"""select waiting.*, {key} as key from {_source(kind)} {where}
            order by key {order}, waiting.id {order} limit {limit + 1}""",
        *values,
    )
    return paging.page_of(
        records,
        limit,
        lambda record: InboxItem(**record),
        lambda record: paging.cursor_of(record["key"], record["id"]),
    )


async def approval_after(
    db: Queryable, principal: Principal, matching: InboxFilter, approval: views.Approval
) -> str | None:
    """Return the id of the approval to decide after this one. The first follows the last.

    Args:
        db: The database.
        principal: The person.
        matching: The list that the person is working through.
        approval: Where they are in it. It need not be waiting any more.
    """
    key = approval.expires_at if matching.sort == "expiring" else approval.created_at
    for cursor in (paging.cursor_of(key, approval.id), None):
        page = await items(db, principal, "approval", matching, cursor, 1)
        if page.items and page.items[0].id != approval.id:
            return page.items[0].id
    return None


@browses
async def still_waiting(
    db: Queryable, principal: Principal, kind: InboxKind, ids: Collection[str]
) -> set[str]:
    """Return those of some items that still wait for someone.

    Args:
        db: The database.
        principal: The person.
        kind: The items' kind.
        ids: Their ids.
    """
    where, values = _conditions(principal, EVERYTHING)
    sql = f"select waiting.id from {_source(kind)} {where} and waiting.id = any($3)"
    return {record["id"] for record in await db.fetch(sql, *values, list(ids))}


async def first_step(db: Queryable) -> Literal["worker", "run"] | None:
    """Return what a new installation must start next, or None if it has had a run.

    Args:
        db: The database.
    """
    if await db.fetchval(f"select max(number) from runs where {in_tenant()}"):
        return None
    return "run" if await db.fetchval("select exists (select from agents)") else "worker"


def _source(kind: InboxKind) -> str:
    """Return the tables that `_conditions` refers to. Postgres skips a join that is not used."""
    tool = "null::text" if kind in ("halted", "review") else "waiting.name"
    return f"""({_WAITING[kind]}) as waiting ({_COLUMNS})
        left join approvals as asked on asked.id = waiting.id
        cross join lateral (select {tool} as tool) as called"""


def _conditions(principal: Principal, matching: InboxFilter) -> tuple[str, list[Any]]:
    """Return a `where` clause for `_source`, and the values of all the query's parameters."""
    values: list[Any] = [principal.id, list(principal.permissions)]
    given = partial(add_parameter, values)

    def containing(word: str) -> str:
        return "%" + re.sub(r"([\\%_])", r"\\\1", word) + "%"

    conditions = [in_tenant("waiting.tenant")]
    phrases = [words for phrase in re.split(r",\s", f"{matching.q} ") if (words := phrase.split())]
    if alternatives := [given(list(map(containing, words))) for words in phrases]:
        matches = " or ".join(f"searched ilike all({each})" for each in alternatives)
        # `offset 0` has the text put together once, and not once for each alternative.
        conditions.append(f"(select {matches} from (select {_SEARCHED} offset 0) as it (searched))")
    for name, column in _CHOICES.items():
        if chosen := getattr(matching, name):
            conditions.append(f"{column} = {given(chosen)}")
    if user := matching.user.strip():
        conditions.append(f'waiting."user" ilike {given(containing(user))}')
    if matching.expires:
        conditions.append(f"asked.expires_at < clock() + {given(_WITHIN[matching.expires])}")
    return f"where {' and '.join(conditions)}", values
