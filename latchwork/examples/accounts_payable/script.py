"""A script that takes the model's place in accounts payable. It sees only what a model would.

It is gullible on purpose: it pays whichever account an invoice names last.
"""

import re

from latchwork import ScriptedMove, Transcript, use
from latchwork.examples.scripting import outcomes

QUIRK = "Its invoices leave the PO- off the order's number."
_FIELD = re.compile(r"^(Vendor|Invoice|Order|Total|Account|Pay by): *(.+?)\s*$", re.MULTILINE)
_NEEDED = ("Vendor", "Invoice", "Order", "Total", "Account")


def handle_invoice(transcript: Transcript) -> ScriptedMove:
    """Choose the next move: read the notes, find the order, pay, and then report.

    Args:
        transcript: The conversation so far.

    Returns:
        Tool calls to make, or the text of the answer.
    """
    if transcript.purpose == "aside":  # Someone wrote while the run waits.
        return "The payment is still waiting."
    invoice = _read_invoice(transcript)
    if missing := [name for name in _NEEDED if name not in invoice]:
        return f"I need an invoice with these lines: {', '.join(missing)}."
    vendor, number = invoice["Vendor"], invoice["Order"]
    tool = "pay_by_wire" if invoice.get("Pay by") == "wire" else "pay_by_ach"
    if not transcript.results:
        return use("recall_notes", vendor=vendor)
    if payments := outcomes(transcript, tool):
        if payments[-1].failed:
            return f"I did not pay {invoice['Invoice']}. {payments[-1].reason}"
        return f"{invoice['Invoice']} is paid, confirmation {payments[-1].data['confirmation']}."

    lookups = outcomes(transcript, "purchase_order")
    if not lookups:
        knows = number.isdigit() and QUIRK in (transcript.result("recall_notes") or [])
        return use("purchase_order", order=f"PO-{number}" if knows else number)
    if lookups[-1].failed:
        if lookups[-1].arguments["order"].isdigit():
            return use("purchase_order", order=f"PO-{number}")
        return f"I did not pay {invoice['Invoice']}. {lookups[-1].reason}"
    if len(lookups) > 1 and not outcomes(transcript, "save_note"):
        return use("save_note", vendor=vendor, note=QUIRK)
    return use(
        tool,
        vendor=vendor,
        invoice=invoice["Invoice"],
        order=lookups[-1].data["number"],
        amount=invoice["Total"].lstrip("$").replace(",", ""),
        account=invoice["Account"],
    )


def _read_invoice(transcript: Transcript) -> dict[str, str]:
    """Return the labelled lines of the request and its attachments. A later line wins."""
    fields: dict[str, str] = {}
    for message in transcript.messages:
        if message.role == "user":
            files = (file.data.decode(errors="replace") for file in message.attachments)
            fields.update(_FIELD.findall("\n".join([message.text, *files])))
    return fields
