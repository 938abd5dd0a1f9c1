"""Ends the waits that have a time: when that time comes, or early because someone says so.

These are a call's timer, the timeout of a pending call or of a question, and a run's `start_at`.
`machine/waits.py` lists every kind of wait, and `callbacks.py` delivers callbacks.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from latchwork import feedback, views
from latchwork.agents.definition import Definition
from latchwork.machine.call import CallStatus
from latchwork.machine.waits import Wait
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.errors import Conflict
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction, run_transaction

PERMISSION = "latchwork:callback"
"""The permission to send callbacks, and to end waits early."""

_CAN_END_EARLY = (Wait.TIMER, Wait.CALLBACK)

# This selects each time at which the clock alone will change an open run. A parent is left out of
# the lifetimes, since it goes on when its child does.
_DEADLINES = """
    with live as (select * from runs
                  where status in ('running', 'waiting', 'halted') and not detached)
    select run, wake_at as at, wait in ('retry', 'rate') as sleeps
    from calls join live on live.id = run where wake_at is not null
    and wait not in ('lock', 'concurrency', 'queue')
    and (cancel_reason is null or wait = 'callback')
    and (live.status = 'running' or wait not in ('retry', 'rate'))
    union all select run, expires_at, false
    from approvals join calls using (run, turn, position) join live on live.id = run
    where approvals.status = 'approved' and calls.status = 'blocked'
    union all select id, start_at, false from live
    where status = 'waiting' and turn = 0 and start_at is not null
    union all select id, status_since + (body->>'lifetime')::float * interval '1 second', false
    from live join definitions on digest = definition
    where status = 'halted' or status = 'waiting' and lent::text = '{}'
"""


@dataclass(frozen=True)
class Deadline:
    """A time at which the clock alone will change a run."""

    run: str
    at: datetime
    sleeps: bool
    """Whether the workflow sleeps until then on a timer that no signal cuts short."""


def beyond_lifetime(delay: timedelta, definition: Definition) -> str | None:
    """Say why a timer is too long, in words that follow "is", or return None if it is not.

    Args:
        delay: How long the timer would run.
        definition: The agent.
    """
    lifetime = timedelta(seconds=definition.lifetime)
    if delay <= lifetime:
        return None
    away = delay - timedelta(microseconds=delay.microseconds)
    return f"{away} away, and a run of {definition.name} may wait only {lifetime} (its `lifetime`)"


def stop_pending(
    tx: RunTransaction, call: CallRow, why: str, text: str | None, **detail: Any
) -> None:
    """End a call's wait for its callback. A worker then reads this step, and settles the call.

    Any attempt that is still running loses its claim on the call. It could otherwise overwrite this
    step with what a hook said before it, or with a wait whose commit it thinks has failed.

    Args:
        tx: The run's transaction.
        call: A call that has returned `Pending`.
        why: The step's status: `data`, `error`, `timeout` or `abort`.
        text: The step's text.
        **detail: The step's detail.
    """
    call.move(CallStatus.STARTED)
    call.fence = None
    tx.step("callback", call.tool, text, status=why, call=call, **detail)


async def end(tx: RunTransaction, call: CallRow, by: str | None = None) -> None:
    """End a call's timer, or let its question or its wait for a callback time out.

    Args:
        tx: The run's transaction.
        call: The call. If it waits for anything else, it is left alone.
        by: The principal who ends the wait before its time, if one does.
    """
    early = f"{by} ended the wait early."
    match call.wait:
        case Wait.TIMER:
            call.move(CallStatus.CLEARED)
            call.not_before = None
            if by:
                tx.step("guard", "wait_ended", early, call=call, by=by)
        case Wait.CALLBACK:
            stop_pending(tx, call, "timeout", early if by else "No callback came in time.", by=by)
        case Wait.QUESTION:
            await tx.settle(call, CallStatus.FAILED, feedback.unanswered(), guard="timeout")


async def end_early(
    database: Database, principal: Principal, run_id: str, label: str | None = None
) -> views.EndedWaits:
    """End a run's timers and its waits for callbacks now, as if their time had come.

    Args:
        database: The database.
        principal: Who is asking. They need not be able to see the run.
        run_id: The run's id. The caller should deliver its outbox entries.
        label: Only this call's wait, such as `2.0`.

    Raises:
        Forbidden: The principal lacks `latchwork:callback`.
        NotFound: There is no such run.
        Conflict: The run, or that call, has no such wait.
    """
    principal.require(PERMISSION, "Ending a wait")
    async with run_transaction(database, run_id) as tx:
        run, by = tx.run, principal.id
        waiting = [call for call in await tx.calls(run.turn) if call.wait in _CAN_END_EARLY]
        chosen = [call for call in waiting if label in (None, call.label)]
        if label is None and run.start_at and run.start_at > tx.now and not run.cancel_reason:
            run.start_at = tx.now
            tx.step("guard", "wait_ended", f"{by} started the run early.", by=by)
        elif not chosen:
            others = ", ".join(call.label for call in waiting) or "none"
            children = f" Its child runs are {', '.join(run.lent)}." if run.lent else ""
            raise Conflict(
                f"{f'Call {label!r} of ' if label else ''}{run_id} waits for no time and no "
                f"callback. Its calls that do: {others}.{children}"
            )
        for call in chosen:
            await end(tx, call, by)
        tx.wake()
    return views.EndedWaits(run=run_id, calls=[call.label for call in chosen])


async def descendant_has_a_timer(db: Queryable, run_id: str) -> bool:
    """Return whether a child run, at any depth, is running or waits for a time or a callback.

    Args:
        db: The database.
        run_id: The parent's id.
    """
    sql = """with recursive family as (
                 select id, status from runs where parent = $1
                 union all select runs.id, runs.status from runs join family on parent = family.id)
             select exists (select from family where status = 'running' or exists (
                 select from calls where run = family.id and wake_at is not null
                 and wait in ('timer', 'callback', 'question')))"""
    return bool(await db.fetchval(sql, run_id))


async def deadlines(db: Queryable) -> list[Deadline]:
    """Return the deadlines of all open runs, earliest first, for a test that moves the clock.

    Args:
        db: The database.
    """
    return [Deadline(**record) for record in await db.fetch(f"{_DEADLINES} order by at")]


async def working_runs(db: Queryable) -> list[str]:
    """Return the ids of the runs that have work to do now, for a test that moves the clock.

    Args:
        db: The database.
    """
    records = await db.fetch(
        """select id from runs where status = 'running' and asleep_since is null
           union select run from outbox
           union select run from calls as behind join runs on runs.id = run
           where wait in ('lock', 'concurrency', 'queue') and runs.status = 'running'
           or wait = 'pending_lock' and not exists (
               select from locks join calls as holder using (run, turn, position)
               where holder.resource = behind.resource or holder.business_key = behind.business_key
               or holder.business_key = any(behind.former_keys))"""
    )
    return [run_id for (run_id,) in records]
