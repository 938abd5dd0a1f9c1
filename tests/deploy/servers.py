"""A Temporal and a Postgres of a test's own, which it may stop, pause and start again."""

from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psutil

from latchwork.embedded.binaries import fetch_binaries
from latchwork.embedded.home import claim_home
from latchwork.embedded.ports import choose_ports
from latchwork.embedded.postgres import database_url, postgres_server
from latchwork.embedded.temporal import temporal_server


def free_ports(count):
    return choose_ports(dict.fromkeys(map(str, range(count))))


class Server:
    def __init__(self, opening):
        self._opening, self._exit = opening, AsyncExitStack()

    async def start(self):
        self._program = await self._exit.enter_async_context(self._opening())

    async def stop(self):
        await self._exit.aclose()

    @asynccontextmanager
    async def killed(self):
        self._signal(psutil.Process.kill)
        await self.stop()
        try:
            yield
        finally:
            await self.start()

    @asynccontextmanager
    async def paused(self):
        self._signal(psutil.Process.suspend)
        try:
            yield
        finally:
            self._signal(psutil.Process.resume)

    def _signal(self, send):
        leader = psutil.Process(self._program.pid)
        leader.suspend()  # So that it starts no child which the list would miss.
        for process in [*leader.children(), leader]:
            with suppress(psutil.NoSuchProcess):
                send(process)


class Servers:
    @classmethod
    @asynccontextmanager
    async def open(cls, folder):
        async with claim_home(folder) as home, AsyncExitStack() as exits:
            self = cls(home, await fetch_binaries())
            for server in (self.postgres, self.temporal):
                exits.push_async_callback(server.stop)
                await server.start()
            self.database_url = database_url(home, self.postgres_port)
            yield self

    def __init__(self, home, binaries):
        self.binaries = binaries
        self.postgres_port, self.temporal_port, self.ui_port = free_ports(3)
        self.temporal_address = f"127.0.0.1:{self.temporal_port}"
        self.postgres = Server(lambda: postgres_server(home, binaries, self.postgres_port))
        self.temporal = Server(
            lambda: temporal_server(home, binaries, self.temporal_port, self.ui_port)
        )
