"""The objects that the REST API returns, which the clients return too.

These classes' docstrings and field descriptions are published in the OpenAPI document.
"""

import mimetypes
import re
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, computed_field

from latchwork.agents.budget import Budget
from latchwork.attachment import Attachment
from latchwork.machine.call import Effect
from latchwork.machine.run import RunStatus
from latchwork.machine.waits import Wait
from latchwork.names import DEFAULT_TENANT

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    """One page of a list."""

    items: list[T]
    next: str | None = Field(None, description="Pass it as `cursor` for the next page.")


class PartialResult(BaseModel):
    """A call that succeeded before its run stopped."""

    call: str
    tool: str
    arguments: dict[str, Any]
    result: str = Field(description="Its first 1,000 characters.")


class Stop(BaseModel):
    """Why a run halted, failed or was cancelled, and what it had done by then."""

    reason: str
    detail: str
    partial: list[PartialResult] = Field(description="The last 20 calls that succeeded.")


class Incident(BaseModel):
    """Something that an operator should look at, such as a halted run or an expired approval."""

    run: str
    agent: str
    status: Literal["halted", "failed", "overrunning", "expired", "blocking"]
    reason: str
    detail: str | None
    created_at: datetime
    call: str | None = Field(None, description="The call that overran, or whose approval expired.")
    open: bool = Field(description="The run is still halted or blocking, or the call still runs.")


class Usage(BaseModel):
    """How much of its budget a run has used, including its child runs that have ended."""

    steps: int
    tool_calls: int
    tokens: int
    cost: float | None = Field(description="Dollars. Null where a model's price is unknown.")
    seconds: float


class OpenCall(BaseModel):
    """A call that has no result yet, whose outcome is unknown, or that runs past its timeout."""

    call: str = Field(description="Its turn and position, such as `3.0`, as `resume` takes it.")
    tool: str
    effect: Effect
    arguments: dict[str, Any]
    status: str
    wait: str | None = Field(
        None, description=f"What it waits for, if anything: one of {', '.join(Wait)}."
    )
    waits_for: str | None = Field(None, description="Details of the wait in words, if it has any.")
    wake_at: datetime | None = Field(None, description="When the wait is next checked.")
    late_result: str | None = Field(
        None, description="A result that came after it was given up on."
    )
    callback: str | None = Field(None, description="The name of the callback that completes it.")
    progress: str | None = Field(None, description="How far it was last said to have got.")
    overrunning: bool = Field(False, description="It runs on past its timeout, and keeps its lock.")


class CallReference(BaseModel):
    """One call of one run."""

    run: str
    call: str


class CallbackReceipt(BaseModel):
    """What became of a callback."""

    name: str
    outcome: Literal["delivered", "late", "kept", "ignored"] = Field(
        description="`late` if its calls had stopped waiting. If it has none, a result is `kept` "
        "for 7 days, and progress is `ignored`."
    )
    calls: list[CallReference]


class EndedWaits(BaseModel):
    """The waits of a run that were ended early."""

    run: str
    calls: list[str] = Field(description="Empty if it was the run's `start_at` that was ended.")


class OpenQuestion(BaseModel):
    """A question that a run has asked with `ask_user`, and that waits for its answer."""

    id: str = Field(description="Send it as `question` with the answer.")
    text: str


