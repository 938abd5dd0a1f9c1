"""Jobs: the plan for each run, which the model, the external system and the users all follow."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal

from crashtest.kinds import APIS, KINDS, TENANTS, TOOLSET
from latchwork.names import DEFAULT_TENANT

HELD = 3600.0
"""A delay so long that it ends only by a kill or by `ExternalSystem.release`."""
ACCOUNTS = 10

# A blocking coroutine stalls its whole worker, so only the `slow` scene uses one.
_STORM_TOOLS = [name for name, kind in KINDS.items() if kind.runs_as != "blocking coroutine"]


@dataclass
class PlannedCall:
    """A call that the model will propose, and how the external system will treat its first try."""

    tool: str
    ref: str
    """The name of the intended effect. A tenant's calls share one only as their business key."""
    account: str
    amount: int = 1
    before: float = 0
    """Seconds that the first try spends before its effect."""
    after: float = 0
    """Seconds that the first try spends after its effect."""
    hangs_up: bool = False
    """Whether the first try's connection is dropped after the effect, with no answer."""
    waits: float = 0
    """Seconds from the effect to its callback, or from a timed call's check to its due time."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments with which the model calls the tool."""
        return {"ref": self.ref, "account": self.account, "amount": self.amount}


@dataclass
class Job:
    """The plan for one run."""

    name: str
    turns: list[list[PlannedCall]]
    """The calls that the model proposes in each turn. After the last of them, it answers."""
    agent: str = APIS[0]
    """The agent's name, or `TOOLSET` if the users propose the job's only call themselves."""
    tenant: str = DEFAULT_TENANT
    starts_in: float = 0
    """If set, the users ask for the run to start this many seconds later."""
    model_delay: float = 0
    """Seconds for which the provider stalls its first reply."""
    chaotic: bool = False
    """Whether the provider fails at random, and users race, repeat requests, edit and reject."""
    budget: dict[str, Any] = field(default_factory=dict)
    at_ceiling: Literal["raise", "cancel", "leave"] = "raise"
    """What the users do if the run halts at a ceiling of its budget."""
    cancel_in_turn: int | None = None
    """If set, the users cancel the run soon after the model is asked for this turn."""

    @classmethod
    def of_one_call(cls, name: str, tool: str, *, before: float = 0, after: float = 0) -> "Job":
        """Return a job with a single call.

        Args:
            name: The job's name, which is also the call's `ref` and `account`.
            tool: The tool to call.
            before: Seconds that the first try spends before its effect.
            after: Seconds that it spends after its effect.
        """
        return cls(name, [[PlannedCall(tool, name, account=name, before=before, after=after)]])

    @property
    def calls(self) -> list[PlannedCall]:
        """The calls of all turns, in order."""
        return [call for turn in self.turns for call in turn]


def storm_jobs(seed: int, count: int) -> Iterator[Job]:
    """Yield random jobs for the storm.

    Args:
        seed: The same seed gives the same jobs.
        count: How many to yield.
    """
    for number in range(count):
        random = Random(f"{seed} job {number}")
        turns = [
            [
                _call(random, number, f"{turn}.{position}")
                for position in range(random.choice((1, 1, 2)))
            ]
            for turn in range(1, random.randint(2, 3) + 1)
        ]
        job = Job(f"storm-{number}", turns, random.choice(APIS), chaotic=True)
        job.tenant = random.choice(TENANTS)
        if random.random() < 0.1:
            job.starts_in = random.uniform(1, 5)
        if random.random() < 0.15:
            job.agent, job.turns, job.starts_in = TOOLSET, [turns[0][:1]], 0
        elif random.random() < 0.2:
            job.budget = _ceiling(random, job)
            job.at_ceiling = random.choice(("raise", "raise", "cancel", "leave"))
        elif random.random() < 0.15:
            job.cancel_in_turn = random.randrange(len(turns) + 1)
        yield job


def _call(random: Random, job: int, label: str) -> PlannedCall:
    tool = random.choice(_STORM_TOOLS)
    call = PlannedCall(
        tool,
        f"storm-{job}:{label}",
        f"account-{random.randrange(ACCOUNTS)}",
        random.randint(1, 100),
        before=_pause(random),
        after=_pause(random),
        hangs_up=random.random() < 0.02,
        waits=random.choice((0, random.uniform(0, 6))),
    )
    if KINDS[tool].keyed:
        # Twelve consecutive runs of both tenants share a business key, mostly with equal arguments.
        call.ref, call.account = f"{tool}-{job // 12}", "shared"
        call.amount = 1 if random.random() < 0.8 else call.amount
    return call


def _pause(random: Random) -> float:
    return random.uniform(3, 14) if random.random() < 0.02 else random.uniform(0, 0.5)


def _ceiling(random: Random, job: Job) -> dict[str, Any]:
    """Return a budget with one ceiling that the run will probably reach."""
    tokens = random.randint(5_000, 14_000)
    choices: list[dict[str, Any]] = [
        {"steps": random.randint(1, len(job.turns))},
        {"tool_calls": random.randrange(len(job.calls))},
        {"tokens": tokens},
        {"cost": tokens / 1e6},
    ]
    return random.choice(choices)
