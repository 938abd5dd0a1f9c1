"""The request rate of each principal, and how our own clients take it."""

import asyncio
import tracemalloc

import httpx2
import pytest
from fastapi import HTTPException

from latchwork import Agent, ApiError, Client, Scripted
from latchwork.api import limits
from latchwork.api.limits import Throttle
from latchwork.api.streams import hub
from latchwork.settings import Settings
from latchwork.store.auth import sessions
from tests.api.routes.problems import problem

START = {"agent": "greeter", "input": "Hi"}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def admitted(limit, name, tries):
    for count in range(tries):
        try:
            limit.admit(name)
        except HTTPException:
            return count
    return tries


@pytest.fixture
async def limited(latchwork):
    """One request in ten seconds, on a clock that stands still."""
    await latchwork.serve(Agent("greeter", Scripted(["Hello."])))
    latchwork.app.state.throttle = Throttle(0.1, clock := Clock())
    return clock


def test_by_default_a_burst_passes_and_then_the_rate():
    limit = Throttle(Settings().requests_per_second, clock := Clock())

    assert admitted(limit, "ann", 5000) == 1000
    clock.now += 0.5
    assert admitted(limit, "ann", 5000) == 50
    clock.now += 3600
    assert admitted(limit, "ann", 5000) == 1000
    assert admitted(Throttle(0), "ann", 5000) == 5000


def test_a_crowd_takes_bounded_memory_and_hides_nobody(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REMEMBERED", 100)
    limit, passed = Throttle(0.1, Clock()), 0
    tracemalloc.start()
    for number in range(5000):
        limit.admit(f"user{number}")
        passed += admitted(limit, "ann", 1)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (passed, kept < 200_000) == (1, True)


async def test_a_key_over_its_rate_is_refused_alone(latchwork, limited):
    http, other = latchwork.client.http, await latchwork.client_for("other", "admin")
    assert (await http.post("/v1/runs", json=START)).status_code == 201

    refused = await http.post("/v1/runs", json=START)

    assert "tester is over the limit of 0.1 requests a second" in problem(refused, 429)
    assert len([run async for run in other.runs()]) == 1
    assert (await http.get("/readyz")).status_code == 200
    limited.now += int(refused.headers["retry-after"]) - 1
    problem(await http.get("/v1/runs"), 429)
    limited.now += 1.001
    assert (await http.get("/v1/runs")).status_code == 200


async def test_the_console_shares_the_keys_allowance(latchwork, limited):
    http = latchwork.client.http
    key = http.headers["authorization"].removeprefix("Bearer ")
    token = await sessions.begin((await latchwork.backend()).pool, key)
    cookie = {"Cookie": f"latchwork_session={token}"}
    assert (await http.get("/console/", headers=cookie)).status_code == 200

    page = await http.get("/console/", headers=cookie)

    assert (page.status_code, page.headers["retry-after"]) == (429, "10")
    assert "<h1>Too many requests</h1>" in page.text
    problem(await http.get("/v1/runs"), 429)


async def test_a_stream_counts_once(latchwork, limited, monkeypatch):
    monkeypatch.setattr(hub, "ACCESS_CHECK_SECONDS", 0)
    run = await (await latchwork.client_for("other", "run")).start(**START)

    assert "event: end" in (await latchwork.client.http.get(f"/v1/runs/{run.id}/events")).text


async def test_the_client_waits_its_turn(latchwork, limited):
    client, statuses = latchwork.client, []
    latchwork.app.state.throttle = Throttle(1, limited)
    admitted(latchwork.app.state.throttle, "tester", 100)

    async def note(response):
        statuses.append(response.status_code)
        limited.now += int(response.headers.get("retry-after", 0))

    client.http.event_hooks["response"] = [note]
    run = await client.start(**START)
    events = [event async for event in client.stream(run.id)]

    assert (statuses, events[-1].output) == ([429, 201, 429, 200], "Hello.")


@pytest.mark.parametrize(
    ("status", "after", "key", "tries"),
    [(503, "0", "k", 2), (503, "0", None, 1), (503, "60", "k", 1), (429, "9999", None, 1)],
)
async def test_the_client_repeats_only_what_is_safe_and_soon(status, after, key, tries):
    answers = [httpx2.Response(status, headers={"Retry-After": after}), httpx2.Response(404)]
    transport = httpx2.MockTransport(lambda _: answers.pop(0))

    async with Client("http://latchwork.test", transport=transport) as client, asyncio.timeout(30):
        with pytest.raises(ApiError):
            await client.start(**START, idempotency_key=key)

    assert 2 - len(answers) == tries
