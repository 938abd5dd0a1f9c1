"""Exchanges recorded with Gemini and the clouds: our requests, and how we read their replies."""

import asyncio
import json

import pytest
from google import genai
from google.oauth2.credentials import Credentials

from latchwork.gateway.access import url_of
from latchwork.gateway.model import host_of
from latchwork.transcript import Message, ToolCall, ToolSpec
from tests.gateway.asking import DATA, GOAL, ask, body_of, failure, needs_data
from tests.provider import Raw

FOLDER = DATA / "provider-exchanges"
INDEX = json.loads((FOLDER / "index.json").read_text()) if FOLDER.is_dir() else []
OURS = [it for it in INDEX if it["api"] != "converse" and "search" not in it["file"]]
OUTCOMES = {"SAFETY": "refusal", "MAX_TOKENS": "cut_off"}
# These give the run no reply: it withholds the blocked content, or asks again for a proper call.
FAILURES = {"MODEL_ARMOR": "flagged", "UNEXPECTED_TOOL_CALL": "passing", None: "unknown_model"}
# The recorded clients left these out, and we send them.
OUR_OWN = {"max_output_tokens", "max_completion_tokens", "store", "maxOutputTokens", "is_error"}

pytestmark = [needs_data("provider-exchanges"), pytest.mark.usefixtures("clouds")]


def recordings(keep=lambda entry: True):
    entries = [pytest.param(entry, id=entry["file"]) for entry in OURS if keep(entry)]
    return pytest.mark.parametrize("entry", entries)


def recording(file):
    return next(entry for entry in OURS if entry["file"] == file)


def alias_for(entry):
    """The fields of an alias for the model that was recorded, as a user would write them."""
    request, path = entry["request"], entry["request"]["path"]
    named = path.partition("/models/" if entry["api"] == "gemini" else "/model/")[2]
    fields = {"model": request["body"].get("model") or named.split(":")[0].split("/")[0]}
    fields |= {"provider": entry["server"].replace("google", "gemini"), "stream": entry["streamed"]}
    if entry["server"] == "vertex":
        fields["location"] = path.split("/")[5]
    if entry["server"] == "azure":
        fields["endpoint"] = f"https://{request['host']}{path}"
    return fields


def serve(provider, entry, up_to=None):
    body = (FOLDER / entry["file"]).read_bytes()
    provider.queue(Raw(body[:up_to], entry["status"], entry["content_type"]))
    fields = alias_for(entry)
    if entry["server"] == "azure":
        fields["endpoint"] = provider.url + entry["request"]["path"]
    return provider.model("gemini" if entry["server"] == "google" else "azure-chat", **fields)


def usage(tokens):
    names = ("input", "cached", "output", "reasoning")
    return tokens and {name: getattr(tokens, name) for name in names}


def test_only_converse_and_web_search_are_left_out():
    assert (len(INDEX), len(OURS)) == (26, 16)


@recordings(lambda entry: entry["expected"]["stop_reason"] not in FAILURES)
async def test_a_reply_is_read_as_the_index_says(gateway, provider, entry):
    expected, shown = entry["expected"], []
    reply = await ask(gateway, serve(provider, entry), on_text=shown.append)
    assert expected == {
        "stop_reason": reply.stop_reason,
        "text": reply.message.text,
        "tool_calls": [
            {"id": call.id or None, "name": call.name, "arguments": json.loads(call.arguments)}
            for call in reply.message.calls
        ],
        "usage": usage(reply.tokens),
        "searches": 0,
        "error": None,
    }
    usual = "calls" if expected["tool_calls"] else "answer"
    assert reply.outcome == OUTCOMES.get(expected["stop_reason"], usual)
    assert "".join(shown) == expected["text"]


@recordings(lambda entry: entry["expected"]["stop_reason"] in FAILURES)
async def test_a_failure_is_read_as_the_index_says(gateway, provider, entry):
    expected, error = entry["expected"], await failure(gateway, serve(provider, entry))
    said = [expected["error"] or "", *(call["name"] for call in expected["tool_calls"])]
    assert all(each in str(error) for each in said)
    assert (error.stop_reason, usage(error.tokens)) == (expected["stop_reason"], expected["usage"])
    assert error.kind == FAILURES[error.stop_reason]
    assert error.may_have_cost == bool(expected["usage"])


@recordings()
def test_the_host_is_the_recorded_one(provider, entry):
    model = provider.model("azure-chat", **{"endpoint": None} | alias_for(entry))
    assert host_of(url_of(model)) == entry["request"]["host"]


def shape(value, path=()):
    """Every path of keys in a body. What a tool's author or its result chose is not looked into."""
    if isinstance(value, list):
        return {found for item in value for found in shape(item, path)}
    if not isinstance(value, dict) or set(path) & {"args", "response", "schema"}:
        return {path}
    schemas = ("parameters", "parameters_json_schema", "parametersJsonSchema")
    kept = {key: value[key] for key in value.keys() - OUR_OWN - {"cache_control"}}
    return {
        found
        for key, inner in kept.items()
        for found in shape(inner, (*path, "schema" if key in schemas else key))
    }


