"""The steps of a run, as a union that is tagged by `kind`.

A step is one line of a run's record. Every step has the fields of `Step`. Its kind decides which
statuses it can have and which keys its `detail` can hold, and each subclass here spells that out. A
key is left out of `detail` when it has no value, so read one with `detail.get`.

The database and exports store these kinds, statuses and keys. Add to them, but never rename one.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, with_config
from typing_extensions import TypeAliasType, TypedDict

from latchwork.machine.call import Effect

StepKind = Literal[
    "input", "context", "documents", "epoch", "model", "code", "approval", "question", "child",
    "tool", "guard", "review", "run",
]  # fmt: skip
MoveStatus = Literal[
    "answer", "calls", "continue", "cut_off", "refusal", "empty", "rejected", "unused", "aside"
]


class Step(BaseModel):
    """One entry in a run's record. A client reads a kind that it does not know as a plain step."""

    number: int
    turn: int
    kind: str
    name: str = Field(description="The principal, model, tool, guard or reason.")
    status: str | None
    text: str | None
    call: str | None
    effect: Effect | None
    arguments: dict[str, Any] | None
    detail: Mapping[str, Any]
    seconds: float | None
    created_at: datetime


@with_config(extra="allow")
class Detail(TypedDict, total=False):
    """A step's detail. Keys that a later version adds are kept."""


class InputDetail(Detail, total=False):
    """`key` is the idempotency key of a message."""

    key: str


class InputStep(Step):
    """A person's words: the run's input, a later `note`, or the `answer` to a question."""

    kind: Literal["input"]
    status: Literal["note", "answer"] | None
    detail: InputDetail


class ContextDetail(Detail, total=False):
    """The sources of retrieved documents, or the digest of an epoch's first request."""

    sources: list[str]
    request: str


class ContextStep(Step):
    """A change in what the model is sent: a caller's `context`, `documents`, or a new `epoch`."""

    kind: Literal["context", "documents", "epoch"]
    status: Literal["note"] | None
    detail: ContextDetail


class ModelDetail(Detail, total=False):
    """What a model call was for, what it cost, what came back, and how to rebuild its request."""

    stage: str
    purpose: str
    aside: bool
    branch: int
    parent: int
    attempt: int

    tokens: dict[str, int]
    cost: str
    estimated: bool
    cache_hit: bool
    unchanged_prefix: float

    server: dict[str, Any]
    stream: bool
    response_id: str
    version: str
    stop_reason: str
    calls: list[str]
    fault: str
    error: str
    traceback: str

    request: str
    epoch: str
    messages: int
    only: list[int]
    menu: list[str]
    withheld: dict[str, str]
    trial: list[str]
    sources: list[str]
    max_output: int
    fallback: int
    replacement: int


class ModelStep(Step):
    """One attempt at a model call. `name` is the model."""

    kind: Literal["model"]
    status: MoveStatus | Literal["proposed", "error"] | None
    detail: ModelDetail


class CodeDetail(Detail, total=False):
    """The calls that code made, a pipeline's next stage, or a search branch and its score."""

    calls: list[str]
    next: str
    branch: int
    score: float


class CodeStep(Step):
    """A turn that code took in the model's place: a hook, a pipeline's stage or a strategy."""

    kind: Literal["code"]
    status: MoveStatus | Literal["valued"]
    detail: CodeDetail


class ApprovalDetail(Detail, total=False):
    """The approval's id, why a person was asked, and who decided."""

    approval: str
    cause: str
    note: str
    changes: dict[str, Any]
    votes: list[str]
    decided_by: str
    reason: str
    late: bool
    traceback: str


class ApprovalStep(Step):
    """An approval was asked for, voted on or closed. `name` is the tool."""

    kind: Literal["approval"]
    status: Literal[
        "pending", "vote", "reminder", "approved", "rejected", "withdrawn", "expired", "stale",
        "cancelled",
    ]  # fmt: skip
    detail: ApprovalDetail


class WaitDetail(Detail, total=False):
    """`child` is the id of the child run."""

    child: str


class WaitStep(Step):
    """A call began to wait for the answer to a `question`, or for a `child` run."""

    kind: Literal["question", "child"]
    status: Literal["pending", "running"]
    detail: WaitDetail


class ToolDetail(Detail, total=False):
    """Any guard that affected the outcome, its evidence, and how the outcome became known."""

    guard: str
    why: str
    sent: str
    returned: str
    done_in: str
    done_by: str
    summary: str
    facts: dict[str, Any]
    needs_person: bool

    child: str
    late: bool
    reconciled: bool
    resolved_by: str
    traceback: str
    reconcile_traceback: str


class ToolStep(Step):
    """A call's outcome. `name` is the tool."""

    kind: Literal["tool"]
    status: Literal["succeeded", "failed", "refused", "unknown", "unconfirmed"]
    detail: ToolDetail


class GuardDetail(Detail, total=False):
    """The guard's evidence, or who settled the matter."""

    ceiling: str
    needed: int
    room: int
    tools: list[str]
    cause: str
    traceback: str
    resolved_by: str
    released_by: str
    purpose: str


class GuardStep(Step):
    """A guard warned the model, held a call or stopped the run. `name` is the guard."""

    kind: Literal["guard"]
    status: None
    detail: GuardDetail


class RunDetail(Detail, total=False):
    """Who steered the run, the budget of a resume, an undo's run, or where a fork came from."""

    by: str
    budget: dict[str, Any]
    while_waiting: bool
    undone_by: str
    source: str
    step: int
    kept: int
    overrides: list[str]


class RunStep(Step):
    """The run as a whole was forked, stopped, resumed, undone or ended. `name` says why."""

    kind: Literal["run"]
    status: Literal["running", "stopping", "halted", "succeeded", "failed", "cancelled"] | None
    detail: RunDetail


class ReviewStep(Step):
    """A person's verdict on a run that has ended. `name` is the reviewer."""

    kind: Literal["review"]
    status: Literal["accepted", "flagged"]
    detail: Detail


KnownStep = Annotated[
    InputStep | ContextStep | ModelStep | CodeStep | ApprovalStep | WaitStep | ToolStep | GuardStep
    | RunStep | ReviewStep,
    Field(discriminator="kind"),
]  # fmt: skip
AnyStep = TypeAliasType("AnyStep", Annotated[KnownStep | Step, Field(union_mode="left_to_right")])
"""The fallback to `Step` lets a client read the steps of a newer server."""

_ANY_STEP = TypeAdapter[Step](AnyStep)


def read_step(fields: Mapping[str, Any]) -> Step:
    """Return a step as an instance of its kind's class.

    Args:
        fields: The step's fields. Any others are ignored.
    """
    return _ANY_STEP.validate_python(dict(fields))
