"""Cancelling and resuming a run."""

from collections.abc import Mapping

from pydantic import BaseModel, Field, JsonValue

from latchwork import feedback
from latchwork.agents.budget import Budget
from latchwork.machine.call import CallStatus
from latchwork.machine.run import RunStatus, StopReason
from latchwork.store import approvals, definitions, locks, queries
from latchwork.store.database import Database
from latchwork.store.errors import Conflict, Forbidden, Invalid
from latchwork.store.ledger import Ledger, Result, is_in_doubt, lock, open_ledger
from latchwork.store.principals import Principal
from latchwork.store.rows import ApprovalStatus
from latchwork.store.starting import changed_budget
from latchwork.text import as_text


class Outcome(BaseModel, extra="forbid"):
    """A person's word on a call whose outcome is unknown."""

    happened: bool
    result: JsonValue = Field(None, description="What the tool would have returned.")


async def cancel(database: Database, principal: Principal, run_id: str) -> None:
    await require_control(database, principal, run_id, "Cancelling")
    async with open_ledger(database, run_id) as ledger:
        if ledger.run.status in (RunStatus.SUCCEEDED, RunStatus.FAILED):
            raise Conflict(f"{run_id} has already {ledger.run.status}.")
        said = f"Cancelled by {principal.name}."
        await request_stop(ledger, StopReason.CANCELLED, said, by=principal.name)


async def request_stop(
    ledger: Ledger, reason: StopReason, detail: str, *, by: str | None = None
) -> None:
    """Nothing starts from here on. The workflow ends the run once started mutations settle."""
    run = ledger.run
    if run.status.ended:
        return
    if run.cancel_reason:
        ledger.wake()  # Its workflow may have been terminated since.
        return
    run.cancel_reason, run.stop_reason, run.stop_detail = reason, reason, detail
    ledger.step("run", reason, detail, status="stopping", by=by)
    for approval in await ledger.pending_approvals():
        call = await ledger.call(approval.turn, approval.position)
        approvals.close(ledger, approval, call, ApprovalStatus.CANCELLED)
    ledger.set_status(RunStatus.RUNNING)
    ledger.wake()
    for child in run.lent:
        below = await lock(ledger.connection, child)
        await request_stop(
            below, StopReason.CANCELLED, f"Its parent, {run.id}, was stopped.", by=by
        )
        await below.flush()


async def resume(
    database: Database,
    principal: Principal,
    run_id: str,
    budget: Budget | None,
    outcomes: Mapping[str, Outcome],
) -> list[str]:
    """Resume a halted run, or only record outcomes on any other. Returns the runs to wake."""
    await require_control(database, principal, run_id, "Resuming")
    async with open_ledger(database, run_id) as ledger:
        halted = ledger.run.status is RunStatus.HALTED
        if not halted and (budget or not outcomes):
            raise Conflict(f"{run_id} is {ledger.run.status}. Only a halted run can be resumed.")
        await _resolve(ledger, principal, outcomes)
        if halted:
            await _release(ledger, principal, budget)
        ledger.wake()
    return [run_id, *(await locks.wake_blocked(database) if outcomes else ())]


async def _resolve(ledger: Ledger, principal: Principal, outcomes: Mapping[str, Outcome]) -> None:
    unknown = {call.label: call for call in await ledger.calls_in_doubt()}
    for label, outcome in outcomes.items():
        if label not in unknown:
            raise Invalid(
                f"Call {label!r} is not in doubt. Those that are: {', '.join(unknown) or 'none'}."
            )
        call = unknown[label]
        if outcome.happened:
            given = call.late_result if outcome.result is None else as_text(outcome.result)
            result = Result(given or feedback.happened(call.tool))
            await ledger.settle(call, CallStatus.SUCCEEDED, result, resolved_by=principal.name)
        else:
            text = feedback.did_not_happen(call.tool, "a person")
            await ledger.settle(call, CallStatus.FAILED, text, resolved_by=principal.name)
    if left := [f"{label} ({call.tool})" for label, call in unknown.items() if is_in_doubt(call)]:
        raise Invalid(f"Say in `outcomes` whether each of these calls happened: {', '.join(left)}.")


async def _release(ledger: Ledger, principal: Principal, budget: Budget | None) -> None:
    run = ledger.run
    definition = await definitions.get(ledger.connection, run.definition)
    if run.parent and budget and run.ceilings.changed(budget).raised_above(run.ceilings):
        principal.require("budget", "Raising a child's ceiling above its share of its parent's")
    run.budget = changed_budget(principal, definition, run.ceilings, budget)
    run.resumes += 1
    run.model_failures, run.progress_turn, run.model_versions = 0, run.turn, {}
    run.stop_reason = run.stop_detail = None
    ledger.set_status(RunStatus.RUNNING)
    changes = budget and budget.model_dump(exclude_unset=True)
    said = f"Resumed by {principal.name}."
    ledger.step("run", "resume", said, status="running", budget=changes, by=principal.name)


async def require_control(
    database: Database, principal: Principal, run_id: str, doing: str
) -> None:
    run = await queries.run_row(database.pool, principal, run_id)
    if run.principal != principal.name and not principal.can("admin"):
        raise Forbidden(f"{doing} a run is for the principal who started it, or an admin.")
    principal.require("run", f"{doing} a run")
    run.require_content()
