"""The rows of tool calls and of their approvals."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from latchwork.machine.call import CALL_TRANSITIONS, CallStatus, Effect, can_reach
from latchwork.machine.waits import Wait
from latchwork.store.rows.base import Row
from latchwork.text import digest

RULE = "rule:auto_approve"
"""The `decided_by` of an approval that a rule gave. No principal's name can have a colon."""


@dataclass(kw_only=True)
class CallRow(Row):
    """One tool call, from the moment at which the model proposes it."""

    table = "calls"
    content = ("arguments", "defaulted", "late_result", "progress")
    primary_key = ("run", "turn", "position")

    run: str
    turn: int
    position: int
    """Its place among the calls of its turn, from 0."""
    tool: str
    effect: Effect = Effect.READ
    definition: str = ""
    """The digest of the definition that holds the tool as the model was offered it."""
    signature: str = ""
    """A digest of the tool's parameters and effect as offered. It is empty if it never was."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """For a mutation they are complete, with defaults filled in and validators applied."""
    defaulted: list[list[str | int]] = field(default_factory=list)
    """The path to each field of the arguments that took its default."""
    values_digest: str | None = None
    """A digest of the validated arguments. The call never runs with any other values."""
    message: int
    """The number of the message that is reserved for its result."""
    status: CallStatus = CallStatus.PROPOSED
    answered: bool = False
    """Whether that message has been written."""
    counted: bool = False
    """Whether it has been counted against the budget."""
    edited: bool = False
    """Whether an approver has changed its arguments."""
    undone: bool = False
    """Whether an undo has reversed it."""
    fingerprint: str | None = None
    """A digest that equal calls share. It is None until a worker has validated the arguments."""
    resource: str | None = None
    """The name of the lock that it needs, if any."""
    shared_resource: bool = False
    """Whether that is one lock for all tenants."""
    business_key: str | None = None
    """A digest that names its effect, if its tool declares a key."""
    key_namespace: str | None = None
    former_keys: list[str] = field(default_factory=list)
    """Its business key in each former namespace."""
    key_version: int = 1
    """How its business key and fingerprint were derived: 1 is the way up to migration 13."""
    key: str | None = None
    """The `call.key` that a mutation is given. A repeat of a call in doubt gets that call's key."""
    tries: int = 0
    interruptions: int = 0
    """How many of those tries an orderly stop of the worker cut short."""
    fence: datetime | None = None
    """When the activity attempt that owns it was scheduled. Older ones may not move a mutation."""
    started_at: datetime | None = None
    overrunning: bool = False
    """Whether its body has passed its timeout and still runs, so that it keeps its locks."""
    misreported: bool = False
    """Whether it turned out to have succeeded after the model had been told something else."""
    wait: Wait | None = None
    """What kind of thing it waits for, if it waits."""
    waits_for: str | None = None
    """A phrase for people about what it waits for, if there is more to say than the kind."""
    wake_at: datetime | None = None
    """When the workflow looks at the waiting call again, if nothing wakes it sooner."""
    late_result: str | None = None
    """The start of what its body returned after the call had been given another outcome."""
    child: str | None = None
    """If the tool is an agent, the id that the child run has or will have."""
    callback: str | None = None
    """The name in the latest `Pending` that it gave. Once it is set, its body never runs again."""
    result_schema: dict[str, Any] | None = None
    """The JSON Schema of its tool's return type, against which the API checks a callback."""
    progress: str | None = None
    """The latest progress that its body or a callback reported."""
    not_before: datetime | None = None
    """The time before which it may not start, unless someone has ended that wait."""
    timer_basis: str | None = None
    """A digest of the arguments and facts from which its tool's `not_before` gave that time."""

    def __post_init__(self) -> None:
        self.effect, self.status = Effect(self.effect), CallStatus(self.status)
        self.wait = self.wait and Wait(self.wait)

    @property
    def label(self) -> str:
        """The call's name within its run, such as `2.0` for the first call of turn 2."""
        return f"{self.turn}.{self.position}"

    @property
    def place(self) -> tuple[str, int, int]:
        """Its run, turn and position, which are its primary key."""
        return self.run, self.turn, self.position

    @property
    def business_keys(self) -> list[str]:
        """Its business key followed by the former ones, or nothing if it has no key."""
        return [self.business_key, *self.former_keys] if self.business_key else []

    @property
    def own_key(self) -> str:
        """The `call.key` that it gets unless it repeats another call.

        A mutation's key depends on what it asks for. After a restore, a call can take the place of
        one that was lost, and an outside system must take it for a repeat only if it is one.
        """
        # The first release used the place alone, and did not store the key of a started call.
        is_from_first_release = self.key_version == 1 or (self.tries and not self.key)
        by_place = self.effect is Effect.READ or is_from_first_release
        asks = [] if by_place else [self.tool, self.fingerprint]
        return self.business_key or digest([*self.place, *asks])[:32]

    @property
    def counted_tries(self) -> int:
        """The number of its tries that count towards the limit."""
        return self.tries - self.interruptions

    @property
    def sleeps(self) -> bool:
        """Whether it is in one of the waits that sleep, which `machine.waits` lists."""
        return bool(self.wait and self.wait.call_status is None and self.wake_at)

    @property
    def is_held(self) -> bool:
        """Whether it cannot go on towards its start, because it waits, has started or has ended."""
        is_under_way = self.status in (CallStatus.PROPOSED, CallStatus.CLEARED)
        return not is_under_way or self.wake_at is not None

    def move(self, status: CallStatus, *, after_restore: bool = False) -> None:
        """Change the call's status, which ends any wait. Nothing else may set the status.

        Args:
            status: The new status.
            after_restore: The row comes from a backup, which may have missed several transitions.

        Raises:
            ValueError: The machine's table does not allow the change.
        """
        if status is self.status:
            return
        is_next = status in CALL_TRANSITIONS[self.status]
        if not (is_next or (after_restore and can_reach(self.status, status))):
            raise ValueError(f"A call cannot go from {self.status} to {status}.")
        self.status = status
        self.end_wait()

    def begin_wait(self, wait: Wait, why: str | None = None, until: datetime | None = None) -> None:
        """Make the call wait, with the status that the table of waits gives.

        Args:
            wait: The kind of wait.
            why: A phrase for people, such as "An answer from the user".
            until: When the workflow must look at the call again, even if nothing wakes it.
        """
        self.move(wait.call_status or self.status)
        self.wait, self.waits_for, self.wake_at = wait, why, until

    def end_wait(self) -> None:
        """Forget what the call waited for."""
        self.wait = self.waits_for = self.wake_at = None

    def seconds_to_sleep(self, now: datetime) -> float | None:
        """Return how long the workflow sleeps before it tries the call again.

        Args:
            now: The present time.

        Returns:
            None unless the call `sleeps`.
        """
        if self.sleeps and self.wake_at:
            return max(0.0, (self.wake_at - now).total_seconds())
        return None


