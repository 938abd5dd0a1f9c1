"""Deciding approvals, and the rest of what waits on a person."""

import re

from playwright.async_api import expect

from latchwork import Agent, Scripted, tool, use
from tests.activities.call.test_overruns import Wiki
from tests.api.console.desk import REQUEST, SENTENCE, Desk
from tests.support.plans import plan, until_ended
from tests.support.shop import Shop, refund

PHONE = {"viewport": {"width": 375, "height": 700}}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def at_the_inbox(latchwork, page_for, agent):
    run = await latchwork.run(agent, REQUEST)
    page = await page_for("ann", "approve", **PHONE)
    await page.goto("/console")
    return run, page


async def test_approve_and_approve_again_once_the_facts_have_changed(latchwork, page_for):
    desk = Desk()
    run, page = await at_the_inbox(latchwork, page_for, desk.refunding())
    case = page.get_by_role("article", name=SENTENCE)
    for shown in ("Charged840", REQUEST, 'find_invoice(invoice="8871")', "Expires in 7 days"):
        await expect(case).to_contain_text(shown)

    desk.refunded_before = 100
    await button(page, "Approve").click()
    await expect(page.get_by_role("status")).to_contain_text(
        "Your approval did not take effect. The facts changed"
    )
    await page.get_by_role("link", name="See the new request").click()
    await expect(page.locator(".changed")).to_contain_text("Refunded0 → 100")
    assert desk.refunds == []

    await button(page, "Approve").click()
    await expect(page.get_by_role("status")).to_contain_text("You approved this")
    assert ((await run.wait()).status, desk.refunds) == ("succeeded", [(420, "")])
    await page.get_by_role("link", name="See the trace").click()
    await expect(page.locator(":target")).to_have_text("Turn 3")


async def test_an_edit_survives_a_slip_and_leaves_the_other_arguments_alone(latchwork, page_for):
    desk, memo = Desk(), "\nSecond charge\r\n\u200b"
    run, page = await at_the_inbox(latchwork, page_for, desk.refunding(memo=memo))
    await page.get_by_text("Edit…").click()
    await expect(button(page, "Approve")).to_be_hidden()
    for slip, complaint in {
        "lots": "Enter only a number",
        "1.5": "Enter a whole number",
        "900": "That is more than was charged",
    }.items():
        await page.get_by_label("Amount").fill(slip)
        await button(page, "Approve as edited").click()
        await expect(page.get_by_role("alert")).to_contain_text(complaint)
        await expect(page.get_by_label("Amount")).to_have_value(slip)
    await page.get_by_label("Amount").fill("210")
    await button(page, "Approve as edited").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Refund $210 to Acme Corp")
    await run.wait()
    assert desk.refunds == [(210, memo)]


async def test_edited_text_reaches_the_tool_exactly(latchwork, page_for):
    scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    desk, memo = Desk(), f"1\ufe0f\u20e3 {scotland}\r\n\u05e9\u05dc\u200f C:\\reports\\u200f & <b>"
    run, page = await at_the_inbox(latchwork, page_for, desk.refunding(memo=memo))
    await page.get_by_text("Edit…").click()
    box = page.get_by_label("Memo")
    await box.fill(await box.input_value() + " 2\ufe0f\u20e3")

    for amount in ("900", "400"):  # The text also survives a form that is sent back.
        await page.get_by_label("Amount").fill(amount)
        async with page.expect_navigation():
            await button(page, "Approve as edited").click()

    await run.wait()
    assert desk.refunds == [(400, memo + " 2\ufe0f\u20e3")]


async def test_the_page_says_when_an_approval_did_not_start_its_call(latchwork, http_for):
    shop = Shop(approvers=lambda amount: "finance" if amount > 500 else "approve")
    run = await latchwork.run(shop.agent, plan([refund(420), refund(420, "B")]))
    first, second = [f"/approvals/{each.id}" for each in await run.approvals()]
    ann = await http_for("ann", "approve")

    blank = await ann.post(f"{first}/reject", data={"reason": " \n"})
    shop.closed.add("A")
    refused = await ann.post(f"{first}/approve", follow_redirects=True)
    raised = await ann.post(f"{second}/edit", data={"field.amount": "900"}, follow_redirects=True)

    assert (blank.status_code, "Give a reason" in blank.text) == (422, True)
    while "has not started yet" in refused.text + raised.text:  # The page's script would do this.
        refused, raised = await ann.get(first), await ann.get(second)
    assert "Order A is not refundable" in refused.text
    assert "is for someone with the permission <code>finance" in raised.text
    for page in (refused, raised):
        assert not re.search("You approved this|notice[^>]* good|See the new request", page.text)
    assert shop.paid == []


