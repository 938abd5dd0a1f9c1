"""Working through a long inbox: finding approvals, deciding several, and following their calls."""

import asyncio
import re
from datetime import timedelta

from playwright.async_api import expect

from latchwork.api.console import inbox
from tests.api.console.desk import REQUEST, SENTENCE, Desk
from tests.api.console.test_inbox import PHONE, button
from tests.api.streams.wire import key_of
from tests.api.test_disclosure import console_of
from tests.support.plans import plan
from tests.support.shop import Shop, break_down, refund


async def asking_for(latchwork, shop, *orders, **options):
    """Start a run for each order, and return the ids of their approvals."""
    runs = [await latchwork.run(shop.agent, plan(refund(420, it)), **options) for it in orders]
    return [(await run.approvals())[0].id for run in runs]


def card(page, order):
    return page.get_by_role("article", name=f"(order {order})")


async def test_search_filters_and_sorting_hold_across_pages(latchwork, http_for, monkeypatch):
    monkeypatch.setattr(inbox, "ITEMS_PER_PAGE", 2)
    shop, desk = Shop(), Desk(expires=timedelta(minutes=30))
    billing = desk.refunding(memo="Überweisung 100%")
    await latchwork.serve(shop.agent, billing)
    a, b = await asking_for(latchwork, shop, "K-11", "K-12", user="Maria.Lopez")
    [c] = await asking_for(latchwork, shop, "K-13", user="tom")
    [urgent] = [it.id for it in await (await latchwork.run(billing, REQUEST)).approvals()]
    ann = await http_for("ann", "approve")

    async def found(path):
        text = (await ann.get(path)).text
        more = re.search('href="/console([^"]+)">More<', text)
        rest = await found(more[1].replace("&amp;", "&")) if more else []
        return re.findall(r'data-item="approval:(\w+)', text) + rest

    for query, expected in {
        "": [a, b, c, urgent],
        "sort=newest": [urgent, c, b, a],
        "sort=expiring": [urgent, a, b, c],
        "q=k-12": [b],
        "q=k-11, K-13,": [a, c],
        "q=ada lopez": [a, b],  # One word is in the facts, and the other is the user.
        "q=Überweisung": [urgent],
        "q=%25": [urgent],
        "q=k_1": [],
        "agent=refunds&sort=newest": [c, b, a],
        "tool=refund": [urgent],
        "user=LOPEZ&q=k-11, k-13": [a],
        "expires=hour": [urgent],
    }.items():
        assert await found(f"/?{query}") == expected, query
    text = (await ann.get("/?user=lopez")).text
    assert re.findall(r"<b>(\d+)</b>", text) == ["2", "2"]
    assert ">refunds (2)<" in text
    assert "Nothing matches" in (await ann.get("/?q=nowhere")).text


async def test_only_what_one_can_decide_is_in_ones_inbox(latchwork, http_for):
    owner = await latchwork.client_for("owner", "run")
    await latchwork.run(Desk().refunding(), REQUEST, client=owner, user="carol")
    viewers = {"carol": await http_for("carol", "approve"), "ann": await http_for("ann", "approve")}
    viewers["owner"] = await http_for()
    await viewers["owner"].post("/sign-in", data={"key": key_of(owner)})

    for name, http in viewers.items():
        assert (SENTENCE in (await http.get("/")).text) == (name == "ann"), name
        assert (await http.get("/waiting")).json() == (name == "ann"), name


async def test_several_are_decided_at_once_and_each_outcome_is_reported(latchwork, page_for):
    shop = Shop()
    *_, lost, _ = await asking_for(latchwork, shop, "K-1", "K-2", "K-3", "K-4")
    page = await page_for("ann", "approve", **PHONE)
    await page.goto("/console/")
    for search in ("k-1, k-2", "k-3"):  # The selection outlasts a search.
        await page.get_by_role("searchbox").fill(search)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        await button(page, "Select all on this page").click()
    await expect(page.locator("output")).to_have_text("3 selected, 2 not on this page")
    await page.route(re.compile("/selection"), only_navigations)
    await button(page, "Review the selection").click()
    for order in ("K-1", "K-2", "K-3"):
        await expect(card(page, order).get_by_text(f'"{order}"', exact=True)).to_be_visible()

    shop.closed.add("K-2")
    await latchwork.client.reject(lost, reason="Paid by hand.")
    await button(page, "Approve these 3").click()
    await expect(page.get_by_role("alert").first).to_contain_text("recorded for 2 of 3")
    await page.unroute_all()

    await expect(card(page, "K-1")).to_contain_text("The call ran.")
    await expect(card(page, "K-1")).to_contain_text("Receipt 1")
    await expect(card(page, "K-2")).to_contain_text("Order K-2 is not refundable")
    await expect(card(page, "K-3")).to_contain_text("Your decision was not recorded")
    assert shop.paid == [("K-1", 420)]
    await page.get_by_role("link", name="Back to the inbox").click()
    await expect(page.get_by_role("searchbox")).to_have_value("k-3")
    await expect(button(page, "Review the selection")).to_be_hidden()


async def only_navigations(route):
    """Keep a page as it was loaded, by failing its live updates."""
    await (route.continue_() if route.request.is_navigation_request() else route.abort())


async def test_several_are_rejected_with_one_reason_and_no_others(latchwork, http_for):
    ids = await asking_for(latchwork, Shop(), "A", "B", "C")
    ann, path = await http_for("ann", "approve"), "/selection/reject"
    form = {"open": " ".join(ids[:2]), "reason": " "}
    assert (await ann.post(path, params={"id": ids}, data=form)).status_code == 422
    form["reason"] = "A duplicate."
    shown = await ann.post(path, params={"id": ids}, data=form, follow_redirects=True)

    assert "3 selected: 1 to decide, 2 rejected." in shown.text
    assert [it.reason for it in await latchwork.client.approvals(status=None)] == [
        *["A duplicate."] * 2,
        None,
    ]
    stranger = await (await http_for("olga", "run")).get("/selection", params={"id": ids})
    assert ("There is no approval" in stranger.text, "Ada" in stranger.text) == (True, False)


