"""Handing work back, where a deploy has replaced this worker's version of the application.

Such a worker soon stops polling (see `workflows/polling.py`). This covers the work that reaches it
before then, and the calls that it was still checking.
"""

from latchwork.activities.attempt import NotHere
from latchwork.activities.standing import Standing
from latchwork.machine.call import Effect
from latchwork.store import deploys
from latchwork.store.rows import CallRow


async def leave_to_another(standing: Standing, call: CallRow | None = None) -> None:
    """Raise `NotHere` unless this worker's code may decide what happens next.

    Asking costs a query. So a turn or a plain read goes ahead without one, if its run pinned the
    very definition that this worker has.

    Args:
        standing: The run.
        call: The call that is about to be checked, started or recovered. None stands for a turn.
    """
    only_reads = call is None or (call.effect is Effect.READ and not call.child)
    if not (only_reads and standing.served.definition.digest == standing.pinned.declared_digest):
        await require_current(standing)


async def require_current(standing: Standing) -> None:
    """Raise `NotHere` unless this worker has the current version.

    Args:
        standing: The run, whose task queue is the one in question.
    """
    attempt, run = standing.attempt, standing.run
    own = attempt.runtime.version
    if own and own != await deploys.current(attempt.pool, run.task_queue):
        raise NotHere(run)
