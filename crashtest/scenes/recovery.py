"""How soon a dead worker's runs move on, and that a slow worker's stay where they are."""

import time
from dataclasses import replace

from crashtest.evidence import Blow
from crashtest.jobs import HELD, Job
from crashtest.stage import Stage
from crashtest.waiting import until, within

STRANDED_TOOLS = ("short_read", "long_read", "write", "idempotent", "by_rule", "keyed_reconciled")
SLOW_TOOLS = ("short_read", "hasty_read", "long_read", "write", "by_rule", "reconciled")
SLOW_SECONDS = 24
"""More than two heartbeats, and within a short read's timeout."""
LONGEST_PAUSE_SECONDS = 60


async def play(stage: Stage) -> None:
    await _strand(stage, "kill")
    await _strand(stage, "pause")
    await _dawdle(stage)


async def _strand(stage: Stage, blow: Blow) -> None:
    victim, heir = stage.cluster.workers
    jobs = [Job.of_one_call(f"{blow} {tool}", tool, before=HELD) for tool in STRANDED_TOOLS]
    thinker = replace(Job.of_one_call(f"{blow} model_call", "short_read"), thinks=HELD)
    names = [job.name for job in (thinker, *jobs)]

    def all_moved_on() -> bool:
        runs = [people.run for people in stage.attended.values()]
        return all(run and run.status != "running" for run in runs)

    await heir.kill()  # So that the victim has all the work.
    await victim.start()
    stage.begin([thinker, *jobs])
    await until("the work had begun", lambda: _have_begun(stage, jobs, thinker))
    await heir.start()
    stage.evidence.stranded |= dict.fromkeys(names, time.time())
    if blow == "kill":
        await victim.kill()
        await within(LONGEST_PAUSE_SECONDS, all_moved_on)
        await victim.start()
    else:
        with victim.paused():
            await within(LONGEST_PAUSE_SECONDS, all_moved_on)
    stage.ledger.release()  # A worker that wakes goes on to its effects.
    await until("the old bodies had ended", lambda: not stage.ledger.under_way())
    await stage.until_at_most(0)


async def _dawdle(stage: Stage) -> None:
    jobs = [Job.of_one_call(f"slow {tool}", tool, before=SLOW_SECONDS) for tool in SLOW_TOOLS]
    thinker = replace(Job.of_one_call("slow model_call", "short_read"), thinks=SLOW_SECONDS)
    blocker = Job.of_one_call("slow blocking_write", "blocking_write", before=SLOW_SECONDS)
    stage.evidence.slow += [job.name for job in (*jobs, thinker, blocker)]
    stage.begin([*jobs, thinker])
    await until("the work had begun", lambda: _have_begun(stage, jobs, thinker))
    stage.begin([blocker])  # Last, since no coroutine can begin beside it.
    await stage.until_at_most(0)


def _have_begun(stage: Stage, jobs: list[Job], thinker: Job) -> bool:
    return thinker.name in stage.provider.turns and all(stage.ledger.visits(j.name) for j in jobs)
