"""The deployment under test: Postgres, Temporal, two workers and two APIs, all on loopback."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from crashtest.kinds import TENANTS
from crashtest.nodes import Node, Role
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


class Cluster:
    """The six processes of the deployment, and their addresses."""

    def __init__(self, home: Home, binaries: Path, on_exit: Callable[[str], None]) -> None:
        """Choose the ports and define the nodes, without starting any.

        Args:
            home: The folder for the servers' data and the logs.
            binaries: Where Postgres and Temporal are installed.
            on_exit: Called with a description when a process exits by itself.
        """
        names = ("postgres", "temporal", "ui", "api-1", "api-2")
        port = dict(zip(names, choose_ports(dict.fromkeys(names)), strict=True))
        self._home, self._postgres_port = home, port["postgres"]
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
        self.servers = [
            Node("postgres", "postgres", postgres, on_exit),
            Node("temporal", "temporal", temporal, on_exit),
        ]
        self.workers = [command(f"worker-{n}", "worker", "worker", "crashtest.app") for n in (1, 2)]
        self.apis = [command(name, "api", "serve", f"--port={port[name]}") for name in self.urls]
        self.nodes = [*self.servers, *self.workers, *self.apis]

    @property
    def database_url(self) -> str:
        """The URL of the deployment's database."""
        return database_url(self._home, self._postgres_port)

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
            environment=self._environment(),
        ) as program:

            async def is_ready() -> bool:
                with program.log.open("rb") as log:
                    log.seek(program.log_start)
                    return _READY in log.read()

            await program.until(is_ready)
            yield program

    def _environment(self) -> dict[str, str]:
        inherited = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH")
        return {name: os.environ[name] for name in inherited if name in os.environ} | {
            "PYTHONPATH": str(ROOT),
            "LATCHWORK_DATABASE_URL": self.database_url,
            "TEMPORAL_ADDRESS": self.temporal_address,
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
        cluster = Cluster(home, await fetch_binaries(), on_exit)
        for node in cluster.nodes:
            await exits.enter_async_context(node.supervised(tasks))
        await cluster.start(cluster.servers)
        yield cluster
