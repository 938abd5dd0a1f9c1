import asyncio
import base64
import json
import socket
from dataclasses import dataclass

import h11
import pytest

from latchwork.webhooks import addresses, sender

SECRET = "whsec_" + base64.b64encode(b"a secret that is only for tests").decode()


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """On loopback. `replies` holds a status with its headers, "hang" or "drop", and then 204."""

    def __init__(self):
        self.replies, self.received, self.url = [], [], None
        self._posted = asyncio.Queue()

    async def next(self):
        return await asyncio.wait_for(self._posted.get(), 60)

    async def handle(self, reader, writer):
        connection, body = h11.Connection(h11.SERVER), b""
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                connection.receive_data(await reader.read(65536))
            elif isinstance(event, h11.Request):
                request = event
            else:
                body += event.data
        headers = {name.decode(): value.decode() for name, value in request.headers}
        reply = self.replies.pop(0) if self.replies else (204, {})
        self.received.append(Posted(request.target.decode(), headers, body))
        self._posted.put_nowait(self.received[-1])
        if reply == "hang":
            await reader.read()
        elif reply != "drop":
            sent = [("connection", "close"), *reply[1].items()]
            writer.write(connection.send(h11.Response(status_code=reply[0], headers=sent)))
        writer.close()


@pytest.fixture
async def receiver():
    receiver = Receiver()
    async with await asyncio.start_server(receiver.handle, "127.0.0.1", 0) as server:
        receiver.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield receiver


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The path of the latchwork.toml in force."""
    monkeypatch.setenv("LATCHWORK_CONFIG", str(path := tmp_path / "latchwork.toml"))
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    return path


@pytest.fixture
def configure(latchwork, receiver, config, monkeypatch):
    """Declare webhooks by name. Each posts to the receiver, at the path of its name."""
    monkeypatch.setattr(sender, "POLL_SECONDS", 0.02)
    latchwork.settings.webhooks = True

    def write(**tables):
        lines = ['public_url = "https://agents.example.com/ops/"']
        for name, table in tables.items():
            table = {"url": f"{receiver.url}/{name}", "secret_env": "HOOK_SECRET"} | table
            lines.append(f"[webhooks.{name}]")
            given = {key: value for key, value in table.items() if value is not None}
            lines += [f"{key} = {json.dumps(value)}" for key, value in given.items()]
        config.write_text("\n".join(lines))

    return write


@pytest.fixture
def names(monkeypatch):
    """The addresses of the names in tenants' URLs. No name server is asked."""
    known = {}

    def look_up(host):
        if host.decode() in known:
            return known[host.decode()]
        numeric = socket.getaddrinfo(host, None, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST)
        return [address[0] for *_, address in numeric]

    monkeypatch.setattr(addresses, "_look_up", look_up)
    return known
