"""Decides a pipeline's turns. Each turn runs one stage of its graph.

The run's memo holds the current `stage` and the `state`. A stage that is a function or a question
to a model finishes within its turn, so the memo then names the stage that follows. A stage that
calls tools only proposes the calls, and notes their `turn` in the memo. The next turn begins by
putting their results into the state and following the stage's edge.

A run follows the graph that it began with, but calls the deployed code of each stage.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

from pydantic import BaseModel

from latchwork.activities.context import exchange
from latchwork.activities.context.menu import Menu, menu_for
from latchwork.activities.runtime.attempt import Stopped
from latchwork.activities.runtime.compatibility import (
    CodeMismatch,
    require_callable,
    stage_mismatch,
)
from latchwork.activities.runtime.loaded_run import Grant, HookFailed, LoadedRun, code_changed
from latchwork.activities.strategies import structured
from latchwork.activities.strategies.history import CallOutcome, outcomes
from latchwork.activities.turn import moves
from latchwork.agents.agent import as_arguments
from latchwork.agents.definition import END, Graph, Node
from latchwork.agents.errors import WrongAnswer
from latchwork.agents.pipelines.pipeline import Pipeline
from latchwork.agents.pipelines.stages import NoResult
from latchwork.agents.pipelines.state import stored_form
from latchwork.agents.values.parameters import InvalidValue
from latchwork.machine.call import Effect
from latchwork.machine.events import Decided
from latchwork.machine.stops import StopReason
from latchwork.store.transaction import RunTransaction
from latchwork.text import as_text, jsonable, shorten
from latchwork.transcript import Message, ToolCall


async def decide(loaded_run: LoadedRun, grant: Grant) -> Decided:
    """Take in the results of the last stage's calls, and run the next stage or give the output.

    Args:
        loaded_run: A run that began as a pipeline.
        grant: What it may do at this moment.

    Raises:
        Stopped: A stage failed, or the deployed code no longer fits the run.
    """
    graph, agent, run = loaded_run.pinned.graph, loaded_run.agent, loaded_run.run
    if not isinstance(agent, Pipeline) or graph is None:
        raise code_changed(f"{run.agent} is no longer a pipeline.")
    memo = run.memo or {}
    stage, state = memo.get("stage", graph.start), memo.get("state", run.input)
    # An empty update validates the state, whose class a deploy may have changed.
    position = _GraphPosition(loaded_run, agent, graph, stage, state).updated({})
    if "turn" in memo:
        position = position.after_calls(await outcomes(loaded_run, memo["turn"]))
    return await (position.finish() if position.stage == END else position.run_stage(grant))


@dataclass(frozen=True)
class _GraphPosition:
    """A run's stage and state.

    Attributes:
        loaded_run: The run.
        pipeline: The deployed pipeline.
        graph: The graph that the run began with.
        stage: The name of the current stage.
        state: The state in its stored form.
        model: The state as an instance of its class, once it has been validated.
    """

    loaded_run: LoadedRun
    pipeline: Pipeline
    graph: Graph
    stage: str
    state: dict[str, Any]
    model: BaseModel | None = None

    @property
    def node(self) -> Node:
        """The current stage, as the graph describes it."""
        return self.graph.nodes[self.stage]

    async def run_stage(self, grant: Grant) -> Decided:
        """Run the current stage, or propose its calls."""
        loaded_run, node = self.loaded_run, self.node
        returned = await self._call_stage_hook()
        if node.kind == "function":
            async with exchange.claim_turn(loaded_run) as tx:
                return await self._record(tx, returned)
        given = jsonable(returned)
        if node.kind == "ask":
            shape, text = self.pipeline.answer_shape(node.into or ""), as_text(given)
            return await structured.ask(
                loaded_run, "answer", node.instructions, text, shape, self._record, "classifying"
            )
        calls = self._calls(given if node.kind == "each" else [given])
        await require_callable(loaded_run, calls)
        memo = {"stage": self.stage, "state": self.state, "turn": loaded_run.run.turn + 1}
        menu, move = await menu_for(loaded_run, grant), moves.Move.calling(*calls)
        return await moves.apply_code_move(loaded_run, menu, move, self.stage, memo)

    async def finish(self) -> Decided:
        """Answer with the pipeline's output."""
        output = self._output()
        move = moves.Move("answer", Message("assistant", as_text(output)), output)
        memo = {"stage": END, "state": self.state}
        return await moves.apply_code_move(self.loaded_run, Menu({}), move, END, memo)

    def after_calls(self, results: list[CallOutcome]) -> "_GraphPosition":
        """Take in the results of this stage's calls, and move to the stage that follows."""
        failures = [each for each in results if not each.succeeded]
        # An `each` stage survives failed items if its field admits None in their place.
        if not failures or (self.node.kind == "each" and self.node.into):
            try:
                return self._with_results(results).follow_edge()
            except InvalidValue as fault:
                if not failures:
                    raise self._failure(f"its result does not fit the state ({fault})") from None
        following, failure = self.node.otherwise, failures[0]
        if isinstance(following, dict):
            failure = min(failures, key=lambda each: get_args(NoResult).index(each.no_result))
            following = following.get(failure.no_result or "")
        if following:
            return replace(self, stage=following)
        raise self._failure(failure.text, Stopped)

    def updated(self, changes: Mapping[str, Any] | BaseModel) -> Self:
        """Apply changes to the state, and fail the stage if the state is then invalid."""
        try:
            return self._with_state(self.pipeline.shape.changes(changes))
        except InvalidValue as fault:
            raise self._failure(f"the state is not valid ({fault})") from None

    def follow_edge(self) -> Self:
        """Move to the next stage, which can depend on a field of the state."""
        value = json.dumps(self._field(self.node.on)) if self.node.on else ""
        if value not in self.node.edges:
            raise self._failure(f"no edge is declared for {self.node.on} = {value}")
        return replace(self, stage=self.node.edges[value])

    async def _call_stage_hook(self) -> Any:
        """Call the stage's code, which returns changes, a model's text or its calls' arguments."""
        if misfit := stage_mismatch(self.pipeline, self.stage, self.node):
            raise code_changed(misfit)
        state = self.pipeline.shape.parse(self.state)
        # Running a hook needs the value `call`, so a field of that name must not replace it.
        fields = {key: value for key, value in state if key != "call"}
        return await self.loaded_run.hook(f"stage {self.stage}", **(fields | {"state": state}))

    def _calls(self, items: Any) -> list[ToolCall]:
        """Return a call of the stage's tool for each item."""
        name, limit = self.node.tool or "", self.node.limit
        if not isinstance(items, list):
            raise HookFailed(f"stage {self.stage}", WrongAnswer("`over` must give a list"))
        if len(items) > limit:
            raise self._failure(f"it was given {len(items)} items, and its limit is {limit}")
        child = self.pipeline.tools[name].agent if name in self.pipeline.tools else None
        arguments = (as_arguments(child, item) if child else item for item in items)
        return [ToolCall(name, json.dumps(each)) for each in arguments]

    async def _record(self, tx: RunTransaction, returned: Any) -> Decided:
        """Apply the changes from a function or a model, follow the edge, and end the turn."""
        if not isinstance(changes := {} if returned is None else jsonable(returned), dict):
            error = WrongAnswer("it must return fields of the state")
            raise HookFailed(f"stage {self.stage}", error)
        # The step shows the changes as JSON, but the state needs the fields that JSON excludes too.
        whole = returned if isinstance(returned, Mapping | BaseModel) else changes
        following, run = self.updated(whole).follow_edge(), tx.run
        run.turn = run.progress_turn = run.turn + 1
        run.memo = {"stage": following.stage, "state": following.state}
        text = shorten(as_text(changes), 4000)
        tx.step("code", self.stage, text, status="continue", next=following.stage)
        return moves.NEXT_TURN

    def _with_results(self, results: list[CallOutcome]) -> "_GraphPosition":
        """Put the results in the stage's `into` field, with None for a failed item.

        Raises:
            InvalidValue: The field does not admit them.
        """
        if (into := self.node.into) is None:
            return self
        if into not in self.pipeline.state.model_fields:
            raise InvalidValue([((into,), "the state has no such field")])
        into = self.pipeline.shape.key(into)
        done = [each.call for each in results if each.succeeded]
        mutated = any(call.effect is not Effect.READ and not call.child for call in done)
        if self.stage in self.pipeline.pretended or (mutated and self.loaded_run.run.dry_run):
            # A dry run or an eval only pretended to make the calls, so there are no results to
            # keep. The field must still admit a failed item, as it must in a real run.
            if len(done) < len(results):
                self._with_state({into: [None] * len(results)})
            return self

        def read_as(form: str) -> "_GraphPosition":
            values = [getattr(each, form) if each.succeeded else None for each in results]
            return self._with_state({into: values if self.node.kind == "each" else values[0]})

        # A result is stored as text. The field's type may want it parsed as JSON, or as it is.
        try:
            return read_as("data")
        except InvalidValue:
            return read_as("text")

    def _with_state(self, changes: dict[str, Any]) -> Self:
        """Apply changes that are in their stored form, or raise `InvalidValue`."""
        model = self.pipeline.shape.parse(self.state | changes)
        return replace(self, state=self._with_removed_fields(stored_form(model)), model=model)

    def _with_removed_fields(self, state: dict[str, Any]) -> dict[str, Any]:
        """Add the values of fields that a deploy has removed, since a rollback would need them."""
        removed = self.pipeline.shape.removed((self.loaded_run.run.memo or {}).get("state", {}))
        return state | {key: value for key, value in removed.items() if key not in state}

    def _field(self, name: str) -> Any:
        if (key := self.pipeline.shape.key(name)) not in self.state:
            raise self._failure(f"the state has no field {name!r}")
        return self.state[key]

    def _output(self) -> Any:
        """Return the output as its class serialises it, with aliases and no excluded fields."""
        whole: Any = jsonable(self.model)
        if (name := self.graph.output) is None:
            return self._with_removed_fields(whole)
        if (field := self.pipeline.state.model_fields.get(name)) is None:
            return self._field(name)
        return whole.get(field.serialization_alias or name, jsonable(getattr(self.model, name)))

    def _failure(self, why: str, kind: type[Stopped] = CodeMismatch) -> Stopped:
        """Return the stage's failure. A `CodeMismatch` only halts a run whose code has changed."""
        return kind(StopReason.STAGE_FAILED, f"Stage {self.stage!r} failed: {shorten(why, 2000)}")
