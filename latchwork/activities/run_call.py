"""The activity for `Check` and `Start`, which takes one call through the guards and runs it.

Both commands apply the same guards. `Check` stops once the call is cleared or waits for an
approval. `Start` also takes the call's locks, marks it as started in that same transaction, and
runs its body.
"""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from latchwork.activities import guards
from latchwork.activities.call import delegation, execution, pending, results
from latchwork.activities.call.builtins import BuiltinBodies
from latchwork.activities.call.execution import Lease
from latchwork.activities.call.proposals import CallRefused, moved, rebind
from latchwork.activities.guards.candidate import Candidate, CheckResult
from latchwork.activities.guards.tool_rules import ChecksDue, assess
from latchwork.activities.runtime.admission import UNSTARTED, Queued, load_with_slot
from latchwork.activities.runtime.attempt import Attempt, Stopped, Superseded
from latchwork.activities.runtime.compatibility import require_refusable
from latchwork.activities.runtime.loaded_run import (
    Grant,
    LoadedRun,
    load_run,
    require_alive,
    require_suitable_worker,
)
from latchwork.agents.tools.builtins import is_builtin
from latchwork.agents.tools.proposal import Proposal
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.commands import Check, Start
from latchwork.machine.events import CallMoved, Launch
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction


async def run_call(attempt: Attempt, command: Check | Start) -> CallMoved:
    """Move a call as far as it can go, and return the event that tells the machine its status.

    Args:
        attempt: This attempt at the activity.
        command: Names the call, and says whether it may start.
    """
    report = partial(_report_stop, attempt, command)
    return await attempt.supervise(_run_call(attempt, command), report)


async def _run_call(attempt: Attempt, command: Check | Start) -> CallMoved:
    try:
        loaded_run = await load_with_slot(attempt, (command.turn, command.position))
    except Queued as queued:
        return replace(moved(cast(CallRow, queued.call)), retry_in=queued.seconds)
    call, is_starting = loaded_run.call, isinstance(command, Start)
    assert call, "A call is on record before the machine hears of it."
    if is_starting and call.status is CallStatus.STARTED:
        await require_suitable_worker(loaded_run, call)
        return await (pending.conclude if call.callback else execution.recover)(loaded_run, call)
    if call.status is not (CallStatus.CLEARED if is_starting else CallStatus.PROPOSED):
        return moved(call)  # An earlier attempt, or a person, has already moved it.
    return await _CallGates(call, is_starting).run(loaded_run)


async def _report_stop(
    attempt: Attempt, command: Check | Start, tx: RunTransaction, stop: Stopped
) -> CallMoved:
    """Report that the run has stopped, and free the locks of a call that has not started.

    Such a call is claimed, or an earlier attempt that is still running could start it afterwards.
    """
    call = await tx.call(command.turn, command.position)
    if call.status in UNSTARTED:
        attempt.claim(call)
    if call.status is CallStatus.CLEARED:
        await tx.release(call)
    return replace(moved(call), stop=stop.reason)


@dataclass
class _CallGates:
    """One call's way through the guards: one pass, or two if its tool has checks of its own.

    Attributes:
        call: The call's row, as it was last read.
        is_starting: The call runs if it passes. Otherwise it is only being cleared to run later.
        proposal: The tool and the validated arguments, from the first pass on.
        verdict: The outcome of the tool's own checks, which run between the passes.
        child: The child run that the call started, if its tool is an agent.
        lease: The lease that keeps the call's locks while its body runs.
    """

    call: CallRow
    is_starting: bool
    proposal: Proposal | None = None
    verdict: CheckResult | None = None
    child: Launch | None = None
    lease: Lease | None = None

    async def run(self, loaded_run: LoadedRun) -> CallMoved:
        """Apply the guards, and run the call's body if they started it."""
        attempt, event = loaded_run.attempt, await self._guard_once(loaded_run)
        if event is None:
            assert self.proposal
            self.verdict = await attempt.unless_cancelled(assess(self.proposal))
            # The checks may have taken a while, so the run is loaded and guarded again.
            event = await self._guard_once(loaded_run := await load_run(attempt))
        if self.proposal and self.call.status is CallStatus.STARTED:
            return await execution.run(loaded_run, self.proposal, self.call, self.lease)
        assert event
        return replace(event, child=self.child)

    async def _guard_once(self, loaded_run: LoadedRun) -> CallMoved | None:
        """Apply the guards in one transaction. Return None if the tool's checks must run first."""
        await require_suitable_worker(loaded_run, self.call)
        grant = await guards.admit(loaded_run)
        try:
            async with loaded_run.attempt.transaction() as tx:
                await self._claim(tx, loaded_run.attempt)
                try:
                    await self._admit_and_start(tx, loaded_run, grant)
                except ChecksDue:
                    await tx.update_clock(self.call)
                    return None
                except CallRefused as refusal:
                    if refusal.guard == "tool_changed":
                        await require_refusable(tx.connection, loaded_run, self.call)
                    await refusal.refuse(tx, self.call)
                await tx.update_clock(self.call)
                return moved(self.call, tx.now)
        except (Exception, asyncio.CancelledError):
            # The commit may have gone through, with only its acknowledgement lost.
            if self.call.status is CallStatus.STARTED and self.call.effect is not Effect.READ:
                await execution.revert_start(loaded_run, self.call, self.lease)
            raise

    async def _claim(self, tx: RunTransaction, attempt: Attempt) -> None:
        """Read the call under the lock, claim it for this attempt, and count it against the budget.

        Raises:
            Superseded: Something else has changed the call since this attempt last read it.
        """
        require_alive(tx.run)
        call = await tx.call(self.call.turn, self.call.position)
        if (call.status, call.fence) != (self.call.status, self.call.fence):
            raise Superseded
        attempt.claim(call)
        tx.run.tool_calls += not call.counted
        # Any sleep is over. `waits_for` stays, so that a wait that goes on is not recorded twice.
        call.counted, call.wake_at, self.call = True, None, call

    async def _admit_and_start(
        self, tx: RunTransaction, loaded_run: LoadedRun, grant: Grant
    ) -> None:
        proposal = self.proposal or await rebind(tx.connection, loaded_run, self.call)
        candidate = Candidate(
            tx, loaded_run, grant, self.call, proposal, self.is_starting, self.verdict
        )
        try:
            has_passed = await guards.admit_call(candidate)
        finally:
            self.proposal = candidate.proposal  # It now has its key, which the checks may read.
        if has_passed and self.is_starting:
            await self._start(candidate)

    async def _start(self, candidate: Candidate) -> None:
        """Carry out a built-in tool, create a child run, or mark an ordinary call as started."""
        tx, call, tool = candidate.tx, candidate.call, candidate.tool
        loaded_run, grant = candidate.loaded_run, candidate.grant
        results.mark_untrusted(tx, tool)
        if is_builtin(tool):
            await BuiltinBodies(tx, loaded_run, grant, call).run(candidate.proposal.values)
        elif tool.agent:
            self.child = await delegation.spawn(tx, loaded_run, grant, call, tool.agent)
        else:
            call.move(CallStatus.STARTED)
            call.started_at, call.tries = tx.now, call.tries + 1
            self.lease = await Lease.take(tx, loaded_run.attempt, call)
