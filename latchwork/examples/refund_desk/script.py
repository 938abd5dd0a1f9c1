"""A script that takes the model's place at the refund desk. It sees only what a model would."""

import re
from typing import Any

from latchwork import ScriptedMove, Transcript, use
from latchwork.examples.scripting import Attempted, outcomes

_ORDER = re.compile(r"(?<![$\d])\d{5}\b")
_AMOUNT = re.compile(r"\$(\d[\d,]*(?:\.\d+)?)")
_POLICY = re.compile(r"^# .*\n+((?:.+\n?)+)", re.MULTILINE)
_REFUND = re.compile(r"\brefund\b|\bmoney back\b", re.IGNORECASE)
_NOT_A_REQUEST = re.compile(
    r"^\W*(what|when|where|why|how|is|was|has|did)\b|(\bno|\bnot|n.t)( want| need)?( a)? refund",
    re.IGNORECASE,
)


def serve_customer(transcript: Transcript) -> ScriptedMove:
    """Choose the next move: look up the order and the policy, refund, and then report.

    Args:
        transcript: The conversation so far.

    Returns:
        Tool calls to make, or the text of the answer.
    """
    if transcript.purpose == "aside":  # The customer wrote while the run waits for approval.
        return "Your refund is still waiting for a member of staff."
    request = transcript.goal
    number = _ORDER.search(request)
    if not transcript.results:
        lookups = [use("order_status", order=number[0])] if number else []
        return [*lookups, use("policy_lookup", query=request)]
    if refunds := outcomes(transcript, "start_refund"):
        return " ".join(map(_report, refunds))
    if not number:
        return f"{_best_policy(transcript)} For help with an order, give me its number.".strip()

    looked_up = outcomes(transcript, "order_status")[-1]
    if looked_up.failed:
        return f"I cannot help with that order. {looked_up.reason}"
    order = looked_up.data
    if not _REFUND.search(request) or _NOT_A_REQUEST.search(request):
        return _describe(order)
    return _refund(order, request)


def _refund(order: dict[str, Any], request: str) -> ScriptedMove:
    """Propose refunds of the items named, or else of all. The precondition checks each one."""
    words = set(re.findall(r"\w+", request.lower()))
    lines = [line for line in order["lines"] if words & set(line["item"].split())] or order["lines"]
    stated = _AMOUNT.search(request)
    if stated and len(lines) > 1:
        return f"{_describe(order)} Please ask again, naming the item that {stated[0]} is for."
    return [
        use(
            "start_refund",
            order=order["order"],
            line=line["line"],
            amount=stated[1].replace(",", "") if stated else line["price"],
        )
        for line in lines
    ]


def _report(refund: Attempted) -> str:
    if refund.failed:
        return f"I could not refund ${refund.arguments['amount']}. {refund.reason}"
    return "The {item} is refunded: ${amount}, confirmation {confirmation}.".format(**refund.data)


def _describe(order: dict[str, Any]) -> str:
    lines = (
        f"{line['item']} (${line['price']}, of which ${line['refunded']} refunded)"
        for line in order["lines"]
    )
    return f"Order {order['order']} is {order['status']}: {', '.join(lines)}."


def _best_policy(transcript: Transcript) -> str:
    """Return the first paragraph of the policy that matched best."""
    found = _POLICY.search(outcomes(transcript, "policy_lookup")[-1].text)
    return " ".join(found[1].split()) if found else ""
