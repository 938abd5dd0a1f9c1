"""Which tokens are accepted, and as whom."""

import time

import pytest

from latchwork import ApiError, create_app
from latchwork.config import ConfigError
from latchwork.store.auth import keys
from latchwork.store.errors import NotFound


async def refusal(client):
    with pytest.raises(ApiError) as raised:
        await client.agents()
    return raised.value.status, raised.value.detail


async def rows(latchwork):
    found = await keys.listing((await latchwork.backend()).pool)
    return {each["name"]: each["permissions"] for each in found if each["name"] != "tester"}


async def test_tokens_and_keys_work_side_by_side(latchwork, issuer, bearing):
    key = latchwork.client.http.headers["authorization"].removeprefix("Bearer ")

    assert await bearing(key).agents() == []
    assert issuer.fetches == 0
    assert await bearing(issuer.token(aud=["other", "latchwork"])).agents() == []
    assert await bearing(issuer.token("curve", algorithm="ES256", sub="eve")).agents() == []
    assert await rows(latchwork) == {"eve": ["run"], "sam": ["run"]}


async def test_a_bad_token_is_refused_with_its_cause_and_leaves_no_row(latchwork, issuer, bearing):
    now = int(time.time())
    for token, cause in [
        (issuer.token(exp=now - 100), "expired"),
        (issuer.token(exp=None), '"exp"'),
        (issuer.token(iat=None), '"iat"'),
        (issuer.token(iat=now + 500), "not yet valid"),
        (issuer.token(iat=-1e18), "not valid"),
        (issuer.token(nbf=now + 500), "not yet valid"),
        (issuer.token(aud="billing"), "'aud' is 'billing', and the audience is 'latchwork'"),
        (issuer.token(aud="latchwork-2"), "audience"),
        (issuer.token(aud=[], client_id="latchwork"), "audience"),
        (issuer.token(aud="billing", client_id="latchwork"), "'aud' is 'billing'"),
        (issuer.token(aud=None, client_id="billing"), "'client_id' is 'billing'"),
        (issuer.token(aud=None), "neither an 'aud' nor a 'client_id'"),
        (issuer.token(iss=f"{issuer.url}2"), f"issuer is '{issuer.url}2', not '{issuer.url}'"),
        (issuer.token(iss=issuer.url[:-1]), "issuer"),
        (issuer.token(iss=None), '"iss"'),
        (issuer.token(signed_by="second"), "Signature"),
        (issuer.token("second"), "does not publish"),
        (issuer.token("curve", signed_by="first"), "not valid"),
        (issuer.token(algorithm="none"), "RS256 or ES256"),
        (issuer.token(algorithm="HS256"), "RS256 or ES256"),
        (issuer.token(algorithm="PS256"), "RS256 or ES256"),
        (issuer.token(sub=None), "no 'sub' claim"),
        (issuer.token(sub="x" * 201), "too long"),
        ("a.b.c", "not valid"),
    ]:
        status, detail = await refusal(bearing(token))
        assert (status, cause in detail) == (401, True), (cause, detail)
    assert await rows(latchwork) == {}


async def test_without_an_issuer_a_token_is_an_unknown_key(latchwork, issuer):
    headers = {"Authorization": f"Bearer {issuer.token()}"}
    response = await latchwork.client.http.get("/v1/agents", headers=headers)

    assert (response.status_code, issuer.fetches) == (401, 0)


async def test_only_mapped_roles_grant_anything(latchwork, issuer, bearing):
    for roles in (["admin", "run"], None, 7, [["support"]]):
        assert (await refusal(bearing(issuer.token(roles=roles))))[0] == 403
    assert await bearing(issuer.token(roles=["finance", "support"])).agents() == []
    assert await rows(latchwork) == {"sam": ["approve", "run"]}


async def test_text_is_one_role_and_a_refusal_names_it(latchwork, issuer, bearing):
    status, detail = await refusal(bearing(issuer.token(roles="finance viewers")))
    assert (status, await rows(latchwork)) == (403, {"sam": []})
    assert detail.endswith("[oidc.roles] does not list 'finance viewers'.")
    assert "no roles in a 'roles' claim" in (await refusal(bearing(issuer.token(roles=None))))[1]
    assert await bearing(issuer.token(roles="support")).agents() == []


