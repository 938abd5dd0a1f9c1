"""The pages under "Manage": keys, caps, schedules, erasure and tenants."""

import re

from playwright.async_api import expect

from latchwork import Agent
from latchwork.store.auth import keys
from tests.activities.model.test_spending import configure
from tests.api.console.desk import REQUEST, Desk
from tests.api.console.test_inbox import button
from tests.api.test_disclosure import console_of
from tests.provider import Say

PAGES = ("/keys", "/caps", "/schedules", "/erase", "/agents/intake", "/agents/intake/schedules")


async def test_a_key_is_created_rotated_and_revoked(latchwork, page_for):
    pool, page = (await latchwork.backend()).pool, await page_for("root", "admin")
    await page.goto("/console/")
    await page.get_by_role("link", name="Manage").click()
    await expect(page.get_by_role("listitem").filter(has_text="root")).to_contain_text("last used")
    await page.get_by_label("Name").fill("bob")
    await page.get_by_label("Permissions").fill("run, approve")
    await button(page, "Create").click()
    first = await page.locator(".secret").inner_text()
    assert set((await keys.authenticate(pool, first)).permissions) == {"run", "approve"}

    bob = page.get_by_role("listitem").filter(has_text="bob")
    await bob.get_by_text("Rotate…").click()
    await bob.get_by_label("The old key works").select_option(label="No longer")
    await button(page, "Give bob a new key").click()
    await expect(page.locator(".secret")).not_to_have_text(first)
    second = await page.locator(".secret").inner_text()
    await page.wait_for_url(re.compile("/keys$"))
    await page.reload()  # That neither shows the key again nor makes another.
    await expect(page.locator(".secret")).to_have_count(0)
    assert [bool(await keys.authenticate(pool, it)) for it in (first, second)] == [False, True]

    await bob.get_by_text("Revoke…").click()
    await button(page, "Revoke bob").click()
    await expect(bob.locator(".badge")).to_have_text("revoked")
    assert await keys.authenticate(pool, second) is None


async def test_caps_are_shown_and_set(latchwork, provider, http_for, monkeypatch, tmp_path):
    provider.respond = lambda request: Say("Hi.", input_tokens=10, output_tokens=30)
    model = provider.toml("main", price={"input": 0, "output": 10_000}, max_output=64)
    configure(monkeypatch, tmp_path, f"{model}\n[caps]\nagent = 9\nusers = {{ zoe = 2 }}\n")
    agent, root = Agent("desk", "main"), await http_for("root", "admin")
    await latchwork.run(agent, "Hi.", user="zoe")

    def text(page):
        return " ".join(re.sub("<[^>]+>", " ", page.text).split())

    wrong = await root.post("/caps/set", data={"field.daily_cap": "$5"})
    assert (wrong.status_code, "such as 5," in wrong.text) == (422, True)
    await root.post("/caps/set", data={"field.daily_cap": "0.3", "field.monthly_cap": ""})
    shown = text(await root.get("/caps"))
    for line in ("Today $0.30 of $0.30", "Each agent $9.00", "zoe $0.30 of $2.00"):
        assert line in shown
    assert (await latchwork.run(agent, "Hi.")).stop.reason == "spend_cap"

    async with console_of(latchwork, await latchwork.client_for("b", "admin", tenant="a")) as boss:
        for cap, status in (("5", 303), ("4", 303), ("6", 403), ("", 403)):
            answer = await boss.post("/caps/set", data={"field.daily_cap": cap})
            assert (answer.status_code, "tenant" in text(answer).lower()) == (status, False)
        shown = text(await boss.get("/caps"))
        assert ("Today $0.00 of $4.00" in shown, "zoe" in shown) == (True, False)


async def test_a_schedule_is_created_paused_triggered_and_deleted(latchwork, page_for):
    await latchwork.serve(Desk().asking())
    page = await page_for("olga", "run")
    await page.goto("/console/agents/intake")
    await page.get_by_role("link", name="Run it on a schedule…").click()
    await page.get_by_label("Input").fill("Chase the invoices.")
    await page.get_by_label("Times").fill("Mondays")
    await button(page, "Create the schedule").click()
    await expect(page.get_by_role("alert")).to_contain_text("0 9 * * MON")
    await page.get_by_label("Times").fill("0 9 * * MON")
    await button(page, "Create the schedule").click()
    await button(page, "Pause").click()
    await expect(page.locator("main .badge")).to_have_text("paused")
    await button(page, "Run it now").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Chase the invoices.")

    await page.get_by_role("link", name="Manage").click()
    await page.get_by_role("link", name="Chase the invoices.").click()
    await page.get_by_text("Delete…").click()
    await button(page, "Delete the schedule").click()
    await expect(page.get_by_text("No schedules yet.")).to_be_visible()
    assert await latchwork.client.schedules() == []


