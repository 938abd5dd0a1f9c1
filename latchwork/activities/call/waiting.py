"""Makes a call wait, and notices when it need not wait any longer.

`machine/waits.py` lists the kinds of wait, and explains parking and sleeping.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from latchwork.agents.errors import Retry
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.waits import Wait
from latchwork.store.db import tenancy
from latchwork.store.guards import concurrency, limits, locks, pauses
from latchwork.store.rows import CallRow
from latchwork.store.runs import callbacks, waits
from latchwork.store.transaction import RunTransaction, is_unknown_irreversible

MAX_SLEEP_SECONDS = 3600
"""The longest delay before another try for which the run stays `running`."""
_CONCURRENCY_POLL_SECONDS, _LONGEST_CONCURRENCY_SLEEP = 0.1, 10


async def hold(
    tx: RunTransaction,
    call: CallRow,
    guard: str,
    wait: Wait,
    why: str,
    seconds: float | None = None,
) -> None:
    """Make a call wait before it starts, and free any locks that it has taken.

    When the wait ends, the call goes through all the guards again.

    Args:
        tx: The transaction of the call's run.
        call: The call.
        guard: The name for the step that records this. A wait that goes on is recorded once.
        wait: The kind of wait.
        why: A phrase for people, such as "Waiting for a lock".
        seconds: How long until the workflow tries the call again. A wait that sleeps needs this.
    """
    await tx.release(call)
    if call.waits_for != why:
        tx.step("guard", guard, f"{why}.", call=call)
    call.begin_wait(wait, why, None if seconds is None else tx.now + timedelta(seconds=seconds))


def sleep(tx: RunTransaction, call: CallRow, wait: Wait, seconds: float) -> None:
    """Have the workflow try a call again later. The call keeps any locks that it has.

    Args:
        tx: The transaction of the call's run.
        call: The call.
        wait: A kind of wait that sleeps.
        seconds: How long to sleep.
    """
    call.begin_wait(wait, until=tx.now + timedelta(seconds=seconds))


async def retry_later(tx: RunTransaction, call: CallRow, retry: Retry) -> None:
    """Act on a tool's `Retry`. Nothing has happened, so the call frees its locks while it waits.

    Args:
        tx: The transaction of the call's run.
        call: The call.
        retry: What the tool or one of its hooks raised.
    """
    await tx.release(call)
    seconds = min(retry.after, (await tx.definition()).lifetime)
    text = f"{call.tool} will be tried again in {seconds:.10g} s. {retry}".strip()
    tx.step("guard", "retry", text, call=call)
    if seconds > MAX_SLEEP_SECONDS:
        call.begin_wait(Wait.TIMER, "The time for another try", tx.now + timedelta(seconds=seconds))
    else:
        sleep(tx, call, Wait.RETRY, seconds)


async def for_callback(
    tx: RunTransaction,
    call: CallRow,
    tool: AnyTool,
    pending: Pending,
    until: datetime | None = None,
    **detail: Any,
) -> None:
    """Make a started call wait for a callback. A mutation keeps its locks meanwhile.

    Args:
        tx: The transaction of the call's run.
        call: The call.
        tool: Its tool.
        pending: What its body or one of its hooks returned.
        until: The time of the timeout, if it was fixed earlier.
        **detail: More fields for the step.
    """
    lifetime = (await tx.definition()).lifetime
    seconds = lifetime if pending.timeout is None else min(pending.timeout, lifetime)
    until = until or tx.now + timedelta(seconds=seconds)
    call.callback, call.result_schema = pending.name, tool.result.schema
    call.begin_wait(Wait.CALLBACK, f"The callback {await tx.masked(pending.name)}", until)
    if call.effect is Effect.READ and call.resource:
        await tx.release(call)
    detail |= {"callback": pending.name, "until": until}
    text = f"Waiting for the callback {pending.name} until {in_words(until)}."
    tx.step("callback", call.tool, text, status="waiting", call=call, **detail)


def in_words(time: datetime) -> str:
    """Return a time as a step's text gives it.

    Args:
        time: A time with a zone.
    """
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


async def end_if_due(tx: RunTransaction, call: CallRow) -> None:
    """End a call's wait if a kept callback, a cancel or the clock says so.

    Args:
        tx: The transaction of the call's run.
        call: Any call.
    """
    if call.status is CallStatus.PENDING:
        await callbacks.claim_kept(tx, call)
    if call.status is CallStatus.PENDING and tx.run.cancel_reason:
        steps = await callbacks.steps_of(tx.connection, call)
        if all(step.status != "abort" for step in steps):  # An abort can itself be pending.
            waits.stop_pending(tx, call, "abort", "The run was stopped while the call was pending.")
    if call.wake_at and call.wake_at <= tx.now:
        await waits.end(tx, call)


async def take_rate(tx: RunTransaction, tool: AnyTool) -> float | None:
    """Count one call against a tool's rate limit, or return how many seconds to wait for room.

    Args:
        tx: The transaction of the call's run.
        tool: The tool, which may have no limit.
    """
    is_shared = "rate" in tool.across_tenants
    name = f"shared:{tool.name}" if is_shared else f"tool:{tenancy.qualified(tool.name)}"
    return await limits.take_rate(tx, (name, tool.rate, 1)) if tool.rate else None


async def for_concurrency(tx: RunTransaction, call: CallRow, tool: AnyTool) -> float | None:
    """Return the seconds that a call must wait for its tool's `concurrency`, or None if none.

    The more of a principal's calls wait, the longer each of them sleeps. Every principal then asks
    about equally often, and so gets an equal share of the places that come free.

    Args:
        tx: The transaction that is to start the call.
        call: The call.
        tool: Its tool, which may have no limit.
    """
    if tool.concurrency is None:
        return None
    is_shared = "concurrency" in tool.across_tenants
    executing, waiting = await concurrency.count_others(tx, call, shared=is_shared)
    if executing < tool.concurrency:
        return None
    return min(_CONCURRENCY_POLL_SECONDS * (1 + waiting), _LONGEST_CONCURRENCY_SLEEP)


async def unblock_if_free(tx: RunTransaction, call: CallRow) -> None:
    """Clear a blocked call if no timer, pause or stuck lock holds it up any longer.

    Args:
        tx: The transaction of the call's run.
        call: Any call. One that is not blocked is left alone.
    """
    is_early = call.wait is Wait.TIMER or (call.wake_at and call.wake_at > tx.now)
    if call.status is not CallStatus.BLOCKED or is_early:
        return
    holders = await locks.holders(tx.connection, call)
    is_stuck = any(is_unknown_irreversible(it) or it.overrunning or it.callback for it in holders)
    is_stuck |= await locks.wait_for_another_tenant(tx.connection, call) is Wait.STUCK_LOCK
    if not is_stuck and call.tool not in await pauses.paused(tx.connection):
        call.move(CallStatus.CLEARED)
