"""The API and a worker inside someone's own FastAPI app."""

import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from fastapi import FastAPI, HTTPException

from latchwork import Agent, Client, Principal, Scripted, Worker, create_app, tool, use
from tests.api.routes.problems import problem

PAGE = Path(__file__).parents[3] / "docs" / "auth.md"


@asynccontextmanager
async def visiting(host, **headers):
    client = Client("http://host.test/agents", transport=httpx2.ASGITransport(host))
    client.http.headers.update(headers)
    async with host.router.lifespan_context(host), client:
        yield client


def hosting(latchwork, *agents):
    async def authenticate(request):
        if request.state.staff == "banned":
            raise HTTPException(403, {"code": "banned"})
        return request.state.staff and Principal(request.state.staff, ["run", "approve"])

    @asynccontextmanager
    async def lifespan(_):
        async with api.router.lifespan_context(api), Worker(agents, latchwork.settings):
            yield

    host, api = (
        FastAPI(lifespan=lifespan),
        create_app(latchwork.settings, authenticate=authenticate),
    )
    host.mount("/agents", api)

    @host.middleware("http")
    async def sign_in(request, call_next):
        request.state.staff = request.cookies.get("staff")
        return await call_next(request)

    return host


@pytest.fixture
def loops():
    return []


@pytest.fixture
async def sam(latchwork, loops):
    @tool.irreversible
    async def pay() -> str:
        """Pay."""
        loops.append(asyncio.get_running_loop())
        return "Paid."

    agent = Agent("payer", Scripted([use("pay"), "Done."]), tools=[pay])
    async with visiting(hosting(latchwork, agent), cookie="staff=sam") as client:
        yield client


async def test_the_example_in_the_docs(latchwork, monkeypatch):
    for name in ("database_url", "temporal_address", "task_queue"):
        monkeypatch.setenv(f"LATCHWORK_{name.upper()}", getattr(latchwork.settings, name))
    example = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], example)

    async with visiting(example["app"], cookie="session=a-session-id") as client:
        run = await client.wait((await client.start("helper", "Hi.")).id)
        page = await client.http.get("/docs")
        document = await client.http.get("/openapi.json")
        pool = (await example["api"].state.connections.open()).pool

    assert (run.principal, run.output) == ("sam", "Hello.")
    assert "/agents/openapi.json" in page.text
    assert document.json()["servers"] == [{"url": "/agents"}]
    assert pool.connections.is_closing()


async def test_a_run_is_approved_and_streamed_and_its_tool_uses_the_hosts_loop(sam, loops):
    run = await sam.wait((await sam.start("payer", "Pay.")).id)
    [approval] = await sam.approvals()

    assert (await sam.approve(approval.id)).decided_by == "sam"
    assert [event async for event in sam.stream(run.id)][-1].output == "Done."
    assert loops == [asyncio.get_running_loop()]


async def test_another_sites_form_cannot_approve_with_the_hosts_cookie(sam):
    await sam.wait((await sam.start("payer", "Pay.")).id)
    [approval] = await sam.approvals()
    path = f"/v1/approvals/{approval.id}/approve"

    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.test"},
        {"Origin": "null", "Content-Type": "text/plain"},
    ):
        assert "another origin" in problem(await sam.http.post(path, headers=headers), 403)
    assert await sam.approvals() == [approval]
    assert (await sam.http.post(path, headers={"Origin": "http://host.test"})).status_code == 200
    by_cors = await sam.http.post(path, json={}, headers={"Sec-Fetch-Site": "same-site"})
    assert by_cors.status_code == 409


async def test_whom_the_host_does_not_know_or_turns_away(latchwork, sam):
    async def ask(**headers):
        return await sam.http.get("/v1/agents", headers=headers)

    key = latchwork.client.http.headers["authorization"]
    assert (await ask(cookie="", authorization=key)).status_code == 200
    assert "No valid key" in problem(await ask(cookie=""), 401)
    assert "banned" in problem(await ask(cookie="staff=banned"), 403)
    assert "tester was revoked, or is" in problem(await ask(cookie="staff=tester"), 401)
