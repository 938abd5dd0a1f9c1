"""The tables that change, as dataclasses. A field is a column."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, ClassVar

from latchwork.agents.budget import Budget
from latchwork.machine.call import CALL_TRANSITIONS, CallStatus, Effect
from latchwork.machine.run import RunStatus

RULE = "rule:auto_approve"
"""Who decided, where code did. No principal's name has a colon."""


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


class Row:
    table: ClassVar[str]
    primary_key: ClassVar[tuple[str, ...]] = ("id",)
    content: ClassVar[tuple[str, ...]] = ()
    """The columns that hold users' and models' words."""


@dataclass(kw_only=True)
class RunRow(Row):
    table = "runs"
    content = ("input", "metadata", "output", "stop_detail", "untrusted", "memo")

    id: str
    agent: str
    definition: str
    task_queue: str
    principal: str
    end_user: str | None
    thread: str | None
    extends: str | None = None
    """The run whose transcript, up to `first_message`, comes before this one's."""
    first_message: int = 0
    next_message: int = 0
    input: Any
    metadata: dict[str, Any]
    tools: list[str]
    """The capability set."""
    budget: dict[str, Any]
    dry_run: bool
    region: str | None
    undoes: str | None = None
    parent: str | None = None
    forked_from: str | None = None
    origin: str | None = None
    """The run from which this fork descends, through any others."""
    fork_goal: int | None = None
    trace_id: str
    traceparent: str | None = None
    """Names the span that started the run."""
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    """Keys the thread's placeholders."""
    idempotency_key: str | None = None
    request_digest: str = ""
    created_at: datetime

    status: RunStatus = RunStatus.RUNNING
    status_since: datetime
    output: Any = None
    stop_reason: str | None = None
    stop_detail: str | None = None
    cancel_reason: str | None = None
    resumes: int = 0
    revived_at: datetime | None = None
    """When it last stopped being halted."""
    turn: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: Decimal | None = Decimal(0)
    """None once a call's price was unknown."""
    seconds: float = 0
    """Spent running, up to `status_since`."""
    last_step: int = 0
    epoch: str | None = None
    fence: datetime | None = None
    """Names the one attempt that may record the next turn."""
    model_failures: int = 0
    sent_bytes: int = 0
    """The size of this epoch's last request."""
    sent_tokens: int | None = None
    """The same in the provider's tokens, where it said."""
    overflowed: bool = False
    """The provider found the last request too long."""
    model_versions: dict[str, str] = field(default_factory=dict)
    """The version that first answered for each model."""
    untrusted: str | None = None
    """The first untrusted thing that the thread read."""
    has_handles: bool = False
    discarded: list[int] = field(default_factory=list)
    """Results that the model asked to forget."""
    shortlist: list[str] | None = None
    """The most relevant tools, once they have been ranked."""
    last_note: int = 0
    """The step of the latest note from a person. The next two fields are step numbers too."""
    replied_through: int = 0
    read_through: int = 0
    briefed_turn: int = -1
    progress_turn: int = 0
    """The last turn that had a new result."""
    learnt_at: int = 0
    """The message that last told the model something."""
    seen: list[str] = field(default_factory=list)
    lent: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The budget of each child that has not been collected."""
    child_steps: int = 0
    child_calls: int = 0
    memo: dict[str, Any] | None = None
    """Where a pipeline or a strategy stands."""
    audit_salt: str | None = None
    audit_length: int = 0
    audit_head: str | None = None

    def __post_init__(self) -> None:
        self.status = RunStatus(self.status)

    @property
    def ceilings(self) -> Budget:
        return Budget.model_validate(self.budget)

    @property
    def goal(self) -> int:
        """The message that holds the input. In a fork, it can be one of those inherited."""
        return self.first_message if self.fork_goal is None else self.fork_goal

    @property
    def unlent(self) -> Budget:
        """The ceilings, less what children hold."""
        ceilings = self.ceilings
        left = {
            name: max(0, ceiling - sum(share[name] or 0 for share in self.lent.values()))
            for name in ("steps", "tool_calls", "tokens", "cost")
            if self.lent and (ceiling := getattr(ceilings, name)) is not None
        }
        return ceilings.model_copy(update=left)

    def counters(self) -> dict[str, int]:
        """The ceilings for the machine, which counts only the run's own turns and calls."""
        of_children = {"steps": self.child_steps, "tool_calls": self.child_calls}
        return {name: n - of_children.get(name, 0) for name, n in self.unlent.counters().items()}

    @property
    def has_unread(self) -> bool:
        return self.last_note > self.read_through

    def seconds_at(self, now: datetime) -> float:
        running = self.status is RunStatus.RUNNING
        return self.seconds + (max(0, (now - self.status_since).total_seconds()) if running else 0)


