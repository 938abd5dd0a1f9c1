"""The run's state machine as a drawing. Its arrows come from the transition table."""

import math
from dataclasses import dataclass

from latchwork.machine.call import IN_DOUBT
from latchwork.machine.run import RUN_TRANSITIONS, Phase, RunStatus
from latchwork.views import Run

Point = tuple[float, float]

PLACES: dict[Phase, Point] = {
    Phase.HALTED: (50, 17),
    Phase.WAITING: (210, 17),
    Phase.DECIDING: (50, 85),
    Phase.ACTING: (210, 85),
    Phase.ENDED: (50, 153),
    Phase.CLOSING: (210, 153),
}
_HALF_WIDTH, _HALF_HEIGHT = 52, 19
"""Of a box, with a gap around it."""
_APART = 4


@dataclass(frozen=True)
class Arrow:
    start: Point
    end: Point
    source: Phase
    label: str


def phase_of(run: Run, *, stopping: bool) -> Phase:
    """Read from the rows, so that showing a run never wakes its workflow."""
    if run.status.ended:
        return Phase.ENDED
    if run.status is not RunStatus.RUNNING:
        return Phase(run.status)
    if any(call.status not in IN_DOUBT and not call.overrunning for call in run.open_calls):
        return Phase.ACTING
    return Phase.CLOSING if stopping else Phase.DECIDING


def _arrow(source: Phase, target: Phase, cause: str) -> Arrow:
    (x, y), (to_x, to_y) = PLACES[source], PLACES[target]
    across, down = to_x - x, to_y - y
    inside = 1 / max(abs(across) / _HALF_WIDTH, abs(down) / _HALF_HEIGHT)
    aside = _APART / math.hypot(across, down) if source in RUN_TRANSITIONS[target] else 0

    def along(part: float) -> Point:
        return round(x + across * part - down * aside, 1), round(
            y + down * part + across * aside, 1
        )

    return Arrow(along(inside), along(1 - inside), source, f"{source} to {target}: {cause}")


ARROWS = [
    _arrow(source, target, cause)
    for source, targets in RUN_TRANSITIONS.items()
    for target, cause in targets.items()
]