def conversation_of(entry):
    """The instructions, tools and messages of a recorded request, in our own terms."""
    body = entry["request"]["body"]
    declared = [
        it for tool in body.get("tools", []) for it in tool.get("functionDeclarations", [tool])
    ]
    tools = [ToolSpec(tool["name"], "A tool.", {}) for tool in declared]
    has_instructions = body.keys() & {"systemInstruction", "instructions", "system"}
    messages = [GOAL]
    if "functionResponse" in json.dumps(body):
        messages += [
            Message("assistant", calls=(ToolCall(tools[0].name, "{}"),)),
            Message("tool", "A"),
        ]
    return messages, {"tools": tools, "instructions": "Be brief." if has_instructions else ""}


@recordings()
async def test_the_request_has_the_recorded_path_and_shape(gateway, provider, entry):
    messages, options = conversation_of(entry)
    model = serve(provider, entry)
    await asyncio.gather(ask(gateway, model, *messages, **options), return_exceptions=True)

    [sent] = provider.requests
    recorded, ours = shape(entry["request"]["body"]), shape(sent.body)
    # Messages takes `system` as text or as blocks, and only a block can be marked for the cache.
    ours = {("system",) if path[0] == "system" else path for path in ours}
    # The recorded clients chose these. Latchwork sends them only as an alias's `settings`.
    settings = {"generationConfig", "toolConfig", "safetySettings", "modelArmorConfig"}
    settings |= {"cachedContent", "n", "reasoning", "tool_choice"}
    assert (sent.path, sent.refusal) == (entry["request"]["path"], None)
    assert ours <= recorded
    assert {path[0] for path in recorded - ours} - settings <= {"stream"}


async def ask_googles_sdk(provider, model, body):
    """Send one of our requests' contents through google-genai, and return the reply's chunks."""
    options = {"base_url": provider.url, "retry_options": {"attempts": 1}, "api_version": "v1beta"}
    account = {"api_key": "dummy"}
    if model.cloud:
        options["api_version"] = "v1beta1"
        account = {"vertexai": True, "project": "example-project", "location": model.location}
        account["credentials"] = Credentials("dummy")
    config = body["generationConfig"] | {"tools": body["tools"]}
    config["systemInstruction"] = body["systemInstruction"]
    request = {"model": model.name, "contents": body["contents"], "config": config}
    async with genai.Client(**account, http_options=options).aio as client:
        if not model.stream:
            return [await client.models.generate_content(**request)]
        return [chunk async for chunk in await client.models.generate_content_stream(**request)]


@recordings(lambda entry: entry["api"] == "gemini" and entry["status"] == 200)
async def test_googles_own_sdk_sends_and_reads_the_same(gateway, provider, entry):
    model = serve(provider, entry)
    [ours] = await asyncio.gather(ask(gateway, model), return_exceptions=True)
    chunks = await ask_googles_sdk(provider, serve(provider, entry), body_of(model))

    sent, theirs = provider.requests
    # The SDK writes this key in the other of the two spellings that Google accepts.
    respelled = json.dumps(theirs.body).replace("parameters_json_schema", "parametersJsonSchema")
    assert (sent.path, sent.body) == (theirs.path, json.loads(respelled))
    last = chunks[-1]
    ended = last.candidates[0].finish_reason if last.candidates else None
    assert ours.stop_reason == (ended or last.prompt_feedback.block_reason).value
    counts = last.usage_metadata
    assert (ours.tokens and ours.tokens.total) == (counts and counts.total_token_count)
    if ours.stop_reason not in FAILURES:
        calls = [(it.name, it.args) for chunk in chunks for it in chunk.function_calls or ()]
        assert ours.message.text == "".join(chunk.text or "" for chunk in chunks)
        assert [(it.name, json.loads(it.arguments)) for it in ours.message.calls] == calls


async def test_a_signature_goes_back_as_it_was_recorded(gateway, provider):
    model = serve(provider, recording("gemini-google-signed-call.sse"))
    turn = (await ask(gateway, model)).message

    [ours] = body_of(model, GOAL, turn, Message("tool", "Mexico"))["contents"][1]["parts"]

    returned = recording("gemini-google-signature-returned.sse")["request"]["body"]
    [theirs] = returned["contents"][1]["parts"]
    # Their client wrote the same bytes in the other alphabet of base64.
    assert ours["thoughtSignature"] == theirs["thoughtSignature"].translate(
        str.maketrans("-_", "+/")
    )


async def test_of_parallel_calls_only_the_first_goes_back_signed(gateway, provider):
    model = serve(provider, recording("gemini-google-parallel-calls.json"))
    turn = (await ask(gateway, model)).message

    parts = body_of(model, GOAL, turn)["contents"][1]["parts"]

    assert [len(part.get("thoughtSignature", "")) > 100 for part in parts] == [True, False, False]
    assert len({part["functionCall"]["id"] for part in parts}) == 3


def test_another_models_call_gets_the_recorded_dummy_signature(provider):
    turn = Message("assistant", calls=(ToolCall("lookup", "{}", "toolu_1"),))
    [ours] = body_of(provider.model("gemini"), GOAL, turn)["contents"][1]["parts"]
    theirs = recording("gemini-google-dummy-signature.json")["request"]["body"]["contents"][1]
    assert ours["thoughtSignature"] == theirs["parts"][1]["thoughtSignature"]


async def test_a_stream_that_is_cut_before_its_finish_reason_gives_no_call(gateway, provider):
    entry = recording("gemini-google-signed-call.sse")
    end = (FOLDER / entry["file"]).read_bytes().index(b"finishReason")
    for cut in range(end, 0, -end // 8):
        assert (await failure(gateway, serve(provider, entry, cut))).kind == "passing"
