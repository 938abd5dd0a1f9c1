"""Sessions, and what keeps other sites and other principals out."""

from contextlib import aclosing

import pytest
from fastapi import FastAPI, HTTPException
from playwright.async_api import expect

from latchwork.api import create_app
from latchwork.api.console.app import ROUTERS
from latchwork.store.auth import sessions
from latchwork.store.auth.principals import Principal
from tests.api.console.desk import REQUEST, SENTENCE, Desk

FORMS = {
    "{decision}": ("approve", "edit", "reject"),
    "{form}": ("cancel", "undo", "message", "resume", "fork", "review", "end-wait"),
    "{kind}": ("data", "error", "progress"),
    "{step}": ("preview", "confirm"),
    "{switch}": ("pause", "resume"),
}
CHANGES = {"keys": "revoke?name=rex", "schedules": "pause", "tenants": "suspend"}


def routes(run, approval):
    """Every route but those for signing in and out, aimed at this run."""
    for route in (route for router in ROUTERS for route in router.routes):
        subject = approval if route.path.startswith("/approvals") else run
        path = route.path.replace("{id}", subject).replace("{name}", "billing")
        path = path.replace("{change}", CHANGES.get(path.split("/")[1], ""))
        start, _, last = path.replace("{number}", "3").replace("{call}", "3.0").rpartition("/")
        if not last.startswith("sign-"):
            yield from ((*route.methods, f"{start}/{end}") for end in FORMS.get(last, [last]))


async def waiting_run(latchwork):
    run = await latchwork.run(Desk().refunding(), REQUEST)
    [approval] = await run.approvals()
    return run, approval


async def test_a_link_leads_through_sign_in_and_back_by_keyboard(latchwork, new_page, key_for):
    _, approval = await waiting_run(latchwork)
    page = await new_page()
    await page.goto(f"/console/approvals/{approval.id}")
    await page.get_by_label("Key").press_sequentially("lw_wrong\n")
    await expect(page.get_by_role("alert")).to_have_text("This key is unknown or was revoked.")
    await expect(page.get_by_label("Key")).to_be_focused()
    await page.keyboard.insert_text(f" {await key_for('ann', 'approve')} ")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(SENTENCE)

    [cookie] = await page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/console")
    await page.get_by_role("button", name="Sign out").press("Enter")
    await expect(page.get_by_label("Key")).to_be_visible()
    await page.context.add_cookies([cookie])
    await page.goto("/")
    await expect(page.get_by_label("Key")).to_be_visible()


async def test_a_session_ends_with_its_key_though_the_name_gets_another(
    latchwork, http_for, key_for
):
    ann = await http_for("ann", "approve")
    assert (await ann.get("/")).status_code == 200
    await latchwork.revoke("ann")
    assert (await ann.get("/")).headers["location"] == "/console/sign-in"
    await key_for("ann", "admin")
    assert (await ann.get("/")).headers["location"] == "/console/sign-in"


async def test_a_link_works_once_and_sessions_and_links_expire(latchwork, http_for, key_for):
    pool, key = (await latchwork.backend()).pool, await key_for("dev", "admin")
    code, late = await sessions.link(pool, key), await sessions.link(pool, key)
    first, second = await http_for(), await http_for()
    assert await sessions.holder(pool, code) is None
    for _ in range(2):
        assert (
            "Nothing waits"
            in (await first.get(f"/sign-in?code={code}", follow_redirects=True)).text
        )
    assert "has been used" in (await second.get(f"/sign-in?code={code}")).text
    assert await sessions.redeem(pool, first.cookies["latchwork_session"]) is None

    await pool.execute("update sessions set expires_at = now()")
    assert "has expired" in (await second.get(f"/sign-in?code={late}")).text
    assert (await first.get("/")).status_code == 303


@pytest.mark.parametrize(
    ("referrer", "page"),
    [
        ("/console/runs?status=halted", "/runs?status=halted"),
        ("/console/approvals/apr_1/edit", "/approvals/apr_1"),
        ("/elsewhere", "/runs/run_1"),
    ],
)
async def test_a_form_sent_too_late_says_so_and_leads_back(latchwork, http_for, referrer, page):
    ann = await http_for("ann", "approve")
    await (await latchwork.backend()).pool.execute("update sessions set expires_at = now()")
    headers = {"Referer": f"http://latchwork.test{referrer}"}

    form = await ann.post("/runs/run_1/cancel", headers=headers, follow_redirects=True)

    assert "Your session has expired. What you sent was not carried out." in form.text
    assert f'name="next" value="{page}"' in form.text


