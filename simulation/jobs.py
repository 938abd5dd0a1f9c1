"""The jobs of a seed: which runs are started, and what the model will propose in each.

The jobs use few accounts and invoices, and every tenant uses the same names for them. So runs meet
on locks and business keys, and would meet across tenants if anything let them.
"""

from dataclasses import dataclass, field
from random import Random
from typing import Any

TENANTS = ("default", "acme", "globex")
RULE_LIMIT = 50
"""A rule approves the payment of an invoice below this amount."""
INVOICES = {"invoice-a": 20, "invoice-b": 70}
DELEGATE, REPEAT = "helper", "the last turn's calls again"
# This is how often the model proposes each thing, in a seed that uses it at all.
_WEIGHTS = {
    "look": 2,
    "debit": 3,
    "credit": 2,
    "pay": 5,
    "pay_invoice": 4,
    "wire": 2,
    "close": 1,
    "audit": 1,
    "invented": 0.3,
    DELEGATE: 1,
}


@dataclass(eq=False, repr=False)
class Job:
    """The plan for one run.

    Attributes:
        name: The run's input, by which the model knows its plan.
        parent: The job whose run starts this one as a sub-agent, if one does.
        turns: The calls of each turn, as tools and arguments. The final answer follows them.
        tools: The tools that the run is given, or None for all of its agent's.
        budget: The ceilings that it is started with, where they are not the agent's.
        cap: The dollars that its tenant may spend, if that is capped before any job starts.
    """

    name: str
    tenant: str
    parent: "Job | None" = None
    turns: list[list[tuple[str, dict[str, Any]]]] = field(default_factory=list)
    tools: list[str] | None = None
    budget: dict[str, Any] = field(default_factory=dict)
    cap: float | None = None

    @property
    def root(self) -> "Job":
        """The job that a person started, and whose budget this one spends."""
        return self.parent or self

    def __repr__(self) -> str:
        return self.name


def plan(seed: int) -> list[Job]:
    """Return a seed's jobs, with those of sub-agents.

    Args:
        seed: The seed.
    """
    random = Random(f"jobs {seed}")
    # Each seed uses only a few of the tools, so that those few meet each other often.
    tools = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=random.randint(1, 4))
    busy, other = random.sample(TENANTS, 2)
    jobs: list[Job] = []
    for number, tenant in enumerate([busy, other, *[busy] * random.randint(1, 3)]):
        jobs.append(job := Job(f"job {number}", tenant))
        for turn in range(random.choices([1, 2, 3], [80, 17, 3])[0]):
            [count] = random.choices([1, 2, 3], [75, 20, 5])
            calls = [_call(random, job, random.choice(tools), jobs) for _ in range(count)]
            job.turns.append([(REPEAT, {})] if turn and random.random() < 0.5 else calls)
        if random.random() < 0.1:
            job.tools = [name for name in ("look", "debit", "pay") if random.random() < 0.5]
        if random.random() < 0.2:
            job.budget = _small_budget(random)
    if random.random() < 0.1:
        jobs[0].cap = random.randint(2, 12) / 100
    return jobs


def features(seed: int) -> set[str]:
    """Return the tools that a seed's jobs call, their low ceilings, and "tools" or "cap" if set.

    Args:
        seed: The seed.
    """
    jobs = plan(seed)
    called = {tool for job in jobs for turn in job.turns for tool, _ in turn}
    limits = {name for job in jobs for name in ("tools", "cap") if getattr(job, name) is not None}
    return called | limits | {ceiling for job in jobs for ceiling in job.budget}


def _call(random: Random, job: Job, tool: str, jobs: list[Job]) -> tuple[str, dict[str, Any]]:
    if tool == DELEGATE:
        jobs.append(child := Job(f"{job.name}, part {len(jobs)}", job.tenant, job))
        child.turns = [[_call(random, child, random.choice(["debit", "pay"]), jobs)]]
        return tool, {"input": child.name}
    if tool == "pay_invoice":
        [invoice] = random.choices(list(INVOICES), [3, 1])
        return tool, {"ref": invoice, "account": "payables", "amount": INVOICES[invoice]}
    ref, account = f"order-{random.randrange(1000)}", random.choice(["main", "main", "spare"])
    return tool, {"ref": ref, "account": account, "amount": random.randrange(10, 100, 10)}


def _small_budget(random: Random) -> dict[str, Any]:
    ceilings = {
        "steps": random.randint(1, 3),
        "tool_calls": random.randint(0, 2),
        "tokens": random.randint(1000, 7000),
        "cost": random.randint(1, 7) / 100,
        "seconds": random.choice([0.1, 3, 12]),
    }
    return dict([random.choice(list(ceilings.items()))])
