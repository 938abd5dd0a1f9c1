"""Delivers callbacks: an outside system's word on a call whose tool returned `Pending`.

A callback has a name, and one of `data` (the result), `error` (nothing happened) and `progress`.

- A call that waits on the name gets a step that holds the callback, and goes back to `started`. A
  worker then settles it from that step, in `activities/call/pending.py`.
- A call that has given up waiting gets it as a late result.
- If no call waits, the callback is *kept*, and the poll that follows a `Pending` claims it.

Sending and claiming both lock the name, so a callback that races with the tool's return is used
exactly once. Both lock runs before the name, so they cannot deadlock.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from latchwork import feedback, views
from latchwork.agents.tools.pending import MAX_NAME
from latchwork.agents.values.parameters import InvalidValue
from latchwork.agents.values.shapes import check_with_formats
from latchwork.decimals import ExactJson, exact_numbers, read_json, write_json
from latchwork.machine.call import IN_DOUBT, CallStatus, Effect
from latchwork.redaction import mask
from latchwork.store import definitions
from latchwork.store.auth.principals import Principal
from latchwork.store.db import clock, tenancy
from latchwork.store.db.database import Connection, Database, Queryable, advisory_lock
from latchwork.store.db.unit import insert, select, select_one
from latchwork.store.errors import Conflict, Invalid, Unavailable
from latchwork.store.guards import repeats
from latchwork.store.rows import CallbackRow, CallRow, StepRow, new_id
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.runs import approvals, steering, waits
from latchwork.store.transaction import Result, RunTransaction, lock_run, update_parent
from latchwork.text import MAX_DEPTH, as_text, clean, digest, is_too_deep, jsonable, shorten

KEPT_FOR = timedelta(days=7)
MAX_DATA, MAX_TEXT = 100_000, 1000
"""The most characters in `data` as JSON, and in an `error` or a `progress`."""
MAX_KEPT_PER_NAME, MAX_KEPT = 100, 10_000
MAX_PROGRESS_STEPS = 1000
"""How many reports of one call's progress become steps. Later ones only replace the latest."""
MAX_LATE_RESULT = 20_000
"""How many characters of a late result are kept on the call's row."""

_OWN_STEPS = """steps where kind = 'callback'
    and (steps.run, steps.turn, steps.position) = (calls.run, calls.turn, calls.position)"""
# These select calls by the name $1. One that is being asked about after a timeout or a cancel still
# waits. One that has given up takes a late callback, unless that may be meant for its repeat.
_WAITING = f"""callback = $1 and status <> 'succeeded' and (status = 'pending' or status = 'started'
    and (select status from {_OWN_STEPS} order by number desc limit 1) in ('timeout', 'abort'))"""
_GIVEN_UP = f"""callback = $1 and status <> 'succeeded'
    and (status in ('unknown', 'unconfirmed') or status = 'failed' and late_result is null
         and not exists (select from {_OWN_STEPS} and status = 'error'))
    and not exists (select from calls as later
                    where later.key = calls.key and later.started_at > calls.started_at)"""

# This selects the definitions of the open runs, and of all deployed agents and sub-agents.
_POSSIBLE_TAKERS = f"""
    select definition from runs where {IS_OPEN}
    union select value from deploys, json_each_text(agents::json)
    where number in (select max(number) from deploys group by task_queue) order by 1"""

_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]


class Callback(BaseModel, extra="forbid"):
    """A callback. It has exactly one of `data`, `error` and `progress`."""

    name: str = Field(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00-\x1f]+$")
    data: ExactJson = Field(None, description="The call's result, of up to 100,000 characters.")
    error: _Text | None = Field(None, description="Why nothing happened. The model reads it.")
    progress: _Text | None = Field(None, description="How far it has got. This completes nothing.")

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        given = sum(each is not None for each in (self.data, self.error, self.progress))
        if given > 1 or not (given or "data" in self.model_fields_set):
            raise ValueError("give exactly one of `data`, `error` and `progress`")
        return self


