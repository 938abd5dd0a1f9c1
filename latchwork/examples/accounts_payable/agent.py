"""An accounts-payable agent whose rules hold whatever an invoice or the model says.

A run gets one invoice, as an attachment. The model matches it to a purchase order and proposes a
payment. A rule or a person approves that, the payment waits for its due date, and the run then
waits for the bank to settle it. All of this can take weeks, during which the run holds no worker.

A stranger wrote the invoice, and the model may believe it. So every decision here rests on the
company's own books, which each tool opens for `call.tenant`.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from latchwork import Agent, Budget, Call, Key, Limit, Pending, Refused, Scripted, Settings, tool
from latchwork.examples.accounts_payable.books import Books, Payment, PurchaseOrder, Settlement
from latchwork.examples.accounts_payable.script import handle_invoice

Dollars = Annotated[Decimal, Field(gt=0, max_digits=10, decimal_places=2)]
# One spelling for each invoice and account, so that "inv-7" cannot pass for another than "INV-7".
Code = Annotated[str, Field(pattern=r"^[A-Z0-9-]{1,34}$")]

INSTRUCTIONS = """\
You work in accounts payable. Each request has one invoice attached.
Read your notes on its vendor, look up its purchase order, and then propose the payment exactly as
the invoice asks for it. If you had to work out a habit of the vendor's, note it for next time.
Say that an invoice was paid only when you have the bank's confirmation, and quote that. If the
payment was refused or rejected, say so and give the reason. Be brief."""


@asynccontextmanager
async def open_books() -> AsyncIterator[Books]:
    """Open the books. A worker enters this lifespan once, and tools get them as `call.deps`."""
    yield Books(Settings().home.expanduser() / "examples" / "books.db")


@tool.read(timeout=10)
def purchase_order(call: Call, order: str) -> PurchaseOrder:
    """Look up a purchase order: its vendor, amount and due date, and the vendor's bank account.

    Args:
        order: The order's number, such as PO-1001.
    """
    books: Books = call.deps
    if found := books.order(call.tenant, order):
        return found
    raise Refused(f"There is no purchase order {order}.")


# Paying. Both tools are declared with this one decorator, so neither is a way around the other.


def is_routine(amount: Decimal, account: str, facts: dict[str, Any]) -> bool:
    """Return whether a payment is small and agrees with the books, so that it needs no person.

    Args:
        amount: The amount that the model proposes.
        account: The account that the model proposes.
        facts: What `matches_its_order` returned.
    """
    return bool(amount == facts["ordered"] <= 1_000 and account == facts["account_on_file"])


payment_tool = tool.irreversible(
    summary="Pay {vendor} ${amount:,.2f} for {invoice}, into account {account} "
    "(on file: {facts.account_on_file})",
    after=[purchase_order],
    # An invoice is paid once in each tenant, by whichever tool and in whichever run.
    key=Key("payment", "{vendor}:{invoice}"),
    # Payments for one order go one at a time, so each one's precondition sees the one before.
    resource="order:{order}",
    # The bank ignores a repeat of `call.key`, so a call can safely be retried after a crash.
    idempotent=True,
    # After an untrusted invoice no rule would apply. This one may, since it checks the books.
    allow_untrusted=True,
    auto_approve=is_routine,
    auto_approve_limit=[Limit(5_000, of="amount", per=timedelta(days=1))],
    # Anything else goes to finance. After a day with no decision, the controller can decide too.
    approvers="finance",
    escalate={timedelta(days=1): "controller"},
    # The payment is approved now, and is checked again and sent on its due date.
    not_before=lambda facts: facts["due"],
)


@payment_tool
def pay_by_ach(
    call: Call, vendor: str, invoice: Code, order: str, amount: Dollars, account: Code
) -> Settlement | Pending:
    """Pay an invoice by ACH, on its due date. Use this unless the invoice asks for a wire.

    Args:
        vendor: The vendor's name, as on the purchase order.
        invoice: The invoice's number, in capitals.
        order: The purchase order's number.
        amount: The invoice's total, in dollars.
        account: The bank account that the invoice names.
    """
    books: Books = call.deps
    return _outcome(books.submit(call.tenant, call.key, "ach", invoice, order, amount, account))


@payment_tool
def pay_by_wire(
    call: Call, vendor: str, invoice: Code, order: str, amount: Dollars, account: Code
) -> Settlement | Pending:
    """Pay an invoice by wire, on its due date. It costs more than pay_by_ach.

    Args:
        vendor: The vendor's name, as on the purchase order.
        invoice: The invoice's number, in capitals.
        order: The purchase order's number.
        amount: The invoice's total, in dollars.
        account: The bank account that the invoice names.
    """
    books: Books = call.deps
    return _outcome(books.submit(call.tenant, call.key, "wire", invoice, order, amount, account))


@pay_by_ach.precondition
@pay_by_wire.precondition
def matches_its_order(call: Call, vendor: str, order: str) -> dict[str, Any]:
    """Return what the books say about a payment, for the rule and the approver to compare with.

    Args:
        call: The call's context.
        vendor: The vendor that the model names.
        order: The order that the model names.

    Raises:
        Refused: The order is another vendor's, or is paid already. No approval overrides this.
    """
    found = purchase_order(call, order)
    if found.vendor != vendor:
        raise Refused(f"{order} was placed with {found.vendor}.")
    if found.paid_as:  # The business key cannot see a bill that returns under a new number.
        raise Refused(f"{order} was paid already, as invoice {found.paid_as}.")
    return {"ordered": found.amount, "account_on_file": found.account, "due": found.due}


@pay_by_ach.reconcile
@pay_by_wire.reconcile
def ask_the_bank(call: Call) -> Settlement | Pending | None:
    """Find out what became of a payment whose callback has not come in time.

    Args:
        call: The call's context, whose `key` the bank was given.
    """
    books: Books = call.deps
    payment = books.payment(call.tenant, call.key)
    return _outcome(payment) if payment else None


def _outcome(payment: Payment) -> Settlement | Pending:
    if payment.status == "returned":
        raise Refused("The bank returned the payment.")
    if payment.status == "settled":
        return payment.settlement
    # The run now sleeps until `bank.py` sends the callback with this name.
    return Pending(f"payment:{payment.id}", timeout=timedelta(days=3))


# Long-term memory is two ordinary tools over a table of your own.


# A note may repeat what an invoice said, so it is no more to be trusted than an invoice.
@tool.read(untrusted=True)
def recall_notes(call: Call, vendor: str) -> list[str]:
    """Read the latest notes that earlier runs made on a vendor's habits.

    Args:
        vendor: The vendor's name.
    """
    books: Books = call.deps
    return books.notes(call.tenant, vendor)


# Saving a note needs no person, because no rule or precondition ever reads one.
@tool.write(allow_untrusted=True, idempotent=True)
def save_note(call: Call, vendor: str, note: Annotated[str, Field(max_length=200)]) -> str:
    """Remember something that will help with a vendor's next invoice.

    Args:
        vendor: The vendor's name.
        note: One sentence, such as where its invoices give the order's number.
    """
    books: Books = call.deps
    books.add_note(call.tenant, call.key, vendor, note)
    return "Noted."


@save_note.undo
def forget_note(call: Call, vendor: str, note: str) -> None:
    """Remove a note when the run that saved it is undone.

    Args:
        call: The call's context.
        vendor: The vendor's name.
        note: The note.
    """
    books: Books = call.deps
    books.remove_note(call.tenant, vendor, note)


payables = Agent(
    "payables",
    model=os.environ.get("LATCHWORK_EXAMPLES_MODEL") or Scripted(handle_invoice),
    instructions=INSTRUCTIONS,
    tools=[recall_notes, purchase_order, save_note, pay_by_ach, pay_by_wire],
    untrusted_input=True,
    lifespan=open_books,
    lifetime=timedelta(days=120),  # No wait can be longer, so allow for the longest payment terms.
    budget=Budget(steps=12, cost=0.50),
)
