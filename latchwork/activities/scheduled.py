"""The one activity of a schedule's firing."""

import logging

from latchwork.activities.attempt import Attempt
from latchwork.store import firings

log = logging.getLogger(__name__)


async def fire(attempt: Attempt, command: firings.Fire) -> str:
    """Answers with the run's id, or one word for why there is none."""
    firing = await firings.by_clock(attempt.runtime.database, command)
    if firing is None:
        return "deleted"
    if firing.outcome in ("refused", "missed"):
        log.warning("A firing of %s was %s, and started no run.", command.schedule, firing.outcome)
    return firing.run or firing.outcome
