"""Sets up a replay, runs it, and reports the first difference.

When the user gives their app, the replay uses today's instructions, schemas, options, strategy,
pipeline graph and stages, and today's budget except for what the run's caller set. It also calls
today's `auto_approve`, `approvers`, `when`, `next` and `done` hooks, which see a redacted value in
the masked form in which it was stored.

The hooks `precondition`, `reconcile`, `retriever` and `permissions` exist to ask the outside world,
so they always give their recorded answers.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, Field

from latchwork.activities.model.classifying import classify
from latchwork.activities.runtime.worker_state import Runtime, ServedAgent
from latchwork.agents.agent import Agent, with_sub_agents
from latchwork.agents.definition import Definition
from latchwork.embedded import open_postgres
from latchwork.replay import stub_agent
from latchwork.replay.describe import changes, declared, describe_step, request_parts
from latchwork.replay.driver import Diverged, ReplayDriver
from latchwork.replay.entries import TraceEntry
from latchwork.replay.files import ReplayError
from latchwork.replay.recorded_run import RecordedRun
from latchwork.replay.stubs import NO_TIMEOUT, RecordedGateway, RecordedIndex, RecordedPages
from latchwork.store import definitions, observations, replay_db
from latchwork.store.db.database import Database, scratch_database
from latchwork.store.db.unit import select
from latchwork.store.queries.exports import Export
from latchwork.store.queries.watch import RunWatch
from latchwork.store.rows import EpochRow, RunRow
from latchwork.store.runs.snapshots import read_snapshot
from latchwork.text import suggest


class Difference(BaseModel):
    """The first step at which a replay did something other than the recorded run.

    Attributes:
        step: The number of the recorded step.
        recorded: What the run did, in words.
        replayed: What today's code does, in words.
        details: The parts of a request or a step that differ, where the two sentences do not show
            it.
    """

    step: int
    recorded: str
    replayed: str
    details: list[str] = Field(default_factory=list)


class ReplayReport(BaseModel):
    """The result of a replay. `str()` gives the text that `latchwork replay` prints."""

    run: str
    steps: int
    identical: bool
    difference: Difference | None
    declarations: list[str] = Field(description="Changes to the agent since the run.")
    assumed: list[str] = Field(description="Hooks that use `deps`, so were not tested.")
    reworded: list[int] = Field(description="Steps whose prompts Latchwork has reworded.")

    def __str__(self) -> str:
        if (found := self.difference) is None:
            but = f" Latchwork now words {len(self.reworded)} of its requests otherwise."
            return f"{self.run} is identical: {self.steps} steps.{but if self.reworded else ''}"
        text = [f"{self.run} differs at step {found.step}."]
        text += [f"  recorded: {found.recorded}", f"  today:    {found.replayed}"]
        causes = found.details or self.declarations
        if causes and not found.details:
            text.append("Changed in the agent since:")
        return "\n".join([*text, *("  " + each.replace("\n", "\n    ") for each in causes)])


@asynccontextmanager
async def workbench(server_url: str | None = None) -> AsyncIterator[str]:
    """Create a scratch database that any number of replays can share, and yield its URL.

    Args:
        server_url: A Postgres server on which to create it. By default a temporary one is started.
    """
    async with AsyncExitStack() as exits:
        if server_url:
            yield await exits.enter_async_context(scratch_database(server_url))
        else:
            home = exits.enter_context(TemporaryDirectory(prefix="latchwork-replay-"))
            yield await exits.enter_async_context(open_postgres(Path(home)))


async def replay(export: Export, agents: Sequence[Agent], workbench_url: str) -> ReplayReport:
    """Derive a run again, and return a report on whether today's code does the same.

    Args:
        export: The recorded run.
        agents: The app's agents. If there are none, the user's code gives its recorded answers, and
            only Latchwork's own code is tested.
        workbench_url: A database from `workbench()`. The replay leaves nothing in it.

    Raises:
        ReplayError: The run's agent is not among `agents`, the run is a pipeline's and no agents
            were given, or the export does not say how the run began.
    """
    openings = [row.value for row in export.observations if row.source == observations.OPENING]
    if not openings:
        raise ReplayError(f"The record of {export.run} does not say how the run began.")
    opened = observations.initial_row(export.row, openings[0])
    record = RecordedRun(export, opened.last_step)
    agent, today = _choose_agent(agents, record)
    pinned, gateway = _without_time_limits(today), RecordedGateway(record)
    run = _with_definition(opened, export.definition, pinned)
    # The first release asked the hook only in a thread's first run, and later runs kept its answer.
    run.instructed = export.definition.instructions is None and not record.observed("instructions")
    stub = stub_agent.stubbed(agent, record, gateway, live=bool(agents))

    async with replay_db.open_replay_db(workbench_url, run.tenant) as database:
        await replay_db.insert_initial_rows(database.pool, export, run, pinned)
        served = stub_agent.children_of(agent, export) | {
            run.agent: ServedAgent(stub, pinned, None)
        }
        for each in served.values():
            await definitions.keep(database.pool, each.definition)
        runtime = Runtime(database, gateway, served, RunWatch(database), classify)
        runtime.indexes[pinned.digest, True] = RecordedIndex(record)
        runtime.recorded_replacement = lambda run, stage: _replacement(record, run, stage)
        runtime.pages = RecordedPages(record)
        driver = ReplayDriver(runtime, run, record, today)
        await driver.environment.fill_cache(pinned)
        try:
            async with aclosing(runtime):
                _check_opening(record, today)
                with observations.using_wording(driver.wording.reword):
                    await driver.play()
            difference = await _compare_output(database, export.row)
        except Diverged as diverged:
            difference = await _explain(database, export, pinned, diverged)
    was, now = declared(export.definition), declared(today)
    return ReplayReport(
        run=run.id,
        steps=len(record.entries),
        identical=difference is None,
        difference=difference,
        declarations=list(changes(was, now, "")),
        assumed=sorted(record.assumed),
        reworded=driver.reworded,
    )


def _choose_agent(agents: Sequence[Agent], record: RecordedRun) -> tuple[Agent, Definition]:
    """Return the agent to replay and its definition, which keeps the recorded models."""
    recorded = record.export.definition
    by_name = {agent.name: agent for agent in with_sub_agents(agents)}
    if not agents:
        return stub_agent.from_definition(recorded, record), recorded
    if recorded.name not in by_name:
        hint = suggest(recorded.name, by_name)
        raise ReplayError(f"The run is of agent {recorded.name!r}, which was not given. {hint}")
    agent = copy(by_name[recorded.name])
    if "instructions" in record.entries[0].step.detail.get("overrides", ()):
        agent.instructions = recorded.instructions
    return agent, agent.define(recorded.models).inheriting(recorded.inherited_redaction)


def _without_time_limits(definition: Definition) -> Definition:
    """Remove the rate limits and the lifetime, so that the replay never waits for a clock."""

    def unlimited(model: dict[str, Any]) -> dict[str, Any]:
        limits = {"requests_per_minute": None, "tokens_per_minute": None}
        return model | limits | {"fallbacks": list(map(unlimited, model["fallbacks"]))}

    models = {stage: unlimited(model) for stage, model in definition.models.items()}
    return Definition(**definition.model_dump() | {"models": models, "lifetime": NO_TIMEOUT})


def _replacement(record: RecordedRun, run: RunRow, stage: str) -> dict[str, Any] | None:
    """Return the model that replaced a retired one right after the expected step, if one did."""
    export, expected = record.export, record.expected(None)
    changes = {entry.number for entry in record.entries if entry.step.name == "model_changed"}
    if expected is None or expected.number + 1 not in changes:
        return None
    model = export.row.replacements[stage][len(run.replacements.get(stage, ()))]
    alone = export.definition.model_copy(update={"models": {"reasoning": model}})
    return _without_time_limits(alone).models["reasoning"]


def _with_definition(run: RunRow, then: Definition, now: Definition) -> RunRow:
    """Give the run today's tools and budget, except where its caller chose their own."""
    old, new = (each.budget.model_dump(mode="json") for each in (then, now))
    budget = {name: new[name] if at == old[name] else at for name, at in run.budget.items()}
    tools = now.listed if run.tools == then.listed else run.tools
    return replace(run, definition=now.digest, tools=tools, budget=budget | {"seconds": None})


