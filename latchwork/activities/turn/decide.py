"""The activity that decides a turn: the gate, and then whichever decider has a move."""

from pydantic import TypeAdapter

from latchwork.activities import agreement
from latchwork.activities.attempt import Attempt, Stopped
from latchwork.activities.call import proposals
from latchwork.activities.deciders import handoff, pipeline, planning, reflexion, search
from latchwork.activities.metering import Deferred
from latchwork.activities.serving import leave_to_another
from latchwork.activities.standing import Grant, Standing, read_standing, require_alive
from latchwork.activities.turn import briefing, think, undo
from latchwork.agents.strategies import LATS, PlanAndExecute, Reflexion, Strategy
from latchwork.machine.commands import Decide
from latchwork.machine.events import Decided
from latchwork.machine.run import RunStatus, StopReason
from latchwork.store.ledger import Ledger

_FINAL = {
    StopReason.INVALID_INPUT,
    StopReason.MODEL_ERROR,
    StopReason.REFUSAL,
    StopReason.EMPTY,
    StopReason.CUT_OFF,
    StopReason.INVALID_OUTPUT,
    StopReason.NOT_DONE,
    StopReason.STAGE_FAILED,
    StopReason.PLAN_FAILED,
}
_STRATEGY = TypeAdapter[Strategy](Strategy)


async def decide(attempt: Attempt, command: Decide) -> Decided:
    return await attempt.supervise(_decide(attempt, command), _report_stop)


async def _decide(attempt: Attempt, command: Decide) -> Decided:
    standing = await read_standing(attempt)
    run = standing.run
    if run.status.ended:
        return Decided(ending=run.status)
    agreement.require(run, command)
    if run.turn >= command.turn:
        async with attempt.ledger() as ledger:
            return Decided(calls=proposals.states(standing, await ledger.calls(command.turn)))
    require_alive(run)
    await leave_to_another(standing)
    grant = await standing.admit()
    standing.context()  # Before a token is spent on an input that the agent cannot take.
    if run.undoes:
        return await undo.next_reversal(standing, run.undoes)
    try:
        decided = await _by_decider(await briefing.brief(standing), grant)
    except Deferred as deferred:
        return Decided(retry_in=deferred.seconds)
    if decided.ending:
        attempt.runtime.transcripts.forget(run.id)
    return decided


async def _by_decider(standing: Standing, grant: Grant) -> Decided:
    memo = standing.run.memo or {}
    if "handed_over" in memo:
        return await handoff.decide(standing, memo)
    if standing.pinned.graph:
        return await pipeline.decide(standing, grant)
    match strategy := _STRATEGY.validate_python(standing.pinned.strategy):
        case PlanAndExecute():
            return await planning.decide(standing, grant, strategy)
        case Reflexion():
            return await reflexion.decide(standing, grant)
        case LATS():
            return await search.decide(standing, grant, strategy)
    decided = await think.think(standing, grant)
    if decided.calls:
        standing.pass_on()
    return decided


async def _report_stop(ledger: Ledger, stop: Stopped) -> Decided:
    if ledger.run.cancel_reason:
        return Decided(stop=StopReason.CANCELLED)
    if stop.reason in _FINAL:
        ledger.end(RunStatus.FAILED, stop.reason, stop.detail)
        return Decided(ending=RunStatus.FAILED)
    return Decided(stop=stop.reason)
