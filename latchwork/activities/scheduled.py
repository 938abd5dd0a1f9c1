"""The one activity of the workflow that a leftover Temporal Schedule starts."""

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from latchwork.activities.attempt import Attempt
from latchwork.store import firings, schedules


async def fire(attempt: Attempt, command: firings.Fire) -> str:
    """Delete the Temporal Schedule, and start nothing, since its row fires by itself.

    This finds those that have no row, as after a restore. One whose row is waiting to take over is
    left to `take_over`, which must first see whether it is paused.

    Args:
        attempt: This attempt at the activity.
        command: The firing.
    """
    if command.schedule not in await schedules.still_in_temporal(attempt.pool):
        try:
            await activity.client().get_schedule_handle(command.schedule).delete()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
    return "ignored"
