"""Settles a call whose body returned `Pending`, once its wait is over.

Whatever ends the wait makes the call `started` again, and adds a step whose status says what it
was. The call's body does not run again.

| status | a read | a mutation |
|---|---|---|
| `data` | succeeds | succeeds |
| `error` | fails | fails, but is in doubt after a second error with that name |
| `timeout` | fails | asks its `reconcile` hook |
| `abort` | fails | asks its `abort` hook |
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from latchwork import feedback
from latchwork.activities.call import proposals, waiting
from latchwork.activities.call.execution import Execution
from latchwork.activities.call.proposals import CallRefused, moved
from latchwork.activities.runtime.attempt import format_traceback
from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.agents.errors import Refused
from latchwork.agents.tools.pending import Pending
from latchwork.agents.tools.proposal import Proposal
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.parameters import InvalidValue
from latchwork.machine.call import CallStatus
from latchwork.machine.events import CallMoved
from latchwork.store.rows import CallRow, StepRow
from latchwork.store.runs import callbacks
from latchwork.store.transaction import Result
from latchwork.text import as_text


async def conclude(loaded_run: LoadedRun, call: CallRow) -> CallMoved:
    """Act on whatever has ended a call's wait for its callback.

    Args:
        loaded_run: The call's run.
        call: The call, as it was read without the run's lock.
    """
    async with loaded_run.attempt.transaction() as tx:
        call = await tx.call(call.turn, call.position)
        if call.status is not CallStatus.STARTED:
            return moved(call)
        loaded_run.attempt.claim(call)
        call.end_wait()
        await tx.update_clock(call)
        steps, proposal = await callbacks.steps_of(tx.connection, call), None
        with suppress(CallRefused):  # A deploy has changed the tool, so its hooks cannot be asked.
            proposal = await proposals.rebind(tx.connection, loaded_run, call)
    return await _EndOfWait(loaded_run, call, None, steps=steps).settle(proposal)


def parse_data(tool: AnyTool, data: Any) -> Any:
    """Return a callback's data as a value of a tool's return type.

    Args:
        tool: The tool.
        data: JSON data.

    Raises:
        InvalidValue: The type refuses the data, or one of its validators raised any other error.
    """
    try:
        return tool.result.parse(data)
    except InvalidValue:
        raise
    except Exception as error:
        raise InvalidValue([((), feedback.describe(error))]) from None


@dataclass
class _EndOfWait(Execution):
    """The storing of a pending call's outcome.

    Attributes:
        steps: The call's steps of the kind `callback`. The last says what ended the wait.
    """

    steps: list[StepRow] = field(default_factory=list)

    async def settle(self, proposal: Proposal | None) -> CallMoved:
        step, name = self.steps[-1], self.call.tool
        if step.status == "data":
            return await self._take_data(step.detail.get("data"))
        if step.status == "error" and self.mutates and step.detail.get("repeated"):
            return await self._unknown("a second error came, which may be about an earlier call")
        if step.status == "error":
            self.quoted = (step.text or "").rstrip(".")
            text = feedback.reported_failure(name, self.quoted)
            return await self._settle_without_result(CallStatus.FAILED, text)
        if step.status == "timeout":
            return await self._ask(proposal, "reconcile", "no callback came in time")
        return await self._ask(proposal, "abort", "the run was stopped while it was pending")

    async def _take_data(self, data: Any) -> CallMoved:
        """Make a callback's data the result, or go on waiting if the tool's own type refuses it."""
        if (tool := self.loaded_run.agent.toolbox.get(self.call.tool)) is None:
            result = Result(as_text(data), form="text" if isinstance(data, str) else "json")
            return await self._write(lambda tx, row: tx.settle(row, CallStatus.SUCCEEDED, result))
        try:
            value = parse_data(tool, data)
        except InvalidValue as fault:  # The callback was kept, or no worker was there to check it.
            return await self._wait_again(tool, str(fault))
        return await self._succeeded(tool, value)

    async def _wait_again(self, tool: AnyTool, fault: str) -> CallMoved:
        began = next(step for step in reversed(self.steps) if step.status == "waiting")
        until = datetime.fromisoformat(began.detail["until"])
        pending = Pending(self.call.callback or "")
        return await self._write(
            lambda tx, row: waiting.for_callback(tx, row, tool, pending, until, fault=fault)
        )

    async def _ask(self, proposal: Proposal | None, hook: str, cause: str) -> CallMoved:
        """Settle a call that has had no callback, on what one of its hooks says."""
        if not self.mutates:
            return await self.give_up(None, cause)
        if proposal is None or hook not in proposal.tool.hooks:
            return await self._unknown(cause)
        tool = proposal.tool
        try:
            found = await asyncio.wait_for(tool.hooks[hook](proposal.offered()), tool.timeout)
            if found is not None and not isinstance(found, Pending):
                tool.result.check(found)
        except Refused:
            text = feedback.did_not_happen(tool.name, "the outside system")
            return await self._settle_without_result(CallStatus.FAILED, text, reconciled=True)
        except Exception as error:
            return await self._unknown(cause, reconcile_traceback=format_traceback(error))
        if found is None or found is False:
            return await self._unknown(cause)
        return await self._succeeded(tool, found, reconciled=True)

    async def _unknown(self, cause: str, **detail: Any) -> CallMoved:
        text = feedback.outcome_unknown(self.call.tool, cause)
        return await self._settle_without_result(CallStatus.UNKNOWN, text, **detail)
