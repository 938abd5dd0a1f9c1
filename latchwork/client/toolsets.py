"""The client's methods for toolsets and their calls. A new one also needs a line in `sync.py`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from latchwork.client.connection import POLL_SECONDS, ApiConnection, given, path_of
from latchwork.client.errors import ApiError, is_temporary
from latchwork.text import jsonable
from latchwork.views import Page, ToolsetCall, ToolsetInfo, ToolsetTool

Until = Literal["waiting", "settled"]


class ToolsetMethods(ApiConnection):
    """The part of `Client` with which an agent that runs elsewhere calls a toolset."""

    async def toolsets(self) -> list[ToolsetInfo]:
        """Return the published toolsets, each with the tools that the caller may use."""
        return await self._list(Page[ToolsetInfo], "/v1/toolsets")

    async def toolset_tools(self, toolset: str) -> list[ToolsetTool]:
        """Return those of a toolset's tools that the caller may use, with their schemas.

        Args:
            toolset: The toolset's name.
        """
        return await self._list(Page[ToolsetTool], path_of("toolsets", toolset, "tools"))

    async def call(
        self,
        toolset: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        thread: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        untrusted: bool | None = None,
        context: str | None = None,
        from_mcp: bool | None = None,
        idempotency_key: str | None = None,
        wait: float = POLL_SECONDS,
    ) -> ToolsetCall:
        """Propose a call of a toolset's tool, and return it once it has settled or is `waiting`.

        A call that a gate refuses or a person rejects raises nothing. Its `status` says what became
        of it, and its `message` what to tell the model.

        Args:
            toolset: The toolset's name.
            tool: The tool's name.
            arguments: The tool's arguments.
            user: The end user on whose behalf it is made, whom tools see as `call.user`.
            thread: A name of your choice for the conversation. Its calls share rejections, `after`
                and the untrusted mark. Without one, the user's calls share these for 24 hours.
            metadata: Values of your own, for hooks.
            untrusted: Whether your model has read a stranger's text, so that the thread's mutations
                need a person.
            context: Why the call is made. An approver is shown this as your unverified words.
            from_mcp: Whether you pass on the call of an MCP client, to which special rules apply.
            idempotency_key: Any text. A repeat with the same key and arguments returns the first
                call as it is now, instead of making another.
            wait: The most seconds to wait, after which the call is returned as `running`. The API
                waits for 300 at most.

        Raises:
            ApiError: With status 404 if there is no such toolset, or 422 if the key was used with
                other arguments.
        """
        body = given(tool=tool, arguments=arguments, user=user, thread=thread, metadata=metadata)
        body |= given(untrusted=untrusted, context=context, from_mcp=from_mcp)
        path, options = path_of("toolsets", toolset, "calls"), _waiting(wait)
        return await self._request(
            ToolsetCall, "POST", path, json=jsonable(body), key=idempotency_key, **options
        )

    async def get_call(
        self, call: str, *, wait: float = 0, until: Until = "waiting"
    ) -> ToolsetCall:
        """Return a call of a toolset as it is now.

        Args:
            call: The call's id.
            wait: First wait up to this many seconds, or 300 at most, for it to settle.
            until: With `"waiting"`, the wait also ends when the call is `waiting`, as for a person.
                With `"settled"`, it goes on.
        """
        path = path_of("calls", call)
        return await self._request(ToolsetCall, "GET", path, **_waiting(wait, until=until))

    async def wait_call(
        self, call: str, *, until: Until = "waiting", patience: float = 0
    ) -> ToolsetCall:
        """Return a call of a toolset once it has settled or is `waiting`. There is no time limit.

        Args:
            call: The call's id.
            until: With `"settled"`, go on waiting while the call is `waiting`, as for a person.
            patience: How many seconds to go on reconnecting before raising `ApiError`.
        """
        lost_at = None
        while True:
            try:
                found = await self.get_call(call, wait=POLL_SECONDS, until=until)
            except ApiError as error:
                lost_at = lost_at or time.monotonic()
                if not is_temporary(error) or time.monotonic() - lost_at >= patience:
                    raise
                await asyncio.sleep(1)
                continue
            lost_at = None
            if found.settled or found.status == until:
                return found
            if found.status == "running" and found.reason:
                logging.getLogger(__name__).warning("Still waiting for %s. %s", call, found.reason)

    def calls(
        self, *, toolset: str | None = None, thread: str | None = None, user: str | None = None
    ) -> AsyncIterator[ToolsetCall]:
        """Yield the calls of toolsets that the caller may see, newest first.

        Args:
            toolset: Only this toolset's calls.
            thread: Only calls on this thread.
            user: Only calls for this user.
        """
        filters = {"toolset": toolset, "thread": thread, "user": user}
        return self._pages(Page[ToolsetCall], "/v1/calls", **filters)

    async def cancel_call(self, call: str) -> ToolsetCall:
        """Cancel a call of a toolset. A mutation that has started is left to finish.

        Args:
            call: The call's id.

        Raises:
            ApiError: With status 409 if it has already settled in another way.
        """
        return await self._post(ToolsetCall, path_of("calls", call, "cancel"))


def _waiting(seconds: float, **query: str) -> dict[str, Any]:
    """Return the options of a request whose answer the API may hold back for so long."""
    return {"params": {"wait": seconds, **query}, "timeout": max(seconds, POLL_SECONDS) + 10}
