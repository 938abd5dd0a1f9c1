"""`/mcp/NAME` against the official TypeScript clients, and the MCP conformance suite."""

import asyncio
import json
import shutil
from asyncio.subprocess import PIPE, STDOUT
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from latchwork import Attachment, Call, Pending, Refused, Tool, Toolset, tool
from latchwork.cli.hosting.api_server import listen, serving
from latchwork.mcp import toolsets
from tests.docs.test_examples import ROOT
from tests.provider.files import png
from tests.support.npm import install_npm_packages, node_of_at_least
from tests.support.plans import until
from tests.toolsets.test_mcp import CANCEL, WAIT

PINNED = Path(__file__).with_name("official")

# These are the suite's scenarios, which docs/toolsets.md reports.
IN_BOTH = {
    *("tools-list", "tools-call-simple-text", "tools-call-image", "tools-call-embedded-resource"),
    *("tools-call-mixed-content", "tools-call-error", "tools-call-with-progress"),
    *("json-schema-2020-12", "server-sse-multiple-streams"),
}
APPLYING = {
    "2025-11-25": {*IN_BOTH, "server-initialize", "ping"},
    "2026-07-28": {
        *(*IN_BOTH, "server-stateless", "caching"),
        *("http-header-validation", "http-custom-header-server-validation"),
    },
}
NOT_OFFERED = (
    *("resources-", "sep-2164-", "prompts-", "completion-", "logging-", "tools-call-with-logging"),
    *("tools-call-sampling", "tools-call-elicitation", "elicitation-", "input-required-result-"),
    *("tools-call-audio", "server-session-lifecycle", "server-sse-polling", "dns-rebinding-"),
)
CHECKS_OF_WHAT_IS_NOT_OFFERED = {
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
}


@pytest.fixture(scope="module")
def packages(pytestconfig):
    return install_npm_packages(pytestconfig, PINNED)


@pytest.fixture(autouse=True)
def prompt_progress(monkeypatch):
    monkeypatch.setattr(toolsets, "PROGRESS_SECONDS", 0.05)


@asynccontextmanager
async def running(*command, **options):
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, **options)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.mark.parametrize(
    ("kind", "version"), [("v1", "2025-11-25"), ("v2", "2025-11-25"), ("v2-newest", "2026-07-28")]
)
async def test_a_typescript_client(latchwork, api, bank, packages, kind, version):
    @tool.read
    def scan() -> list[Attachment]:
        """Fetch the scans."""
        return [Attachment(png()), Attachment(b"%PDF-1.7")]

    @tool.irreversible
    def wire() -> dict | Pending:
        """Wire the money."""
        return Pending("wired")

    async def read():
        return json.loads(await asyncio.wait_for(node.stdout.readline(), 60))

    async def ask(*request):
        node.stdin.write(f"{json.dumps(request)}\n".encode())
        return await read()

    def id_of(result):
        return {"call": result["structuredContent"]["call"]}

    await latchwork.serve(Toolset("bank", [*bank.toolset.tools.values(), scan, wire]))
    ann = await latchwork.client_for("ann", "run")
    config = {
        "kind": kind,
        "url": str(api.http.base_url.join("/mcp/bank?user=u")),
        "headers": {"Authorization": ann.http.headers["authorization"]},
    }
    driver = shutil.copy(PINNED / "driver.js", packages)
    async with running("node", driver, json.dumps(config)) as node:
        assert await ask("version") == version
        # From here on, the client checks each result against its tool's output schema.
        tools = {each["name"]: each for each in (await ask("list"))["tools"]}
        found, files = await ask("call", "invoice", {"id": "7"}), await ask("call", "scan", {})
        refused = await ask("call", "pay", {"amount": 0})
        dropped = await ask("call", CANCEL, id_of(await ask("call", "pay", {"amount": 5})))

        pending, again = [await ask("call", "wire", {}) for _ in range(2)]
        await api.approve((await api.approvals())[0].id)
        await api.wait_call(id_of(pending)["call"])
        await api.callback("wired", progress="At the clearing house")
        progress = await ask("call", WAIT, id_of(pending))
        await api.callback("wired", {"reference": "B-1"})
        wired = await read()

    assert "close_account" not in tools
    assert tools["pay"]["annotations"]["destructiveHint"] is True
    assert found["structuredContent"]["result"] == {"id": "7", "due": 420}
    assert [each["type"] for each in files["content"]] == ["text", "image", "resource"]
    assert [
        (each["structuredContent"]["status"], each["isError"])
        for each in (refused, dropped, pending, wired)
    ] == [("refused", True), ("cancelled", True), ("pending", False), ("succeeded", False)]
    assert (id_of(again), bank.paid) == (id_of(pending), [])
    assert progress == {"progress": 1, "message": "At the clearing house"}
    assert wired["structuredContent"]["result"] == {"reference": "B-1"}


