"""Undoing a parent undoes its children, in the order of its own writes."""

import asyncio
from collections import defaultdict

import pytest

from latchwork import Refused, tool, use
from tests.activities.guards.test_undo import Theatre, book
from tests.support.identical import assert_identical, export_of
from tests.support.plans import Hold, follower, plan, until, until_ended


def delegate(*turns, to="follower"):
    return use(to, input=plan(*turns))


async def children_of(run):
    return [step.detail["child"] for step in await run.steps("child")]


async def test_children_are_undone_newest_first_at_any_depth(latchwork, latchwork_workbench):
    theatre = Theatre()
    middle = follower(theatre.agent, name="middle")
    parent = follower(theatre.book, theatre.agent, middle, name="parent")
    deep = delegate(delegate(book("D")), to="middle")
    run = await latchwork.run(parent, plan(delegate(book("A"), book("B")), book("C"), deep))
    first, _ = await children_of(run)

    undo = await run.undo()

    assert (undo.status, theatre.undone) == ("succeeded", ["D", "C", "B", "A"])
    listed = [(each.get("run"), each["arguments"]["seat"]) for each in undo.output["reversed"]]
    assert listed[1:] == [(None, "C"), (first, "B"), (first, "A")]
    assert undo.output["not_reversed"] == []
    child_undo = await latchwork.client.undo(first)
    assert (child_undo.parent, child_undo.status) == (undo.id, "succeeded")
    await assert_identical(await export_of(latchwork, undo), parent, latchwork_workbench)
    await assert_identical(await export_of(latchwork, child_undo), parent, latchwork_workbench)
    erased = await latchwork.client.erase(run=first)
    assert len(erased.runs) == 8


@pytest.mark.parametrize("order", ["ab", "ba", "abab", "baab"])
async def test_children_that_took_turns_are_undone_newest_first(
    latchwork, latchwork_workbench, order
):
    values, undone, turns = [], [], defaultdict(asyncio.Event)

    @tool.read
    async def my_turn(number: int) -> None:
        await turns[number].wait()

    @tool.write(resource="list")
    async def append(number: int) -> None:
        values.append(number)
        turns[number + 1].set()

    @append.undo
    async def pop(number):
        undone.append(number)

    def task(child):
        own = [number for number, writer in enumerate(order) if writer == child]
        return plan(*(use(name, number=n) for n in own for name in ("my_turn", "append")))

    turns[0].set()
    children = [follower(my_turn, append, name=name).as_tool(resource=name) for name in "ab"]
    parent = follower(*children, name="parent")
    run = await latchwork.run(parent, plan([use(name, input=task(name)) for name in "ab"]))

    undo = await run.undo()

    assert (undo.status, undone, undo.output["not_reversed"]) == ("succeeded", values[::-1], [])
    assert len(undo.output["reversed"]) == len(order)
    await assert_identical(await export_of(latchwork, undo), parent, latchwork_workbench)


async def test_what_a_child_leaves_is_listed_and_tried_again(latchwork, latchwork_workbench):
    async def refuse():
        raise Refused("The box office is closed.")

    theatre = Theatre()
    theatre.troubles["Bo"] = refuse
    parent = follower(theatre.agent.as_tool(key="once"), name="parent")
    task = plan(delegate(book("A"), use("charge"), book("B", "Bo")))
    run = await latchwork.run(parent, task)

    first, second = await run.undo(), await run.undo()

    left = [[each["tool"] for each in undo.output["not_reversed"]] for undo in (first, second)]
    assert (first.stop.reason, second.status) == ("not_undone", "succeeded")
    assert (left, theatre.undone) == ([["book", "charge"], ["charge"]], ["B", "A", "B"])
    # The charge stands, so the task keeps its business key.
    assert await children_of(await latchwork.run(parent, task)) == []
    await assert_identical(await export_of(latchwork, second), parent, latchwork_workbench)


async def test_the_writes_of_a_child_that_was_cancelled_are_reversed(latchwork):
    theatre = Theatre(approval=True)
    run = await latchwork.run(
        follower(theatre.agent, name="parent"), plan(delegate(book("A"), book("B")))
    )
    await run.approve()
    await until(lambda: theatre.seats)
    await latchwork.client.cancel(run.id)

    undo = await latchwork.client.undo(run.id)

    assert (await latchwork.client.wait(undo.id)).status == "succeeded"
    assert theatre.seats == {"A": None}


async def test_a_child_that_is_being_undone_already_is_not_undone_twice(latchwork):
    theatre = Theatre()
    theatre.troubles["Bo"] = hold = Hold()
    parent = follower(theatre.agent, name="parent")
    run = await until_ended(
        latchwork, await latchwork.run(parent, plan(delegate(book("A"), book("B", "Bo"))))
    )
    await latchwork.client.undo(*await children_of(run))
    await hold.reached.wait()
    undo = await latchwork.client.undo(run.id)

    async def has_reached_the_child():
        return any(step.kind == "child" for step in await latchwork.client.steps(undo.id))

    await until(has_reached_the_child)
    hold.release.set()

    assert (await latchwork.client.wait(undo.id)).status == "succeeded"
    assert theatre.undone == ["B", "A"]