async def test_a_host_can_send_strangers_to_its_own_sign_in(latchwork, http_for):
    async def authenticate(request):
        raise HTTPException(303, headers={"Location": f"/login?then={request.url.path}"})

    latchwork.app.state.authenticate = authenticate
    answer = await (await http_for()).get("/runs")

    assert (answer.status_code, answer.headers["location"]) == (303, "/login?then=/console/runs")


async def test_signing_in_leads_nowhere_but_into_the_console(http_for, key_for):
    http, key = await http_for(), await key_for("ann", "approve")
    for wanted in ("https://other.test", "//other.test", "/../x", "/%2E%2e/x", "\\other.test"):
        sent = await http.post("/sign-in", data={"key": key, "next": wanted})
        inside = "/console//other.test" if wanted == "//other.test" else "/console/"
        assert sent.headers["location"] == inside, wanted
    over_tls = await http.post("/sign-in", data={"key": key}, headers={"Origin": "https://a.test"})
    assert "Secure" in over_tls.headers["set-cookie"]


async def test_no_route_serves_a_stranger_a_revoked_key_or_another_principal(latchwork, http_for):
    run, approval = await waiting_run(latchwork)
    nobody, revoked = await http_for(), await http_for("rex", "admin")
    other = await http_for("olga", "run", "budget")
    await latchwork.revoke("rex")
    before = await run.steps()
    for method, path in routes(run.id, approval.id):
        for http in (nobody, revoked):
            answer = await http.request(method, path)
            assert answer.headers["location"].startswith("/console/sign-in"), path
        answer = await other.request(method, path)
        assert "Acme" not in answer.text, path
        is_hidden = any(each in path for each in (run.id, approval.id, "/tenants", "/toolsets"))
        assert (answer.status_code == 404) == is_hidden, path
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store"
    assert await run.steps() == before


async def test_an_approver_reads_a_run_but_cannot_steer_it(latchwork, http_for):
    run, _ = await waiting_run(latchwork)
    ann = await http_for("ann", "approve")
    assert "Cancel the run" not in (await ann.get(f"/runs/{run.id}")).text
    for form in ("cancel", "undo", "message", "resume", "fork"):
        assert (await ann.post(f"/runs/{run.id}/{form}")).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://latchwork.test"},
        {"Origin": "http://latchwork.test:8080"},
        {"Origin": "null"},
        {},
    ],
)
async def test_no_form_is_taken_from_another_site(latchwork, http_for, headers):
    admin = await http_for("root", "admin")
    del admin.headers["Sec-Fetch-Site"]
    forms = [path for method, path in routes("run_1", "apr_1") if method == "POST"]
    for path in (*forms, "/sign-in", "/sign-out"):
        answer = await admin.post(path, headers=headers)
        assert answer.status_code == 403
        assert "not sent from a page of the console" in answer.text


async def test_it_works_under_a_prefix_with_the_hosts_own_sign_in(latchwork, site, new_page):
    async def authenticate(request):
        name = request.cookies.get("staff")
        return name and Principal(name, {"approve"})

    desk = Desk()
    run = await latchwork.run(desk.refunding(), REQUEST)
    site.app, mounted = FastAPI(), create_app(latchwork.settings, authenticate=authenticate)
    site.app.mount("/ops/agents", mounted)
    page, missing = await new_page(), []
    page.on("response", lambda answer: answer.status >= 400 and missing.append(answer.url))
    async with aclosing(mounted.state.connections):
        await page.goto(f"/ops/agents/console/runs/{run.id}")
        assert page.url == f"{site.url}/ops/agents/console/sign-in?next=%2Fruns%2F{run.id}"
        await page.context.add_cookies([{"name": "staff", "value": "ann", "url": site.url}])
        await page.get_by_role("link", name="continue").click()
        await expect(page).to_have_url(f"{site.url}/ops/agents/console/runs/{run.id}")
        await page.goto("/ops/agents/console/sign-in")
        await expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
        await page.get_by_role("button", name="Approve", exact=True).click()
        await page.get_by_role("link", name="Follow the run").click()
        await expect(page.locator("#header .badge")).to_have_text("succeeded")
    assert [each.decided_by for each in await run.approvals("approved")] == ["ann"]
    assert (desk.refunds, missing) == ([(420, "")], [])
