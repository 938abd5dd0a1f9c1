"""The `waits` scene: crash the deployment while calls wait for callbacks and for their times.

Both tenants play the same jobs, with the same business keys, resources and callback names, once
through an agent and once through the toolset. So whatever crossed between them would show.
"""

import asyncio
import time
from collections.abc import Iterator

from crashtest.jobs import HELD, Job, PlannedCall
from crashtest.kinds import APIS, KINDS, TENANTS, TOOLSET
from crashtest.testbed import Testbed
from crashtest.waiting import until

SOON, LATER = 8, 20
"""The seconds until the timers that come due during the crash, and until those that outlast it."""

_CALLERS = [(tenant, agent) for tenant in TENANTS for agent in (APIS[0], TOOLSET)]


async def play(testbed: Testbed) -> None:
    """Send callbacks early and at once, and then send more while most of the deployment is dead.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    cluster, evidence = testbed.cluster, testbed.evidence
    await cluster.start(cluster.workers)
    testbed.begin(_jobs("invoice", "keyed"))
    testbed.begin(_jobs("early", "called_back", after=HELD))
    testbed.begin(_jobs("prompt", "called_back"))
    testbed.begin(_jobs("in a crash", "called_back", waits=HELD))

    def early_ones_are_answered() -> bool:
        sent = (each for each in evidence.requests if each.receipt and each.job.endswith("early"))
        return len({(each.job, each.key) for each in sent}) == 2 * len(_CALLERS)

    def all_wait() -> bool:
        return all(it.run and it.run.status == "waiting" for it in testbed.active_jobs.values())

    await until("the early callbacks had come", early_ones_are_answered)
    testbed.external.release()  # Only now do their tools return `Pending`.
    await testbed.until_at_most(len(_CALLERS))
    testbed.begin(_jobs("due in a crash", "timed", waits=SOON))
    testbed.begin(_jobs("due after a crash", "timed", waits=LATER))
    testbed.begin(
        Job(f"{tenant} delayed start", [], tenant=tenant, starts_in=LATER) for tenant in TENANTS
    )
    await until("every run was waiting", all_wait)

    # With Temporal dead too, only the outbox remembers that these callbacks must wake their runs.
    await asyncio.gather(*(node.kill() for node in (*cluster.workers, cluster.temporal)))
    crashed_at = time.time()
    testbed.bank.release()
    await asyncio.sleep(0.02)  # The first API then dies with callbacks under way.
    await cluster.apis[0].kill()
    await testbed.bank.until_all_sent()
    await cluster.apis[1].kill()
    await asyncio.sleep(crashed_at + SOON - time.time())
    await cluster.temporal.start()
    await cluster.start(cluster.nodes)
    await testbed.until_at_most(0)


def _jobs(case: str, tool: str, *, after: float = 0, waits: float = 0) -> Iterator[Job]:
    """Yield a job of one call for each caller. A business key is the same for all of them."""
    for tenant, agent in _CALLERS:
        ref = case if KINDS[tool].keyed else f"{agent} {case}"
        call = PlannedCall(tool, ref, account=ref, after=after, waits=waits)
        yield Job(f"{tenant} {agent} {case}", [[call]], agent, tenant)
