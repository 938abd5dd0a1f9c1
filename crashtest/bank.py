"""The sender of callbacks, which reports each effect of a tool that returns `Pending`.

Like a real webhook, it says everything more than once: twice with one idempotency key and once with
another, all at the same moment and spread over both APIs. It never sends again what was accepted,
since that would hide a callback that Latchwork had lost.
"""

import asyncio
from contextlib import suppress

from crashtest.api_client import BANK, ApiClient
from crashtest.evidence import Request, ToolExecution
from crashtest.external_system import receipt_for
from crashtest.jobs import PlannedCall
from crashtest.kinds import KINDS, callback_name
from crashtest.waiting import until
from latchwork.names import qualified


class Bank:
    """Sends the callbacks in the background, each when its call's plan says."""

    def __init__(self, api_client: ApiClient, tasks: asyncio.TaskGroup) -> None:
        """Make a bank that owes no callback yet.

        Args:
            api_client: Sends and records the requests.
            tasks: The task group in which they are sent.
        """
        self._api_client, self._tasks = api_client, tasks
        self._released = asyncio.Event()
        self._sending: list[asyncio.Task[None]] = []

    def call_back(self, execution: ToolExecution, plan: PlannedCall) -> None:
        """Arrange the callback for an effect, if its tool waits for one.

        Args:
            execution: The execution, which has just taken effect.
            plan: Says how long the callback takes to come.
        """
        if KINDS[execution.tool].calls_back:
            sending = self._send(execution, plan.waits, self._released)
            self._sending.append(self._tasks.create_task(sending))

    def release(self) -> None:
        """Send now every callback that is being delayed."""
        self._released.set()
        self._released = asyncio.Event()

    async def until_all_sent(self) -> None:
        """Wait until an API has answered every callback that is owed."""
        await until("every callback was sent", lambda: all(it.done() for it in self._sending))

    async def _send(self, execution: ToolExecution, delay: float, released: asyncio.Event) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(released.wait(), delay)
        name, sender = callback_name(execution.arguments["ref"]), qualified(BANK, execution.tenant)
        body = {"name": name, "data": receipt_for(execution.ref)}
        copies = [
            Request(execution.job, "callback", execution.run, sender, body, key)
            for key in (name, name, f"{name} again")
        ]
        await asyncio.gather(*map(self._api_client.post, copies))
