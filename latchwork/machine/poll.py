"""What a poll concludes from a run's rows.

The activity in `activities/poll.py` reads the rows, calls `conclude` and writes what it says. The
decisions are kept pure so that `tests/machine`, which explores every state of the machine, checks
them too. Times are in seconds from now.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from latchwork.machine.call import CallState, CallStatus
from latchwork.machine.commands import Poll
from latchwork.machine.events import CallMoved, PollResult
from latchwork.machine.run import RunStatus

POLL_SECONDS = 300.0
"""How often a run with a blocked call or an open child polls, in case its signal was lost."""
SOONEST_ALARM = 0.05
"""The shortest alarm, which a deadline that has already passed gets."""


@dataclass(frozen=True)
class PolledRows:
    """A run's rows, once overdue approvals have expired and ended children have been collected.

    Attributes:
        status: The run's status.
        status_age: How long the run has had that status.
        lifetime: How long it may stay waiting or halted.
        calls: The calls that the poll asks about, by position.
        cancelled: Whether the run has been asked to stop.
        resumes: How often it has been resumed.
        ceilings: Its current ceilings.
        has_message: Whether a person has written and has had no reply.
        children: The status of each child run that has not ended.
        deadlines: When time alone will change a row, as when an approval expires.
        timers: The positions of the blocked calls that wait only for one of those deadlines.
        starts_in: The time until the run's `start_at`, if that is still to come.
    """

    status: RunStatus
    status_age: float
    lifetime: float
    calls: Mapping[int, CallState]
    cancelled: bool
    resumes: int
    ceilings: dict[str, int]
    has_message: bool
    children: Sequence[RunStatus] = ()
    deadlines: Sequence[float] = ()
    timers: Collection[int] = ()
    starts_in: float | None = None


@dataclass(frozen=True)
class Conclusion:
    """What to tell the machine, and what to write."""

    result: PollResult
    status: RunStatus
    """The status to store on the run's row."""
    abandoned: bool
    """Whether the run has waited or been halted for its whole lifetime, and is to be stopped."""


def conclude(command: Poll, rows: PolledRows) -> Conclusion:
    """Work out what has changed, and park the run if nothing has and nothing else is under way.

    Args:
        command: What the machine knew when it asked.
        rows: What the rows say now.
    """
    changed = tuple(
        CallMoved(position, call.status, call.resource)
        for position, call in rows.calls.items()
        if not call.waits_for_person
    )
    goes_on = bool(changed) or (command.delayed and rows.starts_in is None)
    status = RunStatus.RUNNING if goes_on and rows.status is RunStatus.WAITING else rows.status
    abandoned = _is_waiting_or_halted(status) and rows.status_age >= rows.lifetime
    cancelled = (rows.cancelled and not command.cancelling) or abandoned
    has_changes = goes_on or cancelled or rows.resumes > command.resumes
    idle = command.park and not has_changes and not status.ended
    may_reply = not (command.halt or command.cancelling or command.delayed)
    asked = idle and rows.has_message and may_reply
    parked = idle and not asked
    if parked:
        status = _parked_status(command, rows)
    elif abandoned:
        status = RunStatus.RUNNING
    result = PollResult(
        calls=changed,
        cancelled=cancelled,
        asked=asked,
        resumes=rows.resumes,
        ceilings=rows.ceilings,
        parked=parked,
        alarm_in=_next_alarm(rows, status, parked),
    )
    return Conclusion(result, status, abandoned)


def _is_waiting_or_halted(status: RunStatus) -> bool:
    return status in (RunStatus.WAITING, RunStatus.HALTED)


def _parked_status(command: Poll, rows: PolledRows) -> RunStatus:
    """Return a parked run's status. A parent counts as running while one of its children does."""
    if command.halt:
        return RunStatus.HALTED
    return RunStatus.RUNNING if RunStatus.RUNNING in rows.children else RunStatus.WAITING


def _next_alarm(rows: PolledRows, status: RunStatus, parked: bool) -> float | None:
    """Return the time until the first deadline, the end of the lifetime or a fallback poll."""
    alarms = list(rows.deadlines)
    if parked and _is_waiting_or_halted(status):
        alarms.append(rows.lifetime - (rows.status_age if status is rows.status else 0))
    if rows.starts_in is not None:
        alarms.append(rows.starts_in)
    blocked = {at for at, call in rows.calls.items() if call.status is CallStatus.BLOCKED}
    if rows.children or blocked.difference(rows.timers):
        alarms.append(POLL_SECONDS)
    return max(SOONEST_ALARM, min(alarms)) if alarms else None
