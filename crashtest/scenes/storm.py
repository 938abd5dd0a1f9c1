"""The `storm` scene: many random runs, under random faults that overlap.

Starts and faults are interleaved by count and not by time, so that faults hit running work however
fast the machine is.
"""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass
from random import Random

from crashtest.evidence import NETWORK_FAULTS, FaultKind
from crashtest.jobs import storm_jobs
from crashtest.nodes import SERVERS, Node, Role
from crashtest.testbed import Testbed
from crashtest.waiting import Stalled, until, within

RUNS_AT_ONCE = 40
GAP_SECONDS = 1
TARGET_SECONDS = 3
"""The longest that a fault waits for its target to be busy."""
BUSY_MUTATIONS = 3
"""How many mutations must be under way for a worker or a server to count as busy."""
OUTLAST_SECONDS = 4
"""How long tools are kept running after a fault in Temporal has ended."""
MOST_LATENCY = 0.15
"""The longest delay, in seconds, that a latency adds in each direction."""


@dataclass(frozen=True)
class FaultPlan:
    """One type of fault, with its duration and its share of all faults."""

    role: Role
    fault_kind: FaultKind
    seconds: tuple[float, float]
    """The least and the most time before the process is started or continued, or the link works."""
    weight: int


# The pauses are longer than the timeouts that they should trigger: a heartbeat's (10 s), that of
# the driver's requests (8 s) and, at times, a query's (30 s).
FAULT_PLANS = (
    FaultPlan("worker", "kill", (0, 1), 28),
    FaultPlan("worker", "pause", (12, 18), 14),
    FaultPlan("api", "kill", (0, 1), 28),
    FaultPlan("api", "pause", (9, 12), 10),
    FaultPlan("temporal", "kill", (0, 3), 6),
    FaultPlan("temporal", "pause", (12, 15), 4),
    FaultPlan("postgres", "kill", (0, 3), 7),
    FaultPlan("postgres", "pause", (12, 35), 3),
    FaultPlan("postgres", "failover", (0, 0), 3),
    *(FaultPlan(server, "reset", (0, 0), 5) for server in SERVERS),
    *(FaultPlan(server, "silence", (0, 0), 3) for server in SERVERS),
    *(FaultPlan(server, "black_hole", (4, 16), 3) for server in SERVERS),
    *(FaultPlan(server, "latency", (4, 12), 3) for server in SERVERS),
)


def choose_faults(random: Random, count: int) -> list[FaultPlan]:
    """Return shuffled faults, in proportion to their weights but each at least once if possible.

    Args:
        random: The source of the shuffle.
        count: How many to return.
    """
    # Rank the nth copy of each plan by n / weight, so that any prefix is in proportion to weight.
    shares = [(copy / each.weight, each) for each in FAULT_PLANS for copy in range(count)]
    chosen = [each for _, each in sorted(shares, key=lambda share: share[0])[:count]]
    return random.sample(chosen, count)


async def play(testbed: Testbed, runs: int, faults: int, longest: float) -> None:
    """Start the runs and inject the faults, and wait until the runs have finished.

    Args:
        testbed: The deployment and its simulated surroundings.
        runs: How many runs to start.
        faults: How many faults to inject.
        longest: The most seconds that a fault lasts, or waits for its target to be busy.
    """
    random = Random(f"{testbed.evidence.seed} faults")
    jobs, cluster = list(storm_jobs(testbed.evidence.seed, runs)), testbed.cluster
    await cluster.start(cluster.workers)
    begun = 0
    async with asyncio.TaskGroup() as injecting:
        for number, plan in enumerate(choose_faults(random, faults), 1):
            # Spread the starts over the faults, after a first batch. The first fault then finds the
            # system busy, and the last still has new runs to hit.
            head = min(RUNS_AT_ONCE, runs) // 2
            due = head + (runs - head) * number // faults
            while begun < due:
                await testbed.until_at_most(RUNS_AT_ONCE - 1)
                testbed.begin([jobs[begun]])
                begun += 1
            node = await _choose_target(testbed, plan.role, min(TARGET_SECONDS, longest))
            seconds = min(random.uniform(*plan.seconds), longest)
            if plan.fault_kind == "failover":  # No other fault may hit the primary meanwhile.
                replica = await cluster.add_replica(synchronous=True)
                testbed.note_fault(node, plan.fault_kind)
                await cluster.fail_over(replica)
            elif plan.fault_kind in NETWORK_FAULTS:
                # It hits one worker's link or every link, and latencies differ.
                only = random.choice([None, random.choice(cluster.workers)])
                latency = random.uniform(0.01, MOST_LATENCY)
                fault = cluster.disturbed(plan.role, plan.fault_kind, latency, only)
                testbed.note_fault(node, plan.fault_kind)
                injecting.create_task(_keep_up(fault, seconds))
            else:
                injecting.create_task(_inject(testbed, node, plan.fault_kind, seconds))
            await asyncio.sleep(GAP_SECONDS)
    for job in jobs[begun:]:
        await testbed.until_at_most(RUNS_AT_ONCE - 1)
        testbed.begin([job])
    await testbed.until_at_most(0)


async def _choose_target(testbed: Testbed, role: Role, patience: float) -> Node:
    """Return the busiest process of a role, after giving work a moment to build up in it."""

    def busiest() -> Node | None:
        up = [node for node in testbed.cluster.nodes if node.role == role and node.up_since]
        return max(
            up, key=lambda node: (testbed.work_in(node), -(node.up_since or 0)), default=None
        )

    def is_busy() -> bool:
        if role != "api":
            testbed.external.prolong(0.5)
        node = busiest()
        return node is not None and testbed.work_in(node) >= (
            1 if role == "api" else BUSY_MUTATIONS
        )

    await until(f"a {role} process was up", busiest)
    await within(patience, is_busy)
    if (node := busiest()) is None:
        raise Stalled(f"The last {role} process exited by itself.")
    return node


async def _keep_up(fault: AbstractContextManager[None], seconds: float) -> None:
    with fault:
        await asyncio.sleep(seconds)


async def _inject(testbed: Testbed, node: Node, fault_kind: FaultKind, seconds: float) -> None:
    testbed.note_fault(node, fault_kind)
    if node.role == "temporal":
        # Keep tools running past the outage, so that they overlap the retries that follow it.
        testbed.external.prolong(seconds + OUTLAST_SECONDS)
    if fault_kind == "pause":
        await _keep_up(node.paused(), seconds)
    else:
        await node.kill()
        await asyncio.sleep(seconds)
        await node.start()
