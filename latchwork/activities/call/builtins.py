"""The bodies of the built-in tools, which `agents/tools/builtins.py` declares.

Each body runs inside the transaction that starts its call, so a crash cannot leave one in doubt.
"""

import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from itertools import islice

from latchwork import feedback
from latchwork.activities.call.proposals import CallRefused, refused_by_tool
from latchwork.activities.context.shortlist import rankable_tools, tool_index
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun
from latchwork.agents.errors import Refused
from latchwork.machine.call import CallStatus
from latchwork.machine.stops import StopReason
from latchwork.machine.waits import Wait
from latchwork.store.guards import call_history
from latchwork.store.rows import CallRow
from latchwork.store.runs import steering
from latchwork.store.transaction import Result, RunTransaction
from latchwork.text import shorten

PAGE_CHARACTERS = 8000
"""How much of a stored result `read_result` returns at once."""
MAX_MATCHES, MATCH_MARGIN = 10, 150
"""How many matches a search of a stored result returns, and the characters around each."""
MAX_TOOLS_FOUND, MAX_SHORTLIST = 5, 60
"""How many tools `find_tools` returns at once, and how long it lets the shortlist grow."""


class BuiltinBodies:
    """The built-in tools, as one method each, for one call.

    A method has its tool's name and parameters. It returns the result, or None if the call now
    waits. Like any tool, it may raise `Refused`.

    Args:
        tx: The run's transaction, under its row lock.
        loaded_run: The run, with this worker's code for it.
        grant: What the run may do at this moment.
        call: The call, which has passed the guards.
    """

    def __init__(
        self, tx: RunTransaction, loaded_run: LoadedRun, grant: Grant, call: CallRow
    ) -> None:
        self._tx, self._loaded_run, self._grant, self._call = tx, loaded_run, grant, call

    async def run(self, values: dict[str, object]) -> None:
        """Carry out the call, and settle it unless it now waits.

        Args:
            values: The call's validated arguments.

        Raises:
            CallRefused: The tool refuses the call.
        """
        body: Callable[..., Awaitable[Result | None]] = getattr(self, self._call.tool)
        try:
            result = await body(**values)
        except Refused as refusal:
            raise refused_by_tool(self._call, refusal) from None
        if result:
            await self._tx.settle(self._call, CallStatus.SUCCEEDED, result)

    async def give_up(self, reason: str) -> Result:
        """End the run without an answer, unless the turn has other calls.

        Args:
            reason: The model's explanation, which becomes the run's stop detail.
        """
        if any(call.tool != "give_up" for call in await self._tx.calls(self._call.turn)):
            why = "it must be the only call in its turn, so read the other results first"
            raise CallRefused("menu", feedback.not_offered("give_up", why))
        await steering.request_stop(self._tx, StopReason.GAVE_UP, reason or "No reason was given.")
        return Result("The run ends here.")

    async def ask_user(self, question: str) -> None:
        """Make the call wait for the user, whose answer will be its result.

        Args:
            question: What the model asks.
        """
        run, until = self._loaded_run, None
        if "expires" in (tool := run.agent.toolbox["ask_user"]).options:
            until = self._tx.now + timedelta(seconds=min(tool.expires, run.pinned.lifetime))
        self._call.begin_wait(Wait.QUESTION, "An answer from the user", until)
        self._tx.step("question", "ask_user", question, status="pending", call=self._call)

    async def discard_result(self, tool: str) -> Result:
        """Hide a read's latest result from the model's later requests.

        Args:
            tool: The name of the tool whose result is hidden.
        """
        # Only earlier turns count, since this turn may have fetched the result's replacement.
        run, turn_began = self._tx.run, self._call.message - self._call.position
        number = await call_history.latest_read(self._tx.connection, run, tool, turn_began)
        if number is None:
            raise Refused(
                f"Your context holds no result of {shorten(tool, 80)!r} that can be discarded. "
                "Only the result of a tool that reads can"
            )
        run.discarded = [*run.discarded, number]
        return Result(f"The latest result of {tool} was removed from your context.")

    async def find_tools(self, need: str) -> Result:
        """Search the agent's tools, and add the best matches to the run's shortlist.

        Args:
            need: The model's description of what it wants to do.
        """
        run, tools = self._tx.run, self._loaded_run.pinned.tools
        allowed = rankable_tools(self._loaded_run, self._grant)
        index = await tool_index(self._loaded_run)
        found = [name for name in index.rank(need) if name in allowed][:MAX_TOOLS_FOUND]
        listed = [name for name in run.shortlist or () if name not in found]
        run.shortlist = [*listed, *found][-MAX_SHORTLIST:]
        lines = (f"{name}: {shorten(tools[name].description, 200)}" for name in found)
        return Result("\n".join(lines), note="These tools are on the menu from your next turn.")

    async def read_result(self, handle: str, offset: int, search: str) -> Result:
        """Return a page of a long stored result, or the matches of a search in it.

        Args:
            handle: The name that `results.handle_of` gave the result.
            offset: The character at which the page or the search starts.
            search: The text to look for, in any case. If it is empty, a page is returned.
        """
        tx, named = self._tx, re.fullmatch(r"result-([0-9]{1,9})", handle)
        whole = named and await call_history.whole_result(tx.connection, tx.run.id, int(named[1]))
        if not whole:
            raise Refused(f"No stored result has the handle {shorten(handle, 80)!r}")
        offset = min(offset, len(whole))
        if not search:
            end = min(offset + PAGE_CHARACTERS, len(whole))
            return Result(whole[offset:end], f"Characters {offset:,} to {end:,} of {len(whole):,}.")
        pattern = re.compile(re.escape(search[: PAGE_CHARACTERS // MAX_MATCHES]), re.IGNORECASE)
        lines = [
            f"at {m.start()}: {whole[max(0, m.start() - MATCH_MARGIN) : m.end() + MATCH_MARGIN]}"
            for m in islice(pattern.finditer(whole, offset), MAX_MATCHES)
        ]
        more = " Search from a later offset for more." if len(lines) == MAX_MATCHES else ""
        return Result("\n".join(lines), f"{len(lines)} matches.{more}")
