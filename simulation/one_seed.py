"""Simulates one seed after another on one database."""

import traceback
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

from latchwork.activities.runtime.worker_state import ServedAgent
from latchwork.settings import Settings
from latchwork.store import definitions, tenant_admin
from latchwork.store.auth import keys
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock, tenancy
from latchwork.store.db.database import open_database, scratch_database
from latchwork.store.db.unit import select
from latchwork.store.rows import ApprovalRow, CallRow, RunRow, StepRow
from latchwork.store.workers.presence import WorkerLease
from simulation import app, jobs, process, referee, temporal
from simulation.deployment import Deployment
from simulation.faults import Faults
from simulation.ledger import Ledger
from simulation.people import PERMISSIONS, People
from simulation.postgres import REAL_TIME_STAND_INS, Postgres, Server
from simulation.scheduler import Scheduler, Step

MOST_STEPS, MOST_SECONDS = 20_000, 20 * 86_400
"""A seed is cut off after this much, which fails it.

An approval of a write may take seven days to expire. A run's lifetime of 30 days must not pass, as
that would end a run that is stuck.
"""
_SEEDS_BETWEEN_VACUUMS = 20
# These tables hold what is set up once. Every other is emptied for each seed.
_KEPT = "migrations principals keys tenants definitions agents teams workers deploys"
_TABLES = "select tablename from pg_tables where schemaname = 'latchwork' and tablename <> all($1)"
_SWEEP_HAS_WORK = """
    select exists (select from outbox) or exists (select from bodies where alive_until < $1)
"""


@dataclass
class Outcome:
    """What came of one seed.

    Attributes:
        violations: The violations of each promise that was broken.
        counts: How much of each kind happened.
        trace: Every step, with its time and its process.
        evidence: What the referee judged.
    """

    violations: dict[str, list[str]]
    counts: Counter[str]
    trace: list[tuple[float, str, str]]
    evidence: referee.Evidence


class Simulator:
    """A database that is ready for seeds. Get one from `open_simulator`.

    Args:
        server: The database's connections.
        served: The agents.
        tables: The tables to empty for each seed.
    """

    def __init__(self, server: Server, served: Mapping[str, ServedAgent], tables: list[str]):
        self._server, self._served, self._seeds = server, served, 0
        # This turns foreign keys and triggers off, so that the order does not matter.
        self._empty = f"""
            set local session_replication_role = replica;
            {"".join(f"delete from {table};" for table in tables)}
            update tenants set daily_cap = null where daily_cap is not null;
            select setval(seqrelid, 1) from pg_sequence"""

    async def simulate(self, seed: int) -> Outcome:
        """Simulate a seed, and have it judged. The outcome does not depend on earlier seeds.

        Args:
            seed: The seed.
        """
        own = self._server.own
        await own.execute(self._empty)
        self._seeds += 1
        if self._seeds % _SEEDS_BETWEEN_VACUUMS == 0:
            await own.execute("vacuum (truncate off, skip_database_stats)")
        world = _World(seed, self._server, self._served)
        await world.play()
        evidence = referee.Evidence(
            world.ledger,
            {run.id: run for run in await select(own, RunRow, "true order by number")},
            {it.place: it for it in await select(own, CallRow, "true order by run, message")},
            await select(own, ApprovalRow, "true order by number"),
            await select(own, StepRow, "status = 'stopping' order by created_at"),
            await select(own, StepRow, "kind = 'callback' and status = 'waiting'"),
        )
        counts = world.counts() + Counter(f"runs {run.status}" for run in evidence.runs.values())
        counts.update(seeds=1, runs=len(evidence.runs))
        counts.update(f"calls {call.status}" for call in evidence.calls.values())
        counts.update(f"approvals {approval.status}" for approval in evidence.approvals)
        return Outcome(referee.judge(evidence), counts, world.scheduler.trace, evidence)