@dataclass(kw_only=True)
class BodyRow(Row):
    """A worker's lease on a mutation's running function. See `guards.worker_liveness`."""

    table = "bodies"

    id: str
    run: str
    turn: int
    position: int
    alive_until: datetime


@dataclass(kw_only=True)
class CallbackRow(Row):
    """A callback that has arrived. See `runs.callbacks`."""

    table = "callbacks"

    id: str
    name: str
    kind: str
    """`data`, `error` or `progress`."""
    body: str | None
    """The data as JSON, or the text. It is stored only while the callback is kept for a call."""
    repeated: bool = False
    """Whether it is an error, and not the first with its name."""
    sender: str
    idempotency_key: str | None = None
    request_digest: str = ""
    receipt: dict[str, Any] = field(default_factory=dict)
    """What its sender was told, which a repeat of the request is told too."""
    run: str | None = None
    """A run that used it, with which it is erased."""
    created_at: datetime


class ApprovalStatus(StrEnum):
    """Where an approval stands. These names are stored."""

    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"
    """It was granted, and then rejected before its call started."""
    EXPIRED = "expired"
    STALE = "stale"
    """It no longer holds, for instance because its facts changed."""
    CANCELLED = "cancelled"
    """No decision is needed any more, for instance because the run was cancelled."""


class Cause(StrEnum):
    """Why a person is asked, when the tool's declaration is not the reason. These are stored."""

    FACTS = "facts_changed"
    APPROVERS = "approvers_changed"
    EDITED = "edited"
    RESTORED = "restored"
    IN_DOUBT = "in_doubt"
    FORK = "fork"
    UNTRUSTED = "untrusted"
    RULE_FAILED = "rule_failed"
    REJECTED = "rejected_before"
    LIMIT = "over_limit"


@dataclass(kw_only=True)
class ApprovalRow(Row):
    """A request to approve one call with exactly these arguments, and the decision on it.

    A call can have several, since one that goes stale is followed by a new one.
    """

    table = "approvals"
    content = ("arguments", "proposed_arguments", "summary", "facts", "changes", "note", "reason")

    id: str
    run: str
    turn: int
    position: int
    tool: str
    resource: str | None
    arguments: dict[str, Any]
    proposed_arguments: dict[str, Any] | None = None
    """What the model asked for, if an approver has edited the arguments."""
    summary: str
    facts: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)
    """How the facts differ from those of the approval that went stale before it."""
    note: str | None = None
    """Why a person is asked, if that is not obvious."""
    cause: str | None = None
    """The `Cause` that the note explains. It is None in rows from before migration 14."""
    permission: str
    """The permission that it takes to decide it."""
    escalated_to: list[str] = field(default_factory=list)
    """The permissions whose holders can decide it too, since it has waited so long."""
    later_permissions: list[str] = field(default_factory=list)
    """The permissions to which it has yet to escalate, soonest first."""
    escalate_at: list[datetime] = field(default_factory=list)
    """The time for each of those."""
    limit_usage: dict[str, str] | None = None
    """If a rule gave it, what it has added to each counter. See `guards.rule_limits`."""
    attachments: list[dict[str, Any]] = field(default_factory=list)
    """The run's files when a person was asked. See `queries.attachments`."""
    barred: list[str] = field(default_factory=list)
    """Principals who may not decide it, whatever their permissions."""
    votes_needed: int = 1
    votes: list[str] = field(default_factory=list)
    """The principals who have approved it so far."""
    remind_at: datetime | None = None
    not_before: datetime | None = None
    """When the call will start, if its tool delays it. The expiry counts from then."""
    status: ApprovalStatus = ApprovalStatus.PENDING
    decided_by: str | None = None
    reason: str | None = None
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None

    def __post_init__(self) -> None:
        self.status = ApprovalStatus(self.status)

    @property
    def permissions(self) -> list[str]:
        """The permissions of which any one suffices to decide it."""
        return [self.permission, *self.escalated_to]

    @property
    def due_at(self) -> datetime:
        """When it next needs attention: for an escalation, its reminder or its expiry."""
        is_pending = self.status is ApprovalStatus.PENDING
        sooner = [*self.escalate_at, self.remind_at] if is_pending else []
        return min(filter(None, (*sooner, self.expires_at)))
