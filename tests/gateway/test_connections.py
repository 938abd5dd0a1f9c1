"""Whether an attempt that met a faulty connection may have cost something."""

import asyncio
import resource
import ssl
from contextlib import asynccontextmanager, closing

import pytest

from latchwork.gateway import ModelError, clients
from latchwork.transcript import Message
from tests.deploy.compose import program
from tests.deploy.front import make_certificate
from tests.gateway.asking import ask, failure


@asynccontextmanager
async def serving(answer, tls=None):
    async def handle(reader, writer):
        with closing(writer):
            await answer(reader, writer)

    with closing(await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls)) as server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("abruptly", [False, True])
async def test_a_server_that_hangs_up_on_a_request_may_have_charged(
    gateway, provider, api, abruptly
):
    async def hang_up(reader, writer):
        await reader.readuntil(b"order 7?")
        if abruptly:
            writer.transport.abort()

    async with serving(hang_up) as url:
        error = await failure(gateway, provider.model(api, endpoint=url))

    assert (error.kind, error.may_have_cost) == ("passing", True)
    assert "dropped the connection" in str(error)


async def test_a_server_that_does_not_read_the_request(gateway, provider, api, monkeypatch):
    monkeypatch.setattr(clients, "_CONNECT_TIMEOUT", 2)
    over = asyncio.Event()

    async with serving(lambda *_: over.wait()) as url:
        model = provider.model(api, endpoint=url, idle_timeout=0.1)
        with pytest.raises(ModelError, match="idle_timeout") as raised:
            await ask(gateway, model, Message("user", "x" * 30_000_000))
        over.set()

    assert raised.value.may_have_cost


@pytest.mark.parametrize(("trusted", "said"), [(True, "HTTP 503"), (False, "certificate")])
async def test_a_certificate_is_checked(
    gateway, provider, api, tmp_path, monkeypatch, trusted, said
):
    async def refuse(reader, writer):
        await reader.readuntil(b"order 7?")
        writer.write(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")
        await reader.read()

    certificate = make_certificate(program("openssl"), tmp_path / "server.pem", "IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    async with serving(refuse, tls) as url:
        error = await failure(gateway, provider.model(api, endpoint=url))
        await gateway.aclose()

    assert (said in str(error), error.may_have_cost) == (True, False), error


@pytest.mark.parametrize("wire", ["chat", "messages"])
async def test_no_call_waits_for_a_connection(gateway, provider, wire):
    """The SDKs allow 1,000 connections by default, and aiohttp allows 100."""
    calls, files = 1010, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files[0], 4 * calls), files[1]))
    arrived, one_more, release = [], asyncio.Semaphore(0), asyncio.Event()

    async def hold(reader, writer):
        arrived.append(await reader.readuntil(b"order 7?"))
        one_more.release()
        await release.wait()

    async with serving(hold) as url, asyncio.timeout(60), asyncio.TaskGroup() as group:
        model = provider.model(wire, endpoint=url)
        for _ in range(calls):
            group.create_task(failure(gateway, model))
            await one_more.acquire()
        release.set()

    assert len(arrived) == calls
