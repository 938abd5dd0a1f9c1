"""The promises, as rules on the events that a machine is given and the commands that it issues.

The referee never reads the machine's state and shares none of its logic.
"""

from typing import NamedTuple

from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.commands import (
    Check,
    Close,
    Decide,
    Poll,
    ReplyWhileWaiting,
    SetAlarm,
    Sleep,
    Start,
)
from latchwork.machine.events import Began, CallMoved, Closed, Decided, PollResult, Slept, Woken
from latchwork.machine.stops import StopReason

APPROVED = "no call starts without its approval and re-check"
ONCE = "no call starts twice"
ORDER = "mutations start in the model's order"
RESULT = "every call gets exactly one result"
CEILING = "nothing starts past a ceiling"
STOPPED = "nothing starts in a halted or cancelled run"
SETTLES = "a cancel lets started mutations settle"
PARKED = "a run waits or halts only for a reason that stands"
WAKES = "no wake-up is lost"
ENDS = "every run can end"

RESULTS = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.REFUSED, CallStatus.UNCONFIRMED)
_WAITING = (CallStatus.AWAITING, CallStatus.BLOCKED, CallStatus.PENDING, CallStatus.UNKNOWN)
_WORK = (Check, Start)


class Broken(AssertionError):
    def __init__(self, promise):
        super().__init__(promise)
        self.promise = promise


def require(holds, promise):
    if not holds:
        raise Broken(promise)


def has_result(status, effect):
    return status in RESULTS or (status == "unknown" and effect != "irreversible")


def must_follow(call, earlier):
    apart = call.resource and earlier.resource and call.resource != earlier.resource
    return call.effect is not Effect.READ and not apart


class Told(NamedTuple):
    """What the machine has been told about a call, and what it has asked for since."""

    tool: str
    effect: Effect
    resource: str | None
    status: CallStatus
    answered: bool
    counted: bool = False
    pending: type | None = None
    watched: bool = False
    """The poll in flight covers it."""

    @property
    def waits(self):
        return not self.answered and self.status in _WAITING

    @property
    def in_doubt(self):
        return not self.answered and self.status == "unknown"


