"""The budget of a run: its limits on turns, calls, tokens, dollars and time."""

from decimal import Decimal
from math import inf
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=0, le=2**53)]


# The REST API's reference shows this in place of the class's docstring.
_IN_OPENAPI: dict[str, Any] = {"description": "Limits at which a run halts. Null lifts one."}


class Budget(BaseModel):
    """The limits of a run, each of which is called a ceiling.

    A run that reaches a ceiling halts, and can be resumed with a higher one. None lifts a ceiling.
    A budget that is given to a client's method changes only the ceilings that it names.

    Attributes:
        steps: The most turns, whether the model or code takes them.
        tool_calls: The most valid calls of all tools together.
        tokens: The most tokens of all model calls, including retries, summaries and embeddings.
        cost: The most dollars for those model calls.
        seconds: The most time, apart from time spent waiting. It interrupts a model call or a read,
            and never a mutation.
        per_tool: The most calls of single tools, by their names.

    Example:
        ```python
        from latchwork import Agent, Budget, Scripted

        budget = Budget(steps=20, cost=0.50, seconds=None)
        desk = Agent("desk", Scripted(["Hello."]), budget=budget)
        assert desk.budget.tool_calls == 200  # The other ceilings keep their defaults.
        ```
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, json_schema_extra=_IN_OPENAPI
    )

    steps: Count | None = 50
    tool_calls: Count | None = 200
    tokens: Count | None = 2_000_000
    cost: Annotated[float, Field(ge=0)] | None = 5
    seconds: Annotated[float, Field(ge=0)] | None = 1800
    per_tool: dict[str, Count] = Field(default_factory=dict)

    @property
    def dollars(self) -> Decimal | None:
        """`cost` as a `Decimal`, which is how spending is added up."""
        return None if self.cost is None else Decimal(str(self.cost))

    def counters(self) -> dict[str, int]:
        """Return the ceilings that the state machine enforces: those on turns and on calls."""
        measured = ("tokens", "cost", "seconds")
        return {name: limit for name, limit in self._limits().items() if name not in measured}

    def changed(self, changes: "Budget") -> "Budget":
        """Return a copy of this budget with some ceilings changed.

        Args:
            changes: The new ceilings. Only the fields that were given to it count.
        """
        stated = changes.model_dump(exclude_unset=True)
        return self.model_copy(update=stated | {"per_tool": self.per_tool | changes.per_tool})

    def raised_above(self, other: "Budget") -> list[str]:
        """Return the names of the ceilings that this budget has higher than another, or has lifted.

        Args:
            other: The budget to compare with.
        """
        mine = self._limits()
        return [name for name, limit in other._limits().items() if mine.get(name, inf) > limit]

    def _limits(self) -> dict[str, Any]:
        """Return each ceiling that is not lifted, by name. A tool's is named `tool:NAME`."""
        overall = self.model_dump(exclude={"per_tool"}, exclude_none=True)
        return overall | {f"tool:{name}": limit for name, limit in self.per_tool.items()}
