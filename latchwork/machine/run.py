"""The state of a run, and the tables of its statuses and phases.

A *status* is what the run's row stores and people see. A *phase* is the machine's own, finer view,
in which a running run is deciding, acting or closing.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from latchwork.machine.call import CallState, WorkState
from latchwork.machine.stops import StopReason

VERSION = 1


class RunStatus(StrEnum):
    """Whether a run is working, waiting or halted, or how it has ended."""

    RUNNING = "running"
    WAITING = "waiting"
    HALTED = "halted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        """Whether the run is over for good. A halted run is not, since it can be resumed."""
        return self in (RunStatus.SUCCEEDED, RunStatus.FAILED, RunStatus.CANCELLED)


_ENDINGS = {
    RunStatus.SUCCEEDED: "it has an answer",
    RunStatus.FAILED: "a stop reason ends it",
    RunStatus.CANCELLED: "it is cancelled",
}
STATUS_TRANSITIONS: dict[RunStatus, dict[RunStatus, str]] = {
    RunStatus.RUNNING: {
        RunStatus.WAITING: "every call waits",
        RunStatus.HALTED: "a stop reason halts it",
        **_ENDINGS,
    },
    RunStatus.WAITING: {
        RunStatus.RUNNING: "a wait is over",
        RunStatus.HALTED: "a stop reason halts it",
        **_ENDINGS,
    },
    RunStatus.HALTED: {
        RunStatus.RUNNING: "it is resumed or cancelled",
        RunStatus.WAITING: "the halt is over, and a call still waits",
        **_ENDINGS,
    },
    **{ending: {} for ending in _ENDINGS},
}
"""The changes that `RunRow.move` allows, each with its cause.

A waiting or halted run can end directly, because an activity that was already under way may still
bring its answer. Nothing follows an ending.
"""


class Phase(StrEnum):
    """Which part of its loop a run is in."""

    DECIDING = "deciding"
    """The next turn is being decided."""
    ACTING = "acting"
    """The turn's calls are being checked and run."""
    WAITING = "waiting"
    HALTED = "halted"
    CLOSING = "closing"
    """The run was cancelled, and its open calls are being given results."""
    ENDED = "ended"


RUN_TRANSITIONS: dict[Phase, dict[Phase, str]] = {
    Phase.DECIDING: {
        Phase.ACTING: "calls proposed",
        Phase.WAITING: "its start is delayed",
        Phase.HALTED: "a ceiling or guard",
        Phase.CLOSING: "cancelled",
        Phase.ENDED: "answer or failure",
    },
    Phase.ACTING: {
        Phase.DECIDING: "every call has a result",
        Phase.WAITING: "every open call is parked",
        Phase.HALTED: "a ceiling, guard or unknown outcome",
        Phase.CLOSING: "cancelled, mutations settled",
    },
    Phase.WAITING: {Phase.ACTING: "decision, callback, time or cancel"},
    Phase.HALTED: {Phase.ACTING: "resumed or cancelled"},
    Phase.CLOSING: {Phase.ENDED: "transcript completed"},
    Phase.ENDED: {},
}
"""The changes of phase that `RunState.enter` allows, each with its cause."""


@dataclass(frozen=True)
class Halt:
    """Why a run must halt."""

    reason: StopReason
    ceiling: str | None = None
    """The counter that has reached its ceiling, if the machine itself found that."""


@dataclass(frozen=True)
class RunState:
    """Everything that the machine knows about a run. Its methods return changed copies.

    Attributes:
        ceilings: The limits on the counters `steps` (which counts turns), `tool_calls` and
            `tool:NAME`. Activities enforce the limits on tokens, dollars and seconds.
        used: The value of each counter.
        version: The version of this class's stored form.
        phase: Which part of its loop the run is in.
        decider: What the workflow is doing about `Decide` or `ReplyWhileWaiting`.
        calls: The calls of the current turn, by position.
        halt: Why the run must halt, until it is resumed. `schedule.current_halt` adds calls in
            doubt.
        cancelling: Whether the run has been asked to stop.
        resumes: How many resumes the machine has heard of. A higher number in the rows means a new
            one.
        looking: Whether a poll is in flight.
        woken: Whether the rows may have changed since the last poll was issued.
        ending: The run's final status, once it has one.
        delayed: Whether the run waits for its `start_at`.
    """

    ceilings: dict[str, int]
    used: dict[str, int] = field(default_factory=dict)
    version: int = VERSION
    phase: Phase = Phase.DECIDING
    decider: WorkState = WorkState.IDLE
    calls: tuple[CallState, ...] = ()
    halt: Halt | None = None
    cancelling: bool = False
    resumes: int = 0
    looking: bool = False
    woken: bool = False
    ending: RunStatus | None = None
    delayed: bool = False

    @property
    def turn(self) -> int:
        """The number of the last turn that was decided, or 0 before the first."""
        return self.used.get("steps", 0)

    @property
    def status(self) -> RunStatus:
        """The status that corresponds to this state."""
        parked = {Phase.WAITING: RunStatus.WAITING, Phase.HALTED: RunStatus.HALTED}
        return self.ending or parked.get(self.phase, RunStatus.RUNNING)

    def enter(self, phase: Phase) -> "RunState":
        """Return this state in another phase.

        Args:
            phase: The new phase.

        Raises:
            ValueError: `RUN_TRANSITIONS` does not allow the change.
        """
        if phase is not self.phase and phase not in RUN_TRANSITIONS[self.phase]:
            raise ValueError(f"A run cannot go from {self.phase} to {phase}.")
        return replace(self, phase=phase)

    def with_call(self, position: int, **changes: Any) -> "RunState":
        """Return this state with one call changed.

        Args:
            position: The call's position.
            **changes: New values for fields of its `CallState`.
        """
        changed = replace(self.calls[position], **changes)
        return replace(self, calls=(*self.calls[:position], changed, *self.calls[position + 1 :]))

    def reached(self, *counters: str) -> str | None:
        """Return the first of some counters that has reached its ceiling, or None if none has.

        Args:
            *counters: The counters' names.
        """
        capped = (name for name in counters if name in self.ceilings)
        return next(
            (name for name in capped if self.used.get(name, 0) >= self.ceilings[name]), None
        )

    def count(self, *counters: str) -> "RunState":
        """Return this state with some counters raised by one.

        Args:
            *counters: The counters' names.
        """
        return replace(self, used=self.used | {n: self.used.get(n, 0) + 1 for n in counters})
