"""What is sent: attachments, and the rebuilding of any request from its stored parts."""

import hashlib
import json

import pytest

from latchwork import Agent, ApiError, Attachment, Context, Document, tool
from tests.activities.model.test_routing import SUMMARY, lookup, publish
from tests.provider import APIS, Fail, Say, Use
from tests.provider.files import pdf, png

PNG = Attachment(png(side=700), "photo.png")
PDF = Attachment(pdf(pages=1), "invoice.pdf")


@pytest.mark.parametrize("api", APIS)
async def test_images_and_pdfs_as_input_and_as_results(latchwork, provider, api):
    @tool.read
    def invoice() -> list:
        """Fetch the invoice."""
        return ["Found it.", PDF]

    provider.queue(Say(calls=[Use("invoice")], input_tokens=2000), Say("Same.", input_tokens=5000))
    agent = Agent("desk", provider.alias(api, context_window=20_000), tools=[invoice])

    run = await latchwork.run(agent, "Compare.", attachments=[PNG], budget={"tokens": 40_000})

    first, second = (request.raw.decode() for request in provider.requests)
    assert run.output == "Same."
    assert (PNG.base64 in first, PDF.base64 in first) == (True, False)
    assert (PNG.base64 in second, PDF.base64 in second, "application/pdf" in second) == (True,) * 3
    assert "Found it.\n[attached: invoice.pdf" in (await run.results())[0]


async def test_a_file_of_another_kind_is_refused(latchwork):
    body = {"agent": "desk", "input": "Hi.", "attachments": [{"data": "UEsDBAAA", "name": "a.zip"}]}

    response = await latchwork.client.http.post("/v1/runs", json=body)

    assert (response.status_code, "a.zip is not a PNG" in response.text) == (422, True)
    with pytest.raises(ValueError, match="larger than"):
        Attachment(PNG.data * 20)


@pytest.mark.parametrize("api", APIS)
async def test_every_request_is_rebuilt_byte_for_byte(latchwork, provider, api):
    def respond(request):
        if not request.tools:
            return SUMMARY
        if "Any news?" in request.messages[-1].text:
            return "Not yet."
        turns.append(Use("lookup", {"page": len(turns)}) if turns else Use("publish"))
        return Say(calls=turns[-1:], thinking="Hm.") if len(turns) < 9 else "Done."

    turns, provider.respond = [], respond
    provider.queue(Fail(500))
    agent = Agent(
        "writer",
        provider.alias(api, retries=0, fallbacks=[provider.alias(api, model="spare")]),
        lambda user: f"You serve {user}.",
        [lookup, publish],
        context=Context(window=4000, keep_turns=1),
        retriever=lambda query: [Document("House style.", "style.md")] if "Read" in query else [],
        redact=True,
    )
    run = await latchwork.run(agent, "Read for a@example.com.", user="ann")
    await run.send("Any news?")
    await run.approve()
    await latchwork.stop()

    steps = await run.steps("model")
    sent = [await latchwork.client.request(run.id, step.number) for step in steps]

    assert {step.detail["stage"] for step in steps} == {"reasoning", "summarising"}
    assert [each.body for each in sent] == [request.body for request in provider.requests]
    assert [each.sha256 for each in sent] == [request.sha256 for request in provider.requests]
    assert all(each.verified for each in sent)
    assert (sent[-1].menu, sent[-1].retrieved) == (["lookup", "publish", "give_up"], ["style.md"])
    assert (sent[-1].model_version, sent[-1].prompt_version) == (
        f"mock-{api}",
        sent[0].prompt_version,
    )
    compact = json.dumps(sent[-1].body, ensure_ascii=False, separators=(",", ":"))
    assert hashlib.sha256(compact.encode()).hexdigest() == sent[-1].sha256


async def test_a_part_that_was_altered_fails_the_check(latchwork, provider):
    provider.queue("Hi.")
    run = await latchwork.run(Agent("desk", provider.alias(), "Be brief."), "Hello.")
    [step] = await run.steps("model")

    await (await latchwork.backend()).pool.execute("update epochs set instructions = 'Be rude.'")

    assert not (await latchwork.client.request(run.id, step.number)).verified
    with pytest.raises(ApiError, match="sent no request"):
        await latchwork.client.request(run.id, 1)


async def test_storage_is_linear_in_the_length_of_the_run(latchwork, provider):
    def respond(request):
        goal = int(request.messages[0].text)
        return Use("lookup", {"page": request.turn}) if request.turn < goal else "Done."

    provider.respond = respond
    agent, pool = (
        Agent("reader", provider.alias(), tools=[lookup]),
        (await latchwork.backend()).pool,
    )
    tables = await pool.fetch(
        "select table_name from information_schema.columns "
        "where table_schema = 'latchwork' and column_name = 'run' and data_type = 'text'"
    )

    async def stored(turns):
        run = await latchwork.run(agent, str(turns))
        sizes = (
            f"select coalesce(sum(length(t::text)), 0) from {name} t where run = $1"
            for (name,) in tables
        )
        return sum([await pool.fetchval(size, run.id) for size in sizes])

    assert await stored(24) < 4 * await stored(6)
