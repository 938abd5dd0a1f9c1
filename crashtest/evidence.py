"""Everything that the crash test records, which is all that the checks may read.

Times are seconds since the epoch. Postgres runs on the same machine, so its timestamps can be
compared with the driver's.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from crashtest.jobs import Job
from latchwork import views
from latchwork.names import qualified
from latchwork.steps import Step

Action = Literal["start", "approve", "reject", "cancel", "resume", "callback", "trespass"]
"""What a POST asks for. A `trespass` is a cancel by another tenant's admin, which must fail."""
FaultKind = Literal["kill", "pause", "reset", "black_hole", "silence", "latency", "failover"]
NETWORK_FAULTS: tuple[FaultKind, ...] = ("reset", "black_hole", "silence", "latency")
"""The faults that hit the links to a server. `network.Link` describes each."""


@dataclass
class ToolExecution:
    """One execution of a tool's function, as the external system saw it."""

    tool: str
    run: str
    job: str
    tenant: str
    key: str
    pid: int
    arguments: dict[str, Any]
    began: float
    took_effect: float | None = None
    ended: float | None = None

    @property
    def ref(self) -> str:
        """The name of the intended effect, with its tenant. See `PlannedCall.ref`."""
        return qualified(self.arguments["ref"], self.tenant)


@dataclass
class Prompt:
    """One request to the model, as the provider saw it."""

    job: str
    turn: int
    """The turn that was asked for, counted from 0."""
    at: float
    treatment: Literal["answered", "failed", "stalled", "cut"]
    tokens: int
    """The tokens that the provider billed."""


@dataclass
class Request:
    """One attempt to send a POST to an API."""

    job: str
    action: Action
    subject: str
    """The id of the run or approval acted on. For a start, it is the id that the API returned."""
    principal: str
    """The sender's id, which includes its tenant."""
    body: dict[str, Any]
    key: str = ""
    """The idempotency key. By default it is the job's name."""
    api: str = ""
    sent: float = 0
    shown: dict[str, Any] | None = None
    """The arguments that an approver was shown."""
    answered: float | None = None
    status: int | None = None
    receipt: views.CallbackReceipt | None = None

    @property
    def accepted(self) -> bool:
        """Whether the API answered with a success."""
        return self.status is not None and self.status < 300

    @property
    def refused(self) -> bool:
        """Whether the API answered with a 4xx status.

        A request that was neither accepted nor refused may or may not have been carried out.
        """
        return self.status is not None and 400 <= self.status < 500


@dataclass
class Fault:
    """One fault in the storm, and how much work it interrupted."""

    node: str
    fault_kind: FaultKind
    at: float
    runs_in_flight: int
    caught: int
    """How many mutations or POSTs it interrupted. See `Testbed.work_in`."""


@dataclass
class CallRecord:
    """A call as it is stored in Latchwork's database at the end."""

    label: str
    tool: str
    arguments: dict[str, Any]
    status: str
    started_at: float | None
    tenant: str

    @property
    def ref(self) -> str:
        """The name of the intended effect, with its tenant. See `PlannedCall.ref`."""
        return qualified(self.arguments["ref"], self.tenant)


@dataclass
class Workflow:
    """A run's workflow as Temporal reports it at the end."""

    status: str
    """Temporal's status for the workflow, such as RUNNING."""
    says: str | None
    """The run's status according to the workflow's result, or else to its search attribute."""

    @classmethod
    def of(cls, run: views.Run) -> "Workflow":
        """Return what Temporal should report for a run's workflow.

        Args:
            run: The run, as the API reports it.
        """
        return cls("COMPLETED" if run.status.ended else "RUNNING", run.status.value)


@dataclass
class RunRecord:
    """What Latchwork reports about one run at the end."""

    run: views.Run
    steps: list[Step]
    approvals: list[views.Approval]
    calls: list[CallRecord]
    toolset_call: views.ToolsetCall | None = None
    """What a toolset's caller is told."""

    @property
    def job(self) -> str:
        """The name of the run's job, which was passed in the run's metadata."""
        return str(self.run.metadata["job"])


@dataclass
class Evidence:
    """The record of one crash test.

    The fields come in three groups: what the driver saw, which jobs belong to which scene, and what
    Latchwork and Temporal report at the end.
    """

    seed: int
    seconds: float = 0

    jobs: dict[str, Job] = field(default_factory=dict)
    executions: list[ToolExecution] = field(default_factory=list)
    due: dict[str, float] = field(default_factory=dict)
    """The time that the external system gave to each timed call, by the call's `ref`."""
    prompts: list[Prompt] = field(default_factory=list)
    malformed_prompts: list[str] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    unexpected_exits: list[str] = field(default_factory=list)
    given_up: list[str] = field(default_factory=list)
    """The jobs whose runs stopped making progress."""

    boundaries: dict[str, str] = field(default_factory=dict)
    """For each job of the `boundaries` scene, the boundary at which its worker was killed."""
    interrupted_at: dict[str, float] = field(default_factory=dict)
    """For each job whose recovery is timed, the time from which that counts."""
    started_in_a_fault: list[str] = field(default_factory=list)
    """Those among them whose runs had yet to begin."""
    lost_commits: dict[str, float] = field(default_factory=dict)
    """For each job of the `lost_commits` scene, the time of the failover."""
    slow: list[str] = field(default_factory=list)
    """The jobs of the `slow` scene."""

    runs: dict[str, RunRecord] = field(default_factory=dict)
    workflows: dict[str, Workflow] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    """A description of each lock and outbox entry that was left at the end."""
    audit_entries: int = 0
    audit_faults: list[views.AuditFault] = field(default_factory=list)

    def without_lost_commits(self) -> "Evidence":
        """Return the evidence of only those jobs whose record should be complete."""
        lost = self.lost_commits
        runs = {name for name, record in self.runs.items() if record.job in lost}
        return replace(
            self,
            jobs={name: job for name, job in self.jobs.items() if name not in lost},
            executions=[each for each in self.executions if each.job not in lost],
            runs={name: record for name, record in self.runs.items() if name not in runs},
            workflows={name: it for name, it in self.workflows.items() if name not in runs},
        )

    def save(self, path: Path) -> None:
        """Write the evidence as JSON.

        Args:
            path: The file to write.
        """
        path.write_bytes(TypeAdapter(Evidence).dump_json(self, indent=1))

    @staticmethod
    def load(path: Path) -> "Evidence":
        """Read evidence that `save` wrote.

        Args:
            path: The file to read.
        """
        return TypeAdapter(Evidence).validate_json(path.read_bytes())