async def send(
    database: Database,
    principal: Principal,
    callback: Callback,
    ask_worker: approvals.AskWorker,
    key: str | None = None,
) -> views.CallbackReceipt:
    """Give a callback to the calls that wait on its name, or keep it if none does.

    Args:
        database: The database.
        principal: The sender, who need not be able to see the runs.
        callback: The request.
        ask_worker: Reaches a worker, which puts the data through the tools' own validators.
        key: An idempotency key. A repeat with it changes nothing, and gets the first receipt.

    Returns:
        The receipt. The caller should deliver the outbox entries of the runs that it names.

    Raises:
        Forbidden: The principal lacks `latchwork:callback`.
        Invalid: The data is too large or does not fit a call, or the key was used for another body.
        Conflict: It would have to be kept, and too many are.
    """
    principal.require(waits.PERMISSION, "Sending a callback")
    kind, body = _kind_and_body(callback)
    name = clean(callback.name)
    request_digest = digest([name, kind, body])
    if kind == "data" and not await _sent_before(database.pool, principal.id, key, request_digest):
        await _check_on_worker(database, name, body, ask_worker)
    while True:
        async with database.transaction() as connection:
            if key is not None:
                await advisory_lock(
                    connection, "callback key", tenancy.current(), principal.id, key
                )
            if earlier := await _sent_before(connection, principal.id, key, request_digest):
                return views.CallbackReceipt(**earlier.receipt)
            if (locked := await _lock_calls(connection, name)) is None:
                continue
            row = CallbackRow(
                id=new_id("callback"),
                name=name,
                kind=kind,
                body=body,
                sender=principal.id,
                idempotency_key=key,
                request_digest=request_digest,
                created_at=await clock.now(connection),
            )
            receipt = await _receive(connection, row, locked)
        break
    for tx, call in locked:
        await update_parent(database, tx.run)
        if call.status is CallStatus.SUCCEEDED:
            await cancel_repeats(database, call)
    return receipt


async def claim_kept(tx: RunTransaction, call: CallRow) -> None:
    """Give a call the oldest kept callback that it may use, if there is one.

    A mutation may use only one that came after it started, since an earlier one is about another
    call.

    Args:
        tx: The run's transaction.
        call: A call that has returned `Pending`.
    """
    await _lock_name(tx.connection, call.callback)
    since = tx.now - KEPT_FOR
    if call.effect is not Effect.READ and call.started_at:
        since = max(since, call.started_at)
    where = "name = $1 and body is not null and created_at >= $2 order by created_at"
    for row in await tx.load(CallbackRow, where, call.callback, since):
        try:
            await _deliver(tx, call, row)
        except Invalid as fault:
            tx.step("guard", "unfit_callback", f"A kept callback is dropped. {fault}", call=call)
        row.body, row.run = None, call.run
        await tx.flush()  # Another call of this run may be about to look for the same name.
        if call.status is not CallStatus.PENDING:
            return


async def steps_of(db: Queryable, call: CallRow) -> list[StepRow]:
    """Return the steps in which a call began and stopped waiting for a callback, in order.

    Args:
        db: The database.
        call: The call.
    """
    where = "kind = 'callback' and (run, turn, position) = ($1, $2, $3) order by number"
    return await select(db, StepRow, where, *call.place)


async def set_progress(tx: RunTransaction, call: CallRow, text: str) -> None:
    """Set a call's latest progress, and add a step for it if it has changed.

    Args:
        tx: The run's transaction.
        call: The call.
        text: The progress.
    """
    if (text := shorten(clean(text), MAX_TEXT)) == call.progress:
        return
    call.progress = text
    sql = """select count(*) from steps
             where kind = 'progress' and (run, turn, position) = ($1, $2, $3)"""
    if await tx.connection.fetchval(sql, *call.place) < MAX_PROGRESS_STEPS:
        tx.step("progress", call.tool, text, call=call)


async def cancel_repeats(database: Database, call: CallRow) -> None:
    """Cancel the requests to approve a repeat of a call that has succeeded after all.

    Args:
        database: The database.
        call: The call, whose late result has been committed.
    """
    for repeat in await repeats.awaiting_repeats(database.pool, call):
        await approvals.cancel_repeat(database, repeat)


