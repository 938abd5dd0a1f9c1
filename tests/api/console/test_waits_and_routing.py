"""Waits, escalation, attachments and toolsets' calls, as people meet them in the console."""

import re
from datetime import timedelta

from playwright.async_api import expect

from latchwork import Attachment, Budget
from tests.api.console.desk import REQUEST, Desk, mailing, paying
from tests.api.console.test_inbox import button
from tests.provider.files import png
from tests.support.plans import plan
from tests.support.shop import Shop, refund
from tests.toolsets.bank import Bank


async def test_a_wait_is_shown_ended_early_and_given_its_callback(latchwork, page_for):
    run = await latchwork.run(paying(), "Pay.")
    [approval] = await run.approvals()
    due = f"{approval.not_before:%Y-%m-%d}"
    page = await page_for("ann", "approve", "latchwork:callback")
    await page.goto(f"/console/approvals/{approval.id}")
    await expect(page.get_by_role("article")).to_contain_text(f"Not before {due}")
    await button(page, "Approve").click()
    await expect(page.get_by_role("status")).to_contain_text(f"Its time to start is {due}")
    await page.get_by_role("link", name="Follow the run").click()
    await page.get_by_text("Start now…").click()
    await button(page, "Start the call now").click()

    attention = page.locator("#attention")
    await expect(attention).to_contain_text(re.compile("settled:payables must come by.*in 3 days"))
    await latchwork.client.callback("settled:payables", progress="At the <b>clearing</b> house")
    await expect(attention).to_contain_text("Progress: At the <b>clearing</b> house")
    await page.get_by_role("link", name="Send the callback…").click()
    await page.get_by_label("Reference").fill("B-1")
    await page.get_by_label("Fee").fill("$2")
    await button(page, "Send the result").click()
    await expect(page.get_by_label("Fee")).to_have_accessible_description(re.compile("such as 2,"))
    await page.get_by_label("Fee").fill("2.10")
    await button(page, "Send the result").click()

    await expect(page.locator("#header .badge")).to_have_text("succeeded")
    await expect(page.locator("[data-kind=callback]").last).to_contain_text("by ann")
    step = (await run.steps("callback"))[-1]
    assert step.detail["data"] == {"reference": "B-1", "fee": "2.10"}


async def test_only_a_holder_ends_a_wait_and_only_while_it_lasts(latchwork, http_for):
    later = await latchwork.now() + timedelta(days=2)
    run = await latchwork.run(paying(), "Pay.", start_at=later)
    root, ann = await http_for("root", "admin"), await http_for("ann", "approve")
    path = f"/runs/{run.id}"
    assert f"It starts at {later:%Y-%m-%d}" in (await root.get(path)).text
    assert "Starts <time" in (await root.get("/runs")).text
    assert (await root.post(f"{path}/end-wait", data={"call": ""})).status_code == 303
    await run.wait()
    await run.approve()
    assert "Start now" not in (await ann.get(path)).text
    assert (await ann.post(f"{path}/end-wait")).status_code == 403
    await root.post(f"{path}/end-wait", data={"call": "1.0"})
    await run.wait()

    error = {"url": f"{path}/callbacks/1.0/error", "data": {"error": "No funds."}}
    assert (await ann.post(**error)).status_code == 403
    assert (await root.post(**error)).status_code == 303
    await run.wait()
    assert [step.status for step in await run.steps("tool")] == ["failed"]
    assert (await root.post(**error)).status_code == 409


async def test_an_escalated_approver_decides_and_downloads_the_files(latchwork, http_for):
    desk = Desk(escalate={timedelta(hours=4): "lead"})
    run = await latchwork.run(desk.refunding(), REQUEST, attachments=[Attachment(png(), "a.png")])
    [approval], lee = await run.approvals(), await http_for("lee", "lead")
    path = f"/approvals/{approval.id}"
    assert (await lee.get(f"{path}/attachments/1")).status_code == 404
    await latchwork.advance(timedelta(hours=5))

    assert ">Decide<" in (await lee.get(f"/runs/{run.id}")).text
    shown = (await lee.get(path)).text
    assert all(it in shown for it in ("<code>lead</code> can decide", ">Approve<", "a.png"))
    file = await lee.get(f"{path}/attachments/1")
    assert (file.content, "sandbox" in file.headers["content-security-policy"]) == (png(), True)

    desk.refunded_before = 60
    await lee.post(f"{path}/approve")
    await run.wait()
    await latchwork.advance(timedelta(hours=5))
    assert "See the new request" in (await lee.get(path)).text


