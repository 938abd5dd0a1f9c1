"""Accepts a fork: a new run whose transcript begins with a part of another run's, its *source*.

Nothing is copied. The fork `extends` its source, and its own messages are numbered from the
*boundary*, which is the point at which the two part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Connection, Database, Queryable
from latchwork.store.db.unit import select
from latchwork.store.errors import Conflict, Invalid
from latchwork.store.rows import CallRow, RunRow, StepRow
from latchwork.store.runs import starting
from latchwork.store.runs.inheritance import Inheritance, inherit
from latchwork.store.runs.starting import Name, NewRun
from latchwork.store.transaction import RunTransaction, run_transaction
from latchwork.store.transcripts import chain_sql
from latchwork.text import clean

_MOVES = ("model", "code")
"""The kinds of step that decide a turn: a model's reply, or what a pipeline's code chose."""

# This finds the epoch that was current at message $2. An epoch is made only from the messages
# before its `first_native`, so any that begins by then holds nothing from after the boundary.
_EPOCH = f"""{chain_sql("$2")}
    select epochs.id from epochs join chain on run = chain.id where first_native <= upto
    order by first_native desc, epochs.first_message desc, cardinality(withheld) desc limit 1
"""

LongText = Annotated[str, Field(max_length=1_000_000)]
PinModel = Callable[[str, str | None, Budget], dict[str, Any]]
"""Turns a model's name, a region and a budget into the model's entry in a definition.

The gateway does this. It is passed in because the store may not import the gateway.
"""


class Fork(BaseModel, extra="forbid"):
    """Where to fork a run, and what to change."""

    step: Annotated[int, Field(ge=1)] | None = Field(None, description="By default, the last.")
    message: LongText | None = Field(
        None, description="Said next. At step 1, it replaces the input."
    )
    model: Name | None = Field(None, description="Takes the permission `override`.")
    instructions: LongText | None = Field(None, description="Takes the permission `override`.")
    budget: Budget | None = Field(None, description="The ceilings to change from the source's.")
    dry_run: bool = Field(True, description="False lets mutations run.")


@dataclass(frozen=True)
class _Boundary:
    """The point in the source's transcript at which a fork begins."""

    asked: int
    """The step that was asked for."""
    kept: int
    """The last step whose message comes before the boundary."""
    message: int
    """The number of the first message after the boundary."""
    turn: int
    epoch: str | None
    briefed: bool
    """Whether the documents for the input had been retrieved by then."""
    unread: list[StepRow]
    """The notes that had been sent by then, and were not yet in the transcript."""
    replaces_input: bool
    """Whether the fork's message takes the place of the source's input."""


