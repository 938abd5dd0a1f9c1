"""The API and the console behind a reverse proxy, under the path that `public_url` names."""

import asyncio
from contextlib import AsyncExitStack, aclosing
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin, urlsplit

import httpx2
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from latchwork import Client, create_app
from latchwork.cli.hosting import api_server
from latchwork.config import ConfigError
from tests.api.console.desk import Desk
from tests.api.streams.wire import all_of, key_of

ADDRESSES = ("href", "src", "action", "formaction")


class Links(HTMLParser):
    """Collects the addresses in a page: those to fetch, and those that forms post to."""

    def __init__(self, html):
        super().__init__()
        self.fetched, self.posted = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        is_post = dict(attrs).get("method") == "post"
        for name, value in attrs:
            is_data = name.startswith("data-") and name != "data-key"  # A shortcut can be "/".
            if name in ADDRESSES or (is_data and (value or "").startswith("/")):
                (self.posted if is_post or name == "formaction" else self.fetched).append(value)


def proxy(upstream, prefix, *, strips):
    """Passes on only what is under `prefix`. As nginx does by default, it replaces `Host`."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.api_route(prefix + "{rest:path}", methods=["GET", "POST"])
    async def forward(request: Request):
        target = request.scope["raw_path"].decode().removeprefix(prefix if strips else "") or "/"
        headers = [(name, value) for name, value in request.headers.raw if name != b"host"]
        url = upstream.base_url.join(f"{target}?{request.url.query}")
        sent = httpx2.Request(request.method, url, headers=headers, content=await request.body())
        answer = await upstream.send(sent, stream=True)

        async def body():
            async with aclosing(answer):
                async for chunk in answer.aiter_raw():
                    yield chunk

        response = StreamingResponse(body(), answer.status_code)
        response.raw_headers = answer.headers.raw  # This keeps each `Set-Cookie` apart.
        return response

    return app


@pytest.fixture
def publish(tmp_path, monkeypatch):
    def write(url):
        (path := tmp_path / "latchwork.toml").write_text(f'public_url = "{url}"')
        monkeypatch.setenv("LATCHWORK_CONFIG", str(path))

    return write


@pytest.fixture(params=["strips", "keeps"])
async def public_url(request, latchwork, publish):
    """The address of an API behind a proxy, which strips the prefix or keeps it."""
    async with AsyncExitStack() as exits:
        enter, front = exits.enter_async_context, exits.enter_context(api_server.listen())
        publish(url := f"http://127.0.0.1:{front.getsockname()[1]}/agents")
        inner = await enter(api_server.serving_api(latchwork.settings))
        upstream = await enter(httpx2.AsyncClient(base_url=inner, trust_env=False))
        app = proxy(upstream, "/agents", strips=request.param == "strips")
        await enter(api_server.serving(app, latchwork.settings, front))
        yield url


async def crawl(browser, start):
    """Fetch all that the console links to, and return the types of content and the forms found."""
    queue, seen, types, forms = [start], set(), set(), set()
    while queue:
        async with browser.stream("GET", queue.pop()) as response:
            page, kind = str(response.url), response.headers["content-type"].partition(";")[0]
            assert response.status_code == 200, page
            types.add(kind)
            links = Links((await response.aread()).decode() if kind == "text/html" else "")
        for link in (*links.fetched, *links.posted):
            assert urljoin(page, link).startswith(start), f"{page} links to {link}"
        forms.update(urljoin(page, link) for link in links.posted)
        for link in links.fetched:
            # Filters multiply the pages, so a path is fetched once with a query and once without.
            parts = urlsplit(url := urldefrag(urljoin(page, link)).url)
            if (parts.path, bool(parts.query)) not in seen:
                seen.add((parts.path, bool(parts.query)))
                queue.append(url)
    return types, forms


async def test_everything_stays_under_the_prefix(latchwork, public_url):
    desk, key, console = Desk(), key_of(latchwork.client), f"{public_url}/console/"
    agents = [desk.refunding(), desk.asking(), desk.halting(), desk.doubting(), desk.reviewed()]
    await latchwork.serve(*agents)
    refunding, *_ = await asyncio.gather(*(latchwork.run(agent, "Go.") for agent in agents))
    origin = {"Origin": public_url.removesuffix("/agents")}

    async with httpx2.AsyncClient(
        follow_redirects=True, trust_env=False, headers=origin
    ) as browser:
        for entrance in ("", "/", "/console"):
            assert (await browser.get(public_url + entrance)).url == f"{console}sign-in"
        asked = await browser.get(f"{console}runs/")
        assert asked.url == f"{console}sign-in?next=%2Fruns"
        admitted = await browser.post(f"{console}sign-in", data={"key": key, "next": "/runs"})
        assert admitted.url == f"{console}runs"
        assert [cookie.path for cookie in browser.cookies.jar] == ["/agents/console"]

        types, forms = await crawl(browser, console)
        assert types >= {"text/html", "text/css", "text/javascript", "text/event-stream"}
        assert {form.rpartition("/")[2] for form in forms} >= {"approve", "cancel", "sign-out"}

        assert "'/agents/openapi.json'" in (await browser.get(f"{public_url}/docs")).text
        described = (await browser.get(f"{public_url}/openapi.json")).json()
        assert described["servers"] == [{"url": "/agents"}]
        foreign = await browser.post(f"{console}sign-out", headers={"Origin": "http://127.0.0.1"})
        assert foreign.status_code == 403
        assert (await browser.post(f"{console}sign-out")).url == f"{console}sign-in?after=sign-out"
        assert not browser.cookies

    async with Client(public_url, key, transport=httpx2.AsyncHTTPTransport()) as client:
        await client.approve((await client.approvals(run=refunding.id))[0].id)
        assert (await all_of(client.stream(refunding.id)))[-1].type == "end"


@pytest.mark.parametrize(
    ("prefix", "mount", "path"),
    [
        ("/agents", "/agents", "/agents/console"),
        ("/ops/agents", "/agents", "/agents/console"),
        ("/con", "", "/console"),
        ("/console", "", "/console"),
        ("/v1", "", "/v1/console"),
        ("/b%C3%BCro", "", "/b%C3%BCro/console"),
    ],
)
async def test_the_prefix_is_added_exactly_once(latchwork, publish, prefix, mount, path):
    publish(f"https://example.test{prefix}/")
    api, host = create_app(latchwork.settings), FastAPI()
    host.mount(mount, api)
    browser = httpx2.AsyncClient(
        base_url="https://example.test",
        headers={"Sec-Fetch-Site": "same-origin"},
        transport=httpx2.ASGITransport(host if mount else api),
    )

    async with api.router.lifespan_context(api), browser:
        admitted = await browser.post(f"{path}/sign-in", data={"key": key_of(latchwork.client)})
        assert (await browser.get(f"{mount}/v1/agents")).status_code == 401

    assert admitted.headers["location"] == f"{prefix}/console/"
    assert f"Path={prefix}/console;" in admitted.headers["set-cookie"]


def test_a_public_url_must_be_an_address(publish):
    publish("example.test/agents")

    with pytest.raises(ConfigError, match=r"public_url: .*URL"):
        create_app()


async def test_an_idle_connection_outlasts_a_load_balancers(latchwork, monkeypatch):
    servers, make = [], api_server._Server
    monkeypatch.setattr(api_server, "_Server", lambda c: servers.append(make(c)) or servers[0])

    async with (
        api_server.serving(latchwork.app, latchwork.settings, api_server.listen()) as url,
        httpx2.AsyncClient(trust_env=False) as http,
    ):
        await http.get(f"{url}/healthz")
        [connection] = servers[0].server_state.connections
        closes_at = connection.timeout_keep_alive_task.when()

    assert closes_at - asyncio.get_running_loop().time() > 60
