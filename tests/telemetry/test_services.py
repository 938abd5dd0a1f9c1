"""`serve` and `worker` as processes, configured by nothing but their environment."""

import asyncio
import json
import os
import shutil
from pathlib import Path

from latchwork.client import Client
from latchwork.store.auth import keys
from tests.cli.shell import Shell, until
from tests.provider import Say, Use

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


async def test_one_trace_spans_an_approval_and_a_killed_worker(
    latchwork, provider, receiver, tmp_path
):
    provider.queue(
        Say(calls=[Use("order_status", {"order": "order-7"})], input_tokens=100, cached_tokens=40),
        Say(calls=[Use("start_refund", {"order": "order-7"})], input_tokens=200),
        Say("It is done.", input_tokens=300),
    )
    shell = Shell(tmp_path)
    shutil.copy(Path(__file__).with_name("desk.py"), tmp_path)
    shell.variables |= {
        "DESK_MODEL": provider.alias("chat"),
        "LATCHWORK_CONFIG": os.environ["LATCHWORK_CONFIG"],
        "LATCHWORK_DATABASE_URL": latchwork.settings.database_url,
        "LATCHWORK_TASK_QUEUE": latchwork.settings.task_queue,
        "TEMPORAL_ADDRESS": latchwork.settings.temporal_address,
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=refunds",
        # Unless a process says otherwise, only its shutdown exports anything.
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_METRIC_EXPORT_INTERVAL": "600000",
    }
    key = await keys.create((await latchwork.backend()).pool, "app", ["admin"])
    with (
        shell.service("serve --port 0") as serve,
        shell.service(
            "worker desk", OTEL_SERVICE_NAME="first", OTEL_BSP_SCHEDULE_DELAY="20"
        ) as first,
    ):
        url = (await asyncio.to_thread(serve.expect, r"at (http\S+)"))[1]
        await asyncio.to_thread(first.expect, "Serving desk")
        async with Client(url, key) as client:
            headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
            body = {"agent": "desk", "input": "Refund my order."}
            run = (await client.http.post("/v1/runs", json=body, headers=headers)).json()["id"]
            assert (await client.wait(run)).status == "waiting"
            await asyncio.to_thread(until, lambda: receiver.spans("approval pending"))
            first.process.kill()
            [approval] = await client.approvals()
            await client.approve(approval.id)
            with shell.service("worker desk", OTEL_SERVICE_NAME="second") as second:
                assert (await client.wait(run)).status == "succeeded"
                for service in (second, serve):
                    service.process.terminate()
                for service in (second, serve):
                    assert await asyncio.to_thread(service.process.wait, 60) == 0
                lines = (first.output + second.output + serve.output).splitlines()

    spans = receiver.spans(trace=TRACE)
    names = {span.id: span.name for span in spans} | {CALLER: "the caller"}
    assert approval.trace_id == TRACE
    assert sorted((span.service, span.name, names[span.parent]) for span in spans) == [
        ("first", "approval pending", "invoke_agent desk"),
        ("first", "chat mock-chat", "invoke_agent desk"),
        ("first", "chat mock-chat", "invoke_agent desk"),
        ("first", "epoch", "invoke_agent desk"),
        ("first", "execute_tool order_status", "invoke_agent desk"),
        ("first", "select order", "execute_tool order_status"),
        ("latchwork", "POST /v1/runs", "the caller"),
        ("latchwork", "input", "invoke_agent desk"),
        ("latchwork", "wait_for_approval start_refund", "invoke_agent desk"),
        ("second", "chat mock-chat", "invoke_agent desk"),
        ("second", "execute_tool start_refund", "invoke_agent desk"),
        ("second", "invoke_agent desk", "POST /v1/runs"),
        ("second", "pay", "execute_tool start_refund"),
    ]
    [whole], [wait] = receiver.spans("invoke_agent"), receiver.spans("wait_for_approval")
    [deciding] = receiver.spans("POST /v1/approvals")
    assert all(whole.start <= s.start <= s.end <= whole.end for s in spans if s.parent == whole.id)
    assert wait.links == [deciding.id]
    assert wait.end - wait.start > 0
    assert {headers["x-team"] for _, headers, _ in receiver.posts} == {"refunds"}
    assert receiver.totals("latchwork.runs", "latchwork.status") == {"succeeded": 1}
    assert receiver.totals("latchwork.approval.wait", "latchwork.status") == {"approved": 1}

    logged = [json.loads(line) for line in lines]
    of_run = [line for line in logged if line.get("run_id") == run]
    [own] = (line for line in of_run if line["logger"] == "shop")
    assert (own["message"], own["level"], own["table"]) == ("Looking\nit up", "warning", "orders")
    assert (own["trace_id"], names[own["span_id"]]) == (TRACE, "select order")
    events = [line for line in of_run if line["logger"] == "latchwork.runs"]
    assert {(line["message"], line["trace_id"]) for line in events} == {
        ("run started", TRACE),
        ("approval pending: start_refund", TRACE),
        ("approval approved: start_refund", TRACE),
        ("run succeeded: answer", TRACE),
    }
    assert any(line["logger"] == "uvicorn.access" for line in of_run)
    for private in ("order-7", "Refund my", "shipped", "is done", key):
        assert private not in receiver.everything + "".join(lines)
