"""Deriving a run again under today's code, with no model call and no effect on anything.

With an app, these are today's: instructions, schemas, options, the strategy, a pipeline's graph and
stages, the budget except what the caller set, and the hooks `auto_approve`, `approvers`, `when`,
`next` and `done`. A pipeline cannot be replayed without its app. The hooks `precondition`,
`reconcile`, `retriever` and `permissions` always answer as they did. A rule is asked about a masked
value as it was stored.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, Field

from latchwork.activities.runtime import Runtime, Served
from latchwork.agents.agent import Agent
from latchwork.agents.definition import Definition
from latchwork.agents.delegation import below
from latchwork.embedded import open_postgres
from latchwork.record import casting, explaining
from latchwork.record.driver import Driver, Parted
from latchwork.record.files import ReplayError
from latchwork.record.lines import Line
from latchwork.record.script import Script
from latchwork.record.stand_ins import RecordedGateway, RecordedIndex, RecordedPages
from latchwork.record.wording import Wording
from latchwork.record.world import World
from latchwork.store import definitions, observations, rehearsal, rewording
from latchwork.store.database import Database
from latchwork.store.exports import Export
from latchwork.store.glances import glance
from latchwork.store.rows import EpochRow, RunRow
from latchwork.store.scratch import scratch_database
from latchwork.store.unit import select
from latchwork.store.watch import RunWatch
from latchwork.text import suggest


class Difference(BaseModel):
    step: int
    recorded: str
    replayed: str
    details: list[str] = Field(default_factory=list)


class Replay(BaseModel):
    run: str
    steps: int
    identical: bool
    difference: Difference | None
    declarations: list[str] = Field(description="What is declared otherwise than it was then.")
    assumed: list[str] = Field(description="Rules that use `deps`, so the record answered.")
    reworded: list[int] = Field(description="Steps whose requests Latchwork now words otherwise.")

    def __str__(self) -> str:
        if (found := self.difference) is None:
            but = f" Latchwork now words {len(self.reworded)} of its requests otherwise."
            return f"{self.run} is identical: {self.steps} steps.{but if self.reworded else ''}"
        lines = [f"{self.run} differs at step {found.step}."]
        lines += [f"  recorded: {found.recorded}", f"  today:    {found.replayed}"]
        causes = found.details or self.declarations
        if causes and not found.details:
            lines.append("Changed in the agent since:")
        return "\n".join([*lines, *("  " + each.replace("\n", "\n    ") for each in causes)])


@asynccontextmanager
async def workbench(server_url: str | None = None) -> AsyncIterator[str]:
    """The URL of a scratch database for any number of replays: on that server, or on a new one."""
    async with AsyncExitStack() as exits:
        if server_url:
            yield await exits.enter_async_context(scratch_database(server_url))
        else:
            home = exits.enter_context(TemporaryDirectory(prefix="latchwork-replay-"))
            yield await exits.enter_async_context(open_postgres(Path(home)))


async def replay(export: Export, agents: Sequence[Agent], workbench_url: str) -> Replay:
    """With no agents, the user's code answers as it did, and only Latchwork's is tried."""
    openings = [row.value for row in export.observations if row.source == observations.OPENING]
    if not openings:
        raise ReplayError(f"The record of {export.run} does not say how the run began.")
    opened = observations.as_it_opened(export.row, openings[0])
    script, assumed = Script(export, opened.last_step), set[str]()
    agent, today = _todays(export, agents, script)
    pinned, gateway = _untimed(today), RecordedGateway(script)
    run = _under(opened, export.definition, pinned)
    # The first release asked the hook only in a thread's first run, and later runs kept its answer.
    run.instructed = export.definition.instructions is None and not script.observed("instructions")
    stand_in = casting.cut_off(agent, script, gateway, assumed, live=bool(agents))
    requirements = {tool.requires for tool in agent.toolbox.values() if tool.requires}

    async with rehearsal.open_rehearsal(workbench_url) as database:
        await rehearsal.lay_out(database.pool, export, run, pinned)
        world = World(database, script, requirements)
        await world.fill_cache(pinned)
        served = casting.children_of(agent, export) | {run.agent: Served(stand_in, pinned, None)}
        for each in served.values():
            await definitions.keep(database.pool, each.definition)
        runtime = Runtime(database, gateway, served, RunWatch(database))
        runtime.indexes[pinned.digest, True] = RecordedIndex(script)
        runtime.pages = RecordedPages(script)
        wording = Wording(script, today)
        driver = Driver(runtime, run, script, world, wording)
        try:
            async with aclosing(runtime):
                _check_opening(script, today)
                with rewording.using(wording.reword):
                    await driver.play()
            difference = await _other_ending(database, export.row)
        except Parted as parted:
            difference = await _explained(database, export, pinned, parted)
    was, now = explaining.declared(export.definition), explaining.declared(today)
    return Replay(
        run=run.id,
        steps=len(script.lines),
        identical=difference is None,
        difference=difference,
        declarations=list(explaining.changes(was, now, "")),
        assumed=sorted(assumed),
        reworded=driver.reworded,
    )


def _todays(export: Export, agents: Sequence[Agent], script: Script) -> tuple[Agent, Definition]:
    """The models stay the recorded ones, whose replies these are."""
    recorded, family = export.definition, list(agents)
    for each in family:  # It grows as it is walked.
        family += below(each)
    by_name = {agent.name: agent for agent in family}
    if not agents:
        return casting.from_outline(recorded, script), recorded
    if recorded.name not in by_name:
        hint = suggest(recorded.name, by_name)
        raise ReplayError(f"The run is of agent {recorded.name!r}, which was not given. {hint}")
    agent = copy(by_name[recorded.name])
    if "instructions" in script.lines[0].step.detail.get("overrides", ()):
        agent.instructions = recorded.instructions
    return agent, agent.define(recorded.models).inheriting(recorded.inherited_redaction)


def _untimed(definition: Definition) -> Definition:
    def unlimited(model: dict[str, Any]) -> dict[str, Any]:
        limits = {"requests_per_minute": None, "tokens_per_minute": None}
        return model | limits | {"fallbacks": list(map(unlimited, model["fallbacks"]))}

    models = {stage: unlimited(model) for stage, model in definition.models.items()}
    return Definition(**definition.model_dump() | {"models": models, "lifetime": casting.FOR_EVER})


def _under(run: RunRow, then: Definition, now: Definition) -> RunRow:
    """What the caller chose stays. What the run took from its agent, it takes from today's."""
    old, new = (each.budget.model_dump(mode="json") for each in (then, now))
    budget = {name: new[name] if at == old[name] else at for name, at in run.budget.items()}
    tools = now.listed if run.tools == then.listed else run.tools
    return replace(run, definition=now.digest, tools=tools, budget=budget | {"seconds": None})


