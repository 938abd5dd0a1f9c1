"""Each kind of mutation is held at each boundary of its call, and then both workers are killed.

The ledger holds a body. A deferred trigger holds a commit: ending its backend afterwards puts the
death before the commit, and letting it through puts the death just after.
"""

import asyncio
from dataclasses import dataclass
from typing import TypeAlias

import asyncpg

from crashtest.jobs import HELD, Job
from crashtest.kinds import KINDS, PATIENT
from crashtest.stage import Stage
from crashtest.waiting import until

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"


@dataclass(frozen=True)
class Boundary:
    name: str
    status: str | None = None
    """The call's status whose commit is held. With none, the ledger holds the body."""
    commits: bool = False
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
    if kind.mutates and kind.timeout == PATIENT and kind.runs_as != "blocking coroutine"
]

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


async def play(stage: Stage) -> None:
    cluster = stage.cluster
    cases = {f"{tool} {each.name}": (tool, each) for each in BOUNDARIES for tool in TOOLS}
    traps = [(name, each.status, each.commits) for name, (_, each) in cases.items() if each.status]
    jobs = [
        Job.of_one_call(name, tool, before=each.before, after=each.after)
        for name, (tool, each) in cases.items()
    ]
    # Each commit that is held takes a connection. The workers that recover have the default.
    cluster.variables["LATCHWORK_POOL_SIZE"] = str(len(jobs))
    await asyncio.gather(*(node.kill() for node in cluster.workers))
    await cluster.start(cluster.workers)
    del cluster.variables["LATCHWORK_POOL_SIZE"]

    db = await asyncpg.connect(cluster.database_url)
    try:
        await db.execute(_TRAP)
        await db.executemany("insert into crashtest.traps values (default, $1, $2, $3)", traps)
        await db.execute("select pg_advisory_lock(0, id) from crashtest.traps")
        stage.begin(jobs)
        await _kill_when_held(stage, db, {name: each for name, (_, each) in cases.items()})
        await db.execute(f"select pg_terminate_backend(pid, 60000) {_HELD} and not commits")
        await db.execute("select pg_advisory_unlock_all()")
        await db.execute("drop schema crashtest cascade")  # It waits for the commits.
    finally:
        db.terminate()
    await cluster.start(cluster.workers)
    await stage.until_at_most(0)


async def _kill_when_held(stage: Stage, db: Connection, cases: dict[str, Boundary]) -> None:
    async def all_are_held() -> bool:
        bodies = {
            visit.ref
            for visit in stage.ledger.under_way()
            if cases[visit.ref].before or (cases[visit.ref].after and visit.took_effect)
        }
        return bodies | {ref for (ref,) in await db.fetch(f"select ref {_HELD}")} == set(cases)

    async def killed() -> bool:
        """A worker gives up on a slow commit and tries again, so it is frozen for the last look."""
        if not await all_are_held():
            return False
        first, second = stage.cluster.workers
        with first.paused(), second.paused():
            await asyncio.sleep(0.5)
            if held := await all_are_held():
                await asyncio.gather(first.kill(), second.kill())
        return held

    await until("every call stood at its boundary", killed)
    stage.evidence.boundaries |= {name: each.name for name, each in cases.items()}