async def fork(
    database: Database, principal: Principal, run_id: str, wanted: Fork, pin_model: PinModel
) -> str:
    """Accept a fork, and return its id.

    Like a new run, it uses the agent's current definition. It is on no thread.

    Args:
        database: The database.
        principal: Who is asking.
        run_id: The source's id.
        wanted: The request.
        pin_model: Used if the request names another model.

    Raises:
        Forbidden: The principal may not steer the source, or make these changes.
        Conflict: The source cannot be forked, or at this step only as a dry run.
        Invalid: The step does not exist, or the message or the budget cannot be used.
    """
    await access.require_control(database, principal, run_id, "Forking")
    if wanted.model is not None or wanted.instructions is not None:
        principal.require("override", "Forking with another model or other instructions")
    if wanted.message is not None and not wanted.message.strip():
        raise Invalid("The message is blank.")
    # The source is not changed. Its lock only keeps it from changing while it is read.
    async with run_transaction(database, run_id) as source_tx:
        source, connection = source_tx.run, source_tx.connection
        source.require_content()
        if source.undoes:
            raise Conflict(f"{run_id} is an undo. Fork {source.undoes}, the run that it reverses.")
        if source.parent or (await source_tx.definition()).keeps_a_memo:
            raise Conflict(
                f"{run_id} is a child's, a pipeline's or a strategy's run, which cannot be forked."
            )
        at = await _find_boundary(connection, source, wanted)
        if not wanted.dry_run:
            await _require_no_pretended_call(connection, source, at)
        pinned, task_queue = await definitions.current(connection, source.agent)
        current = await definitions.get(connection, pinned)
        budget = _budget(principal, current, source.ceilings, wanted.budget)
        inherited = await inherit(connection, source, "fork", current)
        definition = _overridden(inherited, wanted, Budget(**budget), pin_model)
        await definitions.keep(connection, definition)

        given = wanted.message if at.replaces_input else source.input
        new = NewRun(agent=source.agent, input=given, dry_run=wanted.dry_run)
        # The source's input may be a picture with no text.
        starting.check_input(definition, new, inherited.region, may_be_blank=True)
        columns = inherited.columns | _boundary_columns(source, at)
        tx = await starting.new_run_transaction(
            connection,
            principal,
            new,
            task_queue=task_queue,
            tools=[name for name in current.listed if name in source.tools],
            budget=budget,
            **columns | {"definition": definition.digest},
        )
        _add_first_steps(tx, principal, source, at, wanted)
        await starting.finish(tx, untrusted=current.untrusted_input)
    return tx.run.id


async def _find_boundary(db: Queryable, run: RunRow, wanted: Fork) -> _Boundary:
    """Find the last point at or before the wanted step from which a model can go on."""
    steps = await select(db, StepRow, "run = $1 order by number", run.id)
    calls = await select(db, CallRow, "run = $1 order by message", run.id)
    if (asked := wanted.step or len(steps)) > len(steps):
        raise Invalid(f"{run.id} has no step {asked}. Its steps are 1 to {len(steps)}.")
    chosen, has_message = steps[asked - 1], wanted.message is not None
    # The chosen step is left out if it is a move, which the fork makes again, or an input that the
    # new message replaces.
    replaced = has_message and chosen.kind == "input" and wanted.step is not None
    before = steps[: asked - 1] if replaced or chosen.kind in _MOVES else steps[:asked]

    kept = sorted((each for each in before if each.message is not None), key=_message)
    if kept and (last := [call for call in calls if call.turn == kept[-1].turn]):
        kept = _whole_turns(kept, last, steps if chosen.kind == "tool" else before)
    unread = _unread(run, steps, calls, before, _next_message(run, kept))
    if kept and kept[-1].kind in _MOVES and not (has_message or unread):
        kept.pop()  # The model cannot reply to its own answer, so that turn is taken again.
    message = _next_message(run, kept)
    return _Boundary(
        asked=asked,
        kept=max((each.number for each in kept), default=0),
        message=message,
        turn=max(each.turn for each in (steps[0], *kept)),
        epoch=await db.fetchval(_EPOCH, run.id, message),
        briefed=any(each.kind == "documents" for each in kept),
        unread=_unread(run, steps, calls, before, message),
        replaces_input=replaced and chosen.message == run.goal,
    )


def _whole_turns(kept: list[StepRow], calls: list[CallRow], known: list[StepRow]) -> list[StepRow]:
    """Add the results of the last turn's `calls`, or drop that turn if `known` lacks any of them.

    Providers reject a transcript in which a call has no result.
    """
    places = {call.message for call in calls}
    results = [step for step in known if step.message in places]
    if len(results) < len(places):
        return [step for step in kept if _message(step) < calls[0].message - 1]
    return sorted([*(step for step in kept if step.message not in places), *results], key=_message)


def _unread(
    run: RunRow, steps: list[StepRow], calls: list[CallRow], before: list[StepRow], message: int
) -> list[StepRow]:
    """Return the notes in `before` that had not joined the transcript ahead of `message`.

    Notes and their replies join it in order, and are the only messages that no step or call points
    to. So counting such messages tells how many of them had joined.
    """
    placed = {step.message for step in steps} | {call.message for call in calls}
    delivered = sum(number not in placed for number in range(run.first_message, message))
    said = [step for step in before if step.status in ("note", "aside")]
    return [step for step in said[delivered:] if step.status == "note"]


