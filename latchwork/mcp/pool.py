"""A worker's connections to one server. Each belongs to one owner, with one set of credentials."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from latchwork.mcp.connection import Connection
from latchwork.mcp.endpoint import Endpoint

IDLE_SECONDS = 300
MOST_IDLE = 16


class Pool:
    def __init__(self) -> None:
        self._current: dict[Hashable, Connection] = {}
        self._borrowers: Counter[Connection] = Counter()
        self._idle: dict[Connection, asyncio.TimerHandle] = {}
        """The longest unused comes first."""
        self._alive: set[Connection] = set()

    @contextmanager
    def lend(self, owner: Hashable, endpoint: Endpoint) -> Iterator[Connection]:
        key = (owner, frozenset(endpoint.credentials.items()))
        connection = self._current.get(key) or self._connect(key, endpoint)
        self._wake(connection)
        self._borrowers[connection] += 1
        try:
            yield connection
        finally:
            self._borrowers -= Counter([connection])
            if connection not in self._borrowers:
                self._rest(connection)

    def retire(self, connection: Connection) -> None:
        """Lend it no more. It stays open for calls under way, whose server may only be busy."""
        self._current = {key: each for key, each in self._current.items() if each is not connection}
        self._wake(connection)
        if connection not in self._borrowers:
            connection.close()

    async def aclose(self) -> None:
        for connection in self._alive:
            self.retire(connection)
        await asyncio.gather(*(connection.task for connection in self._alive))

    def _connect(self, key: Hashable, endpoint: Endpoint) -> Connection:
        def forget(_: object) -> None:
            self._alive.discard(connection)
            self.retire(connection)

        connection = self._current[key] = Connection(endpoint)
        self._alive.add(connection)
        connection.task.add_done_callback(forget)
        return connection

    def _wake(self, connection: Connection) -> None:
        if timer := self._idle.pop(connection, None):
            timer.cancel()

    def _rest(self, connection: Connection) -> None:
        if connection not in self._current.values():
            connection.close()
        elif connection.endpoint.credentials:  # There is only one without, and it is kept.
            later = asyncio.get_running_loop().call_later
            self._idle[connection] = later(IDLE_SECONDS, self.retire, connection)
            if len(self._idle) > MOST_IDLE:
                self.retire(next(iter(self._idle)))
