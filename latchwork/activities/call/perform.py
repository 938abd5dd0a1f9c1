"""Running a started call's body, and settling on what is known of it afterwards."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from latchwork import feedback, telemetry
from latchwork.activities.attempt import Attempt, Stopped, trace_of
from latchwork.activities.call import admission, results
from latchwork.activities.call.proposals import Unusable, bind, moved
from latchwork.activities.standing import Standing
from latchwork.agents import user_code, witness
from latchwork.agents.errors import Refused, Retry
from latchwork.agents.gates import Proposal
from latchwork.agents.tool import AnyTool
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.events import CallMoved
from latchwork.machine.run import StopReason
from latchwork.store import bodies
from latchwork.store.database import insist
from latchwork.store.ledger import Ledger
from latchwork.store.rows import CallRow
from latchwork.text import as_text, shorten

MAX_TRIES = 5
UNWIND_SECONDS = 1
LATE_CHARACTERS = 20_000
LONGEST_RETRY_SECONDS = 3600
KEYS_ARE_REMEMBERED = timedelta(days=1)
"""Outside systems forget idempotency keys, so an older call is not tried again."""


class TimedOut(Exception):
    __stored_as__ = "TimedOut"


async def run(
    standing: Standing, proposal: Proposal, call: CallRow, *, doubtful: bool
) -> CallMoved:
    """`doubtful`: an earlier try may have taken effect, so no exception proves that nothing did."""
    trial = _Trial(standing, call, doubtful)
    if call.effect is Effect.READ:
        return await trial.run(proposal)
    # If Temporal gives this attempt up for dead, a mutation's result is still worth recording.
    return await asyncio.shield(standing.attempt.runtime.spawn(trial.run(proposal)))


async def recover(standing: Standing, call: CallRow) -> CallMoved:
    """Take up a call that was started and has no result. No check runs: it would see the effect."""
    async with standing.attempt.ledger() as ledger:
        call = await ledger.call(call.turn, call.position)
        if call.status is not CallStatus.STARTED:
            return moved(call)
        standing.attempt.claim(call)
        proposal = None
        with suppress(Unusable):
            proposal = bind(standing, call)
        if repeat := proposal and _may_repeat(proposal.tool, call, ledger.now):
            if wait := proposal and await admission.rate_wait(ledger, proposal.tool):
                return moved(call, wait)
            call.tries += 1
            if call.workers:
                text = f"An earlier try of {call.tool} may still be running. Its key is used again."
                ledger.step("guard", "lost_try", text, call=call)
            if call.effect is not Effect.READ:
                call.workers = call.workers + standing.attempt.runtime.database.signature
    doubtful = call.effect is not Effect.READ
    if proposal and repeat:
        return await run(standing, proposal, call, doubtful=doubtful)
    cause = (
        "its worker stopped" if proposal else "it was interrupted, and the tool has since changed"
    )
    return await _Trial(standing, call, doubtful).give_up(proposal, cause)


async def put_off(ledger: Ledger, call: CallRow, retry: Retry) -> float:
    """Nothing happened, so the call lets go of its locks and will be checked afresh."""
    await ledger.release(call)
    seconds = min(retry.after, LONGEST_RETRY_SECONDS)
    ledger.step(
        "guard",
        "retry",
        f"{call.tool} will be tried again in {seconds:g} s. {retry}".strip(),
        call=call,
    )
    return seconds


def _may_repeat(tool: AnyTool, call: CallRow, now: datetime) -> bool:
    fresh = call.started_at is not None and now - call.started_at < KEYS_ARE_REMEMBERED
    return call.tries < MAX_TRIES and (call.effect is Effect.READ or (tool.idempotent and fresh))


@dataclass
class _Trial:
    standing: Standing
    call: CallRow
    doubtful: bool
    body: user_code.Running | None = None
    seconds: float | None = None

    @property
    def attempt(self) -> Attempt:
        return self.standing.attempt

    async def run(self, proposal: Proposal) -> CallMoved:
        started = time.monotonic()
        try:
            with witness.noting_errors("body", self.call.label):
                result = await self._await_body(proposal)
        except Exception as error:
            cancelled = isinstance(error, Stopped) and error.reason is StopReason.CANCELLED
            if cancelled and self.call.effect is Effect.READ:
                return await self._settle(CallStatus.FAILED, feedback.cancelled(self.call.tool))
            self.seconds = time.monotonic() - started
            return await self._failed(proposal, error)
        self.seconds = time.monotonic() - started
        return await self._succeeded(proposal.tool, result)

    async def give_up(self, proposal: Proposal | None, cause: str, **detail: Any) -> CallMoved:
        name = self.call.tool
        if self.call.effect is Effect.READ:
            return await self._settle(
                CallStatus.FAILED, feedback.read_failed(name, cause), **detail
            )
        if proposal and (reconcile := proposal.tool.hooks.get("reconcile")):
            running = await self._may_still_run()
            try:
                found = await asyncio.wait_for(reconcile(proposal.offered()), proposal.tool.timeout)
            except Exception as error:
                detail["reconcile_traceback"] = trace_of(error)
            else:
                if found is not None and found is not False:
                    return await self._succeeded(proposal.tool, found, reconciled=True, **detail)
                if not running:  # Otherwise it may yet happen.
                    text = feedback.did_not_happen(name, "the outside system")
                    return await self._settle(CallStatus.FAILED, text, reconciled=True, **detail)
        return await self._settle(
            CallStatus.UNKNOWN, feedback.outcome_unknown(name, cause), **detail
        )

    async def write(
        self,
        change: Callable[[Ledger, CallRow], Awaitable[float | None]],
        result: str | None = None,
    ) -> CallMoved:
        """Change the row if it is still this attempt's. If not, only keep a late result."""

        async def once(ledger: Ledger) -> CallMoved:
            row = await ledger.call(self.call.turn, self.call.position)
            if row.fence == self.attempt.fence and row.status is CallStatus.STARTED:
                retry_in = await change(ledger, row)
                return moved(row, retry_in)
            if result is not None and row.status is not CallStatus.SUCCEEDED:
                _keep_late(ledger, row, result)
            return moved(row)

        return await insist(partial(self.attempt.change, once))

    async def _await_body(self, proposal: Proposal) -> Any:
        tool = proposal.tool
        with telemetry.in_tool(self.standing.run, self.call):
            body = self.body = user_code.Running(tool.bound(proposal.call, proposal.values))
        try:
            waiting = asyncio.wait([body.outcome], timeout=tool.timeout)
            await (
                self.attempt.unless_cancelled(waiting) if tool.effect is Effect.READ else waiting
            )
        finally:
            body.interrupt()
        if body.outcome.done():
            return body.outcome.result()
        if tool.effect is not Effect.READ:
            # A thread, or a coroutine that blocks or holds out, runs on. Its result may still come.
            self.attempt.runtime.spawn(self._await_late(body.outcome))
            await asyncio.wait([body.outcome], timeout=min(tool.timeout, UNWIND_SECONDS))
        raise TimedOut(f"it took longer than its {tool.timeout:g} s")

    async def _may_still_run(self) -> bool:
        if self.body and not self.body.outcome.done():
            return True
        earlier = self.call.workers[:-1] if self.body else self.call.workers
        return await bodies.may_still_run(self.attempt.pool, earlier, self.call.started_at)

    async def _await_late(self, outcome: Awaitable[Any]) -> None:
        with suppress(Exception):
            result = as_text(await outcome)
            async with self.attempt.ledger() as ledger:
                _keep_late(ledger, await ledger.call(self.call.turn, self.call.position), result)

    async def _succeeded(self, tool: AnyTool, value: Any, **detail: Any) -> CallMoved:
        returned = await results.examine(self.standing, tool, value)
        return await self.write(
            partial(returned.settle, seconds=self.seconds, **detail), returned.text
        )

    async def _failed(self, proposal: Proposal, error: Exception) -> CallMoved:
        call = self.call
        if isinstance(error, Refused) and not self.doubtful:
            return await self._settle(CallStatus.REFUSED, feedback.refused(call.tool, str(error)))
        if isinstance(error, Retry) and not self.doubtful:
            return await self._not_yet(error)
        cause = f"timeout: {error}" if isinstance(error, TimedOut) else feedback.describe(error)
        trace = None if isinstance(error, TimedOut) else trace_of(error)
        if call.effect is Effect.READ or not proposal.tool.idempotent or call.tries >= MAX_TRIES:
            return await self.give_up(proposal, cause, traceback=trace)

        async def again(ledger: Ledger, row: CallRow) -> float:
            text = f"{call.tool} gave no result ({cause}). It will be tried with the same key."
            ledger.step("guard", "retry", text, call=row, traceback=trace)
            if self.body and self.body.outcome.done():
                row.workers = row.workers[:-1]
            backoff = error.after if isinstance(error, Retry) else 0.25 * 2.0 ** (row.tries - 1)
            return min(backoff, LONGEST_RETRY_SECONDS)

        return await self.write(again)

    async def _not_yet(self, retry: Retry) -> CallMoved:
        if self.call.tries >= MAX_TRIES:
            text = feedback.still_unavailable(self.call.tool, MAX_TRIES, feedback.describe(retry))
            return await self._settle(CallStatus.FAILED, text)

        async def later(ledger: Ledger, row: CallRow) -> float:
            row.move(CallStatus.CLEARED)
            row.started_at = None
            return await put_off(ledger, row, retry)

        return await self.write(later)

    async def _settle(self, status: CallStatus, text: str, **detail: Any) -> CallMoved:
        async def settle(ledger: Ledger, row: CallRow) -> None:
            await ledger.settle(row, status, text, seconds=self.seconds, **detail)

        return await self.write(settle)


def _keep_late(ledger: Ledger, call: CallRow, result: str) -> None:
    if call.effect is not Effect.READ:
        call.late_result = result = shorten(result, LATE_CHARACTERS)
        ledger.step("guard", "late_result", result, call=call)
