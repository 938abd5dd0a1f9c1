"""A toolset with one tool of each kind, whose effects a test can see."""

from decimal import Decimal
from types import SimpleNamespace

from latchwork import Refused, Toolset, tool


@tool.irreversible(requires="treasury")
def close_account() -> str:
    """Close the account."""
    return "Closed."


class Bank:
    def __init__(self, **options):
        self.paid, self.notes = paid, notes = [], []

        @tool.read
        def invoice(id: str) -> dict:
            """Look up an invoice."""
            return {"id": id, "due": 420}

        @tool.read(untrusted=True)
        def mail() -> str:
            """Read the mail."""
            return "123"

        @tool.write
        def note(text: str) -> str:
            """Keep a note."""
            notes.append(text)
            return "Noted."

        @note.undo
        def unnote(text):
            notes.remove(text)

        @tool.irreversible(summary="Pay {amount}", auto_approve=lambda amount: amount <= 100)
        def pay(amount: Decimal) -> str:
            """Pay an amount."""
            paid.append(amount)
            if amount == 13:
                raise ConnectionError
            return f"Paid {amount}."

        @pay.precondition
        def is_positive(amount):
            if amount <= 0:
                raise Refused("The amount must be positive.")

        @tool.irreversible(key="{id}", after=[invoice], auto_approve=lambda: True)
        def settle(id: str) -> str:
            """Settle an invoice."""
            paid.append(id)
            return f"Settled {id}."

        tools = [invoice, mail, note, pay, settle, close_account]
        self.toolset = Toolset("bank", tools, **options)


def run_of(call):
    """Return a call's run in the form that the fixtures for replays take."""
    return SimpleNamespace(id=call.run)
