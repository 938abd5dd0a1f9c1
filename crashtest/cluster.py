"""The deployment under test: Postgres, Temporal, two workers and two APIs, all on loopback.

Each worker and API reaches each server through a link of its own. The driver needs no link.
"""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from crashtest import replication
from crashtest.evidence import FaultKind
from crashtest.kinds import TENANTS
from crashtest.network import Link
from crashtest.nodes import SERVERS, Node, Role
from latchwork.embedded.binaries import fetch_binaries
from latchwork.embedded.home import Home, claim_home
from latchwork.embedded.ports import LOOPBACK, choose_ports
from latchwork.embedded.postgres import database_url, postgres_server
from latchwork.embedded.processes import Program, running
from latchwork.embedded.temporal import temporal_server
from latchwork.names import DEFAULT_TENANT
from latchwork.settings import Settings
from latchwork.store import tenant_admin
from latchwork.store.auth import keys
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import open_database

ROOT = Path(__file__).parents[1]
_READY = b"Serving "


@dataclass
class Replica:
    """A Postgres that streams from the primary, through a link."""

    node: Node
    home: Home
    port: int
    link: Link
    primary_url: str

    async def cut_off(self) -> None:
        """Let the replica get all that has been committed so far, and nothing more."""
        await replication.until_caught_up(self.primary_url)
        self.link.silence()


