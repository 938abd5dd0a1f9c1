"""The commands: the work that the machine asks for. Each is answered by one event.

A command that an activity carries out declares that activity's name as `__stored_as__`. Its fields
are the activity's payload. Open runs' histories hold both, so neither may be renamed.

A call is named by its `turn`, counted from 1, and its `position` in that turn, counted from 0.
"""

from dataclasses import dataclass

from latchwork.machine.run import Halt


@dataclass(frozen=True)
class Decide:
    """Decide a turn, usually by asking the model, which proposes calls or ends the run.

    The answer is `Decided`.
    """

    __stored_as__ = "Decide"

    turn: int


@dataclass(frozen=True)
class ReplyWhileWaiting:
    """Reply to a person who writes while the calls wait.

    The answer is a `Decided` that decides no turn.
    """

    __stored_as__ = "Reply"


@dataclass(frozen=True)
class Check:
    """Put a proposed call through the guards, without running it. The answer is `CallMoved`."""

    __stored_as__ = "Check"

    turn: int
    position: int


@dataclass(frozen=True)
class Start:
    """Check a cleared call again and run it, or find the outcome of one that has already started.

    The answer is `CallMoved`.
    """

    __stored_as__ = "Start"

    turn: int
    position: int


@dataclass(frozen=True)
class Poll:
    """Read what people and the clock have changed in the run's rows. The answer is `PollResult`.

    Attributes:
        turn: The current turn.
        positions: The calls of that turn that wait for someone outside the workflow.
        resumes: How many resumes of the run the machine has heard of.
        park: Whether nothing else is under way. If nothing has changed either, the poll marks the
            run as waiting or halted.
        halt: Why the run must halt, if it must.
        cancelling: Whether the machine knows that the run has been asked to stop.
        delayed: Whether the run waits for its `start_at`.
    """

    __stored_as__ = "Look"

    turn: int
    positions: tuple[int, ...]
    resumes: int
    park: bool
    halt: Halt | None
    cancelling: bool = False
    delayed: bool = False


@dataclass(frozen=True)
class Sleep:
    """Wait on a Temporal timer before another try. The answer is `Slept`."""

    seconds: float
    position: int | None
    """The call that is to be tried again. None means that `Decide` is."""


@dataclass(frozen=True)
class SetAlarm:
    """Replace the one timer that wakes a waiting run, or clear it if `seconds` is None.

    The answer is `Woken`, if the timer fires.
    """

    seconds: float | None


@dataclass(frozen=True)
class Close:
    """Give every open call a result, and end the cancelled run. The answer is `Closed`."""

    __stored_as__ = "Close"


@dataclass(frozen=True)
class Withdraw:
    """Record in the rows that someone has cancelled the workflow in Temporal.

    The workflow issues this itself, without the machine. The answer is `Woken`.
    """

    __stored_as__ = "Withdraw"


Command = Decide | ReplyWhileWaiting | Check | Start | Poll | Sleep | SetAlarm | Close | Withdraw
