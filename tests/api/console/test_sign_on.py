"""Single sign-on, in a real browser and against a real OpenID provider (npm's oidc-provider)."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
import uvicorn
from playwright.async_api import expect

from latchwork import create_app
from latchwork.cli.hosting import api_server
from latchwork.store.auth import keys, principals
from tests.api.console.desk import REQUEST, SENTENCE, Desk
from tests.api.routes.test_proxies import proxy
from tests.deploy.front import make_certificate
from tests.support.npm import install_npm_packages

CONFIG = """
public_url = "{public_url}"

[oidc]
issuer = "{issuer}"
audience = "latchwork"
roles = {{ support = ["run"], finance = ["approve"] }}
{more}

[oidc.console]
{client}
"""
CONFIDENTIAL = 'client_id = "console"\nclient_secret_env = "CONSOLE_SECRET"'
ACCOUNTS = {
    "ann": {"roles": ["finance"], "email": "ann@example.test", "email_verified": True},
    "sam": {"roles": ["support", "finance"], "email": "sam@example.test"},
    "ivy": {"roles": ["interns"]},
}


@pytest.fixture(scope="module")
async def _identity_provider(pytestconfig, tmp_path_factory, _server):
    pinned = Path(__file__).with_name("provider")
    folder = install_npm_packages(pytestconfig, pinned)
    shutil.copy(pinned / "serve.js", folder)
    accounts = tmp_path_factory.mktemp("provider") / "accounts.json"
    with api_server.listen() as front:
        tls_url = f"https://127.0.0.1:{front.getsockname()[1]}/agents"
        callbacks = [f"{url}/console/sign-on-callback" for url in (_server.url, tls_url)]
        node = await asyncio.create_subprocess_exec(
            "node", folder / "serve.js", accounts, *callbacks, stdin=PIPE, stdout=PIPE
        )
        while not (line := (await node.stdout.readline()).decode()).startswith("issuer "):
            assert line, "The provider did not start."
        yield SimpleNamespace(url=line.split()[1], accounts=accounts, front=front, tls_url=tls_url)
        await node.communicate(b"\n")


@pytest.fixture
def idp(_identity_provider):
    """The provider. `change(name, **claims)` edits one of its accounts."""

    def change(name, **claims):
        accounts[name] = accounts.get(name, {}) | claims
        _identity_provider.accounts.write_text(json.dumps(accounts))

    accounts, _identity_provider.change = dict(ACCOUNTS), change
    change("ann")
    return _identity_provider


@pytest.fixture
async def configure(latchwork, site, idp, tmp_path, monkeypatch):
    """An async function that makes the site serve an API with single sign-on."""

    async def serve(more="", client=CONFIDENTIAL, public_url=site.url, secret="a-dummy-secret"):
        text = CONFIG.format(public_url=public_url, issuer=idp.url, more=more, client=client)
        (path := tmp_path / "latchwork.toml").write_text(text)
        monkeypatch.setenv("LATCHWORK_CONFIG", str(path))
        monkeypatch.setenv("CONSOLE_SECRET", secret)
        site.app = create_app(latchwork.settings)
        await exits.enter_async_context(site.app.router.lifespan_context(site.app))

    async with AsyncExitStack() as exits:
        yield serve


async def sign_on(page, account=None):
    """Press the button, and log in at the provider if an account is given."""
    await page.get_by_role("link", name="Continue with single sign-on").click()
    if account:
        await page.get_by_label("Account").fill(account)
        await page.get_by_role("button", name="Log in").click()


async def signed_on(new_page, account, path="/console/"):
    page = await new_page()
    await page.goto(path)
    await sign_on(page, account)
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page


async def refusal(new_page, account):
    page = await new_page()
    await page.goto("/console/")
    await sign_on(page, account)
    why = await page.get_by_role("alert").inner_text()
    assert "latchwork_session" not in [each["name"] for each in await page.context.cookies()]
    return why


async def test_an_approver_follows_a_link_signs_on_and_decides(latchwork, configure, new_page):
    desk = Desk()
    run = await latchwork.run(desk.refunding(), REQUEST)
    [approval] = await run.approvals()
    await configure('name_claim = "email"')
    page, urls = await new_page(), []
    page.on("request", lambda request: urls.append(urlsplit(request.url)))

    await page.goto(f"/console/approvals/{approval.id}")
    await sign_on(page, "ann")
    await expect(page.get_by_role("heading", level=1)).to_have_text(SENTENCE)
    await page.get_by_role("button", name="Approve", exact=True).click()
    await page.get_by_role("link", name="Follow the run").click()
    await expect(page.locator("#header .badge")).to_have_text("succeeded")

    assert [each.decided_by for each in await run.approvals("approved")] == ["ann@example.test"]
    [asked] = [dict(parse_qsl(url.query)) for url in urls if url.path == "/auth"]
    assert (asked["code_challenge_method"], asked["scope"]) == ("S256", "openid profile email")
    ours = [each for each in await page.context.cookies() if each["domain"] == "127.0.0.1"]
    assert [(each["name"], each["httpOnly"]) for each in ours] == [("latchwork_session", True)]


async def test_expiry_and_sign_out_say_so_and_lead_back(latchwork, site, configure, new_page):
    await configure(client='client_id = "public"\nsession_hours = 2')
    pool, path = (await latchwork.backend()).pool, "/console/runs?status=halted"
    page = await signed_on(new_page, "sam", path)
    await pool.execute("update sessions set expires_at = expires_at - interval '2 hours'")

    await page.reload()
    await expect(page.get_by_role("status")).to_contain_text("Your session has expired.")
    await sign_on(page)  # The provider still knows the person.
    await expect(page).to_have_url(site.url + path)

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("status")).to_contain_text("You have signed out")
    assert await pool.fetchval("select count(*) from sessions") == 0
    await sign_on(page, "ann")  # Now it asks, so someone else can use this browser.
    await expect(page.locator(".viewer")).to_contain_text("ann")
    assert page.url == site.url + path


async def test_typed_text_outlasts_an_expired_session(latchwork, configure, new_page):
    run = await latchwork.run(Desk().refunding(), REQUEST)
    [approval] = await run.approvals()
    await configure()
    page = await signed_on(new_page, "ann", f"/console/approvals/{approval.id}")
    await page.get_by_text("Reject…").click()
    await page.get_by_label("Reason").fill("It was refunded by hand.")
    await (await latchwork.backend()).pool.execute("update sessions set expires_at = clock()")
    await page.context.clear_cookies(domain="localhost")  # The provider forgets the person too.

    await page.get_by_role("button", name="Reject", exact=True).click()
    await expect(page.get_by_role("status")).to_contain_text("was not carried out")
    await sign_on(page, "ann")

    await expect(page.get_by_label("Reason")).to_have_value("It was refunded by hand.")
    await page.get_by_role("button", name="Reject", exact=True).click()
    await expect(page.get_by_role("status")).to_contain_text("Reason: It was refunded by hand.")


async def test_a_session_loses_what_its_person_loses(latchwork, idp, configure, new_page):
    await configure()
    pool, first = (await latchwork.backend()).pool, await signed_on(new_page, "sam")
    agents = first.get_by_role("link", name="Agents", exact=True)
    await expect(agents).to_be_visible()

    idp.change("sam", roles=["finance"])
    await signed_on(new_page, "sam")
    confirmed = (await principals.find(pool, "sam")).vouched_at
    await first.reload()
    await expect(agents).to_have_count(0)
    assert (await principals.find(pool, "sam")).vouched_at == confirmed

    await latchwork.revoke("sam")
    assert await refusal(new_page, "sam") == "sam was revoked, or is the name of a key."
    await keys.restore(pool, "sam")
    await first.reload()
    await expect(first.get_by_role("status")).to_contain_text("your access was revoked")


async def test_a_refusal_says_why(configure, new_page, key_for):
    await configure()
    assert "[oidc.roles] does not list 'interns'" in await refusal(new_page, "ivy")
    await key_for("ann", "admin")
    assert "is the name of a key" in await refusal(new_page, "ann")
    page = await new_page()
    await page.goto("/console/runs")
    await sign_on(page)
    await page.get_by_role("button", name="Cancel").click()
    await expect(page.get_by_role("alert")).to_contain_text("The <b>user</b> cancelled")
    await sign_on(page, "sam")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Runs")

    await configure('name_claim = "email"')
    assert "email address is not verified" in await refusal(new_page, "sam")
    await configure('algorithms = ["ES256"]')
    assert "RS256" in await refusal(new_page, "sam")
    await configure(secret="a-wrong-secret")
    assert "invalid_client" in await refusal(new_page, "sam")


async def test_a_session_stays_in_the_claimed_tenant(latchwork, idp, configure, new_page):
    shop = await latchwork.client_for("shop", "run", tenant="acme")
    await latchwork.client.create_tenant("globex")
    run = await latchwork.run(Desk().refunding(), REQUEST, client=shop)
    await configure('tenant_claim = "org"')
    assert "no 'org' claim" in await refusal(new_page, "ann")
    idp.change("ann", org="initech")
    assert "its tenant is unknown" in await refusal(new_page, "ann")

    pages = {}
    for tenant in ("acme", "globex"):
        idp.change("ann", org=tenant)
        pages[tenant] = await signed_on(new_page, "ann")

    for tenant, status in {"acme": 200, "globex": 404}.items():
        assert (await pages[tenant].request.get(f"/console/runs/{run.id}")).status == status
    await latchwork.client.suspend_tenant("acme")
    assert (await pages["acme"].request.get(f"/console/runs/{run.id}")).status == 403
    await pages["acme"].goto("/console/sign-in")
    await expect(pages["acme"].get_by_role("alert")).to_have_text("The tenant acme is suspended.")


async def test_an_answer_counts_once_and_only_for_the_try_that_asked(configure, site):
    await configure()

    async def answer_for(browser):
        form = await browser.get("/console/sign-on", follow_redirects=True)
        step = await browser.post(form.url, data={"account": "ann"})
        return (await browser.send(step.next_request)).headers["location"]

    def browser(**options):
        return httpx2.AsyncClient(base_url=site.url, trust_env=False, **options)

    async with browser() as ann, browser() as other:
        answer, own = await answer_for(ann), await answer_for(other)
        assert "began in another browser" in (await other.get(answer)).text
        code = httpx2.URL(answer).params["code"]
        swapped = await other.get(httpx2.URL(own).copy_set_param("code", code))
        assert (swapped.status_code, "invalid_grant" in swapped.text) == (403, True)

    async with browser() as ann:
        answer = await answer_for(ann)
        async with browser(cookies=httpx2.Cookies(ann.cookies)) as copy:
            await configure()  # Another API process can finish what this one began.
            assert (await ann.get(answer)).headers["location"] == "/console/"
            assert "invalid_grant" in (await copy.get(answer)).text


@asynccontextmanager
async def serving_tls(app, listener, certificate):
    key = certificate.with_suffix(".key")
    config = uvicorn.Config(
        app, lifespan="off", log_config=None, ssl_certfile=certificate, ssl_keyfile=key
    )
    server = api_server._Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        await running


async def test_it_works_behind_a_tls_proxy(site, idp, configure, new_page, tmp_path):
    certificate = make_certificate("openssl", tmp_path / "proxy.pem", "IP:127.0.0.1")
    await configure(public_url=idp.tls_url)
    async with (
        httpx2.AsyncClient(base_url=site.url, trust_env=False) as upstream,
        serving_tls(proxy(upstream, "/agents", strips=True), idp.front.dup(), certificate),
    ):
        page, url = await new_page(ignore_https_errors=True), f"{idp.tls_url}/console/trends"
        await page.goto(url)
        await sign_on(page, "sam")
        await expect(page).to_have_url(url)
        [cookie] = await page.context.cookies(url)
        assert (cookie["secure"], cookie["path"]) == (True, "/agents/console")

        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("status")).to_contain_text("You have signed out")
        await sign_on(page, "sam")
        await expect(page).to_have_url(url)
        await page.wait_for_load_state()
