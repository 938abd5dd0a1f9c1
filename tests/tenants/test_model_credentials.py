"""Runs of tenants that have their own accounts at the models' providers."""

import logging

import pytest

from latchwork import Agent, Call, ModelCredentials, Tool, tool
from latchwork.gateway import Embeddings, Gateway
from tests.provider import Fail, Use
from tests.telemetry.test_secrets import every_table, histories

ACME_KEY = "acme-MARKER-key-0123456789"
OUR_KEY = "our-own-key-0123456789"
ACCOUNTS = {}


async def model_credentials(tenant):
    if isinstance(answer := ACCOUNTS.get(tenant), Exception):
        raise answer
    return answer


@pytest.fixture(autouse=True)
def hooked(latchwork, monkeypatch):
    latchwork.settings.model_credentials = f"{__name__}:model_credentials"
    monkeypatch.setenv("OUR_KEY", OUR_KEY)
    monkeypatch.setitem(ACCOUNTS, "acme", ModelCredentials("openai-chat", api_key=ACME_KEY))


def key_of(request):
    return request.headers.get("x-api-key") or request.headers["authorization"].split()[1]


async def finished(client, agent, text="Hi"):
    return await client.wait((await client.start(agent.name, text)).id)


@tool.read
async def sort(call: Call) -> str:
    """Sort the request."""
    return await call.classify("A text.", ["spam", "ham"])


async def test_every_model_call_of_a_tenant_uses_its_key_and_nothing_keeps_it(
    latchwork, provider, acme, globex, identical, caplog
):
    def respond(request):
        if request.model == "down":
            return Fail(503, f"Unavailable for {key_of(request)}")
        if request.model != "main":
            return "ham"
        return [Use("sort"), Use("helper", {"input": "Help."}), "Done."][request.turn]

    caplog.set_level(logging.DEBUG)
    provider.respond = respond

    def alias(name, **fields):
        return provider.alias(model=name, api_key_env="OUR_KEY", retries=0, **fields)

    helper = Agent("helper", alias("child"))
    main = alias("down", fallbacks=[alias("main")])
    agent = Agent("desk", main, tools=[sort, helper], models={"classifying": alias("label")})
    await latchwork.serve(agent)

    theirs = await finished(acme, agent)
    count = len(provider.requests)
    other = await finished(globex, agent, "Hello")

    everything = {"down", "main", "label", "child"}
    sent = [(key_of(request), request.model) for request in provider.requests]
    assert (theirs.status, other.status) == ("succeeded", "succeeded")
    assert set(sent[:count]) == {(ACME_KEY, model) for model in everything}
    assert set(sent[count:]) == {(OUR_KEY, model) for model in everything}
    places = await every_table(latchwork) | await histories(latchwork, theirs)
    places |= {"export": str(await acme.export(theirs.id)), "log": caplog.text}
    assert [place for place, text in places.items() if "MARKER" in text] == []
    assert "Unavailable for [key]" in places["export"]
    await identical(theirs, agent)


async def test_one_tenants_trouble_pauses_no_other(latchwork, provider, acme, globex):
    provider.respond = lambda it: Fail(401) if key_of(it) == ACME_KEY else "Hello."
    agent = Agent("desk", provider.alias(api_key_env="OUR_KEY", retries=0, requests_per_minute=1))
    await latchwork.serve(agent)

    refused, other = await finished(acme, agent), await finished(globex, agent)

    assert (refused.stop.reason, other.status) == ("provider_denied", "succeeded")
    pool = (await latchwork.backend()).pool
    assert len({use[0] for use in await pool.fetch("select * from rate_uses")}) == 2


async def test_a_failing_hook_halts_the_run_until_it_is_mended(
    latchwork, provider, acme, identical, monkeypatch
):
    provider.respond = lambda request: "Hello."
    agent = Agent("desk", provider.alias(api_key_env="OUR_KEY", retries=1))
    await latchwork.serve(agent)
    with monkeypatch.context() as broken:
        broken.setitem(ACCOUNTS, "acme", RuntimeError(f"Cannot decrypt {ACME_KEY}"))
        halted = await finished(acme, agent)

    await acme.resume(halted.id)
    run = await acme.wait(halted.id)

    assert (halted.stop.reason, run.status) == ("provider_unavailable", "succeeded")
    assert ("RuntimeError" in halted.stop.detail, "MARKER" in halted.stop.detail) == (True, False)
    assert list(map(key_of, provider.requests)) == [ACME_KEY]
    await identical(run, agent)


async def test_a_model_that_the_tenant_has_no_account_for_is_skipped(
    latchwork, provider, acme, identical
):
    provider.respond = lambda request: "Hello."
    fallback = provider.alias("chat", api_key_env="OUR_KEY")
    agent = Agent("desk", provider.alias("messages", api_key_env="OUR_KEY", fallbacks=[fallback]))
    await latchwork.serve(agent)

    run = await finished(acme, agent)

    steps = [step for step in await acme.steps(run.id) if step.kind == "model"]
    assert [(it.detail.get("error"), it.detail.get("server")) for it in steps] == [
        ("no_account", None),
        (None, None),
    ]
    assert [(request.api, key_of(request)) for request in provider.requests] == [("chat", ACME_KEY)]
    await identical(run, agent)


async def test_tools_are_embedded_apart_for_a_tenant_with_its_own_account(
    latchwork, provider, acme, globex, monkeypatch
):
    embedded = []

    async def embed(self, model, texts, account):
        embedded.append((account.tenant, len(texts)))
        return Embeddings([[1.0] for _ in texts], None)

    monkeypatch.setattr(Gateway, "embed", embed)
    provider.respond = lambda request: "Hello."
    tools = [Tool.from_schema(f"tool{it}", "A tool.", {}, lambda: "", "read") for it in range(30)]
    agent = Agent("desk", provider.alias(), tools=tools, models={"embedding": provider.alias()})
    await latchwork.serve(agent)

    for client in (acme, globex, latchwork.client):
        await finished(client, agent)

    assert embedded == [("acme", 30), ("acme", 1), (None, 30), (None, 1), (None, 1)]
