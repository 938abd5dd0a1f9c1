"""A pipeline's graph as data, which each run pins."""

import json
from typing import Literal

from pydantic import BaseModel

END = "END"


class Node(BaseModel, frozen=True):
    kind: Literal["function", "ask", "call", "each"]
    into: str | None = None
    """The field of the state that takes its result."""
    tool: str | None = None
    instructions: str = ""
    limit: int = 1
    on: str | None = None
    """The field that picks the edge."""
    edges: dict[str, str] = {}
    """The next stage, by that field's value as JSON. With no field, under the empty string."""
    otherwise: str | None = None
    """Where to go if its call gives no result."""

    @property
    def targets(self) -> dict[str, str]:
        """By the label that each edge has in a drawing."""
        labelled = {
            value and f"{self.on} = {json.loads(value)}": target
            for value, target in self.edges.items()
        }
        return labelled | ({"fails": self.otherwise} if self.otherwise else {})


class Graph(BaseModel, frozen=True):
    nodes: dict[str, Node]
    """The first is where a run starts."""
    output: str | None
    """The field that is the run's output, if not the whole state."""

    @property
    def start(self) -> str:
        return next(iter(self.nodes))

    def mermaid(self) -> str:
        ids = {name: f"n{number}" for number, name in enumerate([*self.nodes, END])}
        lines = ["flowchart TD", f'    {ids[END]}(["end"])']
        for name, node in self.nodes.items():
            title = _plain(f"{name}: {node.tool or node.kind}")
            lines.append(f'    {ids[name]}["{title}"]')
            for label, target in node.targets.items():
                arrow = f'-->|"{_plain(label)}"|' if label else "-->"
                lines.append(f"    {ids[name]} {arrow} {ids[target]}")
        return "\n".join(lines)


def _plain(text: str) -> str:
    return "".join(c if c.isalnum() or c in " :=_.-" else f"#{ord(c)};" for c in text)
