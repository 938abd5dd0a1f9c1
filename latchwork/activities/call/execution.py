"""Runs the body of a started call, and settles the call on what is known afterwards.

A call is stored as `started` before its body runs. What follows depends on how the try ends:

- The body returns. The call succeeds or, with `Pending`, waits for a callback. See `pending.py`.
- The body raises `Refused` or `Retry`, which both promise that nothing happened. The call is
  refused, or goes through the guards again later.
- The body raises anything else, or times out. A read fails. An idempotent mutation is tried again
  with the same key. Any other mutation is in doubt, unless its `reconcile` hook knows the outcome.
- The worker dies. The next attempt finds the call `started`, and `recover` treats that like an
  error, except that a read is simply run again.
- The run uses up its `seconds` during a read. The run halts, and the read starts anew on a resume.

Python cannot kill a thread, so a mutation's body may run on after its timeout. The call then keeps
its locks until the body ends, and a result that arrives late is still recorded.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from latchwork import feedback, telemetry
from latchwork.activities.call import proposals, results, waiting
from latchwork.activities.call.proposals import CallRefused, moved
from latchwork.activities.runtime.attempt import Attempt, Stopped, format_traceback
from latchwork.activities.runtime.loaded_run import LoadedRun, out_of_budget
from latchwork.agents.errors import Refused, Retry, WrongAnswer
from latchwork.agents.hooks import recorder, user_code
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.proposal import Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.parameters import InvalidValue
from latchwork.machine.call import IN_DOUBT, CallStatus, Effect
from latchwork.machine.events import CallMoved
from latchwork.machine.stops import StopReason
from latchwork.machine.waits import Wait
from latchwork.store.db import tenancy
from latchwork.store.db.database import UNREACHABLE, Queryable, retry_until_connected
from latchwork.store.errors import NotFound, RequestError
from latchwork.store.guards import worker_liveness
from latchwork.store.rows import CallRow, new_id
from latchwork.store.runs import callbacks, steering
from latchwork.store.transaction import Result, RunTransaction, run_transaction
from latchwork.text import shorten

MAX_TRIES = 5
"""How often one call is tried, counting the tries that a `Retry` or a crash cut short.

A try that an orderly stop of its worker cut short does not count, or deploys would use them up.
"""
GRACE_SECONDS = 1
"""How long a mutation's body has to finish once it has been interrupted for its timeout."""
NOTE_SECONDS = 5
"""How long to try to store a note that the call can do without, such as its progress."""
KEY_LIFETIME = timedelta(days=1)
"""Outside systems forget idempotency keys, so a call older than this is not tried again."""
_LEASE_FRACTION = 0.6
"""A lease's length as a fraction of the heartbeat timeout.

It is below 1 so that a dead worker's lease has run out by the time that Temporal retries its work.
"""


Change = Callable[[RunTransaction, CallRow], Awaitable[None]]
"""A change to a call's row, which is made under its run's lock."""

_OUT_OF_SECONDS = object()
"""Takes the place of the result of a read that the budget's `seconds` interrupted."""


class TimedOut(Exception):
    """A tool's body took longer than the tool's `timeout`."""

    __stored_as__ = "TimedOut"


@dataclass(frozen=True)
class Lease:
    """A stored claim that one try of a body is still running, which keeps the call's locks held.

    The worker renews the lease while the body runs, so a lease that runs out marks a dead worker.

    Attributes:
        length: How long the lease lasts without being renewed.
        id: The id of its row.
    """

    length: timedelta
    id: str = field(default_factory=lambda: new_id("body"))

    @classmethod
    async def take(cls, tx: RunTransaction, attempt: Attempt, call: CallRow) -> "Lease | None":
        """Record a lease for a body that is about to begin, if it is a mutation with a lock.

        Args:
            tx: The transaction that starts the try.
            attempt: The attempt that will run the body.
            call: The call.
        """
        has_locks = call.resource is not None or call.business_key is not None
        if call.effect is Effect.READ or not has_locks or not attempt.heartbeat_timeout:
            return None
        lease = cls(attempt.heartbeat_timeout * _LEASE_FRACTION)
        await worker_liveness.begin(tx.connection, call, lease.id, lease.length)
        return lease

    async def keep(self, db: Queryable, outcome: "asyncio.Future[Any]") -> None:
        """Renew the lease until the body ends.

        Args:
            db: The database.
            outcome: The future that completes when the body returns or raises.
        """
        renew = partial(worker_liveness.renew, db, self.id, self.length)
        while not (await asyncio.wait([outcome], timeout=self.length.total_seconds() / 3))[0]:
            await retry_until_connected(renew, despite=(Exception,))