async def test_the_keyboard_decides_one_after_another_and_keeps_the_place(latchwork, page_for):
    shop = Shop()
    await asking_for(latchwork, shop, "K-1", "K-2", "other", "K-3", "K-4")
    page = await page_for("ann", "approve")
    await page.goto("/console/")

    async def go(*keys):
        async with page.expect_navigation():
            for key in keys:
                await page.keyboard.press(key)

    await go("/", "k", "-", "Enter")
    for key in "jjjka":
        await page.keyboard.press(key)
    await expect(card(page, "K-2").get_by_role("button", name="Approve")).to_be_focused()
    assert len(await latchwork.client.approvals()) == 5
    await go("Enter")
    await expect(page.get_by_role("status")).to_contain_text("The call ran.")
    await go("n")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("K-3")
    await go("r", "n", "o", "Tab", "Enter")
    await expect(page.get_by_role("status")).to_contain_text("Reason: no")
    await go("u")

    await expect(page.get_by_role("article")).to_have_count(2)
    await expect(card(page, "K-4")).to_be_focused()
    await go("x", "s")
    await expect(button(page, "Approve this one")).to_be_visible()
    assert shop.paid == [("K-2", 420)]


async def test_the_inbox_changes_live_and_no_button_moves(latchwork, page_for):
    shop = Shop()
    await latchwork.serve(shop.agent)
    page = await page_for("ann", "approve")
    await page.goto("/console/?sort=newest")
    await expect(page.get_by_text("Nothing waits on you")).to_be_visible()
    await asking_for(latchwork, shop, "A")
    await expect(card(page, "A")).to_be_visible()
    [b] = await asking_for(latchwork, shop, "B")
    await page.reload()
    await card(page, "A").get_by_text("Reject…").click()
    await page.keyboard.press("Tab")
    await page.keyboard.type("Half a thou")
    before = await card(page, "A").bounding_box()

    await latchwork.client.reject(b)
    await asking_for(latchwork, shop, "C", "D")

    await expect(card(page, "D")).to_be_visible()
    await expect(card(page, "B").get_by_role("button", name="Approve")).to_be_disabled()
    await expect(page.get_by_role("link", name="Approvals 3")).to_be_visible()
    await expect(page.locator("#waiting")).to_have_text("3")
    await expect(page.locator(":focus")).to_have_value("Half a thou")
    assert await card(page, "A").bounding_box() == before


async def test_the_page_follows_an_approved_call_to_its_outcome(latchwork, page_for):
    shop, released = Shop(), asyncio.Event()
    runs, doubted, changed = await asking_for(latchwork, shop, "A", "B", "C")
    page = await page_for("ann", "approve")
    status = page.get_by_role("status")

    async def approve(id):
        await page.goto(f"/console/approvals/{id}")
        await button(page, "Approve").click()

    shop.before_paying = released.wait
    await approve(runs)
    await expect(status).to_contain_text("has started, and has no result yet")
    released.set()
    await expect(status).to_contain_text(re.compile("The call ran.*Receipt 1", re.DOTALL))

    shop.before_paying = break_down
    await approve(doubted)
    await expect(status).to_contain_text("It is not known whether the call took effect")

    released.clear()
    shop.before_checking, shop.customer = released.wait, "Bea Example"
    await approve(changed)
    await expect(status).to_contain_text("has not started yet")
    released.set()
    await status.get_by_role("link", name="See the new request").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Bea Example")


async def test_only_the_installations_admin_works_across_tenants(latchwork, http_for):
    shop, root, boss = Shop(), await http_for("root", "admin"), await http_for()
    [home] = await asking_for(latchwork, shop, "A")
    assert "tenant" not in (await root.get("/")).text.lower()
    client = await latchwork.client_for("boss", "admin", tenant="acme")
    await boss.post("/sign-in", data={"key": key_of(client)})
    first, second = await asking_for(latchwork, shop, "B", "C", client=client)

    async def listed(http, path):
        return re.findall(r'data-item="approval:(\w+)', (await http.get(path)).text)

    assert await listed(root, "/") == [home, first, second]
    assert await listed(root, "/?tenant=acme") == await listed(boss, "/") == [first, second]
    assert await listed(boss, "/?tenant=default") == []
    assert ">acme (2)<" in (await root.get("/")).text
    last = (await root.get(f"/approvals/{second}")).text
    assert all(shown in last for shown in ("tenant acme", f'{home}" data-key="n"', '/waiting">3<'))

    both = {"params": {"id": [home, first]}, "data": {"open": f"{home} {first}", "reason": "No."}}
    assert "recorded for 1 of 2" in (await boss.post("/selection/reject", **both)).text
    assert "You rejected this" in (await boss.get(f"/approvals/{first}")).text
    for path in ("/", f"/approvals/{first}", f"/selection?id={second}"):
        assert "tenant" not in (await boss.get(path)).text.lower(), path
    both = {"params": {"id": [home, second]}, "data": {"open": f"{home} {second}"}}
    assert (await root.post("/selection/approve", **both)).status_code == 303
    assert await listed(root, "/") == []


async def test_nobody_is_asked_to_review_a_run_that_acted_for_them(latchwork):
    carol = await latchwork.client_for("carol", "run", "approve", tenant="acme")
    await latchwork.run(Desk().reviewed(), REQUEST, client=carol, user="carol")
    async with console_of(latchwork, carol) as http:
        assert (await http.get("/waiting")).json() == 0
