"""The smaller rows that belong to a run, most of which are written once and never change."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from latchwork.steps import StepKind
from latchwork.store.rows.base import Row


@dataclass(kw_only=True)
class EpochRow(Row):
    """A stretch of turns in which every request begins with exactly the same bytes.

    Providers cache a request's prefix, so the instructions, the tools and the earlier messages are
    changed only by beginning a new epoch.
    """

    table = "epochs"
    content = ("summary",)

    id: str
    run: str
    model: str
    instructions: str
    tools: dict[str, str]
    """For each declared tool, the digest of the definition that holds it."""
    first_native: int
    """Messages before this one are sent without their thinking, which is bound to another prefix.
    """
    redaction: str = ""
    """A digest of the rules of redaction and the salt with which it is sent."""
    first_message: int = 0
    """Messages before this one are replaced by `summary`, except those in `kept`."""
    summary: str | None = None
    kept: dict[str, Any] = field(default_factory=dict)
    """The run's input and its documents, by message number."""
    hidden: list[int] = field(default_factory=list)
    """The numbers of the results and documents whose text is left out."""
    withheld: list[str] = field(default_factory=list)
    """The places of content that is left out because the provider rejects it."""


@dataclass(kw_only=True)
class MessageRow(Row):
    """One message of a transcript. `transcripts.load` reads its body."""

    table = "messages"
    content = ("body",)

    run: str
    number: int
    body: dict[str, Any]


@dataclass(kw_only=True)
class ResultRow(Row):
    """The full result of a mutation, or of a call whose message holds only a part."""

    table = "results"
    content = ("text",)

    run: str
    message: int
    text: str
    form: str | None = None
    """`text` or `json` for what a tool returned, and `note` for our words in place of a result."""


@dataclass(kw_only=True)
class StepRow(Row):
    """One step of a run's record. `latchwork.steps` describes the kinds."""

    table = "steps"
    content = ("text", "detail")

    run: str
    number: int
    turn: int
    position: int | None
    kind: StepKind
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
    """The tokens and cost of one model call, from which daily caps and usage are summed.

    It is written before the call with the most that the call can use, and corrected afterwards.
    """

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
    """Whether it has been corrected. Until then it is a reservation."""
    cache_hit: bool
    created_at: datetime


@dataclass(kw_only=True)
class ResponseRow(Row):
    """A cached reply of a model, which an equal request can use until it expires."""

    table = "responses"
    content = ("reply",)

    id: str
    run: str
    key: str
    reply: dict[str, Any]
    expires_at: datetime


@dataclass(kw_only=True)
class RequestPartRow(Row):
    """The parts of a step's model request that cannot be rebuilt from the other rows."""

    table = "request_parts"
    content = ("body",)

    run: str
    step: int
    body: dict[str, Any]


@dataclass(kw_only=True)
class ReviewRow(Row):
    """A run that is to be reviewed once it has ended, and the verdict if there is one."""

    table = "reviews"
    primary_key = ("run",)

    run: str
    verdict: str | None = None
    reviewed_by: str | None = None


@dataclass(kw_only=True)
class EditRow(Row):
    """An approver's edit or a callback's data, which exists only while a worker checks it."""

    table = "edits"
    content = ("arguments", "fault")

    id: str
    run: str
    turn: int
    position: int
    arguments: dict[str, Any]
    fault: str | None = None
    """Why the worker refused the edit, if it did."""


@dataclass(kw_only=True)
class OutboxRow(Row):
    """Something that Temporal has yet to be told about a run. See `runs.outbox`."""

    table = "outbox"

    run: str
    action: str
    due_at: datetime
