"""Servers that fail. A call may be reported as not executed only if it was never sent."""

import asyncio

import pytest

from latchwork import Call, Retry, use
from latchwork.mcp.connection import ConnectionFailed
from latchwork.mcp.results import ErrorResult
from latchwork.testing import run_tool
from tests.mcp.servers import agent_with, until

NOT_EXECUTED = "Nothing was executed."


async def test_a_write_that_was_sent_and_failed_is_unknown(latchwork, faulty):
    faults = ["die", "hang", "fail", "protest", "babble"]
    server = faulty.server(options={"edit": {"timeout": 1.5, "allow_untrusted": True}})
    edits = [use("box_edit", then=fault) for fault in faults]

    run = await latchwork.run(agent_with([server], edits, use("box_look")), "Go.")

    *results, look = await run.results()
    assert [step.status for step in await run.steps("tool")] == ["unknown"] * 5 + ["succeeded"]
    assert not any(NOT_EXECUTED in result for result in results)
    assert "ServerError: edit ran" in results[2]
    assert [call["arguments"].get("then") for call in faulty.calls] == [*faults, None]
    assert look == "look ran"


@pytest.mark.parametrize("fault", ["fail", "die", "protest", "babble"])
async def test_only_an_error_result_is_for_the_model(faulty, fault):
    with pytest.raises(ErrorResult if fault == "fail" else ConnectionFailed) as raised:
        await run_tool(faulty.server()["look"], {"then": fault})

    assert getattr(raised.value, "is_for_the_model", False) is (fault == "fail")


async def test_an_irreversible_call_in_doubt_halts_the_run(latchwork, faulty):
    run = await latchwork.run(agent_with([faulty.server()], use("box_wipe", then="fail")), "Go.")

    await run.approve()

    assert (run.status, run.stop.reason, len(faulty.calls)) == ("halted", "unknown_outcome", 1)


async def test_a_reconcile_hook_settles_the_doubt(latchwork, faulty):
    server = faulty.server()
    server["edit"].reconcile(lambda: f"Found {len(faulty.calls)} edit.")

    run = await latchwork.run(agent_with([server], use("box_edit", then="die")), "Go.")

    assert await run.results() == ["Found 1 edit."]


async def test_an_idempotent_call_is_sent_again_with_its_key(latchwork, faulty):
    server = faulty.server(options={"edit": {"idempotent": True}})
    run = await latchwork.start(agent_with([server], use("box_edit", then="die")), "Go.")

    await until(lambda: len(faulty.calls) > 1)

    first, second = (call["meta"]["latchwork/idempotency-key"] for call in faulty.calls[:2])
    assert first == second != ""
    await latchwork.client.cancel(run.id)


async def test_a_restart_while_an_approval_waits(latchwork, faulty):
    agent = agent_with([faulty.server()], use("box_look"), use("box_wipe"))
    run = await latchwork.run(agent, "Go.")

    await faulty.kill()
    await run.approve()

    look, wipe = faulty.calls
    assert (run.status, wipe["tool"]) == ("succeeded", "wipe")
    assert look["pid"] != wipe["pid"]
    await latchwork.stop()
    assert faulty.running == []


async def test_a_worker_starts_and_a_run_waits_while_the_server_is_down(latchwork, faulty):
    server = faulty.server(retry_after=1)
    faulty.switch("down")
    run = await latchwork.run(agent_with([server], use("box_wipe")), "Go.")
    await latchwork.client.approve((await run.approvals())[0].id)
    while not any(step.name == "retry" for step in await run.steps("guard")):
        await asyncio.sleep(0.02)

    faulty.switch("down", on=False)
    await run.wait()

    assert (await run.results(), len(faulty.calls)) == (["wipe ran"], 1)
    assert len(await run.approvals(None)) == 1


@pytest.mark.parametrize(("fault", "timeout"), [("down", 30), ("deaf", 0.4)])
async def test_a_call_that_was_never_sent_is_not_in_doubt(latchwork, faulty, fault, timeout):
    server = faulty.server(timeout=timeout)
    faulty.switch(fault)

    run = await latchwork.run(agent_with([server], use("box_edit")), "Go.")

    [result] = await run.results()
    assert ("MCP server 'box' is unavailable" in result, NOT_EXECUTED in result) == (True, True)
    assert faulty.calls == []
    await latchwork.stop()
    assert faulty.running == []


async def test_a_server_that_goes_quiet_is_replaced_but_not_killed_in_mid_call(faulty):
    server = faulty.server(options={"look": {"timeout": 0.2}})
    under_way = asyncio.create_task(run_tool(server["edit"], {"then": "hang"}))
    await until(lambda: faulty.calls)
    faulty.switch("deaf")
    with pytest.raises(Retry, match="no answer"):
        await server["look"](Call())
    faulty.switch("deaf", on=False)

    assert await run_tool(server["edit"], {}) == "edit ran"

    hung, fresh = (call["pid"] for call in faulty.calls)
    assert (faulty.running, under_way.done()) == ([hung, fresh], False)
    under_way.cancel()
    await until(lambda: not faulty.running)
