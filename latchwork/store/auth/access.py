"""Which runs and approvals a principal may see, and which runs it may steer.

What a principal may not see is reported as `NotFound`, so that it cannot learn which ids exist.

A run's starter and admins *control* it, and may do anything with it. An agent's *team* gets less:
viewers read its runs, and operators also *steer* them. Teams follow the current deploy, and not the
definition that a run has pinned, so that taking a team away takes effect on every run.

The conditions here test one run. Lists find theirs through `store/queries/audiences.py`, which must
agree with them.
"""

from dataclasses import replace
from typing import Any

from latchwork.agents.definition import Team
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import build
from latchwork.store.errors import Forbidden, NotFound
from latchwork.store.rows import RunRow


def _in_team(condition: str) -> str:
    """Return SQL for whether the team of a run's agent, or of one above it, meets a condition."""
    agents = f"array(select agent from teams where {condition})"
    # The first test spares the look at other runs for someone who is in no team.
    above = f"cardinality({agents}) > 0 and {agents} && {_ABOVE}"
    return f"(runs.agent = any({agents}) or {above}) is true"


_ABOVE = "agents_above(coalesce(runs.parent, runs.undoes))"

# The SQL below takes the principal's id as $1 and its permissions as $2.
OWN_OR_ADMIN = "'admin' = any($2) or (runs.principal = $1 and 'run' = any($2))"

IS_APPROVER = "(approvals.permission = any($2) or approvals.escalated_to && $2)"

STEERS_RUN = f"({OWN_OR_ADMIN} or {_in_team('operators = any($2)')})"

_READS_RUN = f"{OWN_OR_ADMIN} or {_in_team('viewers = any($2) or operators = any($2)')}"

SEES_APPROVAL = f"({IS_APPROVER} or {_READS_RUN})"

# Select this in place of `runs.metadata`, wherever the reader may not be the run's starter.
READABLE_METADATA = f"""case when {OWN_OR_ADMIN} then runs.metadata else (
    select coalesce(json_object_agg(key, value), '{{}}') from json_each(runs.metadata)
    where not exists (select from teams where key = any(private_metadata)
                      and teams.agent = any(runs.agent || {_ABOVE}))) end"""

# Besides its owner, admins and its team, a run is seen by:
#
# - those who may decide one of its approvals. An approval that a rule gave counts only if its call
#   has been in doubt, since the approvers must then say what happened;
# - reviewers, once it has ended, if it is up for review.
SEES_RUN = f"""({_READS_RUN} or exists (
    select from approvals where run = runs.id and {IS_APPROVER}
    and (decided_by is distinct from 'rule:auto_approve' or exists (
        select from steps as doubt where doubt.status in ('unknown', 'unconfirmed')
        and (doubt.run, doubt.turn, doubt.position)
            = (approvals.run, approvals.turn, approvals.position)))) or (
    'approve' = any($2) and runs.status in ('succeeded', 'failed', 'cancelled')
    and exists (select from reviews where run = runs.id)))"""


async def run_row(db: Queryable, principal: Principal, run_id: str) -> RunRow:
    """Return a run that the principal may see, without any metadata that is kept from them.

    Args:
        db: The database.
        principal: Who is asking.
        run_id: The run's id.

    Raises:
        NotFound: There is no such run, or the principal may not see it.
    """
    sql = f"select *, {READABLE_METADATA} as readable from runs where {SEES_RUN} and id = $3"
    record = await one_visible(db, principal, sql, "run", run_id)
    return replace(build(RunRow, record), metadata=record["readable"])


async def one_visible(
    db: Queryable, principal: Principal, sql: str, kind: str, identifier: str
) -> Any:
    """Return the record that a query finds for a principal.

    Args:
        db: The database.
        principal: Who is asking.
        sql: A query that takes the principal's id, its permissions and the id as `$1` to `$3`.
        kind: What is looked for, such as "run", for the error's message.
        identifier: Its id.

    Raises:
        NotFound: The query finds nothing.
    """
    record = await db.fetchrow(sql, principal.id, list(principal.permissions), identifier)
    if record is None:
        raise NotFound(f"There is no {kind} {identifier}.")
    return record


async def run_of_approval(db: Queryable, principal: Principal, approval_id: str) -> str:
    """Return the id of an approval's run.

    Args:
        db: The database.
        principal: Who is asking.
        approval_id: The approval.

    Raises:
        NotFound: There is no such approval, or the principal may not see it.
    """
    sql = f"""select run from approvals join runs on runs.id = approvals.run
              where {SEES_APPROVAL} and approvals.id = $3"""
    return str((await one_visible(db, principal, sql, "approval", approval_id))["run"])


async def require_control(
    database: Database, principal: Principal, run_id: str, doing: str
) -> RunRow:
    """Return a run that the principal controls, and that has not been erased.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The run's id.
        doing: How a refusal begins, such as "Exporting".

    Raises:
        NotFound: There is no such run, or the principal may not see it.
        Forbidden: The principal may see the run, but does not control it.
        Conflict: The run has been erased.
    """
    run = await run_row(database.pool, principal, run_id)
    if run.principal != principal.id and not principal.can("admin"):
        raise Forbidden(f"{doing} a run is for the principal who started it, or an admin.")
    principal.require("run", f"{doing} a run")
    run.require_content()
    return run


async def may_steer(db: Queryable, principal: Principal, run: RunRow) -> bool:
    """Return whether a principal may message, answer, cancel, resume and undo a run.

    Args:
        db: The database.
        principal: Who is asking.
        run: The run.
    """
    if principal.controls(run.principal):
        return True
    sql = f"select true from runs where {STEERS_RUN} and id = $3"
    return bool(await db.fetchval(sql, principal.id, list(principal.permissions), run.id))


async def require_steering(
    database: Database, principal: Principal, run_id: str, doing: str
) -> RunRow:
    """Return a run that the principal may steer, and that has not been erased.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The run's id.
        doing: How a refusal begins, such as "Cancelling".

    Raises:
        NotFound: There is no such run, or the principal may not see it.
        Forbidden: The principal may see the run, but not steer it.
        Conflict: The run has been erased.
    """
    run = await run_row(database.pool, principal, run_id)
    if not await may_steer(database.pool, principal, run):
        if run.principal == principal.id:
            principal.require("run", f"{doing} a run")
        raise Forbidden(
            f"{doing} a run is for the principal who started it, its agent's operators or an admin."
        )
    run.require_content()
    return run


async def set_team(db: Queryable, agent: str, team: Team) -> None:
    """Put an agent's team in force for all of its runs, in every tenant.

    Args:
        db: The transaction that deploys the agent.
        agent: The agent's name.
        team: What it declares.
    """
    await db.execute(
        """insert into teams values ($1, $2, $3, $4) on conflict (agent)
           do update set viewers = $2, operators = $3, private_metadata = $4""",
        *(agent, team.viewers, team.operators, team.private_metadata),
    )
