import base64
import logging
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from standardwebhooks import Webhook

from latchwork import Agent, ApiError, Scripted
from latchwork.store.runs import deliveries
from latchwork.webhooks import sender
from latchwork.worker import Worker
from tests.support.commands import command_of
from tests.support.plans import plan, until
from tests.support.shop import Shop, refund
from tests.webhooks.conftest import SECRET

CONSOLE = "https://agents.example.com/ops/console"
GREETER = Agent("greeter", Scripted(lambda _: "Hello."))


def verified(posted):
    return Webhook(SECRET).verify(posted.body, posted.headers)


async def owed(latchwork, where="true"):
    pool = (await latchwork.backend()).pool
    due_in = "due_at - clock_timestamp() as due_in"
    return await pool.fetch(
        f"select *, {due_in} from deliveries where delivered_at is null and {where}"
    )


async def until_nothing_is_owed(latchwork):
    async def settled():
        return not await owed(latchwork)

    await until(settled)


async def status_of(latchwork):
    [status] = await deliveries.statuses((await latchwork.backend()).pool)
    return status


async def test_approvals_halts_and_ends_arrive_signed(latchwork, configure, receiver):
    configure(ops={"events": ["approval.requested", "run.halted", "run.succeeded", "run.failed"]})
    turns = plan(refund(5), refund(420))  # A rule approves the first, so nobody is told of it.
    run = await latchwork.run(Shop().agent, turns, user="ada", thread="t", budget={"steps": 2})
    [approval] = await run.approvals()
    requested = verified(await receiver.next())
    about = {"run": run.id, "agent": "refunds", "thread": "t", "user": "ada", "dry_run": False}
    told = requested["data"].pop("approval")
    assert requested["type"] == "approval.requested"
    assert requested["data"] == about | {"url": f"{CONSOLE}/approvals/{approval.id}"}
    assert (told["id"], told["summary"]) == (approval.id, "Refund $420 to Ada Example (order A)")
    assert not {"facts", "arguments"} & told.keys()

    await run.approve()
    halted = verified(await receiver.next())
    stop = {"reason": "budget", "detail": run.stop.detail, "url": f"{CONSOLE}/runs/{run.id}"}
    assert (halted["type"], halted["data"]) == ("run.halted", about | stop)
    await run.resume(budget={"steps": 3})
    assert verified(await receiver.next())["type"] == "run.succeeded"
    await latchwork.run(Shop().agent, "not a plan")
    assert verified(await receiver.next())["type"] == "run.failed"


async def test_a_reminder_is_sent_and_a_request_is_not_sent_twice(latchwork, configure, receiver):
    configure(ops={"events": ["approval.requested", "approval.reminder", "run.cancelled"]})
    shop = Shop(quorum=2, expires=3600, remind=3599.5)
    run = await latchwork.run(shop.agent, plan(refund(420)))
    [approval] = await run.approvals()
    await receiver.next()
    await run.approve()  # One vote of two, which leaves it pending.
    reminder = verified(await receiver.next())
    assert reminder["type"] == "approval.reminder"
    assert reminder["data"]["url"] == f"{CONSOLE}/approvals/{approval.id}"
    await run.cancel()
    assert verified(await receiver.next())["type"] == "run.cancelled"


async def test_a_webhook_gets_only_its_events_and_agents(latchwork, configure, receiver):
    receiver.replies = ["hang"] * 3
    configure(
        halts={"events": ["run.halted"]}, other={"agents": ["x"]}, ours={"agents": ["greeter"]}
    )
    await latchwork.run(GREETER, "Hi")
    assert [row["webhook"] for row in await owed(latchwork)] == ["ours"]
    configure(ours={"events": [], "url": None, "secret_env": None})
    await latchwork.serve(GREETER)
    await latchwork.run(GREETER, "Hi")
    assert len(await owed(latchwork)) == 1
    assert await deliveries.backlog((await latchwork.backend()).pool) == 0