async def run(
    loaded_run: LoadedRun, proposal: Proposal, call: CallRow, lease: Lease | None
) -> CallMoved:
    """Run the body of a call that has just been stored as started, and settle the call.

    Args:
        loaded_run: The call's run.
        proposal: The tool, and the values and the key that its body gets.
        call: The call, as this attempt started it.
        lease: The lease that keeps its locks while the body runs, if it needs one.
    """
    return await Execution(loaded_run, call, lease).run(proposal)


async def recover(loaded_run: LoadedRun, call: CallRow) -> CallMoved:
    """Take over a call that an earlier attempt started and did not settle.

    The body runs again if that is safe. Otherwise the call is settled without a result. The guards
    are not applied again, because a precondition could fail on the earlier try's own effect.

    Args:
        loaded_run: The call's run.
        call: The call, as it was read without the run's lock.
    """
    async with loaded_run.attempt.transaction() as tx:
        call = await tx.call(call.turn, call.position)
        if call.status is not CallStatus.STARTED:
            return moved(call)
        proposal = lease = None
        with suppress(CallRefused):
            proposal = await proposals.rebind(tx.connection, loaded_run, call)
        may_repeat = proposal is not None and _may_repeat(proposal.tool, call, tx.now)
        if proposal and may_repeat:
            busy = await waiting.for_concurrency(tx, call, proposal.tool)
            if seconds := busy or await waiting.take_rate(tx, proposal.tool):
                waiting.sleep(tx, call, Wait.CONCURRENCY if busy else Wait.RATE, seconds)
                await tx.update_clock(call)
                return moved(call, tx.now)
            call.end_wait()
            call.tries += 1
            lease = await Lease.take(tx, loaded_run.attempt, call)
            # A try that is known to have ended clears the fence.
            if call.fence is not None and call.effect is not Effect.READ:
                text = f"An earlier try of {call.tool} may still be running. Its key is used again."
                tx.step("guard", "lost_try", text, call=call)
        loaded_run.attempt.claim(call)
        await tx.update_clock(call)
    execution = Execution(loaded_run, call, lease, in_doubt=call.effect is not Effect.READ)
    if proposal is None:
        return await execution.give_up(None, "it was interrupted, and the tool has since changed")
    if may_repeat:
        return await execution.run(proposal)
    return await execution.give_up(proposal, "its worker stopped")


async def revert_start(loaded_run: LoadedRun, call: CallRow, lease: Lease | None) -> None:
    """Revert the start of a mutation whose commit raised an error but may have gone through.

    Only this worker knows that the body never began. Any other would find the outcome unknown.

    Args:
        loaded_run: The call's run.
        call: The call, as this attempt tried to store it.
        lease: The lease that was part of the same commit, if there was one.
    """

    async def revert(tx: RunTransaction) -> None:
        row = await tx.call(call.turn, call.position)
        if (row.started_at, row.tries) != (call.started_at, call.tries):
            return  # The commit did fail, or another try has begun since.
        if lease:
            await worker_liveness.end(tx, row, lease.id)
        if row.status is CallStatus.STARTED:
            row.move(CallStatus.CLEARED)
            row.started_at, row.tries = None, row.tries - 1
            await tx.release(row)
        elif row.status in IN_DOUBT:  # Another worker has already given up on it.
            text = feedback.did_not_happen(row.tool, "its worker")
            await tx.settle(row, CallStatus.FAILED, text, late=True)
            await steering.wake_after_late_result(tx)

    attempt = loaded_run.attempt
    await asyncio.shield(attempt.runtime.spawn(attempt.write_until_stored(revert, (Exception,))))


