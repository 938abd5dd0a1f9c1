"""The world spelt out: rows that activities, people and the clock move, and signals that lag.

An activity's effect and its answer are separate moves, and so are a person's act and its signal.
The activities here obey any command, so only the machine can keep a promise. A poll is the
exception: what it concludes from the rows is the real code, in latchwork/machine/poll.py.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from latchwork.machine.call import CallState, CallStatus
from latchwork.machine.commands import Check, Close, Start
from latchwork.machine.events import Began, CallMoved, Closed, Decided, PollResult, Slept, Woken
from latchwork.machine.poll import POLL_SECONDS, PolledRows, conclude
from latchwork.machine.run import RunStatus
from tests.machine import answers
from tests.machine.answers import CANCEL, HALT, SOON, TAKES_UP, onward
from tests.machine.referee import APPROVED, PARKED, RESULT, STOPPED, WAKES, has_result, require
from tests.machine.symmetry import key_of
from tests.machine.walk import begin, step

EXPIRY, LIFETIME = 2 * POLL_SECONDS, 3 * POLL_SECONDS
# For each status that can end with no signal, this is the latest that the alarm may ring.
_ALARM_WITHIN = {
    CallStatus.AWAITING: EXPIRY,
    CallStatus.PENDING: EXPIRY,
    CallStatus.BLOCKED: POLL_SECONDS,
}
_POLL_FINDS = {
    CallStatus.AWAITING: CallStatus.REFUSED,
    CallStatus.PENDING: CallStatus.STARTED,
    CallStatus.BLOCKED: CallStatus.CLEARED,
}


class Row(NamedTuple):
    status: CallStatus
    taken: bool = False
    """The command in flight has had an effect."""
    report: CallMoved | None = None


class Rows(NamedTuple):
    calls: tuple[Row, ...] = ()
    shown: RunStatus = RunStatus.RUNNING
    cancelled: bool = False
    resumed: bool = False
    """Since the last resume that the machine heard of."""
    message: bool = False
    too_early: bool = False
    """The run's `start_at` is still to come."""
    result: PollResult | None = None
    signal: bool = False
    alarm: bool = False

    def put(self, position, **changes):
        row = self.calls[position]._replace(**changes)
        return self._replace(calls=(*self.calls[:position], row, *self.calls[position + 1 :]))


class Move(NamedTuple):
    name: str
    rows: Rows
    event: object = None

    def __str__(self):
        return f"{self.name} {self.event or [row.status.value for row in self.rows.calls]}"


class WithRows:
    def __init__(self, scope):
        self.scope = scope

    def starts(self):
        return ((*begin(ceilings), Rows()) for ceilings in self.scope.ceilings)

    def moves(self, state):
        _, referee, rows = state
        if referee.ended:
            return
        possible = list(answers.events(referee, self.scope))
        for source in (_workflow, _activities, _people, _poll):
            for move in source(referee, rows, self.scope):
                yield move
                # This comes second, so that a broken promise is reported as such. The machine only
                # passes an alarm's time on, so answers.py has one time for all.
                event = replace(move.event, alarm_in=SOON) if move.name == "result" else move.event
                assert event in (None, *possible), f"answers.py lacks {event}"

    def take(self, state, move):
        run, referee = step(*state[:2], move.event) if move.event else state[:2]
        if referee.at_rest and not (referee.ended or move.rows.signal):
            _require_nothing_unread(referee, move.rows)
        if not referee.calls and move.rows.calls:
            results = zip(state[2].calls, state[1].calls, strict=True)
            require(all(has_result(row.status, call.effect) for row, call in results), RESULT)
            return run, referee, move.rows._replace(calls=())
        return run, referee, move.rows

    def key(self, state):
        run, referee, rows = state
        if referee.ended or referee.pending is Close:
            return key_of(run, referee)
        result = rows.result and (
            rows.result.calls,
            rows.result.cancelled,
            rows.result.parked,
            rows.result.asked,
            rows.result.alarm_in is None,
        )
        resumed = rows.result and rows.result.resumes > referee.resumes
        return key_of(run, referee), referee.calls, rows._replace(result=result), resumed

    def can_be_counted_on(self, state, move):
        return move.name not in ("cancel", "lifetime ends", "continue as new")


def _require_nothing_unread(referee, rows):
    """Only a person or the alarm can rouse this run, so it must know all that the rows say."""
    unread = any(r.status is not c.status for r, c in zip(rows.calls, referee.calls, strict=True))
    if referee.cancelled:
        unread = any(r.status is CallStatus.STARTED for r in rows.calls)
    unread |= rows.cancelled != referee.cancelled or rows.too_early != referee.delayed
    require(not (unread or (rows.resumed and not rows.cancelled)) and rows.alarm, WAKES)
    require(rows.shown is not RunStatus.RUNNING, PARKED)


def _workflow(referee, rows, scope):
    if rows.signal:
        yield Move("signal", rows._replace(signal=False), Woken())
        yield Move("one of several signals", rows, Woken())
    if rows.alarm:
        yield Move("alarm", rows._replace(alarm=False), Woken())
    for event in answers.events(referee, scope):
        match event:
            case Began() if not rows.result and not any(row.taken for row in rows.calls):
                yield Move("continue as new", rows._replace(alarm=False), event)
            case Decided(calls=calls, stop=stop) if rows.cancelled or stop is not CANCEL:
                fresh = tuple(Row(call.status) for call in calls) if calls else rows.calls
                yield Move(
                    "model",
                    rows._replace(calls=fresh, message=False, too_early=event.delayed),
                    event,
                )
            case Slept() | Closed():
                yield Move("answer", rows, event)


