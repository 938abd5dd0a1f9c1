"""Running agents on the real stack, through the REST API."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import httpx2
from pydantic import PrivateAttr

from latchwork.agents.agent import Agent
from latchwork.api import create_app
from latchwork.api.backend import Backend, Connections
from latchwork.client import Client
from latchwork.names import DEFAULT_TENANT
from latchwork.settings import Settings
from latchwork.steps import Step
from latchwork.store.auth import keys
from latchwork.store.db import tenancy
from latchwork.store.db.database import scratch_database
from latchwork.store.rows import new_id
from latchwork.testing.replaying import anonymous_json
from latchwork.views import Approval, Run
from latchwork.worker import Worker


class Harness:
    """An API and a worker for tests, with a database and a task queue of their own.

    Get one from the pytest fixture `latchwork`, or from `Harness.open`.

    Args:
        settings: Kept as `settings`. A change applies to the runs and workers that start after it.
        exits: The stack that closes the harness's clients.

    Example:
        ```python
        from latchwork import Agent, Scripted, tool, use

        @tool.irreversible(summary="Refund ${amount}")
        def refund(amount: int) -> str:
            "Refund an amount."
            return f"Refunded ${amount}."

        async def test_an_approved_refund_is_paid(latchwork):
            model = Scripted([use("refund", amount=420), "Done."])
            run = await latchwork.run(Agent("desk", model, tools=[refund]), "Refund me.")
            assert [approval.summary for approval in await run.approvals()] == ["Refund $420"]

            await run.approve()

            assert (run.status, await run.results()) == ("succeeded", ["Refunded $420."])
        ```
    """

    client: Client
    """A client of the admin `tester`. Its `stream` yields nothing until the run has ended."""

    def __init__(self, settings: Settings, exits: AsyncExitStack) -> None:
        self.settings = settings
        self.app = create_app(settings)
        self._exits = exits
        self._worker = AsyncExitStack()
        self._agents: tuple[Agent, ...] = ()

    @classmethod
    @asynccontextmanager
    async def open(cls, database_url: str, temporal_address: str) -> AsyncIterator[Self]:
        """Open a harness in a new database, which is dropped when the `async with` block ends.

        Args:
            database_url: The URL of any database on the Postgres server to use.
            temporal_address: The address of a Temporal server.
        """
        async with (
            scratch_database(database_url) as url,
            cls.within(url, temporal_address) as harness,
        ):
            yield harness

    @classmethod
    @asynccontextmanager
    async def within(cls, database_url: str, temporal_address: str) -> AsyncIterator[Self]:
        """Open a harness in an existing database, for as long as the `async with` block lasts.

        Args:
            database_url: The URL of the database, which must be empty.
            temporal_address: The address of a Temporal server.
        """
        async with AsyncExitStack() as exits:
            settings = Settings(
                database_url=database_url,
                temporal_address=temporal_address,
                task_queue=new_id("test"),
                migrate=True,
                drain_seconds=0,
                requests_per_second=0,  # A rate limit would use up an eval's timeouts.
                webhooks=False,
            )
            harness = cls(settings, exits)
            await exits.enter_async_context(harness.app.router.lifespan_context(harness.app))
            harness.client = await harness.client_for("tester", "admin")
            exits.push_async_callback(harness.stop)
            yield harness

    async def client_for(
        self, name: str, *permissions: str, tenant: str = DEFAULT_TENANT
    ) -> Client:
        """Create a principal with a new key, and return a client that acts as it.

        Args:
            name: The principal's name.
            *permissions: Its permissions, such as `"run"` or `"approve"`.
            tenant: Its home tenant, which is created if it does not exist yet.
        """
        if tenant != DEFAULT_TENANT and tenant not in [
            it.name for it in await self.client.tenants()
        ]:
            await self.client.create_tenant(tenant)
        with tenancy.within(tenant):
            key = await keys.create((await self.backend()).pool, name, permissions)
        transport = httpx2.ASGITransport(self.app)
        client = Client("http://latchwork.test", key, transport=transport)
        return await self._exits.enter_async_context(client)

    async def revoke(self, name: str) -> None:
        """Revoke a principal's key.

        Args:
            name: The principal's name.
        """
        await keys.revoke((await self.backend()).pool, name)

    async def serve(self, *agents: Agent) -> None:
        """Replace the worker with a new one, as a deploy would.

        Args:
            *agents: The agents for the new worker to serve.
        """
        await self.stop()
        await self._worker.enter_async_context(Worker(agents, self.settings, development=True))
        self._agents = agents

    async def stop(self) -> None:
        """Stop the worker, if one is running."""
        self._agents = ()
        await self._worker.aclose()

    async def start(
        self, agent: Agent, input: Any, *, client: Client | None = None, **options: Any
    ) -> "Trial":
        """Start a run, and return it at once. The agent is served first, if it is not yet.

        Args:
            agent: The agent. It replaces any served agent of the same name.
            input: The run's input.
            client: The client that starts it. The default is the admin's `client`.
            **options: Those of `Client.start`, such as `user` or `thread`.
        """
        if agent not in self._agents:
            await self.serve(*(other for other in self._agents if other.name != agent.name), agent)
        client = client or self.client
        trial = Trial(**dict(await client.start(agent.name, input, **options)))
        trial._harness, trial._client = self, client
        return trial

    async def run(self, agent: Agent, input: Any, **options: Any) -> "Trial":
        """Start a run, and return it once it has ended, has halted or is `waiting`.

        Args:
            agent: The agent. It replaces any served agent of the same name.
            input: The run's input.
            **options: Those of `start`, such as `user`, `thread` or `client`.
        """
        return await (await self.start(agent, input, **options)).wait()

    async def backend(self) -> Backend:
        """Return the API's own connections to Postgres and Temporal."""
        connections: Connections = self.app.state.connections
        return await connections.open()


