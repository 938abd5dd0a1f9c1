"""Makes a call wait, and notices when it need not wait any longer.

`machine/waits.py` lists the kinds of wait, and explains parking and sleeping.
"""

from datetime import timedelta

from latchwork.agents.errors import Retry
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.call import CallStatus
from latchwork.machine.waits import Wait
from latchwork.store.db import tenancy
from latchwork.store.guards import limits, locks, pauses
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction, is_unknown_irreversible

MAX_RETRY_SECONDS = 3600
"""The longest delay before another try, whatever a tool's `Retry` asks for."""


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
    """Act on a tool's `Retry`. Nothing has happened, so the call frees its locks while it sleeps.

    Args:
        tx: The transaction of the call's run.
        call: The call.
        retry: What the tool or one of its hooks raised.
    """
    await tx.release(call)
    seconds = min(retry.after, MAX_RETRY_SECONDS)
    text = f"{call.tool} will be tried again in {seconds:g} s. {retry}".strip()
    tx.step("guard", "retry", text, call=call)
    sleep(tx, call, Wait.RETRY, seconds)


async def take_rate(tx: RunTransaction, tool: AnyTool) -> float | None:
    """Count one call against a tool's rate limit, or return how many seconds to wait for room.

    Args:
        tx: The transaction of the call's run.
        tool: The tool, which may have no limit.
    """
    name = f"tool:{tenancy.qualified(tool.name)}"
    return await limits.take_rate(tx, (name, tool.rate, 1)) if tool.rate else None


async def unblock_if_free(tx: RunTransaction, call: CallRow) -> None:
    """Clear a blocked call if its `wake_at` has passed, and no pause or stuck lock holds it up.

    Args:
        tx: The transaction of the call's run.
        call: Any call. One that is not blocked is left alone.
    """
    if call.status is not CallStatus.BLOCKED or (call.wake_at and call.wake_at > tx.now):
        return
    holders = await locks.holders(tx.connection, call)
    is_stuck = any(is_unknown_irreversible(holder) or holder.overrunning for holder in holders)
    if not is_stuck and call.tool not in await pauses.paused(tx.connection):
        call.move(CallStatus.CLEARED)
