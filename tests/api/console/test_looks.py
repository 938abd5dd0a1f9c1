"""Every page fits a phone. To look at them, set SCREENSHOTS to a folder."""

import os
from pathlib import Path

from tests.api.console.desk import REQUEST, Desk, mailing, ordering
from tests.provider import Say, Use

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
UNFOLD = "document.querySelectorAll('details').forEach(each => each.open = true)"


async def busy_desk(latchwork, provider):
    """Returns each page's name and path."""
    desk, invoice = Desk(), {"invoice": "8871"}
    checks = [Use("find_invoice", invoice), Use("policy_lookup", {"query": "duplicate charge"})]
    provider.queue(
        Say("I will check the invoice and the policy first.", checks),
        Say("It was charged twice.", [Use("refund", invoice | {"amount": 4200})]),
        Say("The second charge was $420.", [Use("refund", invoice | {"amount": 420})]),
    )
    model = provider.alias(model="large", price={"input": 5, "output": 25})
    requests = {
        desk.agent("refunds", model=model): REQUEST,
        desk.doubting(): "Pay Globex for March.",
        desk.asking(): "I think that I was overcharged.",
        desk.halting(): "Audit last week's invoices.",
        desk.reviewed(): "Sort the overdue invoices.",
        Desk().pipeline(): {"text": REQUEST},
        desk.structured(): {"title": "W" * 300, "weeks": 2},
    }
    await latchwork.serve(*requests)
    runs = [await latchwork.start(agent, text, user="acme") for agent, text in requests.items()]
    billing, *_ = [await run.wait() for run in runs]
    desk.refunded_before = 60
    await billing.approve()
    stale, pending = await billing.approvals(None)
    step = (await billing.steps("model"))[0].number
    return {
        "inbox": "",
        "approval": f"approvals/{pending.id}",
        "approval-stale": f"approvals/{stale.id}",
        **{f"run-{run.agent}": f"runs/{run.id}" for run in runs},
        "request": f"runs/{billing.id}/steps/{step}/request",
        "agent": "agents/reports",
        "missing": "runs/none",
        **{name: name for name in ("runs", "agents", "trends")},
    }


async def test_every_page_fits(latchwork, provider, page_for):
    latchwork.settings.temporal_ui = "http://temporal.test"
    paths = await busy_desk(latchwork, provider)
    page = await page_for("dev", "admin", viewport={"width": 375, "height": 700})
    for name, path in (*paths.items(), ("sign-in", "")):
        if name == "sign-in":
            await page.context.clear_cookies()
        answer = await page.goto(f"/console/{path}")
        assert answer.status == (404 if name == "missing" else 200), name
        if folder := os.environ.get("SCREENSHOTS"):
            await photograph(page, Path(folder) / name)
        await page.evaluate(UNFOLD)
        assert await page.evaluate(OVERFLOW) == 0, name


LETTER = (
    "Dear Acme Corp,\n\nWe charged your card twice for invoice 8871, and we are sorry. The second "
    "charge will be back in your account by Friday.\n\nhttps://pay.example.com/" + "r" * 90
)
SMALL_TARGETS = """[...document.querySelectorAll(
    'button:not(.unseen), .button, summary, select, textarea, .tick, nav a, :not(.tick) > input')]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().height < 44)
    .map(each => each.outerHTML.slice(0, 80))"""


async def test_an_approvers_pages_suit_fingers_large_text_and_long_names(latchwork, page_for):
    letters, billing, name = mailing([], LETTER), Desk(quorum=2).refunding(), "auth0|" + "7f" * 60
    await latchwork.serve(letters, billing, ordering())
    runs = [await latchwork.run(each, REQUEST, user=name) for each in (letters, billing, letters)]
    letter, refund, edited = [(await run.approvals())[0] for run in runs]
    edit = {"body": LETTER.replace("Friday", "Monday"), "copies": ["sales"]}
    await latchwork.client.approve(edited.id, arguments=edited.arguments | edit)
    await runs[2].wait()
    page = await page_for("a" * 60, "admin", viewport={"width": 375, "height": 700})
    for stem, path in {
        "inbox-filtered": "?user=auth0",
        "edit": f"approvals/{letter.id}?open=edit",
        "edited": f"approvals/{edited.id}",
        "selection": f"selection?id={letter.id}&id={refund.id}&id={edited.id}",
        "start": "agents/orders",
    }.items():
        await page.goto(f"/console/{path}")
        if stem == "inbox-filtered":
            await page.get_by_role("checkbox", name="Select: Write").check()
        if stem == "start":
            for press in ("Add to lines", "Start"):
                async with page.expect_navigation():
                    await page.get_by_role("button", name=press, exact=True).click()
        if folder := os.environ.get("SCREENSHOTS"):
            await photograph(page, Path(folder) / stem)
        await page.evaluate(UNFOLD)
        assert await page.evaluate(SMALL_TARGETS) == [], stem
        await page.evaluate("document.documentElement.style.fontSize = '200%'")
        if folder:
            await page.locator("#shortcuts").evaluate_all("all => all.map(it => it.remove())")
            await page.screenshot(path=Path(folder) / f"{stem}-large.png", full_page=True)
        assert await page.evaluate(OVERFLOW) == 0, stem


async def photograph(page, stem):
    for width in (1200, 375):
        await page.set_viewport_size({"width": width, "height": 700})
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            path = f"{stem}-{width}-{scheme}.png"
            await page.screenshot(path=path, full_page=True, caret="initial")
