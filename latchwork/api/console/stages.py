"""A pipeline's graph as a drawing: stages in a column, with arcs ahead on the right and back on
the left, which suits any graph."""

from dataclasses import dataclass

from latchwork.agents.graph import END, Graph

_LEFT, _RIGHT = 35, 225
_LINE, _PADDING, _GAP = 15, 14, 20
_WIDEST_ARC = 42


@dataclass(frozen=True)
class Box:
    name: str
    notes: list[str]
    top: int

    @property
    def height(self) -> int:
        return _PADDING + _LINE * (1 + len(self.notes))

    @property
    def bottom(self) -> int:
        return self.top + self.height


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    arrows: list[tuple[str, str]]
    """The stage that each leaves, and its SVG path."""


def draw(graph: Graph) -> Drawing:
    boxes: list[Box] = []
    for name in (*graph.nodes, END):
        notes = _notes(graph, name) if name != END else []
        boxes.append(Box(name, notes, boxes[-1].bottom + _GAP if boxes else 2))
    place = {box.name: index for index, box in enumerate(boxes)}
    arrows = [
        (name, _path(boxes[place[name]], boxes[place[target]], place[target] - place[name]))
        for name, node in graph.nodes.items()
        for target in dict.fromkeys(node.targets.values())
    ]
    return Drawing(boxes, arrows)


def _notes(graph: Graph, name: str) -> list[str]:
    node = graph.nodes[name]
    routes = [f"{label} → {target}" for label, target in node.targets.items() if label]
    return [f"{node.kind} {node.tool or ''}".strip(), *routes]


def _path(source: Box, target: Box, rows_ahead: int) -> str:
    if rows_ahead == 1:
        return f"M{(_LEFT + _RIGHT) // 2} {source.bottom + 2}V{target.top - 3}"
    reach = min(_WIDEST_ARC, 18 + 6 * abs(rows_ahead))
    edge, out = (_RIGHT + 3, _RIGHT + reach) if rows_ahead > 0 else (_LEFT - 3, _LEFT - reach)
    start, end = source.bottom - 9, target.top + 12
    return f"M{edge} {start}C{out} {start} {out} {end} {edge} {end}"
