"""The servers that every system shares, and a Latchwork deployment on them."""

import os
import sys
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import httpx2
import psutil
import temporalio.client

from bench import agents
from latchwork import Client
from latchwork.embedded import Stack, open_stack
from latchwork.embedded.ports import LOOPBACK, accepts_connections, choose_ports
from latchwork.embedded.processes import Program, running
from latchwork.settings import Settings
from latchwork.store.auth import keys
from latchwork.store.db.database import open_database

ROOT = Path(__file__).parents[1]
# Child processes inherit only these, so that no key, proxy or tracing setting affects a result.
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH")


class InvalidMeasurement(Exception):
    """A system did not do the expected work, so its figures would mean nothing."""


@dataclass(frozen=True)
class Rig:
    """The running Temporal, Postgres and fake model, and a folder for their files."""

    folder: Path
    stack: Stack
    temporal: temporalio.client.Client
    provider: str
    servers: Mapping[str, psutil.Process]

    def environment(self, database: str) -> dict[str, str]:
        """Return the environment of a driver or a worker, which `bench.workload` reads.

        Args:
            database: The URL of the system's own database.
        """
        return _inherited() | {
            "BENCH_PROVIDER": self.provider,
            "BENCH_TEMPORAL": self.stack.temporal_address,
            "BENCH_POSTGRES": database,
            "BENCH_LOOKUPS": str(self.folder / "lookups"),
        }

    async def new_database(self) -> str:
        """Create an empty database, and return its URL."""
        name = f"bench_{uuid.uuid4().hex}"
        async with asyncpg.create_pool(self.stack.database_url, min_size=1) as pool:
            await pool.execute(f"create database {name}")
        return f"{self.stack.database_url.rpartition('/')[0]}/{name}"

    async def take_requests(self) -> Counter[str]:
        """Return the fake model's counts of requests since the last call of this method."""
        async with httpx2.AsyncClient(trust_env=False) as http:
            return Counter((await http.post(f"{self.provider}/tally")).json())

    async def take_arrivals(self) -> dict[int, list[tuple[int, float]]]:
        """Return the step and the time of each request since the last call, by the run's number."""
        async with httpx2.AsyncClient(trust_env=False) as http:
            runs = (await http.post(f"{self.provider}/arrivals")).json()
        return {int(run): [(step, at) for step, at in each] for run, each in runs.items()}

    def lookups(self) -> list[tuple[float, float]]:
        """Return the label and the time of each tool execution that has not been taken yet."""
        lines = (self.folder / "lookups").read_text().splitlines()
        return [(float(label), float(time)) for label, time in map(str.split, lines)]

    def take_lookups(self) -> list[tuple[float, float]]:
        """Return `lookups` and forget them. No tool may be running meanwhile."""
        taken = self.lookups()
        (self.folder / "lookups").write_text("")
        return taken


@asynccontextmanager
async def open_rig(folder: Path) -> AsyncIterator[Rig]:
    """Start the shared servers, and stop them when the block ends.

    Args:
        folder: Where the logs and the databases go.
    """
    folder.mkdir(parents=True, exist_ok=True)
    [port] = choose_ports({"the provider": None})
    async with (
        open_stack(folder / "stack") as stack,
        running(
            "The provider",
            [sys.executable, "-m", "bench.provider", str(port)],
            folder=ROOT,
            log=folder / "provider.log",
            environment=_inherited(),
        ) as provider,
    ):
        await provider.until(lambda: accepts_connections(port))
        (folder / "lookups").touch()
        temporal = await temporalio.client.Client.connect(stack.temporal_address)
        servers = {
            "temporal": psutil.Process(stack.temporal_pid),
            "postgres": psutil.Process(stack.postgres_pid),
            "provider": psutil.Process(provider.pid),
        }
        yield Rig(folder, stack, temporal, f"http://{LOOPBACK}:{port}/v1", servers)


@dataclass(frozen=True)
class Deployment:
    """A running Latchwork API and worker, with API keys and a client."""

    url: str
    database: str
    keys: Mapping[str, str]
    client: Client
    api: psutil.Process
    worker: psutil.Process
    other_workers: tuple[psutil.Process, ...] = ()


@asynccontextmanager
async def deploy(rig: Rig, workers: int = 1) -> AsyncIterator[Deployment]:
    """Run one `latchwork serve` and `latchwork worker`, on a new database and task queue.

    Args:
        rig: The shared servers.
        workers: How many workers to run.
    """
    database, [port] = await rig.new_database(), choose_ports({"the API": None})
    async with open_database(Settings(database_url=database, migrate=True)) as opened:
        issued = {
            "caller": await keys.create(opened.pool, "caller", ["run", "budget"]),
            "approver": await keys.create(opened.pool, "approver", ["approve"]),
        }
    (config := rig.folder / "latchwork.toml").write_text(agents.config(rig.provider))
    environment = rig.environment(database) | {
        "LATCHWORK_CONFIG": str(config),
        "LATCHWORK_DATABASE_URL": database,
        "LATCHWORK_TEMPORAL_ADDRESS": rig.stack.temporal_address,
        "LATCHWORK_TASK_QUEUE": uuid.uuid4().hex,
        "LATCHWORK_REQUESTS_PER_SECOND": "10000",  # One key makes every request.
    }

    @asynccontextmanager
    async def latchwork(command: str, *arguments: str) -> AsyncIterator[Program]:
        async with running(
            f"latchwork {command}",
            [sys.executable, "-m", "latchwork", command, *arguments],
            folder=ROOT,
            log=rig.folder / f"{command}.log",
            environment=environment,
        ) as program:
            yield program

    async def has_agents() -> bool:
        return bool(await client.agents())

    async def all_have_started() -> bool:
        async with asyncpg.create_pool(database, min_size=1) as pool:
            return bool(await pool.fetchval("select count(*) from latchwork.workers") == workers)

    url = f"http://{LOOPBACK}:{port}"
    async with (
        latchwork("serve", f"--port={port}") as api,
        latchwork("worker", "bench.agents") as worker,
        Client(url, issued["caller"]) as client,
        AsyncExitStack() as exits,
    ):
        others = [
            await exits.enter_async_context(latchwork("worker", "bench.agents"))
            for _ in range(workers - 1)
        ]
        await api.until(lambda: accepts_connections(port))
        await worker.until(has_agents)
        for other in others:
            await other.until(all_have_started)
        more = tuple(psutil.Process(other.pid) for other in others)
        processes = psutil.Process(api.pid), psutil.Process(worker.pid)
        yield Deployment(url, database, issued, client, *processes, more)


def cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a process and of its children, including those that have exited.

    The children matter because Postgres starts one for each connection.

    Args:
        process: The parent process.
    """
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        try:
            total += sum(child.cpu_times()[:4])
        except psutil.NoSuchProcess:
            continue
    return float(total)


def _inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}
