"""Decides the two turns of a toolset's run, which exists to make one call.

The first turn proposes the call that the run's input describes. The second comes once that call has
its result, and ends the run. The run succeeds whatever became of the call, as an agent's would go
on: a refusal or a rejection is an answer for the caller, and no incident for an operator.
"""

import json

from latchwork.activities.context import exchange
from latchwork.activities.context.menu import menu_of, permitted
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.activities.turn import moves
from latchwork.machine.events import Decided
from latchwork.transcript import ToolCall


async def decide(loaded_run: LoadedRun, grant: Grant) -> Decided:
    """Propose the caller's call, or end the run if that has been done.

    Args:
        loaded_run: A toolset's run.
        grant: What it may do at this moment.
    """
    run = loaded_run.run
    if run.turn == 0:
        # The guards apply this one tool's `after` and `when`, so no other tool's need be asked.
        menu = menu_of(loaded_run, *permitted(loaded_run, grant))
        call = ToolCall(run.input["tool"], json.dumps(run.input["arguments"]))
        return await moves.apply_code_move(loaded_run, menu, moves.Move.calling(call), "caller")
    async with exchange.claim_turn(loaded_run) as tx:
        [made] = await tx.calls(run.turn)
        tx.run.output = {"status": made.status.value}
        tx.end()
    return Decided(ending=tx.run.status)
