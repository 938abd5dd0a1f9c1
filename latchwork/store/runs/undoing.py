"""Accepts an undo: a new run that reverses another run's writes through their `undo` hooks."""

from latchwork.agents.tools.toolbox import undo_name
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select, select_one
from latchwork.store.errors import Conflict
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs import steering
from latchwork.store.runs.inheritance import inherit
from latchwork.store.runs.starting import NewRun, create
from latchwork.store.transaction import run_transaction


async def undo(database: Database, principal: Principal, run_id: str) -> str:
    """Accept an undo of a run, and return the undo's id. A halted run is cancelled first.

    Asking again returns the same undo. If that one failed or was cancelled, a new one is started,
    which tries what is left.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The id of the run to undo.

    Raises:
        Conflict: The run is still going, or is itself an undo or a dry run.
    """
    await access.require_control(database, principal, run_id, "Undoing")
    async with run_transaction(database, run_id) as tx:
        source, connection = tx.run, tx.connection
        earlier = await select_one(connection, RunRow, "undoes = $1 order by number desc", run_id)
        if earlier and earlier.status not in (RunStatus.FAILED, RunStatus.CANCELLED):
            return earlier.id
        if source.undoes or source.dry_run:
            raise Conflict(f"{run_id} is an undo or a dry run, so it has nothing to undo.")
        if source.status is RunStatus.HALTED:
            why = f"Undone by {principal.id}."
            await steering.request_stop(tx, StopReason.CANCELLED, why, by=principal.id)
        elif not source.status.ended and not source.cancel_reason:
            raise Conflict(f"{run_id} is {source.status}. Cancel it, or let it finish, first.")
        # A child's agent may not be published, so a child is undone under the definition it pinned.
        pinned, task_queue = source.definition, source.task_queue
        if not source.parent:
            pinned, task_queue = await definitions.current(connection, source.agent)
        definition = await definitions.get(connection, pinned)
        inherited = await inherit(connection, source, "undo", definition)
        # The undo gets a turn for each call that it may have to reverse, and one for its report.
        ceilings = {"steps": source.tool_calls + 1, "tool_calls": None, "seconds": None}
        undo_run = await create(
            connection,
            principal,
            NewRun(agent=source.agent, input=source.input),
            task_queue=task_queue,
            tools=[name for name in definition.tools if name.startswith(undo_name(""))],
            budget=definition.budget.model_dump(mode="json") | ceilings,
            **inherited.columns,
        )
        tx.step("run", "undo", f"{principal.id} asked to undo this run.", undone_by=undo_run.id)
    return undo_run.id


async def mutations(db: Queryable, run_id: str) -> list[CallRow]:
    """Return a run's calls that changed something, or may have, newest first.

    Args:
        db: The database.
        run_id: The run's id.
    """
    where = """run = $1 and effect <> 'read' and started_at is not null
               and status in ('succeeded', 'unknown', 'unconfirmed') order by started_at desc"""
    return await select(db, CallRow, where, run_id)


async def attempts(db: Queryable, run_id: str) -> list[CallRow]:
    """Return the calls of all of a run's undos, oldest first.

    Args:
        db: The database.
        run_id: The id of the run that is being undone.
    """
    where = """run in (select id from runs where undoes = $1)
               order by (select number from runs where id = run), turn"""
    return await select(db, CallRow, where, run_id)


async def mark_undone(db: Queryable, run_id: str, label: str) -> None:
    """Mark a call as undone, so that it no longer holds its business key or satisfies an `after`.

    Args:
        db: The database.
        run_id: The call's run.
        label: The call's label, such as `2.0`.
    """
    sql = "update calls set undone = true where run = $1 and turn || '.' || position = $2"
    await db.execute(sql, run_id, label)
