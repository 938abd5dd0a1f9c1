"""Which runs and approvals a principal may see, and which runs it may steer.

What a principal may not see is reported as `NotFound`, so that it cannot learn which ids exist.
"""

from typing import Any

from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import build
from latchwork.store.errors import Forbidden, NotFound
from latchwork.store.rows import RunRow

# These three SQL conditions take the principal's id as $1 and its permissions as $2.
OWN_OR_ADMIN = "'admin' = any($2) or (runs.principal = $1 and 'run' = any($2))"

SEES_APPROVAL = f"({OWN_OR_ADMIN} or approvals.permission = any($2))"

# Besides its owner and admins, a run is seen by:
#
# - those who may decide one of its approvals. An approval that a rule gave counts only if its call
#   has been in doubt, since the approvers must then say what happened;
# - reviewers, once it has ended, if it is up for review.
SEES_RUN = f"""({OWN_OR_ADMIN} or exists (
    select from approvals where run = runs.id and permission = any($2)
    and (decided_by is distinct from 'rule:auto_approve' or exists (
        select from steps as doubt where doubt.status in ('unknown', 'unconfirmed')
        and (doubt.run, doubt.turn, doubt.position)
            = (approvals.run, approvals.turn, approvals.position)))) or (
    'approve' = any($2) and runs.status in ('succeeded', 'failed', 'cancelled')
    and exists (select from reviews where run = runs.id)))"""


async def run_row(db: Queryable, principal: Principal, run_id: str) -> RunRow:
    """Return a run that the principal may see.

    Args:
        db: The database.
        principal: Who is asking.
        run_id: The run's id.

    Raises:
        NotFound: There is no such run, or the principal may not see it.
    """
    sql = f"select * from runs where {SEES_RUN} and id = $3"
    return build(RunRow, await one_visible(db, principal, sql, "run", run_id))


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
    if run.principal != principal.id and not principal.can("admin"):
        raise Forbidden(f"{doing} a run is for the principal who started it, or an admin.")
    principal.require("run", f"{doing} a run")
    run.require_content()
    return run
