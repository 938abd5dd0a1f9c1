"""Another tenant's admin tries every route and every page, with real ids.

The routes come from the OpenAPI document and the console's routers. A new one fails this test until
`NAMES` has something real for its path and, unless it answers 404, `ANSWERS` has its status.
"""

import re

import httpx2
import pytest

from latchwork import Agent, Attachment, Pending, tool, use
from latchwork.api import api_docs
from latchwork.api.console.app import ROUTERS
from latchwork.store import totals
from latchwork.store.db import tenancy
from latchwork.store.db.database import atomically
from tests.api.streams.wire import key_of
from tests.support.plans import follower, plan, until_delivered
from tests.support.shop import Shop, refund
from tests.toolsets.bank import Bank

SECRET = "canary"
PUBLIC = ("/healthz", "/readyz", "/console/sign-")

# These name nothing of the other tenant's, or act on the intruder's own tenant alone.
ANSWERS = {
    200: """
        GET /v1/runs, GET /v1/approvals, GET /v1/schedules, GET /v1/agents, GET /v1/incidents,
        GET /v1/threads/{name}/messages, GET /v1/endpoints, GET /v1/deliveries,
        GET /v1/usage, GET /v1/tenants, GET /v1/keys, GET /v1/toolsets, GET /v1/calls,
        GET /v1/toolsets/{name}/tools, GET /v1/audit/verify, POST /v1/erasures, POST /v1/callbacks,
        POST /v1/runs/cancel, POST /v1/runs/resume, POST /v1/agents/{name}/ag-ui,
        GET /console/, GET /console/waiting, GET /console/agents, GET /console/agents/{name},
        GET /console/trends, GET /console/runs, GET /console/timeline, GET /console/selection,
        GET /console/calls, GET /console/toolsets/{name}, GET /console/keys, GET /console/caps,
        POST /console/keys/create, GET /console/schedules, GET /console/agents/{name}/schedules,
        GET /console/erase""",
    201: "POST /v1/runs, POST /v1/schedules, POST /v1/keys, POST /v1/toolsets/{name}/calls",
    204: "POST /v1/tools/{name}/pause, POST /v1/tools/{name}/resume",
    303: """
        POST /console/agents/{name}/start, POST /console/agents/{name}/{switch},
        POST /console/toolsets/{name}/{switch}, POST /console/caps/set,
        POST /console/agents/{name}/schedules/create""",
    403: "POST /v1/tenants, GET /v1/webhooks, POST /v1/webhooks/{name}/resume",
    409: "POST /console/selection/{decision}",
    422: "POST /v1/endpoints",
}
# These are 404 for a tenant's own admin too.
NOT_THE_OWNERS = (
    *("GET /console/tenants", "GET /console/tenants/{name}", "POST /console/tenants"),
    *("POST /console/tenants/{name}/{change}", "POST /console/agents"),
)
STATUSES = {each.strip(): status for status, text in ANSWERS.items() for each in text.split(",")}


@tool.write
def send_letter() -> str | Pending:
    """Send a letter, and wait for the reply."""
    return Pending("reply")