@dataclass(kw_only=True)
class CallRow(Row):
    table = "calls"
    content = ("arguments", "late_result")
    primary_key = ("run", "turn", "position")

    run: str
    turn: int
    position: int
    tool: str
    effect: Effect = Effect.READ
    definition: str = ""
    """The definition that holds the tool as it was offered."""
    signature: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    message: int
    """The place in the transcript that is kept for its result."""
    status: CallStatus = CallStatus.PROPOSED
    answered: bool = False
    """That place has been filled."""
    counted: bool = False
    """It has been counted against the budget."""
    edited: bool = False
    undone: bool = False
    fingerprint: str | None = None
    resource: str | None = None
    business_key: str | None = None
    tries: int = 0
    fence: datetime | None = None
    """Names the one attempt that may move this call."""
    started_at: datetime | None = None
    waits_for: str | None = None
    late_result: str | None = None
    child: str | None = None
    """The id that its run has or will have, where the tool is an agent."""

    def __post_init__(self) -> None:
        self.effect, self.status = Effect(self.effect), CallStatus(self.status)

    @property
    def label(self) -> str:
        return f"{self.turn}.{self.position}"

    def move(self, status: CallStatus) -> None:
        if status is self.status:
            return
        if status not in CALL_TRANSITIONS[self.status]:
            raise ValueError(f"A call cannot go from {self.status} to {status}.")
        self.status, self.waits_for = status, None


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    STALE = "stale"
    CANCELLED = "cancelled"


@dataclass(kw_only=True)
class ApprovalRow(Row):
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
    """What the model asked for, where the approver edited it."""
    summary: str
    facts: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)
    note: str | None = None
    """Why a person is asked, where that is not obvious."""
    permission: str
    barred: list[str] = field(default_factory=list)
    """Principals who may not decide it, whatever their permissions."""
    votes_needed: int = 1
    votes: list[str] = field(default_factory=list)
    remind_at: datetime | None = None
    status: ApprovalStatus = ApprovalStatus.PENDING
    decided_by: str | None = None
    reason: str | None = None
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None

    def __post_init__(self) -> None:
        self.status = ApprovalStatus(self.status)


@dataclass(kw_only=True)
class EpochRow(Row):
    """What stays byte-identical at the head of every request, until the next epoch."""

    table = "epochs"
    content = ("summary",)

    id: str
    run: str
    model: str
    instructions: str
    instructed_by: str
    """The agent whose instructions they are."""
    tools: dict[str, str]
    """For each declared tool, the digest of the definition that holds it."""
    first_native: int
    """Earlier turns are sent without their thinking, which is bound to another prefix."""
    redaction: str = ""
    """A digest of its rules and salt."""
    first_message: int = 0
    """Earlier messages are folded into `summary`, but for those that are `kept`."""
    summary: str | None = None
    kept: dict[str, Any] = field(default_factory=dict)
    """The goal and its documents, by message number."""
    hidden: list[int] = field(default_factory=list)
    """Results and documents whose text is left out."""


@dataclass(kw_only=True)
class MessageRow(Row):
    table = "messages"
    content = ("body",)

    run: str
    number: int
    body: dict[str, Any]


@dataclass(kw_only=True)
class ResultRow(Row):
    table = "results"
    content = ("text",)

    run: str
    message: int
    text: str


@dataclass(kw_only=True)
class StepRow(Row):
    table = "steps"
    content = ("text", "detail")

    run: str
    number: int
    turn: int
    position: int | None
    kind: str
    name: str
    status: str | None
    message: int | None
    """The message that holds this step's text, so that it is stored once."""
    text: str | None
    detail: dict[str, Any]
    seconds: float | None
    created_at: datetime


@dataclass(kw_only=True)
class ChargeRow(Row):
    table = "charges"

    id: str
    run: str
    agent: str
    principal: str
    end_user: str | None
    model: str
    stage: str
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: Decimal | None
    estimated: bool
    reported: bool = False
    cache_hit: bool
    created_at: datetime


@dataclass(kw_only=True)
class ResponseRow(Row):
    table = "responses"
    content = ("reply",)

    id: str
    run: str
    key: str
    reply: dict[str, Any]
    expires_at: datetime


@dataclass(kw_only=True)
class RequestPartRow(Row):
    table = "request_parts"
    content = ("body",)

    run: str
    step: int
    body: dict[str, Any]


@dataclass(kw_only=True)
class ReviewRow(Row):
    table = "reviews"
    primary_key = ("run",)

    run: str
    verdict: str | None = None
    reviewed_by: str | None = None


@dataclass(kw_only=True)
class OutboxRow(Row):
    table = "outbox"

    run: str
    action: str
    due_at: datetime
