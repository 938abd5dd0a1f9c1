"""The activity that checks an approver's edit, before anything about the edit is recorded.

The API has none of the application's code, so it asks a worker to put the edited arguments through
the tool's validators and its precondition. This changes neither the call nor its approval, so a
refused edit or a crash leaves the request waiting as it was, and a replay has nothing to repeat.
An edit that passes is recorded as a decision, and then goes through all the guards like any call.

A callback's data is checked in the same way, by the validators of the tool's return type.
"""

import asyncio
from contextlib import suppress
from typing import Any

from latchwork import feedback
from latchwork.activities import guards
from latchwork.activities.call import pending
from latchwork.activities.call.proposals import CallRefused, check_failed, rebind, refused_by_tool
from latchwork.activities.guards.candidate import Candidate
from latchwork.activities.guards.tool_rules import assess
from latchwork.activities.runtime.attempt import Attempt, Stopped
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun, load_run, require_current
from latchwork.agents.errors import Refused
from latchwork.agents.hooks.recorder import Recording
from latchwork.agents.values.parameters import InvalidValue
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.unit import select
from latchwork.store.rows import CallRow, EditRow
from latchwork.store.runs import approvals
from latchwork.store.runs.approvals import CheckEdit
from latchwork.store.transaction import run_transaction

PRECONDITION_SECONDS = 10
"""The approver is waiting, so a slower precondition is skipped. It still runs before the call."""


async def check_edit(attempt: Attempt, command: CheckEdit) -> None:
    """Write on an edit's row what is wrong with it, if anything is.

    Args:
        attempt: The activity's attempt, whose workflow is not the run's own.
        command: Names the edit. If its row is gone, the API has stopped waiting.
    """
    with tenancy.everywhere():
        edits = await select(attempt.pool, EditRow, "id = $1", command.edit)
    for edit in edits:
        attempt.run_id = edit.run
        tenancy.enter(await attempt.runtime.tenant_of(edit.run))
        # What the hooks answer here must not reach a replay, so this recording is never stored.
        Recording()
        loaded_run = await load_run(attempt, (edit.turn, edit.position))
        call = loaded_run.call  # No transaction tracks this row, so changing it stores nothing.
        assert call, "An approval always has a call."
        await require_current(loaded_run)
        try:
            if not command.is_result:
                await _require_acceptable(loaded_run, call, edit.arguments)
            elif tool := loaded_run.agent.toolbox.get(call.tool):
                pending.parse_data(tool, edit.arguments["data"])
        except CallRefused as refusal:
            fault = feedback.cause_in(refusal.result.text)
        except InvalidValue as error:
            fault = str(error)
        else:
            return
        async with run_transaction(attempt.runtime.database, edit.run) as tx:
            for row in await tx.load(EditRow, "id = $1", edit.id):
                row.fault = fault


async def _require_acceptable(
    loaded_run: LoadedRun, call: CallRow, arguments: dict[str, Any]
) -> None:
    """Raise `CallRefused` if a check that depends on the arguments would refuse the call."""
    pool, run = loaded_run.attempt.pool, loaded_run.run
    approvals.replace_arguments(call, arguments)
    try:
        proposal = await rebind(pool, loaded_run, call)
    except Stopped as stop:
        raise CallRefused("tool_changed", stop.detail) from None
    grant = Grant(loaded_run.principal or Principal(run.principal, ()), None)
    verdict = None
    with suppress(TimeoutError):
        verdict = await asyncio.wait_for(assess(proposal), PRECONDITION_SECONDS)
    if isinstance(verdict, Refused):
        raise refused_by_tool(call, verdict)
    if isinstance(verdict, Exception):
        raise check_failed(call, verdict)
    async with run_transaction(loaded_run.attempt.runtime.database, run.id) as tx:
        candidate = Candidate(tx, loaded_run, grant, call, proposal, is_starting=False)
        for guard in guards.EDIT_GUARDS:
            await guard(candidate)
