"""`latchwork models check`, against the strict mock."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from latchwork.cli.app import app
from latchwork.gateway import Account
from latchwork.gateway.checking import ModelChecker
from tests.provider import APIS, ROUTES, Cut, Fail, Say, Use

pytestmark = pytest.mark.usefixtures("clouds")

CHECKS = [
    *("text", "streaming", "tool call", "tool result", "parallel calls", "structured output"),
    *("image", "cache hit", "usage", "price"),
]


def able_model(request):
    question = request.messages[0].text
    if request.results:
        return f"It is {request.results[0]}."
    if request.tools:
        return [
            Use("gate_code", {"gate": it}) for it in ("north", "east", "west") if it in question
        ]
    if "padding" in request.instructions:
        return Say("OK", input_tokens=5000, cached_tokens=4096)
    return '{"city": "Paris", "letters": 5}' if "JSON" in question else "Red, 1, 2, 3."


async def statuses(gateway, model):
    checker = ModelChecker(gateway, Account(model))
    return {result.check: result.status async for result in checker.checks()}


async def command(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, app, ["models", "check", *arguments])


@pytest.mark.parametrize("route", [*APIS, *ROUTES])
async def test_an_able_model_passes_every_check(gateway, provider, route):
    provider.respond = able_model
    assert await statuses(gateway, provider.model(route)) == dict.fromkeys(CHECKS, "ok")
    assert provider.refused == []


async def test_a_weak_model_fails_only_what_an_agent_needs(gateway, provider):
    provider.respond = lambda it: Fail(400, "No images.") if b"image_url" in it.raw else "Well."

    found = await statuses(gateway, provider.model("chat", price=None, stream=False))

    assert [check for check in CHECKS if found[check] == "failed"] == ["tool call", "price"]
    assert [check for check in CHECKS if found[check] == "no"] == CHECKS[4:8]


@pytest.mark.parametrize("fault", [Fail(429), Cut(abruptly=True)])
async def test_a_temporary_fault_is_retried(gateway, provider, fault):
    provider.respond = able_model
    provider.queue("Hello.", fault)
    assert set((await statuses(gateway, provider.model("chat"))).values()) == {"ok"}


async def test_the_command_checks_every_alias_and_fallback_once(provider):
    provider.respond = able_model
    provider.alias("vertex-gemini", fallbacks=[provider.alias("bedrock-invoke")])

    done = await command("--json")

    assert (done.exit_code, [it["check"] for it in json.loads(done.stdout)]) == (0, CHECKS * 2)


async def test_a_refused_key_ends_the_check_and_cannot_redraw_the_terminal(provider):
    provider.respond = lambda request: Fail(401, "Bad key \x1b[2J")

    done = await command(provider.alias("azure-responses"))

    [header, row] = done.stdout.splitlines()
    assert header.split() == ["MODEL", "CHECK", "RESULT", "DETAIL"]
    assert row.split()[:3] == ["azure:gpt-6.2-sol", "text", "failed"]
    assert (done.exit_code, len(provider.requests), "\x1b" in row) == (1, 1, False)
