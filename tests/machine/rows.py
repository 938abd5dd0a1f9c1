"""The world spelt out: rows that activities, people and the clock move, and signals that lag.

An activity's effect and its answer are separate moves, and so are a person's act and its signal.
The activities here obey any command, so only the machine can keep a promise.
"""

from typing import NamedTuple

from latchwork.machine.call import CallStatus
from latchwork.machine.commands import Check, Close, Start
from latchwork.machine.events import Began, CallMoved, Closed, Decided, News, Slept, Woken
from latchwork.machine.run import RunStatus
from tests.machine import answers
from tests.machine.answers import CANCEL, HALT, SOON, TAKES_UP, onward
from tests.machine.referee import APPROVED, PARKED, RESULT, WAKES, has_result, require
from tests.machine.symmetry import key_of
from tests.machine.walk import begin, step

_LOOK_FINDS = {CallStatus.AWAITING: CallStatus.REFUSED, CallStatus.BLOCKED: CallStatus.CLEARED}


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
    news: News | None = None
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
        for source in (_workflow, _activities, _people, _look):
            for move in source(referee, rows, self.scope):
                assert move.event in (None, *possible), f"answers.py lacks {move.event}"
                yield move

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
        news = rows.news and (
            rows.news.calls,
            rows.news.cancelled,
            rows.news.parked,
            rows.news.asked,
        )
        resumed = rows.news and rows.news.resumes > referee.resumes
        return key_of(run, referee), referee.calls, rows._replace(news=news), resumed

    def can_be_counted_on(self, state, move):
        return move.name not in ("cancel", "continue as new")


def _require_nothing_unread(referee, rows):
    """Only a person or the alarm can rouse this run, so it must know all that the rows say."""
    unread = any(r.status is not c.status for r, c in zip(rows.calls, referee.calls, strict=True))
    require(not (unread or rows.cancelled or rows.resumed) and rows.alarm, WAKES)
    require(rows.shown is not RunStatus.RUNNING, PARKED)


def _workflow(referee, rows, scope):
    if rows.signal:
        yield Move("signal", rows._replace(signal=False), Woken())
        yield Move("one of several signals", rows, Woken())
    if rows.alarm:
        yield Move("alarm", rows._replace(alarm=False), Woken())
    for event in answers.events(referee, scope):
        match event:
            case Began() if not rows.news and not any(row.taken for row in rows.calls):
                yield Move("continue as new", rows._replace(alarm=False), event)
            case Decided(calls=calls, stop=stop) if rows.cancelled or stop is not CANCEL:
                fresh = tuple(Row(call.status) for call in calls) if calls else rows.calls
                yield Move("model", rows._replace(calls=fresh, message=False), event)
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
    for position in doubts:
        resumed = resumed.put(position, status=CallStatus.SUCCEEDED)
    if halted or doubts:
        yield Move("resume", resumed)
    for position, row in enumerate(rows.calls):
        if row.status is CallStatus.AWAITING and not rows.cancelled:
            for target in onward(row.status, referee.calls[position].effect, scope):
                decided = woken.put(position, status=target)
                yield Move("decision", decided._replace(shown=rows.shown) if halted else decided)


def _look(referee, rows, scope):
    if news := rows.news:
        resumed = rows.resumed and news.resumes == referee.resumes
        yield Move("news", rows._replace(news=None, alarm=True, resumed=resumed), news)
    elif look := referee.look:
        yield _read(referee, look, rows)
        # An expiry, and a block that is lifted, send no signal: a look comes upon them.
        for position, row in enumerate(rows.calls):
            if row.status is CallStatus.AWAITING or (
                row.status is CallStatus.BLOCKED and position in look.positions
            ):
                yield _read(referee, look, rows.put(position, status=_LOOK_FINDS[row.status]))


def _read(referee, look, rows):
    changed = tuple(
        CallMoved(position, rows.calls[position].status, referee.calls[position].resource)
        for position in look.positions
        if rows.calls[position].status is not referee.calls[position].status
    )
    idle = look.park and not (changed or rows.cancelled or rows.resumed)
    asked = idle and rows.message and not look.halt
    if parked := idle and not asked:
        rows = rows._replace(shown=RunStatus.HALTED if look.halt else RunStatus.WAITING)
    elif changed and rows.shown is RunStatus.WAITING:
        rows = rows._replace(shown=RunStatus.RUNNING)
    news = News(
        calls=changed,
        cancelled=rows.cancelled,
        asked=asked,
        resumes=referee.resumes + rows.resumed,
        ceilings={} if rows.resumed else referee.ceilings,
        parked=parked,
        alarm_in=SOON,
    )
    return Move("look", rows._replace(news=news))
