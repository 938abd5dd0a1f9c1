"""What one worker can do at once, and how its callers share that.

Temporal hands a worker its tasks without regard to whose they are. So the worker takes more of them
than it can execute, and chooses among them here. Each of these is a `FairShare`:

- A *slot* is held by a turn or a call for as long as it executes, which is mostly spent waiting for
  a model or a tool. Slots are many.
- A *connection* is held for one transaction. Connections are few, and an activity computes little
  except around its transactions. So this is where work queues when the processor is the limit.
- *Memory* is held by a call whose result may be large, from before its body starts.
- A *permit* to begin is needed only while Temporal is slow. `pacing.py` explains it.

Control work needs no slot, and has connections of its own. That is every activity except turns,
calls and replies, and those too once their run has been asked to stop.

Work that gets no slot in time is sent away with `NoSlot`, and its workflow sleeps. Meanwhile it
costs the worker nothing, and its next try can reach another worker.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from latchwork.activities.runtime.pacing import Pace
from latchwork.fair_share import Caller, Claim, FairShare
from latchwork.settings import Settings
from latchwork.store.db.database import Database
from latchwork.store.runs import queueing

PATIENCE_SECONDS = 20
"""How long work waits in a worker for a slot, before it is sent away."""
PERMIT_SECONDS = 4
"""How long work waits for a permit, before it goes ahead without one.

A longer wait would need heartbeats. Thousands of those slow Temporal down further, which makes
permits scarcer still, until almost nothing moves.
"""
REPORT_SECONDS = 0.25
"""How often the runs that have waited this long are marked as queued, and checked for a cancel."""
CONTROL_TASKS = 200
"""How many of Temporal's tasks a worker takes beyond those that hold a slot or wait for one."""
WORKFLOW_TASKS = 200
"""How many workflow tasks a worker takes at once.

Each must end within a few seconds, or Temporal discards it and hands it out again. A worker that
took a whole backlog would be too slow for every one of them, and never finish any.
"""
_LOCAL_ACTIVITIES = 150
"""How many turns and calls run locally at once. Each can hold a workflow task for long."""

_MEGABYTE = 2**20
_SMALL_RESULT = _MEGABYTE // 4
"""Results up to this size are bounded well enough by the number of slots."""
_UNKNOWN_RESULT = 2 * _MEGABYTE
"""The size that is assumed until a tool has given this worker its first result."""


class NoSlot(Exception):
    """The worker has no room for an activity just now."""


@dataclass(eq=False)
class Ticket:
    """One attempt's place in the worker's queues.

    Attributes:
        run_id: The run that it works for.
        is_control: Whether it is control work.
        waited: The seconds that it has spent in queues, and that its run has not been told of.
        arrived: When the worker received it, in monotonic time.
        holdings: Releases its slot and its memory.
    """

    run_id: str
    is_control: bool = True
    waited: float = 0
    arrived: float = field(default_factory=time.monotonic)
    holdings: ExitStack = field(default_factory=ExitStack)


