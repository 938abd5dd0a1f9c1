"""Following a run: printing its steps, and the model's text, as they happen."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import NoReturn, Self

from rich.console import Console
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from latchwork.cli.render.steps import TEXT_COLUMN, print_step
from latchwork.cli.stopping import first_of
from latchwork.cli.terminal import err, plain, warn
from latchwork.client import ApiError, Client
from latchwork.events import EndEvent, PauseEvent, StepEvent, TextEvent
from latchwork.machine.run import RunStatus
from latchwork.steps import Step
from latchwork.views import Approval, Run

DecideApproval = Callable[[Client, Approval], Awaitable[bool]]
"""Decides an approval and returns True, or returns False to leave it. `prompts.ask` is one."""

_KEPT_CHARACTERS = 8000
_RECONNECT_SECONDS = 10  # This is long enough for the API to restart.
_SERVICE_CHECK_SECONDS = 3


class Draft:
    """Shows a model's reply while it is being written, and erases it when its step arrives.

    Only a terminal can erase text, so nothing is shown when the output is a pipe.

    Args:
        console: Where to show the text.
    """

    def __init__(self, console: Console = err) -> None:
        self._console = console
        self._text = ""
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.wipe()

    def add(self, text: str) -> None:
        """Show more of the reply.

        Args:
            text: The text that has just arrived.
        """
        console = self._console
        if not console.is_interactive:
            return
        self._text = (self._text + text)[-_KEPT_CHARACTERS:]
        if self._live is None:
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        # Lines that scroll off the screen cannot be erased, so show only as many as fit.
        width, height = max(console.width - TEXT_COLUMN, 10), max(console.height - 2, 1)
        lines = plain(self._text.replace("\r\n", "\n")).wrap(console, width, overflow="fold")
        shown = Padding(Text("\n").join(lines[-height:]), (0, 0, 0, TEXT_COLUMN), expand=False)
        self._live.update(shown, refresh=True)

    def wipe(self) -> None:
        """Erase what is shown, and start again with an empty reply."""
        if self._live:
            self._live.stop()
        self._text, self._live = "", None


async def pending_approvals(client: Client, run: Run) -> list[Approval]:
    """Return a run's pending approvals in the order in which their calls would start.

    Args:
        client: The API's client.
        run: The run.
    """
    pending = await client.approvals(run=run.id)
    return sorted(pending, key=lambda approval: [int(part) for part in approval.call.split(".")])


class Follower:
    """Prints a run's steps as they happen.

    It remembers the last step that it printed, so it can go on after a pause without repeating any.

    Args:
        client: The API's client.
        run: The run's id.
        after: Skip the steps up to this number.
        show: Prints one step.
    """

    def __init__(
        self,
        client: Client,
        run: str,
        *,
        after: int = 0,
        show: Callable[[Step], None] = print_step,
    ) -> None:
        self._client = client
        self._run = run
        self._shown = after
        self._show = show

    async def until_at_rest(self) -> Run:
        """Print steps until the run has ended, has halted or waits for a person, and return it."""
        while True:
            status = await first_of(self._show_until_rest(), self._warn_while_unserved())
            if (run := await self._client.get(self._run)).status is status:
                return run

    async def through_approvals(self, decide: DecideApproval) -> Run:
        """Follow the run, and have each of its approvals decided as it comes up.

        Args:
            decide: Is called once for each pending approval.

        Returns:
            The run, once it is at rest with no approval that `decide` has not seen.
        """
        left: set[str] = set()
        while (run := await self.until_at_rest()).status is RunStatus.WAITING:
            pending = await pending_approvals(self._client, run)
            if approval := next((each for each in pending if each.id not in left), None):
                if not await decide(self._client, approval):
                    left.add(approval.id)
            elif (await self._client.get(run.id)).status is RunStatus.WAITING:
                break
        return run

    async def _warn_while_unserved(self) -> NoReturn:
        """Warn when no worker serves the run or has room for it, which no event would show."""
        known, has_told_of_queue = None, False
        while True:
            await asyncio.sleep(_SERVICE_CHECK_SECONDS)
            with suppress(ApiError):
                run = await self._client.get(self._run)
                if (why := run.unserved) and why != known:
                    warn(f"{why} The run goes on once it is served.")
                elif run.queued_since and not (why or known or has_told_of_queue):
                    warn("The run is queued. It goes on once a worker has room for it.")
                    has_told_of_queue = True
                known = why

    async def _show_until_rest(self) -> RunStatus | None:
        events = self._client.stream(self._run, after=self._shown, patience=_RECONNECT_SECONDS)
        with Draft() as draft:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, PauseEvent | EndEvent):
                        return event.status
                    if isinstance(event, TextEvent):
                        draft.add(event.text)
                        continue
                    draft.wipe()
                    if isinstance(event, StepEvent):
                        self._show(event)
                        self._shown = event.number
        return None
