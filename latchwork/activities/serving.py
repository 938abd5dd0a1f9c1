"""In a rolling deploy, a call can land on a worker whose code is too old for it, or too new."""

from latchwork.activities.attempt import NotHere
from latchwork.activities.standing import Standing
from latchwork.store import workers
from latchwork.store.rows import CallRow


async def leave_to_another(standing: Standing, call: CallRow) -> None:
    """A call is not refused, nor its approval wasted, while any worker has its tool."""
    own = standing.agent.toolbox.get(call.tool)
    if own and own.definition.signature == call.signature:
        return
    run = standing.run
    for version in await workers.versions(standing.attempt.pool, run.task_queue, run.agent):
        if call.tool in version.tools and version.tools[call.tool].signature == call.signature:
            raise NotHere(run)
