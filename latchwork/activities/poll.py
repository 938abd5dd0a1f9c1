"""The activities for a run that waits or stops: `poll`, `withdraw` and `close`.

They run none of the application's code, so any worker can carry them out. What a poll concludes is
decided in `machine/poll.py`, and this module reads and writes the rows around that.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from latchwork import feedback
from latchwork.activities.call import delegation, waiting
from latchwork.activities.call.proposals import moved
from latchwork.activities.runtime import consistency
from latchwork.activities.runtime.attempt import NOTICEABLE_SECONDS, Attempt
from latchwork.activities.runtime.loaded_run import out_of_budget
from latchwork.machine.call import CallState, CallStatus, Effect
from latchwork.machine.commands import Close, Poll, Withdraw
from latchwork.machine.events import Closed, PollResult, Woken
from latchwork.machine.poll import PolledRows, conclude
from latchwork.machine.run import Halt, RunStatus
from latchwork.machine.stops import StopReason
from latchwork.machine.waits import Wait
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs import approvals, steering, waits
from latchwork.store.runs.snapshots import read_snapshot
from latchwork.store.transaction import RunTransaction, is_unknown_irreversible


async def poll(attempt: Attempt, command: Poll) -> PollResult:
    """Report what people and the clock have changed in a run, and park it if nothing has.

    This first applies whatever is due: approvals expire or send their reminders, ended children
    give their calls a result, timers and timeouts end, and blocked calls are freed.

    Args:
        attempt: This attempt at the activity.
        command: What the machine knew when it asked.
    """
    async with attempt.transaction() as tx:
        run = tx.run
        consistency.require(run, command)
        await approvals.expire_overdue(tx)
        await approvals.escalate_and_remind(tx)
        calls = [c for c in await tx.calls(command.turn) if c.position in command.positions]
        children = await _collect_children(tx, calls)
        # Claiming a callback locks its name, so every poll takes the names in the same order.
        for call in sorted(calls, key=lambda call: call.callback or ""):
            if attempt.is_live:
                await waiting.end_if_due(tx, call)
            await waiting.unblock_if_free(tx, call)
        rows = await _read_rows(tx, command, calls, children)
        if rows.status_age >= rows.lifetime and await _outlives_its_lifetime(attempt, tx):
            rows = replace(rows, status_age=0)
        found = conclude(command, rows)
        if found.abandoned:
            lifetime = timedelta(seconds=rows.lifetime)
            detail = f"Nobody attended to the {run.status} run for {lifetime}."
            await steering.request_stop(tx, StopReason.ABANDONED, detail)
        if command.halt and found.status is RunStatus.HALTED and run.status is not RunStatus.HALTED:
            await _record_halt(tx, command.halt)
        tx.set_status(found.status)
        if children:
            await tx.update_clock()
        return found.result


async def withdraw(attempt: Attempt, _: Withdraw) -> Woken:
    """Cancel a run whose workflow was cancelled in Temporal, as a cancel through the API would.

    Args:
        attempt: This attempt at the activity.
    """
    async with attempt.transaction() as tx:
        await steering.request_stop(tx, StopReason.CANCELLED, "Cancelled in Temporal.")
    return Woken()


async def close(attempt: Attempt, command: Close) -> Closed:
    """End a run that was asked to stop, after giving each of its open calls a result.

    If a child's call is still pending, the run only becomes `waiting`, and the workflow asks again.

    Args:
        attempt: This attempt at the activity.
        command: The command.
    """
    # The children were asked to stop with their parent, and the mutations that they have started
    # get their outcomes first.
    for child in (await read_snapshot(attempt.pool, attempt.run_id)).run.lent:
        if (await read_snapshot(attempt.pool, child)).run.status is RunStatus.RUNNING:
            await attempt.runtime.watch.until(child, lambda it: it.status is not RunStatus.RUNNING)
    async with attempt.transaction() as tx:
        run = tx.run
        if not run.status.ended:
            consistency.require(run, command)
            calls = await tx.calls(run.turn)
            children = (await delegation.children_of(tx.connection, calls)).values()
            if left := {child.status for child in children if not child.status.ended}:
                tx.set_status(RunStatus.RUNNING if RunStatus.RUNNING in left else RunStatus.WAITING)
                return Closed(run.status)
            tx.set_status(RunStatus.RUNNING)
            await _collect_children(tx, calls)
            for call in calls:
                await _answer_for_cancel(tx, call)
            assert run.cancel_reason, "Only a run that was asked to stop is closed."
            tx.end(StopReason(run.cancel_reason), run.stop_detail)
    attempt.runtime.transcripts.forget(run.id)
    return Closed(run.status)


async def _outlives_its_lifetime(attempt: Attempt, tx: RunTransaction) -> bool:
    """Return whether a run is not abandoned yet, since its child's wait will end by itself."""
    is_waiting = tx.run.status is RunStatus.WAITING
    return not attempt.is_live or (
        is_waiting and await waits.descendant_has_a_timer(tx.connection, tx.run.id)
    )


