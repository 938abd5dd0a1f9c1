"""Decides the turns of an undo, which is a run that reverses the writes of another, its *source*.

No model is asked. Each turn calls the `undo` hook of one write, starting with the newest. When no
write is left that can be reversed, the run's output lists what was reversed and what was not.

A call of a sub-agent is reversed by an undo of its child run, which runs as a child of this undo.
What that one lists is listed here too. Children that ran side by side may have taken turns to
change one resource. A child's undo then stops at the other's later write, and is tried again once
the other has got further, so that each resource's writes are reversed newest first.

The undo keeps no memo. Each turn reads the calls of every undo of the source, so a second undo goes
on from where the first stopped.
"""

from typing import Any

from latchwork.activities.context import exchange
from latchwork.activities.context.menu import menu_of
from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.activities.turn import moves
from latchwork.agents.scripted import use
from latchwork.agents.tools.toolbox import undo_name
from latchwork.machine.call import IN_DOUBT, CallStatus, Effect
from latchwork.machine.events import Decided
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.store.db.database import Queryable
from latchwork.store.guards import later_writes, repeats
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs import undoing
from latchwork.store.runs.snapshots import read_snapshot

_NOTHING_HAPPENED = (CallStatus.FAILED, CallStatus.REFUSED)
_UNFINISHED = (
    "A write that has an undo was not reversed, and `output` says why. Undo any later write, "
    "give `resume` the outcome of any call that is unknown, then undo the original run again."
)

_Skipped = list[tuple[CallRow, str]]
"""The mutations that cannot be reversed, each with the reason."""


async def decide(loaded_run: LoadedRun, source: str) -> Decided:
    """Propose the next reversal, or end the undo if there is none.

    Args:
        loaded_run: The undo.
        source: The id of the run that it undoes.
    """
    pool = loaded_run.attempt.pool
    if await undoing.must_wait(pool, loaded_run.run):
        # The wait takes days if an abort of the source is pending, so the looks become rarer.
        waited = (loaded_run.now - loaded_run.run.created_at).total_seconds()
        return Decided(retry_in=min(max(0.25, waited / 10), 600))
    attempts = await undoing.attempts(pool, source)
    latest = {call.arguments.get("of"): call for call in attempts}
    freed = await _freed(pool, [call for call in attempts if call.run == loaded_run.run.id])
    undone: list[CallRow] = []
    skipped: _Skipped = []
    child_undos: dict[str, RunRow] = {}
    for write in await undoing.mutations(pool, source):
        reversal = latest.get(write.label)
        if write.child and not (
            write.status is CallStatus.SUCCEEDED or _has_undo(loaded_run, write)
        ):
            continue
        if reversal and reversal.child and reversal.started_at:
            child_undos[write.label] = (await read_snapshot(pool, reversal.child)).run
        if reversal and reversal.status is CallStatus.SUCCEEDED:
            undone.append(write)
        elif write.label in freed:
            return await _reverse(loaded_run, write)
        elif why := await _why_skipped(loaded_run, write, reversal, skipped):
            skipped.append((write, why))
        else:
            return await _reverse(loaded_run, write)
    return await _finish(loaded_run, undone, skipped, child_undos)


async def _freed(db: Queryable, reversals: list[CallRow]) -> set[str]:
    """Return the labels of the calls whose reversal met a later write that may be gone by now.

    Only a call of the same turn can have run beside a child. So a reversal is worth another try if
    more of such a call has been reversed since, and one of the two is a child.

    Args:
        db: The database.
        reversals: This undo's calls, oldest first.
    """
    blocked: dict[str, CallRow] = {}
    freed: set[str] = set()
    reversed_so_far: dict[str, int] = {}
    for reversal in reversals:
        label = reversal.arguments.get("of", "")
        count = int(reversal.status is CallStatus.SUCCEEDED)
        is_blocked = reversal.status is CallStatus.REFUSED and not reversal.started_at
        if reversal.child and reversal.started_at:
            output = (await read_snapshot(db, reversal.child)).run.output or {}
            count, left = len(output.get("reversed", ())), output.get("not_reversed", ())
            is_blocked = any(entry["why"].startswith(later_writes.REASON) for entry in left)
        freed.discard(label)
        blocked.pop(label, None)
        if count > reversed_so_far.get(label, 0):
            reversed_so_far[label] = count
            for other, held_up in blocked.items():
                is_same_turn = other.partition(".")[0] == label.partition(".")[0]
                if is_same_turn and (held_up.child or reversal.child):
                    freed.add(other)
        if is_blocked:
            blocked[label] = reversal
    return freed


