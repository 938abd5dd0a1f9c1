import json
import socket
import traceback
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import get_args

import pytest

from latchwork import Attachment
from latchwork.gateway import (
    Account,
    Model,
    ModelError,
    Tokens,
    delay_after,
    failures_after,
    model_for,
    resolve,
)
from latchwork.gateway.access import CloudChains, access_to
from latchwork.transcript import Message
from tests.gateway.asking import ask, failure, stream_of
from tests.provider import Cut, Fail, Raw, Say, Stall, Use
from tests.provider.files import png

KEY = "sk-marker-0123456789"
PHOTO = Attachment(png())
REFUND = Use("refund", {"amount": 1200})


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (Fail(500), "passing"),
        (Fail(529), "passing"),
        (Fail(408), "passing"),
        (Fail(429, "Too many tokens: you exceed the context limit per minute"), "passing"),
        (Fail(400), "permanent"),
        (Fail(404), "permanent"),
        (Fail(401), "denied"),
        (Fail(402), "denied"),
        (Fail(429, code="insufficient_quota"), "denied"),
        (Fail(429, code="enforced_spend_limit_reached"), "denied"),
        (Fail(400, "Your credit balance is too low"), "denied"),
        (Fail(400, code="context_length_exceeded"), "too_long"),
        (Fail(400, "prompt is too long: 210000 tokens > 200000 maximum"), "too_long"),
        (Fail(400, "This model's maximum context length is 8192 tokens"), "too_long"),
        (Fail(500, "the request exceeds the available context size"), "too_long"),
        (Fail(413), "too_long"),
        (Fail(400, code="content_filter"), "flagged"),
        (Fail(400, "Your prompt was flagged as violating our usage policy"), "flagged"),
        (Fail(400, "Invalid `signature` in `thinking` block"), "bad_thinking"),
        (Fail(400, "Could not process image"), "permanent"),  # The request has none.
    ],
)
async def test_an_http_error_is_classified_and_not_retried(gateway, provider, api, fail, kind):
    provider.queue(fail)
    error = await failure(gateway, model := provider.model(api))
    assert (error.kind, error.may_have_cost, len(provider.requests)) == (kind, False, 1)
    assert str(error).startswith(model.label)
    assert f"HTTP {fail.status}: {fail.message.rstrip('.')}." in str(error)


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (Fail(400, "3 validation errors"), "bad_file"),
        (Fail(404, "No endpoints found that support image input"), "bad_file"),
        (Fail(500, "Failed to load image"), "bad_file"),
        (Fail(500), "passing"),
        (Fail(404, "No such model"), "unknown_model"),
        (Fail(429, "Too many images per minute"), "passing"),
    ],
)
async def test_an_error_may_point_to_an_attachment(gateway, provider, api, fail, kind):
    provider.queue(fail)
    with pytest.raises(ModelError) as raised:
        await ask(gateway, provider.model(api), Message("user", "Look.", attachments=(PHOTO,)))
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (Fail(403, code="misalignment_policy_violation"), "permanent"),
        (Fail(400, "This may violate our usage policy", "bio_policy"), "permanent"),
        (Fail(400, code="a_future_policy"), "permanent"),
        (Fail(400, code="data_residency_mismatch"), "denied"),
        (Fail(400, code="organization_on_hold"), "denied"),
        (Fail(400, code="cmek_key_disabled"), "denied"),
        (Fail(400, code="image_content_policy_violation"), "flagged"),
        (Fail(400, code="image_too_large"), "bad_file"),
        (Fail(429, code="rate_limit_exceeded"), "passing"),
        (Fail(429, "Request too large for m: Limit 9", "rate_limit_exceeded"), "too_long"),
        (Fail(500), "passing"),
        (Fail(403, code="model_not_found"), "unknown_model"),
        (Fail(404, "model: claude-1"), "unknown_model"),
        (Fail(404, "models/gemini-1 is not found for API version v1"), "unknown_model"),
        (Fail(404, 'model "llama" not found, try pulling it first'), "unknown_model"),
        (Fail(400, "Model Not Exist"), "unknown_model"),
        (Fail(400, "`top_k` is deprecated for this model", "unsupported_value"), "bad_file"),
    ],
)
async def test_an_error_means_the_same_inside_a_stream(gateway, provider, api, fail, kind):
    provider.queue(fail, replace(fail, in_stream=True))
    model, goal = provider.model(api), Message("user", "Look.", attachments=(PHOTO,))
    for _ in range(2):
        with pytest.raises(ModelError) as raised:
            await ask(gateway, model, goal)
        assert (raised.value.kind, raised.value.may_have_cost) == (kind, False)


async def test_of_the_sdks_stream_errors_only_these_are_retried(gateway, provider):
    from openai.types.responses import ResponseError

    model, retried = provider.model("responses"), set()
    for code in get_args(ResponseError.model_fields["code"].annotation):
        provider.queue(Fail(code=code, in_stream=True))
        if (await failure(gateway, model)).kind == "passing":
            retried.add(code)
    assert retried == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


