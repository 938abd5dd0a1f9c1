"""The simulated workers and API. Each that dies is replaced by one with empty caches."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar, cast

from latchwork import names
from latchwork.activities.model.classifying import classify
from latchwork.activities.registry import WORK, activities_of
from latchwork.activities.runtime.worker_state import Runtime, ServedAgent
from latchwork.gateway import Gateway
from latchwork.settings import Settings
from latchwork.store.db import tenancy
from latchwork.store.db.database import UNREACHABLE, Database, Pool
from latchwork.store.errors import Unreachable
from latchwork.store.guards import worker_liveness
from latchwork.store.queries.watch import RunWatch
from latchwork.store.recovery import sweeps
from latchwork.store.runs import outbox
from latchwork.workflows.dispatch import Dispatcher
from simulation.postgres import Postgres
from simulation.process import Process
from simulation.temporal import HEARTBEAT_SECONDS, Temporal

T = TypeVar("T")

_WATCH_SECONDS = 2
_DRAIN_SECONDS = 1


@dataclass(frozen=True)
class Api:
    """One process of the API, with what its routes use."""

    process: Process
    database: Database
    dispatcher: Dispatcher


class Deployment:
    """Two workers and the API.

    Args:
        temporal: The stand-in for Temporal.
        postgres: The database.
        served: The agents that the workers serve.

    Attributes:
        api: The API's current process.
        is_sweeping: Whether a sweep is due or under way.
    """

    def __init__(
        self, temporal: Temporal, postgres: Postgres, served: Mapping[str, ServedAgent]
    ) -> None:
        self._temporal, self._postgres, self._served = temporal, postgres, served
        self._scheduler = temporal.scheduler
        self._numbers = count(1)
        self._settings = Settings.model_construct(
            heartbeat_seconds=HEARTBEAT_SECONDS,
            history_events=self._scheduler.random.choice([12, 2000]),
        )
        self.is_sweeping = False
        self._start_api()
        self._start_worker()
        self._start_worker()

    @property
    def processes(self) -> list[Process]:
        """The workers that take work, and the API if it is up."""
        return [each for each in (*self._temporal.workers, self.api.process) if not each.is_dead]

    def kill(self, process: Process) -> None:
        """Kill a worker or the API.

        Args:
            process: One of `processes`.
        """
        self._replace(process)
        process.is_dead = True

    def stop(self, worker: Process) -> None:
        """Stop a worker in an orderly way, as a deploy does once its time to drain has passed.

        Args:
            worker: The worker.
        """
        self._replace(worker)
        for attempt in self._temporal.attempts:
            if attempt.process is worker:
                attempt.cancel(worker_shutdown=True)
        worker.call_later(_DRAIN_SECONDS, setattr, worker, "is_dead", True)

    async def request(self, tenant: str | None, work: Callable[[Api], Awaitable[T]]) -> T:
        """Have the API do some work, and return its result or raise its error.

        Args:
            tenant: The tenant in which the work is done, or None for all.
            work: What a route would do.

        Raises:
            Unreachable: The API died. The work may have been done, or part of it.
        """
        while (api := self.api).process.is_dead:
            await asyncio.sleep(0.5)

        async def serve() -> T:
            with tenancy.within(tenant):
                result = await work(api)
            await self._scheduler.step("send the response")
            return result

        await asyncio.wait([served := api.process.create_task(serve())])
        if api.process.is_dead and (served.cancelled() or served.exception()):
            raise Unreachable("The API has died.")
        return served.result()

    def sweep_soon(self) -> None:
        """Have the outbox and the lapsed leases swept, once a new entry would be overdue."""
        self.is_sweeping = True
        self._scheduler.spawn(self._scheduler.outside, self._sweep())

    async def _sweep(self) -> None:
        async def sweep(api: Api) -> None:
            pool = api.database.pool
            api.dispatcher.deliver_soon(*sorted(await outbox.claim_overdue(pool)))
            if claimed := await sweeps.claim(pool, timedelta(0)):
                await sweeps.finish(pool, claimed)
            await worker_liveness.end_lapsed(api.database)

        await asyncio.sleep(3.1)
        with suppress(*UNREACHABLE):
            await self.request(None, sweep)
        self.is_sweeping = False

    def _replace(self, process: Process) -> None:
        start = self._start_api if process is self.api.process else self._start_worker
        self._temporal.workers.pop(process, None)
        self._scheduler.outside.call_later(self._scheduler.random.choice([0, 0.1, 15]), start)

    def _database(self) -> Database:
        return Database(Pool(cast(Any, self._postgres)), None)

    def _start_api(self) -> None:
        process, database = self._scheduler.start_process("api"), self._database()
        dispatcher = Dispatcher(self._settings, database, cast(Any, self._temporal))
        self.api = Api(process, database, dispatcher)

    def _start_worker(self) -> None:
        process = self._scheduler.start_process(f"worker {next(self._numbers)}")
        watch = RunWatch(database := self._database())
        runtime = Runtime(database, Gateway(None), self._served, watch, classify)
        activities = zip(map(names.stored_name, WORK), activities_of(runtime), strict=True)
        self._temporal.workers[process] = dict(activities)

        async def watch_for_cancels() -> None:
            with tenancy.everywhere():
                async with watch.polling(_WATCH_SECONDS):
                    await process.create_future()

        self._scheduler.spawn(process, watch_for_cancels())
