"""The ceilings of a run."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

Count = Annotated[int, Field(ge=0, le=2**53)]


class Budget(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Ceilings that halt a run. None lifts one."""

    steps: Count | None = 50
    """Turns of the model."""
    tool_calls: Count | None = 200
    tokens: Count | None = 2_000_000
    cost: Annotated[float, Field(ge=0)] | None = 5
    """Dollars."""
    seconds: Annotated[float, Field(ge=0)] | None = 1800
    """Leaves out the time spent waiting for a person."""
    per_tool: dict[str, Count] = Field(default_factory=dict)
    """The most calls of a tool, by its name."""

    @property
    def dollars(self) -> Decimal | None:
        return None if self.cost is None else Decimal(str(self.cost))

    def counters(self) -> dict[str, int]:
        """The ceilings on what the machine counts."""
        limits = self._limits().items()
        measured = ("tokens", "cost", "seconds")
        return {name: limit for name, limit in limits if name not in measured}

    def changed(self, changes: "Budget") -> "Budget":
        """This budget with the ceilings that `changes` states outright."""
        stated = changes.model_dump(exclude_unset=True)
        return self.model_copy(update=stated | {"per_tool": self.per_tool | changes.per_tool})

    def raised_above(self, other: "Budget") -> list[str]:
        """The names of the ceilings that are higher here than in `other`."""
        mine = self._limits()
        return [
            name
            for name, limit in other._limits().items()
            if name not in mine or mine[name] > limit
        ]

    def _limits(self) -> dict[str, Any]:
        overall = self.model_dump(exclude={"per_tool"}, exclude_none=True)
        return overall | {f"tool:{name}": limit for name, limit in self.per_tool.items()}
