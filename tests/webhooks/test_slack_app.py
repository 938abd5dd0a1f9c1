"""Approvals are decided in Slack with the permissions of REST, and their messages stay true."""

import json
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from typer.testing import CliRunner

from latchwork import Principal, Redact, create_app, tool, use
from latchwork.cli.app import app
from latchwork.config import ConfigError
from latchwork.store.auth import keys, principals, slack_users
from latchwork.store.db import tenancy
from latchwork.store.errors import Conflict, Invalid, NotFound
from latchwork.webhooks import read_endpoints
from tests.support.plans import Hold, follower, plan, until
from tests.webhooks.slack import SIGNING_SECRET, TEAM, TOKEN, MockSlack, buttons_of, text_of
from tests.webhooks.test_delivery import owed, until_nothing_is_owed, verified

TABLE = {"format": "slack_app", "token_env": "BOT_TOKEN", "channel": "C1", "secret_env": None}
PAY = plan(use("pay", memo="rent"))


def payer(facts=None, redact=None, **options):
    @tool.irreversible(summary="Pay for {memo}", approvers="finance", **options)
    def pay(memo: str) -> str:
        """Pay."""
        return "paid"

    pay.precondition(lambda: dict(facts or {"on_file": "DE02"}))
    return follower(pay, redact=redact)


@pytest.fixture
async def slack(latchwork, configure, monkeypatch):
    """Slack, with a webhook that posts to it, and an API that takes its clicks."""
    monkeypatch.setenv("BOT_TOKEN", TOKEN)
    configure()
    api = create_app(latchwork.settings.model_copy(update={"slack_signing_secret": SIGNING_SECRET}))
    api.state.connections = latchwork.app.state.connections
    mock = MockSlack(api)
    async with LoopbackServer(mock.app, host="127.0.0.1") as server, mock.http:
        mock.url = f"http://127.0.0.1:{server.port}"
        asking = ["approval.requested", "approval.escalated", "run.cancelled"]
        mock.table = TABLE | {"url": mock.url, "events": asking, "retry_after": [0, 0]}
        configure(chat=mock.table)
        yield mock
        await latchwork.stop()


@pytest.fixture
def person(latchwork):
    """Makes a principal, and links a Slack user to it, whose id it returns."""

    async def linked(name, *permissions):
        database = (await latchwork.backend()).database
        await keys.create(database.pool, name, permissions)
        await slack_users.link(database.pool, name, TEAM, f"U{name.upper()}")
        return f"U{name.upper()}"

    return linked


async def test_two_people_approve_and_the_message_follows(latchwork, slack, person):
    run = await latchwork.run(payer(quorum=2), PAY)
    ann, bob = await person("ann", "finance"), await person("bob", "finance")
    message = await slack.showing('Pay for rent\nFacts\n• on_file: "DE02"')

    assert await slack.click(message, "approve", ann) is None
    await slack.showing("So far: ann.")
    assert "already approved" in await slack.click(message, "approve", ann)
    assert await slack.click(message, "approve", bob) is None

    assert await (await run.wait()).results() == ["paid"]
    await until_nothing_is_owed(latchwork)
    [closed] = slack.messages
    assert text_of(closed).startswith("Approval granted\nPay for rent\nBy ann, bob\n<https")
    assert buttons_of(closed) == {}
    assert "no longer pending" in await slack.click(message, "reject", bob)


async def test_a_click_has_exactly_the_rights_of_its_principal(latchwork, slack, person):
    run = await latchwork.run(payer(), PAY, user="ada")
    message, database = await slack.showing("Pay for"), (await latchwork.backend()).database
    ann, gone, left = [await person(name, "finance") for name in ("ann", "gone", "left")]
    await latchwork.revoke("gone")
    await slack_users.unlink(database.pool, TEAM, left)
    last_week = datetime.now(UTC) - timedelta(days=7)
    await principals.vouch_for(database.pool, Principal("old", {"finance"}, vouched_at=last_week))
    await slack_users.link(database.pool, "old", TEAM, "UOLD")

    for user, told in {
        "UNOBODY": "latchwork slack link NAME --team T1 --user UNOBODY",
        await person("eve", "approve"): "do not have the permission",
        await person("ada", "finance"): "someone else must decide",
        gone: "was revoked",
        left: "not linked",
        "UOLD": "Sign in",
    }.items():
        assert told in await slack.click(message, "approve", user)
    assert "not linked" in await slack.click(message, "approve", ann, team="TOTHER")
    for signing in ({"secret": "another secret"}, {"age": 400}):
        with pytest.raises(httpx2.HTTPStatusError, match="401"):
            await slack.click(message, "approve", ann, **signing)
    assert (await slack.http.post("/slack/actions", content=b"\xff")).status_code == 401
    assert (await slack.send("payload={}")).status_code == 400
    assert (await latchwork.client.http.post("/slack/actions")).status_code == 404
    assert len(await run.approvals()) == 1

    await slack.click(message, "reject", ann, reason=" Too much. ")

    [approval] = await (await run.wait()).approvals("rejected")
    assert (approval.decided_by, approval.reason) == ("ann", "Too much.")
    await slack.showing("Approval rejected")


