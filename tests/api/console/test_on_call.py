"""What an engineer on call does in the console, and the pages that must not mislead them.

To look at the pages, set SCREENSHOTS to a folder.
"""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import httpx2
from playwright.async_api import expect
from pydantic import BaseModel

from latchwork import (
    END,
    Agent,
    Budget,
    Client,
    Pipeline,
    Route,
    Scripted,
    ask_user,
    stage,
    tool,
    use,
)
from latchwork.api.console import finding, threads, trends
from tests.api.console.desk import REQUEST, Desk
from tests.api.streams.wire import key_of
from tests.support.plans import Hold, follower, plan
from tests.support.shop import Shop, refund

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def link(page, name):
    return page.get_by_role("link", name=name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def fits(page, name):
    """Check that the page fits a phone and a desktop."""
    for width in (375, 1200):
        await page.set_viewport_size({"width": width, "height": 700})
        assert await page.evaluate(OVERFLOW) == 0, (name, width)
        if folder := os.environ.get("SCREENSHOTS"):
            path = Path(folder) / f"{name}-{width}.png"
            await page.screenshot(path=path, full_page=True, caret="initial")


async def opened(page_for, path, *principal):
    page = await page_for(*(principal or ("root", "admin")))
    await page.goto(f"/console/{path}")
    return page


async def test_emoji_are_shown_and_what_hides_text_is_spelt_out(latchwork, page_for):
    scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    emoji = f"1\ufe0f\u20e3 ❤\ufe0f 👩🏽\u200d🚒 {scotland}"
    run = await latchwork.run(Shop().agent, plan(refund(420, f"{emoji} 🏴\U000e0068\U000e007f")))
    page = await opened(page_for, f"runs/{run.id}")

    for part in ("#attention", "#now", "[data-kind=approval] > .text"):
        await expect(page.locator(part)).to_contain_text(f"{emoji} 🏴\\U000e0068\\U000e007f")


async def test_a_parent_follows_its_child_and_is_named_beside_it(latchwork, page_for):
    desk = Desk()
    lead = Agent(
        "lead",
        Scripted([use("billing", input="Refund it."), "Done."]),
        tools=[desk.refunding().as_tool()],
    )
    run = await latchwork.run(lead, REQUEST)
    [first] = await run.approvals()
    page = await opened(page_for, f"runs/{run.id}")
    await expect(page.locator(f"#attention [href$='{first.id}']")).to_be_visible()

    desk.refunded_before = 60
    await run.approve()
    [again] = await run.approvals()
    await expect(page.locator(f"#attention [href$='{again.id}']")).to_be_visible()
    await expect(page.locator(f"#attention [href$='{first.id}']")).to_have_count(0)

    await page.goto("/console/runs")
    await expect(page.get_by_role("row", name="Refund it.")).to_contain_text("Part of lead: Acme")
    await fits(page, "runs-with-child")

    approver = await opened(page_for, f"runs/{again.run}", "ann", "approve")
    await expect(approver.locator(".origin")).to_have_text("Part of a run that you may not see")
    await expect(approver.locator(f"[href*='{run.id}']")).to_have_count(0)


class Parcel(BaseModel):
    size: Literal["small", "large"] = "small"


async def test_a_pipeline_marks_the_stage_after_a_call(latchwork, page_for):
    hold = Hold()

    @tool.read
    def measure() -> str:
        """Measure the parcel."""
        return "large"

    async def freight():
        await hold()
        raise RuntimeError("No lorry.")

    stages = {
        "measure": stage.call(measure, given=lambda size: {}, into="size"),
        "post": lambda: None,
        "freight": freight,
    }
    edges = {"measure": Route("size", {"small": "post", "large": "freight"})}
    pipeline = Pipeline(
        "parcels", Parcel, stages=stages, edges=edges | {"post": END, "freight": END}
    )
    run = await latchwork.start(pipeline, {})
    await hold.reached.wait()
    page = await opened(page_for, f"runs/{run.id}")
    lit = page.locator(".stages .lit text").first
    await expect(lit).to_have_text("freight")

    hold.release.set()
    await expect(page.locator("#header .badge")).to_have_text("halted")
    await expect(lit).to_have_text("freight")

    await page.goto("/console/agents/parcels")
    await expect(page.get_by_role("img", name="measure, post, freight")).to_be_visible()
    await expect(page.locator(".lit")).to_have_count(0)
    await fits(page, "agent-pipeline")


async def test_a_run_that_was_undone_says_so(latchwork, page_for):
    desk = Desk()
    wholly, partly = desk.reviewed(), desk.refunding()
    await latchwork.serve(wholly, partly)
    runs = await latchwork.run(wholly, "First"), await latchwork.run(partly, "Second")
    await runs[1].approve()
    for run in runs:
        await run.undo()

    page = await opened(page_for, f"runs/{runs[1].id}")
    await expect(page.locator("#header .badge")).to_have_text("succeeded, partly undone")
    await expect(page.locator(".step:has([data-is=undone])")).to_contain_text("add_label")
    await fits(page, "run-undone")
    await link(page, "See the undo").click()
    await expect(page.locator("#header")).to_contain_text("Undoes billing: Second")
    await page.goto("/console/runs")
    await expect(page.locator("tbody .badge")).to_have_text(
        ["succeeded", "succeeded", "succeeded, partly undone", "succeeded, undone"]
    )


async def test_incidents_keep_to_the_period_and_are_all_reachable(latchwork, page_for, monkeypatch):
    monkeypatch.setattr(trends, "INCIDENTS_PER_PAGE", 2)
    agent = Desk().halting()
    old, *_ = [await latchwork.run(agent, "Go") for _ in range(4)]
    sql = "update steps set created_at = created_at - interval '10 days' where run = $1"
    await (await latchwork.backend()).pool.execute(sql, old.id)
    page = await opened(page_for, "trends")
    listed = page.locator("#incidents li")

    for period, total in (("7 days", 3), ("30 days", 4)):
        await link(page, period).click()
        await expect(page.locator("#incidents h2")).to_have_text(f"Incidents {total}")
        await expect(listed).to_have_count(2)
        await link(page, "Older").click()
        await expect(link(page, "Newest")).to_be_visible()
        await expect(listed).to_have_count(total - 2)
        await expect(link(page, "Older")).to_have_count(0)
    await fits(page, "trends-older")


async def test_find_a_run_and_read_its_resources_timeline(latchwork, page_for, monkeypatch):
    monkeypatch.setattr(finding, "EVENTS_PER_PAGE", 7)
    shop, ann = Shop(), await latchwork.client_for("ann", "approve")
    await latchwork.run(shop.agent, plan(refund(5)), user="bo", metadata={"plan": "gold"})
    options = {
        "user": "Ada@Example.com",
        "thread": "Ticket-7",
        "metadata": {"plan": "gold", "n": 1},
    }
    run = await latchwork.run(shop.agent, plan(refund(420)), **options)
    await ann.approve((await run.approvals())[0].id, reason="She called.")
    await run.wait()
    page = await opened(page_for, "runs")
    rows = page.locator("tbody tr")

    await page.get_by_text("More filters").click()
    for label, value, matches in (
        ("Metadata", "plan=gold", 2),
        ("Resource", "order:A", 2),
        ("From", "2020-01-01T00:00", 2),
        ("User", "ada@", 1),
        ("Thread", "TICKET", 1),
        ("Metadata", "n=1", 1),
        ("Text", "receipt 2", 1),
        ("Until", "2020-01-02T00:00", 0),
        ("Until", "", 1),
    ):
        await page.get_by_role("search").get_by_label(label).last.fill(value)
        async with page.expect_navigation():
            await button(page, "Search").click()
        await expect(rows).to_have_count(matches)
    await page.get_by_role("navigation", name="Status").get_by_text("Succeeded").click()
    await expect(page).to_have_url(re.compile("metadata=plan%3Dgold&metadata=n%3D1"))
    await fits(page, "runs-search")

    await rows.get_by_role("link").first.click()
    await link(page, "order:A").click()
    approved = page.locator(".step", has_text="She called.")
    await expect(approved).to_contain_text(re.compile(r"approved\s+by ann.*:\d\d:\d\d UTC", re.S))
    await expect(page.locator(".step").last).to_contain_text("Receipt 2")
    await fits(page, "timeline")
    await link(page, "Earlier events").click()
    await expect(page.locator(".step .badge")).to_have_text(["proposed", "approved"])
    await page.get_by_label("Resource").fill("order:Z")
    await button(page, "Show").click()
    await expect(page.locator("main")).to_contain_text("no call on the resource 'order:Z'")


def chatting():
    def policy(transcript):
        if transcript.goal == "Move my delivery." and transcript.turn == 1:
            return use("ask_user", question="To which day?")
        return f"Noted: {transcript.goal}"

    return Agent("chat", Scripted(policy), tools=[ask_user, Shop().order_status])


async def test_a_thread_is_one_conversation_that_goes_on(
    latchwork, site, new_page, page_for, monkeypatch
):
    agent, olga = chatting(), await latchwork.client_for("olga", "run")
    page = await new_page()
    signing_in = {"form": {"key": key_of(olga)}, "headers": {"Origin": site.url}}
    await page.request.post("/console/sign-in", **signing_in, max_redirects=0)
    same = {"thread": "Ticket 7", "user": "ada"}
    await latchwork.run(agent, "Another principal's", **same)
    await latchwork.run(agent, "Another user's", thread="Ticket 7", client=olga)
    narrowed = {"tools": ["ask_user"], "metadata": {"plan": "gold"}}
    first = await latchwork.run(agent, "Hello.", client=olga, **same, **narrowed)
    await latchwork.run(agent, "A dry run", client=olga, dry_run=True, **same)

    await page.goto(f"/console/runs/{first.id}")
    await link(page, "Read the whole thread").click()
    said = page.locator(".said .text")
    await expect(said).to_have_text(["Hello.", "Noted: Hello."])
    await page.get_by_label("Message").fill("Move my delivery.")
    await button(page, "Send").click()
    await expect(page.get_by_text("Your message answers: To which day?")).to_be_visible()
    await fits(page, "thread")
    await page.get_by_label("Message").fill("Friday.")
    await button(page, "Send").click()
    await expect(said).to_have_count(6)
    await expect(said.last).to_have_text("Noted: Move my delivery.")
    second = await anext(latchwork.client.runs())
    assert (second.tools, second.metadata, second.user) == (*narrowed.values(), "ada")

    monkeypatch.setattr(threads, "RUNS_PER_PAGE", 1)
    admin = await opened(page_for, f"threads/{first.id}")
    await expect(admin.locator("#end")).to_contain_text("Only olga, whose thread this is")
    await link(admin, "Earlier messages").click()
    await expect(admin.locator(".said .text")).to_have_text(["Hello.", "Noted: Hello."])


async def test_only_its_owner_continues_a_thread_and_only_once(latchwork, http_for):
    await latchwork.serve(chatting())
    olga, bo = await http_for("olga", "run"), await http_for("bo", "run")
    started = await olga.post("/agents/chat/start", data={"field.input": "Hi.", "thread": "t"})
    run = await latchwork.client.wait(started.headers["location"].rpartition("/")[2])
    path, form = f"/threads/{run.id}", {"text": "Again.", "once": "k"}

    assert (await bo.get(path)).status_code == 404
    path += "/continue"
    assert (await bo.post(path, data=form)).status_code == 404
    refused = await (await http_for("root", "admin")).post(path, data=form)
    assert (refused.status_code, "Not sent: Again." in refused.text) == (403, True)
    assert [(await olga.post(path, data=form)).status_code for _ in range(2)] == [303, 303]
    assert [each.input async for each in latchwork.client.runs()] == ["Again.", "Hi."]


async def test_a_thread_with_a_typed_input_goes_on_in_the_agents_form(latchwork, page_for):
    await latchwork.serve(Desk().structured())
    page = await opened(page_for, "agents/reports?thread=Q1&user=ada")
    await page.get_by_label("Title").fill("January")
    await page.get_by_label("Weeks").fill("4")
    await button(page, "Start").click()
    await link(page, "Read the whole thread").click()
    await link(page, "Continue with a new run").click()

    await expect(page.get_by_label("Thread")).to_have_value("Q1")
    await expect(page.get_by_label("End user")).to_have_value("ada")


async def test_tenants_threads_and_resources_stay_apart(latchwork, site, page_for):
    agent = Shop().agent
    await latchwork.run(agent, plan(refund(1)), thread="t")
    async with Client(
        "http://latchwork.test",
        key_of(latchwork.client),
        tenant=(await latchwork.client.create_tenant("acme")).name,
        transport=httpx2.ASGITransport(latchwork.app),
    ) as in_acme:
        theirs = await latchwork.run(agent, plan(refund(2)), thread="t", client=in_acme)
    page = await opened(page_for, "runs?resource=order:A")
    amounts = page.locator(".step .call bdi:last-of-type")

    await expect(page.locator("tbody tr")).to_have_count(2)
    await expect(page.locator("[data-is=tenant]")).to_have_text(["tenant acme"])
    await fits(page, "runs-tenants")
    await link(page, "A resource's timeline").click()
    await expect(amounts).to_have_text(["1"])
    await page.goto(f"/console/runs/{theirs.id}")
    await expect(page.locator("#header")).to_contain_text("tenant acme")
    await link(page, "order:A").click()
    await expect(amounts).to_have_text(["2"])
    await link(page, "List those runs").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="t", exact=True).click()
    await expect(page.locator(".sent .text")).to_have_text([theirs.input])

    outsider = await latchwork.client_for("eve", "admin", tenant="evil")
    await page.request.post(
        "/console/sign-in", form={"key": key_of(outsider)}, headers={"Origin": site.url}
    )
    for path in (
        "timeline?resource=order:A&tenant=acme",
        "runs?tenant=acme",
        f"threads/{theirs.id}",
    ):
        text = await (await page.request.get(f"/console/{path}")).text()
        assert "start_refund" not in text, path