class Referee:
    def __init__(self, ceilings):
        self.ceilings, self.used, self.resumes = ceilings, {}, 0
        self.calls = ()
        self.pending = None  # Of the run itself: Decide, Reply, Sleep or Close.
        self.poll = None
        self.stop = None  # An activity's reason to halt, until the run is resumed.
        self.cancelled = self.ended = False
        self.delayed = False  # It was too early to start when the machine last heard.
        self.parked = False  # The last poll found nothing, and showed the run as at rest.
        self.halted = False  # People see it as halted, so they can resume it.
        self.unread = False  # The rows may have changed since the last poll was asked for.

    def after(self, event, commands):
        """The referee one step later. Raises `Broken`."""
        then = object.__new__(Referee)
        then.__dict__.update(self.__dict__)
        _RULES[type(event)](then, event)
        for command in commands:
            require(not then.ended, STOPPED)
            _RULES[type(command)](then, command)
        if not then.ended:
            require(then.poll or not (then.unread and then.listens), WAKES)
            if type(event) is PollResult:
                require(SetAlarm(event.alarm_in) in commands, WAKES)
                require(event.asked == (ReplyWhileWaiting() in commands), WAKES)
            require(then.parked or not then.at_rest, ENDS)
        return then

    @property
    def at_rest(self):
        return not (self.pending or self.poll or any(call.pending for call in self.calls))

    @property
    def working(self):
        return self.pending in (Decide, ReplyWhileWaiting) or any(
            c.pending in _WORK for c in self.calls
        )

    @property
    def in_doubt(self):
        return any(call.in_doubt for call in self.calls)

    @property
    def listens(self):
        """A cancelled run reads its rows only for the sake of a pending call."""
        return not self.cancelled or (not self.stop and self.has("pending"))

    def has(self, status):
        return any(call.status == status for call in self.calls)

    def has_room(self, counter):
        return counter not in self.ceilings or self.used.get(counter, 0) < self.ceilings[counter]

    def _began(self, _):
        # Whatever was in flight was dropped before it was carried out, and so was the alarm.
        self.unread |= bool(self.poll or self.halted or any(call.waits for call in self.calls))
        self.unread |= self.delayed
        self.calls = tuple(call._replace(pending=None, watched=False) for call in self.calls)
        self.pending = self.poll = None

    def _decided(self, event):
        self.pending, self.ended = None, bool(event.ending)
        self._hear_stop(event.stop)
        self.delayed |= event.delayed
        if event.calls is not None:
            self._count("steps")
            self.calls = tuple(
                Told(c.tool, c.effect, c.resource, c.status, has_result(c.status, c.effect))
                for c in event.calls
            )

    def _call_moved(self, event):
        call = self.calls[event.position]
        call = self._put(
            event.position,
            Told(
                *(call.tool, call.effect, event.resource, event.status),
                *(has_result(event.status, call.effect), call.counted),
            ),
        )
        # A person may have acted, and the signal come and gone, before this report arrived.
        self.unread |= call.waits
        # Only a mutation that cannot be recovered is a reason to give up on settling.
        if event.stop and (not self.cancelled or event.status == "started"):
            self._hear_stop(event.stop)

    def _slept(self, event):
        if event.position is None:
            self.pending = None
        else:
            self._put(event.position, self.calls[event.position]._replace(pending=None))

    def _woken(self, _):
        self.unread = True

    def _polled(self, result):
        self.halted |= result.parked and self.poll.halt is not None
        self.parked, self.poll = result.parked, None
        self.delayed &= result.parked
        self.calls = tuple(c._replace(watched=False) if c.watched else c for c in self.calls)
        for call in result.calls:
            self._call_moved(call)
        if result.resumes > self.resumes:
            self.resumes, self.ceilings = result.resumes, result.ceilings
            self.stop, self.halted = None, False
        self._hear_stop(StopReason.CANCELLED if result.cancelled else None)

    def _closed(self, _):
        self.pending, self.ended = None, True

    def _hear_stop(self, reason):
        if reason != "cancelled":
            self.stop = self.stop or reason
        elif not self.cancelled:
            self.cancelled, self.stop, self.halted = True, None, False

    def _decide(self, command):
        require(all(call.answered for call in self.calls), RESULT)
        require(not self.pending and command.turn == self.used.get("steps", 0) + 1, ONCE)
        require(self.has_room("steps"), CEILING)
        require(not (self.stop or self.cancelled or self.halted or self.delayed), STOPPED)
        self.pending, self.calls = Decide, ()

    def _reply(self, _):
        require(not self.pending, ONCE)
        require(not (self.stop or self.cancelled or self.in_doubt), STOPPED)
        self.pending = ReplyWhileWaiting

    def _work(self, command):
        call = self.calls[command.position]
        require(command.turn == self.used["steps"] and not call.pending, ONCE)
        require(not call.answered and not call.in_doubt, ONCE)
        if type(command) is Check:
            require(call.status == "proposed", APPROVED)
        elif call.status != "started":
            require(call.status == "cleared", APPROVED)
            earlier = self.calls[: command.position]
            require(all(other.answered or not must_follow(call, other) for other in earlier), ORDER)
        require(not self.stop and not self.halted, STOPPED)
        require(call.status == "started" if self.cancelled else not self.in_doubt, STOPPED)
        for counter in () if call.counted else ("tool_calls", f"tool:{call.tool}"):
            require(self.has_room(counter), CEILING)
            self._count(counter)
        self._put(command.position, Told(*call[:5], True, type(command)))

    def _sleep(self, command):
        if command.position is None:
            self.pending = Sleep
        else:
            self._put(command.position, self.calls[command.position]._replace(pending=Sleep))

    def _poll(self, poll):
        waiting = tuple(position for position, call in enumerate(self.calls) if call.waits)
        if self.cancelled:
            waiting = tuple(at for at in waiting if self.calls[at].status == "pending")
        require((poll.cancelling, poll.delayed) == (self.cancelled, self.delayed), WAKES)
        require(not self.poll and (poll.positions, poll.resumes) == (waiting, self.resumes), WAKES)
        require(not poll.park or (not self.working and self._stands(poll.halt)), PARKED)
        self.poll, self.unread, self.parked = poll, False, False
        for position in waiting:
            self._put(position, self.calls[position]._replace(watched=True))

    def _stands(self, halt):
        if halt is None:
            if self.cancelled:
                return self.listens and not self.has("started")
            only_people = self.at_rest and (self.delayed or any(call.waits for call in self.calls))
            return only_people and not (self.stop or self.in_doubt)
        if halt.ceiling:
            return not self.has_room(halt.ceiling)
        return self.in_doubt if halt.reason == "unknown_outcome" else halt.reason is self.stop

    def _close(self, _):
        # Close answers every open call, so nothing else may be about to answer one.
        require(not (self.working or self.poll or self.pending is Close), RESULT)
        require(self.cancelled, RESULT)
        require(self.stop or not (self.has("started") or self.has("pending")), SETTLES)
        self.pending = Close

    def _put(self, position, call):
        self.calls = (*self.calls[:position], call, *self.calls[position + 1 :])
        return call

    def _count(self, counter):
        self.used = self.used | {counter: self.used.get(counter, 0) + 1}


_RULES = {
    Began: Referee._began,
    Decided: Referee._decided,
    CallMoved: Referee._call_moved,
    Slept: Referee._slept,
    Woken: Referee._woken,
    PollResult: Referee._polled,
    Closed: Referee._closed,
    Decide: Referee._decide,
    ReplyWhileWaiting: Referee._reply,
    Check: Referee._work,
    Start: Referee._work,
    Sleep: Referee._sleep,
    Poll: Referee._poll,
    Close: Referee._close,
    SetAlarm: lambda *_: None,
}
