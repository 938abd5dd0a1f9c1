"""Lays out the two SVG diagrams on a run's page: the run's state machine, and a pipeline's graph.

The state machine has a fixed layout, and its arrows come from the machine's own table. A pipeline's
stages are stacked in one column, which suits any graph: an arrow that skips ahead curves out to the
right, and one that goes back curves out to the left. The templates draw what is laid out here.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from latchwork.agents.definition import END, Graph
from latchwork.machine.call import IN_DOUBT, CallStatus
from latchwork.machine.run import RUN_TRANSITIONS, Phase, RunStatus
from latchwork.store.rows import RunRow
from latchwork.views import Run

Point = tuple[float, float]

POSITIONS: dict[Phase, Point] = {
    Phase.HALTED: (50, 17),
    Phase.WAITING: (210, 17),
    Phase.DECIDING: (50, 85),
    Phase.ACTING: (210, 85),
    Phase.ENDED: (50, 153),
    Phase.CLOSING: (210, 153),
}
"""The centre of each phase's box."""
_HALF_WIDTH, _HALF_HEIGHT = 52, 19
"""Half the size of a phase's box, including a gap between it and the arrows."""
_TWO_WAY_OFFSET = 4
"""How far arrows are moved sideways when two phases have one in each direction."""

_LEFT, _RIGHT = 35, 225
"""The edges of the column of stages."""
_LINE, _PADDING, _GAP = 15, 14, 20
"""The height of a line of text, the padding in a stage's box, and the gap between boxes."""
_WIDEST_ARC = 42


@dataclass(frozen=True)
class Arrow:
    """A transition in the diagram of the state machine."""

    start: Point
    end: Point
    source: Phase
    label: str


def phase_of(run: Run, *, stopping: bool) -> Phase:
    """Return the phase of the state machine that a run is in.

    The phase is inferred from the run's rows, so that showing a run never wakes its workflow.

    Args:
        run: The run.
        stopping: Whether the run has been asked to stop.
    """
    if run.status.ended:
        return Phase.ENDED
    if run.status is not RunStatus.RUNNING:
        return Phase(run.status)
    if any(call.status not in IN_DOUBT and not call.overrunning for call in run.open_calls):
        return Phase.ACTING
    return Phase.CLOSING if stopping else Phase.DECIDING


def _arrow(source: Phase, target: Phase, cause: str) -> Arrow:
    (x, y), (to_x, to_y) = POSITIONS[source], POSITIONS[target]
    across, down = to_x - x, to_y - y
    # This fraction of the line between the two centres lies within each box.
    in_box = 1 / max(abs(across) / _HALF_WIDTH, abs(down) / _HALF_HEIGHT)
    offset = _TWO_WAY_OFFSET / math.hypot(across, down) if source in RUN_TRANSITIONS[target] else 0

    def along(part: float) -> Point:
        at_x, at_y = x + across * part - down * offset, y + down * part + across * offset
        return round(at_x, 1), round(at_y, 1)

    return Arrow(along(in_box), along(1 - in_box), source, f"{source} to {target}: {cause}")


ARROWS = [
    _arrow(source, target, cause)
    for source, targets in RUN_TRANSITIONS.items()
    for target, cause in targets.items()
]


@dataclass(frozen=True)
class Box:
    """A stage in a pipeline's diagram. It has a note for its kind, and one for each route."""

    name: str
    notes: list[str]
    top: int

    @property
    def height(self) -> int:
        """The height that the name and the notes need."""
        return _PADDING + _LINE * (1 + len(self.notes))

    @property
    def bottom(self) -> int:
        """The y coordinate of the lower edge."""
        return self.top + self.height


@dataclass(frozen=True)
class PipelineDrawing:
    """The diagram of a pipeline."""

    boxes: list[Box]
    arrows: list[tuple[str, str]]
    """For each arrow, the name of the stage that it leaves and its SVG path."""


def stage_of(
    graph: Graph, run: RunRow, results: Sequence[tuple[CallStatus, str | None]]
) -> str | None:
    """Return the stage that a pipeline's run is in or stopped in, or None if its rows do not tell.

    The memo names a stage that calls tools until the stage after it has finished. So once those
    calls have their results, the edge is followed here as the worker follows it.

    Args:
        graph: The pipeline's graph.
        run: The run.
        results: The status and the result of each call of the stage that the memo names.
    """
    if run.status is RunStatus.SUCCEEDED:
        return END
    if run.erased_at:
        return None
    for name in graph.nodes:
        if (run.stop_detail or "").startswith((f"Stage {name!r} ", f"The agent's stage {name} ")):
            return name
    memo = run.memo or {}
    stage: str = memo.get("stage", graph.start)
    if "turn" not in memo or any(result is None for _, result in results):
        return stage
    node = graph.nodes[stage]
    if any(status is not CallStatus.SUCCEEDED for status, _ in results):
        if run.cancel_reason:
            return stage
        # Whether an `each` stage survives failed items depends on the state's class, and a dict of
        # routes on why the call did not succeed. The next turn's memo says where the run went.
        is_open = (node.kind == "each" and node.into) or isinstance(node.otherwise, dict)
        return None if is_open else str(node.otherwise or stage)
    if node.on is None:
        return node.edges[""]
    if node.on != node.into:
        return node.edges.get(json.dumps(memo["state"].get(node.on)))
    values = [form for _, text in results for form in (text, json.dumps(text))]
    return next((target for value, target in node.edges.items() if value in values), None)


def draw_pipeline(graph: Graph) -> PipelineDrawing:
    """Lay out a pipeline's stages and the arrows between them.

    Args:
        graph: The pipeline's graph.
    """
    boxes: list[Box] = []
    for name in (*graph.nodes, END):
        notes = _notes(graph, name) if name != END else []
        boxes.append(Box(name, notes, boxes[-1].bottom + _GAP if boxes else 2))
    row = {box.name: index for index, box in enumerate(boxes)}
    arrows = [
        (name, _path(boxes[row[name]], boxes[row[target]], row[target] - row[name]))
        for name, node in graph.nodes.items()
        for target in dict.fromkeys(node.targets.values())
    ]
    return PipelineDrawing(boxes, arrows)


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
