"""The guards that ask whether a call can start just now: timers, pauses, locks and limits.

An undo also has to find no later write on its resource, which is checked around the lock.
"""

from datetime import timedelta

from latchwork import feedback
from latchwork.activities.call import waiting
from latchwork.activities.call.proposals import CallRefused
from latchwork.activities.guards.candidate import Candidate
from latchwork.machine.waits import Wait
from latchwork.store.guards import later_writes, locks, pauses
from latchwork.store.runs import waits
from latchwork.store.transaction import is_unknown_irreversible
from latchwork.text import digest


async def set_start_time(candidate: Candidate) -> None:
    """Note when a call may start, if its tool has a `not_before` hook.

    The hook is asked at every check, but its answer counts only if the arguments or the facts have
    changed, and a delay only once. A time that is relative to the present would never come.

    Args:
        candidate: The call, after its tool's own checks.

    Raises:
        CallRefused: The run would be abandoned before that time.
    """
    tx, call, found = candidate.tx, candidate.call, candidate.assessment
    start, now = found.not_before, candidate.loaded_run.attempt.now(tx)
    if start is None:
        call.not_before = None
        return
    basis = digest([call.values_digest, found.facts])[:12]
    if basis == call.timer_basis or (call.timer_basis and isinstance(start, timedelta)):
        return
    delay = start if isinstance(start, timedelta) else start - now
    if fault := waits.beyond_lifetime(delay, await tx.definition()):
        raise CallRefused("lifetime", feedback.refused(call.tool, f"its time is {fault}"))
    call.timer_basis, call.not_before = basis, now + delay if delay > timedelta(0) else None


async def wait_for_start_time(candidate: Candidate) -> None:
    """Hold a call until its `not_before`. A dry run does not wait.

    Args:
        candidate: The call, which has the approval that it needs.
    """
    tx, call, now = candidate.tx, candidate.call, candidate.loaded_run.attempt.now(candidate.tx)
    if tx.run.dry_run or not (start := call.not_before) or start <= now:
        return
    # A fact that `stale_on` ignores, or a rule's, may have moved the time since it was approved.
    if (approval := await tx.latest_approval(call)) and approval.not_before != start:
        approval.not_before = start
        approval.expires_at = start + timedelta(seconds=candidate.tool.expires)
    await tx.release(call)
    tx.step("guard", "timer", f"Waiting until {waiting.in_words(start)}.", call=call)
    call.begin_wait(Wait.TIMER, "Its time to start", start)


async def require_unpaused(candidate: Candidate) -> None:
    """Hold a call while an admin has paused its tool.

    Args:
        candidate: The call.
    """
    tx, call = candidate.tx, candidate.call
    if by := (await pauses.paused(tx.connection)).get(call.tool):
        why = f"Waiting for {call.tool} to be resumed: {by} paused it"
        await waiting.hold(tx, call, "paused", Wait.PAUSE, why)


async def take_locks(candidate: Candidate) -> None:
    """Lock the call's resource and business key, or hold the call while another has them.

    Args:
        candidate: The call.
    """
    tx, call = candidate.tx, candidate.call
    acquired = await locks.acquire(tx, call)
    if wait := await locks.wait_for_another_tenant(tx.connection, call):
        why = f"Waiting for {candidate.shown_resource}, which is shared"
        await waiting.hold(tx, call, "resource", wait, why, 0.5 if wait is Wait.LOCK else None)
        return
    holder = next(iter(await locks.holders(tx.connection, call)), None)
    if holder is None:
        if not acquired:  # The holder has released the lock since, so try again very soon.
            why = call.waits_for or "Waiting for a lock"
            await waiting.hold(tx, call, "resource", Wait.LOCK, why, 0.05)
        return
    is_resource = call.resource and call.resource == holder.resource
    wanted = candidate.shown_resource if is_resource else "its key"
    why = f"Waiting for {wanted}, held by {holder.tool} (call {holder.label} of {holder.run})"
    if is_unknown_irreversible(holder):
        why += ", whose outcome a person must first resolve"
        await waiting.hold(tx, call, "resource", Wait.STUCK_LOCK, why)
    elif holder.overrunning:
        why += ", which still runs past its timeout"
        await waiting.hold(tx, call, "resource", Wait.STUCK_LOCK, why)
    elif holder.callback:
        why += ", which waits for a callback"
        await waiting.hold(tx, call, "resource", Wait.PENDING_LOCK, why)
    else:  # The longer the holder has run, the longer this call sleeps before it tries again.
        busy = (tx.now - (holder.started_at or tx.now)).total_seconds()
        await waiting.hold(tx, call, "resource", Wait.LOCK, why, min(5, 0.2 + max(0, busy) / 4))


async def require_no_later_write(candidate: Candidate) -> None:
    """Refuse an undo's call if it would wipe out a later write. Any other call passes.

    Args:
        candidate: The call.

    Raises:
        CallRefused: There is a later write.
    """
    tx, label = candidate.tx, candidate.call.arguments.get("of", "")
    if tx.run.undoes and (later := await later_writes.newest(tx.connection, tx.run, label)):
        raise CallRefused("later_write", feedback.not_reversed(label, str(later)))


async def require_concurrency(candidate: Candidate) -> None:
    """Hold a call while as many calls of its tool are executing as its `concurrency` allows.

    Args:
        candidate: The call.
    """
    tx, call = candidate.tx, candidate.call
    if seconds := await waiting.for_concurrency(tx, call, candidate.tool):
        why = f"Waiting for another call of {call.tool} to end"
        await waiting.hold(tx, call, "concurrency", Wait.CONCURRENCY, why, seconds)


async def take_rate(candidate: Candidate) -> None:
    """Count the call against its tool's rate limit, or hold it until there is room.

    Args:
        candidate: The call.
    """
    tx, call = candidate.tx, candidate.call
    if seconds := await waiting.take_rate(tx, candidate.tool):
        why = f"Waiting for room in the rate limit of {call.tool}"
        await waiting.hold(tx, call, "rate", Wait.RATE, why, seconds)
