"""Toolsets as MCP servers, called by the SDK's own client."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from latchwork import Agent, Attachment, Scripted, Toolset, tool
from latchwork.mcp.review import reviewing
from latchwork.mcp.serving import AgentTools
from tests.api.streams.wire import key_of
from tests.docs.test_examples import ROOT, blocks
from tests.provider.files import png
from tests.toolsets.bank import Bank
from tests.toolsets.test_threads import later

WAIT, CANCEL = "latchwork_wait_call", "latchwork_cancel_call"


@asynccontextmanager
async def connected(api, path, caller, **options):
    url, headers = str(api.http.base_url.join(path)), {"Authorization": f"Bearer {key_of(caller)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def status_of(result):
    return result.structured_content["status"]


def id_of(result):
    return {"call": result.structured_content["call"]}


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["newest", "legacy"])
async def test_a_client_is_untrusted_and_waits_for_a_person(latchwork, api, bank, options):
    await latchwork.serve(bank.toolset)
    ann = await latchwork.client_for("ann", "run")
    async with connected(api, "/mcp/bank?user=u&thread=t", ann, **options) as client:
        tools = {each.name: each.annotations for each in (await client.list_tools()).tools}
        found = await client.call_tool("invoice", {"id": "7"})
        pending, again = [await client.call_tool("pay", {"amount": 5}) for _ in range(2)]
        waiting = asyncio.create_task(client.call_tool(WAIT, id_of(pending)))
        [approval] = await api.approvals()
        await api.approve(approval.id)
        paid = await waiting
        dropped = await client.call_tool(
            CANCEL, id_of(await client.call_tool("note", {"text": ""}))
        )
        hidden = await client.call_tool("close_account", {})
        others = await ann.call("bank", "mail", user="v")
        foreign = await client.call_tool(WAIT, {"call": others.id})

    hints = {n: (a.read_only_hint, a.destructive_hint, a.idempotent_hint) for n, a in tools.items()}
    assert list(tools) == ["invoice", "mail", "note", "pay", "settle", WAIT, CANCEL]
    assert [hints[name] for name in ("invoice", "note", "pay", "settle")] == [
        (True, False, True),
        (False, False, False),
        (False, True, False),
        (False, True, True),
    ]
    assert found.structured_content["result"] == {"id": "7", "due": 420}
    assert (status_of(pending), pending.is_error, id_of(again)) == (
        "pending",
        False,
        id_of(pending),
    )
    assert (WAIT in pending.content[0].text, "MCP client" in approval.note) == (True, True)
    assert (paid.structured_content["result"], bank.paid) == ("Paid 5.", [5])
    assert status_of(dropped) == "cancelled"
    assert [each.is_error for each in (dropped, hidden, foreign)] == [True] * 3
    assert len([each async for each in ann.calls(user="u", thread="t")]) == 3


async def test_a_repeat_within_ten_minutes_gets_the_same_call(latchwork, api):
    await latchwork.serve((bank := Bank(trust_mcp_clients=True)).toolset)
    five = {"amount": 5}
    async with connected(api, "/mcp/bank", api) as client:
        raced = await asyncio.gather(*(client.call_tool("pay", five) for _ in range(3)))
        assert ([status_of(each) for each in raced], bank.paid) == (["succeeded"] * 3, [5])
        for _ in range(2):
            await client.call_tool("pay", five | {"idempotency_key": "second"})
            await client.call_tool("pay", five, meta={"latchwork/idempotency-key": "third"})
        bad = await client.call_tool("pay", five | {"idempotency_key": 4})
        async with later(latchwork, minutes=9):
            await client.call_tool("pay", five)
        assert (bank.paid, bad.is_error) == ([5] * 3, True)
        async with later(latchwork, minutes=11):
            await client.call_tool("pay", five)
        reads = [await client.call_tool("invoice", {"id": "7"}) for _ in range(2)]
    assert (bank.paid, id_of(reads[0]) == id_of(reads[1])) == ([5] * 4, False)


async def test_files_are_passed_on_and_a_long_result_is_not(latchwork, api):
    files = [Attachment(png()), Attachment(b"%PDF-1.7")]

    @tool.read
    def scans() -> list[Attachment]:
        """Fetch the scans."""
        return files

    @tool.read(max_output=100)
    def long() -> str:
        """Say much."""
        return "x" * 5000

    await latchwork.serve(Toolset("odd", [scans, long]))
    async with connected(api, "/mcp/odd", api) as client:
        _, image, pdf = (await client.call_tool("scans", {})).content
        cut = await client.call_tool("long", {})
    assert [image.data, pdf.resource.blob] == [each.base64 for each in files]
    assert (status_of(cut), "x" * 101 in cut.model_dump_json()) == ("succeeded", False)


async def test_the_route_is_guarded_like_any_other(latchwork, bank):
    await latchwork.serve(bank.toolset)
    post, approver = latchwork.client.http.post, await latchwork.client_for("cy", "approve")
    responses = [
        await post("/mcp/bank", json={}, headers={"Authorization": "Bearer wrong"}),
        await approver.http.post("/mcp/bank", json={}),
        await post("/mcp/bank", json={}, headers={"Origin": "http://elsewhere.test"}),
        await post("/mcp/bnak", json={}),
        await latchwork.client.http.get("/mcp/bank"),
        await post("/mcp/bank", content="{", headers={"Content-Type": "application/json"}),
    ]
    assert [each.status_code for each in responses] == [401, 403, 403, 404, 405, 400]


async def test_git_behind_the_gate(latchwork, api, tmp_path, monkeypatch):
    def git(*words):
        return subprocess.check_output(["git", *words], text=True)

    (repo := tmp_path / "repo").mkdir()
    monkeypatch.chdir(repo)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    git("init", "-q")
    (repo / "notes.txt").write_text("Hello.\n")
    with reviewing():
        exec(blocks(ROOT / "docs/mcp.md", "python")[0], example := {})
    await latchwork.serve(Toolset("git", tools=[example["git"]]))
    here = {"repo_path": "."}
    commit = here | {"message": "Add notes"}

    async with connected(api, "/mcp/git", api) as client:
        early = await client.call_tool("git_commit", commit)
        status = await client.call_tool("git_status", here)
        await client.call_tool("git_add", here | {"files": ["notes.txt"]})
        pending = await client.call_tool("git_commit", commit | {"idempotency_key": "again"})
        assert (status_of(pending), git("rev-list", "--all")) == ("pending", "")
        await api.approve((await api.approvals())[0].id)
        done = await client.call_tool(WAIT, id_of(pending))
        repeated = await client.call_tool("git_commit", commit)

    assert (status_of(early), "new idempotency_key" in early.content[0].text) == ("refused", True)
    assert "notes.txt" in status.content[0].text
    assert (status_of(done), id_of(repeated)) == ("succeeded", id_of(pending))
    assert git("log", "--format=%s") == "Add notes\n"


async def test_the_command_offers_one_toolset_over_stdio(latchwork, api, bank):
    await latchwork.serve(bank.toolset, Agent("desk", Scripted(["Hello."])))
    variables = {"LATCHWORK_URL": str(api.http.base_url), "LATCHWORK_API_KEY": key_of(api)}
    command = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "latchwork", "mcp", "serve", "--toolsets", "bank"],
        env=variables,
        cwd=ROOT,
    )
    async with mcp.Client(command, mode="legacy") as client:
        names = [each.name for each in (await client.list_tools()).tools]
        pending, again = [await client.call_tool("pay", {"amount": 5}) for _ in range(2)]
        await api.reject((await api.approvals())[0].id, "No.")
        rejected = await client.call_tool(WAIT, id_of(pending))

    assert names == [*bank.toolset.tools, WAIT, CANCEL]
    assert (id_of(again), status_of(rejected), bank.paid) == (id_of(pending), "rejected", [])


async def test_beside_agents_a_tool_has_its_toolsets_name(latchwork, bank):
    await latchwork.serve(bank.toolset, Agent("desk", Scripted(["Hello."])))
    async with mcp.Client(AgentTools().server(lambda _: latchwork.client)) as client:
        names = {each.name for each in (await client.list_tools()).tools}
        mail = await client.call_tool("bank__mail", {})
    assert {"desk", "latchwork_wait", "bank__pay", WAIT} <= names
    assert mail.structured_content["result"] == "123"