@dataclass
class Execution:
    """One try of a call's body, and the storing of its outcome.

    Attributes:
        loaded_run: The call's run.
        call: The call, as this attempt started it. Each write reads its row afresh.
        lease: The lease that keeps the call's locks while the body runs.
        in_doubt: An earlier try may have taken effect, so `Refused` and `Retry` no longer prove
            that nothing happened.
        body: The running body, once it has begun.
        seconds: How long the body took.
        came_late: The result arrived after the call had been settled without one.
        quoted: The part of a failure's text that the body wrote, which is marked as data.
    """

    loaded_run: LoadedRun
    call: CallRow
    lease: Lease | None
    in_doubt: bool = False
    body: user_code.RunningFunction | None = None
    seconds: float | None = None
    came_late: bool = False
    quoted: str = ""

    def __post_init__(self) -> None:
        self.attempt, self.mutates = self.loaded_run.attempt, self.call.effect is not Effect.READ

    @property
    def _still_runs(self) -> bool:
        return self.body is not None and not self.body.outcome.done()

    async def run(self, proposal: Proposal) -> CallMoved:
        """Run the body, and store its outcome.

        Args:
            proposal: The tool, and the values and the key that its body gets.
        """
        work, spawn = self._run(proposal), self.attempt.runtime.spawn
        try:
            # A mutation's result is worth recording even if Temporal cancels this attempt.
            return await (asyncio.shield(spawn(work)) if self.mutates else work)
        except asyncio.CancelledError:
            if self.attempt.is_worker_stopping:
                await self._note(self._count_interruption)
            raise

    async def give_up(self, proposal: Proposal | None, cause: str, **detail: Any) -> CallMoved:
        """Settle a call that gave no result, on what its `reconcile` hook can find out.

        Args:
            proposal: The tool and the call's values, or None if they no longer fit each other.
            cause: Why there is no result, in a few words.
            **detail: More details for the call's step.
        """
        name, settle = self.call.tool, self._settle_without_result
        if not self.mutates:
            return await settle(CallStatus.FAILED, feedback.read_failed(name, cause), **detail)
        if proposal and (reconcile := proposal.tool.hooks.get("reconcile")):
            was_running = self._still_runs
            try:
                found = await asyncio.wait_for(reconcile(proposal.offered()), proposal.tool.timeout)
                _check_reconciled(proposal.tool, found)
            except Refused:
                text = feedback.did_not_happen(name, "the outside system")
                return await settle(CallStatus.FAILED, text, reconciled=True, **detail)
            except Exception as error:
                detail["reconcile_traceback"] = format_traceback(error)
                cause += f"; then {error}" if isinstance(error, WrongAnswer) else ""
            else:
                if found is not None and found is not False:
                    return await self._succeeded(proposal.tool, found, reconciled=True, **detail)
                if not was_running:  # While the body runs, finding nothing means nothing.
                    text = feedback.unconfirmed(name, cause)
                    return await settle(CallStatus.UNCONFIRMED, text, reconciled=True, **detail)
        return await settle(CallStatus.UNKNOWN, feedback.outcome_unknown(name, cause), **detail)

    async def _run(self, proposal: Proposal) -> CallMoved:
        started = time.monotonic()
        try:
            with recorder.noting_errors("body", self.call.label):
                result = await self._await_body(proposal)
        except Exception as error:
            cancelled = isinstance(error, Stopped) and error.reason is StopReason.CANCELLED
            if cancelled and not self.mutates:
                text = feedback.cancelled(self.call.tool)
                return await self._settle_without_result(CallStatus.FAILED, text)
            self.seconds = time.monotonic() - started
            is_overrunning = self._still_runs and self.mutates
            outcome = await self._failed(proposal, error)
            if is_overrunning:
                self.attempt.runtime.spawn(self._await_late(proposal.tool, started))
            return outcome
        if result is _OUT_OF_SECONDS:
            await self._write(_take_back_start)
            raise out_of_budget("seconds", f"ran out of seconds during {self.call.tool}")
        self.seconds = time.monotonic() - started
        return await self._succeeded(proposal.tool, result)

    async def _await_body(self, proposal: Proposal) -> Any:
        """Start the body, and return its result. A cancel or `seconds` interrupts only a read."""
        tool, left = proposal.tool, None if self.mutates else self.loaded_run.seconds_left
        timeout = tool.timeout if left is None else min(tool.timeout, left)
        call = replace(proposal.call, reporter=partial(self._report, asyncio.get_running_loop()))
        with telemetry.in_tool(self.loaded_run.run, self.call):
            function = tool.bound(call, proposal.values)
            body = self.body = user_code.RunningFunction(function, has_effects=self.mutates)
        if self.lease:
            self.attempt.runtime.spawn(self.lease.keep(self.attempt.pool, body.outcome))
        try:
            ending = asyncio.wait([body.outcome], timeout=timeout)
            await (ending if self.mutates else self.attempt.unless_cancelled(ending))
        finally:
            body.interrupt()
        if body.outcome.done():
            return body.outcome.result()
        if self.mutates:
            # A thread, or a coroutine that blocks or ignores the interrupt, may still return.
            await asyncio.wait([body.outcome], timeout=min(tool.timeout, GRACE_SECONDS))
            if body.outcome.done() and not body.outcome.exception():
                return body.outcome.result()
        if timeout < tool.timeout:
            return _OUT_OF_SECONDS
        raise TimedOut(f"it took longer than its {tool.timeout:g} s")

    async def _report(self, loop: asyncio.AbstractEventLoop, text: str) -> None:
        """Carry out `call.progress` on the worker's event loop, for a caller on the users' loop."""
        noting = self._note(partial(callbacks.set_progress, text=text))
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(noting, loop))

    async def _count_interruption(self, _: RunTransaction, row: CallRow) -> None:
        row.interruptions += row.tries == self.call.tries

    async def _note(self, change: Change) -> None:
        """Change the call's row if it is still started. A failure must not affect the call."""
        with suppress(Exception), tenancy.within(self.loaded_run.run.tenant):
            async with (
                asyncio.timeout(NOTE_SECONDS),
                run_transaction(self.attempt.runtime.database, self.call.run) as tx,
            ):
                row = await tx.call(self.call.turn, self.call.position)
                if row.status is CallStatus.STARTED:
                    await change(tx, row)

    async def _await_late(self, tool: AnyTool, started: float) -> None:
        """Wait for a body that outlasted its timeout, then free its locks and keep its result."""
        assert self.body
        output = None
        with suppress(Exception):
            output = await self._examine(tool, await self.body.outcome)
        self.seconds = time.monotonic() - started
        with suppress(RequestError):  # The run has been erased in the meantime.
            await self._write(None, output)

    async def _examine(self, tool: AnyTool, value: Any) -> "_Output":
        note = partial(self.attempt.runtime.capacity.note_result, self.loaded_run.run.agent)
        if isinstance(value, Pending):
            note(tool.name, 0)
            return _PendingOutput(tool, value)
        output = await results.examine(self.loaded_run, tool, value)
        note(tool.name, len(output.text) + sum(len(file.data) for file in output.files))
        return output

    async def _succeeded(self, tool: AnyTool, value: Any, **detail: Any) -> CallMoved:
        output = await self._examine(tool, value)
        return await self._write(partial(output.settle, seconds=self.seconds, **detail), output)

    async def _failed(self, proposal: Proposal, error: Exception) -> CallMoved:
        """Act on an error or a timeout of the body."""
        call = self.call
        if isinstance(error, Refused) and not self.in_doubt:
            self.quoted = proposals.reason_of(error)
            text = feedback.refused(call.tool, self.quoted)
            return await self._settle_without_result(CallStatus.REFUSED, text)
        self.quoted = proposals.quoted_text(error)
        if isinstance(error, Retry) and not self.in_doubt:
            return await self._retry_from_the_guards(error)
        cause = f"timeout: {error}" if isinstance(error, TimedOut) else feedback.describe(error)
        trace = None if isinstance(error, TimedOut) else format_traceback(error)
        if not self.mutates or not proposal.tool.idempotent or call.counted_tries >= MAX_TRIES:
            return await self.give_up(proposal, cause, traceback=trace)

        async def retry_with_same_key(tx: RunTransaction, row: CallRow) -> None:
            # The call stays started and keeps its locks, so its next try goes through `recover`.
            if row.wait:
                return  # This was stored before, by a commit whose acknowledgement was lost.
            text = f"{call.tool} gave no result ({cause}). It will be tried with the same key."
            tx.step("guard", "retry", text, call=row, traceback=trace)
            if not self._still_runs:
                row.fence = None  # This tells `recover` that no earlier try is still running.
            backoff = 0.25 * 2.0 ** (row.counted_tries - 1)
            seconds = error.after if isinstance(error, Retry) else backoff
            waiting.sleep(tx, row, Wait.RETRY, min(seconds, waiting.MAX_SLEEP_SECONDS))

        return await self._write(retry_with_same_key)

    async def _retry_from_the_guards(self, retry: Retry) -> CallMoved:
        """Act on a `Retry`. Nothing happened, so the call goes back to before its start."""
        if self.call.counted_tries >= MAX_TRIES:
            text = feedback.still_unavailable(self.call.tool, MAX_TRIES, feedback.describe(retry))
            return await self._settle_without_result(CallStatus.FAILED, text)

        async def postpone(tx: RunTransaction, row: CallRow) -> None:
            row.move(CallStatus.CLEARED)
            row.started_at = None
            await waiting.retry_later(tx, row, retry)

        return await self._write(postpone)

    async def _settle_without_result(
        self, status: CallStatus, text: str, **detail: Any
    ) -> CallMoved:
        async def settle(tx: RunTransaction, row: CallRow) -> None:
            failure = Result.failure(text, self.quoted)
            await tx.settle(row, status, failure, seconds=self.seconds, **detail)

        return await self._write(settle)

    async def _write(self, change: Change | None, output: "_Output | None" = None) -> CallMoved:
        """Store what became of this try. A mutation's outcome is written again after any error.

        Args:
            change: Settles the call, or makes it wait for another try. It is applied only if the
                call still belongs to this attempt.
            output: What the body returned. A mutation's is recorded even if the call no longer
                belongs to this attempt.
        """

        async def write(tx: RunTransaction) -> CallMoved:
            row = await tx.call(self.call.turn, self.call.position)
            is_other = row.values_digest not in (None, self.call.values_digest)
            if is_other or row.tool != self.call.tool:
                raise NotFound("A failover has lost this call, and another has taken its place.")
            if self.lease and self._still_runs:
                await worker_liveness.note_overrun(tx, row, self.lease.id)
            elif self.lease:
                await worker_liveness.end(tx, row, self.lease.id)
            if change and row.fence == self.attempt.fence and row.status is CallStatus.STARTED:
                await change(tx, row)
                await tx.update_clock(row)
                return moved(row, tx.now)
            if output and self.mutates:
                await self._accept_late(tx, row, output)
            return moved(row)

        despite = (Exception,) if self.mutates else UNREACHABLE
        outcome = await self.attempt.write_until_stored(write, despite)
        if self.came_late:
            database = self.attempt.runtime.database
            await retry_until_connected(partial(callbacks.cancel_repeats, database, self.call))
        return outcome

    async def _accept_late(self, tx: RunTransaction, row: CallRow, output: "_Output") -> None:
        """Record a mutation's result, although the call has moved on without it."""
        if row.callback and row.status in (CallStatus.STARTED, CallStatus.PENDING):
            return  # Another try has returned `Pending`, so its callback will tell.
        if row.status is CallStatus.STARTED:  # Another try is under way or due, and is not needed.
            await output.settle(tx, row, seconds=self.seconds)
        elif isinstance(output, _PendingOutput):
            if row.status in (*IN_DOUBT, CallStatus.FAILED):  # Its callback can now correct that.
                row.callback, row.result_schema = output.pending.name, output.tool.result.schema
                await callbacks.claim_kept(tx, row)
        elif row.status in (*IN_DOUBT, CallStatus.FAILED):
            row.late_result = shorten(output.text, callbacks.MAX_LATE_RESULT)
            tx.step("guard", "late_result", row.late_result, call=row)
            await output.settle(tx, row, late=True)
            await steering.wake_after_late_result(tx)
            self.came_late = True


