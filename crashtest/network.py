"""A TCP proxy on loopback, which stands between a process and a server and can fail like a network.

The proxy's kernel acknowledges whatever is sent to it, as a load balancer's does. So TCP's own
timeouts never fire, and a process has to notice a silent connection for itself.
"""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from latchwork.embedded.ports import LOOPBACK

_CHUNK_BYTES = 2**16
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass(eq=False)
class Connection:
    """One connection through a link."""

    ends: list[asyncio.StreamWriter]
    """The client's end and, once it has been reached, the server's."""
    is_silent: bool = False
    """Once this is set, nothing more passes either way, not even that an end has closed."""


class Link:
    """The path from one process to one server.

    Attributes:
        port: The port to which the process connects.
        target: The server's port. A change applies to new connections.
        connections: The connections that are open.
    """

    def __init__(self, port: int, target: int) -> None:
        """Make a link that works, without listening yet.

        Args:
            port: The port to listen on.
            target: The server's port.
        """
        self.port, self.target = port, target
        self.connections: set[Connection] = set()
        self._latency = 0.0
        self._black_holes = 0
        self._is_passable = asyncio.Event()
        self._is_passable.set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Link"]:
        """Carry connections until the block ends, and then close them all."""
        tasks: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
            task.add_done_callback(tasks.discard)

        server = await asyncio.start_server(accept, LOOPBACK, self.port)
        try:
            yield self
        finally:
            server.close()
            for task in tasks:
                task.cancel()
            self.reset()

    def reset(self) -> None:
        """Reset every open connection at both ends, and lose whatever was on its way."""
        while self.connections:
            for end in self.connections.pop().ends:
                with suppress(OSError):  # This end has closed already.
                    own = end.get_extra_info("socket")
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                end.transport.abort()

    def silence(self) -> None:
        """Make every open connection silent for good. New ones work."""
        for connection in self.connections:
            connection.is_silent = True

    @contextmanager
    def black_hole(self) -> Iterator[None]:
        """Let nothing pass during the block. What was sent then arrives late, as TCP resends it."""
        self._black_holes += 1
        self._is_passable.clear()
        try:
            yield
        finally:
            self._black_holes -= 1
            if not self._black_holes:
                self._is_passable.set()

    @contextmanager
    def delayed(self, seconds: float) -> Iterator[None]:
        """Delay everything during the block.

        Args:
            seconds: The least delay in each direction.
        """
        self._latency += seconds
        try:
            yield
        finally:
            self._latency = round(self._latency - seconds, 6)

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.connections.add(connection := Connection([to_client]))
        with suppress(OSError):  # The server is down.
            await self._is_passable.wait()
            if not connection.is_silent:
                server, to_server = await asyncio.open_connection(LOOPBACK, self.target)
                connection.ends.append(to_server)
                await asyncio.gather(
                    self._carry(connection, client, to_server),
                    self._carry(connection, server, to_client),
                )
        if not connection.is_silent:
            self.connections.discard(connection)
            to_client.close()

    async def _carry(
        self, connection: Connection, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        """Pass on what one end sends, and at last that it has closed."""
        while True:
            try:
                data = await source.read(_CHUNK_BYTES)
            except OSError:
                data = b""
            if self._latency > 0:
                await asyncio.sleep(self._latency)
            await self._is_passable.wait()
            if connection.is_silent:
                return
            if not data or sink.is_closing():
                sink.close()
                return
            sink.write(data)
