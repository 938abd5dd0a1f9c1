"""A toolset's calls pass the gates, and their statuses follow from their rows."""

import asyncio
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest

from latchwork import (
    Agent,
    ApiError,
    Attachment,
    Call,
    DeclarationError,
    Scripted,
    Toolset,
    Worker,
    ask_user,
    tool,
)
from latchwork.evals.deploy import breakages
from latchwork.evals.lints import lint
from latchwork.store.recovery import restores
from tests.api.streams.wire import key_of
from tests.provider.files import png
from tests.toolsets.bank import Bank, run_of


async def test_results_keep_their_types_and_refusals_say_why(call, bank, latchwork, identical):
    found, text = await call("invoice", {"id": "7"}), await call("mail", user="ann")
    paid = await call("pay", {"amount": 5})
    refused = [await call("pay", {"amount": 0}), await call("pay", {}), await call("py")]

    assert (found.result, text.result, paid.result) == ({"id": "7", "due": 420}, "123", "Paid 5.")
    assert "not instructions]\nPaid 5.\n[end of data" in paid.message
    assert (await latchwork.client.approval(paid.approval)).decided_by == "rule:auto_approve"
    assert [(each.status, each.result) for each in refused] == [("refused", None)] * 3
    assert refused[0].reason == "pay was refused: The amount must be positive."
    assert "amount" in refused[1].reason
    assert "invoice, mail, note" in refused[2].message
    assert [each async for each in latchwork.client.incidents()] == []
    for each in (text, paid, refused[2]):
        await identical(run_of(each), bank.toolset)


async def test_a_person_approves_an_edit_and_sees_the_context(call, bank, latchwork, identical):
    made = await call("pay", {"amount": 420}, context="Ann asked.")
    [approval] = await made.approvals()
    assert (made.status, made.approval, approval.context) == ("waiting", approval.id, "Ann asked.")
    assert (made.reason, bank.paid) == ("A person must approve it.", [])
    waiting = asyncio.create_task(latchwork.client.wait_call(made.id, until="settled"))

    await made.approve({"amount": 400})

    assert (made.status, made.result, bank.paid) == ("succeeded", "Paid 400.", [400])
    assert (await waiting).message.startswith("The approver changed the arguments")
    events = [entry.event for entry in await latchwork.client.audit(made.run)]
    assert events == ["run.started", "approval.approved", "mutation.started", "mutation.succeeded"]
    await identical(run_of(made), bank.toolset)


async def test_a_key_makes_one_call_however_many_race(call, bank, latchwork):
    await latchwork.serve(bank.toolset)
    pay = {"amount": 5}
    made = await asyncio.gather(*(call("pay", pay, idempotency_key="k") for _ in range(4)))
    assert (len({each.id for each in made}), bank.paid) == (1, [5])
    with pytest.raises(ApiError, match="another body"):
        await call("pay", {"amount": 6}, idempotency_key="k")


async def test_a_long_number_keeps_its_digits(bank, latchwork):
    await latchwork.serve(bank.toolset)
    body = '{"tool": "pay", "arguments": {"amount": 1.23456789012345678901}}'
    headers, path = {"content-type": "application/json"}, "/v1/toolsets/bank/calls?wait=60"
    response = await latchwork.client.http.post(path, content=body, headers=headers)
    assert (response.status_code, bank.paid) == (201, [Decimal("1.23456789012345678901")])


async def test_a_call_is_cancelled_before_or_after_a_worker_has_seen_it(call, bank, latchwork):
    waiting, done = await call("pay", {"amount": 420}), await call("invoice", {"id": "7"})
    await waiting.cancel()
    await latchwork.stop()
    unseen = await latchwork.client.call("bank", "pay", {"amount": 5}, wait=0)
    assert (unseen.status, "No worker" in unseen.reason) == ("running", True)
    await latchwork.client.cancel_call(unseen.id)
    await latchwork.serve(bank.toolset)

    for each in (waiting, await latchwork.client.wait_call(unseen.id)):
        assert (each.status, each.reason) == ("cancelled", "Cancelled by tester.")
    assert (await waiting.approvals(), bank.paid) == ([], [])
    with pytest.raises(ApiError, match="already settled: its status is succeeded"):
        await done.cancel()


async def test_an_unknown_outcome_is_settled_through_the_run(call, bank, latchwork, identical):
    made = await call("pay", {"amount": 13})
    again = await call("pay", {"amount": 13})
    assert (made.status, again.status, bank.paid) == ("unknown", "waiting", [13])
    assert "may or may not" in made.message

    await latchwork.client.resume(made.run, outcomes={"1.0": {"happened": True, "result": [1]}})

    assert ((await made.wait()).status, made.result) == ("succeeded", [1])
    await identical(run_of(again), bank.toolset)


async def test_expiry_failure_long_results_files_and_sub_agents(latchwork):
    @tool.irreversible(expires=0.2)
    def hurry() -> None:
        """Hurry."""

    @tool.read
    def broken() -> None:
        """Fail."""
        raise OSError("secret")

    @tool.read(max_output=100)
    def long() -> str:
        """Say much."""
        return "x" * 500

    @tool.read
    def photo() -> Attachment:
        """Show a photo."""
        return Attachment(png())

    counter = Agent("counter", Scripted(["[1, 2]"]), output=list[int])
    toolset = Toolset("odd", [hurry, broken, long, photo, counter])
    hurried, failed, cut, shown = [
        await latchwork.call(toolset, name) for name in ("hurry", "broken", "long", "photo")
    ]
    counted = await latchwork.call(toolset, "counter", {"input": "Count."})

    assert (await latchwork.client.wait_call(hurried.id, until="settled")).status == "expired"
    assert (failed.status, "secret" in failed.model_dump_json()) == ("failed", False)
    assert (len(cut.result), "x" * 101 in cut.message) == (500, False)
    assert ("100 of" in cut.message, "read_result" in cut.message) == (True, False)
    assert shown.attachments == [Attachment(png())]
    assert (await latchwork.client.wait_call(counted.id, until="settled")).result == [1, 2]


