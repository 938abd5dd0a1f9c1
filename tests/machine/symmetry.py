"""When two states count as one. The walk goes on from the first of them that it meets.

A key leaves out
- what the machine only passes on: names, turn numbers and the number of resumes;
- calls that have their result, and the positions of calls that do not wait for each other;
- after a cancel, when nothing starts and only a pending call brings polls, what those depend on.

A field that is added to the machine's state is kept. test_walk.py checks the rest.
"""

from latchwork.machine.call import CallStatus
from latchwork.machine.commands import Close
from tests.machine.referee import must_follow

_LIKE = {CallStatus.BLOCKED: CallStatus.AWAITING}
_shapes = {}


def key_of(run, referee, kinds=True):
    """Without `kinds`, the key also leaves out effects, and why a call waits for a person."""
    if referee.ended or referee.pending is Close:
        return run.phase, referee.ended
    calls = [
        (state, told)
        for state, told in zip(run.calls, referee.calls, strict=False)
        if not told.answered or state.status is not told.status
    ]
    room = _room(run, calls)
    shapes = _shapes_of(calls, bool(room), referee.cancelled, kinds)
    machine = vars(run) | {"used": None, "resumes": run.resumes - referee.resumes}
    machine.update(calls=shapes, ceilings=room)
    poll = referee.poll and (referee.poll.park, referee.poll.park and referee.poll.halt)
    poll = poll and (*poll, referee.poll.cancelling, referee.poll.delayed)
    judge = vars(referee) | {"used": None, "resumes": None}
    judge.update(calls=None, poll=poll, ceilings=_room(referee, calls))
    if referee.cancelled:
        machine.update(ceilings=None)
        judge.update(ceilings=None)
    if not referee.listens:
        machine.update(woken=None)
        judge.update(unread=None)
    return (*machine.values(), *judge.values())


def _shapes_of(calls, crowded, cancelled, kinds):
    """A number for each call, which stands for its own state and for the calls that it follows."""
    shapes = []
    for state, told in calls:
        own = vars(state) | {"tool": crowded and state.tool}
        if not kinds:
            own.update(tool=None, effect=None, status=_LIKE.get(state.status, state.status))
        own["resource"] = state.resource == told.resource
        earlier = () if cancelled else zip(shapes, calls, strict=False)
        ahead = sorted(shape for shape, (_, other) in earlier if must_follow(told, other))
        shape = (*own.values(), state.status is told.status, *told[4:], *ahead)
        shapes.append(_shapes.setdefault(shape, len(_shapes)))
    # Where there is not room for every call, positions decide which ones get it.
    return tuple(shapes if crowded and not cancelled else sorted(shapes))


def _room(counts, calls):
    """Room for the whole turn counts as no ceiling, since other runs begin with less."""
    if not counts.ceilings:
        return ()
    wanted = sum(not told.counted for _, told in calls) if calls else 3
    left = ((name, limit - counts.used.get(name, 0)) for name, limit in counts.ceilings.items())
    return tuple((name, room) for name, room in left if room < (3 if name == "steps" else wanted))