def _check_opening(script: Script, today: Definition) -> None:
    """A run is accepted by the API, so its first steps are given and not derived."""
    if today.untrusted_input != script.export.definition.untrusted_input:
        raise Parted(script.lines[0], f"{'dis' * today.untrusted_input}trust the input")


async def _other_ending(database: Database, recorded: RunRow) -> Difference | None:
    run = (await glance(database.pool, recorded.id)).run
    if not recorded.status.ended or _output(run) == _output(recorded):
        return None
    return Difference(
        step=recorded.last_step,
        recorded="the run ends with its output",
        replayed="it ends with another",
        details=list(explaining.changes(_output(recorded), _output(run), "output")),
    )


def _output(run: RunRow) -> Any:
    """Return the run's output, without the sentences in which an undo says why it left a call."""
    if not (run.undoes and run.output):
        return run.output
    left = [{**entry, "why": None} for entry in run.output["not_reversed"]]
    return {**run.output, "not_reversed": left}


async def _explained(
    database: Database, export: Export, pinned: Definition, parted: Parted
) -> Difference:
    recorded, replayed = parted.recorded, parted.replayed
    difference = Difference(
        step=recorded.number if recorded else export.row.last_step + 1,
        recorded=explaining.described(recorded) if recorded else "nothing more",
        replayed=explaining.described(replayed)
        if isinstance(replayed, Line)
        else f"it would {replayed}",
    )
    if recorded is None or not isinstance(replayed, Line):
        return difference
    was, now = recorded.essence(), replayed.essence()
    if was["stage"] and was["stage"] == now["stage"] and recorded.request != replayed.request:
        difference.replayed = "it would be sent another request"
        epochs = {row.id: row for row in await select(database.pool, EpochRow, "true")}
        epochs |= {row.id: row for row in export.epochs}
        known = export.definitions | {pinned.digest: pinned}
        was, now = (
            explaining.request_parts(line, epochs.get(line.step.detail.get("epoch", "")), known)
            for line in (recorded, replayed)
        )
        if was.keys() == now.keys():  # Otherwise they are requests of different kinds.
            difference.details = list(explaining.changes(was, now, ""))
        if was == now:
            difference.replayed += ", in which the messages are written otherwise"
    elif difference.recorded == difference.replayed:
        difference.details = list(explaining.changes(was, now, ""))
    return difference
