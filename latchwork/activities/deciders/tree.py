"""The tree of a search: selection, backup and the choice of a winner. Pure."""

import math
from typing import Any

from pydantic import BaseModel, Field

from latchwork.agents.strategies import LATS

_EXPLORATION = 0.5


class Branch(BaseModel):
    parent: int | None = None
    messages: list[int] = Field(default_factory=list)
    """Its reads and their results, by their numbers in the run's transcript."""
    move: dict[str, Any] | None = None
    """The mutation or answer at which it ends, which has not been played."""
    said: str = ""
    value: float | None = None
    total: float = 0
    visits: int = 0


class Tree(BaseModel):
    trunk: list[int] = Field(default_factory=list)
    """The messages of the winners so far."""
    seen: int = 0
    """Messages from this number on are not yet in the trunk or in a branch."""
    branches: list[Branch] = Field(default_factory=lambda: [Branch(value=0)])
    reflections: list[str] = Field(default_factory=list)

    def line(self, index: int) -> list[int]:
        """From the root to this branch."""
        parent = self.branches[index].parent
        return [index] if parent is None else [*self.line(parent), index]

    def messages(self, index: int) -> list[int]:
        return [
            *self.trunk,
            *(n for step in self.line(index) for n in self.branches[step].messages),
        ]

    def children(self, index: int) -> list[int]:
        return [child for child, branch in enumerate(self.branches) if branch.parent == index]

    def unvalued(self) -> int | None:
        return next((i for i, branch in enumerate(self.branches) if branch.value is None), None)

    def back_up(self, index: int, value: float) -> None:
        self.branches[index].value = value
        for step in self.line(index):
            self.branches[step].total += value
            self.branches[step].visits += 1

    def select(self, limits: LATS, index: int = 0) -> int | None:
        """The branch to grow, by UCT. None once nothing below `index` can."""
        branch, children = self.branches[index], self.children(index)
        if branch.move or len(self.line(index)) > limits.depth:
            return None
        if len(children) < limits.width:
            return index
        promising = sorted(children, key=lambda child: -self._promise(child, branch.visits))
        return next(
            (found for c in promising if (found := self.select(limits, c)) is not None), None
        )

    def winner(self, limits: LATS) -> int | None:
        """The best ending, once one is good enough or the search is over. Failing any ending, the
        best line of reads."""
        grown = range(1, len(self.branches))
        endings = [index for index in grown if self.branches[index].move]
        best = max(
            endings or grown, key=lambda index: self.branches[index].value or 0, default=None
        )
        convincing = bool(endings) and (self.branches[best or 0].value or 0) >= limits.good_enough
        over = len(grown) >= limits.expansions or self.select(limits) is None
        return best if convincing or over else None

    def _promise(self, index: int, of_parent: int) -> float:
        branch = self.branches[index]
        return branch.total / branch.visits + _EXPLORATION * math.sqrt(
            math.log(of_parent) / branch.visits
        )
