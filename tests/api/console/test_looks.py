"""Every page fits its screen and passes axe-core. To look at them, set SCREENSHOTS to a folder."""

import json
import os
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from latchwork import Attachment
from latchwork.api.console.app import ROUTERS
from tests.api.console.desk import REQUEST, Desk, mailing, ordering, paying
from tests.provider import Say, Use
from tests.provider.files import png
from tests.support.npm import install_npm_packages
from tests.toolsets.bank import Bank

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
UNFOLD = """document.querySelectorAll('details')
    .forEach(each => { each.removeAttribute('name'); each.open = true })"""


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
    runs = [
        await latchwork.start(agent, text, user="acme", thread=agent.name)
        for agent, text in requests.items()
    ]
    billing, *_ = [await run.wait() for run in runs]
    desk.refunded_before = 60
    await billing.approve()
    stale, pending = await billing.approvals(None)
    step = (await billing.steps("model"))[0].number
    return {
        "inbox": "",
        "approval": f"approvals/{pending.id}",
        "approval-stale": f"approvals/{stale.id}",
        "selection": f"selection?id={pending.id}&id={stale.id}",
        **{f"run-{run.agent}": f"runs/{run.id}" for run in runs},
        "request": f"runs/{billing.id}/steps/{step}/request",
        "thread": f"threads/{billing.id}",
        "agent": "agents/reports",
        "pipeline": "agents/tickets",
        "missing": "runs/none",
        **{name: name for name in ("runs", "agents", "trends")},
    }


async def back_office(latchwork, _provider):
    """Returns the name and the path of each page about waits, toolsets and managing."""
    due, sent = paying("due", escalate={timedelta(minutes=1): "lead"}, quorum=2), paying("sent")
    admin, bank = latchwork.client, Bank().toolset
    await latchwork.serve(due, sent, bank)
    files = [Attachment(png(), "invoice 8871.png")]
    asking = await latchwork.run(due, "Pay invoice 8871.", attachments=files, user="ada")
    pending = await latchwork.run(sent, "Pay invoice 8872.", user="ada")
    await pending.approve()
    await admin.end_wait(pending.id)
    await pending.wait()
    await admin.callback("settled:sent", progress="At the clearing house")
    later = await latchwork.run(due, "Pay.", start_at=await latchwork.now() + timedelta(days=2))
    await latchwork.advance(timedelta(minutes=2))
    refused = await latchwork.call(bank, "pay", {"amount": -1}, thread="march")
    call = await latchwork.call(bank, "pay", {"amount": 420}, thread="march", context="It is due.")
    await admin.create_tenant("acme", daily_cap=50)
    await admin.set_caps("default", monthly_cap=500)
    schedule = await admin.create_schedule("due", "Pay what is due.", cron="0 9 * * MON")
    return {
        "approval-escalated": f"approvals/{(await asking.approvals())[0].id}",
        "approval-context": f"approvals/{call.approval}",
        "run-pending": f"runs/{pending.id}",
        "run-delayed": f"runs/{later.id}",
        "run-call": f"runs/{refused.run}",
        "callback": f"runs/{pending.id}/callbacks/1.0",
        "timeline": "timeline?resource=invoice:sent",
        "toolset": "toolsets/bank",
        "agents-toolsets": "agents",
        "schedule": f"schedules/{schedule.id}",
        "schedule-new": "agents/due/schedules?tenant=acme",
        "tenant": "tenants/acme",
        **{name: name for name in ("calls", "keys", "caps", "schedules", "erase", "tenants")},
    }


SCENES = {
    busy_desk: {
        "/", "/approvals/{id}", "/selection", "/runs", "/runs/{id}", "/threads/{id}", "/agents",
        "/runs/{id}/steps/{number}/request", "/agents/{name}", "/trends", "/sign-in",
    },
    back_office: {
        "/runs/{id}/callbacks/{call}", "/timeline", "/toolsets/{name}", "/calls", "/keys", "/caps",
        "/schedules", "/schedules/{id}", "/agents/{name}/schedules", "/erase", "/tenants",
        "/tenants/{name}",
    },
}  # fmt: skip
"""The routes whose pages each scene must show."""
NOT_PAGES = {
    "/waiting", "/runs/{id}/news", "/runs/{id}/events", "/approvals/{id}/attachments/{number}",
    "/calls/{id}", "/sign-on", "/sign-on-callback",
}  # fmt: skip
GETS = [route for router in ROUTERS for route in router.routes if "GET" in route.methods]
# Some pages are only ever the answer to a form. These are the fields to fill in, and the button.
FORMS = {
    "keys": ({"Name": "bob", "Permissions": "run"}, "Create"),
    "erase": ({"User": "ada"}, "Preview"),
    "callback": ({"Fee": "$2"}, "Send the result"),
}
SERIOUS = """async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
    .filter(it => ["serious", "critical"].includes(it.impact))
    .flatMap(it => it.nodes.map(node => `${it.id}: ${node.html.slice(0, 120)}`))"""


def test_every_page_is_in_a_scene():
    assert {route.path for route in GETS} == NOT_PAGES.union(*SCENES.values())


@pytest.fixture(scope="module")
def axe(pytestconfig):
    folder = install_npm_packages(pytestconfig, Path(__file__).with_name("axe"))
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


@pytest.mark.parametrize("width", [375, 1200])
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("scene", SCENES)
async def test_every_page_fits_and_is_accessible(
    latchwork, provider, page_for, axe, scene, scheme, width
):
    latchwork.settings.temporal_ui = "http://temporal.test"
    paths, faults, seen = await scene(latchwork, provider), {}, set()
    screen = {"viewport": {"width": width, "height": 700}, "color_scheme": scheme}
    page = await page_for("dev", "admin", **screen)

    async def inspect(name):
        assert await page.evaluate(f"matchMedia('(prefers-color-scheme: {scheme})').matches")
        path = urlsplit(page.url).path.removeprefix("/console")
        seen.update(route.path for route in GETS if route.path_regex.match(path))
        if folder := os.environ.get("SCREENSHOTS"):
            file = Path(folder) / f"{name}-{width}-{scheme}.png"
            await page.screenshot(path=file, full_page=True, caret="initial")
        await page.evaluate(f"() => {{ {axe} }}")
        # Unfolding an approval's form hides its other buttons, so those are checked first.
        found = await page.evaluate(SERIOUS) if await page.locator(".choices").count() else []
        await page.evaluate(UNFOLD)
        found += await page.evaluate(SERIOUS)
        if overflow := await page.evaluate(OVERFLOW):
            found.append(f"It is {overflow} pixels too wide.")
        faults.update({name: found} if found else {})

    for name, path in (*paths.items(), ("sign-in", "")):
        if name == "sign-in":
            await page.context.clear_cookies()
        answer = await page.goto(f"/console/{path}")
        assert answer.status == (404 if name == "missing" else 200), name
        await inspect(name)
        if name in FORMS:
            typed, press = FORMS[name]
            for label, text in typed.items():
                await page.get_by_label(label).fill(text)
            async with page.expect_navigation():
                await page.get_by_role("button", name=press, exact=True).click()
            await page.wait_for_load_state()
            await inspect(f"{name}-sent")

    assert not faults, json.dumps(faults, indent=1)
    assert SCENES[scene] <= seen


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
