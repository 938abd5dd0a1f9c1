"""Detaches a run from its workflow, and builds the state with which a new workflow continues it.

No workflow may act for a detached run until a new one is started from its rows.
"""

from datetime import timedelta

from latchwork import feedback
from latchwork.agents.strategies import approve_plan
from latchwork.machine.call import CallState, CallStatus, Effect
from latchwork.machine.run import Phase, RunState, RunStatus
from latchwork.machine.stops import FIXED_BY_A_DEPLOY, StopReason
from latchwork.store import definitions
from latchwork.store.db.database import Database, Queryable
from latchwork.store.rows import ApprovalStatus, CallRow, RunRow
from latchwork.store.runs import approvals, steering
from latchwork.store.transaction import RunTransaction, calls_of_turn, lock_run, run_transaction


async def detach(tx: RunTransaction, reason: StopReason, detail: str) -> None:
    """Detach and halt a run, cancel its pending approvals, and have its workflow ended.

    A run that was asked to stop is not halted, and goes on to stop. A run that is already halted
    and needs a person keeps its stop reason, unless the new reason is a restore.

    Args:
        tx: The run's transaction, which holds its lock.
        reason: The stop reason.
        detail: What the operator is told.
    """
    run = tx.run
    run.detached = True
    for approval in await tx.pending_approvals():
        call = await tx.call(approval.turn, approval.position)
        approvals.close(tx, approval, call, ApprovalStatus.CANCELLED)
        call.move(CallStatus.PROPOSED)  # The call will ask again when the run is resumed.
    awaits_a_person = run.status is RunStatus.HALTED and run.stop_reason not in FIXED_BY_A_DEPLOY
    if not run.cancel_reason and (reason is StopReason.RESTORED or not awaits_a_person):
        run.stop_reason, run.stop_detail = reason, detail
        tx.set_status(RunStatus.HALTED)
        tx.step("run", reason, detail, status=RunStatus.HALTED)
    tx.wake()


def replace_workflow(tx: RunTransaction) -> None:
    """Give a run a new workflow, built from its rows. A halted run gets it when it is resumed.

    This is for a workflow that is behind the rows. They are complete, so the run need not halt.

    Args:
        tx: The run's transaction, which holds its lock.
    """
    tx.run.detached = True
    tx.send("wake")


def halt_in_place(tx: RunTransaction, reason: StopReason) -> None:
    """Halt a waiting run and keep its approvals. Once resumed, a new workflow goes on waiting.

    Args:
        tx: The run's transaction.
        reason: Why it halts.
    """
    tx.run.stop_reason, tx.run.stop_detail = reason, reason.meaning
    tx.set_status(RunStatus.HALTED)
    tx.step("run", reason, reason.meaning, status=RunStatus.HALTED, while_waiting=True)
    replace_workflow(tx)


async def lose_workflow(tx: RunTransaction, what_happened: str) -> None:
    """Detach a run whose workflow is gone, and mark its started mutations as unknown.

    Its open children are detached too, since whoever ended the workflow meant to stop all of the
    run's work. If the run is being cancelled, they are left alone.

    Args:
        tx: The run's transaction, which holds its lock.
        what_happened: The start of the stop's detail, such as "Its workflow timed out".
    """
    run = tx.run
    if run.status.ended or run.detached:
        return
    for call in await tx.calls(run.turn):
        if call.status is CallStatus.STARTED and call.effect is not Effect.READ:
            unknown = feedback.outcome_unknown(call.tool, "the run lost its workflow")
            await tx.settle(call, CallStatus.UNKNOWN, unknown)
    detail = f"{what_happened}. Resume the run to go on from its record, or cancel it."
    await detach(tx, StopReason.WORKFLOW_LOST, detail)
    for child in () if run.cancel_reason else run.lent:
        child_tx = await lock_run(tx.connection, child)
        await lose_workflow(child_tx, f"Its parent, {run.id}, lost its workflow")
        await child_tx.flush()


def has_effects(run: RunRow, call: CallRow) -> bool:
    """Return whether a call can itself change something outside Latchwork.

    A read cannot, and nor can a call in a dry run, one that starts a child or a plan's approval.

    Args:
        run: The call's run.
        call: The call.
    """
    is_internal = call.child or call.tool == approve_plan.name
    return call.effect is not Effect.READ and not (run.dry_run or is_internal)


async def state_of(db: Queryable, run: RunRow) -> RunState:
    """Return the state machine's state with which a new workflow starts or continues a run.

    Args:
        db: The database.
        run: The run.
    """
    used, calls = {"steps": run.turn}, []
    if run.turn and not run.cancel_reason:
        calls = await calls_of_turn(db, run.id, run.turn)
        sql = "select tool, count(*) from calls where run = $1 and counted group by tool"
        counts = {f"tool:{tool}": count for tool, count in await db.fetch(sql, run.id)}
        used |= counts | {"tool_calls": sum(counts.values())}
    return RunState(
        run.counters(),
        used,
        phase=Phase.ACTING if calls else Phase.DECIDING,
        # These calls name no resources, so the rest of this turn starts strictly in order.
        calls=tuple(
            CallState(c.tool if c.signature else "", c.effect, c.status, counted=c.counted)
            for c in calls
        ),
        cancelling=run.cancel_reason is not None,
        resumes=run.resumes,
    )


async def abandon_overdue(database: Database) -> None:
    """Cancel the detached runs that have been halted for longer than their agent's `lifetime`.

    An attached run needs no such sweep, since its workflow has a timer for this.

    Args:
        database: The database.
    """
    halted = "from runs where status = 'halted' and detached"
    for (digest,) in await database.pool.fetch(f"select distinct definition {halted}"):
        lifetime = timedelta(seconds=(await definitions.get(database.pool, digest)).lifetime)
        overdue = f"select id {halted} and definition = $1 and clock() - status_since >= $2"
        for (run_id,) in await database.pool.fetch(overdue, digest, lifetime):
            async with run_transaction(database, run_id) as tx:
                if tx.run.status is RunStatus.HALTED:
                    detail = f"Nobody attended to the halted run for {lifetime}."
                    await steering.request_stop(tx, StopReason.ABANDONED, detail)
