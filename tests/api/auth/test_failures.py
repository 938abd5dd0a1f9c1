"""The limit on requests that fail to authenticate, which must spare those that do not."""

import asyncio
from contextlib import AsyncExitStack

import httpx2
import pytest

from latchwork.api.auth.failures import CHECKS_AT_ONCE, FailureLimit
from tests.api.routes.problems import problem
from tests.api.streams.wire import key_of
from tests.deploy.test_rate import Clock

WRONG = {"Authorization": "Bearer lw_wrong"}


@pytest.fixture
def clock(latchwork):
    """One failure in ten seconds is allowed, on this clock, which stands still."""
    latchwork.app.state.failures = FailureLimit(0.1, clock := Clock())
    return clock


@pytest.fixture
async def at(latchwork, clock):
    """Makes an HTTP client with no credentials, whose requests seem to come from an address."""

    def client(address="192.0.2.1"):
        http = httpx2.AsyncClient(
            base_url="http://latchwork.test",
            headers={"Sec-Fetch-Site": "same-origin"},
            transport=httpx2.ASGITransport(latchwork.app, client=(address, 1)),
        )
        exits.push_async_callback(http.aclose)
        return http

    async with AsyncExitStack() as exits:
        yield client


def bearing(client):
    return {"Authorization": f"Bearer {key_of(client)}"}


async def test_failures_get_429_and_valid_keys_at_that_address_do_not(latchwork, at, clock):
    http = at()
    problem(await http.get("/v1/runs"), 401)

    refused = await http.get("/v1/runs", headers=WRONG)

    assert "The key is unknown" in problem(refused, 429)
    assert (await http.get("/v1/runs", headers=bearing(latchwork.client))).status_code == 200
    assert (await http.get("/healthz")).status_code == 200
    problem(await at("192.0.2.2").get("/v1/runs"), 401)
    clock.now += int(refused.headers["retry-after"])
    problem(await http.get("/v1/runs", headers=WRONG), 401)


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("2001:db8::1", "2001:db8::2", 429),
        ("2001:db8::1", "2001:db8:1::1", 401),
        ("::ffff:192.0.2.1", "::ffff:192.0.2.2", 401),
    ],
)
async def test_an_ipv6_network_is_one_address(at, first, second, status):
    problem(await at(first).get("/v1/runs"), 401)
    problem(await at(second).get("/v1/runs"), status)


async def test_credentials_that_just_lapsed_still_get_their_401(latchwork, at):
    http, headers = at(), bearing(await latchwork.client_for("shop", "run"))
    await http.get("/v1/runs", headers=headers)
    await http.get("/v1/runs")
    await latchwork.revoke("shop")

    problem(await http.get("/v1/runs", headers=headers), 401)
    problem(await http.get("/v1/runs", headers=headers), 429)


async def test_failed_sign_ins_are_limited_and_the_form_still_works(latchwork, at):
    http = at()
    assert (await http.post("/console/sign-in", data={"key": "lw_a"})).status_code == 403

    refused = await http.post("/console/sign-in", data={"key": "lw_b"})

    assert (refused.status_code, refused.headers["retry-after"]) == (429, "10")
    assert 'name="key"' in refused.text
    assert (await http.get("/console/runs", follow_redirects=True)).status_code == 200
    admitted = await http.post("/console/sign-in", data={"key": key_of(latchwork.client)})
    assert admitted.headers["location"] == "/console/"


async def test_a_flood_is_checked_a_few_at_a_time_and_known_callers_pass_it(latchwork, at):
    http, known = at(), bearing(latchwork.client)
    new = bearing(await latchwork.client_for("new", "run"))
    await http.get("/v1/runs", headers=known)
    await http.get("/v1/runs")
    checking, release = asyncio.Queue(), asyncio.Event()

    async def slow_for_strangers(request):
        if request.headers["authorization"] == WRONG["Authorization"]:
            checking.put_nowait(request)
            await release.wait()

    latchwork.app.state.authenticate = slow_for_strangers
    flood = asyncio.gather(*(http.get("/v1/runs", headers=each) for each in [*[WRONG] * 20, new]))
    for _ in range(CHECKS_AT_ONCE):
        await checking.get()

    assert (await http.get("/v1/runs", headers=known)).status_code == 200
    assert checking.empty()
    release.set()
    assert [response.status_code for response in await flood] == [*[429] * 20, 200]
