"""The `boundaries` scene: kill the workers at each point where a crash could change an outcome.

Those points in a call are its *boundaries*. One run is started for each kind of mutation and each
boundary, and is held there. Once all are held, both workers are killed.

A boundary inside the tool is held by the external system, which delays its answer. A boundary at a
commit is held by a deferred trigger, which waits for an advisory lock that the driver has. After
the kill, the driver either terminates the waiting connection, as if the worker had died just before
the commit, or lets it commit, as if the worker had died just after.
"""

import asyncio
from dataclasses import dataclass, replace
from typing import TypeAlias

import asyncpg

from crashtest.jobs import HELD, Job
from crashtest.kinds import KINDS, LONG_TIMEOUT, TOOLSET
from crashtest.testbed import Testbed
from crashtest.waiting import until

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"


@dataclass(frozen=True)
class Boundary:
    """A point in a call, and how to hold the call there."""

    name: str
    status: str | None = None
    """The call status whose commit is held. If None, the external system holds the tool."""
    commits: bool = False
    """Whether the held commit goes through after the kill."""
    before: float = 0
    after: float = 0


BOUNDARIES = (
    Boundary("before started is committed", "started"),
    Boundary("before the body", "started", commits=True),
    Boundary("before the effect", before=HELD),
    Boundary("after the effect", after=HELD),
    Boundary("before the result is committed", "succeeded"),
    Boundary("before Temporal hears", "succeeded", commits=True),
)
TOOLS = [
    name
    for name, kind in KINDS.items()
    if kind.mutates and kind.timeout == LONG_TIMEOUT and kind.runs_as != "blocking coroutine"
]
TOOLSET_TOOL = "by_rule"
"""The tool that also meets each boundary as a toolset's call."""

_TRAP = """
    create schema crashtest;
    create table crashtest.traps (id serial, ref text, status text, commits boolean);
    create function crashtest.hold() returns trigger language plpgsql as $$ begin
        perform pg_advisory_xact_lock_shared(0, id) from crashtest.traps
        where ref = new.arguments->>'ref' and status = new.status;
        return null;
    end $$;
    create constraint trigger hold after insert or update on latchwork.calls
        initially deferred for each row execute function crashtest.hold();
"""
_HELD = """
    from pg_locks join crashtest.traps on objid::int = id
    where locktype = 'advisory' and classid = 0 and objsubid = 2 and not granted
"""


async def play(testbed: Testbed) -> None:
    """Hold a call at each boundary, kill the workers, and let new workers finish the runs.

    Args:
        testbed: The deployment and its simulated surroundings.
    """
    cluster = testbed.cluster
    cases = {f"{tool} {each.name}": (tool, each) for each in BOUNDARIES for tool in TOOLS}
    direct = {f"{TOOLSET} {each.name}": (TOOLSET_TOOL, each) for each in BOUNDARIES}
    cases |= direct
    traps = [(name, each.status, each.commits) for name, (_, each) in cases.items() if each.status]
    jobs = [
        Job.of_one_call(name, tool, before=each.before, after=each.after)
        for name, (tool, each) in cases.items()
    ]
    jobs = [replace(job, agent=TOOLSET) if job.name in direct else job for job in jobs]
    # Each held commit occupies a connection, so these workers need a larger pool. The workers that
    # take over afterwards have the default size.
    cluster.variables["LATCHWORK_POOL_SIZE"] = str(len(jobs))
    await asyncio.gather(*(node.kill() for node in cluster.workers))
    await cluster.start(cluster.workers)
    del cluster.variables["LATCHWORK_POOL_SIZE"]

    db = await asyncpg.connect(cluster.database_url)
    try:
        await db.execute(_TRAP)
        await db.executemany("insert into crashtest.traps values (default, $1, $2, $3)", traps)
        await db.execute("select pg_advisory_lock(0, id) from crashtest.traps")
        testbed.begin(jobs)
        await _kill_when_held(testbed, db, {name: each for name, (_, each) in cases.items()})
        await db.execute(f"select pg_terminate_backend(pid, 60000) {_HELD} and not commits")
        await db.execute("select pg_advisory_unlock_all()")
        await db.execute("drop schema crashtest cascade")  # This waits for the released commits.
    finally:
        db.terminate()
    await cluster.start(cluster.workers)
    await testbed.until_at_most(0)


async def _kill_when_held(testbed: Testbed, db: Connection, cases: dict[str, Boundary]) -> None:
    async def all_are_held() -> bool:
        held_tools = {
            each.ref
            for each in testbed.external.under_way()
            if cases[each.ref].before or (cases[each.ref].after and each.took_effect)
        }
        return held_tools | {ref for (ref,) in await db.fetch(f"select ref {_HELD}")} == set(cases)

    async def killed() -> bool:
        # A worker gives up on a slow commit and tries again, so a call can leave its boundary. The
        # workers are therefore paused for a second check, and killed only if that passes too.
        if not await all_are_held():
            return False
        first, second = testbed.cluster.workers
        with first.paused(), second.paused():
            await asyncio.sleep(0.5)
            if held := await all_are_held():
                await asyncio.gather(first.kill(), second.kill())
        return held

    await until("every call stood at its boundary", killed)
    testbed.evidence.boundaries |= {name: each.name for name, each in cases.items()}
