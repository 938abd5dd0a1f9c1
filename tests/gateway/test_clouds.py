"""Gemini and the clouds: addresses, credentials and errors, against the strict mock."""

import json
import logging
import sys
from decimal import Decimal

import anthropic
import pytest

from latchwork import Attachment
from latchwork.gateway import ConfigError, Model, Tokens, cost_of, resolve, resolve_embedder
from latchwork.gateway.access import url_of
from latchwork.transcript import Message, ToolCall
from tests.gateway.asking import GOAL, ask, body_of, failure, spec
from tests.provider import ROUTES, Cut, Fail, Raw, Received, Say, Use, server
from tests.provider.files import pdf, png
from tests.provider.rules import refusal_of

pytestmark = pytest.mark.usefixtures("clouds")
every_route = pytest.mark.parametrize("route", ROUTES)
every_chain = pytest.mark.parametrize(
    "route", ["azure-responses", "bedrock-invoke", "vertex-gemini"]
)

SCHEMA = {"type": "object", "properties": {"kind": {"type": "string", "const": "refund"}}}


@every_route
@pytest.mark.parametrize("stream", [True, False])
async def test_a_conversation_with_thinking_files_and_a_schema(gateway, provider, route, stream):
    model, shown = provider.model(route, stream=stream), []
    calls = [Use("lookup", {"order": "7"}), Use("refund", {"order": "é"})]
    provider.queue(Say("Looking.", calls, thinking="Hm."), Say("Done.", cached_tokens=40))
    goal = Message("user", "Look.", attachments=(Attachment(png()), Attachment(pdf(1))))

    first = await ask(gateway, model, goal, output_schema=SCHEMA)
    results = Message("tool", "Shipped."), Message("tool", "No.", failed=True)
    last = await ask(gateway, model, goal, first.message, *results, on_text=shown.append)

    assert [json.loads(call.arguments) for call in first.message.calls] == [
        it.arguments for it in calls
    ]
    assert (first.message.text, "".join(shown), last.tokens.cached) == ("Looking.", "Done.", 40)
    assert first.message.native
    assert [(it.route, bool(it.streams)) for it in provider.requests] == [(route, stream)] * 2
    assert (provider.requests[1].results, provider.breaks()) == (["Shipped.", "No."], [])


@every_route
async def test_a_reply_that_is_cut_gives_no_call(gateway, provider, route):
    provider.queue(Cut(Use("refund", {"order": "7"})))
    assert (await failure(gateway, provider.model(route))).kind == "passing"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("gemini", "vertex-gemini"),
        ("azure-responses", "responses"),
        ("responses", "azure-responses"),
    ],
)
async def test_signed_reasoning_does_not_cross_to_another_cloud(gateway, provider, first, second):
    name = "gemini-3.8-flash" if "gemini" in first else "gpt-6.2-sol"
    provider.queue(Say(calls=[Use("lookup")], thinking="Hm."), "Done.")
    turn = (await ask(gateway, provider.model(first, model=name))).message

    reply = await ask(gateway, provider.model(second, model=name), GOAL, turn, Message("tool", "A"))

    assert (bool(turn.native), reply.outcome) == (True, "answer")


@pytest.mark.parametrize("route", [route for route in ROUTES if ROUTES[route][0] == "messages"])
async def test_anthropics_own_client_for_the_cloud_sends_the_same(gateway, provider, route):
    aws, url = {"api_key": "dummy", "aws_region": "us-east-1"}, provider.url
    google = {"access_token": "dummy", "project_id": "example-project", "region": "global"}
    kind, options = {
        "bedrock-invoke": (anthropic.AsyncAnthropicBedrock, aws | {"base_url": url}),
        "bedrock-mantle": (
            anthropic.AsyncAnthropicBedrockMantle,
            aws | {"base_url": f"{url}/anthropic"},
        ),
        "vertex-messages": (anthropic.AsyncAnthropicVertex, google | {"base_url": f"{url}/v1"}),
        "azure-messages": (
            anthropic.AsyncAnthropicFoundry,
            {"azure_ad_token_provider": lambda: "dummy", "base_url": f"{url}/anthropic"},
        ),
    }[route]
    provider.queue("Ours.", "Theirs.")
    model = provider.model(route, betas=["a-beta"])
    await ask(gateway, model)
    plain = body_of(Model(api="messages", name=model.name))

    async with kind(**options, open_telemetry=False) as client:
        events = await client.messages.create(**plain, extra_headers={"anthropic-beta": "a-beta"})
        kinds = [event.type async for event in events]

    ours, theirs = provider.requests
    unversioned = {"anthropic_version": None}
    assert (ours.path, ours.body.keys()) == (theirs.path, theirs.body.keys())
    assert ours.body | unversioned == theirs.body | unversioned
    assert "message_stop" in kinds


