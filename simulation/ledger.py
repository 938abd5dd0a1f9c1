"""The ledger: what the model, the tools, the people and Temporal saw, apart from Latchwork's rows.

Times are in seconds on the simulated clock. A call is known by its *place*: its run, turn and
position, as Temporal was told them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from simulation.jobs import Job
from simulation.process import Process

Place = tuple[str, int, int]
Answer = Literal["accepted", "refused", "lost"]


@dataclass
class ModelRequest:
    """A request that reached the model.

    Attributes:
        job: The job that its input names.
        tokens: The fewest tokens that it can have had.
        results: The texts of the tools' results in it.
        answer: The final answer that the model gave, if it gave one.
    """

    job: Job
    run: str
    turn: int
    at: float
    tokens: int
    results: list[str]
    answer: str | None = None


@dataclass
class Precondition:
    """One answer of a tool's precondition.

    Attributes:
        attempt: The activity's attempt that asked.
        facts: What it returned, or None if it refused the call.
    """

    attempt: object
    arguments: dict[str, Any]
    facts: dict[str, Any] | None
    at: float


@dataclass
class Execution:
    """One run of a tool's body.

    Attributes:
        tenant: Its `call.tenant`.
        key: Its `call.key`.
        attempt: The activity's attempt that ran it.
        process: That attempt's worker.
        ended_at: When it returned or raised, or its worker died.
        effect_at: When it changed the bank, if it did.
        declined: Whether it raised `Refused` or `Retry`, and so promised that nothing happened.
    """

    job: Job
    place: Place
    tool: str
    arguments: dict[str, Any]
    tenant: str
    key: str
    attempt: object
    process: Process
    at: float
    ended_at: float | None = None
    effect_at: float | None = None
    declined: bool = False


@dataclass
class Request:
    """One request of a person's. A repeat after a lost answer is another.

    Attributes:
        action: What was asked for, such as "approve".
        by: The person's name.
        tenant: The person's tenant.
        job: The job whose run it is about.
        detail: What the person asked for, and what they had been shown.
        result: What an accepted request returned.
    """

    action: str
    by: str
    tenant: str
    job: Job
    run: str | None
    at: float
    detail: dict[str, Any]
    answer: Answer = "lost"
    answered_at: float = 0
    result: Any = None


@dataclass
class Activity:
    """An activity, from when a workflow asked for it until the workflow had its result."""

    run: str
    command: Any
    at: float
    ended_at: float | None = None


@dataclass
class Ledger:
    """All that one seed recorded.

    Attributes:
        failures: The type of each failure of an attempt.
        endings: The status and the time with which each workflow ended.
        unexplained: What people met that nothing in the simulation should have caused.
    """

    jobs: list[Job] = field(default_factory=list)
    model_requests: list[ModelRequest] = field(default_factory=list)
    preconditions: list[Precondition] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    endings: dict[str, tuple[str, float]] = field(default_factory=dict)
    unexplained: list[str] = field(default_factory=list)