def _next_message(run: RunRow, kept: list[StepRow]) -> int:
    return _message(kept[-1]) + 1 if kept else run.first_message


def _message(step: StepRow) -> int:
    return step.message or 0


def _boundary_columns(source: RunRow, at: _Boundary) -> dict[str, Any]:
    """Return the columns that say where in the source's transcript the fork begins."""
    return {
        "forked_from": source.id,
        "origin": source.origin or source.id,
        "first_message": at.message,
        "next_message": at.message,
        "fork_goal": source.goal,
        "turn": at.turn,
        "progress_turn": at.turn,
        "briefed_turn": at.turn if at.briefed else -1,
        "epoch": at.epoch,
        # A fork from an earlier point needs none, since its epoch hides what was discarded by then.
        "discarded": source.discarded if at.message == source.next_message else [],
    }


def _add_first_steps(
    tx: RunTransaction, principal: Principal, source: RunRow, at: _Boundary, wanted: Fork
) -> None:
    """Record the fork, and give it its new input, or else the unread notes and the new message."""
    changed = [name for name in ("model", "instructions") if getattr(wanted, name) is not None]
    tx.step(
        "run",
        "fork",
        f"{principal.id} forked {source.id} at step {at.asked}, "
        f"keeping what it had been told up to step {at.kept}.",
        status="running",
        source=source.id,
        step=at.asked,
        kept=at.kept,
        overrides=changed or None,
    )
    if at.replaces_input:
        starting.take_input(tx, principal)
        return
    said = [(note.kind, note.name, note.text) for note in at.unread]
    for kind, speaker, text in [*said, ("input", principal.id, wanted.message)]:
        if text:
            tx.step(kind, speaker, text, status="note")
            tx.run.last_note = tx.run.last_step


def _budget(
    principal: Principal, current: Definition, source: Budget, changes: Budget | None
) -> dict[str, Any]:
    """Return the source's budget with the changes.

    A ceiling above the agent's own is kept only if the principal may raise ceilings.
    """
    capped = {name: limit for name, limit in source.per_tool.items() if name in current.listed}
    ceilings = source.model_dump() | {"per_tool": capped}
    for name in () if principal.can("budget") else source.raised_above(current.budget):
        if tool := name.partition(":")[2]:
            capped[tool] = current.budget.per_tool[tool]
        else:
            ceilings[name] = getattr(current.budget, name)
    return starting.changed_budget(principal, current, Budget(**ceilings), changes)


def _overridden(
    inherited: Inheritance, wanted: Fork, budget: Budget, pin_model: PinModel
) -> Definition:
    """Return the inherited definition, with the model and the instructions that were asked for."""
    fields = dict(inherited.definition.model_dump())
    if wanted.model is not None:
        fields["models"]["reasoning"] = pin_model(wanted.model, inherited.region, budget)
    if wanted.instructions is not None:
        fields["instructions"] = clean(wanted.instructions)
    return Definition(**fields)


async def _require_no_pretended_call(connection: Connection, source: RunRow, at: _Boundary) -> None:
    """Refuse a real fork that would inherit a mutation which a dry run only recorded.

    Such a call would satisfy a tool's `after`, and the model would believe that it had happened.
    """
    sql = f"""{chain_sql("$2", "dry_run")} select tool from calls join chain on run = chain.id
              where message < upto and effect <> 'read' and status = 'succeeded' limit 1"""
    if source.dry_run and (pretended := await connection.fetchval(sql, source.id, at.message)):
        raise Conflict(
            f"By step {at.kept}, this dry run had only pretended to call {pretended}. "
            "Fork it as a dry run, or from an earlier step."
        )
