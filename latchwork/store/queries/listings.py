"""Lists the runs, steps, approvals, threads and incidents that a principal may see."""

import time
from datetime import datetime
from functools import partial
from typing import Any

from latchwork import views
from latchwork.machine.run import RunStatus
from latchwork.steps import AnyStep, read_step
from latchwork.store.auth.access import (
    READABLE_METADATA,
    SEES_APPROVAL,
    SEES_RUN,
    one_visible,
    run_row,
)
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import build
from latchwork.store.errors import NotFound
from latchwork.store.paging import EPOCH, cursor_of, page_of, split_cursor
from latchwork.store.queries import audiences
from latchwork.store.queries.disclosure import Disclosure
from latchwork.store.queries.search import RunSearch
from latchwork.store.rows import ApprovalStatus, RunRow
from latchwork.store.transaction import IS_UNUSED_APPROVAL
from latchwork.store.workers.presence import UNSERVED

SEARCHED_AT_ONCE = 1000
"""How many runs a search reads at a time, when it has a condition that no index serves."""
SEARCH_SECONDS = 2
"""How long such a search goes on for a page after its first."""

# This is a subquery with a row for each incident. Join it to `runs` on `run`, and order it by
# `happened_at` and `id`, which is unique. A trigger in the migrations lists the same steps.
_INCIDENTS = """(
    select run, created_at as happened_at, turn, position, text as detail,
           coalesce(status, 'overrunning') as state,
           case kind when 'approval' then 'approval_expired' else name end as reason,
           run || '/' || lpad(number::text, 10, '0') as id
    from steps where kind = 'run' and status in ('halted', 'failed')
    or kind = 'guard' and name = 'overrun' or kind = 'approval' and status = 'expired'
    union all
    select run, created_at, null, null,
           format('The schedule %s did not fire, since this run had not ended.', schedule),
           'blocking', 'schedule_skipped', run || '/' || md5(schedule)
    from skips
) as incidents"""

# This condition holds for the steps that the end user sees as part of the conversation.
IN_CONVERSATION = """(kind in ('input', 'question') or steps.status = 'aside'
    or (kind in ('model', 'code') and steps.message is not null and steps.status <> 'rejected')
    or (kind, name, steps.status) = ('run', 'gave_up', 'failed'))"""

# This selects the steps of the run $1, as `read_step` takes them. Callers append conditions.
STEPS = f"""
    select steps.number, steps.turn, kind, name, steps.status, detail, seconds, created_at,
           coalesce(text, concat_ws(e'\\n', body->>'note', body->>'text')) as text,
           steps.turn || '.' || steps.position as call, arguments,
           case when signature <> '' then effect end as effect, {IN_CONVERSATION} as said
    from steps left join calls using (run, turn, position)
    left join messages on (messages.run, messages.number) = (steps.run, steps.message)
    where steps.run = $1
"""
# This and the next take the principal's name as $1, and its permissions as $2.
_RUNS = f"""
    select runs.*, exact_clock() as now, {READABLE_METADATA} as readable, {UNSERVED} as unserved, (
        select coalesce(json_agg(open order by turn, position), '[]') from (
            select turn, position, turn || '.' || position as call, tool, effect, arguments, status,
                   wait, waits_for, wake_at, late_result, overrunning, callback, progress
            from calls where run = runs.id
            and (not answered or overrunning or status in ('unknown', 'unconfirmed'))
            and erased_at is null) as open
    ) as open_calls, (
        select coalesce(json_agg(done order by message), '[]') from (
            select message, turn || '.' || position as call, tool, arguments,
                   left(coalesce(body->>'text', ''), 1000) as result
            from calls join messages on (messages.run, messages.number) = (calls.run, message)
            where calls.run = runs.id and calls.status = 'succeeded'
            and runs.stop_reason is not null
            order by message desc limit 20) as done
    ) as partial
    from runs where {SEES_RUN}
"""
# This is what the caller said about the toolset's call that a row of `runs` makes or works for.
_CALLERS_CONTEXT = """(
    with recursive above as (
        select runs.id, runs.parent
        union all select up.id, up.parent from runs as up join above on up.id = above.parent)
    select top.input->>'context' from runs as top
    where top.id = (select id from above where parent is null) and top.toolset_call)"""
_APPROVALS = f"""
    select approvals.*, approvals.turn || '.' || position as call, agent, trace_id,
           {_CALLERS_CONTEXT} as context, {IS_UNUSED_APPROVAL} as can_withdraw
    from approvals join runs on runs.id = approvals.run
    where {SEES_APPROVAL}
"""
_WITH_DESCENDANTS = """
    with recursive family as (
        select $1::text as id union all select runs.id from runs join family on parent = family.id)
    select array_agg(id) from family
"""


async def run(db: Queryable, principal: Principal, run_id: str) -> views.Run:
    """Return one run, with its usage and its open calls.

    Args:
        db: The database.
        principal: The reader.
        run_id: The run's id.

    Raises:
        NotFound: There is no such run, or the principal may not see it.
    """
    return _run_view(await one_visible(db, principal, f"{_RUNS} and id = $3", "run", run_id))


