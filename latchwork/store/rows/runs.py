"""A run's row. The table is wide, so its columns are declared in groups, by what they are for."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from latchwork.agents.budget import Budget
from latchwork.machine.run import STATUS_TRANSITIONS, RunStatus
from latchwork.names import DEFAULT_TENANT, qualified
from latchwork.store.errors import Conflict
from latchwork.store.rows.base import Row

IS_OPEN = "status in ('running', 'waiting', 'halted')"
"""SQL for whether a row of `runs` has not ended."""


@dataclass(kw_only=True)
class _RequestColumns:
    """What was asked for, and by whom. These are fixed when the run is accepted."""

    id: str
    agent: str
    definition: str
    """The digest of the agent's definition, as it was when the run began."""
    task_queue: str
    tenant: str = DEFAULT_TENANT
    principal: str
    """The id of the principal who started it."""
    end_user: str | None
    thread: str | None
    input: Any
    metadata: dict[str, Any]
    tools: list[str]
    """The only tools that the run may ever call."""
    dry_run: bool
    toolset_call: bool = False
    """Whether it makes one call for a toolset's caller. Its `thread` is then only a label."""
    region: str | None
    idempotency_key: str | None = None
    request_digest: str = ""
    """Tells a repeat of the request from another request with the same idempotency key."""
    trace_id: str
    traceparent: str | None = None
    """The W3C trace context of the span that started the run."""
    tracestate: str | None = None
    baggage: dict[str, str] | None = None
    """The OpenTelemetry baggage of whatever started the run. It can name users."""
    created_at: datetime


@dataclass(kw_only=True)
class _LineageColumns:
    """The runs from which this one derives. `inherit` says what it takes over from them."""

    extends: str | None = None
    """The run whose transcript, up to `first_message`, comes before this one's."""
    parent: str | None = None
    undoes: str | None = None
    forked_from: str | None = None
    origin: str | None = None
    """The run from which this fork descends, through any other forks."""
    fork_goal: int | None = None
    """In a fork, the number of the message that holds the input, which is usually inherited."""


@dataclass(kw_only=True)
class _LifecycleColumns:
    """The run's status, and how it came to have it."""

    status: RunStatus = RunStatus.RUNNING
    status_since: datetime
    output: Any = None
    stop_reason: str | None = None
    stop_detail: str | None = None
    cancel_reason: str | None = None
    """Set once the run has been asked to stop. It ends when its started mutations have settled."""
    resumes: int = 0
    """How many times it has been resumed. The workflow notices a resume by this count."""
    start_at: datetime | None = None
    """The time before which it takes no turn."""
    revived_at: datetime | None = None
    """When it last stopped being halted."""
    detached: bool = False
    """Whether it has lost its workflow. None may act for it until a new one starts from its rows.
    """
    restored_at: datetime | None = None
    """When a restore took it or its parent back in time, so that it may have done more than shown.
    """
    fence: datetime | None = None
    """When the one activity attempt that may record the next turn was scheduled."""


@dataclass(kw_only=True)
class _SpendingColumns:
    """The run's budget, and how much of it has been used."""

    budget: dict[str, Any]
    turn: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: Decimal | None = Decimal(0)
    """None once the price of any model call was unknown."""
    seconds: float = 0
    """The time spent running, up to `status_since`."""
    asleep_since: datetime | None = None
    """Since when it has been running with nothing to do but sleep, which spends no `seconds`."""
    queued_since: datetime | None = None
    """Since when some of its work has waited for a worker, which spends no `seconds` either."""
    queued_seconds: float = 0
    """The time spent in queues, up to `queue_counted_at`."""
    queue_counted_at: datetime | None = None
    """No time before this is taken off `seconds` again, so that waits which overlap count once."""
    lent: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The budget of each child run whose result has not been collected."""
    child_steps: int = 0
    child_calls: int = 0


@dataclass(kw_only=True)
class _ContextColumns:
    """What the model is sent. Messages are numbered from the start of the thread."""

    first_message: int = 0
    next_message: int = 0
    epoch: str | None = None
    instructed: bool = False
    """Whether `epoch` holds this run's own instructions. Until then they are an earlier run's."""
    has_handles: bool = False
    """Whether a long result is stored behind a handle, so that `read_result` is offered."""
    discarded: list[int] = field(default_factory=list)
    """The message numbers of the results that the model asked to forget."""
    shortlist: list[str] | None = None
    """The most relevant tools, once they have been ranked."""
    briefed_turn: int = -1
    """The last turn before which notes, documents or warnings were added."""
    memo: dict[str, Any] | None = None
    """The state of a pipeline or a strategy."""
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    """The key from which redaction derives the thread's placeholders."""


@dataclass(kw_only=True)
class _ModelCallColumns:
    """What the last model calls have shown, which shapes the next request."""

    model_failures: int = 0
    """The number of attempts that have failed in a row."""
    model_versions: dict[str, str] = field(default_factory=dict)
    """The version that first answered for each model."""
    replacements: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """By stage, the models that replaced a retired one. The last of them is in use."""
    sent_bytes: int = 0
    """The size of this epoch's last request."""
    sent_tokens: int | None = None
    """That request's size in tokens, if the provider reported it."""
    overflowed: bool = False
    """Whether the provider found the last request too long."""
    trials: list[list[str]] = field(default_factory=list)
    """The sets of content left out to find what the provider rejects. The last is being tried."""


@dataclass(kw_only=True)
class _GuardColumns:
    """What the guards against loops, repeats and untrusted content remember."""

    untrusted: str | None = None
    """The first untrusted thing that the thread read."""
    mark_is_shared: bool = False
    """Whether only another call on a toolset's thread has read that, and this run has not."""
    progress_turn: int = 0
    """The last turn that had a new result."""
    learnt_at: int = 0
    """The message that last told the model something new. Earlier mutations may be repeated."""
    seen: list[str] = field(default_factory=list)
    """Digests of the latest calls with their results."""