async def _why_skipped(
    loaded_run: LoadedRun, write: CallRow, reversal: CallRow | None, skipped: _Skipped
) -> str | None:
    """Say why a mutation cannot be reversed now, or return None if it can.

    Args:
        loaded_run: The undo.
        write: The mutation.
        reversal: The latest call that tried to reverse it, in this undo or in an earlier one.
        skipped: The newer mutations that cannot be reversed.
    """
    run, pool = loaded_run.run, loaded_run.attempt.pool
    # If the guard `require_no_later_write` refused the reversal, the reason names that later write.
    was_refused = reversal and reversal.run == run.id and reversal.status is CallStatus.REFUSED
    if was_refused and (later := await later_writes.newest(pool, run, write.label)):
        return str(later)
    if write.status in IN_DOUBT:
        return "its own outcome is unknown"
    if write.child and not _has_undo(loaded_run, write):
        return f"it is a run of its own, {write.child}, whose tools have no undo"
    if write.effect is Effect.IRREVERSIBLE:
        return "it is irreversible"
    if reversal and reversal.status not in _NOTHING_HAPPENED:
        return f"the outcome of its undo is unknown (call {reversal.label} of {reversal.run})"
    if reversal and reversal.run == run.id:
        return f"its undo did not go through (call {reversal.label})"
    if not _has_undo(loaded_run, write):
        return "its tool has no undo"
    # If a newer write were reversed after this one, it would bring this one's effect back.
    for newer, _ in skipped:
        if write.resource and newer.resource == write.resource and _has_undo(loaded_run, newer):
            return f"call {newer.label}, on the same resource, must be reversed first"
    return None


def _has_undo(loaded_run: LoadedRun, write: CallRow) -> bool:
    name = undo_name(write.tool)
    offer = menu_of(loaded_run, name).declared.get(name)
    if offer and write.child:  # An undo that an earlier release accepted was given no such tool.
        return bool(offer.tool.agent) and name in loaded_run.run.tools
    return bool(offer)


async def _reverse(loaded_run: LoadedRun, write: CallRow) -> Decided:
    """Propose a call of a write's `undo` hook, with the write's result if the hook takes it."""
    name = undo_name(write.tool)
    extras: dict[str, Any] = {"result": None}
    if not write.child and "result" in loaded_run.agent.toolbox[write.tool].hooks["undo"].takes:
        stored = await repeats.result_of(loaded_run.attempt.pool, write)
        if stored.form != "note":  # A note is Latchwork's text in place of a result.
            extras["result"] = stored.text
            extras |= {"form": stored.form} if stored.form else {}
    extras |= {"defaulted": write.defaulted} if write.defaulted else {}
    call = use(name, of=write.label, arguments=write.arguments, **extras, resource=write.resource)
    move = moves.Move.calling(call)
    return await moves.apply_code_move(loaded_run, menu_of(loaded_run, name), move, "undo")


async def _finish(
    loaded_run: LoadedRun, undone: list[CallRow], skipped: _Skipped, child_undos: dict[str, RunRow]
) -> Decided:
    """End the undo. It fails if a write that has an `undo` hook was not reversed, at any depth.

    Args:
        loaded_run: The undo.
        undone: The mutations that were reversed.
        skipped: Those that were not.
        child_undos: The latest undo of each child, by the label of the call that started the child.
    """
    output: dict[str, list[dict[str, Any]]] = {"reversed": [], "not_reversed": []}
    is_unfinished = False
    outcomes = [*((write, None) for write in undone), *skipped]
    for write, why in sorted(outcomes, key=lambda each: each[0].started_at or 0, reverse=True):
        if (child_undo := child_undos.get(write.label)) and child_undo.output:
            for name, entries in output.items():
                entries += [{"run": write.child} | entry for entry in child_undo.output[name]]
            is_unfinished |= child_undo.status is not RunStatus.SUCCEEDED
        elif why:
            output["not_reversed"].append(_entry(write) | {"why": why})
            is_unfinished |= _has_undo(loaded_run, write)
        else:
            output["reversed"].append(_entry(write))
    async with exchange.claim_turn(loaded_run) as tx:
        # A reversal whose success a person confirmed has not marked its write yet, nor has a child.
        for write in undone:
            await undoing.mark_undone(tx.connection, write.run, write.label)
        tx.run.output = output
        if is_unfinished:
            tx.end(StopReason.NOT_UNDONE, _UNFINISHED)
        else:
            tx.end()
    return Decided(ending=tx.run.status)


def _entry(write: CallRow) -> dict[str, Any]:
    return {"call": write.label, "tool": write.tool, "arguments": write.arguments}
