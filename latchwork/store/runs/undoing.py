"""Accepts an undo: a new run that reverses another run's writes through their `undo` hooks."""

from typing import Any

from latchwork.agents.definition import Definition
from latchwork.agents.tools.toolbox import undo_name
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.store import definitions
from latchwork.store.auth import access, principals
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select, select_one
from latchwork.store.errors import Conflict, Forbidden
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.runs import steering
from latchwork.store.runs.inheritance import inherit
from latchwork.store.runs.starting import NewRun, create
from latchwork.store.transaction import RunTransaction, lock_run, run_transaction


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
    await access.require_steering(database, principal, run_id, "Undoing")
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
        acts_as = await _acting_principal(connection, principal, source)
        undo_run = await _create(tx, acts_as, definition, task_queue=task_queue)
        tx.step("run", "undo", f"{principal.id} asked to undo this run.", undone_by=undo_run.id)
    return undo_run.id


async def _acting_principal(db: Queryable, asker: Principal, source: RunRow) -> Principal:
    """Return as whom an undo acts.

    An operator's undo acts as the source's starter. The operator may lack the tools' permissions,
    and as the undo's owner could export the source's thread and private metadata.
    """
    if asker.controls(source.principal):
        return asker
    if starter := await principals.find(db, source.principal):
        return starter
    raise Forbidden(
        f"{source.principal}, who started this run, was revoked. Ask an admin to undo it."
    )


async def undo_child(
    tx: RunTransaction, principal: Principal, call: CallRow, definition: Definition
) -> RunRow:
    """Create the undo of a child run, as a child of its parent's undo, and return its row.

    Args:
        tx: The transaction of the parent's undo.
        principal: As whom that undo acts.
        call: That undo's call, whose argument `of` names the call that started the child.
        definition: The child's agent, as it is deployed.
    """
    sql = "select child from calls where run = $1 and turn || '.' || position = $2"
    child = await tx.connection.fetchval(sql, tx.run.undoes, call.arguments["of"])
    child_tx = await lock_run(tx.connection, child)
    columns = {"id": call.child, "parent": tx.run.id, "task_queue": tx.run.task_queue}
    undo_run = await _create(child_tx, principal, definition, **columns)
    child_tx.step("run", "undo", "Its parent is being undone.", undone_by=undo_run.id)
    await child_tx.flush()
    return undo_run


async def _create(
    source_tx: RunTransaction, principal: Principal, definition: Definition, **columns: Any
) -> RunRow:
    """Write an undo of a locked run. `columns` are more columns of the undo's row."""
    source, connection = source_tx.run, source_tx.connection
    inherited = await inherit(connection, source, "undo", definition)
    # An undo asks no model, and tries each of its source's calls once, so it needs no ceilings.
    ceilings = dict.fromkeys(("steps", "tool_calls", "seconds"))
    return await create(
        connection,
        principal,
        NewRun(agent=source.agent, input=source.input),
        tools=[name for name in definition.tools if name.startswith(undo_name(""))],
        budget=definition.budget.model_dump(mode="json") | ceilings,
        **inherited.columns | columns,
    )


async def must_wait(db: Queryable, undo_run: RunRow) -> bool:
    """Return whether an undo's source, or an earlier undo of that source, is still open.

    The second happens if a person is undoing a child when its parent's undo reaches it.

    Args:
        db: The database.
        undo_run: The undo.
    """
    sql = f"""select exists (select from runs where {IS_OPEN} and (
                  id = $1 or undoes = $1 and number < (select number from runs where id = $2)))"""
    return bool(await db.fetchval(sql, undo_run.undoes, undo_run.id))


async def mutations(db: Queryable, run_id: str) -> list[CallRow]:
    """Return a run's calls that changed something, or may have, newest first.

    That includes a call of a sub-agent whatever its status, since a child can write and then fail.

    Args:
        db: The database.
        run_id: The run's id.
    """
    where = """run = $1 and effect <> 'read' and started_at is not null
               and (status in ('succeeded', 'unknown', 'unconfirmed') or child is not null)
               order by started_at desc"""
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
