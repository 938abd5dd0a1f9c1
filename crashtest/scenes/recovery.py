"""How soon a dead worker's runs move on, and that a slow worker's stay where they are."""

import asyncio
import time
from dataclasses import replace

from crashtest.evidence import Blow
from crashtest.jobs import HELD, Job
from crashtest.stage import Stage
from crashtest.waiting import PATIENCE_SECONDS, until, within

STRANDED_TOOLS = ("long_read", "write", "idempotent", "by_rule", "keyed_reconciled")
SHORT_READS = 8
"""A second apart. Their sign of life comes every 8 s, so one of them has only just given it."""
SLOW_TOOLS = ("short_read", "hasty_read", "long_read", "write", "by_rule", "reconciled")
SLOW_SECONDS = 24
"""More than two heartbeats, and within a short read's timeout."""


async def strand(stage: Stage, blow: Blow) -> None:
    """Strike a worker that has work of every kind in hand, beside one that is idle."""
    victim, heir = stage.cluster.workers
    thinker = replace(Job.of_one_call(f"{blow} model_call", "short_read"), thinks=HELD)
    jobs = [Job.of_one_call(f"{blow} {tool}", tool, before=HELD) for tool in STRANDED_TOOLS]
    reads = [
        Job.of_one_call(f"{blow} short_read {number}", "short_read", before=HELD)
        for number in range(SHORT_READS)
    ]

    def all_moved_on() -> bool:
        runs = [people.run for people in stage.attended.values()]
        return all(run and run.status != "running" for run in runs)

    await heir.kill()  # So that the victim gets all the work.
    await victim.start()
    stage.begin([thinker, *jobs])
    for read in reads:
        await asyncio.sleep(1)
        stage.begin([read])
    await _until_begun(stage, [*jobs, *reads], thinker)
    await heir.start()
    stage.evidence.stranded |= {job.name: time.time() for job in (thinker, *reads, *jobs)}
    if blow == "kill":
        await victim.kill()
        await within(PATIENCE_SECONDS, all_moved_on)
        await victim.start()
    else:
        with victim.paused():
            await within(PATIENCE_SECONDS, all_moved_on)
    stage.ledger.release()  # A worker that wakes goes on to its effects.
    await until("the old bodies had ended", lambda: not stage.ledger.under_way())
    await stage.until_at_most(0)


async def dawdle(stage: Stage) -> None:
    thinker = replace(Job.of_one_call("slow model_call", "short_read"), thinks=SLOW_SECONDS)
    jobs = [Job.of_one_call(f"slow {tool}", tool, before=SLOW_SECONDS) for tool in SLOW_TOOLS]
    blocker = Job.of_one_call("slow blocking_write", "blocking_write", before=SLOW_SECONDS)
    await stage.cluster.start(stage.cluster.workers)
    stage.evidence.slow += [job.name for job in (thinker, *jobs, blocker)]
    stage.begin([thinker, *jobs])
    await _until_begun(stage, jobs, thinker)
    stage.begin([blocker])  # Last, since no coroutine can begin beside it.
    await stage.until_at_most(0)


async def _until_begun(stage: Stage, jobs: list[Job], thinker: Job) -> None:
    await until("the model was asked", lambda: thinker.name in stage.provider.turns)
    await until("the bodies had begun", lambda: all(stage.ledger.visits(j.name) for j in jobs))