async def test_the_inbox_names_parents_and_counts_votes_live(latchwork, page_for):
    pipeline = Desk(quorum=2).pipeline()
    await latchwork.run(pipeline, {"text": REQUEST})
    [approval] = await latchwork.client.approvals()
    page = await page_for("ann", "admin")
    await page.goto("/console/")
    card = page.get_by_role("article")
    await expect(card).to_contain_text(re.compile(r"Part of\s+tickets.*0 of 2", re.DOTALL))
    await (await latchwork.client_for("bob", "approve")).approve(approval.id)
    await expect(card).to_contain_text("1 of 2 approvals: bob")

    halted = await latchwork.run(Shop().agent, plan(refund(5, "A")), budget=Budget(tool_calls=0))
    await latchwork.client.wait((await latchwork.client.fork(halted.id)).id)
    await page.reload()
    await expect(page.locator("#list-halted")).to_contain_text("Forked from")


async def test_a_workers_refusal_of_an_edit_is_beside_its_field(latchwork, page_for):
    letters, billing = mailing([], "Hello."), Desk().refunding()
    await latchwork.serve(letters, billing)
    page = await page_for("ann", "approve")
    for agent, label, typed, fault in (
        (letters, "City", "Atlantis", "The post does not go there"),
        (billing, "Amount", "-5", "The amount must be positive"),
        (billing, "Amount", "900", None),  # This refusal names no field.
    ):
        [approval] = await (await latchwork.run(agent, REQUEST)).approvals()
        await page.goto(f"/console/approvals/{approval.id}?open=edit")
        await page.get_by_label(label).fill(typed)
        await button(page, "Approve as edited").click()
        await expect(page.get_by_role("alert")).to_contain_text("The edit was not recorded")
        await expect(page.locator("[aria-invalid]")).to_have_count(1 if fault else 0)
        if fault:
            await expect(page.get_by_label(label)).to_have_accessible_description(re.compile(fault))


async def test_calls_are_listed_with_their_own_status_and_cancelled(latchwork, page_for):
    bank, olga = Bank().toolset, await latchwork.client_for("olga", "run")
    refused = await latchwork.call(bank, "pay", {"amount": -1}, thread="t1")
    await latchwork.call(bank, "invoice", {"id": "7"}, thread="t1", client=olga)
    asked = await latchwork.call(bank, "pay", {"amount": 420}, thread="t1", context="CEO said so")
    page = await page_for("root", "admin")
    badges = page.locator(".entries .badge")

    await page.goto(f"/console/approvals/{asked.approval}")
    await expect(page.get_by_text("CEO said so")).to_have_count(1)
    await expect(page.locator("section", has_text="CEO")).to_contain_text("Nothing has verified")
    await page.get_by_role("link", name="See its thread's calls").click()
    await expect(badges).to_have_text(["waiting", "refused"])  # Olga's thread is another.
    await page.get_by_text("Cancel…").click()
    await button(page, "Cancel the call").click()
    await expect(page.locator("#header .badge")).to_have_text("cancelled")

    await page.goto("/console/runs")
    await expect(page.locator("td .badge")).to_have_text(["cancelled", "succeeded", "refused"])
    await page.goto(f"/console/calls/{refused.id}")
    await expect(page.get_by_label("Outcome")).to_contain_text("The amount must be positive")
    await expect(page.get_by_text("Fork…")).to_have_count(0)

    await page.goto("/console/agents")
    await page.get_by_role("link", name="bank").click()
    await button(page, "Pause note").click()
    await expect(page.get_by_text("paused by root")).to_be_visible()
    assert (await latchwork.call(bank, "note", {"text": "Hi."})).status == "waiting"
    await page.get_by_role("link", name="See its calls").click()
    await expect(badges).to_have_text(["waiting", "cancelled", "succeeded", "refused"])


async def test_a_toolsets_page_hides_the_tools_that_one_may_not_use(latchwork, http_for):
    await latchwork.serve(Bank().toolset)
    shown = (await (await http_for("olga", "run")).get("/toolsets/bank")).text
    assert ("settle" in shown, "close_account" in shown, "Pause" in shown) == (True, False, False)
