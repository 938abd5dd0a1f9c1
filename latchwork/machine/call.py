"""The statuses of a tool call, and the order in which a turn's calls may start."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Effect(StrEnum):
    """What a tool can change, which decides whether a call needs approval and is safe to repeat."""

    READ = "read"
    WRITE = "write"
    IRREVERSIBLE = "irreversible"


class CallStatus(StrEnum):
    """How far a tool call has got."""

    PROPOSED = "proposed"
    """The model has asked for it, and it has not passed the guards yet."""
    AWAITING = "awaiting"
    """It waits for an approval, the user's answer or a child run."""
    CLEARED = "cleared"
    """It may start, if it passes the guards once more."""
    BLOCKED = "blocked"
    """It cannot start yet: its time has not come, its tool is paused or its lock is stuck."""
    STARTED = "started"
    """The tool's function is running, or was running when its worker died."""
    PENDING = "pending"
    """The tool's function has returned `Pending`, and a callback will bring the result."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    """It gave no result, so it may or may not have taken effect."""
    UNCONFIRMED = "unconfirmed"
    """It gave no result, and `reconcile` found no trace of it. It may still take effect."""


IN_DOUBT = (CallStatus.UNKNOWN, CallStatus.UNCONFIRMED)
"""A call with one of these statuses may have taken effect. A person or a late result can tell."""


CALL_TRANSITIONS: dict[CallStatus, dict[CallStatus, str]] = {
    CallStatus.PROPOSED: {
        CallStatus.AWAITING: "needs a person",
        CallStatus.CLEARED: "a rule approves",
        CallStatus.BLOCKED: "a check raises a long Retry",
        CallStatus.REFUSED: "a gate refuses",
        CallStatus.SUCCEEDED: "done before, or a dry run",
    },
    CallStatus.AWAITING: {
        CallStatus.CLEARED: "approved",
        CallStatus.PROPOSED: "edited, or its first try succeeds",
        CallStatus.REFUSED: "rejected or expired",
        CallStatus.SUCCEEDED: "answered, or its child succeeds",
        CallStatus.FAILED: "its child does not",
    },
    CallStatus.CLEARED: {
        CallStatus.STARTED: "re-check holds",
        CallStatus.AWAITING: "facts changed, a question or a child",
        CallStatus.BLOCKED: "a timer, a stuck lock or a pause",
        CallStatus.REFUSED: "re-check refuses, withdrawn or expired",
        CallStatus.SUCCEEDED: "done before, or a dry run",
    },
    CallStatus.BLOCKED: {
        CallStatus.CLEARED: "due, resolved or resumed",
        CallStatus.REFUSED: "cancelled, withdrawn or expired",
    },
    CallStatus.STARTED: {
        CallStatus.SUCCEEDED: "returns",
        CallStatus.FAILED: "nothing happened",
        CallStatus.REFUSED: "raises Refused",
        CallStatus.CLEARED: "raises Retry, or never began",
        CallStatus.UNKNOWN: "crash, timeout or error",
        CallStatus.UNCONFIRMED: "the same, and reconcile finds nothing",
        CallStatus.PENDING: "returns Pending",
    },
    CallStatus.PENDING: {CallStatus.STARTED: "callback, timeout or cancel"},
    CallStatus.UNKNOWN: {
        CallStatus.SUCCEEDED: "a late result, or a person says it happened",
        CallStatus.FAILED: "a person says it did not",
        CallStatus.PROPOSED: "after a restore, a person says it never started",
    },
    CallStatus.UNCONFIRMED: {
        CallStatus.SUCCEEDED: "a late result, or a person says it happened",
        CallStatus.FAILED: "a person says it did not",
    },
    CallStatus.SUCCEEDED: {},
    CallStatus.FAILED: {CallStatus.SUCCEEDED: "a late result"},
    CallStatus.REFUSED: {},
}
"""The changes of status that `CallRow.move` allows, each with its cause."""


def can_reach(source: CallStatus, target: CallStatus) -> bool:
    """Return whether some series of the table's transitions leads from one status to another.

    Args:
        source: The status that a call has.
        target: The status that it may have come to.
    """
    reached = {source}
    while more := {after for each in reached for after in CALL_TRANSITIONS[each]} - reached:
        reached |= more
    return target in reached


class WorkState(StrEnum):
    """What the workflow is doing at this moment for one call, or for deciding the next turn."""

    IDLE = "idle"
    BUSY = "busy"
    """An activity is running."""
    SLEEPING = "sleeping"
    """A timer is running, after which the activity is tried again."""


_OUTCOMES = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.REFUSED, CallStatus.UNCONFIRMED)
_PARKED = (CallStatus.AWAITING, CallStatus.BLOCKED, CallStatus.PENDING)


def has_result(status: CallStatus, effect: Effect) -> bool:
    """Return whether a call has a result to show the model, so that the run can go on.

    The model is told when a write's outcome is unknown. An irreversible call with an unknown
    outcome has no result until a person says what happened.

    Args:
        status: The call's status.
        effect: Its tool's effect class.
    """
    if status is CallStatus.UNKNOWN:
        return effect is not Effect.IRREVERSIBLE
    return status in _OUTCOMES


@dataclass(frozen=True)
class CallState:
    """What the machine knows about one call of the current turn.

    Attributes:
        tool: The tool's name.
        effect: The tool's effect class.
        status: The call's status, as last reported.
        resource: A digest of the name of the lock that it takes. The name itself is content.
        brief: Whether it is a short read, which may run as one of Temporal's local activities.
        occupation: What the workflow is doing for it.
        counted: Whether it has been counted against the ceilings on calls.
    """

    tool: str
    effect: Effect
    status: CallStatus
    resource: str | None = None
    brief: bool = False
    occupation: WorkState = WorkState.IDLE
    counted: bool = False

    @property
    def settled(self) -> bool:
        """Whether the call has a result to show the model."""
        return has_result(self.status, self.effect)

    @property
    def in_doubt(self) -> bool:
        """Whether it is an irreversible call with an unknown outcome, which halts the run."""
        return self.status is CallStatus.UNKNOWN and not self.settled

    @property
    def waits_for_person(self) -> bool:
        """Whether only a person, another run, a callback or the clock can move the call."""
        return self.status in _PARKED or self.in_doubt


def may_start_after(call: CallState, earlier: Sequence[CallState]) -> bool:
    """Return whether the calls that the model proposed before this one let it start now.

    A read may always start. A mutation waits until each earlier call has settled, unless the two
    name different resources.

    Args:
        call: The call that is to start.
        earlier: The calls before it in the same turn.
    """
    return call.effect is Effect.READ or all(
        other.settled or _on_other_resources(call, other) for other in earlier
    )


def _on_other_resources(one: CallState, other: CallState) -> bool:
    return None not in (one.resource, other.resource) and one.resource != other.resource
