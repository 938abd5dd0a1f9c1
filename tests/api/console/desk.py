"""A billing agent whose runs stop in each of the ways that need a person."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from latchwork import (
    END,
    Agent,
    Budget,
    Pending,
    Pipeline,
    Refused,
    Route,
    Scripted,
    ask_user,
    stage,
    tool,
    use,
)

REQUEST = "Acme Corp was charged twice for invoice 8871. Please refund the second charge."
SENTENCE = "Refund $420 to Acme Corp (invoice 8871)"


class Desk:
    def __init__(self, **refund_options):
        self.refunds, self.labels, self.refunded_before = [], [], 0

        @tool.read
        def find_invoice(invoice: str) -> dict:
            """Look up an invoice and its charges."""
            return {"invoice": invoice, "customer": "Acme Corp", "total": 420, "charges": 2}

        @tool.read
        def policy_lookup(query: str) -> str:
            """Search the billing policies."""
            return "A duplicate charge is refunded in full, to the card that was charged."

        @tool.write
        def add_label(invoice: str, label: str) -> str:
            """Label an invoice for the accounts team."""
            self.labels.append(label)
            return "Labelled."

        @add_label.undo
        def remove_label(label: str):
            self.labels.remove(label)

        summary = "Refund ${amount} to {facts.customer} (invoice {invoice})"

        @tool.irreversible(summary=summary, **refund_options)
        def refund(invoice: str, amount: int, memo: str = "") -> dict:
            """Send money back to the customer's card.

            Args:
                amount: In whole dollars.
            """
            self.refunds.append((amount, memo))
            return {"confirmation": "RF-2291"}

        @refund.precondition
        def refundable(amount: int) -> dict:
            if amount < 0:
                raise Refused("The amount must be positive.")
            if amount > 840:
                raise Refused("That is more than was charged.")
            return {"customer": "Acme Corp", "charged": 840, "refunded": self.refunded_before}

        @tool.irreversible(auto_approve=lambda: True)
        def wire(account: str, amount: int) -> str:
            """Pay a supplier."""
            raise ConnectionError("The bank hung up.")

        self.tools = [find_invoice, policy_lookup, add_label, refund, wire, ask_user]

    def agent(self, name, *moves, **options):
        model = options.pop("model", None) or Scripted(moves)
        return Agent(name, model, "You work at the billing desk.", self.tools, **options)

    def refunding(self, **arguments):
        return self.agent(
            "billing",
            [
                "I will check the invoice and the policy first.",
                use("find_invoice", invoice="8871"),
                use("policy_lookup", query="duplicate charge"),
            ],
            use("add_label", invoice="8871", label="duplicate"),
            use("refund", invoice="8871", amount=420, **arguments),
            "That is dealt with.",
        )

    def asking(self):
        return self.agent("intake", use("ask_user", question="Which invoice is it?"), "Thanks.")

    def halting(self):
        lookups = [use("find_invoice", invoice=str(number)) for number in (8871, 8872)]
        return self.agent("audit", *lookups, "All in order.", budget=Budget(steps=1))

    def doubting(self):
        return self.agent("payouts", use("wire", account="Globex", amount=1200), "Paid.")

    def reviewed(self):
        label = use("add_label", invoice="8871", label="late")
        return self.agent("triage", label, "Labelled as late.", review=True)

    def structured(self):
        return self.agent("reports", "Done.", input=Report)

    def pipeline(self):
        stages = {
            "sort": lambda text: {"is_refund": "refund" in text},
            "settle": stage.call(self.refunding(), given="text", into="reply", otherwise="sort"),
            "thank": lambda: {"reply": "Thank you."},
        }
        edges = {"sort": Route("is_refund", {True: "settle", False: "thank"})}
        return Pipeline(
            "tickets", Ticket, stages=stages, edges=edges | {"settle": END, "thank": END}
        )


class Ticket(BaseModel):
    text: str
    is_refund: bool = False
    reply: str = ""


class Report(BaseModel):
    title: str
    weeks: int
    tone: Literal["plain", "formal"] = "plain"
    teams: list[str] = []


class Speed(StrEnum):
    STANDARD = "standard"
    EXPRESS = "express"


class Address(BaseModel):
    street: str
    city: str = "Leeds"

    @field_validator("city")
    @classmethod
    def _is_served(cls, city):
        if city == "Atlantis":
            raise ValueError("the post does not go there")
        return city


class Line(BaseModel):
    item: str
    quantity: int = Field(1, ge=1)


class Order(BaseModel):
    """An input with a field of each kind."""

    amount: Decimal = Field(gt=0, description="In dollars.")
    due: date
    speed: Speed | None = None
    gift: bool = False
    pick_up: datetime | None = None
    ship_to: Address
    bill_to: Address | None = None
    lines: list[Line] = Field(min_length=1)
    labels: dict[str, int] = {}


def ordering():
    return Agent("orders", Scripted(["Ordered."]), input=Order)


def mailing(sent, body):
    """Return an agent that asks to send a letter, and appends what is sent to `sent`."""

    @tool.irreversible(summary="Write to {to}")
    def send_letter(to: str, body: str, address: Address, copies: list[str]) -> str:
        """Post a letter."""
        sent.append((body, address.city, copies))
        return "Posted."

    letter = {"body": body, "address": {"street": "1 Mill Lane"}, "copies": ["legal", "sales"]}
    moves = [use("send_letter", to="Acme Corp", **letter), "Sent."]
    return Agent("letters", Scripted(moves), tools=[send_letter])


class Receipt(BaseModel):
    reference: str
    fee: Decimal = Field(ge=0)


def paying(name="payables", **options):
    """Return an agent whose payment is due in 20 days, and then waits for the bank's callback."""

    @tool.irreversible(
        summary="Pay {invoice}",
        resource="invoice:{invoice}",
        not_before=lambda: timedelta(days=20),
        **options,
    )
    def pay_invoice(invoice: str) -> Receipt | Pending:
        """Pay an invoice on its due date."""
        return Pending(f"settled:{invoice}", timeout=timedelta(days=3))

    return Agent(name, Scripted([use("pay_invoice", invoice=name), "Paid."]), tools=[pay_invoice])
