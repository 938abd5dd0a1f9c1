"""The machine's transition function.

A transition has two halves. A handler in this file applies the event to the state, and sets any
timers that the event asks for. Then `schedule.py` issues the work that the new state allows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from latchwork.machine.call import CallStatus, WorkState
from latchwork.machine.commands import Command, ReplyWhileWaiting, SetAlarm, Sleep
from latchwork.machine.events import (
    Began,
    CallMoved,
    Closed,
    Decided,
    MachineEvent,
    PollResult,
    Slept,
    Woken,
)
from latchwork.machine.run import Halt, Phase, RunState
from latchwork.machine.schedule import current_halt, schedule
from latchwork.machine.stops import StopReason

Transition = tuple[RunState, list[Command]]


def advance(run: RunState, event: MachineEvent) -> Transition:
    """Apply one event to a run.

    Args:
        run: The state before the event.
        event: What has happened.

    Returns:
        The new state, and the commands to carry out, in order. A run that is closing or has ended
        ignores every event except `Closed`.
    """
    if run.phase in (Phase.CLOSING, Phase.ENDED) and not isinstance(event, Closed):
        return run, []
    run, timers = _HANDLERS[type(event)](run, event)
    run, work = schedule(run)
    return run, timers + work


def _began(run: RunState, _: Began) -> Transition:
    calls = tuple(replace(call, occupation=WorkState.IDLE) for call in run.calls)
    # The alarm does not survive continue-as-new, so a run that needs one polls to set it again.
    woken = run.woken or run.looking or any(call.waits_for_person for call in calls)
    woken = woken or run.phase is Phase.HALTED or run.delayed
    return replace(run, calls=calls, decider=WorkState.IDLE, looking=False, woken=woken), []


def _decided(run: RunState, event: Decided) -> Transition:
    run = replace(run, decider=WorkState.IDLE)
    if event.ending:
        return replace(run, ending=event.ending).enter(Phase.ENDED), []
    if event.calls is not None:
        return replace(run.count("steps"), calls=event.calls).enter(Phase.ACTING), []
    if event.retry_in is not None:
        return replace(run, decider=WorkState.SLEEPING), [Sleep(event.retry_in, None)]
    if event.delayed:
        return replace(run, delayed=True), []
    return _note_stop(run, event.stop), []


def _call_moved(run: RunState, event: CallMoved) -> Transition:
    run = _update_call(run, event)
    # A cancelled run ignores a call's halt, so that its started calls can still settle. The
    # exception is a halt that comes from a started call itself, which cannot be recovered for now.
    if not run.cancelling or event.status is CallStatus.STARTED:
        run = _note_stop(run, event.stop)
    if run.calls[event.position].waits_for_person:
        # Poll at once. The person's signal may have come before this event, and the poll also sets
        # the alarm for the approval's expiry.
        return replace(run, woken=True), []
    if event.retry_in is not None:
        asleep = run.with_call(event.position, occupation=WorkState.SLEEPING)
        return asleep, [Sleep(event.retry_in, event.position)]
    return run, []


def _slept(run: RunState, event: Slept) -> Transition:
    if event.position is None:
        return replace(run, decider=WorkState.IDLE), []
    return run.with_call(event.position, occupation=WorkState.IDLE), []


def _woken(run: RunState, _: Woken) -> Transition:
    return replace(run, woken=True), []


def _polled(run: RunState, result: PollResult) -> Transition:
    run = replace(run, looking=False)
    alarm: list[Command] = [SetAlarm(result.alarm_in)]
    # A call that has moved may be a child run's, whose usage lowers its parent's ceilings.
    if result.calls and result.ceilings:
        run = replace(run, ceilings=result.ceilings)
    if result.parked:
        return run.enter(Phase.HALTED if current_halt(run) else Phase.WAITING), alarm
    run = replace(run, delayed=False)  # If it is still too early, `Decide` says so again.
    for call in result.calls:
        run = _update_call(run, call)
    if result.resumes > run.resumes:
        run = replace(run, resumes=result.resumes, ceilings=result.ceilings, halt=None)
    if result.cancelled:
        run = _note_stop(run, StopReason.CANCELLED)
    if run.phase in (Phase.WAITING, Phase.HALTED):
        run = run.enter(Phase.ACTING)
    if result.asked:
        return replace(run, decider=WorkState.BUSY), [*alarm, ReplyWhileWaiting()]
    return run, alarm


def _closed(run: RunState, event: Closed) -> Transition:
    return replace(run, ending=event.ending).enter(Phase.ENDED), []


def _update_call(run: RunState, call: CallMoved) -> RunState:
    return run.with_call(
        call.position, status=call.status, resource=call.resource, occupation=WorkState.IDLE
    )


def _note_stop(run: RunState, reason: StopReason | None) -> RunState:
    """Record a cancel, which clears any halt, or a halt, of which the first one is kept."""
    if reason is StopReason.CANCELLED:
        return run if run.cancelling else replace(run, cancelling=True, halt=None)
    return replace(run, halt=run.halt or Halt(reason)) if reason else run


_HANDLERS: dict[type[MachineEvent], Callable[[RunState, Any], Transition]] = {
    Began: _began,
    Decided: _decided,
    CallMoved: _call_moved,
    Slept: _slept,
    Woken: _woken,
    PollResult: _polled,
    Closed: _closed,
}
