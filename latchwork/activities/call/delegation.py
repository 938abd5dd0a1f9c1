"""Calls whose tool is another agent.

Such a call starts a child run, and waits for it to end. The parent lends the child a share of its
own remaining budget, which it cannot spend meanwhile. When the child ends, the loan is replaced by
what the child really spent, and the child's answer becomes the call's result.

In an undo, such a call starts an undo of one of the source's children in the same way.
"""

from typing import Any

from latchwork import feedback
from latchwork.activities.call import results
from latchwork.activities.call.proposals import CallRefused
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun, out_of_budget
from latchwork.agents.agent import Agent, as_input
from latchwork.agents.budget import Budget
from latchwork.agents.definition import Definition
from latchwork.gateway import Model
from latchwork.machine.call import CallStatus
from latchwork.machine.events import Launch
from latchwork.machine.run import RunStatus
from latchwork.machine.waits import Wait
from latchwork.store import definitions
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select
from latchwork.store.errors import Invalid
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs import starting, undoing
from latchwork.store.runs.inheritance import inherit
from latchwork.store.transaction import Result, RunTransaction
from latchwork.text import as_text, shorten

_MAX_OUTPUT = 20_000
"""How many characters of a child's answer are shown to the parent's model."""


async def spawn(
    tx: RunTransaction, loaded_run: LoadedRun, grant: Grant, call: CallRow, agent: Agent
) -> Launch:
    """Create a call's child run, and make the call wait for it.

    Args:
        tx: The parent run's transaction.
        loaded_run: The parent, with this worker's code for it.
        grant: What the parent may do. The child has the same principal.
        call: The call, which has passed the guards.
        agent: The agent that the child runs.

    Returns:
        What the parent's workflow needs to start the child's workflow.

    Raises:
        CallRefused: The arguments are not a valid input for the agent.
        Stopped: The parent has too few steps left to share.
    """
    run, definition = tx.run, loaded_run.attempt.runtime.served[agent.name].definition
    if run.undoes:
        child = await undoing.undo_child(tx, grant.principal, call, definition)
    else:
        child = await _create_child(tx, grant, call, agent, definition)
    run.lent = run.lent | {child.id: child.budget}
    call.begin_wait(Wait.CHILD, f"Its child run, {child.id}")
    call.started_at = tx.now
    tx.step("child", agent.name, status="running", call=call, child=child.id)
    return launch_of(child, definition)


async def _create_child(
    tx: RunTransaction, grant: Grant, call: CallRow, agent: Agent, definition: Definition
) -> RunRow:
    """Write the run that carries out the task in a call's arguments."""
    run = tx.run
    new = starting.NewRun(agent=agent.name, input=as_input(agent, call.arguments))
    inherited = await inherit(tx.connection, run, "child", definition)
    try:
        # A bad date fails the child, which tells the model why. Stored records replay that way.
        starting.check_input(definition, new, inherited.region, with_formats=False)
    except Invalid as fault:
        text = feedback.refused(call.tool, shorten(str(fault), 2000))
        raise CallRefused("invalid_arguments", text) from None
    budget = _child_budget(tx, definition.budget, await tx.calls(call.turn))
    return await starting.create(
        tx.connection,
        grant.principal,
        new,
        id=call.child,
        task_queue=run.task_queue,
        tools=definition.listed,
        budget=budget.model_dump(mode="json"),
        **inherited.columns,
    )


def launch_of(run: RunRow, definition: Definition) -> Launch:
    """Return what a workflow needs to know to start the workflow of a stored run.

    Args:
        run: The run.
        definition: Its agent's definition.
    """
    label = Model.model_validate(definition.models["reasoning"]).label
    return Launch(run.id, run.agent, label, run.counters())


async def children_of(db: Queryable, calls: list[CallRow]) -> dict[str, RunRow]:
    """Return the child runs that some calls still wait for, by id.

    Their rows are read without locks. A child never locks its parent while it holds its own lock,
    so its changes are committed before the parent hears of them.

    Args:
        db: The database.
        calls: Calls of one run. Those that have no child are ignored.
    """
    waited = [call.child for call in calls if call.child and call.started_at and not call.answered]
    found = await select(db, RunRow, "id = any($1)", waited) if waited else []
    return {child.id: child for child in found}


async def collect(tx: RunTransaction, call: CallRow, child: RunRow) -> None:
    """Settle a call if its child has ended, and charge the parent for what the child spent.

    If the child is still open, this only updates the description of what the call waits for.

    Args:
        tx: The parent run's transaction.
        call: The call that started the child.
        child: The child run.
    """
    run = tx.run
    if not child.status.ended:
        why = f" ({child.stop_reason})" if child.status is RunStatus.HALTED else ""
        call.waits_for = f"Its child run, {child.id}, which is {child.status}{why}"
        return None
    run.lent = {other: share for other, share in run.lent.items() if other != child.id}
    run.tokens += child.tokens
    run.cost = None if run.cost is None or child.cost is None else run.cost + child.cost
    run.tool_calls += child.tool_calls
    run.child_calls += child.tool_calls
    run.child_steps += child.turn + child.child_steps
    if child.untrusted:
        tx.distrust(f"the answer of {child.agent}, which read {child.untrusted}")
    why = ""
    if child.status is not RunStatus.SUCCEEDED:
        why = shorten(f"{child.stop_reason}: {child.stop_detail}", 1000)
    elif run.undoes and child.output["not_reversed"]:
        # The call that started the child must keep its business key, so it is not undone.
        why = "some of its changes cannot be reversed"
    if why:
        failure = Result.failure(feedback.child_stopped(call.tool, why), quoted=why)
        return await tx.settle(call, CallStatus.FAILED, failure, child=child.id)
    if (await definitions.get(tx.connection, call.definition)).tools[call.tool].handoff:
        run.memo = (run.memo or {}) | {"handed_over": child.output}
    result = results.fit_with_handle(as_text(child.output), _MAX_OUTPUT, call)
    return await tx.settle(call, CallStatus.SUCCEEDED, result, child=child.id)


def _child_budget(tx: RunTransaction, declared: Budget, calls: list[CallRow]) -> Budget:
    """Return a child's declared budget, lowered to its share of what the parent has left.

    The turn's children that have yet to start get equal shares. The parent keeps what it needs to
    finish: one step, the turn's remaining calls, and one share of the tokens and the cost. Seconds
    are not divided, because children run at the same time.
    """
    run, left = tx.run, tx.run.unlent
    children = sum(1 for call in calls if call.child and not call.started_at and not call.answered)
    spent: dict[str, Any] = {
        "steps": run.turn + run.child_steps + 1,
        "tool_calls": run.tool_calls + sum(not (call.counted or call.answered) for call in calls),
        "tokens": run.tokens,
        "cost": float(run.cost or 0),
    }
    shares: dict[str, Any] = {}
    for name, used in spent.items():
        if (ceiling := getattr(left, name)) is not None:
            rest, parts = ceiling - used, children + 1 if name in ("tokens", "cost") else children
            shares[name] = max(0, rest / parts if name == "cost" else rest // parts)
    if shares.get("steps") == 0:
        raise out_of_budget("steps", f"has too few steps left to share among {children} child runs")
    if left.seconds is not None:
        shares["seconds"] = max(0, left.seconds - run.seconds_at(tx.now))
    for name, share in shares.items():
        if (own := getattr(declared, name)) is not None:
            shares[name] = min(share, own)
    return declared.model_copy(update=shares)
