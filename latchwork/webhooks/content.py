"""Removes from a delivery the text that a webhook must not carry.

A receiver, such as a chat channel, needs no permission to read what it is sent. So the only free
text that leaves is a summary that a tool's author declared, and sentences that Latchwork makes from
names and numbers. Both tables below list what is allowed, so the text of a new cause or stop reason
is withheld until someone adds it.
"""

from dataclasses import replace

from latchwork.agents.strategies import approve_plan
from latchwork.machine.stops import StopReason
from latchwork.redaction import Redactor
from latchwork.store import definitions
from latchwork.store.db.database import Queryable
from latchwork.store.rows import Cause
from latchwork.store.runs.deliveries import Delivery

WITHHELD = "The console has the details."

# An approval's own note can quote an exception or a resource, so it is replaced by one of these.
_NOTES = {
    Cause.FACTS: "The facts changed after it was approved.",
    Cause.APPROVERS: "It now takes other approvers.",
    Cause.EDITED: "The arguments were edited, so it needs approving again.",
    Cause.RESTORED: "The run was restored from a backup, and may have made this call since.",
    Cause.IN_DOUBT: "An earlier call may already have had this effect.",
    Cause.FORK: "This run's source, or a fork, made the same call. It could happen twice.",
    Cause.UNTRUSTED: "This thread has read something untrusted.",
    Cause.RULE_FAILED: "The auto_approve rule failed.",
    Cause.REJECTED: "An earlier call was rejected, so no rule applies.",
}

# The detail of any other stop can quote the input, the model, a provider, a tool or a hook.
_PLAIN_STOPS = (
    *(StopReason.BUDGET, StopReason.SPEND_CAP, StopReason.STUCK, StopReason.UNSERVED),
    *(StopReason.RESTORED, StopReason.CANCELLED, StopReason.ABANDONED, StopReason.SUSPENDED),
)


async def without_content(db: Queryable, delivery: Delivery) -> Delivery:
    """Return a delivery as it may be sent.

    Args:
        db: The database, which has the agents' rules for redaction.
        delivery: The delivery, with its text as stored.
    """
    if not delivery.approval:
        is_plain = not delivery.detail or delivery.reason in _PLAIN_STOPS
        return delivery if is_plain else replace(delivery, detail=WITHHELD)
    approval = dict(delivery.approval)
    tool, summary, cause = approval["tool"], approval["summary"], approval.pop("cause")
    # The summaries that Latchwork makes up, for a call and for a plan, spell out the arguments.
    if summary.startswith(f"{tool}(") or tool == approve_plan.name:
        summary = tool
    for digest in delivery.definitions:
        summary = Redactor((await definitions.get(db, digest)).redact, delivery.salt).text(summary)
    note = approval["note"] and _NOTES.get(cause, WITHHELD)
    return replace(delivery, approval=approval | {"summary": summary, "note": note})