@dataclass(kw_only=True)
class _RecordColumns:
    """How far the run's steps and its audit chain have got."""

    last_step: int = 0
    last_note: int = 0
    """The step of the latest message from a person."""
    replied_through: int = 0
    """The step of the latest message that was replied to while the run waited."""
    read_through: int = 0
    """The step of the latest message that has joined the transcript."""
    audit_salt: str | None = None
    audit_length: int = 0
    audit_head: str | None = None
    erased_at: datetime | None = None


@dataclass(kw_only=True)
class RunRow(
    _RecordColumns,
    _GuardColumns,
    _ModelCallColumns,
    _ContextColumns,
    _SpendingColumns,
    _LifecycleColumns,
    _LineageColumns,
    _RequestColumns,
    Row,
):
    """One run. To add a column, add a field to the group that it belongs to, and a migration."""

    table = "runs"
    content = ("input", "metadata", "output", "stop_detail", "untrusted", "memo", "baggage")

    def __post_init__(self) -> None:
        self.status = RunStatus(self.status)

    @property
    def ceilings(self) -> Budget:
        """The run's budget, parsed."""
        return Budget.model_validate(self.budget)

    @property
    def user_as_principal(self) -> str | None:
        """The id that the run's end user would have as a principal of its tenant."""
        return self.end_user and qualified(self.end_user, self.tenant)

    @property
    def goal(self) -> int:
        """The number of the message that holds the input. In a fork it can be an inherited one."""
        return self.first_message if self.fork_goal is None else self.fork_goal

    @property
    def unlent(self) -> Budget:
        """The run's budget, less the shares that it has lent to child runs."""
        ceilings = self.ceilings
        left = {
            name: max(0, ceiling - sum(share[name] or 0 for share in self.lent.values()))
            for name in ("steps", "tool_calls", "tokens", "cost")
            if self.lent and (ceiling := getattr(ceilings, name)) is not None
        }
        return ceilings.model_copy(update=left)

    def counters(self) -> dict[str, int]:
        """Return the ceilings that the machine enforces.

        The machine counts only the run's own turns and calls, so what children hold or have used is
        taken off.
        """
        of_children = {"steps": self.child_steps, "tool_calls": self.child_calls}
        return {name: n - of_children.get(name, 0) for name, n in self.unlent.counters().items()}

    @property
    def has_unread(self) -> bool:
        """Whether a person has sent a message that has not yet joined the transcript."""
        return self.last_note > self.read_through

    @property
    def awaits_reply(self) -> bool:
        """Whether a person's latest message has neither been replied to nor read in a turn."""
        return self.last_note > max(self.replied_through, self.read_through)

    def move(self, status: RunStatus, at: datetime) -> None:
        """Change the run's status, and update the time that it has spent. Nothing else may set it.

        Args:
            status: The new status.
            at: The time of the change.

        Raises:
            ValueError: The machine's table does not allow the change.
        """
        if status is self.status:
            return
        if status not in STATUS_TRANSITIONS[self.status]:
            raise ValueError(f"A run cannot go from {self.status} to {status}.")
        if self.status is RunStatus.HALTED:
            self.revived_at = at
        self.leave_queue(at)
        self.seconds, self.queued_since = self.seconds_at(at), None
        self.status, self.status_since, self.asleep_since = status, at, None

    def set_asleep(self, asleep: bool, at: datetime) -> None:
        """Stop or restart the count of `seconds` while the run stays running.

        Args:
            asleep: Whether all of its work sleeps from now on.
            at: The time of the change.
        """
        if asleep and self.status is RunStatus.RUNNING:
            self.asleep_since = self.asleep_since or at
        elif self.asleep_since:
            self.seconds -= (at - self.asleep_since).total_seconds()
            self.asleep_since, self.queue_counted_at = None, at

    def enter_queue(self, since: datetime) -> None:
        """Mark a running run as waiting for a worker.

        Args:
            since: When the wait began.
        """
        if self.status is RunStatus.RUNNING:
            self.queued_since = since

    def leave_queue(self, at: datetime, waited: float = 0) -> None:
        """End a wait for a worker, and take its time off `seconds`. Repeating this changes nothing.

        Args:
            at: When a worker took up the work.
            waited: How many seconds that work had waited, even if the run was never marked.
        """
        since = at - timedelta(seconds=waited)
        if self.queued_since and self.queued_since <= at:
            since, self.queued_since = min(since, self.queued_since), None
        if self.status is RunStatus.RUNNING and (since := self._uncounted(since)) < at:
            self.queued_seconds += (at - since).total_seconds()
            self.seconds -= max(0, (min(at, self.asleep_since or at) - since).total_seconds())
            self.queue_counted_at = at

    def _uncounted(self, since: datetime) -> datetime:
        """Return the start of the part of a wait that has not been taken off `seconds` yet."""
        return max(since, self.status_since, self.queue_counted_at or since)

    def require_content(self) -> None:
        """Raise `Conflict` if the run has been erased."""
        if self.erased_at:
            raise Conflict(
                f"{self.id} was erased on {self.erased_at:%Y-%m-%d}. Only its outline is left."
            )

    def seconds_at(self, now: datetime) -> float:
        """Return how long the run has spent running, and not waiting, halted or queued.

        Args:
            now: The present time.
        """
        running, now = self.status is RunStatus.RUNNING, self.asleep_since or now
        now = min(now, self._uncounted(self.queued_since)) if self.queued_since else now
        return self.seconds + (max(0, (now - self.status_since).total_seconds()) if running else 0)
