"""The `killed`, `paused`, `failover` and `slow` scenes.

The first three time how soon another worker takes over the runs of one that stopped. The last shows
that a worker which is only slow keeps its runs.
"""

import asyncio
import time
from dataclasses import replace

from crashtest.evidence import FaultKind
from crashtest.jobs import HELD, Job
from crashtest.testbed import Testbed
from crashtest.waiting import STALL_SECONDS, until, within

INTERRUPTED_TOOLS = (
    "long_read",
    "write",
    "idempotent",
    "by_rule",
    "keyed_reconciled",
    "called_back",
)
SHORT_READS = 8
"""How many short reads are started, a second apart.

Each signals that it is alive every 8 s, so one will have done so just before the fault. That is the
slowest case to recover.
"""
SLOW_TOOLS = ("short_read", "hasty_read", "long_read", "write", "by_rule", "reconciled")
SLOW_SECONDS = 24
"""How long a slow call takes: more than two heartbeats, but within `short_read`'s timeout."""


async def interrupt_worker(testbed: Testbed, fault_kind: FaultKind) -> None:
    """Kill or pause a worker that is busy with every kind of work, while the other is idle.

    Args:
        testbed: The deployment and its simulated surroundings.
        fault_kind: Whether to kill it or pause it. With `failover` it is paused, Postgres fails
            over to a synchronous replica, and the worker wakes with connections to the old primary.
    """
    victim, spare = testbed.cluster.workers
    model_job = replace(Job.of_one_call(f"{fault_kind} model_call", "short_read"), model_delay=HELD)
    jobs = [
        Job.of_one_call(f"{fault_kind} {tool}", tool, before=HELD) for tool in INTERRUPTED_TOOLS
    ]
    reads = [
        Job.of_one_call(f"{fault_kind} short_read {number}", "short_read", before=HELD)
        for number in range(SHORT_READS)
    ]

    def all_moved_on() -> bool:
        runs = [users.run for users in testbed.active_jobs.values()]
        return all(run and run.status != "running" for run in runs)

    await spare.kill()  # The victim then gets all the work.
    await victim.start()
    replica = None
    if fault_kind == "failover":
        replica = await testbed.cluster.add_replica(synchronous=True)
    testbed.begin([model_job, *jobs])
    for read in reads:
        await asyncio.sleep(1)
        testbed.begin([read])
    await _until_begun(testbed, [*jobs, *reads], model_job)
    await spare.start()
    testbed.evidence.interrupted_at |= {job.name: time.time() for job in (model_job, *reads, *jobs)}
    if fault_kind == "kill":
        await victim.kill()
        await within(STALL_SECONDS, all_moved_on)
        await victim.start()
    else:
        with victim.paused():
            if replica:
                await testbed.cluster.fail_over(replica)
            await within(STALL_SECONDS, all_moved_on)
    testbed.external.release()  # A worker that was paused now goes on to cause its effects.
    await until("the interrupted executions had ended", lambda: not testbed.external.under_way())
    await testbed.until_at_most(0)


async def run_slow_calls(testbed: Testbed) -> None:
    """Run a slow model call and slow tools on healthy workers.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    model_job = replace(Job.of_one_call("slow model_call", "short_read"), model_delay=SLOW_SECONDS)
    jobs = [Job.of_one_call(f"slow {tool}", tool, before=SLOW_SECONDS) for tool in SLOW_TOOLS]
    blocker = Job.of_one_call("slow blocking_write", "blocking_write", before=SLOW_SECONDS)
    await testbed.cluster.start(testbed.cluster.workers)
    testbed.evidence.slow += [job.name for job in (model_job, *jobs, blocker)]
    testbed.begin([model_job, *jobs])
    await _until_begun(testbed, jobs, model_job)
    testbed.begin([blocker])  # It comes last, since it blocks its worker's event loop.
    await testbed.until_at_most(0)


async def _until_begun(testbed: Testbed, jobs: list[Job], model_job: Job) -> None:
    await until("the model was asked", lambda: model_job.name in testbed.provider.turns)
    await until(
        "the tools had begun", lambda: all(testbed.external.executions(j.name) for j in jobs)
    )
