"""The outside system. It lives in the driver, carries out whatever it is sent, and notes it all.

A body is one connection, so the ledger sees a killed worker's end, and a paused one's stay open.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from crashtest.evidence import Evidence, Visit
from crashtest.jobs import PlannedCall
from crashtest.waiting import POLL_SECONDS
from latchwork.embedded.ports import LOOPBACK

EFFECTS_PER_TIER = 3
"""An account's facts change this often, which makes some approvals stale."""


class Ledger:
    def __init__(self, evidence: Evidence) -> None:
        self.port = 0
        self._visits = evidence.visits
        self._first_tries: dict[str, PlannedCall] = {}
        self._released_at = 0.0
        self._detained_until: defaultdict[int, float] = defaultdict(float)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Ledger"]:
        server = await asyncio.start_server(self._serve, LOOPBACK, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()

    def expect(self, call: PlannedCall) -> None:
        self._first_tries.setdefault(call.ref, call)

    def release(self) -> None:
        """Keep no body that has begun waiting any longer."""
        self._released_at = time.time()

    def detain(self, seconds: float) -> None:
        """Keep the bodies that are under way this much longer, half of them before their effect."""
        for body in map(id, self.under_way()):
            self._detained_until[body] = max(self._detained_until[body], time.time() + seconds)

    def visits(self, ref: str) -> list[Visit]:
        return [visit for visit in self._visits if visit.ref == ref]

    def under_way(self) -> list[Visit]:
        return [visit for visit in self._visits if visit.ended is None]

    def receipt(self, ref: str) -> str | None:
        return f"Done: {ref}" if any(visit.took_effect for visit in self.visits(ref)) else None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                match json.loads(await reader.readuntil()):
                    case {"begin": fields}:
                        await self._host(Visit(**fields, began=time.time()), reader, writer)
                    case {"receipt": ref}:
                        _answer(writer, self.receipt(ref))
                    case {"facts": account}:
                        _answer(writer, {"tier": self._effects_on(account) // EFFECTS_PER_TIER})
        finally:
            writer.close()

    async def _host(
        self, visit: Visit, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._visits.append(visit)
        plan = self._first_tries.pop(visit.ref, None) or PlannedCall(visit.tool, **visit.arguments)
        early = len(self._visits) % 2 == 0
        try:
            await self._dawdle(visit, plan.before, reader, detainable=early)
            _answer(writer, "Go on")
            await reader.readuntil()
            visit.took_effect = time.time()
            await self._dawdle(visit, plan.after, reader, detainable=not early)
            if not plan.hangs_up:
                _answer(writer, self.receipt(visit.ref))
        finally:
            visit.ended = time.time()

    async def _dawdle(
        self, visit: Visit, seconds: float, reader: asyncio.StreamReader, *, detainable: bool
    ) -> None:
        deadline = time.time() + seconds
        while time.time() < deadline and visit.began > self._released_at:
            if reader.at_eof() or reader.exception():
                raise ConnectionResetError
            await asyncio.sleep(POLL_SECONDS)
            if detainable:
                deadline = max(deadline, self._detained_until[id(visit)])

    def _effects_on(self, account: str) -> int:
        on_account = (visit for visit in self._visits if visit.arguments["account"] == account)
        return sum(visit.took_effect is not None for visit in on_account)


def _answer(writer: asyncio.StreamWriter, value: Any) -> None:
    writer.write(f"{json.dumps(value)}\n".encode())
