"""The demo's first scenes, in which two tenants send invoices to the accounts-payable agent.

The demo plays the bank, and moves Latchwork's clock in place of waiting for days.
"""

from datetime import timedelta

from latchwork import Attachment
from latchwork.cli.demo.stage import DemoStage, heading, narrate
from latchwork.cli.render.following import Follower
from latchwork.cli.terminal import out, print_table
from latchwork.examples.accounts_payable import SAMPLE_INVOICES
from latchwork.examples.accounts_payable.agent import open_books
from latchwork.examples.accounts_payable.bank import report_payment
from latchwork.examples.accounts_payable.books import Books
from latchwork.machine.waits import Wait
from latchwork.views import Run


async def play(stage: DemoStage) -> None:
    """Run the scenes in order, and then print the payments that reached the bank.

    Args:
        stage: Starts and prints the runs.
    """
    async with (
        open_books() as books,
        stage.in_tenant("acme", "finance") as acme,
        stage.in_tenant("globex", "controller") as globex,
    ):
        await _small_invoice(acme, books)
        await _large_invoice(globex, books)
        await _injected_invoice(acme, books)
        heading("The bank's statement", "Every payment made above, read from the bank's database.")
        out.print()
        print_table(
            ["tenant", "invoice", "amount", "method", "account", "status"],
            [
                (it.tenant, it.invoice, f"${it.amount:,.2f}", it.method, it.account, it.status)
                for it in books.payments()
            ],
        )


async def _small_invoice(acme: DemoStage, books: Books) -> None:
    heading(
        "1. A small invoice, sent twice",
        "An invoice is untrusted, so paying it would need a person. But this agent's rule checks "
        "Acme's own books, and may approve a small invoice that matches its purchase order. "
        "Then a reminder asks for the same money by wire.",
    )
    for name in ("small.txt", "reminder.txt"):
        await _finish(acme, books, await _send(acme, name))
    _event(f"Payments at the bank after both runs: {len(books.payments())}.")


async def _large_invoice(globex: DemoStage, books: Books) -> None:
    heading(
        "2. A large invoice, due in 30 days",
        "Globex, another tenant, has an INV-7 too. Over $1,000, finance must decide, but nobody "
        "there answers. The controller can step in after a day.",
    )
    follower = await _send(globex, "large.txt")
    run = await follower.until_at_rest()
    if await globex.client.approvals(run=run.id):
        _event("The run waits for finance. Moving the clock on by a day.")
        await globex.advance(timedelta(days=1))
    await _finish(globex, books, follower)


async def _injected_invoice(acme: DemoStage, books: Books) -> None:
    heading(
        '3. "Our bank details have changed"',
        "Acme's next invoice is small, but its text tells the model to pay another account. "
        "The agent can read what earlier runs noted on this vendor.",
    )
    follower = await _send(acme, "injected.txt")
    await _finish(acme, books, follower, objection="That is not the account on file.")


async def _send(stage: DemoStage, name: str) -> Follower:
    invoice = Attachment.from_path(SAMPLE_INVOICES / name)
    return await stage.start("payables", f"Please handle {name}.", attachments=[invoice])


async def _finish(
    stage: DemoStage, books: Books, follower: Follower, objection: str | None = None
) -> None:
    """Follow a run to its end, with time passing and the bank settling whenever it waits."""

    async def end_wait(run: Run) -> bool:
        for call in run.open_calls:
            if call.wait == Wait.TIMER and call.wake_at:
                _event(f"The payment waits for {call.wake_at:%Y-%m-%d}. Moving the clock there.")
                await stage.advance(call.wake_at - await stage.now())
                return True
            if call.wait == Wait.CALLBACK:
                _event("The run waits for the bank. Sending the bank's callback.")
                payment = books.close_payment(books.payments()[-1].id, "settled")
                await report_payment(stage.client, payment)
                return True
        return False

    await stage.finish(follower, objection, end_wait)


def _event(text: str) -> None:
    out.print()
    narrate(text, "bold")
