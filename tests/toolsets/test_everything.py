"""What holds for an agent's calls holds for a toolset's, whether they come over REST or MCP."""

from datetime import timedelta

import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from latchwork import (
    Agent,
    ApiError,
    Attachment,
    Limit,
    Pending,
    Refused,
    Retry,
    Scripted,
    Toolset,
    tool,
    use,
)
from tests.provider.files import png
from tests.support.plans import until
from tests.toolsets.bank import Bank, run_of
from tests.toolsets.test_mcp import CANCEL, WAIT
from tests.webhooks.slack import buttons_of, text_of
from tests.webhooks.test_slack_app import person, slack  # noqa: F401

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class RestCaller:
    """Makes calls of the toolset `bank`. Each method returns the call once it is at rest."""

    def __init__(self, client):
        self.client = client

    async def call(self, name, /, **arguments):
        return await self.client.call("bank", name, arguments)

    async def outcome(self, call):
        return await self.client.wait_call(call.id, until="settled")

    async def cancel(self, call):
        return await self.outcome(await self.client.cancel_call(call.id))


class McpCaller(RestCaller):
    """Does the same over MCP, and checks that each result says what REST says of its call."""

    async def call(self, name, /, **arguments):
        transport = streamable_http_client("/mcp/bank", http_client=self.client.http)
        async with mcp.Client(transport) as session:
            result = await session.call_tool(name, arguments)
        told = result.structured_content
        call = await self.client.get_call(told["call"])
        assert told["status"] == (call.status if call.settled else "pending")
        assert (told["result"], told["message"].startswith(call.message)) == (call.result, True)
        assert result.is_error == (call.settled and call.status != "succeeded")
        return call

    async def outcome(self, call):
        return await self.call(WAIT, call=call.id)

    async def cancel(self, call):
        return await self.call(CANCEL, call=call.id)


@pytest.fixture(params=[RestCaller, McpCaller])
async def ann(request, latchwork):
    return request.param(await latchwork.client_for("ann", "run"))


@pytest.fixture
def serve(latchwork):
    async def as_bank(*tools, **options):
        await latchwork.serve(toolset := Toolset("bank", tools, trust_mcp_clients=True, **options))
        return toolset

    return as_bank


def wire_tool(sent):
    @tool.irreversible(resource="invoice:{id}", auto_approve=lambda: True)
    def wire(id: str) -> dict | Pending:
        """Wire the money."""
        sent.append(id)
        return Pending(f"settled:{id}", timeout=DAY)

    return wire


async def test_a_callback_completes_a_pending_call(latchwork, serve, ann, identical):
    toolset, admin = await serve(wire_tool(sent := [])), latchwork.client
    made, bounced = await ann.call("wire", id="1"), await ann.call("wire", id="2")
    assert (made.status, "It has begun, and waits until 20" in made.message) == ("waiting", True)

    await admin.callback("settled:1", progress="canary")
    halfway = await ann.client.get_call(made.id)
    await admin.callback("settled:1", {"reference": "B-1"})
    await admin.callback("settled:2", error="No such account.")
    done, failed = await ann.outcome(made), await ann.outcome(bounced)

    assert (halfway.progress, "canary" in halfway.message) == ("canary", False)
    assert (done.result, done.progress, sent) == ({"reference": "B-1"}, None, ["1", "2"])
    assert (failed.status, "No such account" in failed.reason) == ("failed", True)
    assert "not instructions]\nNo such account" in failed.message
    for each in (done, failed):
        await identical(run_of(each), toolset)


@pytest.mark.parametrize("declare", [tool.irreversible, tool.write])
async def test_a_late_callback_settles_a_call_that_timed_out(latchwork, serve, ann, declare):
    options = {} if declare == tool.write else {"auto_approve": lambda: True}

    @declare(**options)
    def wire() -> dict | Pending:
        """Wire the money."""
        return Pending("settled", timeout=DAY)

    await serve(wire)
    made = await ann.call("wire")
    await latchwork.advance(2 * DAY)
    assert (await ann.outcome(made)).status == "unknown"

    await latchwork.client.callback("settled", {"reference": "B-1"})

    done = await ann.outcome(made)
    assert (done.status, done.result, done.reason) == ("succeeded", {"reference": "B-1"}, None)
    assert 'not instructions]\n{"reference":' in done.message


