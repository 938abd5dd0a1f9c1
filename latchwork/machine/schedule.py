"""The second half of a transition: given a state, issue the commands that may run now.

Four stages look at the state in order, and each appends its commands to one list. Open runs replay
these commands from their histories, so their order must not change.
"""

from dataclasses import replace

from latchwork.machine.call import CallStatus, WorkState, may_start_after
from latchwork.machine.commands import Check, Close, Command, Decide, Poll, Start
from latchwork.machine.run import Halt, Phase, RunState
from latchwork.machine.stops import StopReason

MAX_PARALLEL_CALLS = 8

_COMMAND_FOR: dict[CallStatus, type[Check | Start]] = {
    CallStatus.PROPOSED: Check,
    CallStatus.CLEARED: Start,
    CallStatus.STARTED: Start,
}


def schedule(run: RunState) -> tuple[RunState, list[Command]]:
    """Return the commands that are due, and the state that records them as in flight.

    Args:
        run: The state, with the latest event already applied.
    """
    commands: list[Command] = []
    for stage in (_move_calls, _decide, _close, _poll):
        if run.phase not in (Phase.CLOSING, Phase.ENDED):
            run = stage(run, commands)
    return run, commands


def current_halt(run: RunState) -> Halt | None:
    """Return why the run must halt, or None if it need not.

    A call in doubt takes precedence over any other reason. That halt is derived and not stored, so
    it ends as soon as the call has its outcome, even without a resume.

    Args:
        run: The state.
    """
    if not run.cancelling and any(call.in_doubt for call in run.calls):
        return Halt(StopReason.UNKNOWN_OUTCOME)
    return run.halt


def _move_calls(run: RunState, commands: list[Command]) -> RunState:
    """Check or start each call that may move. The first time, count it against the ceilings."""
    for position, call in enumerate(run.calls):
        if not _may_move(run, position):
            continue
        if not call.counted:
            counters = ("tool_calls", f"tool:{call.tool}")
            if ceiling := run.reached(*counters):
                return replace(run, halt=Halt(StopReason.BUDGET, ceiling))
            run = run.count(*counters)
        run = run.with_call(position, counted=True, occupation=WorkState.BUSY)
        commands.append(_COMMAND_FOR[call.status](run.turn, position))
    return run


def _may_move(run: RunState, position: int) -> bool:
    call = run.calls[position]
    if (
        call.occupation is not WorkState.IDLE
        or call.status not in _COMMAND_FOR
        or current_halt(run)
    ):
        return False
    if sum(other.occupation is WorkState.BUSY for other in run.calls) >= MAX_PARALLEL_CALLS:
        return False
    if call.status is CallStatus.STARTED:
        return True  # A started mutation must get its outcome, even in a cancelled run.
    if run.cancelling:
        return False
    return call.status is CallStatus.PROPOSED or may_start_after(call, run.calls[:position])


def _decide(run: RunState, commands: list[Command]) -> RunState:
    """Ask for the next turn, once every call of this one has settled."""
    if run.halt or run.cancelling or run.decider is not WorkState.IDLE:
        return run
    if run.delayed or not all(call.settled for call in run.calls):
        return run
    run = replace(run.enter(Phase.DECIDING), calls=())
    if ceiling := run.reached("steps"):
        return replace(run, halt=Halt(StopReason.BUDGET, ceiling))
    commands.append(Decide(run.turn + 1))
    return replace(run, decider=WorkState.BUSY)


def _close(run: RunState, commands: list[Command]) -> RunState:
    """End a cancelled run, once nothing is in flight and no call is pending."""
    if not run.cancelling or run.looking or _has_work_under_way(run) or _pending(run):
        return run
    commands.append(Close())
    return run.enter(Phase.CLOSING)


def _poll(run: RunState, commands: list[Command]) -> RunState:
    """Read the rows if the run was woken, or if it has run out of work and is not yet parked."""
    park = not _has_work_under_way(run)
    parked = run.phase in (Phase.WAITING, Phase.HALTED)
    if run.looking or not (run.woken or (park and not parked)):
        return run
    waiting = tuple(position for position, call in enumerate(run.calls) if call.waits_for_person)
    if run.cancelling and not (waiting := _pending(run)):
        return run
    halt = current_halt(run)
    commands.append(Poll(run.turn, waiting, run.resumes, park, halt, run.cancelling, run.delayed))
    return replace(run, looking=True, woken=False)


def _pending(run: RunState) -> tuple[int, ...]:
    """Return the positions of the pending calls, whose outcomes a cancelled run waits for.

    A cancelled run that has to halt cannot run their hooks, and so waits for none.
    """
    calls = () if run.halt else run.calls
    return tuple(at for at, call in enumerate(calls) if call.status is CallStatus.PENDING)


def _has_work_under_way(run: RunState) -> bool:
    """Return whether the run will move by itself.

    A sleep before a retry counts as work, unless the run is halting or being cancelled. A cancelled
    run waits only for the calls that have started.
    """
    occupations = {run.decider, *(call.occupation for call in run.calls)}
    if WorkState.BUSY in occupations:
        return True
    if current_halt(run):
        return False
    if run.cancelling:
        return any(call.status is CallStatus.STARTED for call in run.calls)
    return WorkState.SLEEPING in occupations
