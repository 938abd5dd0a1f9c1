"""Reads a resource's timeline: what every run proposed, decided and did on that resource.

Nothing is stored for it. It is put together from the calls that name the resource, their steps,
and the audit log, which alone has the time at which each try of a mutation started.
"""

from datetime import datetime

from latchwork import views
from latchwork.store.auth.access import SEES_RUN
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses
from latchwork.store.db.database import Queryable
from latchwork.store.errors import NotFound
from latchwork.store.paging import cursor_of, key_of, page_of
from latchwork.store.queries.search import IS_ON_RESOURCE

_CALLS = f"""calls join runs on runs.id = calls.run
    where {IS_ON_RESOURCE.replace("{0}", "$3")} and {SEES_RUN}"""

# This selects the events of the row of `calls` that it is joined to. Those of one transaction have
# the same time, so `place` puts them in order. An edit overwrites the arguments of the call and of
# its approval, which keeps the model's own as `proposed_arguments`.
_EVENTS = """
    (select created_at as at, '0' as place, 'call.proposed' as event, principal as by,
            null as text, null as reason, null as approval, coalesce((
                select coalesce(proposed_arguments, arguments) from approvals
                where (run, turn, position) = (calls.run, calls.turn, calls.position)
                order by number limit 1), calls.arguments) as arguments
     from steps where (run, turn) = (calls.run, calls.turn)
     and kind in ('model', 'code') and status = 'calls' order by number limit 1)
    union all
    select steps.created_at, '1' || lpad(steps.number::text, 10, '0'),
           replace(kind, 'tool', 'call') || '.' || coalesce(steps.status, name),
           case when steps.status = 'vote' then detail->'votes'->>-1
                when steps.status in ('approved', 'rejected', 'withdrawn')
                then detail->>'decided_by'
                else coalesce(detail->>'resolved_by', detail->>'released_by') end,
           left(coalesce(text, body->>'text'), 1000), detail->>'reason', approvals.id,
           coalesce(case when steps.status in ('pending', 'reminder') and votes_needed = 1
                         then proposed_arguments end, approvals.arguments, calls.arguments)
    from steps left join approvals on approvals.id = detail->>'approval'
    left join messages on (messages.run, messages.number) = (steps.run, steps.message)
    where (steps.run, steps.turn, steps.position) = (calls.run, calls.turn, calls.position)
    union all
    select at, '2' || lpad(number::text, 10, '0'), 'call.started', null, null, null, null,
           calls.arguments
    from audit where chain = calls.run and event = 'mutation.started'
    and detail->>'call' = calls.turn || '.' || calls.position
"""


@browses
async def timeline(
    db: Queryable,
    principal: Principal,
    resource: str,
    *,
    since: datetime | None,
    until: datetime | None,
    cursor: str | None,
    limit: int,
) -> views.Page[views.ResourceEvent]:
    """Return a page of what happened to a resource in the runs that one may see, newest first.

    Args:
        db: The database, kept to one tenant.
        principal: The reader.
        resource: The resource's whole name, such as `order:7`.
        since: Leave out what happened before this time.
        until: Leave out what happened at or after this time.
        cursor: The `next` of the page before, or None for the first page.
        limit: The size of a page.

    Raises:
        NotFound: No call that the principal may see is on that resource.
    """
    asked = (principal.id, list(principal.permissions), resource)
    if not await db.fetchval(f"select exists (select from {_CALLS})", *asked):
        raise NotFound(
            f"There is no call on the resource {resource!r}. Give its whole name as the tool's "
            "`resource` option spells it, such as order:7."
        )
    records = await db.fetch(
        f"""select * from (
                select events.*, run, agent, principal, end_user as user, dry_run, tool,
                       turn || '.' || position as call,
                       concat_ws('/', run, place, lpad(position::text, 5, '0')) as id
                from (select calls.*, agent, principal, end_user, dry_run from {_CALLS}) as calls,
                lateral ({_EVENTS}) as events) as timeline
            where ($4::timestamptz is null or at >= $4) and ($5::timestamptz is null or at < $5)
            and ($6::timestamptz is null or (at, id collate "C") < ($6, $7))
            order by at desc, id collate "C" desc limit $8""",
        *(*asked, since, until, *key_of(cursor), limit + 1),
    )
    return page_of(
        records,
        limit,
        lambda record: views.ResourceEvent(**record),
        lambda record: cursor_of(record["at"], record["id"]),
    )


async def of_run(db: Queryable, principal: Principal, run_id: str, limit: int) -> list[str]:
    """Return the resources of a run's calls whose timelines the principal may read, by name.

    Args:
        db: The database.
        principal: Someone who may see the run.
        run_id: The run's id.
        limit: The most names to return.
    """
    records = await db.fetch(
        f"""select distinct resource from calls join runs on runs.id = calls.run
            where run = $3 and {IS_ON_RESOURCE.replace("{0}", "resource")}
            order by resource limit $4""",
        *(principal.id, list(principal.permissions), run_id, limit),
    )
    return [name for (name,) in records]
