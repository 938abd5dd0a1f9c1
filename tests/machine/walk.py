"""A breadth-first walk of every state that the machine and a model of the world can reach."""

from dataclasses import dataclass, field

from latchwork.machine.advance import advance
from latchwork.machine.call import CallStatus
from latchwork.machine.events import Began, Woken
from latchwork.machine.run import Phase, RunState
from tests.machine import answers
from tests.machine.referee import ENDS, Broken, Referee, require
from tests.machine.symmetry import key_of


@dataclass(frozen=True, eq=False)
class Scope:
    turns: list
    """The calls that the model may propose, at any turn."""
    ceilings: list
    """A run begins with each of these."""
    statuses: frozenset = frozenset(CallStatus)
    messages: bool = True
    """Whether a person may write to a waiting run."""
    late_faults: bool = True
    """Whether a worker may also fail for good once the row has moved out of its hands."""
    delays: bool = False
    """Whether a run may have a `start_at`, and a blocked call may wait for a timer."""
    edits: tuple = ()
    """The resources to which an edit may move a call."""


def step(run, referee, event):
    run, commands = advance(run, event)
    referee = referee.after(event, commands)
    require((run.phase is Phase.ENDED) == referee.ended, ENDS)
    return run, referee


def begin(ceilings):
    return step(RunState(ceilings), Referee(ceilings), Began())


class AnyAnswer:
    """A world that may give any answer to any command in flight."""

    def __init__(self, scope):
        self.scope = scope

    def starts(self):
        return map(begin, self.scope.ceilings)

    def moves(self, state):
        return answers.events(state[1], self.scope)

    def take(self, state, event):
        return step(*state, event)

    def key(self, state):
        return key_of(*state)

    def can_be_counted_on(self, state, event):
        """Not a cancel, nor a chance signal or a new workflow that happens to rouse the run."""
        if isinstance(event, Woken):
            return state[1].at_rest
        return not isinstance(event, Began) and (state[1].cancelled or not answers.cancels(event))


@dataclass
class Walked:
    states: list = field(default_factory=list)
    origins: list = field(default_factory=list)
    """For each state, the state and the move by which it was first reached."""
    moves: int = 0

    def path_to(self, number):
        moves = []
        while origin := self.origins[number]:
            number, move = origin
            moves.append(move)
        return [f"ceilings {self.states[number][1].ceilings}", *map(str, reversed(moves))]


def walk(world):
    """Raises `Broken`, with a shortest way there as its notes."""
    walked, numbers, sources = Walked(), {}, []

    def reach(state, origin):
        number = numbers.setdefault(world.key(state), len(numbers))
        if number == len(sources):
            walked.states.append(state)
            walked.origins.append(origin)
            sources.append([])
        return number

    for state in world.starts():
        reach(state, None)
    for number, state in enumerate(walked.states):
        move = None
        try:
            for move in world.moves(state):
                walked.moves += 1
                target = reach(world.take(state, move), (number, move))
                if world.can_be_counted_on(state, move):
                    sources[target].append(number)
        except Exception as error:
            error.add_note("\n".join([*walked.path_to(number), f"last move tried: {move}"]))
            raise
    _require_an_end(walked, sources)
    return walked


def _require_an_end(walked, sources):
    queue = [number for number, state in enumerate(walked.states) if state[1].ended]
    stuck = set(range(len(sources))).difference(queue)
    for number in queue:
        queue += (freed := stuck.intersection(sources[number]))
        stuck -= freed
    if stuck:
        error = Broken(ENDS)
        error.add_note("\n".join(walked.path_to(min(stuck))))
        raise error