async def _read_rows(
    tx: RunTransaction, command: Poll, calls: list[CallRow], children: list[RunRow]
) -> PolledRows:
    run = tx.run
    starts_in = (run.start_at - tx.now).total_seconds() if run.start_at else 0
    return PolledRows(
        status=run.status,
        status_age=(tx.now - run.status_since).total_seconds(),
        lifetime=(await tx.definition()).lifetime,
        calls={c.position: CallState(c.tool, c.effect, c.status, moved(c).resource) for c in calls},
        cancelled=run.cancel_reason is not None,
        resumes=run.resumes,
        ceilings=run.counters(),
        has_message=run.awaits_reply,
        children=[child.status for child in children],
        deadlines=[(at - tx.now).total_seconds() for at in await _deadlines(tx, command, calls)],
        timers=[call.position for call in calls if call.wait is Wait.TIMER],
        starts_in=starts_in if starts_in > 0 else None,
    )


async def _deadlines(tx: RunTransaction, command: Poll, calls: list[CallRow]) -> list[datetime]:
    """Return the times at which the run must poll again, even if nobody wakes it."""
    times = [call.wake_at for call in calls if call.wake_at]
    # A granted approval expires too. That needs an alarm only while its call is held up, since the
    # call's start checks the time as well.
    if command.park and all(call.status is not CallStatus.CLEARED for call in calls):
        times += [approval.due_at for approval in await tx.open_approvals()]
    return times


async def _collect_children(tx: RunTransaction, calls: list[CallRow]) -> list[RunRow]:
    """Give each ended child run's result to its call, and return the children that are left."""
    children = await delegation.children_of(tx.connection, calls)
    for call in calls:
        if call.child in children:
            child = children[call.child]
            if child.status.ended and child.queued_seconds >= NOTICEABLE_SECONDS:
                tx.run.leave_queue(tx.now, child.queued_seconds)  # Its parent waited that long too.
            await delegation.collect(tx, call, child)
    return [child for child in children.values() if not child.status.ended]


async def _record_halt(tx: RunTransaction, halt: Halt) -> None:
    run = tx.run
    if explanation := await _explain(tx, halt):
        tx.step("guard", halt.reason, explanation, ceiling=halt.ceiling)
        run.stop_reason, run.stop_detail = halt.reason, explanation
    tx.step("run", run.stop_reason or halt.reason, run.stop_detail, status=RunStatus.HALTED)


async def _explain(tx: RunTransaction, halt: Halt) -> str | None:
    """Explain a halt that the machine has decided on, for the person who will resume the run.

    Any other halt gives None, since the activity that raised it has stored its explanation.
    """
    if halt.ceiling:
        limit = tx.run.ceilings.counters()[halt.ceiling]
        kind, _, tool = halt.ceiling.partition(":")
        counted = f"calls of {tool}" if tool else kind.replace("_", " ")
        return out_of_budget(
            "per_tool" if tool else kind, f"has used all its {counted} ({limit})"
        ).detail
    if halt.reason is StopReason.UNKNOWN_OUTCOME:
        calls = filter(is_unknown_irreversible, await tx.calls_in_doubt())
        named = ", ".join(f"{call.tool} (call {call.label})" for call in calls)
        return (
            f"It is not known whether {named} took effect. Find out, and resume with the outcome."
        )
    return None


async def _answer_for_cancel(tx: RunTransaction, call: CallRow) -> None:
    """Give a call of a stopped run a result, since the thread's next run needs one for each call.

    A mutation that has started stays `unknown`, so that a person can still settle it.
    """
    unknown = feedback.outcome_unknown(call.tool, "the run was stopped")
    call.fence = None  # No attempt that is still running owns the call any longer.
    if call.status is CallStatus.PENDING:  # No worker could run its `abort` hook.
        call.move(CallStatus.STARTED)
    if call.status is CallStatus.STARTED and call.effect is not Effect.READ:
        await tx.settle(call, CallStatus.UNKNOWN, unknown)
    if call.answered:
        return
    if call.status is CallStatus.UNKNOWN:
        tx.answer(call, unknown)
    else:
        await tx.settle(call, CallStatus.REFUSED, feedback.cancelled(call.tool), guard="cancelled")
