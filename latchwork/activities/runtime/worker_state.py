"""The state that all of one worker's activities share."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from latchwork.activities.runtime.capacity import Capacity
from latchwork.activities.runtime.pdf_pages import PageCounter
from latchwork.agents.agent import Agent
from latchwork.agents.definition import Definition, Stage
from latchwork.gateway import Gateway, Model
from latchwork.names import DEFAULT_TENANT
from latchwork.relevance import ToolIndex
from latchwork.store.db.database import Database
from latchwork.store.guards.limits import Caps
from latchwork.store.queries.watch import RunWatch
from latchwork.store.rows import RunRow
from latchwork.store.runs.queueing import Owner, owner_of
from latchwork.store.transcripts import TranscriptCache

T = TypeVar("T")
MOST_OWNERS_CACHED = 50_000
"""The most runs whose owner a worker remembers."""
_NOBODY = Owner(DEFAULT_TENANT, "", "")


@dataclass(frozen=True)
class ServedAgent:
    """An agent as this worker's code has it, which may differ from what a run has pinned.

    Attributes:
        agent: The agent, with its tools and hooks.
        definition: The agent's description as data.
        deps: What the agent's lifespan yielded, which tools get as `call.deps`.
    """

    agent: Agent
    definition: Definition
    deps: Any


@dataclass
class Runtime:
    """A worker's connections, agents and caches.

    Attributes:
        database: The database.
        gateway: Sends requests to models' providers.
        served: The worker's agents, by name.
        watch: Lets an activity wait for a run to change, such as for its cancel.
        classify: Carries out `call.classify`. It is passed in because it makes a model call, and
            this package may not import `activities.model`.
        version: The version of the application that this worker has. A replay has none.
        capacity: The slots and connections that the activities share.
        caps: The `[caps]` tables that are in force, by agent. `Configuration` keeps them up to
            date.
        claims_seconds: How long the permissions from a principal's last token count for its runs.
            `Configuration` keeps this up to date too.
        transcripts: A cache of the messages of open runs.
        pages: Counts the pages of PDFs.
        indexes: A cache of search indexes over tools, by the definition's digest and by whether the
            index holds embeddings. One that a tenant's own account embedded has the tenant's name
            before the digest.
        models: A cache of parsed models, by the definition's digest and the stage.
        recorded_replacement: In a replay, this returns the model that replaced a retired one.
            Otherwise that model is taken from `served`.
        failures: The number of unexpected errors, by run and activity id. The latest to fail is
            last.
    """

    database: Database
    gateway: Gateway
    served: Mapping[str, ServedAgent]
    watch: RunWatch
    classify: Callable[..., Coroutine[Any, Any, str]]
    version: str | None = None
    capacity: Capacity = field(default_factory=Capacity)
    caps: Mapping[str, Sequence[Caps]] = field(default_factory=dict)
    claims_seconds: float = float("inf")
    transcripts: TranscriptCache = field(default_factory=TranscriptCache)
    pages: PageCounter = field(default_factory=PageCounter)
    indexes: dict[tuple[str, bool], ToolIndex] = field(default_factory=dict)
    models: dict[tuple[str, str], Model] = field(default_factory=dict)
    recorded_replacement: Callable[[RunRow, Stage], dict[str, Any] | None] | None = None
    failures: dict[tuple[str, str], int] = field(default_factory=dict)
    _owners: dict[str, Owner] = field(default_factory=dict)
    _background: set["asyncio.Task[Any]"] = field(default_factory=set)

    async def tenant_of(self, run_id: str) -> str:
        """Return the tenant in which a workflow's activities work.

        Args:
            run_id: The workflow's id. If it is no run's id, the default tenant is returned.
        """
        return (await self.owner_of(run_id)).tenant

    async def owner_of(self, run_id: str) -> Owner:
        """Return whose work a workflow's activities are.

        Args:
            run_id: The workflow's id. If it is no run's id, the owner has empty names.
        """
        owner = self._owners.get(run_id) or await owner_of(self.database.pool, run_id)
        if len(self._owners) > MOST_OWNERS_CACHED:
            self._owners.clear()
        return self._owners.setdefault(run_id, owner) if owner else _NOBODY

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task that may outlive its activity. It is cancelled when the worker stops.

        Args:
            work: What the task runs.
        """
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def aclose(self) -> None:
        """Cancel the tasks that `spawn` started, and close the connections to providers."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.gateway.aclose()
