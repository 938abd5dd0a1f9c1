"""One HTTP connection, on h11 so that a reply can end at any byte."""

import h11


class Connection:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER)

    async def receive(self):
        """The next request's target, headers and body, or None once the connection is over."""
        if self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        path, headers, body = "", {}, bytearray()
        while True:
            match event := self._http.next_event():
                case h11.NEED_DATA:
                    self._http.receive_data(await self._reader.read(1 << 16))
                case h11.Request():
                    path = event.target.decode()
                    headers = {name.decode(): value.decode() for name, value in event.headers}
                case h11.Data():
                    body += event.data
                case h11.EndOfMessage():
                    return path, headers, bytes(body)
                case _:
                    return None

    async def begin(self, status, data, content_type, headers=()):
        head = h11.Response(status_code=status, headers=[("content-type", content_type), *headers])
        await self._write(head, h11.Data(data))

    async def finish(self, data=b"", abruptly=False):
        if not abruptly:
            await self._write(h11.Data(data), h11.EndOfMessage())

    async def send_whole(self, status, data, content_type, headers=()):
        await self.begin(status, data, content_type, headers)
        await self.finish()

    async def _write(self, *events):
        # An empty chunk would end the body.
        kept = (event for event in events if event != h11.Data(b""))
        self._writer.write(b"".join(self._http.send(event) for event in kept))
        await self._writer.drain()