def token_in(request):
    return (
        request.headers.get("x-amz-security-token") or request.headers["authorization"].split()[1]
    )


@every_chain
@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, 1), (100, 2)])
async def test_a_token_is_reused_until_it_is_about_to_expire(
    gateway, provider, clouds, route, lifetime, tokens
):
    clouds.lifetime, model = lifetime, provider.model(route)
    provider.queue("One.", "Two.")

    await ask(gateway, model)
    await ask(gateway, model)

    sent = set(map(token_in, provider.requests))
    assert (len(sent), sent <= set(clouds.issued)) == (tokens, True)


@every_chain
async def test_a_token_that_is_refused_is_hidden_and_replaced(
    gateway, provider, clouds, route, caplog
):
    caplog.set_level(logging.DEBUG)
    provider.respond = lambda request: Fail(401, f"Bad token {token_in(request)}")
    model = provider.model(route)

    errors = [await failure(gateway, model) for _ in range(2)]

    assert len(set(map(token_in, provider.requests))) == 2
    assert [error.kind for error in errors] == ["denied"] * 2
    assert "credential chain" in str(errors[0])
    assert "dummy-token" not in f"{errors}{caplog.text}"


@every_chain
async def test_a_chain_without_credentials_sends_nothing(
    gateway, provider, clouds, route, monkeypatch
):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    clouds.status = 400
    error = await failure(gateway, provider.model(route))
    assert (error.kind, error.may_have_cost, provider.requests) == ("denied", False, [])
    assert "credential chain" in str(error)

    clouds.status = 200
    provider.queue("Now.")
    assert (await ask(gateway, provider.model(route))).outcome == "answer"


@every_route
async def test_a_named_key_is_used_instead_of_the_chain(
    gateway, provider, clouds, route, monkeypatch
):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "not-for-this-cloud")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Proxy-Key: not-for-this-cloud")
    monkeypatch.setenv("MY_KEY", "the-named-key")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "example-project")
    provider.queue("Hi.")

    await ask(gateway, provider.model(route, api_key_env="MY_KEY"))

    headers = str(provider.requests[0].headers)
    assert ("the-named-key" in headers, "not-for" in headers, clouds.issued) == (True, False, [])


