"""Where a run can be taken up again: between two turns, once every call has its result."""

from dataclasses import dataclass

from latchwork.store.database import Queryable
from latchwork.store.errors import Invalid
from latchwork.store.rows import CallRow, RunRow, StepRow
from latchwork.store.unit import select

_DECIDERS = ("model", "code")

# An epoch is made from the messages before its `first_native`, and from no later one.
_EPOCH = """
    with recursive chain as (
        select id, extends, first_message, $2::integer as upto from runs where id = $1
        union all
        select runs.id, runs.extends, runs.first_message, chain.first_message
        from runs join chain on runs.id = chain.extends
    )
    select epochs.id from epochs join chain on run = chain.id where first_native <= upto
    order by first_native desc, epochs.first_message desc, cardinality(withheld) desc limit 1
"""


@dataclass(frozen=True)
class Boundary:
    asked: int
    """The step that was asked for."""
    kept: int
    """The last step whose message comes before the boundary."""
    message: int
    """The number of the first message after it."""
    turn: int
    epoch: str | None
    briefed: bool
    """The documents for the input have been retrieved."""
    unread: list[StepRow]
    """Notes that had been sent by then, and were not yet in the transcript."""
    replaces_input: bool


async def boundary_at(db: Queryable, run: RunRow, step: int | None, *, speaks: bool) -> Boundary:
    """`speaks`: a new message follows, which takes the step's place if that is an input."""
    steps = await select(db, StepRow, "run = $1 order by number", run.id)
    calls = await select(db, CallRow, "run = $1 order by message", run.id)
    if (asked := step or len(steps)) > len(steps):
        raise Invalid(f"{run.id} has no step {asked}. Its steps are 1 to {len(steps)}.")
    chosen = steps[asked - 1]
    replaced = speaks and chosen.kind == "input" and (step is not None)
    before = steps[: asked - 1] if replaced or chosen.kind in _DECIDERS else steps[:asked]

    told = sorted((each for each in before if each.message is not None), key=_message)
    if told and (last := [call for call in calls if call.turn == told[-1].turn]):
        told = _whole_turns(told, last, steps if chosen.kind == "tool" else before)
    unread = _unread(run, steps, calls, before, _after(run, told))
    if told and told[-1].kind in _DECIDERS and not (speaks or unread):
        told.pop()  # An answer is nothing to reply to, so that turn is taken again.
    message = _after(run, told)
    return Boundary(
        asked=asked,
        kept=max((each.number for each in told), default=0),
        message=message,
        turn=max(each.turn for each in (steps[0], *told)),
        epoch=await db.fetchval(_EPOCH, run.id, message),
        briefed=any(each.kind == "documents" for each in told),
        unread=_unread(run, steps, calls, before, message),
        replaces_input=replaced and chosen.message == run.goal,
    )


def _whole_turns(told: list[StepRow], calls: list[CallRow], known: list[StepRow]) -> list[StepRow]:
    """With all the results of the last turn's calls, or else without that turn."""
    places = {call.message for call in calls}
    results = [step for step in known if step.message in places]
    if len(results) < len(places):
        return [step for step in told if _message(step) < calls[0].message - 1]
    return sorted([*(step for step in told if step.message not in places), *results], key=_message)


def _unread(
    run: RunRow, steps: list[StepRow], calls: list[CallRow], before: list[StepRow], message: int
) -> list[StepRow]:
    """Notes and their replies join the transcript in order, as the messages that have no step."""
    placed = {step.message for step in steps} | {call.message for call in calls}
    delivered = sum(number not in placed for number in range(run.first_message, message))
    said = [step for step in before if step.status in ("note", "aside")]
    return [step for step in said[delivered:] if step.status == "note"]


def _after(run: RunRow, told: list[StepRow]) -> int:
    if told:
        return _message(told[-1]) + 1
    return run.first_message


def _message(step: StepRow) -> int:
    return step.message or 0
