"""The worker, which serves an application's agents from a Temporal task queue.

A worker has two event loops. Lifespans and async tools run on the loop of whoever starts it.
Everything of Latchwork's runs on a second loop, in a thread of its own, so that a tool which blocks
cannot stop the heartbeats. `Worker._serve` is that loop's main function, and lists all that a
worker starts.
"""

import asyncio
import logging
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from threading import Thread
from typing import Any, Self

import temporalio.worker
import uvloop
from temporalio.client import Client

from latchwork import gateway, telemetry, webhooks
from latchwork.activities.model.classifying import classify
from latchwork.activities.registry import activities_of
from latchwork.activities.runtime.capacity import (
    CONTROL_TASKS,
    REPORT_SECONDS,
    WORKFLOW_TASKS,
    Capacity,
)
from latchwork.activities.runtime.configuration import Configuration
from latchwork.activities.runtime.rekeying import rekey
from latchwork.activities.runtime.worker_state import Runtime, ServedAgent
from latchwork.agents.agent import Agent, Lifespan, sub_agents
from latchwork.agents.definition import Definition, Stage
from latchwork.agents.errors import DeclarationError
from latchwork.agents.hooks import user_code
from latchwork.agents.version import version_of
from latchwork.gateway.accounts import load_hook
from latchwork.settings import Settings
from latchwork.store.db import tenancy
from latchwork.store.db.database import UNREACHABLE, Database, open_database
from latchwork.store.erasure import retention
from latchwork.store.guards import worker_liveness
from latchwork.store.guards.limits import read_caps
from latchwork.store.queries.watch import RunWatch
from latchwork.store.recovery import restores
from latchwork.store.schedules import firings
from latchwork.store.workers import deploys, namespaces
from latchwork.store.workers.presence import WorkerLease
from latchwork.workflows.agent_workflow import AgentWorkflow, EditWorkflow
from latchwork.workflows.connection import connect
from latchwork.workflows.dispatch import Dispatcher
from latchwork.workflows.periodic import repeating
from latchwork.workflows.polling import Polling
from latchwork.workflows.readiness import probed
from latchwork.workflows.run import RunWorkflow
from latchwork.workflows.schedules import FiringWorkflow, take_over

CANCEL_POLL_SECONDS = 0.25
TAKE_OVER_SECONDS = 10
LEAVE_SECONDS = 8
"""How long a worker gets, after the drain, to store results and close its connections.

It then exits without waiting any longer, which is safe because a crash is.
"""
_STANDS_BY = (
    "This worker's version, %s, is older than the current one, so it stands by until that one's "
    "workers have stopped. To make it take over now, give it a new LATCHWORK_APP_VERSION."
)
log = logging.getLogger(__name__)


