"""A run's page, the list of runs, agents and trends."""

import re

from playwright.async_api import expect

from latchwork import ask_user, use
from latchwork.api.console import drawings, finding, inbox, timeline
from latchwork.machine.run import Phase
from tests.api.console.desk import REQUEST, Desk
from tests.api.console.test_inbox import button
from tests.provider import Cut, Say, Stall, Use
from tests.support.plans import follower, plan


async def opened(page_for, run):
    page = await page_for("root", "admin")
    await page.goto(f"/console/runs/{run.id}")
    return page


def status(page):
    return page.locator("#header .badge").first


async def test_a_live_run_streams_text_and_gains_each_step_once(latchwork, provider, page_for):
    refund = Stall(Say("Refunding it.", [Use("refund", {"invoice": "8871", "amount": 420})]))
    answer = Stall("<i>Refunded</i> in full, and it will be there within five days.")
    provider.queue(refund, Cut("An attempt that never gets to its end"), answer)
    run = await latchwork.start(Desk().agent("billing", model=provider.alias()), REQUEST)
    page = await opened(page_for, run)
    lit, draft = page.locator(".machine .lit"), page.locator("#draft")
    await expect(lit).to_have_text("deciding")
    await page.get_by_label("Message").fill("Half a thou")

    refund.release.set()
    await expect(lit).to_have_text("waiting")
    await expect(draft).to_be_empty()
    await expect(page.get_by_role("link", name="Decide")).to_be_visible()
    await expect(page.get_by_label("Message")).to_have_value("Half a thou")
    await expect(page.get_by_label("Message")).to_be_focused()

    await latchwork.client.approve((await run.approvals())[0].id)
    await expect(draft).to_have_text(re.compile("^<i>Refunded</i>"))
    answer.release.set()
    await expect(status(page)).to_have_text("succeeded")
    await expect(draft).to_be_empty()
    shown = await page.locator(".step").evaluate_all("steps => steps.map(step => step.id)")
    assert shown == [f"step-{step.number}" for step in await run.steps()]
    await expect(page.locator(".turn")).to_have_text(["Turn 1", "Turn 2"])
    await expect(page.locator("[data-kind=tool] .badge")).to_have_text("irreversible")

    await page.get_by_role("link", name="Exact request").last.click()
    await expect(page.locator("main")).to_contain_text("has the same hash")
    await expect(page.locator("main")).to_contain_text(provider.requests[-1].sha256)


async def test_resume_with_more_budget_which_takes_a_permission(latchwork, page_for, http_for):
    agent = Desk().halting()
    await latchwork.serve(agent)
    olga = await http_for("olga", "run")
    started = await olga.post("/agents/audit/start", data={"field.input": REQUEST})
    run = await latchwork.client.wait(started.headers["location"].rpartition("/")[2])
    refused = await olga.post(f"/runs/{run.id}/resume", data={"budget.steps": "7"})
    assert (refused.status_code, 'value="7"' in refused.text) == (403, True)
    assert (await olga.post(f"/runs/{run.id}/resume", data={"budget.cost": "x"})).status_code == 422

    page = await opened(page_for, run)
    steps = page.get_by_role("spinbutton", name="Steps")
    await steps.evaluate("(input) => (input.value = '')")  # In Firefox, `fill` adds to a number.
    await steps.fill("5")
    await page.get_by_role("spinbutton", name="Tokens").fill("")
    await button(page, "Resume").click()
    await expect(page.get_by_label("Outcome")).to_contain_text("All in order.")
    await expect(page.locator(".gauge").first).to_contain_text("3 of 5")
    budget = (await latchwork.client.wait(run.id)).budget
    assert budget == agent.budget.model_copy(update={"steps": 5, "tokens": None})


