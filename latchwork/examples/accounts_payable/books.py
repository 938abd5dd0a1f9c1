"""The systems that the agent acts on, in one SQLite file: purchase orders, the bank and the notes.

Latchwork keeps tenants' runs apart, but this data is the application's. So each query that a tool
makes names the tenant.
"""

import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

RECALLED_NOTES = 10


class PurchaseOrder(BaseModel):
    """An order, with its vendor's account on file and the invoice that paid it, if any."""

    number: str
    vendor: str
    amount: Decimal
    account: str
    due: date
    paid_as: str | None


class Settlement(BaseModel):
    """The bank's word that a payment has arrived."""

    confirmation: str


class Payment(BaseModel):
    """A payment as the bank has it."""

    id: int
    tenant: str
    method: str
    invoice: str
    amount: Decimal
    account: str
    status: Literal["submitted", "settled", "returned"]

    @property
    def settlement(self) -> Settlement:
        """What the bank reports once the money has arrived."""
        return Settlement(confirmation=f"BANK-{self.id:04}")


class Books:
    """The books of all tenants. Each query opens its own connection, so threads can share them.

    Args:
        path: The SQLite file. A new one is filled with the sample orders in `books.sql`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(Path(__file__).with_name("books.sql").read_text("utf-8"))

    def order(self, tenant: str, number: str) -> PurchaseOrder | None:
        """Return a purchase order, or None if the tenant has no such order.

        Args:
            tenant: Whose books to read.
            number: The order's number.
        """
        sql = """select *, (select invoice from payments where tenant = orders.tenant
                            and order_number = number and status <> 'returned') as paid_as
                 from orders where tenant = ? and number = ?"""
        return next((PurchaseOrder(**row) for row in self._query(sql, tenant, number)), None)

    def submit(
        self,
        tenant: str,
        reference: str,
        method: str,
        invoice: str,
        order: str,
        amount: Decimal,
        account: str,
    ) -> Payment:
        """Send a payment to the bank, which settles it later, and return it.

        Args:
            tenant: Who pays.
            reference: An idempotency key. A repeat pays nothing, and returns the first payment.
            method: "ach" or "wire".
            invoice: The invoice's number.
            order: The purchase order's number.
            amount: The amount, in dollars.
            account: The account to pay into.
        """
        sql = """insert into payments
                 (tenant, reference, method, invoice, order_number, amount, account)
                 values (?, ?, ?, ?, ?, ?, ?)
                 on conflict (reference) where status <> 'returned' do update set id = id
                 returning *"""
        [row] = self._query(sql, tenant, reference, method, invoice, order, str(amount), account)
        return Payment(**row)

    def payment(self, tenant: str, reference: str) -> Payment | None:
        """Return the latest payment with a reference, or None if the bank has none.

        Args:
            tenant: Who paid.
            reference: The idempotency key that it was submitted with.
        """
        sql = "select * from payments where tenant = ? and reference = ? order by id desc"
        return next((Payment(**row) for row in self._query(sql, tenant, reference)), None)

    def payments(self) -> list[Payment]:
        """Return the payments of all tenants, oldest first, as the bank sees them."""
        return [Payment(**row) for row in self._query("select * from payments order by id")]

    def close_payment(self, payment: int, status: Literal["settled", "returned"]) -> Payment:
        """Record what became of a payment at the bank, and return the payment.

        Args:
            payment: The payment's id.
            status: Whether the money arrived or came back.
        """
        sql = "update payments set status = ? where id = ? returning *"
        [row] = self._query(sql, status, payment)
        return Payment(**row)

    def notes(self, tenant: str, vendor: str) -> list[str]:
        """Return the latest notes on a vendor, newest first.

        Args:
            tenant: Whose notes to read.
            vendor: The vendor's name.
        """
        sql = "select note from notes where tenant = ? and vendor = ? order by rowid desc limit ?"
        return [row["note"] for row in self._query(sql, tenant, vendor, RECALLED_NOTES)]

    def add_note(self, tenant: str, reference: str, vendor: str, note: str) -> None:
        """Save a note on a vendor.

        Args:
            tenant: Whose note it is.
            reference: An idempotency key. A repeat saves nothing.
            vendor: The vendor's name.
            note: The text.
        """
        sql = "insert or ignore into notes values (?, ?, ?, ?)"
        self._query(sql, tenant, reference, vendor, note)

    def remove_note(self, tenant: str, vendor: str, note: str) -> None:
        """Delete a note on a vendor.

        Args:
            tenant: Whose note it is.
            vendor: The vendor's name.
            note: The text.
        """
        sql = "delete from notes where tenant = ? and vendor = ? and note = ?"
        self._query(sql, tenant, vendor, note)

    def _query(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with closing(sqlite3.connect(self._path)) as db, db:
            db.row_factory = sqlite3.Row
            return db.execute(sql, values).fetchall()
