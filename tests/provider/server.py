"""The mock provider itself: takes a request, checks it, and sends the reply that is due."""

import asyncio
import inspect
import json
from collections import deque
from contextlib import suppress
from itertools import count

import h11

from latchwork.gateway import resolve
from tests.provider.aliases import ALIASES, toml_table
from tests.provider.breaks import find_breaks
from tests.provider.clouds import ROUTES, alias_fields, denial_of, routed
from tests.provider.connection import Connection
from tests.provider.received import Received
from tests.provider.replies import Cut, Fail, Raw, Stall, as_say
from tests.provider.rules import refusal_of
from tests.provider.speech import error_body, error_events, speak, stream_type

APIS = ("responses", "chat", "messages")
PATHS = {"/v1/responses": "responses", "/v1/chat/completions": "chat", "/v1/messages": "messages"}
PROVIDERS = {"responses": "openai", "chat": "openai-chat", "messages": "anthropic"}

_alias_numbers = count(1)


class MockProvider:
    """See the package's docstring. An exception in `respond` is raised when the mock closes."""

    def __init__(self, respond=None):
        self.respond = respond
        self.requests = []
        self._queue = deque()
        self._connections = set()
        self._crashes = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        ALIASES.remove(self)
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        if self._crashes:
            raise self._crashes[0]

    def queue(self, *replies):
        self._queue.extend(replies)

    @property
    def refused(self):
        return [request for request in self.requests if request.refusal]

    def breaks(self):
        return find_breaks(request for request in self.requests if not request.refusal)

    def endpoint(self, api):
        return self.url if api == "messages" or api in ROUTES else f"{self.url}/v1"

    @property
    def environment(self):
        return {
            "OPENAI_BASE_URL": self.endpoint("chat"),
            "OPENAI_API_KEY": "mock-openai-key",
            "ANTHROPIC_BASE_URL": self.endpoint("messages"),
            "ANTHROPIC_API_KEY": "mock-anthropic-key",
        }

    def toml(self, name, api="chat", **fields):
        """A field given as None is left out: `price=None` makes an unpriced model."""
        defaults = {
            **(
                alias_fields(api)
                if api in ROUTES
                else {"provider": PROVIDERS[api], "model": f"mock-{api}"}
            ),
            "endpoint": self.endpoint(api),
            "context_window": 200_000,
            "price": {"input": 1, "output": 2},
            "retries": 2,
            "retry_delay": 0.01,
        }
        return toml_table(name, defaults | fields)

    def alias(self, api="chat", **fields):
        name = f"mock-{api}-{next(_alias_numbers)}"
        ALIASES.add(self, self.toml(name, api, **fields))
        return name

    def model(self, api="chat", **fields):
        return resolve(self.alias(api, **fields))

    def _accept(self, reader, writer):
        task = asyncio.create_task(self._serve(Connection(reader, writer)))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, connection):
        with suppress(ConnectionError, h11.RemoteProtocolError):
            while received := await connection.receive():
                path, headers, body = received
                if api := PATHS.get(path.partition("?")[0]):
                    request = Received(api, body, headers, path)
                elif not (request := routed(path, headers, body)):
                    await connection.send_whole(404, b"Not found", "text/plain")
                    continue
                denial = denial_of(request)
                request.refusal = denial or refusal_of(request)
                self.requests.append(request)
                reply = Fail(401, denial) if denial else await self._reply_to(request)
                await _send(connection, request, reply)

    async def _reply_to(self, request):
        if request.refusal:
            return Fail(400, request.refusal)
        if not (self._queue or self.respond):
            return Fail(400, "The mock provider has no reply left.")
        try:
            reply = self._queue.popleft() if self._queue else self.respond(request)
            reply = await reply if inspect.isawaitable(reply) else reply
            return reply if isinstance(reply, Fail | Raw | Cut | Stall) else as_say(reply)
        except Exception as crash:
            self._crashes.append(crash)
            return Fail(400, f"The mock provider's script raised {crash!r}")


async def _send(connection, request, reply):
    match reply:
        case Fail(status, message, code, in_stream=True):
            events = error_events(request, status, message, code)
            await connection.send_whole(200, b"".join(events), stream_type(request))
        case Fail(status, message, code, retry_after):
            body = json.dumps(error_body(request, status, message, code)).encode()
            headers = [] if retry_after is None else [("retry-after", str(retry_after))]
            await connection.send_whole(status, body, "application/json", headers)
        case Raw(body, status, content_type, headers):
            request.answered = status == 200
            body = body.encode() if isinstance(body, str) else body
            await connection.send_whole(status, body, content_type, headers.items())
        case Cut():
            await _begin(connection, request, reply.reply)
            await connection.finish(abruptly=reply.abruptly)
        case Stall():
            rest = await _begin(connection, request, reply.reply)
            reply.reached.set()
            await reply.release.wait()
            request.answered = True
            await connection.finish(rest)
        case _:
            request.answered = True
            await connection.finish(await _begin(connection, request, reply))


async def _begin(connection, request, reply):
    """Send all but the end of a reply, and return that."""
    body, events, closing = speak(request, as_say(reply))
    if request.streams:
        await connection.begin(200, b"".join(events), stream_type(request))
        return b"".join(closing)
    await connection.begin(200, body[:-10], "application/json")
    return body[-10:]