class Cluster:
    """The six processes of the deployment, their addresses, and the links between them."""

    def __init__(
        self,
        home: Home,
        binaries: Path,
        on_exit: Callable[[str], None],
        tasks: asyncio.TaskGroup,
        exits: AsyncExitStack,
    ) -> None:
        """Choose the ports and define the nodes, without starting any.

        Args:
            home: The folder for the servers' data and the logs.
            binaries: Where Postgres and Temporal are installed.
            on_exit: Called with a description when a process exits by itself.
            tasks: The task group in which the nodes' supervisors run.
            exits: Stops the nodes and the links at the end.
        """
        names = ("postgres", "temporal", "ui", "api-1", "api-2")
        port = dict(zip(names, choose_ports(dict.fromkeys(names)), strict=True))
        self._home, self._binaries, self._on_exit = home, binaries, on_exit
        self._tasks, self._exits = tasks, exits
        self._postgres_home, self._postgres_port, self._replicas = home, port["postgres"], 0
        self.temporal_address = f"{LOOPBACK}:{port['temporal']}"
        self.urls = {name: f"http://{LOOPBACK}:{port[name]}" for name in ("api-1", "api-2")}
        self.variables: dict[str, str] = {}
        """Extra environment variables, which workers and APIs get from their next start.

        They inherit no Latchwork setting from the driver's own environment.
        """

        def command(name: str, role: Role, *arguments: str) -> Node:
            return Node(name, role, partial(self._service, name, *arguments), on_exit)

        postgres = partial(postgres_server, home, binaries, port["postgres"])
        temporal = partial(temporal_server, home, binaries, port["temporal"], port["ui"])
        self.postgres = Node("postgres", "postgres", postgres, on_exit)
        """The primary. A failover replaces it."""
        self.temporal = Node("temporal", "temporal", temporal, on_exit)
        self.workers = [command(f"worker-{n}", "worker", "worker", "crashtest.app") for n in (1, 2)]
        self.apis = [command(name, "api", "serve", f"--port={port[name]}") for name in self.urls]
        self._links = {
            server: {node.name: _link_to(port[server]) for node in (*self.workers, *self.apis)}
            for server in SERVERS
        }

    @property
    def nodes(self) -> list[Node]:
        """The servers, the workers and the APIs."""
        return [self.postgres, self.temporal, *self.workers, *self.apis]

    @property
    def database_url(self) -> str:
        """The URL of the deployment's database, on the present primary."""
        return database_url(self._home, self._postgres_port)

    async def open(self) -> None:
        """Start the links, the supervisors and the two servers."""
        for links in self._links.values():
            for link in links.values():
                await self._exits.enter_async_context(link.serving())
        for node in self.nodes:
            await self._exits.enter_async_context(node.supervised(self._tasks))
        await self.start([self.postgres, self.temporal])

    @contextmanager
    def disturbed(
        self, server: Role, fault_kind: FaultKind, latency: float = 0, only: Node | None = None
    ) -> Iterator[None]:
        """Inject a network fault. A black hole or a latency lasts until the block ends.

        Args:
            server: The server whose links it hits.
            fault_kind: One of `NETWORK_FAULTS`.
            latency: The seconds by which a latency delays each direction.
            only: The one worker or API whose link it hits. By default it hits them all.
        """
        links = self._links[server]
        with ExitStack() as lasting:
            for link in [links[only.name]] if only else links.values():
                match fault_kind:
                    case "reset":
                        link.reset()
                    case "silence":
                        link.silence()
                    case "black_hole":
                        lasting.enter_context(link.black_hole())
                    case "latency":
                        lasting.enter_context(link.delayed(latency))
            yield

    async def add_replica(self, *, synchronous: bool) -> Replica:
        """Start a replica of the primary, which must be up, and wait until it streams.

        Args:
            synchronous: Whether the primary's commits wait for it.
        """
        self._replicas += 1
        name, enter = f"postgres-{self._replicas}", self._exits.enter_async_context
        home = await enter(claim_home(self._home.path / "replicas" / name))
        link = await enter(_link_to(self._postgres_port).serving())
        await replication.copy_as_replica(self._postgres_home, link.port, home, self._binaries)
        [port] = choose_ports({name: None})
        launch = partial(postgres_server, home, self._binaries, port)
        node = Node(name, "postgres", launch, self._on_exit)
        await enter(node.supervised(self._tasks))
        await node.start()
        await replication.until_streaming(self.database_url, synchronous=synchronous)
        return Replica(node, home, port, link, self.database_url)

    async def fail_over(self, replica: Replica) -> None:
        """Lose the primary as if its machine had vanished, and move its address to a replica.

        Open connections stay silent for good. New ones wait until the replica has been promoted.

        Args:
            replica: What `add_replica` returned.
        """
        with self.disturbed("postgres", "silence"), self.disturbed("postgres", "black_hole"):
            await self.postgres.quit()
            replica.link.reset()
            self.postgres = replica.node
            self._postgres_home, self._postgres_port = replica.home, replica.port
            await replication.promote(self.database_url)
            for link in self._links["postgres"].values():
                link.target = replica.port

    def all_up_since(self) -> float:
        """Return the time since which every node has been up, or now if one is down."""
        return max(node.up_since or time.time() for node in self.nodes)

    async def start(self, nodes: list[Node]) -> None:
        """Start nodes together, and wait until all are ready.

        Args:
            nodes: The nodes to start. One that is already up is left as it is.
        """
        await asyncio.gather(*(node.start() for node in nodes))

    async def create_keys(self, permissions: dict[str, str]) -> dict[str, str]:
        """Migrate the database, create each tenant's principals, and return their keys by id.

        Args:
            permissions: The one permission of each principal, by its name.
        """
        async with open_database(
            Settings(database_url=self.database_url, migrate=True)
        ) as database:
            issued, admin = {}, Principal("installer", frozenset({"admin"}))
            for tenant in TENANTS:
                await tenant_admin.create(database, admin, tenant_admin.NewTenant(name=tenant))
            for tenant in (DEFAULT_TENANT, *TENANTS):
                with tenancy.within(tenant):
                    for name, permission in permissions.items():
                        key = await keys.create(database.pool, name, [permission])
                        issued[tenancy.qualified(name)] = key
            return issued

    @asynccontextmanager
    async def _service(self, name: str, *arguments: str) -> AsyncIterator[Program]:
        async with running(
            name,
            [sys.executable, "-m", "latchwork", *arguments],
            folder=self._home.path,
            log=self._home.log(name),
            environment=self._environment(name),
        ) as program:

            async def is_ready() -> bool:
                with program.log.open("rb") as log:
                    log.seek(program.log_start)
                    return _READY in log.read()

            await program.until(is_ready)
            yield program

    def _environment(self, node: str) -> dict[str, str]:
        postgres, temporal = self._links["postgres"][node], self._links["temporal"][node]
        inherited = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH")
        return {name: os.environ[name] for name in inherited if name in os.environ} | {
            "PYTHONPATH": str(ROOT),
            "LATCHWORK_DATABASE_URL": database_url(self._home, postgres.port),
            "TEMPORAL_ADDRESS": f"{LOOPBACK}:{temporal.port}",
            **self.variables,
        }


@asynccontextmanager
async def open_cluster(folder: Path, on_exit: Callable[[str], None]) -> AsyncIterator[Cluster]:
    """Yield a cluster with Postgres and Temporal running, and stop every process afterwards.

    Args:
        folder: Where the servers' data and the logs go.
        on_exit: Called with a description when a process exits by itself.
    """
    async with claim_home(folder) as home, asyncio.TaskGroup() as tasks, AsyncExitStack() as exits:
        cluster = Cluster(home, await fetch_binaries(), on_exit, tasks, exits)
        await cluster.open()
        yield cluster


def _link_to(target: int) -> Link:
    return Link(choose_ports({"link": None})[0], target)