async def test_a_channel_and_a_link_each_keep_to_one_tenant(latchwork, slack, person, configure):
    configure(chat=slack.table | {"tenant": "acme"})
    acme, agent = await latchwork.client_for("boss", "admin", tenant="acme"), payer()
    await latchwork.client_for("boss", "admin", tenant="globex")
    await latchwork.run(agent, plan(use("pay", memo="another tenant's rent")))
    run = await latchwork.run(agent, PAY, client=acme)
    await slack.showing("Pay for rent")
    await until_nothing_is_owed(latchwork)
    [message], ann = slack.messages, await person("ann", "finance")
    with tenancy.within("globex"):
        eve = await person("eve", "admin")

    assert "--tenant acme" in await slack.click(message, "approve", eve)
    assert "latchwork:tenants" in await slack.click(message, "approve", ann)
    with tenancy.within("acme"):
        await person("ann", "finance")
    assert await slack.click(message, "approve", ann) is None

    assert (await run.wait()).status == "succeeded"
    await slack.showing("By acme/ann")


async def test_messages_follow_an_escalation_and_a_stale_approval(
    latchwork, slack, person, configure, receiver
):
    configure(chat=slack.table, ops={"events": ["approval.escalated"]})
    run = await latchwork.run(payer(facts := {"on_file": "DE02"}, escalate={0.2: "lead"}), PAY)
    assert verified(await receiver.next())["data"]["approval"]["escalated_to"] == ["lead"]
    await until_nothing_is_owed(latchwork)
    assert ["finance or lead" in text_of(each) for each in slack.messages] == [True, True]
    facts["on_file"] = "XX99"

    await slack.click(slack.messages[1], "approve", await person("lead", "lead"))
    await slack.showing('• on_file: {"was": "DE02", "now": "XX99"}')
    await run.cancel()

    await until_nothing_is_owed(latchwork)
    assert [text_of(each).partition("\n")[0] for each in slack.messages] == [
        *["Approval replaced by a new request"] * 2,
        "Approval no longer needed",
        "Run cancelled",
    ]


async def test_an_expiry_that_overtakes_the_request_still_shows(latchwork, slack):
    slack.before_post = hold = Hold()
    run = await latchwork.start(payer(expires=1), PAY)
    await hold.reached.wait()

    async def only_the_request_is_left():
        return await run.approvals("expired") and len(await owed(latchwork)) == 1

    await until(only_the_request_is_left)
    hold.release.set()

    assert buttons_of(await slack.showing("Approval expired")) == {}


async def test_slacks_errors_are_retried_unless_the_message_is_gone(latchwork, slack, caplog):
    slack.answers = [
        web.json_response({"ok": False}, status=429, headers={"Retry-After": "0.01"}),
        web.json_response({"ok": False, "error": "not_in_channel"}),
        web.Response(status=502, text="<html>", content_type="text/html"),
    ]
    run = await latchwork.run(payer(), PAY)
    await until_nothing_is_owed(latchwork)
    slack.answers = [web.json_response({"ok": False, "error": "message_not_found"})]

    await run.approve()

    await until_nothing_is_owed(latchwork)
    assert ["Approval needed" in text_of(each) for each in slack.messages] == [True]
    assert "(not_in_channel)" in caplog.text
    assert "(HTTP 502)" in caplog.text


async def test_a_models_text_stays_text_and_what_is_cut_cannot_be_approved(latchwork, slack):
    hostile = "<!channel> <https://evil.example|*pay*> @here :tada:\n• iban: 1 to\nada@example.com"
    agent = payer(redact=Redact())
    await latchwork.run(agent, plan(use("pay", memo=hostile)))
    await latchwork.run(agent, plan(use("pay", memo="&" * 700)))

    message = await slack.showing("evil")

    texts = [block["text"] for block in message["blocks"] if "evil" in json.dumps(block)]
    assert {(it["type"], it["emoji"]) for it in texts} == {("plain_text", False)}
    for absent in ("<!channel>", "\n• iban", "ada@example.com"):
        assert absent not in text_of(message)
    assert message["text"] == "Approval needed (follower)"
    assert list(buttons_of(await slack.showing("too long"))) == ["reject"]


async def test_links_are_checked_listed_and_logged(latchwork, person):
    database, ann = (await latchwork.backend()).database, await person("ann", "approve")
    await slack_users.link(database.pool, "ann", TEAM, ann)
    for error, name, user in (
        (Conflict, "tester", ann),
        (NotFound, "x", "U2"),
        (Invalid, "ann", "@a"),
    ):
        with pytest.raises(error):
            await slack_users.link(database.pool, name, TEAM, user)
    assert [it.principal for it in await slack_users.listing(database.pool)] == ["ann"]

    await slack_users.unlink(database.pool, TEAM, ann)

    logged = [entry.event for entry in await latchwork.client.audit("key:ann")]
    assert logged == ["key.created", "slack.linked", "slack.unlinked"]


def test_the_manifest_has_the_public_address_and_a_table_is_checked(config):
    config.write_text(
        'public_url = "https://a.example/ops/"\n[webhooks.chat]\nformat = "slack_app"'
    )

    manifest = json.loads(CliRunner().invoke(app, ["slack", "manifest"]).stdout)

    assert (
        manifest["settings"]["interactivity"]["request_url"]
        == "https://a.example/ops/slack/actions"
    )
    with pytest.raises(ConfigError, match="`token_env` and `channel`"):
        read_endpoints()