async def test_a_rejection_reaches_the_model_and_whoever_lost_the_race_is_told(latchwork, page_for):
    desk = Desk()
    run, ann = await at_the_inbox(latchwork, page_for, desk.refunding())
    bob = await page_for("bob", "approve")
    await bob.route(re.compile("shown="), lambda update: update.abort())  # His page stays behind.
    await bob.goto("/console")

    await ann.get_by_text("Reject…").click()
    await ann.get_by_label("Reason").fill("The bank has reversed it.")
    await button(ann, "Reject").click()
    await expect(ann.get_by_role("status")).to_contain_text("You rejected this")
    await button(bob, "Approve").click()
    await expect(bob.get_by_role("alert")).to_contain_text("not recorded")
    for told in ("ann already rejected this", "The bank has reversed it."):
        await expect(bob.get_by_role("status")).to_contain_text(told)
    await run.wait()
    assert "The bank has reversed it." in (await run.results())[-1]
    assert desk.refunds == []


async def test_two_people_are_needed_and_an_edit_starts_again(latchwork, http_for):
    desk = Desk(quorum=2)
    run = await latchwork.run(desk.refunding(), REQUEST)
    [first] = await run.approvals()
    ann, bob = await http_for("ann", "approve"), await http_for("bob", "approve")
    voted = await ann.post(f"/approvals/{first.id}/approve", follow_redirects=True)
    assert "1 of 2 approvals: ann" in voted.text
    assert "It now needs someone else" in voted.text
    assert [(await each.get("/waiting")).json() for each in (ann, bob)] == [0, 1]

    form = {"field.amount": "300"}
    edited = await bob.post(f"/approvals/{first.id}/edit", data=form, follow_redirects=True)
    assert "1 of 2 approvals: bob" in edited.text
    late = await ann.post(f"/approvals/{first.id}/approve")
    assert late.status_code == 409
    assert f'href="{edited.url.path}">See the new request' in late.text
    await ann.post(f"{edited.url}/approve")
    await run.wait()
    assert desk.refunds == [(300, "")]


async def test_everything_that_waits_is_listed_for_those_who_can_act(latchwork, http_for):
    desk = Desk()
    agents = (desk.refunding(), desk.doubting(), desk.asking(), desk.halting(), desk.reviewed())
    await latchwork.serve(*agents)
    runs = [await latchwork.start(agent, REQUEST) for agent in agents]
    for run in runs:
        await run.wait()
    signs = (SENTENCE, "take effect?", "Which invoice", "all its steps", "Labelled as late")

    async def listed(*principal):
        http = await http_for(*principal)
        text = (await http.get("/")).text
        found = [sign for sign in signs if sign in text]
        assert (await http.get("/waiting")).json() == len(found)
        return found

    assert await listed("root", "admin") == list(signs)
    assert await listed("ann", "approve") == [SENTENCE, "take effect?", "Labelled as late"]
    assert await listed("olga", "run") == []
    await runs[1].cancel()  # Its call stays in doubt after the run has ended.
    await runs[0].cancel()
    assert await listed("root2", "admin") == list(signs[1:])


