"""The fake model: a Chat Completions server that answers at once, unless told to take time.

Run it as `python -m bench.provider PORT`. It keeps no state for a conversation. The run's input
holds `turns=N`, and each tool result holds `step=K`. The model calls `lookup(step=K+1)` until K
reaches N, and then answers "done". A request with no tools is taken to ask for a summary, which
keeps K.

The input may hold three more words:

- `takes=S` makes each reply a stream of text that lasts S seconds, with any tool call at its end.
  The text begins with `sent=` and the time at which it was sent.
- `run=R` has the step and the time of each request noted under R.
- `gate=K` makes step K a call of `change(step=K, run=R)`, which needs approval.
"""

import asyncio
import json
import re
import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from bench.workload import RESULT_BYTES

BYTES_PER_TOKEN = 4
PIECES = 20
"""How many pieces of text a reply has, if it takes time."""
_PIECE = "and a few more words "
_tally: Counter[str] = Counter()
_arrivals: defaultdict[int, list[tuple[int, float]]] = defaultdict(list)


def next_message(body: bytes, tally: Counter[str]) -> dict[str, Any]:
    """Return the model's reply to a request.

    Args:
        body: The request's JSON.
        tally: Counts the request as `whole` if it holds every result so far, as `partial` if it
            does not, or under `summaries`.
    """
    steps = [int(step) for step in re.findall(rb"step=(\d+)", body)]
    step = max(steps, default=0)
    if b'"tools":' not in body:
        tally["summaries"] += 1
        summary = {"progress": f"Up to step={step}.", "facts": [], "actions": [], "remaining": []}
        return {"role": "assistant", "content": json.dumps(summary)}
    whole = steps == list(range(1, step + 1)) and len(body) > step * RESULT_BYTES
    tally["whole" if whole else "partial"] += 1
    if (run := _word("run", body)) is not None:
        _arrivals[int(run)].append((step, time.time()))
    if step >= int(re.findall(rb"turns=(\d+)", body)[0]):
        return {"role": "assistant", "content": "done"}
    function = {"name": "lookup", "arguments": json.dumps({"step": step + 1})}
    if run is not None and _word("gate", body) == step + 1:
        function = {"name": "change", "arguments": json.dumps({"step": step + 1, "run": int(run)})}
    call = {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _word(name: str, body: bytes) -> float | None:
    found = re.search(rb" %b=([\d.]+)" % name.encode(), body)
    return float(found[1]) if found else None


async def complete(request: Request) -> Response:
    """Answer a Chat Completions request, as a stream if it asks for one.

    Args:
        request: The HTTP request.
    """
    body = await request.body()
    message = next_message(body, _tally)
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    read = len(body) // BYTES_PER_TOKEN
    usage = {"prompt_tokens": read, "completion_tokens": 10, "total_tokens": read + 10}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": "bench", "usage": usage}
    is_streamed = re.search(rb'"stream":\s*true', body)
    if seconds := _word("takes", body):
        if is_streamed:
            stream = _slowly(head, choice, message, seconds)
            return StreamingResponse(stream, media_type="text/event-stream")
        _tally["unstreamed"] += 1
        await asyncio.sleep(seconds)
        message["content"] = _PIECE * PIECES + (message["content"] or "")
    if is_streamed:
        head |= {"object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        events = f"data: {json.dumps(head)}\n\ndata: [DONE]\n\n"
        return Response(events, media_type="text/event-stream")
    head |= {"object": "chat.completion", "choices": [{**choice, "message": message}]}
    return JSONResponse(head)


async def _slowly(
    head: dict[str, Any], choice: dict[str, Any], message: dict[str, Any], seconds: float
) -> AsyncIterator[str]:
    """Yield the events of a reply: pieces of text at even intervals, and then the message."""

    def event(delta: dict[str, Any], *, is_last: bool = False) -> str:
        ending = choice if is_last else {"index": 0, "finish_reason": None}
        chunk = head | {"object": "chat.completion.chunk", "choices": [ending | {"delta": delta}]}
        return f"data: {json.dumps(chunk if is_last else chunk | {'usage': None})}\n\n"

    started, later = time.monotonic(), event({"content": _PIECE})
    for number in range(1, PIECES + 1):
        await asyncio.sleep(started + seconds * number / PIECES - time.monotonic())
        is_first = number == 1
        yield event({"role": "assistant", "content": f"sent={time.time()} "}) if is_first else later
    del message["role"]
    yield f"{event(message, is_last=True)}data: [DONE]\n\n"


async def take_arrivals(_: Request) -> Response:
    """Return the step and the time of each request, by run, and forget them."""
    response = JSONResponse(_arrivals)
    _arrivals.clear()
    return response


async def take_tally(_: Request) -> Response:
    """Return the counts of requests, and reset them."""
    response = JSONResponse(_tally)
    _tally.clear()
    return response


if __name__ == "__main__":
    routes = [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/tally", take_tally, methods=["POST"]),
        Route("/v1/arrivals", take_arrivals, methods=["POST"]),
    ]
    uvicorn.run(
        Starlette(routes=routes),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        log_level="warning",
        timeout_keep_alive=3600,  # A connection that closed could cause a retry.
    )
