"""Reads what the console shows beside a run or an approval, and the REST API does not offer."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from latchwork import feedback, views
from latchwork.agents.definition import ToolDefinition
from latchwork.machine.call import CallStatus, Effect
from latchwork.names import DEFAULT_TENANT
from latchwork.store import definitions
from latchwork.store.auth.access import SEES_RUN
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select, select_one
from latchwork.store.queries import toolsets
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs import steering

# This selects how far the run `shown` has been undone, counting the mutations of its children as
# its own. It selects nothing if no undo has touched the run.
_UNDO_STATE = """
    with recursive family as (
        select shown.id union all select child.id from runs as child, family
        where child.parent = family.id)
    select case when bool_or(undo.status in ('running', 'waiting', 'halted')) then 'being undone'
        else (select case when count(*) filter (where not undone) = 0 then 'undone'
                          when bool_or(undone) then 'partly undone' else 'not undone' end
              from calls join family on calls.run = family.id
              where effect <> 'read' and child is null and started_at is not null
              and status in ('succeeded', 'unknown', 'unconfirmed')) end
    from runs as undo where undo.undoes = shown.id
    having count(*) > 0 or exists (select from calls where run = shown.id and undone)
"""


class DerivedRun(BaseModel):
    """A run that was started from another. Its `relation` is "child", "fork" or "undo"."""

    id: str
    agent: str
    status: str
    relation: str


class RunLabels(BaseModel):
    """What a page must say of a run beside its status, so as to give a true picture."""

    tenant: str | None
    """Its tenant, unless that is the default one."""
    relation: str | None
    """Whether it is a "child", a "fork" or an "undo" of another run, which is its source."""
    source: str | None
    """The source's id. It is None, like the next two, if the reader may not see that run."""
    source_agent: str | None
    source_input: Any
    undo: str | None
    """If someone asked to undo it: "being undone", "undone", "partly undone" or "not undone"."""
    call_status: str | None
    """If it makes a toolset's call, that call's status. The run of a refused call succeeds."""


class EarlierCall(BaseModel):
    """A call that came before an approval's call, with the result that the model was given."""

    tool: str
    effect: Effect
    arguments: dict[str, Any]
    status: str
    result: str


class CallAfterApproval(BaseModel):
    """What has become of an approval's call."""

    status: CallStatus
    wait: str | None
    waits_for: str | None
    """What the call waits for, in words, if it waits."""
    wake_at: datetime | None
    progress: str | None
    why: str
    """Why the call was refused, if it was."""
    result: str
    """What the model was told of the call, once it has an outcome."""
    latest: str
    """The id of the call's newest approval. `note` and `permissions` are that approval's."""
    note: str | None
    permissions: list[str]
    is_being_checked: bool
    """Whether a worker is about to start the call, refuse it or say what it waits for."""


async def call_after_approval(db: Queryable, approval: views.Approval) -> CallAfterApproval:
    """Return what has become of an approval's call.

    Args:
        db: The database.
        approval: An approval that the reader may see.
    """
    [record] = await db.fetch(
        """select calls.status, wait, waits_for, wake_at, progress,
                  case calls.status when 'refused' then body->>'text' end as told,
                  coalesce(body->>'text', '') as result,
                  approvals.id as latest, note, permission || escalated_to as permissions,
                  calls.status in ('proposed', 'cleared') and waits_for is null
                  and (select status from runs where id = $1) = 'running' as is_being_checked
           from calls join approvals using (run, turn, position)
           left join messages on (messages.run, messages.number) = (calls.run, calls.message)
           where calls.run = $1 and turn = $2 and turn || '.' || position = $3
           order by approvals.number desc limit 1""",
        *(approval.run, approval.turn, approval.call),
    )
    return CallAfterApproval(**record, why=feedback.cause_in(record["told"] or ""))


async def children(db: Queryable, principal: Principal, run_id: str) -> list[DerivedRun]:
    """Return the children, forks and undos of a run that the principal may see, oldest first.

    Args:
        db: The database.
        principal: The reader.
        run_id: The run's id.
    """
    records = await db.fetch(
        f"""select id, agent, status,
                   case $3 when undoes then 'undo' when parent then 'child' else 'fork' end
                   as relation
            from runs where (undoes = $3 or forked_from = $3 or parent = $3) and {SEES_RUN}
            order by number""",
        *(principal.id, list(principal.permissions), run_id),
    )
    return [DerivedRun(**record) for record in records]


async def labels(db: Queryable, principal: Principal, ids: list[str]) -> dict[str, RunLabels]:
    """Return the labels of some runs, by their ids.

    Args:
        db: The database.
        principal: The reader.
        ids: Runs that the reader may see.
    """
    records = await db.fetch(
        f"""select shown.id, nullif(shown.tenant, $4) as tenant,
                   runs.id as source, runs.agent as source_agent,
                   case when runs.toolset_call then runs.input->'tool' else runs.input end
                   as source_input, ({_UNDO_STATE}) as undo, shown.toolset_call,
                   case when shown.undoes is not null then 'undo'
                        when shown.parent is not null then 'child'
                        when shown.forked_from is not null then 'fork' end as relation
            from runs as shown left join runs
            on runs.id = coalesce(shown.undoes, shown.parent, shown.forked_from) and {SEES_RUN}
            where shown.id = any($3)""",
        *(principal.id, list(principal.permissions), ids, DEFAULT_TENANT),
    )
    calls = [record["id"] for record in records if record["toolset_call"]]
    statuses = await toolsets.statuses(db, calls) if calls else {}
    return {it["id"]: RunLabels(**it, call_status=statuses.get(it["id"])) for it in records}


