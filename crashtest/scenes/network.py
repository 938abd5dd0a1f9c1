"""The `network` scene: time how soon runs move on after each fault on the way to each server.

A fault hits every worker and API at once, so no healthy process can take over for the others.
"""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle

from crashtest.evidence import NETWORK_FAULTS, FaultKind
from crashtest.jobs import HELD, Job
from crashtest.kinds import TENANTS, TOOLSET
from crashtest.nodes import SERVERS, Role
from crashtest.testbed import Testbed
from crashtest.waiting import until

TOOLS = ("long_read", "write", "idempotent", "by_rule", "called_back")
BLACK_HOLE_SECONDS = {"postgres": 6, "temporal": 13}
"""Each is long enough for the processes to give up on a connection to that server."""
LATENCY_SECONDS = 0.025
"""The delay in each direction, which is like that between two regions."""


async def play(testbed: Testbed) -> None:
    """Inject each fault into the links to each server, one after the other.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    await testbed.cluster.start(testbed.cluster.workers)
    for server in SERVERS:
        for fault_kind in NETWORK_FAULTS:
            await _interrupt(testbed, server, fault_kind)


async def _interrupt(testbed: Testbed, server: Role, fault_kind: FaultKind) -> None:
    """Inject a fault just as some tools return and other runs are started."""
    case = f"{server}-{fault_kind}"
    under_way, new = _jobs(case, "running", HELD), _jobs(case, "new", 0)
    testbed.begin(under_way)
    await until("the tools had begun", lambda: len(testbed.external.under_way()) == len(under_way))
    with ExitStack() as fault:
        fault.enter_context(testbed.cluster.disturbed(server, fault_kind, LATENCY_SECONDS))
        testbed.external.release()
        testbed.begin(new)
        testbed.evidence.started_in_a_fault += [job.name for job in new]
        if fault_kind == "black_hole":  # Nothing can move until it ends, so that is when to count.
            await asyncio.sleep(BLACK_HOLE_SECONDS[server])
            fault.close()
        testbed.evidence.interrupted_at |= {job.name: time.time() for job in (*under_way, *new)}
        await testbed.until_at_most(0)


def _jobs(case: str, stage: str, before: float) -> list[Job]:
    """Return a job for each tool and one for the toolset, spread over the tenants."""
    jobs = [Job.of_one_call(f"{case} {stage} {tool}", tool, before=before) for tool in TOOLS]
    direct = Job.of_one_call(f"{case} {stage} {TOOLSET}", "by_rule", before=before)
    jobs.append(replace(direct, agent=TOOLSET))
    return [replace(job, tenant=tenant) for job, tenant in zip(jobs, cycle(TENANTS))]
