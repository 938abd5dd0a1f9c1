"""A toolset's call under test, which `Harness.call` returns."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PrivateAttr

from latchwork.client import Client
from latchwork.views import Approval, Run, ToolsetCall


class TrialCall(ToolsetCall):
    """A toolset's call under test, with the fields of a call and methods that act on it.

    Each action returns once the call has settled or is `waiting` again, and updates these fields.
    Approvals are decided by the harness's admin, and the other actions are taken by the client that
    made the call.
    """

    _admin: Client = PrivateAttr()
    _client: Client = PrivateAttr()

    async def wait(self) -> Self:
        """Wait until the call has settled or is `waiting`."""
        vars(self).update(await self._client.wait_call(self.id))
        return self

    async def approvals(self, status: str | None = "pending") -> list[Approval]:
        """Return the call's approvals, oldest first, with those of any sub-agent that it runs.

        Args:
            status: Only approvals with this status, or None for all.
        """
        return await self._admin.approvals(status=status, run=self.run)

    async def approve(self, arguments: Mapping[str, Any] | None = None) -> Self:
        """Approve the pending approval.

        Args:
            arguments: Edited arguments, which replace all of the call's.

        Raises:
            AssertionError: No approval is pending.
        """
        await self._admin.approve(await self._pending(), arguments=arguments)
        return await self.wait()

    async def reject(self, reason: str | None = None) -> Self:
        """Reject the pending approval.

        Args:
            reason: What the caller is told.

        Raises:
            AssertionError: No approval is pending.
        """
        await self._admin.reject(await self._pending(), reason)
        return await self.wait()

    async def cancel(self) -> Self:
        """Cancel the call."""
        await self._client.cancel_call(self.id)
        return await self.wait()

    async def undo(self) -> Run:
        """Reverse the call's write, and return the run that did so once it has stopped running."""
        return await self._client.wait((await self._client.undo(self.run)).id)

    async def _pending(self) -> str:
        if not (pending := await self.approvals()):
            raise AssertionError(f"The call is {self.status}, with no approval pending.")
        return pending[0].id