async def test_an_answer_is_for_the_question_that_its_page_showed(latchwork, page_for, http_for):
    first, second, third = (use("ask_user", question=text) for text in ("Who?", "Why?", "Sure?"))
    run = await latchwork.run(follower(ask_user), plan([first, second], third))
    page = await page_for("root", "admin")
    await page.goto("/console/")
    await page.get_by_role("link", name="Why?").click()
    why = page.locator("form:target", has_text="Why?")
    await why.get_by_role("textbox").fill("It broke")
    await why.get_by_role("button").click()
    await expect(why).to_have_count(0)
    await run.send("Ada")

    stale, path = await http_for("ann", "admin"), f"/runs/{run.id}/message"
    refused = await stale.post(path, data={"text": "Bob", "question": "1.0"})
    assert (refused.status_code, "out of date" in refused.text) == (409, True)
    assert "Bob</textarea>" not in refused.text
    await stale.post(path, data={"text": "From a page that showed no question"})
    assert [question.text for question in (await run.wait()).questions] == ["Sure?"]
    assert await run.results() == ["Ada", "It broke"]


async def test_resolve_a_doubt_answer_a_question_and_cancel(latchwork, page_for):
    desk = Desk()
    agents = desk.doubting(), desk.asking(), desk.refunding()
    await latchwork.serve(*agents)
    doubting, asking, waiting = [await latchwork.run(agent, REQUEST) for agent in agents]
    page = await opened(page_for, doubting)
    await page.get_by_label("Yes, it happened").check()
    await page.get_by_label("What it would have returned").fill("Wire 77")
    await button(page, "Resume").click()
    await expect(status(page)).to_have_text("succeeded")
    assert await doubting.results() == ["Wire 77"]

    await page.goto(f"/console/runs/{asking.id}")
    await page.get_by_role("textbox", name="Answer").fill("8871\nand 8872")
    await button(page, "Answer").click()
    await expect(status(page)).to_have_text("succeeded")
    assert await asking.results() == ["8871\nand 8872"]

    await page.goto(f"/console/runs/{waiting.id}")
    await page.get_by_label("Message").fill("Is it done?")
    await button(page, "Send").click()
    await expect(page.locator("[data-kind=input]").last).to_contain_text("Is it done?")
    await page.get_by_text("Cancel…").click()
    await button(page, "Cancel the run").click()
    await expect(status(page)).to_have_text("cancelled")


async def test_an_undo_and_a_fork_are_children_of_their_run(latchwork, http_for):
    desk, root = Desk(), await http_for("root", "admin")
    run = await latchwork.run(desk.reviewed(), REQUEST)
    slip = await root.post(f"/runs/{run.id}/fork", data={"step": "99", "message": "Try again"})
    assert "has no step 99" in slip.text
    assert ">Try again</textarea>" in slip.text

    for form, typed in (("undo", {}), ("fork", {"step": "1", "dry_run": "on"})):
        shown = await root.post(f"/runs/{run.id}/{form}", data=typed, follow_redirects=True)
        child = await latchwork.client.wait(shown.url.path.rpartition("/")[2])
        assert (child.status, child.dry_run) == ("succeeded", form == "fork")
        assert f'href="/console/runs/{run.id}"' in shown.text
        assert f'{child.id}">{form.title()}' in (await root.get(f"/runs/{run.id}")).text
    assert desk.labels == []


async def test_a_pipeline_is_drawn_and_leads_to_its_child(latchwork, http_for):
    run = await latchwork.run(Desk().pipeline(), {"text": REQUEST})
    [approval], root = await run.approvals(), await http_for("root", "admin")
    text = (await root.get(f"/runs/{run.id}")).text
    for shown in ("It is now at settle.", "fails → sort", f"/approvals/{approval.id}"):
        assert shown in text
    assert f'/runs/{approval.run}">billing' in text
    assert f'/runs/{run.id}">tickets: ' in (await root.get(f"/runs/{approval.run}")).text


async def test_keys_step_through_turns_across_pages(latchwork, page_for, monkeypatch):
    monkeypatch.setattr(timeline, "STEPS_PER_PAGE", 4)
    monkeypatch.setattr(timeline, "CONTEXT_STEPS", 1)
    latchwork.settings.temporal_ui = "http://temporal.test/"
    run = await (await latchwork.run(Desk().refunding(), REQUEST)).approve()
    page = await opened(page_for, run)
    await expect(page.locator(".step")).to_have_count(4)
    link = f"http://temporal.test/namespaces/default/workflows/{run.id}"
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute("href", link)
    await page.get_by_role("spinbutton", name="Turn").fill("1")
    await button(page, "Go").click()
    await expect(page.locator(":focus")).to_have_text("Turn 1")
    for key, turn in (("j", 2), ("j", 3), ("k", 2)):
        await page.wait_for_load_state()
        await page.keyboard.press(key)
        await expect(page.locator(":focus")).to_have_text(f"Turn {turn}")