class Worker:
    """Serves agents for as long as an `async with` block lasts, or until `run` is cancelled.

    Lifespans and async tools run on the event loop that enters the block. Latchwork's own work runs
    on another, so that a tool which blocks does not make the worker look dead. When the block ends,
    the worker takes no new work, and gives running calls `drain_seconds` to finish.

    Args:
        agents: The agents that callers may start. Their sub-agents are served too.
        settings: The settings. By default they are read from the environment.
        development: Whether to only warn about a deploy that would forget business keys. Otherwise
            the worker refuses to start.

    Raises:
        DeclarationError: Two agents have the same name, or an agent's model cannot be used.
    """

    def __init__(
        self,
        agents: Iterable[Agent],
        settings: Settings | None = None,
        *,
        development: bool = False,
    ) -> None:
        self._settings = settings or Settings()
        self._development = development
        self.agents: dict[str, tuple[Agent, Definition]] = {}
        """Every agent with its definition, by name. Sub-agents are included."""
        to_define = list(agents)
        self.listed = {agent.name for agent in to_define}
        """The names of the agents that callers may start."""
        for agent in to_define:  # The loop appends each agent's sub-agents.
            if agent.name not in self.agents:
                self.agents[agent.name] = (agent, agent.define(_models_of(agent)))
                to_define += sub_agents(agent)
            elif self.agents[agent.name][0] is not agent:
                raise DeclarationError(f"Two agents are named {agent.name!r}. Rename one of them.")
        self._credentials_hook = load_hook(self._settings.model_credentials)
        self._endpoints = webhooks.read_endpoints() if self._settings.webhooks else []
        self._console = webhooks.read_console() if self._settings.webhooks else ""
        tables = webhooks.read_tables() if self._settings.webhooks else {}
        events = {
            name: {agent: table.events_of(agent) for agent in self.agents}
            for name, table in tables.items()
        }
        self._configuration = Configuration(self._settings.model_copy(), read_caps(), events)
        self._exits = AsyncExitStack()
        # Both loops use these futures. One asks the worker's thread to stop, and one says it has.
        self._stop: Future[None] = _uncancellable()
        self._stopped: Future[None] = _uncancellable()

    @cached_property
    def version(self) -> str:
        """The version of the application. Only workers of the current one take work."""
        return version_of(self.agents, self.listed, self._settings.app_version)

    async def run(self) -> None:
        """Serve until this coroutine is cancelled. An error that stops the worker is raised."""
        async with self:
            await asyncio.wrap_future(self._stopped)

    async def __aenter__(self) -> Self:
        self._stop, self._stopped, ready = _uncancellable(), _uncancellable(), _uncancellable()
        # The version is fixed here, before a lifespan can change any value that it covers.
        log.info("The application's version is %s.", self.version)
        _allow_open_files(self._settings.slots)
        async with AsyncExitStack() as exits:
            served = await self._enter_lifespans(exits)
            serving = self._serve(served, asyncio.get_running_loop(), ready)
            Thread(target=self._run_thread, args=(serving,), name="latchwork", daemon=True).start()
            exits.push_async_callback(self._drain)
            started, stopped = asyncio.wrap_future(ready), asyncio.wrap_future(self._stopped)
            done, _ = await asyncio.wait([started, stopped], return_when=asyncio.FIRST_COMPLETED)
            for future in done:
                future.result()  # This raises the error of a start that has failed.
            stopped.cancel()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def _enter_lifespans(self, exits: AsyncExitStack) -> dict[str, ServedAgent]:
        """Enter each lifespan once, however many agents or tools share it."""
        deps: dict[Lifespan | None, Any] = {None: None}
        for agent, _ in self.agents.values():
            if agent.lifespan and agent.lifespan not in deps:
                deps[agent.lifespan] = await exits.enter_async_context(agent.open_lifespan())
            for tool in agent.tools.values():
                if tool.lifespan and tool.lifespan not in deps:
                    deps[tool.lifespan] = await exits.enter_async_context(tool.lifespan())
        return {
            name: ServedAgent(agent, definition, deps[agent.lifespan])
            for name, (agent, definition) in self.agents.items()
        }

    async def _drain(self) -> None:
        self._stop.set_result(None)
        stopped = asyncio.wrap_future(self._stopped)
        await asyncio.wait([stopped], timeout=self._settings.drain_seconds + LEAVE_SECONDS)
        if stopped.done():
            stopped.result()
        else:
            stopped.cancel()
            log.warning("Temporal or Postgres does not answer, so the worker stops without them.")

    def _run_thread(self, serving: Any) -> None:
        try:
            self._stopped.set_result(uvloop.run(serving))
        except BaseException as error:
            self._stopped.set_exception(error)

    async def _serve(
        self,
        served: dict[str, ServedAgent],
        users_loop: asyncio.AbstractEventLoop,
        ready: Future[None],
    ) -> None:
        """Start every part of the worker, serve until told to stop, and stop them in reverse."""
        user_code.users_loop.set(users_loop)
        tenancy.enter(None)  # Background jobs serve all tenants. Each activity enters its own.
        settings, queue = self._settings, self._settings.task_queue
        async with AsyncExitStack() as exits:
            enter = exits.enter_async_context

            # Connect to the servers.
            database = await enter(open_database(settings))
            await enter(telemetry.observing(database))
            client = await connect(settings, database)
            watch = await enter(RunWatch(database).polling(CANCEL_POLL_SECONDS))
            models = gateway.Gateway(self._credentials_hook)
            capacity = Capacity(settings)
            runtime = Runtime(database, models, served, watch, classify, self.version, capacity)
            exits.push_async_callback(runtime.aclose)
            for each in served.values():
                for model in each.definition.models.values():
                    await runtime.gateway.prepare(gateway.Model.model_validate(model))
            if settings.webhooks:
                await enter(webhooks.delivering(database, queue, self._endpoints, self._console))

            # Check the stored state, and bring it up to date, before any work is taken.
            await self._retry_until_writable(partial(self._check_namespaces, database))
            await self._retry_until_writable(partial(restores.check, database))
            await self._retry_until_writable(partial(rekey, database.pool, served.values()))

            # Start the background jobs. Those in `while_serving` end before the drain begins, since
            # a draining worker must not count as alive or fire schedules.
            free_locks = partial(worker_liveness.end_lapsed, database)
            await enter(repeating(1, free_locks, "Cannot free lapsed locks"))
            report = partial(capacity.report, database)
            await enter(repeating(REPORT_SECONDS, report, "Cannot mark runs as queued"))
            while_serving = await enter(AsyncExitStack())
            while_serving.callback(capacity.close)
            await while_serving.enter_async_context(self._presence(runtime))
            erase = partial(retention.enforce, database, queue)
            await enter(
                repeating(retention.SWEEP_SECONDS, erase, "Cannot erase old runs", at_once=True)
            )
            adopt = partial(take_over, database, client)
            await enter(
                repeating(TAKE_OVER_SECONDS, adopt, "Cannot take over old schedules", at_once=True)
            )
            fire = partial(firings.fire_due, database, queue)
            await while_serving.enter_async_context(
                repeating(firings.POLL_SECONDS, fire, "Cannot fire schedules")
            )
            await enter(Dispatcher(settings, database, client).sweeping())
            await enter(probed(settings, database, client, self._stop.done))

            # Take work from the task queue.
            polling = self._polling(client, runtime)
            exits.push_async_callback(polling.drain, settings.drain_seconds)
            exits.push_async_callback(while_serving.aclose)  # This runs first on the way out.
            await polling.update()
            if polling.stands_by:
                log.warning(_STANDS_BY, self.version)
            ready.set_result(None)
            await polling.follow(until=asyncio.wrap_future(self._stop))

    async def _check_namespaces(self, database: Database) -> None:
        """Refuse a deploy that seems to rename a tool, and so would forget its business keys."""
        agents = {name: agent for name, (agent, _) in self.agents.items()}
        queue = self._settings.task_queue
        if found := await namespaces.abandoned(database.pool, queue, self.version, agents):
            problem = "\n".join(map(str, found))
            if not self._development:
                raise DeclarationError(problem)
            log.warning("In production, this worker would not start. %s", problem)

    def _polling(self, client: Client, runtime: Runtime) -> Polling:
        settings = self._settings

        async def is_current() -> bool:
            return self.version == await deploys.current(runtime.database.pool, settings.task_queue)

        make_worker = partial(
            temporalio.worker.Worker,
            client,
            task_queue=settings.task_queue,
            workflows=[RunWorkflow, FiringWorkflow, AgentWorkflow, EditWorkflow],
            activities=activities_of(runtime),
            # `Capacity` decides what runs. Temporal's limits leave room for the work that holds a
            # slot, as much again that waits for one, and control work. A local activity never waits
            # for a slot, but holds its workflow's task.
            max_concurrent_activities=2 * settings.slots + CONTROL_TASKS,
            max_concurrent_local_activities=settings.slots + CONTROL_TASKS,
            max_concurrent_workflow_tasks=WORKFLOW_TASKS,
            max_cached_workflows=settings.slots + CONTROL_TASKS,
            # `Attempt` times its own heartbeats, so the SDK must not delay them.
            max_heartbeat_throttle_interval=timedelta(milliseconds=100),
            # A workflow prefers the worker that has it cached. That worker may be dead, so the
            # workflow waits only this long for it.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            # Many pollers save time, as Temporal stores a task only if no poller is waiting for it.
            workflow_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(20),
        )
        return Polling(make_worker, is_current)

    @asynccontextmanager
    async def _presence(self, runtime: Runtime) -> AsyncIterator[None]:
        """Keep this worker registered as alive, and its configuration shared, during the block.

        Registering also publishes the worker's agents, if its version becomes the current one.
        """
        database, interval = runtime.database, self._settings.heartbeat_seconds / 2
        presence = WorkerLease(
            self._settings.task_queue,
            self.version,
            served=[definition for _, definition in self.agents.values()],
            listed=sorted(self.listed),
            lease=timedelta(seconds=3 * interval),
        )

        async def renew() -> None:
            await presence.renew(database)
            await self._configuration.share(runtime, presence.id)

        try:
            await self._retry_until_writable(renew)
            async with repeating(interval, renew, "Cannot show that this worker is alive"):
                yield
        finally:
            # If this fails, the lease expires, and the other workers choose the current version.
            with suppress(TimeoutError, DeclarationError, *UNREACHABLE):
                await asyncio.wait_for(presence.end(database), 1)

    async def _retry_until_writable(self, step: Callable[[], Awaitable[object]]) -> None:
        """Repeat a step of the start-up until Postgres takes it or the worker is told to stop."""
        while True:
            try:
                await step()
                return
            except UNREACHABLE as error:
                if self._stop.done():
                    raise
                log.warning("The worker starts once Postgres can write: %r", error)
                await asyncio.sleep(1)


def _models_of(agent: Agent) -> dict[Stage, dict[str, Any]]:
    """Resolve an agent's model names to the full descriptions that its runs will pin."""

    def pinned(stage: Stage, model: object) -> gateway.Model:
        resolve = gateway.resolve_embedder if stage == "embedding" else gateway.resolve
        return resolve(model) if isinstance(model, str) else gateway.SCRIPTED

    try:
        return {
            stage: pinned(stage, model).model_dump(mode="json")
            for stage, model in agent.models.items()
        }
    except gateway.ConfigError as error:
        raise DeclarationError(
            f"The model of agent {agent.name!r} cannot be used. {error}"
        ) from None


def _allow_open_files(slots: int) -> None:
    """Raise the process's limit on open files if it may be too low, as the usual 1,024 is."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * slots + 1024  # Each slot can have a socket open, and leave another one idle.
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        with suppress(ValueError, OSError):  # The system has a lower limit of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] < slots + 256:
        log.warning("Too few files may be open. Raise `ulimit -n`, or lower LATCHWORK_SLOTS.")


def _uncancellable() -> Future[None]:
    """Return a future that survives the cancellation of a task that awaits it."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