@dataclass(frozen=True)
class _PendingOutput:
    """Takes the place of a `ToolOutput` when a body or a hook has returned `Pending`."""

    tool: AnyTool
    pending: Pending

    async def settle(self, tx: RunTransaction, call: CallRow, **detail: Any) -> None:
        recorder.note("body", call.label, self.pending)
        await waiting.for_callback(tx, call, self.tool, self.pending, **detail)


_Output = results.ToolOutput | _PendingOutput


async def _take_back_start(tx: RunTransaction, read: CallRow) -> None:
    read.move(CallStatus.CLEARED)
    read.started_at, read.tries = None, read.tries - 1
    await tx.release(read)


def _may_repeat(tool: AnyTool, call: CallRow, now: datetime) -> bool:
    """Return whether it is safe to run the body of a started call again."""
    fresh = call.started_at is not None and now - call.started_at < KEY_LIFETIME
    is_safe = call.effect is Effect.READ or (tool.idempotent and fresh)
    return is_safe and call.counted_tries < MAX_TRIES


def _check_reconciled(tool: AnyTool, found: Any) -> None:
    """Raise `WrongAnswer` unless `reconcile` gave a bool, None, `Pending` or the return type.

    A body that returns the wrong type has still run, but a hook that does so proves nothing.
    """
    try:
        if not isinstance(found, bool | Pending | None):
            tool.result.check(found)
    except InvalidValue:
        what = f"the reconcile hook of {tool.name} must return what the tool returns"
        raise WrongAnswer(f"{what}, not this {type(found).__name__}") from None
