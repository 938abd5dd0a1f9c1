"""Reading what people and the clock have done to a run, and parking it if that is nothing."""

from datetime import timedelta

from latchwork import feedback
from latchwork.activities import agreement
from latchwork.activities.attempt import Attempt
from latchwork.activities.call import admission, delegation
from latchwork.activities.call.proposals import moved
from latchwork.activities.standing import out_of_budget
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.commands import Close, Look, Withdraw
from latchwork.machine.events import Closed, News, Woken
from latchwork.machine.run import Halt, RunStatus, StopReason
from latchwork.store import approvals, definitions, steering
from latchwork.store.glances import glance
from latchwork.store.ledger import Ledger, is_in_doubt
from latchwork.store.rows import CallRow, RunRow

# Whoever resolves a doubt wakes the blocked runs. This is for a wake that slips through.
BLOCKED_POLL = timedelta(minutes=5)


async def look(attempt: Attempt, command: Look) -> News:
    async with attempt.ledger() as ledger:
        run = ledger.run
        agreement.require(run, command)
        lifetime = timedelta(
            seconds=(await definitions.get(ledger.connection, run.definition)).lifetime
        )
        await approvals.expire_overdue(ledger)
        await approvals.remind(ledger)
        calls = [c for c in await ledger.calls(command.turn) if c.position in command.positions]
        children = await _collect_children(ledger, calls)
        changed = [call for call in calls if not await _still_waits(ledger, call)]
        if run.status is RunStatus.WAITING and changed:
            ledger.set_status(RunStatus.RUNNING)
        if run.status is not RunStatus.RUNNING and ledger.now - run.status_since >= lifetime:
            detail = f"Nobody attended to the {run.status} run for {lifetime}."
            await steering.request_stop(ledger, StopReason.ABANDONED, detail)

        eventful = changed or run.cancel_reason or run.resumes > command.resumes
        idle = command.park and not eventful and not run.status.ended
        asked = (
            idle and not command.halt and run.last_note > max(run.replied_through, run.read_through)
        )
        if parked := idle and not asked:
            await _park(ledger, command.halt, children)
        alarms = [each.remind_at or each.expires_at for each in await ledger.pending_approvals()]
        if parked and run.status is not RunStatus.RUNNING:
            alarms.append(run.status_since + lifetime)
        if children or any(call.status is CallStatus.BLOCKED for call in calls):
            alarms.append(ledger.now + BLOCKED_POLL)
        return News(
            calls=tuple(map(moved, changed)),
            cancelled=run.cancel_reason is not None,
            asked=asked,
            resumes=run.resumes,
            ceilings=run.counters(),
            parked=parked,
            alarm_in=max(0.05, (min(alarms) - ledger.now).total_seconds()) if alarms else None,
        )


async def withdraw(attempt: Attempt, _: Withdraw) -> Woken:
    """The workflow was cancelled in Temporal, which is as good as a cancel over REST."""
    async with attempt.ledger() as ledger:
        await steering.request_stop(ledger, StopReason.CANCELLED, "Cancelled in Temporal.")
    return Woken()


async def close(attempt: Attempt, command: Close) -> Closed:
    # Children were stopped with their parent, and their started mutations must settle too.
    for child in (await glance(attempt.pool, attempt.run_id)).run.lent:
        if not (await glance(attempt.pool, child)).run.status.ended:
            await attempt.runtime.watch.until(child, lambda pulse: pulse.status.ended)
    async with attempt.ledger() as ledger:
        run = ledger.run
        if not run.status.ended:
            agreement.require(run, command)
            await _collect_children(ledger, calls := await ledger.calls(run.turn))
            for call in calls:
                await _answer_anyway(ledger, call)
            cancelled = run.cancel_reason == StopReason.CANCELLED
            ledger.end(
                RunStatus.CANCELLED if cancelled else RunStatus.FAILED,
                run.cancel_reason,
                run.stop_detail,
            )
    attempt.runtime.transcripts.forget(run.id)
    return Closed(run.status)


async def _still_waits(ledger: Ledger, call: CallRow) -> bool:
    if call.status is CallStatus.BLOCKED:
        if await admission.is_still_blocked(ledger.connection, call):
            return True
        call.move(CallStatus.CLEARED)
    return call.status is CallStatus.AWAITING or is_in_doubt(call)


async def _collect_children(ledger: Ledger, calls: list[CallRow]) -> list[RunRow]:
    """Returns those that have not ended."""
    children = await delegation.children_of(ledger.connection, calls)
    for call in calls:
        if call.child in children:
            await delegation.collect(ledger, call, children[call.child])
    return [child for child in children.values() if not child.status.ended]


async def _park(ledger: Ledger, halt: Halt | None, children: list[RunRow]) -> None:
    run = ledger.run
    if halt is None:
        busy = any(child.status is RunStatus.RUNNING for child in children)
        ledger.set_status(RunStatus.RUNNING if busy else RunStatus.WAITING)
    elif run.status is not RunStatus.HALTED:
        if explanation := await _explain(ledger, halt):
            ledger.step("guard", halt.reason, explanation, ceiling=halt.ceiling)
            run.stop_reason, run.stop_detail = halt.reason, explanation
        ledger.set_status(RunStatus.HALTED)
        ledger.step("run", run.stop_reason or halt.reason, run.stop_detail, status=RunStatus.HALTED)


async def _explain(ledger: Ledger, halt: Halt) -> str | None:
    """For the halts that the machine decides. An activity explains its own."""
    if halt.ceiling:
        limit = ledger.run.ceilings.counters()[halt.ceiling]
        kind, _, tool = halt.ceiling.partition(":")
        counted = f"calls of {tool}" if tool else kind.replace("_", " ")
        return out_of_budget(
            "per_tool" if tool else kind, f"has used all its {counted} ({limit})"
        ).detail
    if halt.reason is StopReason.UNKNOWN_OUTCOME:
        calls = filter(is_in_doubt, await ledger.calls_in_doubt())
        named = ", ".join(f"{call.tool} (call {call.label})" for call in calls)
        return (
            f"It is not known whether {named} took effect. Find out, and resume with the outcome."
        )
    return None


async def _answer_anyway(ledger: Ledger, call: CallRow) -> None:
    """The next run on the thread needs a result for every call. A doubt stays open all the same."""
    unknown = feedback.outcome_unknown(call.tool, "the run was stopped")
    call.fence = None
    if call.status is CallStatus.STARTED and call.effect is not Effect.READ:
        await ledger.settle(call, CallStatus.UNKNOWN, unknown)
    if call.answered:
        return
    if call.status is CallStatus.UNKNOWN:
        ledger.answer(call, unknown)
    else:
        await ledger.settle(
            call, CallStatus.REFUSED, feedback.cancelled(call.tool), guard="cancelled"
        )
