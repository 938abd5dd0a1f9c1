"""The decider of an undo: one reversal a turn, newest first, and then an account of the rest."""

from typing import Any

from latchwork.activities.standing import Standing, require_alive
from latchwork.activities.turn import exchange, moves
from latchwork.activities.turn.menu import Menu, offer_of
from latchwork.agents.scripted import use
from latchwork.agents.undo import undo_name
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.events import Decided
from latchwork.machine.run import RunStatus, StopReason
from latchwork.store import precedents, queries, undoing
from latchwork.store.rows import CallRow
from latchwork.transcript import Message

_NOTHING_HAPPENED = (CallStatus.FAILED, CallStatus.REFUSED)


async def next_reversal(standing: Standing, source: str) -> Decided:
    pool = standing.attempt.pool
    if not (await queries.snapshot(pool, source))[0].status.ended:
        return Decided(retry_in=0.25)  # Its started mutations are still settling.
    latest = {call.arguments.get("of"): call for call in await undoing.attempts(pool, source)}
    reversed_, left = [], []
    for write in await undoing.mutations(pool, source):
        tried = latest.get(write.label)
        entry = {"call": write.label, "tool": write.tool, "arguments": write.arguments}
        if tried and tried.status is CallStatus.SUCCEEDED:
            reversed_.append(entry)
        elif why := _obstacle(standing, write, tried):
            left.append(entry | {"why": why})
        else:
            return await _reverse(standing, write)
    mendable = any(call.status in _NOTHING_HAPPENED for call in latest.values())
    return await _finish(standing, {"reversed": reversed_, "not_reversed": left}, failed=mendable)


def _obstacle(standing: Standing, write: CallRow, tried: CallRow | None) -> str | None:
    if write.status is CallStatus.UNKNOWN:
        return "its own outcome is unknown"
    if write.effect is Effect.IRREVERSIBLE:
        return "it is irreversible"
    if tried and tried.status not in _NOTHING_HAPPENED:
        return f"the outcome of its undo is unknown (call {tried.label} of {tried.run})"
    if tried and tried.run == standing.run.id:
        return f"its undo did not go through (call {tried.label})"
    return None if offer_of(standing, undo_name(write.tool)) else "its tool has no undo"


async def _reverse(standing: Standing, write: CallRow) -> Decided:
    name = undo_name(write.tool)
    result = await precedents.whole_result(standing.attempt.pool, write.run, write.message)
    call = use(
        name, of=write.label, arguments=write.arguments, result=result, resource=write.resource
    )
    menu = Menu({name: offer} if (offer := offer_of(standing, name)) else {})
    move = moves.Move("calls", Message("assistant", calls=(call,)))
    return await moves.play_for_code(standing, menu, move, "undo")


async def _finish(standing: Standing, account: dict[str, Any], *, failed: bool) -> Decided:
    async with standing.attempt.ledger() as ledger:
        require_alive(ledger.run)
        exchange.claim(ledger, standing)
        ledger.run.output = account
        if failed:
            detail = "An undo did not go through. `output` lists it. Undo the run again to retry."
            ledger.end(RunStatus.FAILED, StopReason.NOT_UNDONE, detail)
        else:
            ledger.end(RunStatus.SUCCEEDED)
    return Decided(ending=ledger.run.status)
