"""The stages of a pipeline that are not plain functions, and the routes between stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from latchwork.agents.agent import Agent
from latchwork.agents.definition import Node
from latchwork.agents.errors import DeclarationError
from latchwork.agents.tools.tool import AnyTool, Tool
from latchwork.text import suggest

MAX_FAN_OUT = 64

NoResult = Literal["failed", "refused", "expired", "rejected"]
"""Why a call gave no result. If a stage's calls differ in this, the earliest one here counts."""

Source = Callable[..., Any] | str
"""Where a stage gets its input: a field's name, or a hook that takes `state` or its fields."""


@dataclass(frozen=True)
class PipelineStage:
    """A stage as `stage` declares it, before the pipeline has given it edges.

    Attributes:
        node: The stage as plain data.
        source: Where it gets its input. For a plain function, this is the function itself.
        tool: The tool or the agent that it calls, if any.
    """

    node: Node
    source: Source
    tool: AnyTool | Agent | None = None


@dataclass(frozen=True)
class Route:
    """An edge of a pipeline that chooses the next stage by the value of a field.

    Args:
        on: The name of a field of the state, which must be a `Literal`, an `Enum` or a `bool`.
        to: The next stage, or `END`, for each of the field's values. None needs no entry.

    Example:
        ```python
        from pydantic import BaseModel

        from latchwork import END, Pipeline, Route

        class Order(BaseModel):
            amount: int
            is_large: bool = False

        orders = Pipeline(
            "orders",
            Order,
            stages={
                "weigh": lambda amount: {"is_large": amount > 100},
                "discount": lambda amount: {"amount": amount - 10},
            },
            edges={"weigh": Route("is_large", {True: "discount", False: END}), "discount": END},
        )
        assert "is_large = True" in orders.mermaid()
        ```
    """

    on: str
    to: Mapping[Any, str]


class stage:
    """The kinds of stage that a `Pipeline` can have besides a plain function.

    Each takes its input from `given` or `over`. That is the name of a field of the state, or a
    function that takes, by name, `state`, any of its fields, or what an agent's hooks take.

    Example:
        ```python
        from pydantic import BaseModel

        from latchwork import END, Pipeline, stage, tool

        class Basket(BaseModel):
            items: list[str]
            prices: list[int] = []

        @tool.read
        def price(item: str) -> int:
            "Look up an item's price."
            return {"lamp": 30, "desk": 200}[item]

        lookup = stage.each(price, over=lambda items: [{"item": it} for it in items], into="prices")
        quote = Pipeline("quote", Basket, {"lookup": lookup}, {"lookup": END}, output="prices")

        async def test_each_item_is_priced(latchwork):
            run = await latchwork.run(quote, {"items": ["lamp", "desk"]})
            assert run.output == [30, 200]
        ```
    """

    @staticmethod
    def ask(instructions: str, *, given: Source, into: str) -> PipelineStage:
        """Return a stage that asks the classifying model for the value of one field.

        Args:
            instructions: What to tell the model.
            given: The name of a field to show the model, or a function that returns what to show.
            into: The field that takes the answer. The answer must have that field's type.
        """
        return PipelineStage(Node(kind="ask", instructions=instructions, into=into), given)

    @staticmethod
    def call(
        target: AnyTool | Agent,
        *,
        given: Source,
        into: str | None = None,
        otherwise: str | Mapping[NoResult, str] | None = None,
    ) -> PipelineStage:
        """Return a stage that calls a tool, through all its gates, or runs an agent as a child.

        Args:
            target: The tool or the agent.
            given: The name of a field that holds the tool's arguments or the agent's input, or a
                function that returns them.
            into: The field that takes the result.
            otherwise: The stage to go to if there is no result. It can also be a dict with a stage
                for any of `"rejected"`, `"expired"`, `"refused"` and `"failed"`. If no stage is
                given for what happened, the run fails.

        Raises:
            DeclarationError: The target is neither a tool nor an agent, or `otherwise` is invalid.
        """
        routes = _checked_otherwise(otherwise)
        node = Node(kind="call", tool=_name_of(target), into=into, otherwise=routes)
        return PipelineStage(node, given, target)

    @staticmethod
    def each(
        target: AnyTool | Agent,
        *,
        over: Source,
        into: str | None = None,
        limit: int = MAX_FAN_OUT,
        otherwise: str | Mapping[NoResult, str] | None = None,
    ) -> PipelineStage:
        """Return a stage that makes a call or a child run for each item of a list, in one turn.

        Args:
            target: The tool or the agent.
            over: The name of a field that holds the list, or a function that returns it. Each item
                is the tool's arguments or the agent's input.
            into: The field that takes the list of results. If its items admit None, that stands for
                a failed item. Otherwise, and without `into`, one failed item fails the stage.
            limit: The most items that the list may have, from 1 to 64.
            otherwise: The stage to go to if this one fails, or a dict as for `stage.call`. If items
                fail in different ways, the first of `"failed"`, `"refused"`, `"expired"` and
                `"rejected"` that applies to any of them counts.

        Raises:
            DeclarationError: The target is neither a tool nor an agent, the limit is out of range,
                or `otherwise` is not valid.
        """
        if not 1 <= limit <= MAX_FAN_OUT:
            raise DeclarationError(f"A fan-out's limit is {limit}. Give 1 to {MAX_FAN_OUT}.")
        routes = _checked_otherwise(otherwise)
        node = Node(kind="each", tool=_name_of(target), into=into, limit=limit, otherwise=routes)
        return PipelineStage(node, over, target)


def _checked_otherwise(given: object) -> str | dict[str, str] | None:
    if given is None or isinstance(given, str):
        return given
    if not isinstance(given, Mapping) or not all(isinstance(it, str) for it in given.values()):
        raise DeclarationError(
            f"A stage has otherwise={given!r}. Give a stage's name, or a dict such as "
            "{'rejected': 'decline', 'failed': END}."
        )
    for why in given:
        if why not in get_args(NoResult):
            hint = suggest(str(why), get_args(NoResult))
            raise DeclarationError(f"A stage's otherwise has the key {why!r}. {hint}")
    return dict(given)


def _name_of(target: object) -> str:
    if not isinstance(target, Tool | Agent):
        raise DeclarationError(f"A stage calls a tool or an agent, not {target!r}.")
    return target.name
