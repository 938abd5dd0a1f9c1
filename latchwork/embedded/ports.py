"""Ports on the loopback interface."""

import asyncio
import errno
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack

from latchwork.embedded.errors import StackError

LOOPBACK = "127.0.0.1"


def choose_ports(wanted: Mapping[str, int | None]) -> list[int]:
    """A port for each named service, in order: the one it asks for, or any that is free."""
    chosen: dict[str, int] = {}
    with ExitStack() as held:
        # Requests come first, lest the system hand one of them to a service that takes any.
        for service, port in sorted(wanted.items(), key=lambda item: not item[1]):
            if port in chosen.values():
                raise StackError(f"Port {port} is requested twice. Choose another for {service}.")
            listener = held.enter_context(_listen(service, port or 0))
            chosen[service] = listener.getsockname()[1]
            if not port:
                _reserve(listener)
    return [chosen[service] for service in wanted]


async def accepts_connections(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True


def _listen(service: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise StackError(f"The port for {service} must be from 1 to 65535, not {port}.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = "is already in use" if error.errno == errno.EADDRINUSE else f"is refused: {error}"
        raise StackError(f"Port {port} {why}. Choose another for {service}.") from error


def _reserve(listener: socket.socket) -> None:
    """Keep the port from being handed out again before its server binds it.

    Linux picks free ports at random but passes over those in TIME_WAIT, which a server can still
    bind by number. macOS counts upwards, and so needs no help.
    """
    if sys.platform == "linux":
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
