"""The events: what the workflow tells the machine. Most are the answers to commands."""

from dataclasses import dataclass, field

from latchwork.machine.call import CallState, CallStatus
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason


@dataclass(frozen=True)
class Began:
    """A workflow has started, or has continued as new, so none of its commands is in flight."""


@dataclass(frozen=True)
class Decided:
    """The answer to `Decide`. At most one field is set.

    Attributes:
        calls: The turn's calls. An empty tuple uses up the turn, and the next one follows at once.
        ending: The status with which the run has ended.
        retry_in: The seconds to wait before the same turn is tried again.
        stop: Why the run must halt, or that it has been cancelled.
        delayed: Whether the run's `start_at` is still to come, so that it waits without a turn.
    """

    calls: tuple[CallState, ...] | None = None
    ending: RunStatus | None = None
    retry_in: float | None = None
    stop: StopReason | None = None
    delayed: bool = False


@dataclass(frozen=True)
class Launch:
    """What it takes to start the workflow of a run whose row exists already.

    Attributes:
        run: The run's id, which is also its workflow's id.
        agent: The agent's name.
        model: The model's label, to be shown in Temporal's web UI.
        ceilings: The ceilings that the machine enforces, as in `RunState`.
    """

    run: str
    agent: str
    model: str
    ceilings: dict[str, int]


@dataclass(frozen=True)
class CallMoved:
    """The answer to `Check` or `Start`, or a change to a call that a poll has found.

    Attributes:
        position: The call's position in the current turn.
        status: The status that its row now has.
        resource: The digest of its lock's name, which an approver's edit can change.
        retry_in: The seconds to wait before the call is tried again.
        stop: Why the run must halt, or that it has been cancelled.
        child: The child run that the call has created, whose workflow is now to be started.
    """

    position: int
    status: CallStatus
    resource: str | None = None
    retry_in: float | None = None
    stop: StopReason | None = None
    child: Launch | None = None


@dataclass(frozen=True)
class Slept:
    """The answer to `Sleep`, with that command's `position`."""

    position: int | None


@dataclass(frozen=True)
class Woken:
    """A signal has arrived or the alarm has fired, so the rows may have changed.

    It carries no data and only prompts a poll. A forged or repeated signal therefore does no harm.
    """


@dataclass(frozen=True)
class PollResult:
    """The answer to `Poll`.

    Attributes:
        calls: The calls that have stopped waiting.
        cancelled: Whether the run has been asked to stop, and the machine did not know.
        asked: Whether a person has written to a run that would otherwise be parked.
        resumes: How often the run has been resumed in all.
        ceilings: The run's current ceilings, which a resume or a child run can change.
        parked: Whether the poll found nothing to do, so that the workflow may sleep.
        alarm_in: The seconds after which to poll again, even if no signal comes.
    """

    calls: tuple[CallMoved, ...] = ()
    cancelled: bool = False
    asked: bool = False
    resumes: int = 0
    ceilings: dict[str, int] = field(default_factory=dict)
    parked: bool = False
    alarm_in: float | None = None


@dataclass(frozen=True)
class Closed:
    """The answer to `Close`, with the run's status. The machine gets it once the run has ended."""

    ending: RunStatus


MachineEvent = Began | Decided | CallMoved | Slept | Woken | PollResult | Closed
