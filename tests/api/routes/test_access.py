"""Who may do what. The routes come from the OpenAPI document, so a new one is tested at once."""

import re

import httpx2
import pytest
from fastapi import FastAPI

from latchwork import ApiError, Principal, create_app
from latchwork.api.auth.failures import FailureLimit
from tests.api.routes.problems import problem
from tests.support.plans import plan
from tests.support.shop import refund

PUBLIC = {"/healthz", "/readyz"}
# Each route gets valid input, so that a refusal can only be due to the key.
QUERIES = {"/v1/audit": {"chain": "keys"}}
BODIES = {
    "/v1/runs": {"agent": "refunds", "input": plan()},
    "/v1/schedules": {"run": {"agent": "nobody", "input": "Hello."}, "cron": "@yearly"},
    "/v1/agents/{name}/ag-ui": {
        "threadId": "chat",
        "runId": "1",
        "messages": [{"id": "1", "role": "user", "content": plan()}],
    },
    "/v1/runs/cancel": {"status": "waiting", "thread": "private"},
    "/v1/runs/resume": {},
    "/v1/toolsets/{name}/calls": {"tool": "pay"},
    "/v1/callbacks": {"name": "settled", "data": 1},
    "/v1/tenants": {"name": "acme"},
    "/v1/tenants/{name}/caps": {},
    "/v1/endpoints": {"url": "https://127.0.0.1/"},
    "/v1/endpoints/{id}": {},
    "/v1/keys": {"name": "mine", "permissions": ["run"]},
    "/v1/erasures": {"thread": "private"},
    "/v1/runs/{id}/messages": {"text": "Any news?"},
}


@pytest.fixture
async def theirs(latchwork, shop):
    """A run of `owner`, on a thread, that waits for an approval."""
    owner = await latchwork.client_for("owner", "run")
    return await latchwork.run(shop.agent, plan(refund(420)), client=owner, thread="private")


@pytest.fixture
async def try_every_route(latchwork, shop, theirs):
    """Aims each route at that run, and checks that this changed nothing and disclosed nothing."""
    [approval] = await theirs.approvals()
    steps, agents = await theirs.steps(), await latchwork.client.agents()
    names = {
        "runs": theirs.id,
        "approvals": approval.id,
        "threads": "private",
        "tools": "start_refund",
        "agents": "refunds",
    }

    async def attempt(http):
        responses = {}
        for path, operations in latchwork.app.openapi()["paths"].items():
            url = re.sub(r"(\w+)/{\w+}", lambda found: f"{found[1]}/{names.get(found[1], 1)}", path)
            for method in operations if path not in PUBLIC else ():
                body = BODIES.get(path) if method != "get" else None
                response = await http.request(method, url, json=body, params=QUERIES.get(path))
                responses[f"{method.upper()} {path}"] = response
                assert not response.is_success or theirs.id not in response.text
                assert "Ada Example" not in response.text
        assert (await theirs.steps(), await theirs.approvals()) == (steps, [approval])
        assert (await latchwork.client.agents(), shop.paid) == (agents, [])
        assert len(responses) >= 12
        return responses

    return attempt