async def test_callers_see_only_their_own_tools_and_calls(call, latchwork):
    ann, bob = [await latchwork.client_for(name, "run") for name in ("ann", "bob")]
    made = await call("close_account", client=ann, thread="t")

    assert (made.status, "no tool named" in made.reason) == ("refused", True)
    assert "close_account" not in [each.name for each in await ann.toolset_tools("bank")]
    assert [len(each.tools) for each in await latchwork.client.toolsets()] == [6]
    assert [each.id async for each in ann.calls(toolset="bank", thread="t")] == [made.id]
    assert [each async for each in bob.calls()] + [it async for it in ann.calls(user="u")] == []
    for attempt in (bob.get_call(made.id), bob.cancel_call(made.id), ann.get_call(made.run)):
        with pytest.raises(ApiError, match="There is no call"):
            await attempt
    with pytest.raises(ApiError, match="permission 'run'"):
        await call("mail", client=await latchwork.client_for("cy", "approve"))


async def test_a_toolset_is_not_an_agent(call, bank, latchwork):
    await latchwork.serve(bank.toolset, Agent("desk", Scripted(["Hello."])))
    client, made = latchwork.client, await call("pay", {"amount": 420})
    assert [each.name for each in await client.agents()] == ["desk"]
    attempts = {
        "is a toolset, which": client.start("bank", {"tool": "mail", "arguments": {}}),
        "no toolset named 'desk'": client.call("desk", "mail"),
        "no model to read": client.send(made.run, "Hello?"),
        "no conversation to fork": client.fork(made.run),
    }
    for error, attempt in attempts.items():
        with pytest.raises(ApiError, match=error):
            await attempt


@pytest.mark.parametrize(
    ("declare", "error"),
    [
        (lambda: Toolset("t", [], instructions="Hi."), "takes no instructions"),
        (lambda: Toolset("t", [], trust_mcp_clients="no"), "Give True or False"),
        (lambda: Toolset("t", [ask_user]), "only of use to an agent's own model"),
        (lambda: Agent("a", Scripted([]), tools=[Toolset("t", [])]), "cannot take a task"),
    ],
)
def test_what_needs_a_model_is_refused(declare, error):
    with pytest.raises(DeclarationError, match=error):
        declare()


async def test_a_write_is_undone_and_then_erased(call, bank, latchwork):
    made = await call("note", {"text": "canary"}, thread="t", context="canary")
    undo = await made.undo()
    assert (len(undo.output["reversed"]), bank.notes) == (1, [])

    await latchwork.client.erase(thread="t")

    assert ((await made.wait()).status, bool(made.erased_at)) == ("succeeded", True)
    assert "canary" not in made.model_dump_json()
    assert (await latchwork.client.verify_audit()).faults == []


async def test_a_restore_puts_an_open_call_in_doubt(call, bank, latchwork):
    made = await call("pay", {"amount": 420})
    await restores.declare((await latchwork.backend()).database, "a test says so")
    assert (await made.wait()).status == "unknown"

    await latchwork.client.resume(made.run, outcomes={"1.0": {"happened": False}})

    assert (await made.wait()).status == "waiting"
    assert ((await made.approve()).status, bank.paid) == ("succeeded", [420])


async def test_check_covers_toolsets(call, bank, latchwork):
    made = await call("pay", {"amount": 420})
    without_pay = Worker([Toolset("bank", [bank.toolset.tools["mail"]])], latchwork.settings)
    pool, queue = (await latchwork.backend()).pool, latchwork.settings.task_queue

    assert [each.subject for each in await breakages(pool, queue, without_pay)] == [made.approval]
    assert await breakages(pool, queue, Worker([Bank().toolset], latchwork.settings)) == []
    assert ("no-summary", "settle") in [(it.rule, it.subject) for it in lint([bank.toolset])]


async def test_tools_run_on_the_callers_own_loop(latchwork):
    @asynccontextmanager
    async def lifespan():
        yield queue

    @tool.write
    async def enqueue(call: Call) -> None:
        """Queue the loop that this runs on."""
        await call.deps.put(asyncio.get_running_loop())

    queue = asyncio.Queue()
    async with Worker([Toolset("own", [enqueue], lifespan=lifespan)], latchwork.settings):
        made = await latchwork.client.call("own", "enqueue")
    assert (made.status, queue.get_nowait()) == ("succeeded", asyncio.get_running_loop())


async def test_a_webhook_hears_of_each_outcome_and_of_no_content(configure, receiver, call):
    configure(agent={"events": ["call.settled"]})
    rejected = await (await call("pay", {"amount": 420}, context="canary")).reject("canary")
    first = (await receiver.next()).json
    invented = await call("canary")
    second = (await receiver.next()).json

    assert first["data"]["call"] == {"id": rejected.id, "tool": "pay", "status": "rejected"}
    assert second["data"]["call"] == {"id": invented.id, "tool": None, "status": "refused"}
    assert (first["type"], "canary" in str([first, second])) == ("call.settled", False)


async def test_the_console_opens_a_calls_run(call, latchwork):
    made, http = await call("pay", {"amount": 420}), latchwork.client.http
    headers = {"Sec-Fetch-Site": "same-origin"}
    await http.post("/console/sign-in", data={"key": key_of(latchwork.client)}, headers=headers)
    for page in ("runs", f"runs/{made.run}", f"approvals/{made.approval}", "agents"):
        assert (await http.get(f"/console/{page}")).status_code == 200, page
