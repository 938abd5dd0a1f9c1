"""One server on loopback plays the model provider, the webhooks' receiver and the collector."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Received:
    """One request, with the names of its headers in lower case."""

    path: str
    headers: dict
    body: bytes


class Outside(ThreadingHTTPServer):
    """Keeps every request. It imports nothing of Latchwork, so it serves any release."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []

    def received(self, prefix):
        """The requests so far whose paths start with `prefix`."""
        return [request for request in self.requests if request.path.startswith(prefix)]


@contextmanager
def open_outside():
    """Serve for as long as the block lasts."""
    with Outside() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._keep(b"")
        self._answer(404, {})

    do_HEAD = do_GET

    def do_POST(self):
        self._keep(body := self.rfile.read(int(self.headers["content-length"])))
        if self.path.endswith("/chat/completions"):
            self._answer(200, _completion(json.loads(body)))
        elif self.path.endswith("/embeddings"):
            self._answer(200, _embeddings(json.loads(body)))
        elif self.path.startswith(("/hooks/", "/otlp/")):
            self._answer(200, None)
        else:
            self._answer(
                401, {"error": {"type": "authentication_error", "message": "No such key."}}
            )

    def log_message(self, *_):
        pass

    def _keep(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Received(self.path, headers, body))

    def _answer(self, status, data):
        body = b"" if data is None else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):  # A client may hang up once it has read the status.
            self.wfile.write(body)


def _completion(request):
    """The model calls the tool `pay` if it has one, and answers once it has seen a result."""
    offered = [each["function"]["name"] for each in request.get("tools", ())]
    message, finish = {"role": "assistant", "content": "Done."}, "stop"
    if "pay" in offered and request["messages"][-1]["role"] != "tool":
        function = {"name": "pay", "arguments": '{"payee": "Model", "amount": 420}'}
        calls = [{"id": "call_1", "type": "function", "function": function}]
        message, finish = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "total_tokens": 110,
            "prompt_tokens_details": {"cached_tokens": 20},
            "completion_tokens_details": {"reasoning_tokens": 5},
        },
    }


def _embeddings(request):
    vectors = [
        {"object": "embedding", "index": index, "embedding": [1.0, float(len(text))]}
        for index, text in enumerate(request["input"])
    ]
    usage = {"prompt_tokens": 10, "total_tokens": 10}
    return {"object": "list", "model": request["model"], "data": vectors, "usage": usage}
