"""A provider's key stays out of everything, however the provider echoes it."""

import asyncio
import json
import logging
import re

import pytest

from latchwork import Agent
from latchwork.gateway.hiding import hiding_in_stream
from latchwork.telemetry import JsonFormatter, content
from tests.provider import APIS, Fail, Raw, Say, Stall

# Keys in base64 hold slashes, which some JSON writers escape.
MARKER = "MARKERa7Qx9"
KEY = f"sk-{MARKER}/{'k' * 60}+{MARKER}"


def echoes():
    said = f"Incorrect API key provided: {KEY}"
    error = {"type": "error", "error": {"type": "api_error", "message": said}, "message": said}

    def stream(data):
        return Raw(f"event: error\ndata: {data}\n\n", content_type="text/event-stream")

    return [
        Fail(500, said),
        Fail(429, said, code=KEY),
        Fail(500, f"{'x' * 720} {KEY}"),  # Where the explanation is cut short.
        Raw(json.dumps({"headers": {"authorization": KEY}}), 502, headers={"x-echo": KEY}),
        Raw(json.dumps(said).replace("/", r"\/") + " oops", 503, "text/plain"),
        Raw(json.dumps(error)),
        Raw(said),
        stream(json.dumps(error)),
        stream(said),
        Fail(401, said),  # It halts the run.
        Fail(400, said),  # It fails the run.
    ]


@pytest.mark.parametrize("api", APIS)
async def test_a_key_appears_nowhere(latchwork, provider, exported, monkeypatch, caplog, api):
    monkeypatch.setenv("DESK_KEY", KEY)
    monkeypatch.setenv(content.VARIABLE, "true")
    caplog.set_level(logging.DEBUG)
    options = {"api_key_env": "DESK_KEY", "retries": 20, "retry_delay": 0}
    agent = Agent("desk", provider.alias(api, **options))
    provider.queue(*echoes())
    failed = await latchwork.run(agent, "Hi")
    halted = failed.status, failed.stop.detail
    await failed.resume()
    # A proxy may also pass an error off as a reply. It stalls until its live text is saved.
    provider.queue(reply := Stall(Say(f"Bad key {KEY}", thinking=KEY, version=KEY)))
    answered = await latchwork.start(agent, "Hello")
    while not await (await latchwork.backend()).pool.fetchval("select count(*) from deltas"):
        await asyncio.sleep(0.02)
    reply.release.set()
    await answered.wait()
    await latchwork.stop()

    assert (halted[0], failed.status, answered.status) == ("halted", "failed", "succeeded")
    assert len(provider.requests) == len(echoes()) + 1
    assert all(KEY in str(request.headers) for request in provider.requests)
    places = {
        "spans and metrics": exported.everything,
        "log": "\n".join(map(JsonFormatter().format, caplog.records)),
        **await every_table(latchwork),
        **await every_reply(latchwork, failed, halted),
        **await every_reply(latchwork, answered, ()),
        **await histories(latchwork, failed, answered),
    }
    leaks = {
        place: text[max(0, at - 200) : at + 40]
        for place, text in places.items()
        if (at := text.find(MARKER)) >= 0
    }
    assert leaks == {}
    for place in ("spans and metrics", "steps", f"/v1/runs/{failed.id}/steps"):
        assert "provided: [key]" in places[place]


def test_a_key_is_held_back_from_a_stream_wherever_it_is_split():
    text = f"Bad key {KEY}, it says"
    for at in range(len(text)):
        shown = []
        with hiding_in_stream(KEY, shown.append) as take:
            take(text[:at])
            take(text[at:])
        assert "".join(shown) == "Bad key [key], it says"


async def test_a_word_that_stands_in_for_a_key_survives_in_replies(
    latchwork, provider, monkeypatch
):
    monkeypatch.setenv("DESK_KEY", "ollama")
    provider.queue("I run on ollama.")
    agent = Agent("desk", provider.alias(api_key_env="DESK_KEY"))

    assert (await latchwork.run(agent, "Hi")).output == "I run on ollama."


async def every_table(latchwork):
    pool = (await latchwork.backend()).pool
    tables = await pool.fetch("select tablename from pg_tables where schemaname = 'latchwork'")
    dump = "select string_agg(each::text, '') from {} each"
    return {name: await pool.fetchval(dump.format(name)) or "" for (name,) in tables}


async def every_reply(latchwork, run, earlier):
    """Of each route that can be read with no more than a run and a step."""
    replies = {f"{run.id} earlier": str(earlier)}
    for template, methods in latchwork.app.openapi()["paths"].items():
        path = re.sub(r"(?<=/runs/)\{\w+\}", run.id, template)
        path = re.sub(r"(?<=/steps/)\{\w+\}", "3", path)
        if "get" in methods and "{" not in path:
            replies[path] = (await latchwork.client.http.get(path)).text
    return replies


async def histories(latchwork, *runs):
    temporal = await (await latchwork.backend()).dispatcher.client()
    found = {}
    for run in runs:
        history = await temporal.get_workflow_handle(run.id).fetch_history()
        # As bytes, since JSON would hide payloads in base64.
        found[f"history of {run.id}"] = str([each.SerializeToString() for each in history.events])
    return found
