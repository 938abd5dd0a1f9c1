"""Many runs, and faults that overlap. Each keeps pace with the other, however fast the machine."""

import asyncio
from dataclasses import dataclass
from random import Random

from crashtest.evidence import Blow
from crashtest.jobs import storm_jobs
from crashtest.nodes import Node, Role
from crashtest.stage import Stage
from crashtest.waiting import Stalled, until, within

RUNS_AT_ONCE = 40
GAP_SECONDS = 1
AIM_SECONDS = 3
"""How long a fault waits for its target to be in the middle of something."""
PILE = 3
OUTLAST_SECONDS = 4


@dataclass(frozen=True)
class Mishap:
    role: Role
    blow: Blow
    seconds: tuple[float, float]
    """The least and the most time before the process is started or continued."""
    weight: int


# Pauses outlast a heartbeat (10 s), the driver's requests (8 s) and, at times, a query (30 s).
MISHAPS = (
    Mishap("worker", "kill", (0, 1), 28),
    Mishap("worker", "pause", (12, 18), 14),
    Mishap("api", "kill", (0, 1), 28),
    Mishap("api", "pause", (9, 12), 10),
    Mishap("temporal", "kill", (0, 3), 6),
    Mishap("temporal", "pause", (12, 15), 4),
    Mishap("postgres", "kill", (0, 3), 7),
    Mishap("postgres", "pause", (12, 35), 3),
)


def mishaps(random: Random, count: int) -> list[Mishap]:
    """Each at least once if there is room, and otherwise in proportion to its weight."""
    # Sorting by how much of its share each copy uses up interleaves the kinds.
    shares = [(copy / each.weight, each) for each in MISHAPS for copy in range(count)]
    chosen = [each for _, each in sorted(shares, key=lambda share: share[0])[:count]]
    return random.sample(chosen, count)


async def play(stage: Stage, runs: int, faults: int) -> None:
    random = Random(f"{stage.evidence.seed} faults")
    jobs, cluster = list(storm_jobs(stage.evidence.seed, runs)), stage.cluster
    await cluster.start(cluster.workers)
    begun = 0
    async with asyncio.TaskGroup() as healing:
        for number, mishap in enumerate(mishaps(random, faults), 1):
            # The first fault finds the system full, and the last still has new runs to hit.
            head = min(RUNS_AT_ONCE, runs) // 2
            due = head + (runs - head) * number // faults
            while begun < due:
                await stage.until_at_most(RUNS_AT_ONCE - 1)
                stage.begin([jobs[begun]])
                begun += 1
            node = await _aim(stage, mishap.role)
            healing.create_task(_strike(stage, node, mishap.blow, random.uniform(*mishap.seconds)))
            await asyncio.sleep(GAP_SECONDS)
    for job in jobs[begun:]:
        await stage.until_at_most(RUNS_AT_ONCE - 1)
        stage.begin([job])
    await stage.until_at_most(0)


async def _aim(stage: Stage, role: Role) -> Node:
    """The busiest process of this role, once the ledger has let some mutations pile up."""

    def busiest() -> Node | None:
        standing = [node for node in stage.cluster.nodes if node.role == role and node.up_since]
        return max(
            standing, key=lambda node: (stage.work_in(node), -(node.up_since or 0)), default=None
        )

    def is_ripe() -> bool:
        if role != "api":
            stage.ledger.detain(0.5)
        node = busiest()
        return node is not None and stage.work_in(node) >= (1 if role == "api" else PILE)

    await until(f"a {role} process was up", busiest)
    await within(AIM_SECONDS, is_ripe)
    if (node := busiest()) is None:
        raise Stalled(f"The last {role} process exited by itself.")
    return node


async def _strike(stage: Stage, node: Node, blow: Blow, seconds: float) -> None:
    stage.note_fault(node, blow)
    if (
        node.role == "temporal"
    ):  # So that healthy bodies meet the retries that were to replace them.
        stage.ledger.detain(seconds + OUTLAST_SECONDS)
    if blow == "pause":
        with node.paused():
            await asyncio.sleep(seconds)
    else:
        await node.kill()
        await asyncio.sleep(seconds)
        await node.start()