async def forget_expired(db: Queryable) -> None:
    """Delete the callbacks that are older than `KEPT_FOR`.

    The row of an error that a run used stays until that run is erased, so that a second error with
    its name is always recognised.

    Args:
        db: The database.
    """
    await db.execute(
        """delete from callbacks
           where created_at < clock() - $1::interval and (run is null or kind <> 'error')""",
        KEPT_FOR,
    )


def _kind_and_body(callback: Callback) -> tuple[str, str]:
    if text := callback.error or callback.progress:
        return "error" if callback.error else "progress", clean(text)
    if is_too_deep(callback.data) or len(as_text(callback.data)) > MAX_DATA:
        raise Invalid(f"The data is over {MAX_DATA:,} characters, or {MAX_DEPTH} levels deep.")
    return "data", write_json(callback.data)


async def _sent_before(
    db: Queryable, sender: str, key: str | None, request_digest: str
) -> CallbackRow | None:
    """Return the callback that this same request sent before. Raise if its key sent another."""
    if key is None:
        return None
    where = "sender = $1 and idempotency_key = $2"
    earlier = await select_one(db, CallbackRow, where, sender, key)
    if earlier and earlier.request_digest != request_digest:
        raise Invalid("This Idempotency-Key sent another callback. Use a new key for a new one.")
    return earlier


async def _check_on_worker(
    database: Database, name: str, body: str, ask_worker: approvals.AskWorker
) -> None:
    """Raise `Invalid` if the return type of a call that would take some data refuses it.

    If no worker answers, the data passes, so that no callback is lost to an outage. The worker that
    settles a waiting call checks it again.
    """

    async def check(call: CallRow) -> None:
        values = {"data": _fitting_data(call, body)}
        with suppress(Unavailable):
            if fault := await approvals.find_fault(
                database, call, values, ask_worker, is_result=True
            ):
                raise _unfit(call, fault)

    calls = await _calls_on(database.pool, name)
    takers = list(filter(_is_waiting, calls)) or [c for c in calls if c.effect is not Effect.READ]
    one_per_tool = {(call.definition, call.tool): call for call in takers}
    await asyncio.gather(*map(check, one_per_tool.values()))


async def _lock_name(connection: Connection, name: str | None) -> None:
    await advisory_lock(connection, "callback", tenancy.current(), name)


async def _calls_on(db: Queryable, name: str) -> list[CallRow]:
    """Return the calls that wait on a name or have given up on it, oldest first."""
    return await select(db, CallRow, f"({_WAITING}) or ({_GIVEN_UP}) order by started_at", name)


async def _lock_calls(
    connection: Connection, name: str
) -> list[tuple[RunTransaction, CallRow]] | None:
    """Lock a name and the runs of its calls. Return None if another run began to wait meanwhile."""
    ids = [call.run for call in await _calls_on(connection, name)]
    # A cancel locks a parent before its children, and so does this order.
    in_order = await connection.fetch("select id from runs where id = any($1) order by number", ids)
    runs = {run_id: await lock_run(connection, run_id) for (run_id,) in in_order}
    await _lock_name(connection, name)
    calls = await _calls_on(connection, name)
    if any(call.run not in runs for call in calls):
        return None
    return [(runs[call.run], runs[call.run].track(call)) for call in calls]


async def _receive(
    connection: Connection, row: CallbackRow, locked: list[tuple[RunTransaction, CallRow]]
) -> views.CallbackReceipt:
    """Give a new callback to those of the locked calls that it is for, and store it."""
    if row.kind == "error":
        where = "name = $1 and kind = 'error' limit 1"
        row.repeated = bool(await select(connection, CallbackRow, where, row.name))
    waiting = [(tx, call) for tx, call in locked if _is_waiting(call)]
    chosen = waiting if waiting or row.kind == "progress" else locked
    if row.kind == "error":
        surplus = [call.place for _, call in chosen if call.effect is not Effect.READ][1:]
        chosen = [(tx, call) for tx, call in chosen if call.place not in surplus]
    for tx, call in chosen:
        await _deliver(tx, call, row)
        if waiting and row.kind != "progress":
            tx.wake()
        await tx.flush()
    # A late error has been used if a mutation took it. Late data may be awaited again by a retry.
    is_spent = row.kind == "error" and any(call.effect is not Effect.READ for _, call in chosen)
    if waiting or is_spent or row.kind == "progress":
        row.body, row.run = None, chosen[0][1].run if chosen else None
    elif not chosen:
        await _require_room(connection, row)
    if row.body is not None:
        row.body = await _masked_for_any_agent(connection, row.kind, row.body)
    outcome = "ignored" if row.body is None else "kept"
    row.receipt = {
        "name": row.name,
        "outcome": "delivered" if waiting else "late" if chosen else outcome,
        "calls": [{"run": call.run, "call": call.label} for _, call in chosen],
    }
    if row.kind != "progress" or (chosen and row.idempotency_key):
        await insert(connection, row)
    return views.CallbackReceipt(**row.receipt)


