"""The system on which the tools act. It runs in the driver, and records every execution.

It deduplicates nothing, so a call that Latchwork repeats takes effect twice. Each execution of a
tool is one TCP connection, which closes if the worker is killed and stays open if it is paused.

The protocol is lines of JSON. A tool sends `begin`, waits for the answer, and then sends `effect`.
A `reconcile` hook sends `receipt`, a precondition `facts`, and a `not_before` hook `due`.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from crashtest.evidence import Evidence, ToolExecution
from crashtest.jobs import PlannedCall
from crashtest.waiting import POLL_SECONDS
from latchwork.embedded.ports import LOOPBACK
from latchwork.names import qualified

EFFECTS_PER_TIER = 3
"""An account's facts change after this many effects, which makes some approvals stale."""


def receipt_for(ref: str) -> str:
    """Return the result of a call that has taken effect.

    Args:
        ref: The name of the effect, as in `ToolExecution.ref`.
    """
    return f"Done: {ref}"


class ExternalSystem:
    """A TCP server that records the tools' executions and controls how long each takes."""

    def __init__(self, evidence: Evidence) -> None:
        """Make the server, without starting it.

        Args:
            evidence: Where the executions are recorded.
        """
        self.port = 0
        self.on_effect: Callable[[ToolExecution, PlannedCall], None] = lambda *_: None
        """Called as each execution takes effect, with its plan."""
        self._executions, self._due = evidence.executions, evidence.due
        self._first_tries: dict[str, PlannedCall] = {}
        self._released_at = 0.0
        self._prolonged_until: defaultdict[int, float] = defaultdict(float)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["ExternalSystem"]:
        """Listen on a free port, `self.port`, until the block ends."""
        server = await asyncio.start_server(self._serve, LOOPBACK, 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()

    def expect(self, call: PlannedCall, tenant: str) -> None:
        """Register how to treat a call's first execution. Later ones get no planned delay.

        Args:
            call: The call, with its delays.
            tenant: The tenant of the call's job.
        """
        self._first_tries.setdefault(qualified(call.ref, tenant), call)

    def release(self) -> None:
        """Stop delaying every execution that has already begun."""
        self._released_at = time.time()

    def prolong(self, seconds: float) -> None:
        """Keep the current executions open, half of them before their effect and half after.

        Args:
            seconds: The least time from now for which they stay open.
        """
        for body in map(id, self.under_way()):
            self._prolonged_until[body] = max(self._prolonged_until[body], time.time() + seconds)

    def executions(self, ref: str) -> list[ToolExecution]:
        """Return every execution so far of one intended effect.

        Args:
            ref: The name of the effect, as in `ToolExecution.ref`.
        """
        return [each for each in self._executions if each.ref == ref]

    def under_way(self) -> list[ToolExecution]:
        """Return the executions whose connections are still open."""
        return [each for each in self._executions if each.ended is None]

    def receipt(self, ref: str) -> str | None:
        """Return a receipt if an intended effect has happened, and otherwise None.

        Args:
            ref: The name of the effect, as in `ToolExecution.ref`.
        """
        return receipt_for(ref) if any(each.took_effect for each in self.executions(ref)) else None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                match json.loads(await reader.readuntil()):
                    case {"begin": fields}:
                        await self._serve_execution(
                            ToolExecution(**fields, began=time.time()), reader, writer
                        )
                    case {"receipt": ref}:
                        _answer(writer, self.receipt(ref))
                    case {"due": ref}:
                        if ref not in self._due:
                            self._due[ref] = time.time() + self._first_tries[ref].waits
                        _answer(writer, self._due[ref])
                    case {"facts": account}:
                        _answer(writer, {"tier": self._effects_on(account) // EFFECTS_PER_TIER})
        finally:
            writer.close()

    async def _serve_execution(
        self, execution: ToolExecution, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._executions.append(execution)
        plan = self._first_tries.pop(execution.ref, None) or PlannedCall(
            execution.tool, **execution.arguments
        )
        early = len(self._executions) % 2 == 0
        try:
            await self._delay(execution, plan.before, reader, can_prolong=early)
            _answer(writer, "Go on")
            await reader.readuntil()
            execution.took_effect = time.time()
            self.on_effect(execution, plan)
            await self._delay(execution, plan.after, reader, can_prolong=not early)
            if not plan.hangs_up:
                _answer(writer, self.receipt(execution.ref))
        finally:
            execution.ended = time.time()

    async def _delay(
        self,
        execution: ToolExecution,
        seconds: float,
        reader: asyncio.StreamReader,
        *,
        can_prolong: bool,
    ) -> None:
        """Wait for `seconds` or until released. Raise if the worker disconnects meanwhile."""
        deadline = time.time() + seconds
        while time.time() < deadline and execution.began > self._released_at:
            if reader.at_eof() or reader.exception():
                raise ConnectionResetError
            await asyncio.sleep(POLL_SECONDS)
            if can_prolong:
                deadline = max(deadline, self._prolonged_until[id(execution)])

    def _effects_on(self, account: str) -> int:
        on_account = (each for each in self._executions if each.arguments["account"] == account)
        return sum(each.took_effect is not None for each in on_account)


def _answer(writer: asyncio.StreamWriter, value: Any) -> None:
    writer.write(f"{json.dumps(value)}\n".encode())
