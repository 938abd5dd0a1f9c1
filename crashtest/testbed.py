"""Connects the deployment to the simulated users, model and external system, for scenes to use."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from crashtest.api_client import PERMISSIONS, TIMEOUT_SECONDS, ApiClient
from crashtest.bank import Bank
from crashtest.cluster import Cluster, open_cluster
from crashtest.evidence import Evidence, Fault, FaultKind
from crashtest.external_system import ExternalSystem
from crashtest.jobs import Job
from crashtest.kinds import KINDS
from crashtest.nodes import Node
from crashtest.provider import Provider
from crashtest.users import SimulatedUsers
from crashtest.waiting import POLL_SECONDS


@dataclass
class Testbed:
    """Everything that a scene needs to start runs and to inject faults."""

    evidence: Evidence
    cluster: Cluster
    external: ExternalSystem
    bank: Bank
    provider: Provider
    api_client: ApiClient
    tasks: asyncio.TaskGroup
    active_jobs: dict[str, SimulatedUsers] = field(default_factory=dict)
    """The users of each job that has not finished, by the job's name."""
    people_are_in: asyncio.Event = field(default_factory=asyncio.Event)
    """While a scene has cleared this, nobody decides an approval."""

    def __post_init__(self) -> None:
        self.people_are_in.set()

    def begin(self, jobs: Iterable[Job]) -> None:
        """Start a run for each job, in the background.

        Args:
            jobs: The jobs, whose names must be unique in the whole test.
        """
        for job in jobs:
            self.evidence.jobs[job.name] = job
            for call in job.calls:
                self.external.expect(call, job.tenant)
            self.follow(job)

    def follow(self, job: Job) -> None:
        """Have users see a job's run through. Their start is a repeat if it already has a run.

        Args:
            job: A job that has been registered by `begin`, and is not active.
        """
        surroundings = (self.cluster, self.api_client, self.external, self.provider)
        users = SimulatedUsers(job, self.evidence, *surroundings, self.people_are_in)
        self.active_jobs[job.name] = users
        self.tasks.create_task(self._run_job(job.name))

    async def until_at_most(self, runs: int) -> None:
        """Wait for jobs to finish. This cannot hang, since users give up on a stuck run.

        Args:
            runs: How many jobs may still be active.
        """
        while len(self.active_jobs) > runs:
            await asyncio.sleep(POLL_SECONDS)

    def work_in(self, node: Node) -> int:
        """Count the work that a fault in a process would interrupt.

        For an API, that is its unanswered POSTs. For a worker, it is the mutations that it is
        executing. For Postgres and Temporal, it is the mutations of all workers.

        Args:
            node: The process.
        """
        if node.role == "api":
            return self.api_client.under_way(node.name)
        mutations = [each for each in self.external.under_way() if KINDS[each.tool].mutates]
        return sum(node.role != "worker" or each.pid == node.pid for each in mutations)

    def note_fault(self, node: Node, fault_kind: FaultKind) -> None:
        """Record a fault that is about to be injected.

        Args:
            node: The process that it hits, or the server whose links it does.
            fault_kind: What kind of fault it is.
        """
        running = sum(users.in_flight for users in self.active_jobs.values())
        self.evidence.faults.append(
            Fault(node.name, fault_kind, time.time(), running, self.work_in(node))
        )

    async def _run_job(self, job: str) -> None:
        try:
            await self.active_jobs[job].see_through()
        finally:
            del self.active_jobs[job]


@asynccontextmanager
async def open_testbed(evidence: Evidence, folder: Path) -> AsyncIterator[Testbed]:
    """Start everything but the workers, which each scene starts for itself.

    Args:
        evidence: Where everything is recorded.
        folder: Where the configuration, the servers' data and the logs go.
    """
    unlimited = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    async with (
        ExternalSystem(evidence).serving() as external,
        Provider(evidence).serving() as provider,
        open_cluster(folder, evidence.unexpected_exits.append) as cluster,
        httpx2.AsyncClient(timeout=TIMEOUT_SECONDS, limits=unlimited, trust_env=False) as http,
        asyncio.TaskGroup() as tasks,
    ):
        (folder / "latchwork.toml").write_text(provider.toml())
        cluster.variables["CRASHTEST_EXTERNAL_PORT"] = str(external.port)
        keys = await cluster.create_keys(PERMISSIONS)
        await cluster.start(cluster.apis)
        api_client = ApiClient(evidence, http, cluster.urls, keys)
        bank = Bank(api_client, tasks)
        external.on_effect = bank.call_back
        yield Testbed(evidence, cluster, external, bank, provider, api_client, tasks)