async def test_text_stays_text_in_threads_timelines_and_searches(latchwork, page_for):
    hostile = '"><b id=planted>\u202e'
    run = await latchwork.run(
        Shop().agent, plan(refund(420, hostile)), thread=hostile, user=hostile
    )
    await run.reject(hostile)
    page = await page_for("root", "admin")

    for path in (f"threads/{run.id}?", "timeline?resource=order:", "runs?text="):
        await page.goto(f"/console/{path}{quote(hostile)}")
        shown = await page.locator("main").text_content()
        assert ("id=planted>\\u202e" in shown, "\u202e" in shown) == (True, False), path
        await expect(page.locator("#planted")).to_have_count(0)


def team(instructions, **options):
    helper = follower(*Shop().tools, name="shop")
    tools = [*Desk(**options).tools, helper.as_tool()]
    moves = [use("shop", input=plan(refund(5))), "Done."]
    return Agent("lead", Scripted(moves), instructions, tools, description="Runs the billing desk.")


async def test_an_agents_page_and_a_pause_that_outlives_it(latchwork, page_for):
    await latchwork.serve(team("Be brief.\nBe kind."))
    await latchwork.serve(agent := team("Be brief.\nBe exact.", quorum=2))
    page = await opened(page_for, "agents/lead")

    await expect(page.locator("main")).to_contain_text("Runs the billing desk.")
    tools = page.get_by_role("region", name="Tools", exact=True).get_by_role("listitem")
    await expect(tools.filter(has_text="wire(")).to_contain_text("a rule can approve")
    await expect(tools.filter(has_text="refund(")).to_contain_text("always needs a person")
    await expect(page.locator(".versions summary")).to_have_text(
        ["instructions", "tools.refund.quorum"]
    )
    await expect(page.locator(".versions del")).to_have_text(["-Be kind."])
    await expect(page.locator(".versions ins")).to_have_text(["+Be exact.", "+2"])
    other = await opened(page_for, "agents/lead", "olga", "run")
    await expect(other.locator(".versions")).to_contain_text("instructions changed")
    assert "Be exact" not in await other.content()

    shop = page.get_by_role("region", name="Tools of the sub-agent shop")
    await button(shop, "Pause start_refund").click()
    await expect(shop).to_contain_text("paused by root")
    await fits(page, "agent-versions")
    run = await latchwork.run(agent, "Go")
    assert run.status == "waiting"
    await run.cancel()

    await latchwork.serve(Desk().asking())
    await page.goto("/console/agents")
    paused = page.get_by_role("region", name="Paused tools")
    await expect(paused).to_contain_text(re.compile("start_refund.*No agent has it now", re.S))
    await fits(page, "agents-paused")
    await button(page, "Resume start_refund").click()
    await expect(paused).to_have_count(0)


async def test_a_tools_ceiling_is_raised_on_resume(latchwork, page_for):
    lookups = [use("find_invoice", invoice=number) for number in "12"]
    budget = Budget(per_tool={"find_invoice": 1})
    run = await latchwork.run(Desk().agent("audit", *lookups, "Fine.", budget=budget), "Go")
    page = await opened(page_for, f"runs/{run.id}")

    await button(page, "Resume").click()
    await expect(page.get_by_role("alert")).to_contain_text("would halt again")
    await page.get_by_label("Calls of find_invoice").fill("2")
    await button(page, "Resume").click()

    await expect(page.get_by_label("Outcome")).to_contain_text("Fine.")