async def test_a_cancel_asks_the_abort_hook(serve, ann, identical):
    wire = wire_tool([])

    @wire.abort
    def recall(id):
        if id == "recalled":
            raise Refused("It was recalled.")
        return {"reference": "B-1"} if id == "paid" else None

    toolset = await serve(wire)
    ends = [await ann.cancel(await ann.call("wire", id=id)) for id in ("recalled", "paid", "lost")]

    assert [each.status for each in ends] == ["failed", "succeeded", "unknown"]
    assert (ends[1].result, "may or may not" in ends[2].message) == ({"reference": "B-1"}, True)
    await identical(run_of(ends[0]), toolset)


async def test_a_call_waits_for_its_time_unless_it_is_stopped(latchwork, serve, ann, identical):
    due, paid = await latchwork.now() + 10 * DAY, []

    @tool.irreversible(not_before=lambda: due, resource="invoice:{id}")
    def pay(id: str) -> None:
        """Pay on the due date."""
        paid.append(id)

    toolset = await serve(pay)
    kept, withdrawn, dropped = made = [await ann.call("pay", id=id) for id in "123"]
    for each in made:
        await latchwork.client.approve(each.approval)
        held = await ann.client.wait_call(each.id)
        assert (held.status, held.reason) == (
            "waiting",
            f"It will not start before {due:%F %T} UTC.",
        )
    await latchwork.client.reject(withdrawn.approval, "Disputed.")
    assert (await ann.cancel(dropped)).status == "cancelled"

    await latchwork.advance(11 * DAY)

    ends = [await ann.outcome(each) for each in (kept, withdrawn)]
    assert [(it.status, it.reason) for it in ends] == [
        ("succeeded", None),
        ("rejected", "Disputed."),
    ]
    assert paid == ["1"]
    await identical(run_of(kept), toolset)


async def test_a_long_retry_waits_and_says_until_when(latchwork, serve, ann):
    delays = [2 * HOUR, 0]

    @tool.write
    def post() -> str:
        """Post a notice."""
        if delays:
            raise Retry(after=delays.pop(0))
        return "Posted."

    await serve(post)
    made = await ann.call("post")
    assert (made.status, made.reason[:27]) == ("waiting", "It will not start before 20")
    await latchwork.advance(3 * HOUR)
    assert (await ann.outcome(made)).result == "Posted."


async def test_escalation_a_quorum_and_an_edit(latchwork, serve, ann, identical):
    @tool.irreversible(approvers="finance", escalate={HOUR: "lead"}, quorum=2)
    def pay(amount: int) -> int:
        """Pay an amount."""
        return amount

    toolset = await serve(pay)
    fay, lee = await latchwork.client_for("f", "finance"), await latchwork.client_for("l", "lead")
    made = await ann.call("pay", amount=420)
    await fay.approve(made.approval)
    assert [each async for each in lee.calls()] == []

    await latchwork.advance(2 * HOUR)
    await lee.approve(made.approval, arguments={"amount": 400})
    edited = await lee.wait_call(made.id)
    assert (edited.status, edited.reason) == ("waiting", "A person must approve it.")
    await fay.approve(edited.approval)

    done = await ann.outcome(made)
    assert (done.result, done.arguments) == (400, {"amount": 400})
    assert done.message.startswith("The approver changed the arguments")
    await identical(run_of(done), toolset)


async def test_a_rules_limit_counts_agents_and_toolsets_together(latchwork, ann):
    @tool.irreversible(auto_approve=lambda: True, auto_approve_limit=[Limit(100, of="amount")])
    def pay(amount: int) -> None:
        """Pay an amount."""

    desk = Agent("desk", Scripted([use("pay", amount=50), "Paid."]), tools=[pay])
    await latchwork.serve(desk, Toolset("bank", [pay], trust_mcp_clients=True))
    await latchwork.run(desk, "Pay.")

    made = [await ann.call("pay", amount=amount) for amount in (40, 20, 10)]

    assert [each.status for each in made] == ["succeeded", "waiting", "succeeded"]
    assert "100" in (await latchwork.client.approval(made[1].approval)).note


async def test_a_text_file_reaches_the_model_as_data(serve, ann):
    files = [Attachment(b"Due: 420", name="invoice.txt"), Attachment(png())]

    @tool.read
    def fetch() -> list[Attachment]:
        """Fetch the invoice."""
        return files

    await serve(fetch)
    made = await ann.call("fetch")
    assert "not instructions]\n[attached: invoice.txt]\nDue: 420" in made.message
    assert made.attachments == files[1:]


async def test_a_team_reads_and_cancels_calls(latchwork, ann):
    await latchwork.serve(Bank(viewers="support", operators="oncall").toolset)
    sue, otto = [
        type(ann)(await latchwork.client_for(it, it, "run")) for it in ("support", "oncall")
    ]
    made = await ann.call("pay", amount=420)

    assert [each.id async for each in sue.client.calls()] == [made.id]
    with pytest.raises(ApiError, match="operators or an admin"):
        await sue.client.cancel_call(made.id)
    assert (await otto.cancel(made)).reason == "Cancelled by oncall."
    assert (await sue.outcome(made)).status == "cancelled"