async def _masked_for_any_agent(db: Queryable, kind: str, body: str) -> str:
    """Mask a body that is to be kept, by the rules of every agent that could come to take it."""
    content = read_json(body) if kind == "data" else body
    takers = await db.fetch(_POSSIBLE_TAKERS)
    rules = [(await definitions.get(db, pinned)).redact for (pinned,) in takers]
    for each in {it.model_dump_json(): it for it in rules if it}.values():
        content = mask(content, each)
    return write_json(content) if kind == "data" else str(content)


def _is_waiting(call: CallRow) -> bool:
    return call.status in (CallStatus.PENDING, CallStatus.STARTED)


async def _require_room(connection: Connection, row: CallbackRow) -> None:
    [(in_all, of_name)] = await connection.fetch(
        """select count(*), count(*) filter (where name = $1) from callbacks
           where tenant = current_tenant() and body is not null and created_at >= $2""",
        *(row.name, row.created_at - KEPT_FOR),
    )
    if of_name >= MAX_KEPT_PER_NAME or in_all >= MAX_KEPT:
        raise Conflict(
            f"No call waits on {row.name!r}, and the callback was not kept: the most is "
            f"{MAX_KEPT_PER_NAME} with one name, and {MAX_KEPT:,} in all. Send it again later."
        )


async def _deliver(tx: RunTransaction, call: CallRow, row: CallbackRow) -> None:
    """Give one call a callback. Raise `Invalid`, with nothing changed, if its data does not fit."""
    text = row.body or ""
    data = _fitting_data(call, text) if row.kind == "data" else None
    if row.kind == "progress":
        await set_progress(tx, call, text)
    elif not _is_waiting(call):
        await _deliver_late(tx, call, row, data)
    elif row.kind == "data":
        waits.stop_pending(tx, call, "data", None, by=row.sender, data=data)
    else:
        waits.stop_pending(tx, call, "error", text, by=row.sender, repeated=row.repeated or None)


def _fitting_data(call: CallRow, body: str) -> Any:
    schema = call.result_schema or {}
    data = jsonable(exact_numbers(read_json(body), schema))
    try:
        if _is_waiting(call) or call.effect is not Effect.READ:  # A failed read only shows it.
            check_with_formats(schema, data)
    except InvalidValue as fault:
        raise _unfit(call, str(fault)) from None
    return data


def _unfit(call: CallRow, fault: str) -> Invalid:
    return Invalid(f"The data does not fit what {call.tool} returns: {fault}")


async def _deliver_late(tx: RunTransaction, call: CallRow, row: CallbackRow, data: Any) -> None:
    """Record a callback for a call that has stopped waiting, and settle a mutation if it tells."""
    whole = as_text(data) if row.kind == "data" else f"It failed: {row.body}"
    shown = shorten(whole, MAX_LATE_RESULT)
    tx.step("guard", "late_result", shown, call=call, by=row.sender)
    if call.effect is Effect.READ:
        call.late_result = shown
        return
    if row.kind == "data":
        call.late_result, form = shown, "text" if isinstance(data, str) else "json"
        await tx.settle(call, CallStatus.SUCCEEDED, Result(shown, kept=whole, form=form), late=True)
    elif call.status in IN_DOUBT and not row.repeated:
        reason = row.body or ""
        failure = Result.failure(feedback.reported_failure(call.tool, reason), reason.rstrip("."))
        await tx.settle(call, CallStatus.FAILED, failure, late=True)
    else:
        return
    await steering.wake_after_late_result(tx)
