"""Short ways to build and send a request, and to find the shared data."""

import json
from pathlib import Path

import pytest

from latchwork.gateway import ModelError, Request, render
from latchwork.transcript import Message, ToolSpec
from tests.provider import Raw

DATA = Path(__file__).parents[3] / "shared" / "data"
GOAL = Message("user", "Where is order 7?")


def spec(name):
    return ToolSpec(name, "A tool.", {"type": "object", "properties": {"order": {}}})


TOOLS = (spec("lookup"), spec("refund"))


def request_for(model, *messages, tools=TOOLS, instructions="Be brief.", **options):
    return Request(model, instructions, tools, messages or (GOAL,), 1000, **options)


async def ask(gateway, model, *messages, on_text=None, **options):
    request = request_for(model, *messages, **options)
    return await gateway.send(request, render(request), on_text)


async def failure(gateway, model):
    with pytest.raises(ModelError) as raised:
        await ask(gateway, model)
    return raised.value


def body_of(model, *messages, **options):
    return json.loads(render(request_for(model, *messages, **options)))


def stream_of(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Raw("".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")


def needs_data(name):
    return pytest.mark.skipif(not (DATA / name).is_dir(), reason=f"../shared/data/{name} is absent")