async def sees_tenants(db: Queryable, principal: Principal) -> bool:
    """Return whether a principal's lists can mix tenants, so that a form should offer the choice.

    Args:
        db: The database.
        principal: The reader.
    """
    sql = "select exists (select from latchwork.tenants where tenant <> $1)"
    return principal.is_installation_admin and bool(await db.fetchval(sql, DEFAULT_TENANT))


async def call_row(db: Queryable, run_id: str, label: str) -> CallRow | None:
    """Return one of a run's calls, or None if it has no such call.

    Args:
        db: The database.
        run_id: A run that the reader may see.
        label: The call's turn and position, such as `2.0`.
    """
    return await select_one(db, CallRow, "run = $1 and turn || '.' || position = $2", run_id, label)


async def voted_or_escalated(db: Queryable, ids: list[str]) -> list[str]:
    """Return those of some approvals that have a vote or have been escalated.

    Args:
        db: The database.
        ids: Approvals that the reader may see.
    """
    sql = "select id from approvals where id = any($1) and cardinality(votes || escalated_to) > 0"
    return [id for (id,) in await db.fetch(sql, ids)]


async def undone_calls(db: Queryable, run_id: str) -> set[str]:
    """Return the labels of a run's calls that an undo has reversed.

    Args:
        db: The database.
        run_id: A run that the reader may see.
    """
    sql = "select turn || '.' || position from calls where run = $1 and undone"
    return {label for (label,) in await db.fetch(sql, run_id)}


async def stage_results(db: Queryable, run: RunRow) -> list[tuple[CallStatus, str | None]]:
    """Return the status and the result of each call of the stage that a pipeline's memo names.

    Args:
        db: The database.
        run: A run that the reader may see.

    Returns:
        Nothing if that stage has made no calls. A result is None until the call has one.
    """
    records = await db.fetch(
        """select status, body->>'text' from calls
           left join messages on (messages.run, messages.number) = (calls.run, calls.message)
           where calls.run = $1 and turn = $2""",
        *(run.id, (run.memo or {}).get("turn")),
    )
    return [(CallStatus(status), result) for status, result in records]


async def calls_before(
    db: Queryable, principal: Principal, approval: views.Approval, limit: int
) -> list[EarlierCall]:
    """Return the last calls whose results the model had seen when it proposed an approval's call.

    Args:
        db: The database.
        principal: The reader. Someone who may not see the run gets an empty list.
        approval: The approval.
        limit: The most calls to return.

    Returns:
        The calls, oldest first.
    """
    records = await db.fetch(
        f"""select tool, effect, arguments, calls.status, coalesce(body->>'text', '') as result
            from calls join runs on runs.id = calls.run
            join messages on (messages.run, messages.number) = (calls.run, calls.message)
            where calls.run = $3 and calls.turn < $4 and {SEES_RUN}
            order by calls.turn desc, calls.position desc limit $5""",
        *(principal.id, list(principal.permissions), approval.run, approval.turn, limit),
    )
    return [EarlierCall(**record) for record in reversed(records)]


async def tool_of(db: Queryable, approval: views.Approval) -> ToolDefinition:
    """Return an approval's tool as it was defined when the model was offered it.

    After a deploy, that can differ from the definition with which the run started.

    Args:
        db: The database.
        approval: An approval that the reader may see.
    """
    sql = "select definition from calls where run = $1 and turn || '.' || position = $2"
    digest = await db.fetchval(sql, approval.run, approval.call)
    return (await definitions.get(db, digest)).tools[approval.tool]


async def calls_in_doubt(db: Queryable, principal: Principal, run: RunRow) -> dict[str, str | None]:
    """Return a run's calls whose outcome is not known, and whether the principal may settle them.

    Args:
        db: The database.
        principal: Someone who may see the run.
        run: The run.

    Returns:
        For each call's label, the reason why the principal may not settle it, or None if they may.
    """
    calls = await select(db, CallRow, "run = $1 and status in ('unknown', 'unconfirmed')", run.id)
    return {call.label: await steering.why_not_settle(db, principal, run, call) for call in calls}


async def first_step_of(db: Queryable, run_id: str, turn: int) -> int | None:
    """Return the number of a run's first step in or after a turn, or None if there is none.

    Args:
        db: The database.
        run_id: A run that the reader may see.
        turn: The turn's number.
    """
    sql = "select min(number) from steps where run = $1 and turn >= $2"
    number: int | None = await db.fetchval(sql, run_id, turn)
    return number
