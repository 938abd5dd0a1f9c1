"""Which account the `model_credentials` hook gives an attempt, and what is then sent."""

import pytest

from latchwork import ModelCredentials
from latchwork.gateway import ConfigError, ModelError, Tokens, cost_of, render
from latchwork.gateway.access import url_of
from latchwork.gateway.accounts import find_account, load_hook
from tests.gateway.asking import request_for
from tests.provider import APIS, ROUTES, Fail, MockProvider, Raw
from tests.provider.clouds import aws_secret_of

pytestmark = pytest.mark.usefixtures("clouds")

KEY = "the-tenants-own-key-MARKER"


async def account_of(model, answer, region=None):
    return await find_account(lambda tenant: answer, model.in_region(region), "acme", region)


async def send(gateway, model, answer):
    request = request_for(model)
    return await gateway.send(request, render(request), None, await account_of(model, answer))


async def refusal(gateway, model, answer):
    with pytest.raises(ModelError) as raised:
        await send(gateway, model, answer)
    return raised.value


@pytest.mark.parametrize("route", [*APIS, *ROUTES])
@pytest.mark.parametrize("kind", ["api_key", "token"])
async def test_a_tenants_secret_goes_to_its_endpoint_with_nothing_of_ours(
    gateway, provider, clouds, monkeypatch, route, kind
):
    for name in ("OUR_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "of-the-installation")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Proxy-Key: of-the-installation")
    model = provider.model(route, api_key_env="OUR_KEY")
    project = {"project": "theirs"} if model.provider == "vertex" else {}

    async with MockProvider(lambda request: "Hi.") as theirs:
        own = {kind: KEY, "endpoint": theirs.endpoint(route), **project}
        await send(gateway, model, ModelCredentials(model.provider, **own))

    [request] = theirs.requests
    assert (KEY in str(request.headers), "installation" in str(request.headers)) == (True, False)
    assert (request.raw, provider.requests, clouds.issued) == (render(request_for(model)), [], [])


async def test_a_tenants_aws_keys_sign_for_its_location(gateway, provider):
    provider.queue("Hi.")
    keys = {"aws_access_key_id": "AKIAACME", "aws_secret_access_key": aws_secret_of("AKIAACME")}
    own = ModelCredentials("bedrock", **keys, location="eu-west-1", endpoint=provider.url)

    await send(gateway, provider.model("bedrock-invoke"), own)

    signed = provider.requests[0].headers["authorization"]
    assert ("AKIAACME" in signed, "/eu-west-1/bedrock/" in signed) == (True, True)


@pytest.mark.parametrize("route", ["chat", "azure-responses", "bedrock-invoke"])
async def test_an_endpoint_without_a_secret_never_gets_ours(
    gateway, provider, clouds, monkeypatch, route
):
    monkeypatch.setenv("OUR_KEY", "of-the-installation")
    provider.queue(Fail(401))
    model = provider.model(route, api_key_env="OUR_KEY")

    await refusal(
        gateway, model, ModelCredentials(model.provider, endpoint=provider.endpoint(route))
    )

    assert ("installation" in str(provider.requests[0].headers), clouds.issued) == (False, [])


async def test_an_error_holds_nothing_of_the_tenants_account(gateway, provider):
    provider.respond = lambda it: Fail(403, f"{it.path} {it.headers['host']} refuses {KEY}")
    own = ModelCredentials("vertex", token=KEY, project="marker-project", endpoint=provider.url)

    error = await refusal(gateway, provider.model("vertex-gemini"), own)

    assert [part for part in ("marker", "127.0.0.1") if part in f"{error} {own}".lower()] == []
    assert (error.kind, "model_credentials" in str(error)) == ("denied", True)


async def test_a_tenants_address_does_not_change_the_price(provider):
    model = provider.model("chat", model="gpt-4o", price=None)
    account = await account_of(
        model, ModelCredentials("openai-chat", endpoint="https://api.groq.com/v1")
    )
    assert cost_of(account.model, Tokens(1000, 0)) == cost_of(model, Tokens(1000, 0)) > 0


async def test_one_accounts_cookie_is_not_sent_for_another(gateway, provider):
    provider.queue(Raw("{}", 401, headers={"set-cookie": "session=acme"}), "Hi.")
    model = provider.model(
        "chat", endpoint=provider.endpoint("chat").replace("127.0.0.1", "localhost")
    )
    await refusal(gateway, model, ModelCredentials("openai-chat", api_key=KEY))
    await send(gateway, model, None)
    assert "cookie" not in provider.requests[1].headers


@pytest.mark.parametrize(
    ("fields", "region", "host"),
    [
        ({}, None, "us-east-1"),
        ({}, "eu", "eu-west-1"),
        ({"region": "eu"}, None, "eu-west-1"),
        ({"location": "ap-south-1"}, None, "ap-south-1"),
        ({"location": "eu-north-1", "region": "eu"}, "eu", "eu-north-1"),
        ({"location": "ap-south-1"}, "eu", None),
        ({"endpoint": "https://theirs.example"}, "eu", None),
        ({"region": "us"}, "eu", None),
        ({"region": "mars"}, None, None),
        ({"models": "*gpt*"}, None, None),
    ],
)
async def test_a_tenants_region_never_takes_a_run_out_of_its_own(provider, fields, region, host):
    regions = {"us": "us-east-1", "eu": "eu-west-1"}
    model = provider.model("bedrock-invoke", endpoint=None, regions=regions)

    account = await account_of(model, ModelCredentials("bedrock", **fields), region)

    found = account.failure.kind if account.failure else url_of(account.addressed).split(".")[1]
    assert found == (host or "no_account")


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (ModelCredentials("anthropic", api_key=KEY), "no_account"),
        ([], "no_account"),
        (KEY, "denied"),
        ({"api_key": KEY}, "denied"),
        (False, "denied"),
        (ModelCredentials(KEY), "denied"),
        (ModelCredentials("openai-chat", location="eu-west-1"), "denied"),
    ],
)
async def test_a_wrong_answer_sends_nothing(gateway, provider, answer, kind):
    error = await refusal(gateway, provider.model("chat"), answer)
    assert (error.kind, error.may_have_cost, provider.requests) == (kind, False, [])
    assert "MARKER" not in str(error)


@pytest.mark.parametrize(
    ("hook", "said"),
    [
        (lambda tenant: {}[KEY], "KeyError in test_accounts.py, line"),
        (lambda tenant: ModelCredentials("openai", api_key=f"{KEY}\né"), "api_key"),
        (lambda tenant: ModelCredentials("openai", api_key=KEY, token=KEY), "only one"),
        (lambda tenant: ModelCredentials("bedrock", aws_secret_access_key=KEY), "both"),
        (lambda tenant: ModelCredentials("openai", key=KEY), "key"),
    ],
)
async def test_a_hook_that_raises_is_reported_without_its_secret(provider, hook, said):
    failure = (await find_account(hook, provider.model("chat"), "acme", None)).failure
    assert (failure.kind, said in str(failure), "MARKER" in str(failure)) == (
        "passing",
        True,
        False,
    )


@pytest.mark.parametrize("name", ["json", "json:nothing", "hooks.py:find", ":dumps"])
def test_a_setting_that_names_no_function_is_refused(name):
    with pytest.raises(ConfigError, match="MODULE:FUNCTION"):
        load_hook(name)
