"""What is particular to one framework."""

import asyncio
import json

import pytest
from agents import Agent, Runner, RunState, UserError, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from latchwork import SyncClient
from latchwork.adapters import openai_agents
from latchwork.adapters.langgraph import aload_tools, load_tools
from tests.adapters.driver import PAY, driver
from tests.adapters.test_calls import SMALL, bank, pending  # noqa: F401
from tests.adapters.with_langgraph import asking
from tests.api.streams.wire import key_of

pytestmark = pytest.mark.usefixtures("bank")
CHAT = {"configurable": {"thread_id": "chat"}}


def graph_of(tools, checkpointer=None):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    return graph.set_entry_point("tools").compile(checkpointer)


async def test_a_tool_node_that_runs_again_repeats_no_effect(api, request):
    with SyncClient(str(api.http.base_url), key_of(api)) as client:
        tools = await asyncio.to_thread(load_tools, client, "bank", pause=True)
        graph = graph_of(tools, InMemorySaver())
        paused = await asyncio.to_thread(graph.invoke, {"messages": [asking(SMALL, PAY)]}, CHAT)
        [stop] = paused["__interrupt__"]
        assert (await graph.ainvoke(None, CHAT))["__interrupt__"] == [stop]
        call = await api.get_call(stop.value["latchwork_call"])
        await api.approve(call.approval)
        await api.wait_call(call.id, until="settled")

        done = await asyncio.to_thread(graph.invoke, None, CHAT)

    assert [each.artifact for each in done["messages"][1:]] == ["Paid 5.", "Paid 420."]
    assert request.getfixturevalue("bank").paid == [5, 420]


async def test_an_answer_to_our_interrupt_does_not_go_to_another_tool(latchwork):
    @tool
    async def wipe() -> str:
        """Wipe the disk, if a person agrees."""
        await was_interrupted.wait()
        return f"The person said {interrupt('Wipe it?')}."

    client, was_interrupted = latchwork.client, asyncio.Event()
    graph = graph_of([*await aload_tools(client, "bank", pause=True), wipe], InMemorySaver())
    paused = await graph.ainvoke({"messages": [asking(PAY, ("b", "wipe", {}))]}, CHAT)
    [ours] = paused["__interrupt__"]
    await client.reject((await pending(client)).id)
    await client.wait_call(ours.value["latchwork_call"], until="settled")
    was_interrupted.set()

    [theirs] = (await graph.ainvoke(Command(resume={ours.id: "yes"}), CHAT))["__interrupt__"]
    *_, paid, wiped = (await graph.ainvoke(Command(resume={theirs.id: "no"}), CHAT))["messages"]

    assert (theirs.value, paid.status, wiped.text) == ("Wipe it?", "error", "The person said no.")


async def test_langgraph_names_what_is_missing(latchwork):
    tools = await aload_tools(latchwork.client, "bank")

    with pytest.raises(ValueError, match="needs a `thread_id`"):
        await graph_of(tools).ainvoke({"messages": [asking(PAY)]})
    with pytest.raises(TypeError, match="need `ainvoke`"):
        graph_of(tools).invoke({"messages": [asking(PAY)]}, CHAT)
    with pytest.raises(TypeError, match="in a `ToolNode`"):
        await tools[0].ainvoke({"id": "7"})


async def test_release_leaves_the_approvals_of_other_tools(latchwork):
    @function_tool(needs_approval=True)
    def wipe() -> str:
        return "Wiped."

    client = latchwork.client
    tools = await openai_agents.load_tools(client, "bank", thread=lambda _: "chat", pause=True)
    turn = [function_call("pay", PAY[2], call_id="a"), function_call("wipe", {}, call_id="b")]
    model = ScriptedModel([turn, [assistant_message("Done.")]])
    agent = Agent("clerk", model=model, tools=[*tools, wipe])
    saved = (await Runner.run(agent, "Go.")).to_state().to_string()
    await client.approve((await pending(client)).id)

    openai_agents.release(state := await RunState.from_string(agent, saved))

    assert [item.name for item in (await Runner.run(agent, state)).interruptions] == ["wipe"]


async def test_openai_tells_the_model_of_broken_arguments(latchwork, tmp_path):
    app = driver("openai_agents", tmp_path, latchwork.client, pause=False)
    texts = ["{", "[]", json.dumps({"amount": float("nan")})]

    *broken, mail = await app.start(*((text, "pay", text) for text in texts), ("m", "mail", ""))

    assert ["not a JSON object" in each for each in broken] == [True] * 3
    assert "123" in mail


async def test_options_that_change_on_resuming_make_no_second_call(latchwork, tmp_path):
    contexts = iter(["Ann asked.", "Bob asked."])
    app = driver("openai_agents", tmp_path, latchwork.client)
    app.options = lambda _: {"context": next(contexts)}
    await app.start(PAY)

    with pytest.raises(UserError, match=r"(?i)key"):
        await app.resume()

    assert len([each async for each in latchwork.client.calls()]) == 1