class Trial(Run):
    """A run under test, with the fields of a `Run` and methods that act on it.

    Each action returns once the run has ended, has halted or is `waiting` again, and updates these
    fields. Approvals are decided by the harness's admin, and the other actions are taken by the
    client that started the run.
    """

    _harness: Harness = PrivateAttr()
    _client: Client = PrivateAttr()

    async def wait(self) -> Self:
        """Wait until the run has ended, has halted or is `waiting`."""
        vars(self).update(await self._client.wait(self.id))
        return self

    async def approvals(self, status: str | None = "pending") -> list[Approval]:
        """Return the run's approvals, in the order in which the model proposed their calls.

        Args:
            status: Only approvals with this status, or None for all.
        """
        found = await self._harness.client.approvals(status=status, run=self.id)
        return sorted(found, key=lambda approval: _in_order(approval.call))

    async def approve(self, arguments: Mapping[str, Any] | None = None, *, index: int = 0) -> Self:
        """Approve a pending approval.

        Args:
            arguments: Edited arguments, which replace all of the call's.
            index: The approval's position in `approvals()`.

        Raises:
            AssertionError: No such approval is pending.
        """
        await self._harness.client.approve((await self._pending(index)).id, arguments=arguments)
        return await self.wait()

    async def reject(self, reason: str | None = None, *, index: int = 0) -> Self:
        """Reject a pending approval.

        Args:
            reason: What the model is told.
            index: The approval's position in `approvals()`.

        Raises:
            AssertionError: No such approval is pending.
        """
        await self._harness.client.reject((await self._pending(index)).id, reason)
        return await self.wait()

    async def cancel(self) -> Self:
        """Cancel the run."""
        await self._client.cancel(self.id)
        return await self.wait()

    async def resume(self, **options: Any) -> Self:
        """Resume the halted run.

        Args:
            **options: Those of `Client.resume`, which are `budget` and `outcomes`.
        """
        await self._client.resume(self.id, **options)
        return await self.wait()

    async def send(self, text: str, **options: Any) -> Self:
        """Answer the first of `questions` or, if there is none, send the model a message.

        Args:
            text: The message.
            **options: Those of `Client.send`. With `question`, another question is answered.
        """
        if self.questions:
            options.setdefault("question", self.questions[0].id)
        await self._client.send(self.id, text, **options)
        return await self.wait()

    async def undo(self) -> Run:
        """Reverse the run's writes, and return the run that did so once it has stopped running."""
        return await self._client.wait((await self._client.undo(self.id)).id)

    async def steps(self, kind: str | None = None) -> list[Step]:
        """Return the steps of the run's record, in order.

        Args:
            kind: Only steps of this kind, such as `"tool"` or `"guard"`.
        """
        steps = await self._harness.client.steps(self.id)
        return [step for step in steps if kind in (None, step.kind)]

    async def results(self) -> list[str]:
        """Return the text of each call's latest outcome, in the order of the model's proposals."""
        last = {step.call or "": step.text or "" for step in await self.steps("tool")}
        return [last[call] for call in sorted(last, key=_in_order)]

    async def save_history(self, path: Path) -> list[Path]:
        """Write the run's Temporal history to a file, for `replay_histories`.

        Args:
            path: The file, such as `NAME.json`. A long run has several histories, and the later
                ones go to `NAME.2.json` and so on.

        Returns:
            The files that were written.
        """
        temporal = await (await self._harness.backend()).dispatcher.client()
        latest = temporal.get_workflow_handle(self.id)
        if self.status.ended:
            await latest.result()
        paths: list[Path] = []
        execution = (await latest.describe()).raw_info.first_run_id
        while execution:
            history = await temporal.get_workflow_handle(self.id, run_id=execution).fetch_history()
            paths.append(path.with_stem(f"{path.stem}.{len(paths) + 1}") if paths else path)
            paths[-1].write_text(anonymous_json(history), "utf-8")
            ending = history.events[-1].workflow_execution_continued_as_new_event_attributes
            execution = ending.new_execution_run_id
        return paths

    async def _pending(self, index: int) -> Approval:
        pending = await self.approvals()
        if index >= len(pending):
            raise AssertionError(
                f"The run is {self.status}, with {len(pending)} approvals pending."
            )
        return pending[index]


def _in_order(call: str) -> list[int]:
    return [int(part) for part in call.split(".")]
