"""Forms that are built from a schema, and what becomes of the text that is typed in any form."""

import re
from contextlib import suppress

from playwright.async_api import Error, expect

from tests.api.console.desk import REQUEST, Desk, mailing, ordering
from tests.api.console.test_inbox import PHONE, button
from tests.api.console.test_working_through import only_navigations


async def reshape(page, name):
    async with page.expect_navigation():
        await button(page, name).click()


async def sign_in_again(page, key_for):
    await page.get_by_label("Key").fill(await key_for("ann", "admin"))
    await page.get_by_label("Key").press("Enter")


async def test_a_nested_input_is_entered_without_json(latchwork, page_for):
    await latchwork.serve(ordering())
    page = await page_for("olga", "run", **PHONE)
    await page.goto("/console/agents/orders")
    await expect(page.get_by_label("City")).to_have_value("Leeds")
    await expect(page.get_by_label("Due")).to_have_attribute("type", "date")
    await page.get_by_label("Amount").fill("$100")
    await button(page, "Start").click()

    await expect(page.get_by_label("Amount")).to_be_focused()
    for field, fault in {
        page.get_by_label("Amount"): "Enter only a number, such as 100,",
        page.get_by_label("Street"): "Fill this in",
        page.get_by_role("group", name="Lines"): "Add at least 1",
    }.items():
        await expect(field).to_have_accessible_description(re.compile(fault))
    await page.get_by_label("Amount").fill("100.10")
    await page.get_by_label("Due").fill("2027-03-31")
    await page.get_by_label("Speed").select_option("express")
    await page.get_by_label("Pick up").fill("2027-03-30T09:30")
    await page.get_by_label("Street").fill("1 Mill Lane")
    for item in ("Kettle", "Toaster"):
        await reshape(page, "Add to lines")
        await expect(page.get_by_label("Item").last).to_be_focused()
        await page.keyboard.type(item)
    await reshape(page, "Remove Lines 1")
    await reshape(page, "Add bill to")
    await expect(page.get_by_label("Street").last).to_be_focused()
    await page.keyboard.type("2 High Street")
    await page.get_by_label("Quantity").fill("2")
    assert [run async for run in latchwork.client.runs()] == []
    await page.get_by_label("Quantity").press("Enter")

    await page.wait_for_url(re.compile("/runs/"))
    run = await latchwork.client.wait(page.url.rpartition("/")[2])
    assert run.status == "succeeded"
    assert run.input == {
        "amount": "100.10",
        "due": "2027-03-31",
        "speed": "express",
        "pick_up": "2027-03-30T09:30:00Z",
        "ship_to": {"street": "1 Mill Lane"},
        "bill_to": {"street": "2 High Street"},
        "lines": [{"item": "Toaster", "quantity": 2}],
    }
    await page.goto("/console/agents/orders")  # The draft went when the form was accepted.
    await expect(page.get_by_label("Amount")).to_have_value("")


async def test_a_bad_date_starts_no_run(latchwork, http_for):
    await latchwork.serve(ordering())
    form = {"amount": "1", "ship_to.street": "x", "lines": "1", "lines.1.item": "x"}
    form = {f"field.{key}": text for key, text in (form | {"due": "2027-02-30"}).items()}
    refused = await (await http_for("olga", "run")).post("/agents/orders/start", data=form)
    assert (refused.status_code, "Due: Enter a date" in refused.text) == (422, True)
    assert [run async for run in latchwork.client.runs()] == []


async def test_an_edit_outlasts_its_session_and_shows_as_a_diff(latchwork, page_for, key_for):
    sent = []
    run = await latchwork.run(mailing(sent, "Dear Acme,\nWe will pay by Friday."), "Write.")
    page = await page_for("ann", "approve", **PHONE)
    await page.goto("/console/")
    await page.get_by_role("link", name="Edit…").click()
    await page.get_by_label("Body").fill("Dear Acme,\nWe will pay by Monday.")
    await reshape(page, "Remove Copies 1")
    await page.get_by_label("City").fill("York")
    await latchwork.revoke("ann")
    await expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    await button(page, "Approve as edited").click()
    await sign_in_again(page, key_for)

    await page.wait_for_url(re.compile("/edit"))  # The server draws the rows again.
    await expect(page.get_by_label("City")).to_have_value("York")
    assert [each.status for each in await run.approvals(None)] == ["pending"]
    await button(page, "Approve as edited").click()

    await expect(page.locator(".diff del")).to_have_text(["Friday.", "Leeds", '"legal"'])
    await expect(page.locator(".diff ins")).to_have_text(["Monday.", "York"])
    await expect(page.get_by_label("Not sent")).to_have_count(0)
    await run.wait()
    assert sent == [("Dear Acme,\nWe will pay by Monday.", "York", ["sales"])]


async def test_a_message_outlasts_its_session_but_not_signing_out(latchwork, page_for, key_for):
    run = await latchwork.run(Desk().asking(), REQUEST)
    page = await page_for("ann", "admin")
    await page.goto(f"/console/runs/{run.id}")
    answer = page.get_by_role("textbox", name="Answer")
    await answer.fill("It is 8871.")
    await latchwork.revoke("ann")
    with suppress(Error):  # A live update may find the session gone, and leave the page first.
        await page.reload()
    await sign_in_again(page, key_for)
    await expect(answer).to_have_value("It is 8871.")

    await run.send("8872")  # A live update takes the form away.
    await expect(page.get_by_label("Not sent")).to_contain_text("Answer: It is 8871.")
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Key")).to_be_visible()
    assert "8871" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_an_edit_is_still_shown_when_someone_else_decides_first(latchwork, page_for):
    run = await latchwork.run(Desk().refunding(), REQUEST)
    path = f"/console/approvals/{(await run.approvals())[0].id}?open=edit"
    live, behind = await page_for("ann", "approve"), await page_for("bob", "approve")
    await behind.route(re.compile("/approvals/"), only_navigations)
    for page in (live, behind):
        await page.goto(path)
        await page.get_by_label("Memo").fill("Agreed on the phone")

    await run.reject("No.")
    await button(behind, "Approve as edited").click()

    await expect(live.get_by_label("Not sent")).to_contain_text("Memo: Agreed on the phone")
    await expect(behind.get_by_text("Agreed on the phone")).to_have_count(1)
    await expect(behind.get_by_text("was not recorded")).to_be_visible()