@pytest.mark.parametrize(
    ("api", "output"),
    [
        ("responses", {"type": "response.output_item.added", "item": {"type": "reasoning"}}),
        ("chat", {"choices": [{"delta": {"reasoning": "Hm."}}]}),
        ("messages", {"type": "content_block_start", "index": 0, "content_block": {}}),
    ],
)
async def test_an_error_after_some_output_may_have_cost(gateway, provider, api, output):
    provider.queue(stream_of(output, {"type": "error", "error": {"code": "server_error"}}))
    assert (await failure(gateway, provider.model(api))).may_have_cost


@pytest.mark.parametrize("in_stream", [False, True])
async def test_a_wait_that_the_message_names_is_read(gateway, provider, api, in_stream):
    waits = {
        "Used 9 of 9. Please try again in 1.5s. See the docs": 1.5,
        "Please try again in 250ms.": 0.25,
        "Please try again in 1m2s.": 62,
        "Please retry after 20 seconds.": 20,
        "Please try again in a while.": None,
    }
    provider.queue(*(Fail(429, text, "rate_limit_exceeded", in_stream=in_stream) for text in waits))
    model = provider.model(api)
    assert {text: (await failure(gateway, model)).retry_after for text in waits} == waits


async def test_retry_after_is_read_as_seconds_or_a_date(gateway, provider, api):
    later = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    provider.queue(*(Fail(429, retry_after=value) for value in (2.5, later, "soon", "nan")))
    waits = [(await failure(gateway, provider.model(api))).retry_after for _ in range(4)]
    assert waits == [2.5, pytest.approx(3600, abs=180), None, None]


async def test_a_retry_after_with_an_impossible_year_is_ignored(gateway, provider):
    provider.queue(Fail(429, retry_after=f"Fri, 06 Nov {'9' * 30} 08:49:37 GMT"))
    error = await failure(gateway, provider.model("chat"))
    assert (error.kind, error.retry_after) == ("passing", None)


@pytest.mark.parametrize("abruptly", [False, True])
async def test_a_cut_reply_is_a_passing_error(gateway, provider, model, abruptly):
    provider.queue(Cut(REFUND, abruptly))
    error = await failure(gateway, model)
    assert (error.kind, error.may_have_cost, error.tokens) == ("passing", True, None)


@pytest.mark.parametrize("usage", [{}, {"usage": {"prompt_tokens": 9, "completion_tokens": 9}}])
@pytest.mark.parametrize("cut", ["", '{"amount": 12'])
async def test_done_alone_vouches_only_for_whole_calls(gateway, provider, usage, cut):
    for arguments in (cut, '{"amount": 1200}'):
        call = {"index": 0, "id": "a", "function": {"name": "refund", "arguments": arguments}}
        provider.queue(
            stream_of({"choices": [{"delta": {"tool_calls": [call]}}]} | usage, "[DONE]")
        )
    model = provider.model("chat")
    assert "before it was complete" in str(await failure(gateway, model))
    assert (await ask(gateway, model)).outcome == "calls"


async def test_a_silent_provider_times_out(gateway, provider, model):
    provider.queue(Stall())
    error = await failure(gateway, model.model_copy(update={"idle_timeout": 0.1}))
    assert (error.kind, error.may_have_cost) == ("passing", True)
    assert "idle_timeout" in str(error)