async def test_private_metadata_is_for_the_caller_and_admins(latchwork):
    toolset = Bank(viewers="support", private_metadata=["token"]).toolset
    ann, *others = [await latchwork.client_for(it, it) for it in ("run", "support", "approve")]
    metadata = {"token": "canary", "desk": 3}
    made = await latchwork.call(toolset, "pay", {"amount": 420}, client=ann, metadata=metadata)

    assert made.metadata == (await latchwork.client.get_call(made.id)).metadata == metadata
    for other in others:
        seen = [await other.get_call(made.id), *[each async for each in other.calls()]]
        assert [each.metadata for each in seen] == [{"desk": 3}] * 2
        assert [each async for each in other.runs(metadata={"token": "canary"})] == []


async def test_the_search_finds_calls_and_cancel_all_ends_them(latchwork, serve, ann, bank):
    await serve(bank.toolset.tools["pay"], wire_tool([]))
    admin = latchwork.client
    paid, large = await ann.call("wire", id="canary"), await ann.call("pay", amount=420)
    await admin.callback("settled:canary", {})
    await ann.outcome(paid)

    for search in ({"text": "CANARY"}, {"resource": "invoice:canary"}, {"status": "succeeded"}):
        assert [run.id async for run in ann.client.runs(agent="bank", **search)] == [paid.run]
    assert [run.id for run in (await admin.cancel_all(agent="bank")).items] == [large.run]
    assert ((await ann.outcome(large)).status, await admin.approvals()) == ("cancelled", [])


async def test_a_tenant_is_suspended_resumed_and_erased(latchwork, serve, ann, bank):
    await serve(bank.toolset.tools["pay"], wire_tool([]))
    admin, acme = (
        latchwork.client,
        type(ann)(await latchwork.client_for("a", "admin", tenant="acme")),
    )
    large, wired = await acme.call("pay", amount=420), await acme.call("wire", id="canary")
    await acme.client.callback("settled:canary", progress="canary")

    await admin.suspend_tenant("acme")
    for path in ("/mcp/bank", "/v1/toolsets/bank/calls"):
        assert (await acme.client.http.post(path, json={"tool": "pay"})).status_code == 403
    halted = await admin.get_call(large.id)
    assert (halted.status, "suspended" in halted.reason) == ("waiting", True)

    await admin.resume_tenant("acme")
    await acme.client.callback("settled:canary", {"reference": "canary"})
    assert (await acme.outcome(wired)).status == "succeeded"

    await admin.erase_tenant("acme")
    left = [each async for each in admin.calls()]
    assert [(it.status, bool(it.erased_at)) for it in left] == [("succeeded", 1), ("cancelled", 1)]
    assert ("canary" in str(left), bank.paid) == (False, [])


async def test_a_call_is_decided_in_slack(latchwork, serve, ann, bank, slack, person):  # noqa: F811
    await serve(bank.toolset.tools["pay"])
    made = await ann.call("pay", amount=420)
    await slack.click(await slack.showing("Pay 420"), "approve", await person("fay", "approve"))
    assert (await ann.outcome(made)).result == "Paid 420."


async def test_a_sub_agents_approval_has_the_context(latchwork, serve, bank, slack):  # noqa: F811
    @tool.read
    def scan() -> Attachment:
        """Scan the invoice."""
        return Attachment(png())

    moves = Scripted([use("scan"), use("pay", amount=420), "Paid."])
    clerk = Agent("clerk", moves, tools=[scan, bank.toolset.tools["pay"]])
    await serve(Agent("office", Scripted([use("clerk", input="Pay."), "Done."]), tools=[clerk]))
    admin, context = latchwork.client, "Ann <!here>\nasked. " + "x" * 5000

    made = await admin.call("bank", "office", {"input": "Pay."}, context=context)
    [approval] = await until(lambda: admin.approvals(run=made.run))
    message = await slack.showing("Pay 420")

    assert (approval.agent, approval.context) == ("clerk", context)
    assert (await admin.attachment(approval.id, 1), made.reason[:26]) == (
        png(),
        "It waits for its sub-agent",
    )
    assert 'unverified\n• context: "Ann &lt;!here&gt;\\nasked.' in text_of(message)
    assert "approve" in buttons_of(message)
    await admin.approve(approval.id)
    assert (await admin.wait_call(made.id, until="settled")).result == "Done."
    assert "asked" not in text_of(await slack.showing("Approval granted"))