async def test_every_route_needs_a_live_key(latchwork, try_every_route):
    latchwork.app.state.failures = FailureLimit(0)
    http = (await latchwork.client_for("former", "admin")).http
    await latchwork.revoke("former")
    headers = {"revoked": http.headers["authorization"], "made up": "Bearer lw_x", "none": None}

    for kind, header in headers.items():
        http.headers = {"Authorization": header} if header else {}
        for route, response in (await try_every_route(http)).items():
            assert response.status_code == 401, (kind, route)
            assert "latchwork keys create" in problem(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"


# Every other route names something that is not the stranger's, and answers 404.
FOR_A_STRANGER = {
    "POST /v1/runs": 201,
    "POST /v1/agents/{name}/ag-ui": 200,
    "GET /v1/runs": 200,
    "GET /v1/approvals": 200,
    "GET /v1/schedules": 200,
    "GET /v1/agents": 200,
    "GET /v1/toolsets": 200,
    "GET /v1/calls": 200,
    "GET /v1/incidents": 200,
    "GET /v1/usage": 200,
    "GET /v1/audit/verify": 403,
    "POST /v1/erasures": 403,
    "POST /v1/runs/cancel": 200,
    "POST /v1/runs/resume": 200,
    "POST /v1/callbacks": 403,
    "POST /v1/runs/{id}/end-wait": 403,
    "POST /v1/tenants": 403,
    "GET /v1/tenants": 403,
    "GET /v1/keys": 403,
    "POST /v1/keys": 403,
    "POST /v1/keys/{name}/rotate": 403,
    "POST /v1/keys/{name}/revoke": 403,
    "GET /v1/endpoints": 403,
    "POST /v1/endpoints": 403,
    "GET /v1/endpoints/{id}": 403,
    "PATCH /v1/endpoints/{id}": 403,
    "DELETE /v1/endpoints/{id}": 403,
    "POST /v1/endpoints/{id}/rotate": 403,
    "POST /v1/endpoints/{id}/resume": 403,
    "GET /v1/webhooks": 403,
    "POST /v1/webhooks/{name}/resume": 403,
    "GET /v1/deliveries": 403,
    "POST /v1/deliveries/{id}/resend": 403,
    "POST /v1/tools/{name}/pause": 403,
    "POST /v1/tools/{name}/resume": 403,
}


async def test_another_principals_things_do_not_exist(latchwork, try_every_route):
    stranger = await latchwork.client_for("stranger", "run", "budget", "finance")

    for route, response in (await try_every_route(stranger.http)).items():
        assert response.status_code == FOR_A_STRANGER.get(route, 404), (route, response.text)


async def test_a_key_with_no_built_in_permission_can_do_nothing(latchwork, try_every_route):
    idler = await latchwork.client_for("idler", "coffee")

    for route, response in (await try_every_route(idler.http)).items():
        if response.status_code not in (403, 404):
            assert response.json().get("items") == [], (route, response.text)


async def test_starting_does_not_allow_deciding_nor_deciding_steering(latchwork, theirs):
    maria = await latchwork.client_for("maria", "approve")
    [approval] = await maria.approvals()
    assert (await maria.get(theirs.id)).status == "waiting"
    owner = theirs._client

    for forbidden in (
        owner.approve(approval.id),
        owner.reject(approval.id),
        maria.cancel(theirs.id),
        maria.resume(theirs.id),
        maria.start("refunds", plan()),
    ):
        with pytest.raises(ApiError) as refusal:
            await forbidden
        assert refusal.value.status == 403
    assert (await theirs.cancel()).status == "cancelled"


async def test_raising_a_ceiling_takes_the_budget_permission(latchwork, shop):
    plain = await latchwork.client_for("plain", "run")
    trusted = await latchwork.client_for("trusted", "run", "budget")
    halted = await latchwork.run(shop.agent, plan(), client=plain, budget={"steps": 0})

    for steps in (51, None):
        with pytest.raises(ApiError, match="'budget'"):
            await plain.start("refunds", plan(), budget={"steps": steps})
        with pytest.raises(ApiError, match="'budget'"):
            await halted.resume(budget={"steps": steps})
    assert (await trusted.start("refunds", plan(), budget={"steps": 51})).budget.steps == 51


async def test_keys_are_stored_hashed(latchwork, theirs):
    secret = theirs._client.http.headers["authorization"].removeprefix("Bearer lw_")
    pool = (await latchwork.backend()).pool

    tables = await pool.fetch("select tablename from pg_tables where schemaname = 'latchwork'")
    stored = str([await pool.fetch(f"select t::text from {name} t") for [name] in tables])

    assert "owner" in stored
    assert len(secret) >= 32
    assert secret[:12] not in stored


async def test_a_host_application_mounts_the_api_and_says_who_is_asking(latchwork, shop):
    async def authenticate(request):
        name = request.headers.get("x-staff")
        return Principal(name, {"run"}) if name else None

    host, api = FastAPI(), create_app(latchwork.settings, authenticate=authenticate)
    host.mount("/agents", api)
    transport = httpx2.ASGITransport(host)
    async with httpx2.AsyncClient(transport=transport, base_url="http://host.test") as http:

        async def start(headers):
            return await http.post("/agents/v1/runs", json=BODIES["/v1/runs"], headers=headers)

        try:
            assert (await start({"x-staff": "sam"})).json()["principal"] == "sam"
            await latchwork.revoke("sam")
            for headers in ({}, {"x-staff": "sam"}, {"x-staff": "tester"}):  # "tester" has a key.
                problem(await start(headers), 401)
        finally:
            await api.state.connections.aclose()
