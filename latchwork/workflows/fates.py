"""Asking Temporal what became of one run's workflow, and bringing the rows into line."""

from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.service import RPCError, RPCStatusCode

from latchwork.store import detaching, outbox, restores
from latchwork.store.database import Database
from latchwork.store.ledger import open_ledger

RPC_TIMEOUT = timedelta(seconds=5)

_LOSSES = {
    None: "is not in Temporal",
    Status.TERMINATED: "was terminated in Temporal",
    Status.TIMED_OUT: "timed out",
    Status.FAILED: "failed",
    Status.CANCELED: "was cancelled in Temporal",
}


async def inspect(
    temporal: Client,
    database: Database,
    run_id: str,
    *,
    closed: str | None = None,
    restarted: bool = False,
) -> None:
    """`closed` names an execution of it that was cut short. Once Postgres has `restarted`, a
    workflow that is gone may have finished long after a snapshot, or be in another Temporal."""
    # Under the lock, so that the run can neither end nor be given a new workflow meanwhile.
    async with open_ledger(database, run_id) as ledger:
        run = ledger.run
        if run.status.ended or run.detached or await outbox.is_starting(ledger.connection, run_id):
            return
        latest = await _describe(temporal, run_id)
        status = latest.status if latest else None
        loss = None if restarted and not latest else _LOSSES.get(status)
        # A reset terminates an execution, and goes on in another of the same chain.
        if latest and not loss and closed and (cut := await _describe(temporal, run_id, closed)):
            same_chain = cut.raw_info.first_run_id == latest.raw_info.first_run_id
            loss = "was reset in Temporal" if same_chain else None
        if loss:
            await detaching.lose_workflow(ledger, f"Its workflow {loss}")
    if loss and run.parent:
        async with open_ledger(database, run.parent) as above:
            above.wake()
    elif not loss and not latest:
        await restores.declare(database, f"Postgres restarted, and Temporal does not know {run_id}")
    elif not loss and status is Status.COMPLETED:  # A workflow finishes only after its row does.
        await restores.declare(database, f"Temporal has seen {run_id} to its end")


async def terminate(temporal: Client, run_id: str, reason: str) -> None:
    try:
        await temporal.get_workflow_handle(run_id).terminate(reason=reason, rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise


async def _describe(
    temporal: Client, run_id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    handle = temporal.get_workflow_handle(run_id, run_id=execution)
    try:
        return await handle.describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return None
