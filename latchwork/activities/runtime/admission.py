"""How a turn, a call or a reply begins: it loads its run, and takes one of the worker's slots.

`capacity.py` explains slots.
"""

from datetime import timedelta

from latchwork.activities.runtime.attempt import Attempt, WorkerFull
from latchwork.activities.runtime.capacity import NoSlot
from latchwork.activities.runtime.loaded_run import LoadedRun, load_run
from latchwork.agents.tools.builtins import is_builtin
from latchwork.machine.call import CallStatus
from latchwork.machine.waits import Wait
from latchwork.store.rows import CallRow

SHORTEST_SLEEP, LONGEST_SLEEP = 1, 30
"""The bounds on the seconds after which work that was sent away is tried again."""
UNSTARTED = (CallStatus.PROPOSED, CallStatus.CLEARED)
"""The statuses in which a call is ready for a worker, and has not started."""


class Queued(Exception):
    """The work found no slot, and its run is marked as queued. The workflow must try it again.

    Args:
        call: The call, if the work is one.
        seconds: How long the workflow is to sleep first.
    """

    def __init__(self, call: CallRow | None, seconds: float) -> None:
        self.call, self.seconds = call, seconds


async def load_with_slot(attempt: Attempt, place: tuple[int, int] | None = None) -> LoadedRun:
    """Load an attempt's run once the attempt has a slot, which it keeps until `supervise` ends.

    Args:
        attempt: The attempt.
        place: The turn and position of the call that it is about, if any.

    Raises:
        Queued: The worker has no slot for it.
        WorkerFull: The same, for a local activity.
    """
    capacity = attempt.runtime.capacity
    if not attempt.is_local:
        owner = await attempt.runtime.owner_of(attempt.run_id)
        await capacity.keep_pace(attempt.ticket, (owner.tenant, owner.principal), attempt.priority)
    elif not capacity.admit_local(attempt.ticket):
        raise WorkerFull
    loaded_run = await load_run(attempt, place)
    run, call = loaded_run.run, loaded_run.call
    # A call that has moved on is only reported. The machine must never be told to put it to sleep.
    if attempt.ticket.is_control or (call and call.status not in (*UNSTARTED, CallStatus.STARTED)):
        return loaded_run
    try:
        has_waited = await capacity.take_slot(
            attempt.ticket,
            (run.tenant, run.principal, run.agent, call.tool if call else ""),
            run.created_at.timestamp(),  # A run keeps its place, even if it has been sent away.
            has_result=_runs_a_body(loaded_run),
            may_wait=not attempt.is_local,
        )
    except NoSlot:
        if attempt.is_local:
            raise WorkerFull from None
        raise Queued(call, await _send_away(attempt, place)) from None
    return await load_run(attempt, place) if has_waited else loaded_run


def _runs_a_body(loaded_run: LoadedRun) -> bool:
    call, served = loaded_run.call, loaded_run.attempt.runtime.served.get(loaded_run.run.agent)
    if not (served and call and call.status in (CallStatus.CLEARED, CallStatus.STARTED)):
        return False
    tool = served.agent.toolbox.get(call.tool)
    return tool is not None and not (tool.agent or is_builtin(tool))


async def _send_away(attempt: Attempt, place: tuple[int, int] | None) -> float:
    """Record that the run stays in the queue, and return how long its workflow is to sleep."""
    async with attempt.transaction() as tx:
        since = attempt.queued_since or tx.now
        tx.run.enter_queue(since)
        # The longer a run has waited, the less often it asks, or asking would fill the worker.
        seconds = min(max((tx.now - since).total_seconds() / 4, SHORTEST_SLEEP), LONGEST_SLEEP)
        call = await tx.call(*place) if place else None
        if call and call.status in UNSTARTED:
            call.begin_wait(Wait.QUEUE, "Waiting for a worker", tx.now + timedelta(seconds=seconds))
            await tx.update_clock(call)
    return seconds
