"""Makes a worker's calls to one MCP server: picks the connection, checks the lock file, and calls.

`Refused` and `Retry` promise that nothing happened, so only a failure before the call is sent may
become one of them. Once it has been sent, nothing that the server says or does proves that.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from latchwork.agents.call import Call
from latchwork.agents.errors import Refused, Retry
from latchwork.agents.hooks import user_code
from latchwork.agents.hooks.hook import Hook
from latchwork.mcp import results
from latchwork.mcp.connection import STARTUP_SECONDS, ConnectionFailed, McpConnection
from latchwork.mcp.endpoint import McpEndpoint, is_string_mapping
from latchwork.mcp.lock import Listing, Pins, ToolChange
from latchwork.mcp.pool import Pool
from latchwork.text import shorten

logger = logging.getLogger(__name__)

CHECK_REUSE_SECONDS = 30
"""How long a check against the lock file is reused when choosing which tools to offer a model.

An old check is safe there, since the model reads only pinned text, and each call checks again.
"""

_WHY: dict[ToolChange, str] = {
    "new": "is new since the lock",
    "changed": "has changed since the lock",
    "gone": "is no longer listed",
    "ambiguous": "is listed twice, in two ways",
}


@dataclass(frozen=True)
class LinkOptions:
    """What a `Link` needs to know about its server. `McpServer` describes the options."""

    name: str
    endpoint: McpEndpoint
    credentials: Hook | None
    pins: Pins
    wanted: Callable[[str], bool]
    """Says whether a tool passes the server's `only` and `exclude`."""
    retry_after: float
    shared: bool
    max_connections: int


@dataclass
class _LockCheck:
    """One comparison of a server's listing with the lock file, which may still be under way."""

    began: float
    changes: "asyncio.Future[dict[str, ToolChange]]"

    @property
    def is_stale(self) -> bool:
        return self.changes.done() and time.monotonic() - self.began >= CHECK_REUSE_SECONDS