@pytest.fixture
async def theirs(latchwork, provider, acme, connect):
    """Gives `acme` one of everything, and returns what each path's parameters should be."""
    shop, bank = Shop(), Bank()
    agent = follower(*shop.tools, send_letter, name="refunds")
    desk = Agent("desk", provider.alias())
    provider.queue(SECRET)
    await latchwork.serve(agent, desk, bank.toolset)
    # The worker of these tests sends no webhooks.
    endpoint = await connect(latchwork.client, "acme").create_endpoint(
        "http://127.0.0.1/", description=SECRET, allow_private=True
    )
    own = {"client": acme, "user": "ada", "metadata": {"note": SECRET}}
    ended = await latchwork.run(desk, SECRET, **own)
    pending = await latchwork.run(agent, plan(use("send_letter")), **own)
    files = [Attachment(SECRET.encode(), "invoice.txt")]
    waiting = await latchwork.run(agent, plan(refund(420)), thread="t", attachments=files, **own)
    [approval] = await waiting.approvals()
    call = await acme.call("bank", "pay", {"amount": 420}, user="ada", context=SECRET)
    schedule = await acme.create_schedule("refunds", SECRET, cron="@yearly", user="ada")
    await acme.create_key("app", ["run"])
    await until_delivered(latchwork)
    return {
        "runs/{id}": waiting.id,
        "ended": ended.id,
        "pending": pending.id,
        "steps/{number}": str((await ended.steps("model"))[0].number),
        "threads/{id}": waiting.id,
        "approvals/{id}": approval.id,
        "calls/{id}": call.id,
        "schedules/{id}": schedule.id,
        "threads/{name}": "t",
        "resources/{name}": "order:A",
        "tenants/{name}": "acme",
        "keys/{name}": "app",
        "endpoints/{id}": endpoint.id,
        "deliveries/{id}": (await anext(acme.deliveries())).id,
    }


NAMES = {
    "agents/{name}": "refunds",
    "toolsets/{name}": "bank",
    "tools/{name}": "order_status",
    "webhooks/{name}": "any",
    "calls/{call}": "1.0",
    "callbacks/{call}": "1.0",
    "attachments/{number}": "1",
}
# These are the words with which the console's forms end their paths.
FORMS = {
    "{decision}": "approve reject",
    "{form}": "message resume release fork review end-wait cancel undo",
    "{switch}": "pause resume",
    "{kind}": "progress data error",
    "{step}": "preview confirm",
    "/keys/{change}": "rotate revoke",
    "/schedules/{id}/{change}": "pause resume trigger delete",
    "/tenants/{name}/{change}": "suspend resume erase",
}


def requests(app, theirs):
    """Yield each route's name with the arguments of a request that aims it at `theirs`."""
    run, approval = theirs["runs/{id}"], theirs["approvals/{id}"]
    start = {"agent": "refunds", "input": plan(), "thread": "t", "user": "ada"}
    bodies = {
        "start_run": start,
        "create_schedule": {"run": start, "cron": "@yearly"},
        "erase": {"user": "ada"},
        "send_callback": {"name": "reply", "data": "Yes."},
        "cancel_runs": {"status": "waiting"},
        "resume_runs": {},
        "create_endpoint": {"url": "https://127.0.0.1/"},
        "make_call": {"tool": "invoice", "arguments": {"id": "1"}},
    }
    query = {"chain": run, "user": "ada", "resource": "order:A", "name": "app"}
    form = {"text": "Hi.", "reason": "No.", "open": approval, "tool": "order_status"}
    form |= {"field.input": plan(), "verdict": "flagged", "call": "1.0", "run": run}
    form |= {"name": "spare", "permissions": "run", "minutes": "60"}
    form |= {"field.daily_cap": "5", "progress": "Half.", "error": "No.", "field.result": "Yes."}
    routes = [
        (method.upper(), path, operation)
        for path, operations in app.openapi()["paths"].items()
        for method, operation in operations.items()
    ]
    pages = [route for router in ROUTERS for route in router.routes]
    routes += [(method, f"/console{it.path}", None) for it in pages for method in it.methods]
    for method, path, operation in routes:
        if path.startswith(PUBLIC):
            continue
        if operation is None:
            form["overlap"] = "0" if "/keys/" in path else "skip"
            form["tool"] = "mail" if "/toolsets/" in path else "order_status"
            options = {
                "params": query | {"id": approval},
                "data": dict(form) if method == "POST" else None,
            }
        else:
            name, taken = operation["operationId"], operation.get("parameters", ())
            wanted = {it["name"] for it in taken if it.get("required") or "/threads/" in path}
            example = next(iter(api_docs.EXAMPLES.get(name, {}).values()), None)
            options = {"params": {key: query[key] for key in wanted & query.keys()}}
            options["json"] = bodies.get(name, example)
        for url in urls(path, NAMES | theirs):
            yield f"{method} {path}", {"method": method, "url": url, **options}