async def test_only_what_the_preview_showed_is_erased(latchwork, page_for):
    agent = Desk().asking()
    runs = [await latchwork.run(agent, REQUEST, user=user) for user in ("ada", "tom")]
    page = await page_for("root", "admin")
    await page.goto("/console/erase")
    await page.get_by_label("User").fill("ada")
    await button(page, "Preview").click()
    await expect(page.locator(".entries")).to_contain_text("It is waiting")
    runs.append(await latchwork.run(agent, REQUEST, user="ada"))

    await page.get_by_label("Cancel the open runs first").check()
    await button(page, "Erase 1 run").click()
    await expect(page.get_by_role("alert")).to_contain_text("the list has changed")
    await page.get_by_label("Cancel the open runs first").check()
    await button(page, "Erase 2 runs").click()

    await expect(page.get_by_role("status")).to_have_text("Erased 2 runs.")
    erased = [bool((await latchwork.client.get(run.id)).erased_at) for run in runs]
    assert erased == [True, False, True]


async def test_the_installations_admin_works_in_a_chosen_tenant(latchwork, page_for):
    await latchwork.serve(Desk().reviewed())
    page, admin = await page_for("root", "admin"), latchwork.client
    await page.goto("/console/tenants")
    await page.get_by_label("Name").fill("acme")
    await page.get_by_label("Daily cap").fill("50")
    await button(page, "Create").click()
    await page.get_by_role("link", name="Its keys").click()
    await page.get_by_label("Name").fill("maria")
    await page.get_by_label("Permissions").fill("approve")
    await button(page, "Create").click()
    key = await page.locator(".secret").inner_text()
    assert (await keys.authenticate((await latchwork.backend()).pool, key)).id == "acme/maria"

    await page.goto("/console/agents/triage")
    await page.get_by_label("Tenant").select_option("acme")
    await button(page, "Switch").click()
    await expect(page.get_by_text("happens in acme")).to_be_visible()
    await page.get_by_label("Input").fill("Sort them.")
    await button(page, "Start").click()
    await expect(page.locator("#header .badge")).to_have_text(["succeeded", "tenant acme"])
    await page.get_by_role("link", name="Erase…").click()
    await button(page, "Preview").click()
    await button(page, "Erase 1 run").click()
    await expect(page.get_by_role("status")).to_have_text("Erased 1 run.")

    await page.goto("/console/tenants/acme")
    await page.get_by_text("Suspend…").click()
    await button(page, "Suspend acme").click()
    await button(page, "Resume").click()
    await expect(page.locator("main .badge")).to_have_text("active")
    await page.get_by_text("Erase…").click()
    for typed, status in (("acne", "active"), ("acme", "erased")):
        await page.get_by_label("To confirm").fill(typed)
        async with page.expect_navigation():
            await button(page, "Erase acme").click()
        assert [(it.status, it.daily_cap) for it in await admin.tenants()] == [(status, 50)]


async def test_someone_with_one_tenant_never_meets_the_word(latchwork, http_for):
    await latchwork.serve(Desk().asking())
    await latchwork.client.set_caps("default", daily_cap=5)
    root = await http_for("root", "admin")
    for path in (*PAGES, "/runs", "/calls"):
        assert "tenant" not in (await root.get(path)).text.lower(), path

    async with console_of(latchwork, await latchwork.client_for("b", "admin", tenant="a")) as boss:
        for path in PAGES:
            page = await boss.get(path)
            assert (page.status_code, "tenant" in page.text.lower()) == (200, False), path
            assert (await boss.get(path, params={"tenant": "default"})).status_code == 404, path
        for path in ("/tenants", "/tenants/a"):
            assert (await boss.get(path)).status_code == 404


async def test_managing_takes_the_same_permissions_as_over_rest(http_for):
    olga = await http_for("olga", "run", "latchwork:tenants")
    for path in ("/keys", "/caps", "/erase"):
        assert (await olga.get(path)).status_code == 403, path
    form = {"name": "x", "permissions": "run", "user": "ada", "overlap": "0"}
    for path in ("/keys/create", "/keys/rotate?name=olga", "/caps/set", "/erase/preview"):
        assert (await olga.post(path, data=form)).status_code == 403, path
