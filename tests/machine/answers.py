"""Every event that can reach the machine next, given only the commands that it has in flight.

What happened in the rows is chosen when the machine hears of it, which folds all the orders of
effects, decisions and signals that it cannot tell apart. rows.py spells those orders out, and
checks that they lead to no event that is missing here.
"""

from dataclasses import replace
from functools import cache
from itertools import product

from latchwork.machine.call import CALL_TRANSITIONS, IN_DOUBT, CallStatus, Effect
from latchwork.machine.commands import Check, Close, Decide, ReplyWhileWaiting, Sleep, Start
from latchwork.machine.events import Began, CallMoved, Closed, Decided, PollResult, Slept, Woken
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason

TAKES_UP = {Check: (CallStatus.PROPOSED,), Start: (CallStatus.CLEARED, CallStatus.STARTED)}
# The machine tells a cancel from a reason to halt, and only passes the reason on.
HALT, CANCEL = StopReason.FAULT, StopReason.CANCELLED
SOON = 1.0
_BEFORE_CLEARANCE = (CallStatus.PROPOSED, CallStatus.AWAITING, CallStatus.BLOCKED)

_NO_TURN = [Decided(), Decided(stop=HALT), Decided(stop=CANCEL)]
_ENDINGS = [Decided(ending=RunStatus.SUCCEEDED), Decided(ending=RunStatus.FAILED)]
_ANSWERS = {
    None: [],
    Decide: [*_NO_TURN, *_ENDINGS, Decided(retry_in=SOON)],
    ReplyWhileWaiting: _NO_TURN,
    Sleep: [Slept(None)],
    Close: [Closed(RunStatus.CANCELLED)],
}


def events(referee, scope):
    if referee.ended:
        return
    yield Woken()
    if referee.pending is not Close and (referee.working or referee.poll):
        yield Began()
    yield from _ANSWERS[referee.pending]
    if referee.pending is Decide:
        yield from (Decided(calls=calls) for calls in scope.turns)
        if scope.delays and not referee.used:
            yield Decided(delayed=True)
    for position, call in enumerate(referee.calls):
        if call.pending is Sleep:
            yield Slept(position)
        elif call.pending:
            yield from _reports(position, call, scope)
    if referee.poll:
        yield from _news(referee, scope)


def cancels(event):
    return getattr(event, "cancelled", False) or getattr(event, "stop", None) is CANCEL


def _raised(ceilings):
    """What a resume may do to the ceilings: nothing, make room for one more, or lift them."""
    if not ceilings:
        return [{}]
    return [ceilings, {name: limit + 1 for name, limit in ceilings.items()}, {}]


def onward(status, effect, scope):
    """Where a row can go next. A read's outcome is never in doubt."""
    allowed = scope.statuses - (set(IN_DOUBT) if effect is Effect.READ else set())
    if status is CallStatus.UNKNOWN:  # Only a restore goes back, and it replaces the workflow.
        allowed -= {CallStatus.PROPOSED}
    if status is CallStatus.PROPOSED and not scope.delays:  # That takes a timer.
        allowed -= {CallStatus.BLOCKED}
    return [target for target in CALL_TRANSITIONS[status] if target in allowed]


@cache
def _reports(position, call, scope):
    # A crashed attempt is run again, and reports the row wherever people have since moved it.
    reached = [call.status]
    for status in reached:
        if call.pending is Start or status in _BEFORE_CLEARANCE:
            reached += [to for to in onward(status, call.effect, scope) if to not in reached]
    reports = []
    for status in reached:
        own = status in TAKES_UP[call.pending]
        if not (own and call.pending is Start):
            reports.append(CallMoved(position, status, call.resource))
        if own:
            reports.append(CallMoved(position, status, call.resource, retry_in=SOON))
            reports.append(CallMoved(position, status, call.resource, stop=CANCEL))
        if own or scope.late_faults:
            reports.append(CallMoved(position, status, call.resource, stop=HALT))
    if call.pending is Check and call.resource:
        reports += [CallMoved(position, CallStatus.CLEARED, resource) for resource in scope.edits]
    return reports


def _news(referee, scope):
    poll = referee.poll
    nothing = PollResult(resumes=referee.resumes, ceilings=referee.ceilings, alarm_in=SOON)
    if scope.messages and poll.park and not (poll.halt or poll.cancelling or poll.delayed):
        yield replace(nothing, asked=True)
    if poll.delayed and poll.park:
        yield nothing  # Its time has come.
    watched = [(position, call) for position, call in enumerate(referee.calls) if call.watched]
    for choice in product(*(_changes(position, call, scope) for position, call in watched)):
        resolved = [to for to, (_, call) in zip(choice, watched, strict=True) if call.in_doubt]
        for cancelled in (False, True):
            result = replace(nothing, calls=tuple(filter(None, choice)), cancelled=cancelled)
            # On a halted run, a resume is the one way to give outcomes, and it takes all of them.
            if cancelled or not (referee.halted and any(resolved)):
                yield replace(result, parked=True) if poll.park and result == nothing else result
            if referee.halted and all(resolved):
                for ceilings in _raised(referee.ceilings):
                    yield replace(result, resumes=referee.resumes + 1, ceilings=ceilings)


def _changes(position, call, scope):
    targets = onward(call.status, call.effect, scope)
    return [None, *(CallMoved(position, status, call.resource) for status in targets)]
