"""Fixtures for the console's tests, which share one browser and one HTTP server.

The browser is Chromium, or Firefox with `CONSOLE_BROWSER=firefox`. Firefox ESR 153 needs an
older Playwright, such as 1.62, since 1.66 sends a command that it lacks.

The server forwards each request to the current test's app.
"""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn
from playwright.async_api import async_playwright, expect

from latchwork.cli.hosting.api_server import listen
from latchwork.store.auth import keys

PATIENCE_MS = 30_000
# Block name resolution, or Chromium would contact Google's hosts at every start.
QUIET = [
    "--disable-gpu",
    "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Turn off Firefox's own network services, and let it resolve no name but localhost.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.dns.localDomains": "localhost",
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
BROWSER = os.environ.get("CONSOLE_BROWSER", "chromium")
PROGRAMS = {"chromium": ["chromium"], "firefox": ["firefox-esr", "firefox"]}


@pytest.fixture(scope="package")
async def browser_for():
    """Returns the browser for a colour scheme. Firefox cannot emulate one, so it has one each."""
    if BROWSER not in PROGRAMS:
        pytest.fail(f"CONSOLE_BROWSER is {BROWSER!r}, but must be one of {list(PROGRAMS)}.")
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)):
        absent = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        absent(f"There is no `{BROWSER}` on PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    launched = {}

    async def launch(scheme):
        if BROWSER == "chromium":
            return await playwright.chromium.launch(executable_path=program, args=QUIET)
        return await playwright.firefox.launch(
            channel="moz-firefox",  # This drives an ordinary Firefox, through WebDriver BiDi.
            executable_path=program,
            firefox_user_prefs=FIREFOX_PREFERENCES
            | {"layout.css.prefers-color-scheme.content-override": int(scheme != "dark")},
            env={**os.environ, "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )

    async def browser(scheme):
        scheme = "dark" if (BROWSER, scheme) == ("firefox", "dark") else "light"
        if scheme not in launched:
            launched[scheme] = await launch(scheme)
        return launched[scheme]

    async with async_playwright() as playwright:
        yield browser


@pytest.fixture(scope="package")
async def _server():
    site = SimpleNamespace()

    async def current_app(scope, receive, send):
        await site.app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(current_app, lifespan="off", log_config=None))
    with listen() as listener:
        site.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([listener])  # Not `serve`, which would take over Ctrl-C.
        ticking = asyncio.create_task(server.main_loop())
        yield site
        server.should_exit = server.force_exit = True
        await ticking
        await server.shutdown()


@pytest.fixture
def site(_server, latchwork):
    """The shared server, with its `url` and the `app` that it serves, which a test may replace."""
    _server.app = latchwork.app
    return _server


@pytest.fixture
def key_for(latchwork):
    async def create(name, *permissions):
        return await keys.create((await latchwork.backend()).pool, name, permissions)

    return create


@pytest.fixture
async def new_page(browser_for, site):
    """Opens a page with no cookies. A script error or a CSP violation fails the test.

    Do not end a test during a navigation: closing the browser's context can then hang.
    """
    faults = []

    def note(message):
        if "Content Security Policy" in message.text.replace("-", " "):
            faults.append(message.text)

    async def open_page(**options):
        browser = await browser_for(options.get("color_scheme"))
        context = await browser.new_context(base_url=site.url, **options)
        exits.push_async_callback(context.close)
        context.set_default_timeout(PATIENCE_MS)
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note)
        return page

    async with AsyncExitStack() as exits:
        yield open_page
    assert faults == []


@pytest.fixture
def page_for(new_page, key_for, site):
    """Opens a blank page that is signed in as a new principal with the given permissions."""

    async def sign_in(name, *permissions, **options):
        page, form = await new_page(**options), {"key": await key_for(name, *permissions)}
        headers = {"Origin": site.url}
        await page.request.post("/console/sign-in", form=form, headers=headers, max_redirects=0)
        return page

    return sign_in


@pytest.fixture
async def http_for(latchwork, key_for):
    """Makes a plain HTTP client of the console, which is signed in if it is given a name."""

    async def sign_in(name=None, *permissions):
        client = httpx2.AsyncClient(
            base_url="http://latchwork.test/console",
            headers={"Sec-Fetch-Site": "same-origin"},
            transport=httpx2.ASGITransport(latchwork.app),
        )
        await exits.enter_async_context(client)
        if name:
            await client.post("/sign-in", data={"key": await key_for(name, *permissions)})
        return client

    async with AsyncExitStack() as exits:
        yield sign_in