async def test_an_access_token_may_name_its_client_and_no_audience(issuer, bearing):
    assert await bearing(issuer.token(aud=None, client_id="latchwork")).agents() == []


async def test_keys_may_be_at_an_address_that_discovery_does_not_give(issuer, configured):
    bearing = await configured(f'jwks_uri = "{issuer.url}/policy/keys?p=sign_in"')

    assert await bearing(issuer.token()).agents() == []
    assert "its issuer is" in (await refusal(bearing(issuer.token(iss=f"{issuer.url}/policy"))))[1]
    assert issuer.fetches == 0


async def test_a_key_that_names_no_algorithm_serves_any_that_is_allowed(issuer, configured):
    bearing = await configured('algorithms = ["PS256"]')

    assert await bearing(issuer.token(algorithm="PS256")).agents() == []


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm.roles", {"realm": {"roles": ["finance"]}}),
        ("https://example.com/roles", {"https://example.com/roles": ["finance"]}),
        (
            "resource_access.api.example.com.roles",
            {"resource_access": {"api": {"roles": []}, "api.example.com": {"roles": ["finance"]}}},
        ),
        ("scope", {"scope": "openid finance"}),
        ("scp", {"scp": "finance profile"}),
    ],
)
async def test_other_claims_can_name_and_entitle(latchwork, issuer, configured, claim, claims):
    bearing = await configured(f'name_claim = "email"\nroles_claim = "{claim}"\neveryone = ["run"]')
    address = {"email": "sam@example.com", **claims}

    assert "not verified" in (await refusal(bearing(issuer.token(**address))))[1]
    await bearing(issuer.token(**address, email_verified=True)).agents()
    assert await rows(latchwork) == {"sam@example.com": ["approve", "run"]}


async def test_subjects_that_differ_never_share_a_row(latchwork, issuer, bearing):
    subjects = ["f:1", "f%3A1", "f/1", "f\x001", "f\ud8001", "f~1", "auth0|1"]
    for subject in subjects:
        await bearing(issuer.token(sub=subject)).agents()

    assert len(await rows(latchwork)) == len(subjects)
    assert {"f%3A1", "auth0|1"} < set(await rows(latchwork))


async def test_an_older_token_brings_back_nothing_that_a_newer_one_took(latchwork, issuer, bearing):
    before = bearing(issuer.token(roles=["operators"], age=60))
    await before.agents()
    assert await rows(latchwork) == {"sam": ["admin"]}

    await bearing(issuer.token(roles=["finance"])).approvals()

    assert (await refusal(before))[0] == 403
    assert await rows(latchwork) == {"sam": ["approve"]}


async def test_a_token_neither_takes_a_keys_name_nor_undoes_a_revoking(latchwork, issuer, bearing):
    pool = (await latchwork.backend()).pool
    key = await latchwork.client_for("shop", "run", "budget")
    await bearing(issuer.token()).agents()
    await latchwork.revoke("sam")

    for claims in ({"sub": "shop"}, {"sub": "shop", "roles": ["operators"]}, {}, {"roles": []}):
        status, detail = await refusal(bearing(issuer.token(**claims)))
        assert (status, "was revoked, or is the name of a key" in detail) == (401, True)
    assert await rows(latchwork) == {"sam": ["run"], "shop": ["budget", "run"]}
    assert await key.agents() == []

    await keys.restore(pool, "sam")
    assert await bearing(issuer.token()).agents() == []
    await latchwork.revoke("shop")
    with pytest.raises(NotFound):
        await keys.restore(pool, "shop")
    assert (await refusal(bearing(issuer.token(sub="shop"))))[0] == 401


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('issuer = "https://id.test"', "oidc.audience is missing"),
        ('issuer = "https://id.test"\naudience = "a"\njwks_uri = "http://id.test"', "https://"),
        ('issuer = "http://id.test"\naudience = "a"', "https://"),
        ('issuer = "https://id.test"\naudience = "a"\nalgorithms = ["HS256"]', "oidc.algorithms"),
        ('issuer = "https://id.test"\naudience = "a"\nrole_claim = "r"', "'roles_claim'"),
    ],
)
def test_a_mistake_in_the_config_stops_the_start(tmp_path, monkeypatch, lines, cause):
    (tmp_path / "latchwork.toml").write_text(f"[oidc]\n{lines}\n")
    monkeypatch.chdir(tmp_path)

    with pytest.raises(ConfigError, match=cause):
        create_app()