@browses
async def runs(
    db: Queryable, principal: Principal, search: RunSearch, before: int | None, limit: int
) -> views.Page[views.Run]:
    """Return a page of runs, newest first.

    A search that no index serves can end early, with a short or empty page that has a `next`. Its
    first page reads only `SEARCHED_AT_ONCE` runs, so that it comes quickly.

    Args:
        db: The database.
        principal: The reader.
        search: The conditions that the runs must meet.
        before: The cursor, which is a run's number, or None for the first page.
        limit: The size of a page.
    """
    numbers, stopped_at = await _matching_numbers(db, principal, search, before, limit + 1)
    records = await db.fetch(
        f"{_RUNS} and number = any($3) order by number desc",
        *(principal.id, list(principal.permissions), numbers),
    )
    page = page_of(records, limit, _run_view)
    page.next = page.next or (str(stopped_at) if stopped_at else None)
    return page


async def _matching_numbers(
    db: Queryable, principal: Principal, search: RunSearch, cursor: int | None, limit: int
) -> tuple[list[int], int | None]:
    """Return the numbers of the newest runs that match, and where the search gave up, if it did."""
    indexed_values: list[Any] = [principal.id, list(principal.permissions)]
    values = list(indexed_values)
    indexed = search.as_sql(indexed_values, indexed=True)
    after, before = await search.numbers_between(db)
    before = before if cursor is None else min(before, cursor)
    candidates = partial(audiences.run_numbers, db, principal, indexed, indexed_values, after=after)
    if not (unindexed := search.as_sql(values, indexed=False)):
        return await candidates(before, limit), None
    # `offset 0` has the runs tested one by one, so that the test stops once the page is full.
    sql = f"""select candidate from unnest(${len(values) + 1}::bigint[]) as candidate
              where $1::text is not null and $2::text[] is not null
              and exists (select from runs where number = candidate {unindexed} offset 0)
              limit ${len(values) + 2}"""
    deadline = time.monotonic() + (0 if cursor is None else SEARCH_SECONDS)
    found: list[int] = []
    while True:
        numbers = await candidates(before, SEARCHED_AT_ONCE + 1)
        matches = await db.fetch(sql, *values, numbers[:SEARCHED_AT_ONCE], limit - len(found))
        found += [number for (number,) in matches]
        if len(found) == limit or len(numbers) <= SEARCHED_AT_ONCE:
            return found, None
        before = numbers[SEARCHED_AT_ONCE - 1]
        if time.monotonic() >= deadline:
            return found, before


async def approval(db: Queryable, principal: Principal, approval_id: str) -> views.Approval:
    """Return one approval.

    Args:
        db: The database.
        principal: The reader.
        approval_id: Its id.

    Raises:
        NotFound: There is no such approval, or the principal may not see it.
    """
    sql = f"{_APPROVALS} and approvals.id = $3"
    return views.Approval(**await one_visible(db, principal, sql, "approval", approval_id))


async def approvals(
    db: Queryable, principal: Principal, filters: dict[str, Any], after: int | None, limit: int
) -> views.Page[views.Approval]:
    """Return a page of approvals, oldest first, which is the order in which to decide them.

    Args:
        db: The database.
        principal: The reader.
        filters: The `status` and the `run` that they must have, where these are given and not None.
            A run's approvals include those of its children, at any depth.
        after: The cursor, which is an approval's number, or None for the first page.
        limit: The size of a page.
    """
    statuses = [filters["status"]] if filters.get("status") else list(ApprovalStatus)
    if run := filters.get("run"):
        family = await db.fetchval(_WITH_DESCENDANTS, run)
        # The subquery keeps Postgres from reading all approvals in the order of their numbers.
        sql = f"""{_APPROVALS} and approvals.status = any($4) and approvals.number = any(array(
                      select number from (select number from approvals where run = any($3) offset 0)
                      as own where number > $5))
                  order by number limit {limit + 1:d}"""
        records = await db.fetch(
            sql, principal.id, list(principal.permissions), family, statuses, after or 0
        )
    else:
        records = await _first_approvals(db, principal, statuses, after or 0, limit + 1)
    return page_of(records, limit, lambda record: views.Approval(**record))


async def callers_context(db: Queryable, run_id: str) -> str | None:
    """Return the `context` of a run's approvals, without checking who may see it.

    Args:
        db: The database.
        run_id: The run of a toolset's call, or of a sub-agent inside one. Any other has none.
    """
    sql = f"select {_CALLERS_CONTEXT} from runs where id = $1"
    context: str | None = await db.fetchval(sql, run_id)
    return context