class Capacity:
    """A worker's slots, connections and memory for results.

    Args:
        settings: They give the sizes. By default, each has its default.

    Attributes:
        pace: Hands out the permits.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        settings = settings or Settings.model_construct()
        slots, pool = settings.slots, settings.pool_size
        ceilings = (settings.tenant_slots, settings.principal_slots, settings.agent_slots)
        self.pace = Pace()
        self._local_activities = FairShare(min(slots, _LOCAL_ACTIVITIES))
        self._slots = FairShare(slots, max(2, slots // 10), ceilings)
        self._waiting_places = FairShare(slots, max(2, slots // 10))
        self._connections = FairShare(pool, pool // 5)
        self._control_connections = FairShare(max(1, pool // 2), pool // 10)
        memory = settings.result_megabytes * _MEGABYTE
        self._memory, self._largest_claim = FairShare(memory, memory // 10), memory // 16
        self._result_sizes: dict[tuple[str, str], int] = {}
        self._waiting: dict[Claim, tuple[Ticket, float]] = {}
        self._waiting_for_slots: set[Claim] = set()
        self._is_closed = False

    @asynccontextmanager
    async def connection(self, ticket: Ticket, caller: Caller) -> AsyncIterator[None]:
        """Wait until it is an attempt's turn to use the database, which it may do during the block.

        Args:
            ticket: The attempt's ticket.
            caller: The run's tenant, principal and agent.
        """
        while True:  # This repeats only if the run is cancelled during the wait.
            share = self._control_connections if ticket.is_control else self._connections
            claim = share.claim(caller, ticket.arrived)
            try:
                if await self._wait(ticket, claim):
                    yield
                    return
            finally:
                claim.release()

    async def keep_pace(self, ticket: Ticket, caller: Caller, priority: int) -> None:
        """Wait a while for an ordinary activity's permit, unless its run is cancelled first.

        Args:
            ticket: Its ticket.
            caller: The run's tenant and principal.
            priority: The run's priority in Temporal.
        """
        if claim := self.pace.claim(caller, priority):
            try:
                await self._wait(ticket, claim, PERMIT_SECONDS)
            finally:
                self.pace.give_back(claim, priority)

    def admit_local(self, ticket: Ticket) -> bool:
        """Count a local activity, and return False if there are too many.

        Each holds one of Temporal's workflow tasks, and control work must always find one of those.

        Args:
            ticket: Its ticket.
        """
        ticket.holdings.callback((claim := self._local_activities.claim(("",))).release)
        return claim.granted

    async def take_slot(
        self, ticket: Ticket, caller: Caller, order: float, *, has_result: bool, may_wait: bool
    ) -> bool:
        """Add a slot to a ticket's holdings, unless its run is cancelled first.

        Args:
            ticket: The attempt's ticket.
            caller: The run's tenant, principal and agent, and the tool, which for a turn is "".
            order: The work's place among that caller's.
            has_result: Whether the tool's body is to run, so that its result needs memory.
            may_wait: Whether to wait for a while if there is no room.

        Returns:
            Whether it had to wait.

        Raises:
            NoSlot: There is no room.
        """
        expected, has_waited = partial(self._expected_size, *caller[-2:]), False
        wanted = [partial(self._slots.claim, caller, order)]
        if has_result and expected() > _SMALL_RESULT:
            wanted.insert(0, partial(self._memory.claim, caller, order, expected))
        for ask in wanted:
            ticket.holdings.callback((claim := ask()).release)
            if not claim.granted:
                has_waited = True
                if not (may_wait and await self._wait_for_slot(ticket, claim)):
                    if ticket.is_control:
                        break
                    ticket.holdings.close()
                    raise NoSlot
        return has_waited

    def note_result(self, agent: str, tool: str, size: int) -> None:
        """Learn how large a tool's results are. One large result is forgotten only gradually.

        Args:
            agent: The agent's name.
            tool: The tool's name.
            size: The size of a result, in bytes.
        """
        earlier = self._result_sizes.get((agent, tool), 0)
        self._result_sizes[agent, tool] = max(size, earlier * 19 // 20, 1)

    async def report(self, database: Database) -> None:
        """Mark the runs that wait here as queued, and let those that were cancelled go ahead.

        Args:
            database: The database.
        """

        def waits() -> dict[str, float]:
            now = time.monotonic()
            found = ((ticket.run_id, now - since) for ticket, since in self._waiting.values())
            return {run_id: seconds for run_id, seconds in found if seconds >= REPORT_SECONDS}

        if waits():
            stopping = await queueing.mark_queued(database.pool, waits)
            for claim, (ticket, _) in list(self._waiting.items()):
                if ticket.run_id in stopping and not (ticket.is_control or claim.granted):
                    ticket.is_control = True
                    claim.release()

    def close(self) -> None:
        """Send away all work that waits for a slot, now and later, since the worker is stopping."""
        self._is_closed = True
        for claim in self._waiting_for_slots:
            if not claim.granted:
                claim.release()

    def _expected_size(self, agent: str, tool: str) -> int:
        return min(self._result_sizes.get((agent, tool), _UNKNOWN_RESULT), self._largest_claim)

    async def _wait_for_slot(self, ticket: Ticket, claim: Claim) -> bool:
        """Wait for a while, unless so many wait already that Temporal's tasks could run out."""
        place = self._waiting_places.claim(claim.caller)
        self._waiting_for_slots.add(claim)
        try:
            has_place = place.granted and not self._is_closed
            return has_place and await self._wait(ticket, claim, PATIENCE_SECONDS)
        finally:
            self._waiting_for_slots.remove(claim)
            place.release()

    async def _wait(self, ticket: Ticket, claim: Claim, seconds: float | None = None) -> bool:
        """Wait for the answer to a claim, and return whether it was granted."""
        if not claim.granted:
            self._waiting[claim] = ticket, time.monotonic()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await claim.answered.wait()
            finally:
                ticket.waited += time.monotonic() - self._waiting.pop(claim)[1]
        return claim.granted
