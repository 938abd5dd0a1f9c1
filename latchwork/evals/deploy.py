"""Finds what deploying an application would break. It only reads the database.

It uses the same checks that a worker makes when it starts, and when a run next moves.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic import ValidationError

from latchwork.activities.call.proposals import obstacle
from latchwork.activities.runtime import compatibility
from latchwork.activities.strategies import planning
from latchwork.agents.agent import Agent
from latchwork.agents.definition import END, Definition, Graph, without_prose
from latchwork.agents.pipelines.pipeline import Pipeline, reachable
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.parameters import InvalidValue
from latchwork.evals.lints import Finding
from latchwork.store import definitions
from latchwork.store.auth import principals
from latchwork.store.db.database import Queryable
from latchwork.store.definitions import require_free
from latchwork.store.errors import Invalid
from latchwork.store.queries.open_work import (
    open_approval,
    open_runs,
    schedules_on,
    unstarted_calls,
)
from latchwork.store.rows import RULE, ApprovalRow, RunRow
from latchwork.store.runs import starting
from latchwork.store.workers import namespaces
from latchwork.worker import Worker


async def breakages(db: Queryable, task_queue: str, worker: Worker) -> list[Finding]:
    """Return the namespaces, runs, approvals and schedules that a deploy would break.

    Args:
        db: The database.
        task_queue: The application's queue.
        worker: A worker with the new code. It need not have been started.

    Raises:
        DeclarationError: Another queue holds the name of one of the agents.
    """
    await require_free(db, task_queue, worker.listed)  # This also catches a mistaken queue.
    agents = {name: agent for name, (agent, _) in worker.agents.items()}
    found = [
        Finding("namespace", each.agent.name, each.namespace, str(each))
        for each in await namespaces.abandoned(db, task_queue, worker.version, agents)
    ]
    async for run in open_runs(db, task_queue):
        if run.agent not in agents:
            why = "Its agent was removed, so it would halt as `unserved`."
            found.append(Finding("run", run.agent, run.id, why))
            continue
        agent, live = worker.agents[run.agent]
        pinned = await definitions.get(db, run.definition)
        why_not = next(_run_problems(agent, live, pinned, run), None)
        if why_not := why_not or await compatibility.undo_mismatch(db, agent, run):
            found.append(Finding("run", run.agent, run.id, f"It would halt. {why_not}"))
        found += [finding async for finding in _broken_calls(db, agent, run)]
    for schedule in await schedules_on(db, task_queue):
        name = schedule.run["agent"]
        if why_not := _why_refused(worker, schedule.run):
            found.append(Finding("schedule", name, schedule.id, f"{schedule.name}: {why_not}"))
    return found


def _run_problems(agent: Agent, live: Definition, pinned: Definition, run: RunRow) -> Iterator[str]:
    """Yield each reason why a run that began under `pinned` could not go on under `live`."""
    try:
        agent.input.parse(run.input)
    except InvalidValue as fault:
        yield f"Its input is no longer valid: {fault}."
    if run.undoes:
        return
    if pinned.graph:
        yield from _pipeline_problems(agent, pinned.graph, run)
    elif agent.graph:
        yield f"{agent.name} has become a pipeline."
    elif not _still_accepts(pinned.output, live.output):
        yield "Its model is asked for the old `output`, which the new one may not accept."
    for name in planning.remaining_tools(pinned, run) & pinned.tools.keys():
        if name not in live.tools:
            yield f"Its plan needs the tool {name}, which was removed."
        elif not _still_accepts(pinned.tools[name].parameters, live.tools[name].parameters):
            yield f"Its plan needs the tool {name}, whose arguments have changed."


def _still_accepts(old: dict[str, Any] | None, new: dict[str, Any] | None) -> bool:
    """Return whether a schema is unchanged, apart from rewording and new optional fields."""
    was, now = without_prose(old), without_prose(new)
    if was and now and "properties" in was and "properties" in now:
        for part in {"properties", "$defs"} & now.keys():
            now[part] = {k: v for k, v in now[part].items() if k in was.get(part, ())}
            was.setdefault(part, {})
    return bool(was == now)


def _pipeline_problems(agent: Agent, graph: Graph, run: RunRow) -> Iterator[str]:
    """Yield each reason why a pipeline's remaining stages or its state no longer fit the code."""
    memo = run.memo or {}
    for name in reachable(graph, memo.get("stage", graph.start)):
        if name != END and (why := compatibility.stage_mismatch(agent, name, graph.nodes[name])):
            yield why
    if isinstance(agent, Pipeline):
        try:
            agent.shape.parse(memo.get("state", run.input))
        except InvalidValue as fault:
            yield f"Its state is no longer valid: {fault}."


async def _broken_calls(db: Queryable, agent: Agent, run: RunRow) -> AsyncIterator[Finding]:
    """Yield a finding for each call that has not started and that the new code would hold up."""
    for call in await unstarted_calls(db, run):
        tool, approval = agent.toolbox.get(call.tool), await open_approval(db, call)
        offered = (await definitions.get(db, call.definition)).tools[call.tool]
        why = obstacle(tool, call, offered)
        if tool and not why:
            why = await _new_gate(db, tool, run, approval)
        if why:
            kind, subject = ("approval", approval.id) if approval else ("run", run.id)
            message = f"Call {call.label} of {run.id}, {call.tool}, could not go on: {why}."
            yield Finding(kind, run.agent, subject, message)


async def _new_gate(
    db: Queryable, tool: AnyTool, run: RunRow, approval: ApprovalRow | None
) -> str | None:
    """Return which new permission or stricter approval rule would stop a call, if any."""
    principal = await principals.find(db, run.principal) if tool.requires else None
    if tool.requires and principal and not principal.can(tool.requires):
        return f"it requires the permission {tool.requires!r}, which {run.principal} lacks"
    if approval is None or approval.decided_by == RULE:
        return None
    stricter = {
        "quorum": tool.quorum > approval.votes_needed,
        "approvers": tool.approvers not in (None, approval.permission),
        "escalate": not tool.escalations.keys() >= set(approval.escalated_to),
        "self_approval": not tool.self_approval and run.principal not in approval.barred,
    }
    changed = ", ".join(f"`{option}`" for option, holds in stricter.items() if holds)
    return f"it may need approving again, under the new {changed}" if changed else None


def _why_refused(worker: Worker, body: dict[str, object]) -> str | None:
    """Return why the new code would refuse the run that a schedule starts, if it would."""
    try:
        new = starting.NewRun.model_validate(body)
        if new.agent not in worker.listed:
            return "Its agent was removed."
        agent, definition = worker.agents[new.agent]
        starting.check_input(definition, new, new.region)
        agent.input.parse(new.input)
    except (Invalid, InvalidValue, ValidationError) as fault:
        return str(fault)
    named = {*(new.tools or ()), *(new.budget.per_tool if new.budget else ())}
    missing = ", ".join(sorted(named.difference(definition.listed)))
    return f"It names the tool {missing}, which was removed." if missing else None
