"""Whole runs on Gemini and the clouds: fallbacks, the record, replay and the cache."""

import json
from datetime import timedelta

import pytest
from pydantic import BaseModel

from latchwork import Agent, tool
from tests.provider import Fail, Raw, Say, Use

pytestmark = pytest.mark.usefixtures("clouds")


class Status(BaseModel):
    shipped: bool


@tool.read
def lookup(order: str) -> str:
    """Look an order up."""
    return f"Order {order} has shipped."


async def test_a_run_falls_back_across_clouds_and_keeps_an_exact_record(
    latchwork, provider, identical
):
    routes = ["bedrock-invoke", "vertex-gemini", "vertex-messages", "azure-responses"]
    replies = [Say(calls=[Use("lookup", {"order": it})], thinking="Hm.") for it in "123"]
    replies.append(Say('{"shipped": true}'))
    provider.respond = lambda it: replies[it.turn] if it.route == routes[it.turn] else Fail(503)
    others = [provider.alias(route, retries=0, price=None) for route in routes[1:]]
    main = provider.alias(routes[0], retries=0, price=None, fallbacks=others)
    agent = Agent("desk", main, "Help.", [lookup], output=Status)

    run = await latchwork.run(agent, "Where are my orders?")

    steps = [step for step in await latchwork.client.steps(run.id) if step.kind == "model"]
    rebuilt = [await latchwork.client.request(run.id, step.number) for step in steps]
    assert (run.status, run.output) == ("succeeded", {"shipped": True})
    assert [(it.sha256, it.verified) for it in rebuilt] == [
        (it.sha256, True) for it in provider.requests
    ]
    answered = [step for step in steps if step.status != "error"]
    assert [step.name.partition(":")[0] for step in answered] == [
        it.partition("-")[0] for it in routes
    ]
    assert all(float(step.detail["cost"]) > 0 for step in answered)
    await identical(run, agent)


async def test_two_models_that_are_named_in_the_path_share_no_cached_reply(latchwork, provider):
    provider.respond = lambda request: request.model
    names = ["gemini-3.8-flash", "gemini-3.7-flash", "gemini-3.8-flash"]
    agents = [
        Agent(f"desk{place}", provider.alias("gemini", model=name), cache=timedelta(hours=1))
        for place, name in enumerate(names)
    ]
    await latchwork.serve(*agents)

    outputs = [(await latchwork.run(agent, "Who are you?")).output for agent in agents]

    assert (outputs, len(provider.requests)) == (names, 2)


BLOCKED = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 5}}


@pytest.mark.parametrize(
    ("route", "stop", "tokens"),
    [
        ("gemini", "UNEXPECTED_TOOL_CALL", 15),
        ("gemini", "SAFETY", 5),
        ("vertex-messages", "schema_enforcement_failed", 15),
    ],
)
async def test_a_finished_reply_that_cannot_be_used_costs_only_what_it_used(
    latchwork, provider, identical, route, stop, tokens
):
    unusable = Say(calls=[Use("lookup", {"order": "7"})], stop=stop, input_tokens=5)
    provider.queue(Raw(json.dumps(BLOCKED)) if stop == "SAFETY" else unusable)
    provider.respond = lambda _: Say("Done.", input_tokens=5)
    agent = Agent("desk", provider.alias(route), "Help.", [lookup])

    run = await latchwork.run(agent, "Where is order 7?")

    first, *later = [step for step in await run.steps() if step.kind == "model"]
    assert (first.status, first.detail["stop_reason"]) == ("error", stop)
    assert (run.usage.tokens, run.usage.tool_calls) == (tokens + 15 * len(later), 0)
    await identical(run, agent)