async def test_the_first_review_stands_and_is_part_of_the_trace(latchwork, page_for, http_for):
    agent = Desk().reviewed()
    run = await latchwork.run(agent, REQUEST, user="carol")
    await latchwork.run(agent, "Only a rehearsal", dry_run=True)
    carol, bob = await http_for("carol", "approve"), await http_for("bob", "approve")
    path, accept = f"/runs/{run.id}/review", {"verdict": "accepted"}
    assert (await carol.post(path, data=accept)).status_code == 403
    assert (await bob.get("/waiting")).json() == 1

    page = await page_for("ann", "approve")
    await page.goto("/console")
    await page.get_by_role("link", name="Labelled as late").click()
    await page.get_by_label("Note").fill("It was not late.")
    await button(page, "Flag").click()
    await expect(page.get_by_role("status")).to_contain_text("ann reviewed this run and flagged it")

    assert "ann reviewed this run first" in (await bob.post(path, data=accept)).text
    [step] = await run.steps("review")
    assert (step.name, step.status, step.text) == ("ann", "flagged", "It was not late.")
    assert (await bob.get("/waiting")).json() == 0
    assert run.id in (await bob.get("/runs?review=flagged")).text
    assert run.id not in (await bob.get("/runs?review=accepted")).text


async def test_markup_and_disguises_stay_text_on_every_page(latchwork, page_for):
    markup = '</textarea></title>"><img src=x id=planted><script id=planted>alert(1)</script>'
    hostile = f"{markup}{{{{7*7}}}}\u202e\x1b[2J\U000e0041"
    spelt = f"{markup}{{{{7*7}}}}\\u202e\\x1b[2J\\U000e0041"

    @tool.read
    def fetch(page: str) -> str:
        """<img src=x id=planted>"""
        return hostile

    @tool.irreversible(summary="Post {text}")
    def post(text: str) -> None:
        """Publish."""

    @post.precondition
    def facts() -> dict:
        return {hostile: hostile}

    moves = Scripted([[hostile, use("fetch", page=hostile)], use("post", text=hostile), hostile])
    agent = Agent("poster", moves, tools=[fetch, post])
    run = await latchwork.run(
        agent, hostile, user=markup, thread=markup, metadata={markup: hostile}
    )
    [approval] = await run.approvals()
    page = await page_for("root", "admin")

    async def is_inert():
        await expect(page.locator("#planted")).to_have_count(0)
        # The edit form holds the text itself, which is spelt out above it.
        await page.locator("textarea").evaluate_all("boxes => boxes.forEach(box => box.remove())")
        shown = await page.locator("html").text_content()
        return "id=planted>" in shown and not {"\u202e", "\x1b", "\U000e0041"} & set(shown)

    request = f"runs/{run.id}/steps/{(await run.steps('model'))[-1].number}/request"
    for path in (
        "",
        f"approvals/{approval.id}",
        "runs",
        "agents/poster",
        request,
        f"runs/{run.id}",
    ):
        await page.goto(f"/console/{path}")
        assert await is_inert(), path
    await expect(page.locator("[data-kind=tool] > .output")).to_have_text(spelt)
    await run.reject(hostile)  # Live updates must be escaped too.
    await expect(page.get_by_label("Outcome")).to_contain_text(spelt)
    assert await is_inert()


async def test_withdraw_an_approval_whose_call_has_not_started(latchwork, page_for):
    desk = Desk()
    run, page = await at_the_inbox(latchwork, page_for, desk.refunding())
    await latchwork.client.pause_tool("refund")
    await button(page, "Approve").click()

    await expect(page.get_by_role("status")).to_contain_text("has not started yet")
    await page.get_by_text("Withdraw…").click()
    await page.get_by_label("Reason").fill("  ")
    await button(page, "Withdraw the approval").click()
    await expect(page.get_by_role("alert")).to_contain_text("Give a reason")
    await page.get_by_label("Reason").fill("Wrong customer.")
    await button(page, "Withdraw the approval").click()

    await expect(page.get_by_role("status")).to_contain_text("You withdrew this")
    assert ("Wrong customer." in (await (await run.wait()).results())[-1], desk.refunds) == (
        True,
        [],
    )


async def test_release_the_lock_of_a_call_that_overruns(latchwork, page_for):
    wiki = Wiki()
    await latchwork.run(wiki.agent, plan(use("save", text="old")))
    waiter = await latchwork.run(wiki.agent, plan(use("save", text="new")))
    page = await page_for("ann", "admin", **PHONE)
    await page.goto("/console")

    await page.get_by_role("link", name="still runs, and keeps its lock").click()
    await button(page, "Release the lock").click()

    await expect(button(page, "Release the lock")).to_be_hidden()
    await until_ended(latchwork, waiter)
    assert wiki.saved == ["new"]
    wiki.finish.set()
