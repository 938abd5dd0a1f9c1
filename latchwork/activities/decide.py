"""The activity for `Decide`, which works out a run's next turn.

It applies the turn guards, and then hands the turn to the run's *decider*: an undo, a handoff, a
pipeline, a strategy, or by default the model. `activities/turn` explains turns and moves.
"""

from functools import partial

from pydantic import TypeAdapter

from latchwork.activities import guards
from latchwork.activities.call import proposals
from latchwork.activities.model.metering import Deferred
from latchwork.activities.runtime import compatibility, consistency
from latchwork.activities.runtime.admission import Queued, load_with_slot
from latchwork.activities.runtime.attempt import Attempt, Stopped, Superseded
from latchwork.activities.runtime.loaded_run import (
    LoadedRun,
    code_changed,
    require_alive,
    require_current,
    require_suitable_worker,
)
from latchwork.activities.strategies import (
    handoff,
    pipeline,
    planning,
    reflexion,
    search,
    toolset,
    undo,
)
from latchwork.activities.turn import briefing, think
from latchwork.agents.strategies import LATS, PlanAndExecute, Reflexion, Strategy
from latchwork.machine.commands import Decide
from latchwork.machine.events import Decided
from latchwork.machine.stops import StopReason
from latchwork.store.transaction import RunTransaction

_CAUSED_BY_DEPLOYS = (StopReason.INVALID_INPUT, StopReason.MODEL_ERROR)
"""A deploy can cause these failures. If the run's code has changed, it halts and does not end."""
_STRATEGY = TypeAdapter[Strategy](Strategy)


async def decide(attempt: Attempt, command: Decide) -> Decided:
    """Decide a turn, and store it.

    Args:
        attempt: This attempt at the activity.
        command: Says which turn the workflow expects to be next.

    Returns:
        The turn's calls, the run's ending, or a reason to stop. If the turn is not decided yet, as
        after a provider's error, it holds at most a delay, and the workflow asks again.
    """
    report = partial(_report_stop, attempt, command)
    return await attempt.supervise(_decide(attempt, command), report)


async def _decide(attempt: Attempt, command: Decide) -> Decided:
    try:
        loaded_run = await load_with_slot(attempt)
    except Queued as queued:
        return Decided(retry_in=queued.seconds)
    return await _decide_in_slot(loaded_run, command)


async def _decide_in_slot(loaded_run: LoadedRun, command: Decide) -> Decided:
    attempt, run = loaded_run.attempt, loaded_run.run
    if run.status.ended:
        return Decided(ending=run.status)
    consistency.require(run, command)
    if run.turn >= command.turn:  # An earlier attempt has stored the turn, so report that again.
        async with attempt.transaction() as tx:
            calls = await tx.calls(command.turn)
            if consistency.has_moved_past(tx.run, command, calls):
                raise Superseded
            return Decided(calls=proposals.states(loaded_run, calls))
    require_alive(run)
    if run.start_at and run.start_at > loaded_run.now:
        return Decided(delayed=True)
    await require_suitable_worker(loaded_run)
    try:
        decided = await _next_move(loaded_run)
    except Deferred as deferred:
        await attempt.store_waits()
        return Decided(retry_in=deferred.seconds)
    except Stopped as stop:
        if isinstance(stop, compatibility.CodeMismatch) or stop.reason in _CAUSED_BY_DEPLOYS:
            stop = await compatibility.halt_if_code_changed(loaded_run, stop)
        if stop.reason is StopReason.CODE_CHANGED:
            await require_current(loaded_run)  # A newer deploy may have fixed it already.
        raise stop from None
    if decided.ending:
        attempt.runtime.transcripts.forget(run.id)
    return decided


async def _next_move(loaded_run: LoadedRun) -> Decided:
    """Apply the turn guards, and hand the turn to the run's decider."""
    grant = await guards.admit_turn(loaded_run)
    if source := loaded_run.run.undoes:
        pool = loaded_run.attempt.pool
        if misfit := await compatibility.undo_mismatch(pool, loaded_run.agent, loaded_run.run):
            raise code_changed(misfit)
        return await undo.decide(loaded_run, source)
    if loaded_run.run.toolset_call:
        return await toolset.decide(loaded_run, grant)
    loaded_run = await briefing.brief(loaded_run)
    if "handed_over" in (loaded_run.run.memo or {}):
        return await handoff.decide(loaded_run)
    if loaded_run.pinned.graph:
        return await pipeline.decide(loaded_run, grant)
    if loaded_run.agent.graph:
        raise code_changed(f"{loaded_run.run.agent} has become a pipeline.")
    match strategy := _STRATEGY.validate_python(loaded_run.pinned.strategy):
        case PlanAndExecute():
            return await planning.decide(loaded_run, grant, strategy)
        case Reflexion():
            return await reflexion.decide(loaded_run, grant)
        case LATS():
            return await search.decide(loaded_run, grant, strategy)
    return await think.think(loaded_run, grant)


async def _report_stop(
    attempt: Attempt, command: Decide, tx: RunTransaction, stop: Stopped
) -> Decided:
    """End the run if its stop reason fails it. Otherwise the workflow halts or cancels it.

    A stop claims the turn, or an earlier attempt that is still running could decide it afterwards.
    """
    if tx.run.status.ended:
        return Decided(ending=tx.run.status)
    if tx.run.cancel_reason:
        return Decided(stop=StopReason.CANCELLED)
    if consistency.has_moved_past(tx.run, command, await tx.calls(command.turn)):
        raise Superseded
    attempt.claim(tx.run)
    if stop.reason.status == "failed":
        tx.end(stop.reason, stop.detail)
        return Decided(ending=tx.run.status)
    return Decided(stop=stop.reason)