class Link:
    """The connections to one server on one event loop, with the latest checks of its tools.

    Each connection and each check has an *owner*: a tenant, principal and user, or None if the
    server is shared.

    Args:
        options: What was declared about the server.
    """

    def __init__(self, options: LinkOptions) -> None:
        self._options = options
        self._pool = Pool(options.max_connections)
        self._checks: dict[Hashable, _LockCheck] = {}
        self._check_tasks: set[asyncio.Task[Any]] = set()
        self._reported: set[tuple[str, ToolChange]] = set()

    def report_changes(self) -> None:
        """Start a check in the background, which logs how the listing differs from the lock file.

        A server that needs a user's credentials is skipped.
        """
        if not self._options.credentials:
            # No run will use this connection unless it is shared, so it is closed afterwards.
            self._recent_check(Call(), keep=self._options.shared)

    def _recent_check(self, call: Call, *, keep: bool = True) -> _LockCheck:
        """Return the owner's latest check, or start one. All its tools and runs share it."""
        owner = self._owner(call)
        if owner not in self._checks or self._checks[owner].is_stale:
            self._checks = {key: each for key, each in self._checks.items() if not each.is_stale}
            task = asyncio.create_task(self._fetch_changes(call, keep=keep))
            self._check_tasks.add(task)
            task.add_done_callback(self._check_tasks.discard)
            self._checks[owner] = _LockCheck(time.monotonic(), task)
        return self._checks[owner]

    async def require_reviewed(self, tool: str, call: Call, timeout: float) -> None:
        """Check that a tool still matches its pin, before it is offered to a model.

        If the server does not answer in time, the tool is offered, and a call to it will wait.

        Args:
            tool: The server's name for the tool.
            call: Says who the run acts for.
            timeout: The most seconds to wait, counted from the start of the shared check.

        Raises:
            Refused: The tool differs from its pin.
        """
        check = self._recent_check(call)
        if not check.changes.done():
            await asyncio.wait([check.changes], timeout=check.began + timeout - time.monotonic())
        if check.changes.done():
            self._refuse_if_changed(tool, check.changes.result())

    async def call(self, tool: str, arguments: dict[str, Any], call: Call, timeout: float) -> Any:
        """Check a tool against its pin, call it, and return its result.

        Args:
            tool: The server's name for the tool.
            arguments: The call's arguments.
            call: Says who the run acts for, and gives the idempotency key.
            timeout: The most seconds to spend on reaching the server, before the call is sent.

        Raises:
            Refused: The tool differs from its pin, or the credentials are missing or not accepted.
            Retry: The server could not be reached, so the call was not sent.
            ConnectionFailed: The call may have been sent, and no result arrived.
            ErrorResult: The server says that the tool failed.
        """
        async with AsyncExitStack() as borrowed:
            connection, changes = await self._prepare(call, borrowed, timeout)
            self._refuse_if_changed(tool, changes)
            result = await connection.call(tool, arguments, call.key)
        return results.read(result, self._options.pins[tool], connection.endpoint.scrub)

    async def aclose(self) -> None:
        """Cancel the checks that are under way, and close all connections."""
        for task in self._check_tasks:
            task.cancel()
        await asyncio.gather(*self._check_tasks, return_exceptions=True)
        await self._pool.aclose()

    async def _fetch_changes(self, call: Call, *, keep: bool) -> dict[str, ToolChange]:
        with suppress(Refused, Retry):
            async with AsyncExitStack() as borrowed:
                connection, changes = await self._prepare(call, borrowed, STARTUP_SECONDS)
                if not keep:
                    self._pool.retire(connection)
                return changes
        # The server could not be asked. Its tools are offered, since each call checks again.
        return {}

    async def _prepare(
        self, call: Call, borrowed: AsyncExitStack, timeout: float
    ) -> tuple[McpConnection, dict[str, ToolChange]]:
        """Return a connection that has just answered, and how its tools differ from their pins.

        The connection goes back to the pool when `borrowed` is closed.
        """
        name = self._options.name
        try:
            async with asyncio.timeout(timeout):
                endpoint = await self._endpoint_for(call)
                connection, listing = await self._connect_and_list(
                    self._owner(call), endpoint, borrowed
                )
        except (ConnectionFailed, TimeoutError) as error:
            cause = shorten(str(error), 500) or f"no answer in {timeout:g} s"
            logger.warning("MCP server %r is unavailable: %s", name, cause)
            if isinstance(error, TimeoutError):
                raise self._unavailable(cause) from None
            if error.denied:
                raise Refused(f"MCP server {name!r} did not accept the credentials") from None
            # The model reads the text of a `Retry`, and the cause can quote a URL or a key.
            raise self._unavailable("the worker's log says why") from None
        return connection, self._compare(call, listing, connection.endpoint)

    def _unavailable(self, why: str) -> Retry:
        options = self._options
        return Retry(
            f"MCP server {options.name!r} is unavailable: {why}", after=options.retry_after
        )

    async def _connect_and_list(
        self, owner: Hashable, endpoint: McpEndpoint, borrowed: AsyncExitStack
    ) -> tuple[McpConnection, Listing]:
        connection = await borrowed.enter_async_context(self._pool.lend(owner, endpoint))
        # The server of an existing connection may have died or restarted, so that gets a second
        # try.
        if not connection.is_starting:
            try:
                return connection, await connection.listing()
            except ConnectionFailed:
                self._pool.retire(connection)
                await borrowed.aclose()  # Its replacement may need its place in the pool.
                connection = await borrowed.enter_async_context(self._pool.lend(owner, endpoint))
            except asyncio.CancelledError:
                self._pool.retire(connection)
                raise
        return connection, await connection.listing()

    async def _endpoint_for(self, call: Call) -> McpEndpoint:
        name, endpoint, hook = self._options.name, self._options.endpoint, self._options.credentials
        if hook is None:
            return endpoint
        values = {"call": call, **vars(call)}
        try:
            # The function is called directly, because calling the `Hook` would store the
            # credentials in the run's record.
            given = await user_code.run(
                partial(hook.function, **{each: values[each] for each in hook.takes})
            )
        except (Refused, Retry) as answer:
            raise answer from None
        except Exception as error:  # Its message may quote a secret that is not known here.
            failure = self._unavailable(f"its credentials hook raised {type(error).__name__}")
            logger.warning("%s", failure)
            raise failure from None
        if not given:
            raise Refused(f"This user has no credentials for MCP server {name!r}")
        if not is_string_mapping(given):
            raise Refused(f"The credentials hook of {name!r} must return a dict of strings")
        return endpoint.as_user(given)

    def _compare(
        self, call: Call, listing: Listing, endpoint: McpEndpoint
    ) -> dict[str, ToolChange]:
        """Return how a listing differs from the pins. Log what is new, and keep it as a check."""
        found = listing.changes_from(self._options.pins)
        changes = {tool: change for tool, change in found.items() if self._options.wanted(tool)}
        for tool, change in sorted(changes.items() - self._reported):
            logger.warning(
                "Tool %r of MCP server %r %s, and is withheld. Run `latchwork mcp lock APP`.",
                *(shorten(endpoint.scrub(tool), 200), self._options.name, _WHY[change]),
            )
        self._reported |= changes.items()
        known = asyncio.get_running_loop().create_future()
        known.set_result(changes)
        self._checks[self._owner(call)] = _LockCheck(time.monotonic(), known)
        return changes

    def _refuse_if_changed(self, tool: str, changes: Mapping[str, ToolChange]) -> None:
        if change := changes.get(tool):
            name, why = self._options.name, _WHY[change]
            raise Refused(f"on MCP server {name!r} it {why}, and is withheld for review")

    def _owner(self, call: Call) -> Hashable:
        return None if self._options.shared else (call.tenant, call.principal, call.user)
