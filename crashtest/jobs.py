"""What a run is meant to do, and how the ledger, the provider and people will treat it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal

from crashtest.kinds import APIS, KINDS

HELD = 3600.0
"""A wait that only a death, or `Ledger.release`, will end."""
ACCOUNTS = 20

# A blocking coroutine stalls its whole worker, so it has a scene of its own.
_STORM_TOOLS = [name for name, kind in KINDS.items() if kind.runs_as != "blocking coroutine"]


@dataclass
class PlannedCall:
    tool: str
    ref: str
    """Names one intended effect. Only a business key's is shared."""
    account: str
    amount: int = 1
    before: float = 0
    """Seconds that the first try spends before its effect."""
    after: float = 0
    hangs_up: bool = False
    """The ledger drops the first try's connection instead of answering the effect."""

    @property
    def arguments(self) -> dict[str, Any]:
        return {"ref": self.ref, "account": self.account, "amount": self.amount}


@dataclass
class Job:
    name: str
    turns: list[list[PlannedCall]]
    agent: str = APIS[0]
    thinks: float = 0
    """Seconds for which the provider stalls its first reply."""
    stormy: bool = False
    """The provider fails at random, and people race, repeat, edit and reject."""
    budget: dict[str, Any] = field(default_factory=dict)
    at_ceiling: Literal["raise", "cancel", "leave"] = "raise"
    cancel_in_turn: int | None = None

    @classmethod
    def of_one_call(cls, name: str, tool: str, *, before: float = 0, after: float = 0) -> "Job":
        return cls(name, [[PlannedCall(tool, name, account=name, before=before, after=after)]])

    @property
    def calls(self) -> list[PlannedCall]:
        return [call for turn in self.turns for call in turn]


def storm_jobs(seed: int, count: int) -> Iterator[Job]:
    for number in range(count):
        random = Random(f"{seed} job {number}")
        turns = [
            [
                _call(random, number, f"{turn}.{position}")
                for position in range(random.choice((1, 1, 2)))
            ]
            for turn in range(1, random.randint(2, 3) + 1)
        ]
        job = Job(f"storm-{number}", turns, random.choice(APIS), stormy=True)
        if random.random() < 0.2:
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
    )
    if KINDS[tool].keyed:  # Runs that are under way together share a key, mostly with one meaning.
        call.ref, call.account = f"{tool}-{job // 6}", "shared"
        call.amount = 1 if random.random() < 0.8 else call.amount
    return call


def _pause(random: Random) -> float:
    return random.uniform(3, 14) if random.random() < 0.02 else random.uniform(0, 0.5)


def _ceiling(random: Random, job: Job) -> dict[str, Any]:
    """One that the run will probably reach."""
    tokens = random.randint(5_000, 14_000)
    choices: list[dict[str, Any]] = [
        {"steps": random.randint(1, len(job.turns))},
        {"tool_calls": random.randrange(len(job.calls))},
        {"tokens": tokens},
        {"cost": tokens / 1e6},
    ]
    return random.choice(choices)
