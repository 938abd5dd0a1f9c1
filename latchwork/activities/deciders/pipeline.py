"""A pipeline's turn: take in the last stage's results, follow the pinned edge, run one stage."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from latchwork.activities.attempt import Stopped
from latchwork.activities.compatibility import Misfit, require_callable, stage_misfit
from latchwork.activities.deciders.happenings import Outcome, outcomes
from latchwork.activities.deciders.structured import Structured
from latchwork.activities.standing import Grant, HookFailed, Standing, code_changed, require_alive
from latchwork.activities.turn import exchange, moves
from latchwork.activities.turn.menu import Menu, menu_for
from latchwork.agents.delegation import as_arguments
from latchwork.agents.graph import END, Graph, Node
from latchwork.agents.parameters import InvalidValue
from latchwork.agents.pipeline import Pipeline
from latchwork.machine.events import Decided
from latchwork.machine.run import StopReason
from latchwork.store.ledger import Ledger
from latchwork.text import as_text, jsonable, shorten
from latchwork.transcript import Message, ToolCall


async def decide(standing: Standing, grant: Grant) -> Decided:
    graph, agent, run = standing.pinned.graph, standing.agent, standing.run
    if not isinstance(agent, Pipeline) or graph is None:
        raise code_changed(f"{run.agent} is no longer a pipeline.")
    memo = run.memo or {}
    place = _Place(
        standing, agent, graph, memo.get("stage", graph.start), memo.get("state", run.input)
    )
    place = place.updated({})
    if "turn" in memo:
        place = place.after(await outcomes(standing, memo["turn"]))
    return await (place.finish() if place.stage == END else place.run(grant))


@dataclass(frozen=True)
class _Place:
    standing: Standing
    pipeline: Pipeline
    graph: Graph
    stage: str
    state: dict[str, Any]

    @property
    def node(self) -> Node:
        return self.graph.nodes[self.stage]

    async def run(self, grant: Grant) -> Decided:
        given = await self._given()
        if self.node.kind == "ask":
            shape, text = self.pipeline.answer_shape(self.node.into or ""), as_text(given)
            asking = Structured(
                self.standing, "answer", self.node.instructions, text, shape, "classifying"
            )
            return await asking.ask(self._record)
        if self.node.kind == "function":
            async with self.standing.attempt.ledger() as ledger:
                require_alive(ledger.run)
                exchange.claim(ledger, self.standing)
                return await self._record(ledger, given)
        calls = tuple(self._calls(given if self.node.kind == "each" else [given]))
        await require_callable(self.standing, calls)
        move = moves.Move("calls", Message("assistant", calls=calls))
        memo = {"stage": self.stage, "state": self.state, "turn": self.standing.run.turn + 1}
        menu = await menu_for(self.standing, grant)
        return await moves.play_for_code(self.standing, menu, move, self.stage, memo)

    async def finish(self) -> Decided:
        output = self._field(self.graph.output) if self.graph.output else self.state
        move = moves.Move("answer", Message("assistant", as_text(output)), output)
        memo = {"stage": END, "state": self.state}
        return await moves.play_for_code(self.standing, Menu({}), move, END, memo)

    def after(self, results: list[Outcome]) -> "_Place":
        """Take in the results of this stage's calls, and move to the stage that follows."""
        failures = [each for each in results if not each.succeeded]
        if not failures or (self.node.kind == "each" and self.node.into):
            try:
                return self._filled(results).onward()
            except InvalidValue as fault:
                if not failures:
                    raise self._failure(f"its result does not fit the state ({fault})") from None
        if self.node.otherwise:
            return replace(self, stage=self.node.otherwise)
        raise self._failure(failures[0].text, Stopped)

    def updated(self, changes: dict[str, Any]) -> "_Place":
        try:
            return self._with(changes)
        except InvalidValue as fault:
            raise self._failure(f"the state is not valid ({fault})") from None

    def onward(self) -> "_Place":
        value = json.dumps(self._field(self.node.on)) if self.node.on else ""
        if value not in self.node.edges:
            raise self._failure(f"no edge is declared for {self.node.on} = {value}")
        return replace(self, stage=self.node.edges[value])

    def _with(self, changes: dict[str, Any]) -> "_Place":
        if unknown := changes.keys() - self.pipeline.shape.schema["properties"].keys():
            raise InvalidValue(
                [((name,), "the state has no such field") for name in sorted(unknown)]
            )
        state: Any = jsonable(self.pipeline.shape.parse(self.state | changes))
        # Fields that a deploy has removed keep their values, since a rollback would need them.
        stored = (self.standing.run.memo or {}).get("state", {})
        known = {*state, *self.pipeline.shape.schema["properties"]}
        return replace(self, state=state | {k: v for k, v in stored.items() if k not in known})

    def _field(self, name: str) -> Any:
        if name not in self.state:
            raise self._failure(f"the state has no field {name!r}")
        return self.state[name]

    def _filled(self, results: list[Outcome]) -> "_Place":
        """Put the results in the `into` field, with None for a failed item.

        Raises:
            InvalidValue: The field does not admit them.
        """
        if (into := self.node.into) is None:
            return self
        if self.stage in self.pipeline.pretended or any(
            each.pretended(self.standing.run.dry_run) for each in results
        ):
            # There are no results to keep, but a failed item counts as it would in a real run.
            if not all(each.succeeded for each in results):
                self._with({into: [None] * len(results)})
            return self

        def read_as(form: str) -> "_Place":
            values = [getattr(each, form) if each.succeeded else None for each in results]
            return self._with({into: values if self.node.kind == "each" else values[0]})

        # A result is text, which the field's type may want read as JSON, or as it is.
        try:
            return read_as("data")
        except InvalidValue:
            return read_as("text")

    async def _given(self) -> Any:
        if misfit := stage_misfit(self.pipeline, self.stage, self.node):
            raise code_changed(misfit)
        name = f"stage {self.stage}"
        state = self.pipeline.shape.parse(self.state)
        return jsonable(await self.standing.hook(name, **(dict(state) | {"state": state})))

    def _calls(self, items: Any) -> Iterator[ToolCall]:
        if not isinstance(items, list):
            raise HookFailed(f"stage {self.stage}", TypeError("`over` must give a list"))
        if len(items) > self.node.limit:
            raise self._failure(
                f"it was given {len(items)} items, and its limit is {self.node.limit}"
            )
        name = self.node.tool or ""
        child = self.pipeline.tools[name].agent if name in self.pipeline.tools else None
        return (
            ToolCall(name, json.dumps(as_arguments(child, item) if child else item))
            for item in items
        )

    async def _record(self, ledger: Ledger, changes: Any) -> Decided:
        if not isinstance(changes := jsonable(changes) or {}, dict):
            raise HookFailed(f"stage {self.stage}", TypeError("it must return fields of the state"))
        place, run = self.updated(changes).onward(), ledger.run
        run.turn = run.progress_turn = run.turn + 1
        run.memo = {"stage": place.stage, "state": place.state}
        ledger.step(
            "code", self.stage, shorten(as_text(changes), 4000), status="continue", next=place.stage
        )
        return Decided(calls=())

    def _failure(self, why: str, kind: type[Stopped] = Misfit) -> Stopped:
        return kind(StopReason.STAGE_FAILED, f"Stage {self.stage!r} failed: {shorten(why, 2000)}")