def expected_tools(sent):
    """Return the tools that the suite's scenarios call or look for, under the names they use."""

    @tool.read
    def test_simple_text() -> str:
        """Return text."""
        return "Some text."

    @tool.read
    def test_image_content() -> Attachment:
        """Return an image."""
        return Attachment(png())

    @tool.read
    def test_embedded_resource() -> Attachment:
        """Return a document."""
        return Attachment(b"%PDF-1.7")

    @tool.read
    def test_multiple_content_types() -> list[Attachment]:
        """Return an image and a document."""
        return [Attachment(png()), Attachment(b"%PDF-1.7")]

    @tool.read
    def test_error_handling() -> str:
        """Refuse."""
        raise Refused("It always does.")

    @tool.read
    async def test_tool_with_progress(call: Call) -> str:
        """Report progress three times, each once the client has been sent the one before."""
        for stage in ("first stage", "second stage", "third stage"):
            await call.progress(stage)
            await until(lambda stage=stage: stage.encode() in sent)
        return "Done."

    text = {"type": "string"}
    rich = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "phone": text, "email": text},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
    routed = {"properties": {"region": text | {"x-mcp-header": "Region"}}, "required": ["region"]}
    return [
        *(test_simple_text, test_image_content, test_embedded_resource),
        *(test_multiple_content_types, test_error_handling, test_tool_with_progress),
        Tool.from_schema("json_schema_2020_12_tool", "Take a contact.", rich, lambda **_: "Taken."),
        Tool.from_schema("route", "Take a region.", routed, lambda region: "Routed."),
    ]


@pytest.mark.parametrize("version", APPLYING)
async def test_the_conformance_suite(latchwork, packages, tmp_path, version):
    node, sent = node_of_at_least(22), bytearray()
    key = (b"authorization", latchwork.client.http.headers["authorization"].encode())

    async def with_key(scope, receive, send):
        """Add the key to each request, since the suite has no option for a header."""

        async def record(message):
            await send(message)
            sent.extend(message.get("body", b""))

        await latchwork.app(scope | {"headers": [*scope["headers"], key]}, receive, record)

    await latchwork.serve(Toolset("suite", expected_tools(sent), trust_mcp_clients=True))
    suite = packages / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    with listen() as listener:
        async with serving(with_key, latchwork.settings, listener) as url:
            options = ["--url", f"{url}/mcp/suite", "--suite", "all", "--spec-version", version]
            command = [node, suite, "server", *options, "--output-dir", tmp_path]
            async with running(*command, stderr=STDOUT) as process:
                printed, _ = await process.communicate()

    results = {
        file.parent.name.removeprefix("server-").rsplit("-", 6)[0]: json.loads(file.read_text())
        for file in tmp_path.glob("*/checks.json")
    }
    applying = {name for name in results if not name.startswith(NOT_OFFERED)}
    failures = [
        (name, check["id"], check.get("errorMessage"))
        for name, checks in results.items()
        for check in checks
        if check["status"] == "FAILURE"
        # Even a request for what the server lacks must get a well-formed answer.
        and (name in applying or check["id"] == "wire-schema-valid")
        and check["id"] not in CHECKS_OF_WHAT_IS_NOT_OFFERED
    ]
    assert (applying, failures) == (APPLYING[version], []), printed.decode()
    page = (ROOT / "docs/toolsets.md").read_text()
    assert [name for name in (*applying, *NOT_OFFERED) if f"`{name}" not in page] == []
