"""What holds in every framework."""

import asyncio
import io
from functools import partial

import httpx2
import pytest
from PIL import Image

from latchwork import ApiError, Attachment, Client, Toolset, tool
from latchwork.adapters.calls import ToolUse, request_for
from tests.adapters.driver import FRAMEWORKS, PAY, driver
from tests.toolsets.bank import Bank

SMALL = ("call_1", "pay", {"amount": 5})


@pytest.fixture
async def bank(latchwork):
    await latchwork.serve((bank := Bank()).toolset)
    return bank


@pytest.fixture(params=FRAMEWORKS)
def app(request, latchwork, tmp_path):
    return partial(driver, request.param, tmp_path, latchwork.client)


async def pending(client):
    async with asyncio.timeout(60):
        while not (approvals := await client.approvals()):
            await asyncio.sleep(0.05)
    [approval] = approvals
    return approval


async def test_a_run_waits_for_the_approver_who_sees_its_context(app, bank, latchwork):
    agent = app(pause=False, options=lambda _: {"user": "ann", "context": "Ann asked."})
    run = asyncio.create_task(agent.start(PAY))

    approval = await pending(latchwork.client)
    assert (approval.context, run.done(), bank.paid) == ("Ann asked.", False, [])
    await latchwork.client.approve(approval.id, arguments={"amount": 400})

    [told], [call] = await run, [each async for each in latchwork.client.calls()]
    assert (told, call.user, call.thread, bank.paid) == (call.message, "ann", "chat", [400])
    assert agent.offered == {
        t.name: t.parameters for t in await latchwork.client.toolset_tools("bank")
    }


async def test_a_rejection_reaches_the_model_and_a_sibling_runs_once(app, bank, latchwork):
    agent = app()
    assert await agent.start(PAY, ("call_1", "note", {"text": "Hello."})) is None
    await latchwork.client.reject((await pending(latchwork.client)).id, "It is disputed.")

    told = " ".join(await agent.resume())

    assert ("It is disputed." in told, "Noted." in told) == (True, True)
    assert (bank.paid, bank.notes) == ([], ["Hello."])
    assert await agent.start(SMALL) is None  # On this thread, the rule no longer approves it.


async def test_rules_and_refusals_do_not_pause(app, bank):
    told = await app().start(SMALL, ("b", "pay", {"amount": -1}), ("c", "pay", {"sum": 1}))

    assert ["Paid 5." in told[0], "positive" in told[1], "amount" in told[2]] == [True] * 3
    assert bank.paid == [5]


async def test_resuming_early_approves_nothing(app, bank, latchwork):
    agent = app()
    await agent.start(PAY)

    early = asyncio.create_task(agent.resume())
    await latchwork.client.reject((await pending(latchwork.client)).id, "No.")

    assert "No." in (await early or await agent.resume())[0]
    assert (bank.paid, len([each async for each in latchwork.client.calls()])) == ([], 1)


async def test_an_id_that_the_model_uses_again_is_a_new_call(app, bank, latchwork):
    agent, invoice = app(), ("call_1", "invoice", {"id": "7"})
    agent.remembers = True
    await app(thread="other").start(SMALL)
    await agent.start(SMALL), await agent.start(invoice), await agent.start(SMALL)
    assert bank.paid == [5, 5, 5]

    for _ in range(2):
        assert await agent.start(PAY) is None
        await latchwork.client.approve((await pending(latchwork.client)).id)
        assert "Paid 420." in (await agent.resume())[0]

    assert bank.paid == [5, 5, 5, 420, 420]


async def test_any_name_of_an_argument_and_an_image_get_through(app, latchwork):
    Image.new("RGB", (1, 1)).save(picture := io.BytesIO(), "PNG")

    @tool.read
    def draw(config: str, runtime: str, self: str, run_manager: str) -> list:
        """Draw a picture."""
        return [config + runtime + self + run_manager, Attachment(picture.getvalue())]

    await latchwork.serve(Toolset("bank", [draw]))
    arguments = {"config": "a", "runtime": "b", "self": "c", "run_manager": "d"}

    [told] = await app().start(("call_0", "draw", arguments))

    assert ("abcd" in told, "image/png" in told) == (True, True)


def test_the_key_of_a_saved_agent_stays_the_same():
    request = request_for("bank", "chat", ToolUse(*PAY), 0, {"user": "ann"})

    assert request["idempotency_key"][:32] == "c749595f8720bcea65dc6d0d884b8fa4"


def test_an_option_cannot_replace_the_key():
    with pytest.raises(TypeError, match=r"\['idempotency_key'\].*user, context"):
        request_for("bank", "chat", ToolUse(*PAY), 0, {"idempotency_key": "mine"})


async def test_a_wait_outlasts_an_outage_but_not_a_refusal(latchwork, bank):
    call = await latchwork.client.call("bank", "invoice", {"id": "7"})
    answers = [httpx2.Response(502), httpx2.Response(502)]
    answers += [httpx2.Response(200, json=call.model_dump(mode="json")), httpx2.Response(404)]
    transport = httpx2.MockTransport(lambda request: answers.pop(0))

    async with Client("http://127.0.0.1", "key", transport=transport) as client:
        with pytest.raises(ApiError, match="502"):
            await client.wait_call(call.id)
        assert await client.wait_call(call.id, patience=60) == call
        with pytest.raises(ApiError, match="404"):
            await client.wait_call(call.id, patience=60)
