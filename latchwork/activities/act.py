"""A call's way through its gates. `Check` and `Start` take the same one, `Start` under locks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from latchwork import feedback
from latchwork.activities import perform
from latchwork.activities.attempt import Attempt, Stopped, Superseded, trace_of
from latchwork.activities.authorise import authorise
from latchwork.activities.proposals import Unusable, bind, moved
from latchwork.activities.standing import Standing, read_standing, require_alive
from latchwork.agents.errors import Refused, Retry
from latchwork.agents.gates import Assessment, Proposal
from latchwork.machine.call import CallStatus
from latchwork.machine.commands import Check, Start
from latchwork.machine.events import CallMoved
from latchwork.store import locks, precedents
from latchwork.store.ledger import Ledger, is_in_doubt
from latchwork.store.rows import CallRow

_TAKES_UP = {Check: (CallStatus.PROPOSED,), Start: (CallStatus.CLEARED, CallStatus.STARTED)}


async def act(attempt: Attempt, command: Check | Start) -> CallMoved:
    return await attempt.supervise(_act(attempt, command), partial(_report_stop, command))


async def _act(attempt: Attempt, command: Check | Start) -> CallMoved:
    passage = _Passage(await read_standing(attempt), command)
    return await passage.walk()


async def _report_stop(command: Check | Start, ledger: Ledger, stop: Stopped) -> CallMoved:
    call = await ledger.call(command.turn, command.position)
    if call.status is CallStatus.CLEARED:
        await ledger.release(call)
    return replace(moved(call), stop=stop.reason)


class _Passage:
    def __init__(self, standing: Standing, command: Check | Start) -> None:
        self.standing = standing
        self.attempt = standing.attempt
        self.command = command
        self.retry_in: float | None = None

    async def walk(self) -> CallMoved:
        async with self._row() as (ledger, call):
            if call.status not in _TAKES_UP[type(self.command)]:
                return moved(call)
            self.attempt.claim(call)
            interrupted = call.status is CallStatus.STARTED
            proposal = None if interrupted else await self._admit(ledger, call)
            if proposal and not proposal.tool.has_checks:
                await self._conclude(ledger, call, proposal, await _assess(proposal))
        if interrupted:
            return await perform.recover(self.standing, call)
        if proposal and proposal.tool.has_checks:
            # Users' code runs between two transactions, so that it holds no connection.
            verdict = await self.attempt.unless_cancelled(_assess(proposal))
            (await read_standing(self.attempt)).admit()
            async with self._row() as (ledger, call):
                if call.fence != self.attempt.fence:
                    raise Superseded
                await self._conclude(ledger, call, proposal, verdict)
        if proposal and call.status is CallStatus.STARTED:
            return await perform.run(self.attempt, proposal, call, doubtful=False)
        return moved(call, self.retry_in)

    @asynccontextmanager
    async def _row(self) -> AsyncIterator[tuple[Ledger, CallRow]]:
        async with self.attempt.ledger() as ledger:
            yield ledger, await ledger.call(self.command.turn, self.command.position)

    async def _admit(self, ledger: Ledger, call: CallRow) -> Proposal | None:
        """The gates that need none of the tool's hooks. None if the call goes no further."""
        require_alive(ledger.run)
        self.standing.admit()
        if not call.counted:
            call.counted = True
            ledger.run.tool_calls += 1
        try:
            proposal = bind(self.standing, call)
        except Unusable as unusable:
            await unusable.refuse(ledger, call)
            return None
        if isinstance(self.command, Start) and not await locks.acquire(ledger, call):
            await self._queue(ledger, call)
            return None
        # Its own effect may have spoilt the precondition, so a repeat is answered first. Someone
        # else's result is not theirs to see until the precondition has let them in.
        return None if await _answer_repeat(ledger, call, own_only=True) else proposal

    async def _queue(self, ledger: Ledger, call: CallRow) -> None:
        self.retry_in = 0.2
        for holder in (await locks.holders(ledger.connection, call))[:1]:
            wanted = (
                call.resource if call.resource and call.resource == holder.resource else "its key"
            )
            why = (
                f"Waiting for {wanted}, held by {holder.tool} (call {holder.label} of {holder.run})"
            )
            if is_in_doubt(holder):
                call.move(CallStatus.BLOCKED)
                why, self.retry_in = f"{why}, whose outcome a person must first resolve", None
            elif holder.started_at:
                self.retry_in = min(5, 0.2 + (ledger.now - holder.started_at).total_seconds() / 4)
            if call.waits_for != why:
                call.waits_for = why
                ledger.step("guard", "resource", f"{why}.", call=call)

    async def _conclude(
        self, ledger: Ledger, call: CallRow, proposal: Proposal, verdict: Assessment | Exception
    ) -> None:
        require_alive(ledger.run)
        if isinstance(verdict, Exception):
            return await self._turn_back(ledger, call, verdict)
        if await _answer_repeat(ledger, call, own_only=False):
            return None
        await authorise(ledger, call, proposal, verdict)
        if call.status is CallStatus.AWAITING:
            await ledger.release(call)
        elif isinstance(self.command, Start):
            call.move(CallStatus.STARTED)
            call.started_at = ledger.now
            call.tries += 1
        return None

    async def _turn_back(self, ledger: Ledger, call: CallRow, error: Exception) -> None:
        """A check that cannot be completed fails closed."""
        if isinstance(error, Retry) and call.tries + 1 < perform.MAX_TRIES:
            call.tries += 1
            self.retry_in = await perform.put_off(ledger, call, error)
        elif isinstance(error, Refused):
            await Unusable("precondition", feedback.refused(call.tool, str(error))).refuse(
                ledger, call
            )
        else:
            text = feedback.check_failed(call.tool, feedback.describe(error))
            await Unusable("check_failed", text, traceback=trace_of(error)).refuse(ledger, call)


async def _assess(proposal: Proposal) -> Assessment | Exception:
    try:
        return await proposal.assess()
    except Exception as error:
        return error


async def _answer_repeat(ledger: Ledger, call: CallRow, *, own_only: bool) -> bool:
    """Settle a call whose business key has been used, without running it."""
    if call.business_key is None:
        return False
    first = await precedents.first_with_key(ledger.connection, ledger.run, call.business_key)
    if first is None or (own_only and not first.same_owner):
        return False
    if first.fingerprint == call.fingerprint:
        await ledger.settle(
            call, CallStatus.SUCCEEDED, first.result, guard="key", done_in=first.run
        )
    else:
        await Unusable("key", feedback.key_reused(call.tool), done_in=first.run).refuse(
            ledger, call
        )
    return True