async def test_a_refused_connection_cost_nothing(gateway, provider, api):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = provider.model(api, endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        error = await failure(gateway, model)
    assert (error.kind, error.may_have_cost) == ("passing", False)
    assert "could not be reached" in str(error)


@pytest.mark.parametrize(
    ("api", "event", "kind"),
    [
        ("messages", {"type": "error", "error": {"type": "overloaded_error"}}, "passing"),
        ("messages", {"type": "error", "error": {"type": "invalid_request_error"}}, "permanent"),
        ("responses", {"type": "error", "code": "context_length_exceeded"}, "too_long"),
        ("responses", {"error": {"code": "insufficient_quota"}}, "denied"),
        ("responses", {"type": "response.failed", "response": {"status": "failed"}}, "passing"),
        ("chat", {"choices": [{"finish_reason": "error"}]}, "passing"),
    ],
)
async def test_an_error_inside_a_stream(gateway, provider, api, event, kind):
    provider.queue(stream_of(event))
    error = await failure(gateway, provider.model(api))
    assert error.kind == kind
    assert "failed while replying" in str(error)


async def test_a_reply_that_broke_its_schema_is_discarded_but_counted(gateway, provider):
    provider.queue(Say(calls=[REFUND], stop="schema_enforcement_failed", input_tokens=5))
    error = await failure(gateway, provider.model("messages"))
    assert (error.kind, error.tokens) == ("passing", Tokens(5, 10))


@pytest.mark.parametrize(
    "body", ["", "null", "[]", "{}", '{"choices": [], "content": 3, "output": [3]}', b"\xff"]
)
async def test_a_misshapen_reply_is_a_model_error(gateway, provider, api, body):
    provider.queue(Raw(body))
    assert "cannot be read" in str(await failure(gateway, provider.model(api)))


async def test_a_redirect_is_not_followed(gateway, provider, api):
    provider.queue(Raw("", 307, headers={"location": f"{provider.url}/v1/messages"}))
    error = await failure(gateway, provider.model(api))
    assert (error.kind, len(provider.requests)) == ("permanent", 1)
    assert "HTTP 307" in str(error)


async def test_a_web_page_points_at_the_url(gateway, provider, api):
    provider.queue(Raw("<html>Welcome</html>", content_type="text/html"))
    error = await failure(gateway, provider.model(api))
    assert (error.kind, "base URL" in str(error)) == ("permanent", True)


@pytest.mark.parametrize("url", ["127.0.0.1/v1", "http://127.0.0.1:port/v1", "http://[::1/v1"])
async def test_a_malformed_base_url_is_named(gateway, monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    await gateway.prepare(model := resolve("openai-chat:m"))
    error = await failure(gateway, model)
    assert (error.kind, error.may_have_cost) == ("permanent", False)
    assert "OPENAI_BASE_URL" in str(error)


@pytest.mark.parametrize(
    "echo",
    [
        Fail(401, f"Incorrect key: {KEY}"),
        Fail(500, "x" * 740 + KEY * 5),
        stream_of({"type": "error", "error": {"message": KEY}}),
    ],
)
async def test_an_echoed_key_is_hidden(gateway, provider, api, monkeypatch, echo):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    provider.queue(echo)
    error = await failure(gateway, model := provider.model(api, api_key_env="MY_KEY"))
    assert KEY in json.dumps(provider.requests[0].headers)
    assert "sk-m" not in "".join(traceback.format_exception(error)) + model.model_dump_json()
    assert error.__context__ is None


@pytest.mark.parametrize("value", ["", "sk-marker\nsecond line", "sk-marker…"])
async def test_a_missing_or_garbled_key_is_denied(gateway, provider, api, monkeypatch, value):
    monkeypatch.setenv("MY_KEY", value)
    error = await failure(gateway, provider.model(api, api_key_env="MY_KEY"))
    assert (error.kind, error.may_have_cost, provider.requests) == ("denied", False, [])
    assert "MY_KEY" in str(error)
    assert "marker" not in str(error)


@pytest.mark.parametrize("provider_name", ["openai", "anthropic", "gemini"])
async def test_the_providers_own_endpoint_needs_a_key(provider_name):
    with pytest.raises(ModelError, match=f"Set {provider_name.upper()}_API_KEY"):
        await access_to(Account(resolve(f"{provider_name}:m")), CloudChains())


@pytest.mark.parametrize("spec", ["openai:m", "openai-chat:m", "anthropic:m"])
async def test_the_sdks_variables_work_with_or_without_a_key(gateway, provider, monkeypatch, spec):
    provider.queue("With.", "Without.")
    for name, value in provider.environment.items():
        monkeypatch.setenv(name, value)
    await ask(gateway, resolve(spec))
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    await ask(gateway, resolve(spec))
    assert ["mock-" in str(request.headers) for request in provider.requests] == [True, False]


async def test_an_anthropic_token_goes_as_a_bearer(gateway, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    provider.queue("Hi.")
    await ask(gateway, resolve("anthropic:m"))
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_an_alias_endpoint_gets_no_key_that_it_did_not_name(
    gateway, provider, api, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    provider.queue(Fail(401))
    assert "api_key_env" in str(await failure(gateway, provider.model(api)))
    assert KEY not in str(provider.requests[0].headers)


SPARE = Model(api="messages", name="spare", retries=1, retry_delay=5)
MAIN = Model(api="chat", name="main", retries=2, max_retry_delay=30, fallbacks=(SPARE,))


def test_retries_are_finite_and_pass_to_the_fallback():
    attempts = [model_for(MAIN, failures) for failures in range(7)]
    assert attempts == [MAIN, MAIN, MAIN, SPARE, SPARE, None, None]


def test_an_unknown_model_is_not_retried():
    unknown = ModelError("", "unknown_model")
    following = [model_for(MAIN, failures_after(MAIN, before, unknown)) for before in range(5)]
    assert following == [SPARE, SPARE, SPARE, None, None]


def test_delays_double_and_start_afresh_for_the_fallback():
    assert [delay_after(MAIN, n, ModelError("")) for n in range(1, 6)] == [1, 2, 0, 5, 0]


@pytest.mark.parametrize(("asked", "waited"), [(0, 1), (12, 12), (86_400, 30)])
def test_retry_after_is_honoured_up_to_a_cap(asked, waited):
    assert delay_after(MAIN, 1, ModelError("", retry_after=asked)) == waited
