import json
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from latchwork.gateway import SCRIPTED, Model, render
from latchwork.transcript import Message, ToolCall, ToolSpec
from tests.gateway.asking import DATA, GOAL, ask, body_of, needs_data, request_for, spec
from tests.provider import APIS, Say, Use

RESULT = Message("tool", "Shipped.")
THOUGHTFUL = Say("Looking.", [Use("lookup", {"order": 7})], thinking="I should look it up.")


def calling(*ids, name="lookup"):
    calls = tuple(ToolCall(name, "{}", call_id) for call_id in ids)
    return [Message("assistant", calls=calls), *[RESULT] * len(ids)]


async def test_thinking_goes_back_to_its_own_model_only(gateway, provider, model):
    provider.respond = lambda request: THOUGHTFUL
    transcript = [GOAL]
    others = [provider.model(model.api, model="other"), *map(provider.model, APIS)]
    for speaker in (model, model, *others, model):
        transcript += [(await ask(gateway, speaker, *transcript)).message, RESULT]
    thoughts = [request.raw.count(b"I should look") for request in provider.requests]
    assert thoughts[:3] == [0, 1, 0]
    assert thoughts[-1] == 3
    assert provider.breaks() == []


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        ("chat", ["a", "a", "c00000001", "c00000002", "x.y:0"]),
        ("responses", ["a", "a", "c00000001", "c00000002", "x.y:0"]),
        ("messages", ["a", "c00000001", "c00000002", "c00000003", "c00000004"]),
    ],
)
async def test_ids_are_replaced_only_where_the_api_needs_it(gateway, provider, api, sent):
    provider.queue("Done.")
    await ask(gateway, provider.model(api), GOAL, *calling("a"), *calling("a", "a", "", "x.y:0"))
    assert [call[0] for heard in provider.requests[0].messages for call in heard.calls] == sent


async def test_illegal_names_are_mapped_there_and_back(gateway, provider, api):
    model = provider.model(api)
    provider.respond = lambda request: [Use(name) for name in request.tools]
    await ask(gateway, model, tools=[spec("shop.find")])
    [stand_in] = provider.requests[0].tools
    names = ["shop.find", "shop_find", "shop/find", stand_in, "x" * 70, "x" * 71, "查找"]
    reply = await ask(gateway, model, tools=[spec(name) for name in names])
    assert [call.name for call in reply.message.calls] == names
    assert {"shop_find", stand_in} < set(provider.requests[1].tools)


async def test_an_invented_name_is_mended_inside_a_native_turn(gateway, provider, model):
    provider.queue(Say(calls=[Use("multi_tool_use.parallel", id="")], thinking="Hm."), "Sorry.")
    turn = (await ask(gateway, model)).message
    assert turn.calls[0].name == "multi_tool_use.parallel"
    assert (await ask(gateway, model, GOAL, turn, RESULT)).outcome == "answer"
    assert b"Hm." in provider.requests[1].raw


@needs_data("tool-retrieval")
async def test_a_real_catalogue_of_names_round_trips(gateway, provider):
    lines = (DATA / "tool-retrieval" / "tools.jsonl").read_text(encoding="utf-8").splitlines()
    tools = [ToolSpec(**json.loads(line)) for line in lines]
    provider.respond = lambda request: [Use(name) for name in request.tools]
    reply = await ask(gateway, provider.model("messages", stream=False), tools=tools)
    assert [call.name for call in reply.message.calls] == [tool.name for tool in tools]
    assert len({tool.name for tool in tools} - set(provider.requests[0].tools)) == 418


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_the_menu_changes_without_a_break(gateway, provider, api):
    model = provider.model(api, narrow_menu=True)
    provider.respond = lambda request: THOUGHTFUL
    transcript = [GOAL]
    for menu in (("lookup",), ("lookup",), None, (), ("refund",)):
        transcript += [(await ask(gateway, model, *transcript, menu=menu)).message, RESULT]
    offered = [request.menu for request in provider.requests]
    assert offered == [["lookup"], ["lookup"], ["lookup", "refund"], [], ["refund"]]
    assert provider.breaks() == []


def test_a_model_that_cannot_narrow_is_not_told_the_menu(api):
    model = Model(api=api, name="m", narrow_menu=False)
    assert body_of(model, menu=("lookup",)) == body_of(model)


def test_breakpoints_cover_the_instructions_the_last_request_and_the_end():
    body = body_of(Model(api="messages", name="m"), GOAL, *calling("a"), *calling("b", "c"))
    blocks = [block for message in body["messages"] for block in message["content"]]
    assert [block["tool_use_id"] for block in blocks if "cache_control" in block] == ["a", "c"]
    assert "cache_control" in body["system"][-1]


def test_settings_pass_through_whatever_the_order_of_their_keys(api):
    def rendered(settings):
        return render(request_for(Model(api=api, name="m", settings=settings)))

    body = rendered({"seed": 1, "reasoning": {"effort": "low", "summary": "auto"}})
    assert body == rendered({"reasoning": {"summary": "auto", "effort": "low"}, "seed": 1})
    assert json.loads(body)["reasoning"]["effort"] == "low"


def test_responses_stores_nothing_and_takes_a_tiny_limit():
    request = replace(request_for(Model(api="responses", name="m")), max_output=1)
    body = json.loads(render(request))
    assert (body["store"], body["max_output_tokens"]) == (False, 16)


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"name": "gpt-5"}, "max_completion_tokens"),
        ({"name": "gpt-oss:20b"}, "max_tokens"),
        ({"name": "prod", "max_output_field": "max_completion_tokens"}, "max_completion_tokens"),
    ],
)
def test_chat_names_its_limit_as_the_server_expects(fields, key):
    assert body_of(Model(api="chat", **fields))[key] == 1000


def test_a_scripted_request_has_the_chat_shape():
    assert body_of(SCRIPTED)["messages"][-1] == {"role": "user", "content": GOAL.text}


class Line(BaseModel):
    title: str = Field(max_length=20)
    count: int | None = Field(None, ge=1)


class Order(BaseModel):
    lines: list[Line]


class Tree(BaseModel):
    children: list["Tree"]


class Tally(BaseModel):
    counts: dict[str, int]


async def test_an_output_schema_is_sent_in_the_enforceable_form(gateway, provider, api):
    provider.queue("{}")
    model = provider.model(api, structured_output=True)
    await ask(gateway, model, output_schema=Order.model_json_schema())
    assert b'"required":["title","count"],"additionalProperties":false' in provider.requests[0].raw


def test_an_output_schema_shares_its_table_with_a_setting():
    model = Model(api="messages", name="m", settings={"output_config": {"effort": "low"}})
    body = body_of(model, output_schema=Order.model_json_schema())
    assert set(body["output_config"]) == {"effort", "format"}


@pytest.mark.parametrize(
    ("api", "schema"),
    [
        ("chat", Order.model_json_schema()),
        ("responses", Tree.model_json_schema()),
        ("messages", Tally.model_json_schema()),
        ("responses", {"type": "object"}),
        ("responses", {"type": "object", "properties": {}}),
        ("messages", {"type": "array", "items": {"type": "string"}}),
    ],
)
def test_an_output_schema_is_left_out_where_it_is_unsafe(api, schema):
    model = Model(api=api, name="m")
    assert body_of(model, output_schema=schema) == body_of(model)