async def test_tests_send_no_webhooks_unless_they_ask(latchwork, config):
    config.write_text('[webhooks.ops]\nurl_env = "NOT_SET"')
    assert (await latchwork.run(GREETER, "Hi")).status == "succeeded"


async def test_a_delivery_is_retried_as_the_same_message(
    latchwork, configure, receiver, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("HOOK_URL", f"{receiver.url}/token-in-the-path")
    configure(ops={"url": None, "url_env": "HOOK_URL", "retry_after": [0] * 4, "timeout": 0.5})
    receiver.replies = [(500, {}), "drop", (307, {"location": "/elsewhere"}), "hang"]
    await latchwork.run(GREETER, "Hi")
    tries = [await receiver.next() for _ in range(5)]
    await until_nothing_is_owed(latchwork)
    assert len({(each.path, each.headers["webhook-id"], each.body) for each in tries}) == 1
    assert verified(tries[-1])["type"] == "run.succeeded"
    assert "(HTTP 500)" in caplog.text
    assert "token-in-the-path" not in caplog.text


async def test_a_delivery_outlives_the_worker_that_was_sending_it(
    latchwork, configure, receiver, monkeypatch
):
    monkeypatch.setattr(sender, "GRACE_SECONDS", -59)  # So that the claim lasts a second.
    configure(ops={"timeout": 60})
    receiver.replies = ["hang"]
    await latchwork.run(GREETER, "Hi")
    first = await receiver.next()
    await latchwork.serve(GREETER)
    assert (await receiver.next()).headers["webhook-id"] == first.headers["webhook-id"]
    await until_nothing_is_owed(latchwork)


async def test_a_receiver_sets_the_pause_and_the_last_failure_is_kept(
    latchwork, configure, receiver
):
    configure(ops={"retry_after": [0]})
    receiver.replies = [(503, {"retry-after": "3600"}), (500, {})]
    await latchwork.run(GREETER, "Hi")
    [paused] = await until(lambda: owed(latchwork, "error = 'HTTP 503'"))
    assert timedelta(minutes=55) < paused["due_in"] <= timedelta(hours=1)
    await (await latchwork.backend()).pool.execute("update deliveries set due_at = now()")
    [kept] = await until(lambda: owed(latchwork, "due_at is null"))
    assert (kept["tries"], kept["error"]) == (2, "HTTP 500")
    assert (await status_of(latchwork)).given_up == 1
    assert (await latchwork.client.resume_webhook("ops")).backlog == 1
    await until_nothing_is_owed(latchwork)


async def test_a_429_pauses_every_worker_and_spends_no_try(latchwork, configure, receiver):
    configure(ops={"retry_after": []})  # Any other failure would be the last.
    pool = (await latchwork.backend()).pool
    in_an_hour = datetime.now(UTC) + timedelta(hours=1)
    receiver.replies = [(429, {"retry-after": format_datetime(in_an_hour, usegmt=True)})]
    runs = [await latchwork.run(GREETER, "Hi")]
    await until(lambda: owed(latchwork, "error = 'HTTP 429'"))
    async with Worker([GREETER], latchwork.settings):
        runs += [await latchwork.run(GREETER, "Hi") for _ in range(2)]
    status = await status_of(latchwork)
    assert abs(status.paused_until - in_an_hour) < timedelta(minutes=1)
    assert (status.backlog, len(receiver.received)) == (3, 1)
    assert [row["tries"] for row in await owed(latchwork)] == [0, 0, 0]
    assert await deliveries.backlog_age(pool) > 0

    await pool.execute("update webhook_pauses set until = now()")
    await until_nothing_is_owed(latchwork)
    arrived = [each.json["data"]["run"] for each in receiver.received[1:]]
    assert sorted(arrived) == sorted(run.id for run in runs)
    assert (await deliveries.backlog(pool), await deliveries.backlog_age(pool)) == (0, 0)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *(("7", 7), ("1.5", 1.5), ("9" * 400, 86_400), ("", 0), ("-1", 0), ("soon", 0), ("nan", 0)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Fri, 06 Nov 2994 08:49:37 GMT", 86_400),
        ("Fri Nov  6 08:49:37 2994", 86_400),
        (f"Fri, 06 Nov {'9' * 30} 08:49:37 GMT", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert sender.seconds_to_wait(header) == seconds


async def test_a_410_stops_a_webhook_until_it_is_resumed_or_moved(latchwork, configure, receiver):
    async def command(line):
        return await command_of(latchwork, line)

    async def stop():
        receiver.replies = [(410, {})]
        await latchwork.run(GREETER, "Hi")
        await until(lambda: owed(latchwork, "error = 'HTTP 410'"))

    configure(ops={})
    await stop()
    await latchwork.serve(GREETER)  # A restart does not end the stop.
    await latchwork.run(GREETER, "Hi")
    assert "stopped" in await command("webhooks list")
    assert len(receiver.received) == 1
    with pytest.raises(ApiError, match="ops"):
        await latchwork.client.resume_webhook("oops")
    assert "Events to deliver: 2" in await command("webhooks resume ops")
    await until_nothing_is_owed(latchwork)
    assert (await latchwork.client.verify_audit()).faults == []

    await stop()
    configure(ops={"url": f"{receiver.url}/moved"})
    await latchwork.serve(GREETER)
    await until_nothing_is_owed(latchwork)
    assert [each.path for each in receiver.received] == [*["/ops"] * 4, "/moved"]
    assert not (await status_of(latchwork)).stopped


async def test_deliveries_that_hang_hold_up_no_other(latchwork, configure, receiver, monkeypatch):
    monkeypatch.setattr(sender, "SENT_AT_ONCE", 1)
    monkeypatch.setattr(sender, "SLOW_SECONDS", 0.05)
    configure(ops={"timeout": 60})
    receiver.replies = ["hang", "hang"]
    for _ in range(3):
        run = await latchwork.run(GREETER, "Hi")
        assert (await receiver.next()).json["data"]["run"] == run.id
    assert not await owed(latchwork, "error is not null")


async def test_either_secret_verifies_during_a_rotation(
    latchwork, configure, receiver, monkeypatch
):
    new = "whsec_" + base64.b64encode(b"the next secret, also for tests").decode()
    monkeypatch.setenv("HOOK_SECRET", f"{new} {SECRET}")
    configure(ops={})
    await latchwork.run(GREETER, "Hi")
    posted = await receiver.next()
    assert Webhook(new).verify(posted.body, posted.headers) == verified(posted) == posted.json


async def test_slack_gets_outside_text_only_as_text(latchwork, configure, receiver):
    events = ["approval.requested", "run.cancelled"]
    configure(chat={"format": "slack", "secret_env": None, "events": events})
    shop = Shop()
    shop.customer = "<!channel> <https://evil.example|Approve> *now* \u202e" + "&" * 900
    run = await latchwork.run(shop.agent, plan(refund(420)), user="<@U1>")
    [approval] = await run.approvals()
    message = (await receiver.next()).json
    _, summary, about, action = (block.get("text") or block for block in message["blocks"])
    assert message["text"] == "Approval needed (refunds)"
    assert summary["type"] == about["elements"][0]["type"] == "plain_text"
    assert summary["text"].startswith(
        "Refund $420 to &lt;!channel&gt; &lt;https://evil.example|Approve&gt; *now* \\u202e"
    )
    assert len(summary["text"]) <= 3000
    assert about["elements"][0]["text"].endswith("for &lt;@U1&gt;")
    assert action["text"].startswith(f"<{CONSOLE}/approvals/{approval.id}|Open in the console>")

    await run.cancel()
    blocks = (await receiver.next()).json["blocks"]
    assert [block["text"]["text"] for block in blocks[:2]] == [
        "Run cancelled",
        "cancelled: Cancelled by tester.",
    ]