def _check_opening(record: RecordedRun, today: Definition) -> None:
    """Check the one setting that affects a run's first steps, which are copied and not derived."""
    if today.untrusted_input != record.export.definition.untrusted_input:
        would = "distrust the input" if today.untrusted_input else "trust the input"
        raise Diverged(record.entries[0], would)


async def _compare_output(database: Database, recorded: RunRow) -> Difference | None:
    """Return a difference if the recorded run ended, and with another output than the replay."""
    run = (await read_snapshot(database.pool, recorded.id)).run
    if not recorded.status.ended or _output(run) == _output(recorded):
        return None
    return Difference(
        step=recorded.last_step,
        recorded="the run ends with its output",
        replayed="it ends with another",
        details=list(changes(_output(recorded), _output(run), "output")),
    )


def _output(run: RunRow) -> Any:
    """Return the run's output, without the sentences in which an undo says why it left a call."""
    if not (run.undoes and run.output):
        return run.output
    left = [{**entry, "why": None} for entry in run.output["not_reversed"]]
    return {**run.output, "not_reversed": left}


async def _explain(
    database: Database, export: Export, pinned: Definition, diverged: Diverged
) -> Difference:
    """Put a divergence into words. If only a request differs, say which of its parts changed."""
    recorded, replayed = diverged.recorded, diverged.replayed
    today = describe_step(replayed) if isinstance(replayed, TraceEntry) else f"it would {replayed}"
    difference = Difference(
        step=recorded.number if recorded else export.row.last_step + 1,
        recorded=describe_step(recorded) if recorded else "nothing more",
        replayed=today,
    )
    if recorded is None or not isinstance(replayed, TraceEntry):
        return difference
    was, now = recorded.comparable(), replayed.comparable()
    if was["stage"] and was["stage"] == now["stage"] and recorded.request != replayed.request:
        difference.replayed = "it would be sent another request"
        epochs = {row.id: row for row in await select(database.pool, EpochRow, "true")}
        epochs |= {row.id: row for row in export.epochs}
        known = export.definitions | {pinned.digest: pinned}
        was, now = (
            request_parts(entry, epochs.get(entry.step.detail.get("epoch", "")), known)
            for entry in (recorded, replayed)
        )
        if was.keys() == now.keys():  # Otherwise they are requests of different kinds.
            difference.details = list(changes(was, now, ""))
        if was == now:
            difference.replayed += ", in which the messages are written otherwise"
    elif difference.recorded == difference.replayed:
        difference.details = list(changes(was, now, ""))
    return difference