def _activities(referee, rows, scope):
    for position, (call, row) in enumerate(zip(referee.calls, rows.calls, strict=True)):
        if row.report:
            yield Move("report", rows.put(position, taken=False, report=None), row.report)
        elif call.pending in (Check, Start):
            # No one may have withdrawn the approval behind the machine's back.
            require(row.taken or row.status in TAKES_UP[call.pending], APPROVED)
            yield from _attempt(position, call, rows, scope)


def _attempt(position, call, rows, scope):
    """An attempt may crash after any effect, and the next takes up the row as it then stands."""
    status = rows.calls[position].status
    if status in TAKES_UP[call.pending]:
        endings = [{"retry_in": SOON}, {"stop": HALT}] + [{"stop": CANCEL}] * rows.cancelled
        for target in onward(status, call.effect, scope):
            yield Move("effect", rows.put(position, status=target, taken=True))
    else:
        endings = [{}] + [{"stop": HALT}] * scope.late_faults
    for ending in endings:
        report = CallMoved(position, status, call.resource, **ending)
        yield Move("finish", rows.put(position, taken=True, report=report))


def _people(referee, rows, scope):
    halted = rows.shown is RunStatus.HALTED
    woken = rows._replace(signal=True, shown=RunStatus.RUNNING)
    resumed = woken._replace(resumed=True) if halted else woken
    doubts = [
        position
        for position, (call, row) in enumerate(zip(referee.calls, rows.calls, strict=True))
        if row.status is CallStatus.UNKNOWN and not has_result(row.status, call.effect)
    ]
    if not rows.cancelled:
        yield Move("cancel", woken._replace(cancelled=True))
    if scope.messages and rows.shown is RunStatus.WAITING:
        yield Move("message", woken._replace(message=True))
    if rows.too_early:
        yield Move("start early", woken._replace(too_early=False))
    for position in doubts:
        resumed = resumed.put(position, status=CallStatus.SUCCEEDED)
    if halted or doubts:
        yield Move("resume", resumed)
    for position, row in enumerate(rows.calls):
        # A callback, or a person who ends the wait early, moves a call like a decision.
        is_timer = scope.delays and row.status is CallStatus.BLOCKED
        is_open = (is_timer or row.status is CallStatus.AWAITING) and not rows.cancelled
        if is_open or row.status is CallStatus.PENDING:
            for target in onward(row.status, referee.calls[position].effect, scope):
                decided = woken.put(position, status=target)
                yield Move("decision", decided._replace(shown=rows.shown) if halted else decided)


def _poll(referee, rows, scope):
    if result := rows.result:
        resumed = rows.resumed and result.resumes == referee.resumes
        alarm = result.alarm_in is not None
        yield Move("result", rows._replace(result=None, alarm=alarm, resumed=resumed), result)
    elif poll := referee.poll:
        read = partial(_read, referee, poll, are_timers=scope.delays)
        yield read(rows)
        # An expiry, a timer, a kept callback, a timeout, an abort, a block that is lifted and the
        # end of a run's lifetime send no signal. A poll comes upon them.
        if rows.too_early and poll.delayed:
            yield read(rows._replace(too_early=False))
        for position, row in enumerate(rows.calls):
            if row.status is CallStatus.AWAITING or (
                row.status in _POLL_FINDS and position in poll.positions
            ):
                yield read(rows.put(position, status=_POLL_FINDS[row.status]))
        if rows.shown is not RunStatus.RUNNING:
            yield read(rows, age=LIFETIME)


def _read(referee, poll, rows, age=0, *, are_timers):
    """Put these rows to the code that the activity calls, and write what it concludes."""
    calls = {
        position: CallState(told.tool, told.effect, rows.calls[position].status, told.resource)
        for position, told in enumerate(referee.calls)
        if position in poll.positions
    }
    timers = [at for at, call in calls.items() if are_timers and call.status is CallStatus.BLOCKED]
    timed = [row for row in rows.calls if row.status in (CallStatus.AWAITING, CallStatus.PENDING)]
    snapshot = PolledRows(
        status=rows.shown,
        status_age=age,
        lifetime=LIFETIME,
        calls=calls,
        cancelled=rows.cancelled,
        resumes=referee.resumes + rows.resumed,
        ceilings={} if rows.resumed else referee.ceilings,
        has_message=rows.message,
        deadlines=[EXPIRY for _ in (*timed, *timers)],
        timers=timers,
        starts_in=EXPIRY if rows.too_early else None,
    )
    found = conclude(poll, snapshot)
    after = rows._replace(
        result=found.result, shown=found.status, cancelled=rows.cancelled or found.abandoned
    )
    _require_a_sound_poll(poll, calls, after, age, timers)
    return Move("lifetime ends" if age else "poll", after)


def _require_a_sound_poll(poll, calls, rows, age, timers):
    """These are the promises about what people see and about the clock, which no event shows."""
    result = rows.result
    if result.parked:
        require(not (result.calls or rows.resumed) and rows.cancelled == poll.cancelling, WAKES)
        require(rows.too_early or not poll.delayed, WAKES)
        require(poll.park and age < LIFETIME, PARKED)
        require(rows.shown is (RunStatus.HALTED if poll.halt else RunStatus.WAITING), PARKED)
        require(poll.halt or poll.cancelling or poll.delayed or not rows.message, WAKES)
    require(not (result.calls and rows.shown is RunStatus.WAITING), PARKED)
    require(not (result.asked and poll.halt), STOPPED)
    require(not rows.too_early or (result.alarm_in and result.alarm_in <= EXPIRY), WAKES)
    for position, call in calls.items():
        if position in timers:  # A sleeping run must not be woken before its time, either.
            require(result.alarm_in == EXPIRY or age, WAKES)
        elif call.status in _ALARM_WITHIN:
            require(result.alarm_in and result.alarm_in <= _ALARM_WITHIN[call.status], WAKES)