@pytest.mark.parametrize(
    ("name", "url_variable", "key_variable"),
    [
        ("azure:gpt-6.2-sol", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"),
        ("azure:gpt-6.2-sol", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_AD_TOKEN"),
        ("azure:claude-sonnet-5-5", "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_API_KEY"),
        ("gemini:gemini-3.8-flash", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
    ],
)
async def test_a_spec_needs_only_the_usual_variables(
    gateway, provider, monkeypatch, name, url_variable, key_variable
):
    monkeypatch.setenv(url_variable, provider.url)
    monkeypatch.setenv(key_variable, "the-usual-key")
    provider.queue("Hi.")
    await ask(gateway, resolve(name))
    assert "the-usual-key" in str(provider.requests[0].headers)


@pytest.mark.parametrize(
    ("name", "said"),
    [("azure:gpt-6.2-sol", "AZURE_OPENAI_ENDPOINT"), ("bedrock:openai.gpt-6.2-sol", "AWS_REGION")],
)
async def test_a_missing_address_is_named(gateway, monkeypatch, name, said):
    monkeypatch.delenv("AWS_REGION")
    error = await failure(gateway, resolve(name))
    assert (error.kind, said in str(error)) == ("denied", True)


@pytest.mark.parametrize(
    ("endpoint", "path"),
    [
        ("/", "/openai/v1/responses"),
        ("/openai/v1/", "/openai/v1/responses"),
        ("/openai/responses?api-version=2025-04-01-preview", None),
        ("?api-version=2025-04-01-preview", "/openai/responses?api-version=2025-04-01-preview"),
        ("/openai/deployments/prod/chat/completions?api-version=2024-10-21", None),
        ("/openai/v1/chat/completions", None),
    ],
)
async def test_azure_takes_the_urls_that_its_portal_shows(gateway, provider, endpoint, path):
    provider.queue("Hi.")
    await ask(
        gateway,
        provider.model("azure-responses", endpoint=provider.url + endpoint, deployment="prod"),
    )
    assert (provider.requests[0].path, provider.requests[0].model) == (path or endpoint, "prod")


async def test_azure_embeds_at_its_deployment(gateway, provider, monkeypatch):
    monkeypatch.setitem(server.PATHS, "/openai/deployments/vectors/embeddings", "chat")
    monkeypatch.setattr(server, "refusal_of", lambda request: None)
    provider.queue(Raw('{"data": [{"embedding": [0.5]}]}'))
    fields = {"model": "text-embedding-3-small", "deployment": "vectors"}
    model = provider.model(
        "azure-chat", endpoint=f"{provider.url}?api-version=2024-10-21", **fields
    )

    assert (await gateway.embed(model, ["A cat."])).vectors == [[0.5]]
    assert (provider.requests[0].model, "dummy-token" in token_in(provider.requests[0])) == (
        "vectors",
        True,
    )


async def test_a_compatible_server_keeps_its_api_version(gateway, provider):
    provider.queue("Hi.")
    await ask(gateway, provider.model("chat", endpoint=f"{provider.url}/v1?api-version=2024-10-21"))
    assert provider.requests[0].path == "/v1/chat/completions?api-version=2024-10-21"


async def test_an_inference_profiles_arn_is_signed_as_it_is_sent(gateway, provider):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    provider.queue("Hi.")
    await ask(gateway, provider.model("bedrock-mantle", deployment=arn))
    assert (provider.requests[0].route, provider.requests[0].model) == ("bedrock-invoke", arn)


@pytest.mark.parametrize(
    ("route", "address", "url"),
    [
        ("bedrock-invoke", "eu-west-1", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("bedrock-responses", "eu-west-1", "https://bedrock-mantle.eu-west-1.api.aws"),
        ("vertex-gemini", "europe-west4", "https://europe-west4-aiplatform.googleapis.com"),
        ("vertex-messages", "eu", "https://aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_a_region_may_be_a_clouds_location(provider, route, address, url):
    model = provider.model(route, regions={"us": "us-east5", "eu": address})
    assert url_of(model.in_region("eu")) == url
    assert Model.model_validate_json(model.model_dump_json()) == model


def test_an_aws_profile_gives_the_region(monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = ca-central-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_REGION")
    assert "ca-central-1" in url_of(resolve("bedrock:openai.gpt-6.2-sol"))


@pytest.mark.parametrize(
    ("route", "fields", "dollars"),
    [
        ("azure-messages", {"deployment": "prod"}, "0.002"),
        ("bedrock-invoke", {}, "0.0022"),
        ("bedrock-invoke", {"model": "global.anthropic.claude-sonnet-5-5"}, "0.002"),
        ("bedrock-responses", {}, "0.0022"),
        ("vertex-messages", {}, "0.002"),
        ("vertex-messages", {"location": "europe-west1"}, "0.0022"),
        ("gemini", {"model": "gemini-2.5-flash"}, "0.0003"),
    ],
)
def test_a_model_has_its_clouds_price(provider, route, fields, dollars):
    assert cost_of(provider.model(route, price=None, **fields), Tokens(1000, 0)) == Decimal(dollars)


@pytest.mark.parametrize(
    ("route", "fields", "said"),
    [
        ("bedrock-invoke", {"model": "amazon.nova-pro-v1:0"}, "Claude and OpenAI's models only"),
        ("vertex-gemini", {"location": "evil.example/"}, "location"),
        ("azure-chat", {"project": "mine"}, "remove `project`"),
        ("azure-chat", {"regions": {"eu": "westeurope"}}, "regions.eu must be a whole URL"),
        ("azure-chat", {"endpoint": "https://a.example?api-key=x"}, "api_key_env"),
        ("gemini", {"settings": {"generationConfig": {"candidate_count": 2}}}, "candidate_count"),
        ("gemini", {"settings": {"toolConfig": {}}}, "toolConfig"),
    ],
)
def test_a_mistake_in_an_alias_is_named(provider, route, fields, said):
    with pytest.raises(ConfigError, match=said):
        provider.model(route, **fields)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ConfigError, match=r"latchwork\[bedrock\]"):
        resolve("bedrock:openai.gpt-6.2-sol")


def test_only_azure_embeds():
    assert resolve_embedder("azure:text-embedding-3-small").settings == {}
    with pytest.raises(ConfigError, match="cannot embed"):
        resolve_embedder("gemini:gemini-embedding-001")


def test_a_model_without_a_cloud_is_stored_as_before():
    assert not resolve("openai:m").model_dump().keys() & {
        "cloud",
        "location",
        "project",
        "deployment",
    }


@pytest.mark.parametrize(
    ("route", "reply", "kind"),
    [
        ("bedrock-invoke", Fail(429, "Too many tokens, please wait."), "passing"),
        ("bedrock-invoke", Fail(429, in_stream=True), "passing"),
        ("bedrock-invoke", Fail(424), "passing"),
        ("bedrock-invoke", Fail(400, in_stream=True), "permanent"),
        (
            "bedrock-invoke",
            Fail(400, "Input is too long for requested model.", in_stream=True),
            "too_long",
        ),
        ("bedrock-invoke", Fail(400, "The provided model identifier is invalid."), "unknown_model"),
        ("bedrock-invoke", Raw('{"Message": "Not authorized"}', 403), "denied"),
        ("azure-responses", Fail(404, code="DeploymentNotFound"), "unknown_model"),
        ("azure-chat", Fail(400, code="content_filter"), "flagged"),
        ("gemini", Fail(429, "Please retry in 12.5s."), "passing"),
        ("gemini", Fail(503, in_stream=True), "passing"),
        ("gemini", Fail(400, "API key not valid. Please pass a valid API key."), "denied"),
        ("gemini", Fail(400, "User location is not supported.", "FAILED_PRECONDITION"), "denied"),
        ("gemini", Fail(400, "The input token count (9) exceeds the maximum (8)."), "too_long"),
        ("gemini", Fail(400, "Corrupted thought signature."), "bad_thinking"),
        ("gemini", Say(stop="MISSING_THOUGHT_SIGNATURE"), "bad_thinking"),
        ("gemini", Say(calls=[Use("refund")], stop="MALFORMED_FUNCTION_CALL"), "passing"),
        (
            "vertex-gemini",
            Fail(404, "Publisher Model `projects/p/m` was not found."),
            "unknown_model",
        ),
    ],
)
async def test_an_error_has_its_kind(gateway, provider, route, reply, kind):
    provider.queue(reply)
    assert (await failure(gateway, provider.model(route))).kind == kind


@pytest.mark.parametrize("stop", ["MAX_TOKENS", "SAFETY", "A_REASON_OF_THE_FUTURE"])
async def test_geminis_calls_run_only_on_stop(gateway, provider, stop):
    provider.queue(Say(calls=[Use("refund")], stop=stop))
    reply = await ask(gateway, provider.model("gemini"))
    assert (reply.message.calls, reply.stop_reason) == ((), stop)


async def test_gemini_gets_names_and_schemas_that_it_takes(gateway, provider):
    provider.respond = lambda request: Use(request.tools[0])
    settings = {"generationConfig": {"thinkingConfig": {"thinkingLevel": "low"}}}
    for name in ("gemini-3.8-flash", "gemini-2.5-flash"):
        model = provider.model("gemini", model=name, settings=settings)
        reply = await ask(gateway, model, tools=[spec("3d")], output_schema=SCHEMA)
        assert reply.message.calls[0].name == "3d"

    new, early = (request.body["generationConfig"] for request in provider.requests)
    assert new["responseJsonSchema"]["properties"]["kind"]["enum"] == ["refund"]
    assert early.keys() == {"maxOutputTokens", "thinkingConfig"}


async def test_a_signature_on_an_empty_last_part_goes_back(gateway, provider):
    provider.queue(Say("Shipped.", thinking="Hm."), "Yes.")
    model = provider.model("gemini")
    await ask(gateway, model, GOAL, (await ask(gateway, model)).message, Message("user", "Sure?"))
    said, signed = provider.requests[1].items[1]["parts"]
    assert (said, signed.keys()) == ({"text": "Shipped."}, {"text", "thoughtSignature"})


@pytest.mark.parametrize(
    ("route", "spoil"),
    [
        ("gemini", lambda body: body["contents"][1]["parts"][0].pop("thoughtSignature")),
        ("gemini", lambda body: body["contents"][1]["parts"][0].update(thoughtSignature="eA==")),
        ("gemini", lambda body: body["contents"].pop()),
        ("gemini", lambda body: body["contents"][2].update(parts=[{"text": "No result."}])),
        ("gemini", lambda body: body["contents"][0].update(parts=[])),
        ("gemini", lambda body: body["tools"][0]["functionDeclarations"][0].update(name="3d")),
        ("vertex-gemini", lambda body: body.update(stream=True)),
        ("bedrock-invoke", lambda body: body.update(model="m")),
        ("bedrock-invoke", lambda body: body.update(stream=True)),
        ("bedrock-invoke", lambda body: body.update(cache_control={"type": "ephemeral"})),
        ("bedrock-invoke", lambda body: body.pop("anthropic_version")),
        ("bedrock-mantle", lambda body: body["tools"][0].update(strict=False)),
        ("bedrock-mantle", lambda body: body.update(output_config={"format": {"schema": {}}})),
        ("vertex-messages", lambda body: body.update(model="m")),
        ("vertex-messages", lambda body: body.update(cache_control={"type": "ephemeral"})),
        (
            "azure-messages",
            lambda body: body["messages"].append({"role": "system", "content": "A"}),
        ),
        ("azure-responses", lambda body: body.update(model="gpt-4o")),
    ],
)
def test_the_mock_refuses_what_the_cloud_refuses(provider, route, spoil):
    model = provider.model(route, stream=False)
    body = body_of(model, GOAL, Message("assistant", calls=(ToolCall("lookup", "{}"),)))

    def refusal():
        named = None if "model" in body else model.name
        return refusal_of(Received(model.api, json.dumps(body).encode(), {}, "", route, named))

    assert refusal() is None
    spoil(body)
    assert refusal()