class _World:
    """Everything that exists for one seed."""

    def __init__(self, seed: int, server: Server, served: Mapping[str, ServedAgent]) -> None:
        self.scheduler, self._server, self._steps = Scheduler(seed), server, 0
        self.ledger = Ledger(jobs.plan(seed))
        bank = app.Bank(self.scheduler, self.ledger)
        self.scheduler.context.run(app.current_bank.set, bank)
        stand_in = temporal.Temporal(self.scheduler, self.ledger)
        self._postgres = Postgres(server, self.scheduler)
        self._deployment = Deployment(stand_in, self._postgres, served)
        self._faults = Faults(stand_in, self._deployment)
        People(stand_in, self._deployment, bank)

    async def play(self) -> None:
        """Take steps, and move the clock whenever there are none, until nothing is left to do."""
        scheduler, postgres = self.scheduler, self._postgres
        while self._steps < MOST_STEPS and scheduler.clock.now < MOST_SECONDS:
            scheduler.settle()
            if await postgres.roll_back_lost():
                continue
            if holder := postgres.lock_holder:
                statements = (step for step in scheduler.waiting() if step.statement)
                if step := next((it for it in statements if it.statement.session is holder), None):
                    await self._take(step)
                else:  # Postgres ends a transaction whose process has gone silent.
                    holder.is_lost = True
            elif step := scheduler.choose():
                if not self._faults.strike(step):
                    await self._take(step)
            elif not await self._wait():
                break
        else:
            self.ledger.unexplained.append(f"The seed had not ended after {self._steps} steps.")
        scheduler.kill_all()
        while await postgres.roll_back_lost():
            pass
        self.ledger.unexplained += [
            "".join(traceback.format_exception(e)) for e in scheduler.errors
        ]

    async def _take(self, step: Step) -> None:
        self._steps += 1
        self.scheduler.take(step)
        if step.statement:
            await self._postgres.carry_out(step)
        else:
            step.answer.set_result(None)

    async def _wait(self) -> bool:
        """Move the clock to the next timer, and return whether there is one.

        Real sweeps come every second. Days of those would take too long, so here one comes only
        when it has something to do.
        """
        clock, deployment = self.scheduler.clock, self._deployment
        is_long = (timer := clock.next_timer()) is None or timer - clock.now > 0.1
        may_sweep = is_long and not deployment.is_sweeping
        if may_sweep and await self._server.own.fetchval(_SWEEP_HAS_WORK, clock.date):
            deployment.sweep_soon()
            return True
        if timer is not None:
            clock.move_to(timer)
        return timer is not None

    def counts(self) -> Counter[str]:
        """Return how much of each kind has happened."""
        ledger = self.ledger
        counts = Counter({f"faults: {kind}": n for kind, n in self._faults.injected.items()})
        counts.update(f"requests to {request.action}" for request in ledger.requests)
        counts.update(steps=self._steps, activities=len(ledger.activities))
        counts.update(executions=len(ledger.executions), deadlocks=self._postgres.deadlocks)
        counts["waits for a lock in Postgres"] = self._postgres.lock_waits
        counts["simulated seconds"] = round(self.scheduler.clock.now)
        return counts


@asynccontextmanager
async def open_simulator(server_url: str) -> AsyncIterator[Simulator]:
    """Create a database with the tenants, the people and the agents, and drop it afterwards.

    Args:
        server_url: The URL of any database on a Postgres server, for a superuser.
    """
    served = app.served_agents()
    async with scratch_database(server_url) as url:
        await _set_up(url, served)
        async with Server(url).connected() as server:
            tables = [name for (name,) in await server.own.fetch(_TABLES, _KEPT.split())]
            with process.repeatable(), temporal.standing_in():
                yield Simulator(server, served, tables)


async def _set_up(url: str, served: Mapping[str, ServedAgent]) -> None:
    async with open_database(Settings(database_url=url, migrate=True)) as database:
        admin = Principal("boss", PERMISSIONS["boss"])
        for tenant in jobs.TENANTS:
            if tenant != admin.tenant:
                await tenant_admin.create(database, admin, tenant_admin.NewTenant(name=tenant))
            # The default tenant gets its row here, and not in the first seed that caps it.
            await tenant_admin.set_caps(database, admin, tenant, tenant_admin.TenantCaps())
            with tenancy.within(tenant):
                for name, permissions in PERMISSIONS.items():
                    await keys.create(database.pool, name, permissions)
        declared, for_ever = [each.definition for each in served.values()], timedelta(days=100_000)
        with tenancy.everywhere():
            await WorkerLease("simulation", "1", declared, [app.AGENT], for_ever).renew(database)
            for definition in declared:  # Otherwise the first seed alone would have to read it.
                await definitions.get(database.pool, definition.digest)
            await clock.take_over(database.pool)
            await database.pool.execute(REAL_TIME_STAND_INS)