def urls(path, names):
    """Return a path's addresses, with the run that suits it."""
    if re.search(r"/runs/{id}/(events|ag-ui|steps/)", path):  # A waiting run's stream never ends.
        names = names | {"runs/{id}": names["ended"]}
    elif "/runs/{id}/callbacks" in path:
        names = names | {"runs/{id}": names["pending"]}
    words = next((words.split() for end, words in FORMS.items() if path.endswith(end)), [None])
    for parameter, value in names.items():
        path = path.replace(f"/{parameter}", f"/{parameter.partition('/')[0]}/{value}")
    filled = [f"{path.rpartition('/')[0]}/{word}" if word else path for word in words]
    assert "{" not in filled[0], f"Give {path} something real in NAMES, FORMS or `theirs`."
    return filled


async def signed_in(latchwork, client):
    """Return an HTTP client that has both a client's key and a session of the console."""
    http = httpx2.AsyncClient(
        base_url="http://latchwork.test",
        headers={"Authorization": f"Bearer {key_of(client)}", "Sec-Fetch-Site": "same-origin"},
        transport=httpx2.ASGITransport(latchwork.app),
    )
    await http.post("/console/sign-in", data={"key": key_of(client)})
    return http


async def rows_of_acme(latchwork):
    pool = (await latchwork.backend()).pool
    async with atomically(pool) as connection:  # Otherwise a sweep would move rows meanwhile.
        await totals.add_up_now(connection)
    sql = "select table_name from information_schema.tables where table_schema = $1"
    tables = [table for (table,) in await pool.fetch(sql, tenancy.VIEWS)]
    with tenancy.within("acme"):
        sql = " union all ".join(f"select to_json(it)::text from {it} as it" for it in tables)
        return sorted(row for (row,) in await pool.fetch(sql))


async def test_another_tenants_admin_sees_nothing_and_changes_nothing(
    latchwork, acme, globex, theirs
):
    before, wrong = await rows_of_acme(latchwork), []
    ids = [value for value in theirs.values() if re.match(r"[a-z]+_[0-9a-f]{20}", value)]
    intruder = await signed_in(latchwork, globex)
    for route, request in requests(latchwork.app, theirs):
        response = await intruder.request(**request)
        # An answer may repeat what the request itself named.
        hidden = [it for it in (SECRET, "acme", *ids) if it not in str(request)]
        told = [it for it in hidden if it in response.text]
        if told or response.status_code != STATUSES.get(route, 404):
            wrong.append(f"{route}: {response.status_code} {told}")
        # Naming the tenant, in the header or as the console's pages do, gains nothing either.
        named = await intruder.request(**request, headers={"Latchwork-Tenant": "acme"})
        asked = await intruder.request(
            **request | {"params": request["params"] | {"tenant": "acme"}}
        )
        if named.status_code != 404 or any(it in asked.text for it in hidden if it != "acme"):
            wrong.append(f"{route} with the tenant named: {named.status_code} {asked.status_code}")
    assert not wrong, "\n".join(wrong)
    assert await rows_of_acme(latchwork) == before

    # Each 404 was due to the tenant, since the owner's same request finds what it names.
    owner = await signed_in(latchwork, acme)
    walk = [each for each in requests(latchwork.app, theirs) if each[0] not in STATUSES]
    walk.sort(key=lambda each: ["GET", "POST", "PATCH", "DELETE"].index(each[1]["method"]))
    found = {
        route
        for route, request in walk
        if not request["url"].endswith("/delete")
        and (await owner.request(**request)).status_code != 404
    }
    assert {route for route, _ in walk} - found == set(NOT_THE_OWNERS)
    for http in (intruder, owner):
        await http.aclose()