async def steps(
    db: Queryable, principal: Principal, run_id: str, after: int, limit: int
) -> views.Page[AnyStep]:
    """Return a page of a run's steps in order, without the parts that this reader must not see.

    Args:
        db: The database.
        principal: The reader.
        run_id: The run's id.
        after: The number of the last step already read, or 0.
        limit: The size of a page.

    Raises:
        NotFound: There is no such run, or the principal may not see it.
    """
    disclosure = Disclosure.to(principal, await run_row(db, principal, run_id))
    records = await db.fetch(
        f"{STEPS} and steps.number > $2 order by steps.number limit $3", run_id, after, limit + 1
    )
    return page_of(records, limit, lambda record: disclosure.step(read_step(record)))


@browses
async def thread_messages(
    db: Queryable,
    principal: Principal,
    user: str | None,
    thread: str,
    cursor: str | None,
    limit: int,
) -> views.Page[views.ThreadMessage]:
    """Return a page of what a thread's end user said and was told, oldest first.

    Tool results, guards' messages and dry runs are left out.

    Args:
        db: The database.
        principal: The thread's owner.
        user: The thread's end user.
        thread: The thread's name.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.

    Raises:
        Forbidden: The principal lacks the permission `run`.
        NotFound: There is no such thread.
    """
    principal.require("run", "Reading a thread")
    own = "principal = $1 and end_user is not distinct from $2 and thread = $3 and not toolset_call"
    key = (principal.id, user, thread)
    if not await db.fetchval(f"select true from runs where {own} limit 1", *key):
        raise NotFound(f"There is no thread {thread!r}" + (f" for user {user!r}." if user else "."))
    records = await db.fetch(
        f"""select runs.number as run_number, lpad(steps.number::text, 10, '0') as step, steps.run,
                   case kind when 'input' then 'user' else 'assistant' end as role,
                   coalesce(text, body->>'text') as text
            from runs join steps on steps.run = runs.id
            left join messages on (messages.run, messages.number) = (steps.run, steps.message)
            where {own} and not dry_run and {IN_CONVERSATION}
            and coalesce(text, body->>'text') <> ''
            and (runs.number, lpad(steps.number::text, 10, '0')) > ($4, $5)
            order by runs.number, steps.number limit $6""",
        *(*key, *split_cursor(cursor or "0-0"), limit + 1),
    )
    return page_of(
        records,
        limit,
        lambda record: views.ThreadMessage(**record),
        lambda record: f"{record['run_number']}-{record['step']}",
    )


@browses
async def incidents(
    db: Queryable,
    principal: Principal,
    cursor: str | None,
    limit: int,
    since: datetime = EPOCH,
) -> views.Page[views.Incident]:
    """Return a page of the incidents in the runs that a principal may see, newest first.

    Args:
        db: The database.
        principal: The reader.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.
        since: Leave out the incidents before this time.
    """
    found = await audiences.items(
        *(db, principal, ["incidents"]),
        after=split_cursor(cursor_of(since, "")),
        before=split_cursor(cursor) if cursor else audiences.END,
        newest_first=True,
        limit=limit + 1,
    )
    records = await db.fetch(
        f"""select incidents.id, run, agent, reason,
                   state as status, detail, happened_at as created_at,
                   incidents.turn || '.' || position as call,
                   case state
                       when 'halted' then runs.status = 'halted' and status_since = happened_at
                       when 'overrunning' then overrunning
                       when 'blocking' then runs.status in ('running', 'waiting', 'halted')
                   end is true as open
            from {_INCIDENTS} left join calls using (run, turn, position)
            join runs on runs.id = run where {SEES_RUN} and run = any($3) and incidents.id = any($4)
            order by happened_at desc, incidents.id desc""",
        *(principal.id, list(principal.permissions)),
        *([each["run"] for each in found], [each["incident"] for each in found]),
    )
    return page_of(
        records,
        limit,
        lambda record: views.Incident(**record),
        lambda record: cursor_of(record["created_at"], record["id"]),
    )


@browses
async def _first_approvals(
    db: Queryable, principal: Principal, statuses: list[str], after: int, limit: int
) -> list[Any]:
    lists = [f"approvals:{status}" for status in statuses]
    found = await audiences.items(
        db, principal, lists, after=(after, ""), newest_first=False, limit=limit
    )
    return await db.fetch(
        f"{_APPROVALS} and approvals.number = any($3) order by number",
        *(principal.id, list(principal.permissions), [each["place"] for each in found]),
    )


def _run_view(record: Any) -> views.Run:
    row = build(RunRow, record)
    stopped = row.status.ended or row.status is RunStatus.HALTED
    stop = views.Stop(
        reason=row.stop_reason or "", detail=row.stop_detail or "", partial=record["partial"]
    )
    return views.Run(
        **dict(record) | {"metadata": record["readable"]},
        user=row.end_user,
        stop=stop if stopped and row.stop_reason else None,
        usage=views.Usage(
            steps=row.turn + row.child_steps,
            tool_calls=row.tool_calls,
            tokens=row.tokens,
            cost=None if row.cost is None else float(row.cost),
            seconds=round(row.seconds_at(record["now"]), 3),
        ),
        ended_at=row.status_since if row.status.ended else None,
    )
