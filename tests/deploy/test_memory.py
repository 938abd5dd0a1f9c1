"""Oversized input is sent to processes whose memory is capped, and must not exhaust it."""

import asyncio
import json
import resource
import sys

import psutil
import pytest

from latchwork import Client
from latchwork.api.limits import MAX_BODY_BYTES, MAX_VALUES
from latchwork.store.auth import keys
from tests.api.routes.problems import problem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It takes prlimit.")

ROOM = 256 * 1024 * 1024
JSON = {"Content-Type": "application/json"}


def cap(service):
    process = psutil.Process(service.process.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + ROOM,) * 2)


@pytest.fixture
async def capped(shell, latchwork):
    shell.variables |= {
        "LATCHWORK_DATABASE_URL": latchwork.settings.database_url,
        "LATCHWORK_TASK_QUEUE": latchwork.settings.task_queue,
        "LATCHWORK_REQUESTS_PER_SECOND": "10",
        "TEMPORAL_ADDRESS": latchwork.settings.temporal_address,
        "MALLOC_ARENA_MAX": "1",  # Or each thread reserves 64 MB of addresses that it never uses.
    }
    key = await keys.create((await latchwork.backend()).pool, "sender", ["admin"])
    with shell.service("serve --port 0") as api, shell.service("worker app.py") as worker:
        worker.expect("Serving")
        async with Client(api.expect(r"at (http\S+)")[1], key) as client:
            await client.wait((await client.start("echo", "Warm.")).id)
            cap(api)
            cap(worker)
            yield client
            assert (await client.wait((await client.start("echo", "Well.")).id)).output == "Well."
        assert "MemoryError" not in api.output + worker.output


async def chunks(megabytes, first=b""):
    yield first
    for _ in range(megabytes * 16):
        yield b"x" * 65536


def run_with(field, value):
    return json.dumps({"agent": "echo", "input": "Hi"})[:-1] + f', "{field}": {value}}}'


def many(value, count):
    return f"[{','.join([value] * count)}]"


async def too_large(http):
    size = {"Content-Length": str(300 * 1024 * 1024)}
    for headers in (JSON, JSON | size):
        answer = await http.post("/v1/runs", content=chunks(300), headers=headers)
        assert "over 8,388,608 bytes" in problem(answer, 413)

    part = b'--b\r\nContent-Disposition: form-data; name="key"; filename="f"\r\n\r\n'
    forms = {"application/x-www-form-urlencoded": b"key=", "multipart/form-data; boundary=b": part}
    for kind, first in forms.items():
        headers = {"Content-Type": kind, "Sec-Fetch-Site": "same-origin"}
        page = await http.post("/console/sign-in", content=chunks(9, first), headers=headers)
        assert (page.status_code, "over 8,388,608 bytes.</p>" in page.text) == (413, True)


async def too_large_from_many_at_once(http):
    posts = (http.post("/v1/runs", content=chunks(9), headers=JSON) for _ in range(60))
    assert {answer.status_code for answer in await asyncio.gather(*posts)} - {429} == {413}


async def too_deep_or_too_many(http):
    most, fitting = MAX_VALUES - 100, MAX_BODY_BYTES // 4
    cases = [
        (run_with("metadata", "[" * (MAX_BODY_BYTES - 100)), 413, "100,000 JSON"),
        (run_with("metadata", "[" * most), 422, "32 levels deep"),
        (run_with("tools", many("{}", fitting)), 413, "100,000 JSON"),
        (run_with("tools", many('"∀"', fitting // 4)).encode("utf-16"), 413, "100,000 JSON"),
        (run_with("metadata", f'{{"a": {"[" * 40}{"]" * 40}}}'), 422, "32 levels deep"),
        (run_with("metadata", f'{{"a": {"[" * 300}{"]" * 300}}}'), 422, "32 levels deep"),
        (run_with("metadata", f'{{"a": {"[" * 126}{"]" * 126}}}'), 422, "32 levels deep"),
        (run_with("tools", many("1", most)), 422, "tools"),
        (run_with("metadata", f'{{"a": "{"[1]," * (fitting - 100)}"}}'), 422, "16,000 characters"),
    ]
    for body, status, cause in cases:
        assert cause in problem(await http.post("/v1/runs", content=body, headers=JSON), status)
    chat = f'{{"threadId": "t", "runId": "r", "messages": {many("{}", most)}}}'
    problem(await http.post("/v1/agents/echo/ag-ui", content=chat, headers=JSON), 422)


async def too_many_calls(client):
    run = await client.wait((await client.start("flood", "Go.")).id)
    assert (run.output, run.usage.tool_calls) == ("Told.", 0)


async def too_often(http):
    answers = []
    while len(answers) < 3000 and not (answers and answers[-1].status_code == 429):
        answers += await asyncio.gather(*(http.get("/v1/runs/none") for _ in range(50)))
    assert "limit of 10 requests a second" in problem(answers[-1], 429)


async def test_each_limit(capped, subtests):
    with subtests.test("too_many_calls"):
        await too_many_calls(capped)
    for check in (too_large, too_large_from_many_at_once, too_deep_or_too_many, too_often):
        with subtests.test(check.__name__):
            await check(capped.http)
