"""In a rolling deploy, work can land on a worker whose code is too old for it, or too new.

It is passed on while any live worker has the right tools, so that no approval is wasted and the
model's menu does not flicker. Once none has, the model is told that a tool has changed.
"""

from latchwork.activities.attempt import NotHere
from latchwork.activities.standing import Standing
from latchwork.agents.definition import Definition
from latchwork.store import workers
from latchwork.store.rows import CallRow


async def leave_to_another(standing: Standing, call: CallRow | None = None) -> None:
    """A call needs its own tool, and a turn all that the run pinned."""
    run, own = standing.run, standing.served.definition
    if call:
        needed = {call.tool: call.signature}
    elif own.digest == run.definition:
        return
    else:
        needed = {name: each.signature for name, each in standing.pinned.tools.items()}

    def fits(version: Definition) -> bool:
        tools = version.tools
        return all(name in tools and tools[name].signature == it for name, it in needed.items())

    if not fits(own):
        others = await workers.versions(standing.attempt.pool, run.task_queue, run.agent)
        if any(map(fits, others)):
            raise NotHere(run)
