"""A run from its input to its end: what tools know of it, its ceiling on steps, its thread."""

import asyncio
from datetime import date, datetime
from ipaddress import IPv4Address
from uuid import UUID

import pytest
from pydantic import BaseModel, HttpUrl, create_model, field_validator

from latchwork import Agent, ApiError, Budget, Call, Scripted, tool, use
from latchwork.agents.values.parameters import InvalidValue
from latchwork.agents.values.shapes import check_with_formats
from tests.provider import Use
from tests.support.plans import follower, plan
from tests.support.shop import refund


class Ticket(BaseModel):
    order: int
    opened: date

    @field_validator("order")
    @classmethod
    def is_ours(cls, order):
        if order == 13:
            raise ValueError("we have no order 13")
        return order


async def test_a_tool_knows_the_typed_input_and_whom_the_run_serves(latchwork):
    calls = []

    @tool.read
    def look(call: Call):
        calls.append(call)

    agent = Agent("desk", Scripted([use("look"), "Done."]), tools=[look], input=Ticket)
    ticket = Ticket(order=7, opened=date(2026, 1, 2))
    run = await latchwork.run(agent, ticket, user="ada", metadata={"channel": "mail"})

    [call] = calls
    assert (call.input, call.metadata) == (ticket, {"channel": "mail"})
    assert (call.run, call.user, call.principal) == (run.id, "ada", "tester")
    assert (run.status, run.output, run.stop) == ("succeeded", "Done.", None)
    assert (run.usage.steps, run.usage.tool_calls) == (2, 1)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (date, "2026-02-28", "2026-02-30"),
        (datetime | None, "2026-02-28 09:00", "tomorrow"),
        (list[UUID], ["0" * 32], ["7"]),
        (HttpUrl, "https://example.com", "example"),
        (IPv4Address, "192.0.2.1", "192.0.2"),
    ],
)
def test_an_inputs_formats_are_checked_as_its_type_would(kind, good, bad):
    schema = Agent("desk", Scripted([]), input=create_model("Form", field=kind)).input.schema

    check_with_formats(schema, {"field": good})
    with pytest.raises(InvalidValue, match="field"):
        check_with_formats(schema, {"field": bad})


async def test_an_input_that_does_not_fit_costs_no_token(latchwork):
    agent = Agent("desk", Scripted(["Done."]), input=Ticket)

    with pytest.raises(ApiError, match="opened") as refusal:
        await latchwork.start(agent, {"order": 7})
    with pytest.raises(ApiError, match="opened: '2026-02-30' is not a 'date'") as bad_date:
        await latchwork.start(agent, {"order": 7, "opened": "2026-02-30"})
    run = await latchwork.run(agent, {"order": 13, "opened": "2026-01-02"})

    assert refusal.value.status == bad_date.value.status == 422
    assert (run.status, run.stop.reason, run.usage.tokens) == ("failed", "invalid_input", 0)
    assert "we have no order 13" in run.stop.detail


async def test_the_ceiling_on_steps_halts_a_run_until_it_is_raised(latchwork, shop):
    agent = follower(*shop.tools, budget=Budget(steps=2))
    run = await latchwork.run(agent, plan(*(use("order_status", order=order) for order in "ABC")))

    assert (run.status, run.stop.reason, run.output) == ("halted", "budget", None)
    assert "steps (2)" in run.stop.detail
    assert (run.status, run.usage.steps, shop.looked_up) == ("halted", 2, ["A", "B"])

    await run.resume(budget={"steps": 4})
    assert (run.status, run.usage.steps, shop.looked_up) == ("succeeded", 4, ["A", "B", "C"])
    with pytest.raises(ApiError, match="Only a halted run") as refusal:
        await run.resume()
    assert refusal.value.status == 409


async def test_a_thread_starts_from_its_transcript_and_shows_only_the_talk(
    latchwork, provider, shop
):
    agent = Agent("desk", provider.alias(), tools=shop.tools)
    provider.queue(Use("order_status", {"order": "A"}), "It is on its way.", "You are welcome.")

    for said in ("Where is A?", "Thanks"):
        await latchwork.run(agent, said, thread="t")

    heard = provider.requests[-1].messages
    assert [m.role for m in heard] == ["user", "assistant", "tool", "assistant", "user"]
    assert [(m.role, m.text) for m in await latchwork.client.messages("t")] == [
        ("user", "Where is A?"),
        ("assistant", "It is on its way."),
        ("user", "Thanks"),
        ("assistant", "You are welcome."),
    ]


async def test_a_thread_belongs_to_a_principal_and_a_user(latchwork):
    agent = Agent("counter", Scripted(lambda transcript: str(len(transcript.messages))))
    other = await latchwork.client_for("other", "run")
    owners = [
        {"user": "ada"},
        {"user": "bo"},
        {},
        {"user": "ada", "client": other},
        {"user": "ada"},
    ]

    runs = [await latchwork.run(agent, "Hello", thread="t", **owner) for owner in owners]

    assert [run.output for run in runs] == ["1", "1", "1", "1", "3"]


async def test_of_runs_that_race_for_a_thread_all_but_one_get_409(latchwork, shop):
    await latchwork.serve(shop.agent)

    def start():
        return latchwork.run(shop.agent, plan(refund(420)), thread="t")

    answers = await asyncio.gather(*(start() for _ in range(5)), return_exceptions=True)

    [winner] = [answer for answer in answers if not isinstance(answer, ApiError)]
    assert [answer.status for answer in answers if answer is not winner] == [409] * 4
    with pytest.raises(ApiError, match=f"busy: {winner.id} is waiting"):
        await start()
    await winner.cancel()
    assert (await start()).status == "waiting"


async def test_instructions_are_computed_for_each_run(latchwork):
    asked = []

    def instructions(user):
        asked.append(user)
        return f"Serve {user}, edition {len(asked)}."

    agent = Agent("desk", Scripted(lambda transcript: transcript.instructions), instructions)
    visits = [("ada", "t"), ("bo", "t"), ("ada", "t"), ("ada", "another")]

    runs = [await latchwork.run(agent, "Hi", user=user, thread=thread) for user, thread in visits]

    expected = ["ada, edition 1", "bo, edition 2", "ada, edition 3", "ada, edition 4"]
    for words, run in zip(expected, runs, strict=True):
        assert words in run.output


async def test_instructions_that_cannot_be_computed_halt_the_run(latchwork):
    texts = []
    agent = Agent("desk", Scripted(["Done."]), lambda: texts[0])

    run = await latchwork.run(agent, "Hi")
    assert (run.status, run.usage.tokens) == ("halted", 0)
    assert "instructions hook failed (IndexError" in run.stop.detail

    texts.append("Be brief.")
    assert (await run.resume()).status == "succeeded"