class Run(BaseModel):
    """One task that an agent carries out, from an input to an answer."""

    id: str
    tenant: str = DEFAULT_TENANT
    agent: str
    thread: str | None
    user: str | None
    principal: str
    status: RunStatus
    input: Any
    output: Any
    stop: Stop | None
    unserved: str | None = Field(None, description="Why no worker can continue it at the moment.")
    queued_since: datetime | None = Field(
        None, description="Since when it has waited for a worker, if it does now."
    )
    queued_seconds: float = Field(
        0, description="How long its earlier waits for a worker took. They spend no `seconds`."
    )
    usage: Usage
    budget: Budget
    tools: list[str]
    dry_run: bool
    region: str | None
    parent: str | None = Field(description="The run that started this one as a sub-agent.")
    undoes: str | None = Field(description="The run whose writes this one reverses.")
    forked_from: str | None
    untrusted: str | None = Field(
        description="The untrusted content that the thread has read. Its mutations need a person."
    )
    metadata: dict[str, Any]
    open_calls: list[OpenCall] = Field(description="The calls that are not settled yet.")
    trace_id: str
    start_at: datetime | None = Field(None, description="Until then, it waits to take a turn.")
    created_at: datetime
    ended_at: datetime | None
    erased_at: datetime | None = Field(description="When its text was replaced by `[erased]`.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def questions(self) -> list[OpenQuestion]:
        """The questions that wait for an answer, in the order in which they were asked."""
        return [
            OpenQuestion(id=call.call, text=call.arguments["question"])
            for call in self.open_calls
            if (call.tool, call.status) == ("ask_user", "awaiting")
        ]


class AttachmentInfo(BaseModel):
    """A file that a run was given, or that one of its tools returned."""

    number: int = Field(description="Its place among the approval's attachments, from 1.")
    name: str = Field(description="The name that its sender gave it, which can be any text.")
    media_type: str
    size: int = Field(description="Its length in bytes.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def filename(self) -> str:
        """A name under which it is safe to save: no path, and the extension of its real type."""
        stem = re.sub(r"[^\w-]+", "_", re.sub(r"\.\w{1,5}$", "", self.name)).strip("_-")[:50]
        known = ".webp" if self.media_type == "image/webp" else None  # Python 3.11 lacks this one.
        return (stem or "file") + (known or mimetypes.guess_extension(self.media_type) or ".bin")


class Approval(BaseModel):
    """A request to let one call run with exactly these arguments, and what was decided."""

    id: str
    tenant: str = DEFAULT_TENANT
    run: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    proposed_arguments: dict[str, Any] | None = Field(description="The arguments before any edit.")
    summary: str
    facts: dict[str, Any]
    changes: dict[str, Any] = Field(description="Facts that changed since it was last approved.")
    note: str | None = Field(description="Why a person is asked, where that is not obvious.")
    attachments: list[AttachmentInfo] = Field(
        default_factory=list, description="The run's files, as of when a person was asked."
    )
    context: str | None = Field(
        None, description="What a toolset's caller says about the call. Nothing has verified it."
    )
    permission: str
    escalated_to: list[str] = Field(
        default_factory=list, description="Holders of these permissions can decide it too."
    )
    barred: list[str] = Field(description="Principals who may not decide it.")
    votes: list[str] = Field(description="Who has approved exactly these arguments.")
    votes_needed: int
    trace_id: str
    turn: int
    call: str
    status: Literal["pending", "approved", "rejected", "withdrawn", "expired", "stale", "cancelled"]
    can_withdraw: bool = Field(False, description="It is granted, and its call has not started.")
    decided_by: str | None
    reason: str | None
    created_at: datetime
    not_before: datetime | None = Field(None, description="The call does not start before this.")
    expires_at: datetime
    decided_at: datetime | None

    @property
    def permissions(self) -> list[str]:
        """The permissions of which any one suffices to decide it."""
        return [self.permission, *self.escalated_to]


class ThreadMessage(BaseModel):
    """Something that the end user said or was told in a conversation."""

    role: Literal["user", "assistant"]
    text: str
    run: str


class ResourceEvent(BaseModel):
    """One thing that happened to a call on a resource."""

    at: datetime
    event: str = Field(
        description="`call.proposed`, `call.started`, or one of the call's steps, such as "
        "`approval.approved`, `guard.overrun` or `call.succeeded`."
    )
    by: str | None = Field(description="Who decided or settled it, or whose run proposed the call.")
    run: str
    agent: str
    principal: str
    user: str | None
    dry_run: bool
    call: str
    tool: str
    arguments: dict[str, Any] = Field(description="The call's arguments at that time.")
    text: str | None = Field(description="The first 1,000 characters of a summary or a result.")
    reason: str | None = Field(description="The reason that an approver gave.")
    approval: str | None


class AuditEntry(BaseModel):
    """One entry in the audit log. Its hash covers the entry before it in its chain."""

    chain: str = Field(description="A run's id, `key:NAME` or `tool:NAME`.")
    number: int
    at: datetime
    event: str
    actor: str | None
    detail: dict[str, Any]
    digests: dict[str, str] = Field(description="Hashes of the content, salted for each run.")
    hash: str


class AuditFault(BaseModel):
    """A place where a chain of the audit log fails its check."""

    chain: str
    number: int
    problem: str


class Verification(BaseModel):
    """The outcome of checking the audit log: how much was checked, and the faults found."""

    chains: int
    entries: int
    faults: list[AuditFault]
    next: str | None = Field(None, description="Pass it as `cursor` to check the next chains.")


class ErasedRun(BaseModel):
    """A run that an erasure removed or, in a preview, would remove."""

    id: str
    agent: str
    principal: str
    status: RunStatus
    why: str = Field(description="That it was asked for, or how it relates to a run that was.")
    obstacle: str | None = Field(description="What must be resolved before anything is erased.")


class Erasure(BaseModel):
    """What an erasure removed or, in a preview, would remove."""

    erased: bool = Field(description="False for a preview.")
    runs: list[ErasedRun]
    schedules: list[str] = Field(description="The ids of the schedules that are deleted too.")


class BatchRun(BaseModel):
    """A run that matched a request to cancel or resume many, as it was before that request."""

    id: str
    agent: str
    tenant: str
    status: RunStatus
    reason: str | None = Field(description="Why it had halted, if it had.")
    obstacle: str | None = Field(None, description="Why it was left as it was, or would be.")


class Batch(BaseModel):
    """The runs that were cancelled or resumed together or, in a preview, would be."""

    preview: bool
    items: list[BatchRun]
    next: str | None = Field(None, description="Pass it as `cursor` to go on with the next runs.")


EventName = Literal[
    "approval.requested",
    "approval.escalated",
    "approval.reminder",
    "approval.approved",
    "approval.rejected",
    "approval.withdrawn",
    "approval.expired",
    "approval.stale",
    "approval.cancelled",
    "run.halted",
    "run.succeeded",
    "run.failed",
    "run.cancelled",
    "call.settled",
    "schedule.skipped",
]


class WebhookProgress(BaseModel):
    """How far behind a receiver is."""

    backlog: int = Field(description="The number of events that are still to be delivered.")
    age: float = Field(description="The seconds for which the oldest of those has waited.")
    given_up: int = Field(description="The number of events that have used up their tries.")
    error: str | None = Field(description="The error of the newest event that has not arrived.")
    stopped: bool = Field(description="The receiver answered 410, so it must be resumed.")
    paused_until: datetime | None


class WebhookStatus(WebhookProgress):
    """How far behind a webhook of latchwork.toml is."""

    task_queue: str
    name: str


class WebhookEndpoint(WebhookProgress):
    """A tenant's own webhook, which is sent only that tenant's events."""

    id: str
    tenant: str
    description: str
    origin: str = Field(description="Its URL's scheme, host and port. The rest can hold a token.")
    events: list[str]
    agents: list[str] | None = Field(description="Whose events are sent. Null means all.")
    allow_private: bool = Field(description="Its URL may lead to a private or loopback address.")
    old_secrets_until: datetime | None = Field(description="When the last rotation's overlap ends.")
    created_at: datetime


class IssuedEndpoint(WebhookEndpoint):
    """An endpoint with its new signing secret."""

    secret: str = Field(repr=False, description="It cannot be read again.")


DeliveryStatus = Literal["pending", "delivered", "given_up"]


class WebhookDelivery(BaseModel):
    """One event for one webhook, and how far it has got."""

    id: str = Field(description="What the receiver gets as the header `webhook-id`.")
    task_queue: str = Field(description="It is empty for a tenant's endpoint.")
    webhook: str = Field(description="The webhook's name, or the id of a tenant's endpoint.")
    event: str
    run: str
    tenant: str
    status: DeliveryStatus
    tries: int = Field(description="The tries since it was last queued.")
    error: str | None = Field(description="Why the last try failed, unless it has arrived since.")
    created_at: datetime
    due_at: datetime | None = Field(description="When it is next tried, if it is pending.")
    delivered_at: datetime | None


class ToolInfo(BaseModel):
    """One of an agent's tools."""

    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect
    approval: bool
    paused_by: str | None


class AgentInfo(BaseModel):
    """An agent that a worker has published."""

    name: str
    version: str = Field(description="The digest of its definition.")
    model: str
    input: dict[str, Any]
    tools: list[ToolInfo]
    description: str
    strategy: str
    mermaid: str | None = Field(description="A pipeline's graph.")
    budget: Budget


class ToolsetTool(ToolInfo):
    """One of a toolset's tools."""

    untrusted: bool = Field(description="Its results can hold a stranger's words.")
    has_key: bool = Field(description="It has a business key, so a repeat has no second effect.")
    has_undo: bool


class ToolsetInfo(BaseModel):
    """A toolset that a worker has published."""

    name: str
    version: str = Field(description="The digest of its definition.")
    description: str
    trust_mcp_clients: bool
    tools: list[ToolsetTool] = Field(description="Only those that the caller may use.")


ToolsetCallStatus = Literal[
    "running", "waiting", "succeeded", "refused", "rejected", "expired", "failed", "unknown",
    "cancelled",
]  # fmt: skip


class ToolsetCall(BaseModel):
    """A call that a caller proposed to a toolset, and what has become of it."""

    id: str
    run: str = Field(description="The run that makes it, to undo, export, resume or erase.")
    tenant: str = DEFAULT_TENANT
    toolset: str
    tool: str
    arguments: dict[str, Any] = Field(description="With any defaults, and an approver's edit.")
    principal: str
    user: str | None
    thread: str | None
    metadata: dict[str, Any]
    context: str | None = Field(description="The caller's unverified words for the approver.")
    untrusted: str | None = Field(description="The untrusted content that its thread has read.")
    status: ToolsetCallStatus
    result: Any = Field(description="All that the tool returned, if the call has succeeded.")
    attachments: list[Attachment] = Field(description="The images and PDFs that it returned.")
    reason: str | None = Field(description="Why it has no result, for a person.")
    progress: str | None = Field(None, description="Its latest progress, until it has settled.")
    queued_since: datetime | None = Field(
        None, description="Since when it has waited for a worker, if it does now."
    )
    approval: str | None = Field(description="The id of its latest approval, if it has any.")
    message: str = Field(description="What to tell the model, whatever the status.")
    created_at: datetime
    erased_at: datetime | None

    @property
    def settled(self) -> bool:
        """Whether the call has an outcome, so that it is neither `running` nor `waiting`."""
        return self.status not in ("running", "waiting")


class Firing(BaseModel):
    """One time at which a schedule was due or was triggered, and what came of it."""

    due_at: datetime
    fired_at: datetime
    triggered_by: str | None = Field(description="Who triggered it. Null if it came due.")
    outcome: Literal["started", "skipped", "missed", "refused"]
    detail: str | None = Field(description="Why no run started.")
    run: str | None


class Schedule(BaseModel):
    """A rule that starts a run at set times."""

    id: str
    tenant: str = DEFAULT_TENANT
    name: str
    principal: str = Field(description="Its creator, as whom its runs act.")
    status: Literal["active", "paused", "unauthorized"]
    run: dict[str, Any] = Field(description="The body with which each run is started.")
    cron: str | None
    every: int | None
    time_zone: str
    overlap: Literal["skip", "allow"]
    catch_up: int
    next_times: list[datetime] = Field(description="The next 10, or none while it is paused.")
    firings: list[Firing] = Field(description="The last 20, newest first.")
    created_at: datetime


class Spending(BaseModel):
    """The tokens and dollars of one group of model calls."""

    group: dict[str, str | None]
    calls: int
    input_tokens: int
    cached_tokens: int = Field(description="The input tokens that a provider read from its cache.")
    output_tokens: int
    cost: Decimal | None = Field(description="Dollars. Null if the price of any call is unknown.")
    known_cost: Decimal
    unpriced_calls: int
    estimated_calls: int = Field(description="The calls for which the provider gave no usage.")
    cache_hit_rate: float = Field(description="The share of calls served by the response cache.")
    cached_token_rate: float


class SentRequest(BaseModel):
    """The exact request that a step sent to a model, rebuilt from the run's record."""

    body: dict[str, Any]
    sha256: str = Field(description="The hash of the bytes that were sent, as stored at the time.")
    verified: bool = Field(description="The rebuilt body has that hash.")
    model: str
    model_version: str | None
    prompt_version: str = Field(description="A digest of the instructions.")
    definition: str
    menu: list[str]
    retrieved: list[str] = Field(description="The sources of the documents in the request.")


class Tenant(BaseModel):
    """A customer whose runs, approvals and keys are kept apart from all others'."""

    name: str
    status: Literal["active", "suspended", "erased"]
    daily_cap: Decimal | None = Field(description="The dollars that it may spend in a day (UTC).")
    monthly_cap: Decimal | None = Field(description="The same for a calendar month.")
    created_at: datetime


class KeyUse(BaseModel):
    """One of a principal's working keys. It has several while a rotation overlaps."""

    created_at: datetime
    last_used_at: datetime | None = Field(description="To within a minute. Null if never used.")
    retires_at: datetime | None = Field(description="When a key that was rotated stops working.")


class KeyHolder(BaseModel):
    """A principal, with what is known of its keys. The keys themselves are never stored."""

    name: str
    tenant: str
    permissions: list[str]
    status: Literal["active", "expired", "revoked"]
    keys: list[KeyUse] = Field(description="Newest first. Empty if it signs in by other means.")
    created_at: datetime
    expires_at: datetime | None
    vouched_at: datetime | None = Field(description="When it last signed in without a key.")
    revoked_at: datetime | None


class IssuedKey(KeyHolder):
    """A principal with its new key, which is shown only this once."""

    key: str = Field(repr=False)
