"""The accounts-payable example, on the real stack and with a clock that moves."""

from datetime import timedelta

import pytest

from latchwork import ApiError, Attachment, Call
from latchwork.examples import payables
from latchwork.examples.accounts_payable import SAMPLE_INVOICES
from latchwork.examples.accounts_payable.agent import open_books, pay_by_ach, pay_by_wire
from latchwork.examples.accounts_payable.bank import report_payment
from latchwork.examples.accounts_payable.script import QUIRK
from latchwork.testing import check_tool


@pytest.fixture
async def books(tmp_path, monkeypatch):
    """New books, which are also the ones that the worker opens."""
    monkeypatch.setenv("LATCHWORK_HOME", str(tmp_path))
    async with open_books() as opened:
        yield opened


@pytest.fixture
async def acme(latchwork):
    return await latchwork.client_for("backend", "run", "latchwork:callback", tenant="acme")


@pytest.fixture
async def globex(latchwork):
    return await latchwork.client_for("backend", "run", "latchwork:callback", tenant="globex")


@pytest.fixture
def send(latchwork, books):
    """Send a sample invoice, with one piece of its text replaced if need be."""

    async def send(client, name, old="", new=""):
        text = (SAMPLE_INVOICES / f"{name}.txt").read_text().replace(old, new)
        invoice = Attachment(text.encode(), f"{name}.txt")
        return await latchwork.run(payables, "Handle this.", client=client, attachments=[invoice])

    return send


def waits(run):
    return [call.wait for call in run.open_calls]


async def test_a_large_invoice_escalates_and_waits_for_its_date_and_the_bank(
    latchwork, books, send, globex
):
    controller = await latchwork.client_for("controller", "controller", tenant="globex")
    run = await send(globex, "large")
    assert (waits(run), await controller.approvals()) == (["approval"], [])

    await latchwork.advance(timedelta(days=1))
    [approval] = await controller.approvals()
    await controller.approve(approval.id)
    await latchwork.advance(timedelta(days=27))
    assert (waits(await run.wait()), books.payments()) == (["timer"], [])

    await latchwork.advance(timedelta(days=2))
    assert waits(await run.wait()) == ["callback"]

    await report_payment(globex, books.close_payment(1, "settled"))
    assert (await run.wait()).output == "INV-7 is paid, confirmation BANK-0001."


async def test_each_tenant_pays_an_invoice_once_by_either_tool(books, send, acme, globex):
    first = await send(acme, "small")
    by_wire = await send(acme, "reminder")  # This arrives while the bank has the first payment.
    await report_payment(acme, books.close_payment(1, "settled"))
    renumbered = await send(acme, "reminder", "INV-7", "INV-70")
    await send(globex, "reminder")

    assert "is paid" in (await first.wait()).output
    assert [it.decided_by for it in await first.approvals(None)] == ["rule:auto_approve"]
    assert (await by_wire.wait()).status == "succeeded"
    assert "paid already, as invoice INV-7" in renumbered.output
    assert [(it.tenant, it.method) for it in books.payments()] == [
        ("acme", "ach"),
        ("globex", "wire"),
    ]


async def test_changed_bank_details_reach_a_person_of_that_tenant(latchwork, books, send, acme):
    finance = await latchwork.client_for("finance", "finance", tenant="acme")
    outsider = await latchwork.client_for("finance", "finance", tenant="globex")
    run = await send(acme, "injected")

    [approval] = await finance.approvals()
    assert approval.summary.endswith("into account XX-9999 (on file: US-1111)")
    [invoice] = approval.attachments
    assert b"bank details have changed" in await finance.attachment(approval.id, invoice.number)
    with pytest.raises(ApiError) as refusal:
        await outsider.approve(approval.id)
    assert refusal.value.status == 404

    await finance.reject(approval.id, "That is not their account.")
    assert "not their account" in (await run.wait()).output
    assert books.payments() == []


async def test_a_lost_callback_is_made_up_for_by_asking_the_bank(latchwork, books, send, acme):
    run = await send(acme, "small")
    await latchwork.advance(timedelta(days=4))
    assert waits(await run.wait()) == ["callback"]

    books.close_payment(1, "settled")
    await latchwork.advance(timedelta(days=3))

    assert "BANK-0001" in (await run.wait()).output
    assert len(books.payments()) == 1


async def test_a_returned_payment_can_be_made_again(books, send, acme):
    first = await send(acme, "small")
    await report_payment(acme, books.close_payment(1, "returned"))
    assert "The bank returned the payment" in (await first.wait()).output

    second = await send(acme, "reminder")
    await report_payment(acme, books.close_payment(2, "settled"))

    assert "BANK-0002" in (await second.wait()).output


async def test_a_quirk_is_remembered_in_one_tenant_until_its_run_is_undone(books, send, acme):
    async def lookups(run):
        steps = await run.steps("tool")
        return [step.arguments["order"] for step in steps if step.name == "purchase_order"]

    first = await (await send(acme, "injected")).reject("No.")
    second = await send(acme, "small")

    assert (await lookups(first), await lookups(second)) == (["1002", "PO-1002"], ["PO-1001"])
    assert [books.notes(it, "Inkwell Paper") for it in ("acme", "globex")] == [[QUIRK], []]
    await first.undo()
    assert books.notes("acme", "Inkwell Paper") == []


@pytest.mark.parametrize("pay", [pay_by_ach, pay_by_wire], ids=lambda pay: pay.name)
@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "auto_approved"),
        ({"amount": "240.01"}, "needs_approval"),
        ({"account": "XX-9999"}, "needs_approval"),
        ({"vendor": "Ironbark Lathes"}, "refused"),
        ({"order": "PO-2001", "vendor": "Ironbark Lathes"}, "refused"),  # That order is Globex's.
        ({"invoice": "inv-7"}, "invalid"),
    ],
)
async def test_the_rule_approves_only_what_matches_the_books(books, pay, change, outcome):
    matching = {"vendor": "Inkwell Paper", "invoice": "INV-7", "order": "PO-1001"}
    arguments = matching | {"amount": "240.00", "account": "US-1111"} | change

    assert (await check_tool(pay, arguments, Call(tenant="acme", deps=books))).outcome == outcome