async def test_a_form_starts_a_run_from_the_agents_input_schema(latchwork, page_for):
    await latchwork.serve(Desk().structured())
    page = await page_for("olga", "run")
    await page.goto("/console/agents")
    await page.get_by_role("link", name="reports").click()
    await page.get_by_label("Title").fill("007")
    await button(page, "Add to teams").click()
    await page.get_by_role("textbox", name="Teams 1").fill("billing")
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text("Weeks: Fill this in")
    await page.get_by_label("Weeks").fill("2")
    await page.get_by_label("Tone").select_option("formal")
    await button(page, "Start").click()
    await expect(status(page)).to_have_text("succeeded")
    run = await latchwork.client.wait(page.url.rpartition("/")[2])
    assert run.input == {"title": "007", "weeks": 2, "tone": "formal", "teams": ["billing"]}


async def test_a_form_sent_twice_starts_one_run_and_only_an_admin_pauses(latchwork, http_for):
    await latchwork.serve(Desk().asking())
    olga, root = await http_for("olga", "run"), await http_for("root", "admin")
    once = re.search(r'name="once" value="(.+?)"', (await olga.get("/agents/intake")).text)[1]
    form = {"field.input": "Hello", "once": once}
    first, second = [await olga.post("/agents/intake/start", data=form) for _ in range(2)]
    assert first.headers["location"] == second.headers["location"]

    assert (await olga.post("/agents/intake/pause", data={"tool": "wire"})).status_code == 403
    for switch in ("pause", "resume"):
        await root.post(f"/agents/intake/{switch}", data={"tool": "wire"})
        assert ("paused by root" in (await olga.get("/agents/intake")).text) == (switch == "pause")


async def test_lists_are_filtered_and_paged(latchwork, http_for, monkeypatch):
    monkeypatch.setattr(finding, "RUNS_PER_PAGE", 2)
    monkeypatch.setattr(inbox, "ITEMS_PER_PAGE", 2)
    agent, root = Desk().halting(), await http_for("root", "admin")
    ids = [(await latchwork.run(agent, "Go", user=user)).id for user in ("al", "al", "bo", "al")]

    async def walk(path, onward):
        text = (await root.get(path)).text
        link = re.search(f'href="/console([^"]+)">{onward}<', text)
        rest = await walk(link[1].replace("&amp;", "&"), onward) if link else []
        return [re.findall(r'runs/(run_\w+)"', text), *rest]

    assert await walk("/runs?user=al&agent=&status=halted", "Older") == [[ids[3], ids[1]], [ids[0]]]
    assert await walk("/runs?status=failed", "Older") == [[]]
    assert await walk("/", "More") == [ids[:2], ids[2:]]
    monkeypatch.setattr("latchwork.store.queries.inbox.MOST_COUNTED", 2)
    assert await walk("/", "More") == [ids[:2], ids[2:]]
    assert (await root.get("/waiting")).json() == "1+"
    assert '/waiting">1+<' in (await root.get("/runs")).text
    for path in ("/runs?status=odd", "/runs?user=%00", "/?cursor=-1", "/trends?days=0"):
        answer = await root.get(path)
        assert (answer.status_code, "Go to the inbox" in answer.text) == (422, True)


async def test_trends_chart_what_the_viewer_may_see(latchwork, provider, http_for):
    provider.queue(Say("Done.", input_tokens=1_000_000, output_tokens=250_000))
    await latchwork.run(Desk().agent("billing", model=provider.alias()), REQUEST)
    await latchwork.run(Desk().halting(), REQUEST)

    async def bars(*principal):
        text = (await (await http_for(*principal)).get("/trends")).text
        return re.findall(r'height="([\d.]+)%" rx="1.5"><title>[\d-]+: (.+?)<', text)

    assert await bars("root", "admin") == [("75.0", "$1.50"), ("50.0", "1")]
    assert await bars("olga", "run") == await bars("ann", "approve") == []


def test_every_phase_has_a_place_in_the_diagram():
    assert set(drawings.POSITIONS) == set(Phase)
