"""Writes the body of a delivery, either for a program or for Slack."""

import html
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from latchwork.names import DEFAULT_TENANT
from latchwork.store.rows import ApprovalRow, ApprovalStatus
from latchwork.store.runs.deliveries import Delivery
from latchwork.text import shorten, visible

ASKING = ("approval.requested", "approval.escalated", "approval.reminder")
"""The events that ask someone to decide."""

_HEADLINES = {
    "approval.requested": "Approval needed",
    "approval.escalated": "Approval escalated",
    "approval.reminder": "Approval about to expire",
    "approval.approved": "Approval granted",
    "approval.rejected": "Approval rejected",
    "approval.withdrawn": "Approval withdrawn",
    "approval.expired": "Approval expired",
    "approval.stale": "Approval replaced by a new request",
    "approval.cancelled": "Approval no longer needed",
    "run.halted": "Run halted",
    "run.succeeded": "Run succeeded",
    "run.failed": "Run failed",
    "run.cancelled": "Run cancelled",
    "call.settled": "Call settled",
    "schedule.skipped": "Schedule skipped",
}
_SLACK_CHARACTERS = 3000


def standard(delivery: Delivery, console: str) -> dict[str, Any]:
    """Return a delivery as a Standard Webhooks event.

    Args:
        delivery: A delivery that has been through `without_content`.
        console: The console's public URL, which is empty if it is not known.
    """
    data = {name: getattr(delivery, name) for name in ("run", "agent", "thread", "user", "dry_run")}
    if delivery.tenant != DEFAULT_TENANT:
        data["tenant"] = delivery.tenant
    if delivery.approval:
        data["approval"] = delivery.approval
    elif delivery.call:
        data["call"] = delivery.call
    elif delivery.schedule:
        data["schedule"] = delivery.schedule
    else:
        data |= {"reason": delivery.reason, "detail": delivery.detail}
    data["url"] = _link(delivery, console) if console else None
    return {"type": delivery.event, "timestamp": delivery.happened_at.isoformat(), "data": data}


def slack(delivery: Delivery, console: str) -> dict[str, Any]:
    """Return a delivery as a Slack message.

    Text from outside goes only into fields in which Slack reads no markup, so that it cannot
    mention someone, add a link or change the formatting.

    Args:
        delivery: A delivery that has been through `without_content`.
        console: The console's public URL.
    """
    headline, approval = _HEADLINES[delivery.event], delivery.approval
    if approval and delivery.event in ASKING:
        lines = [approval["summary"], approval["note"]]
        if escalated_to := approval["escalated_to"]:
            lines.append(f"Holders of {' or '.join(escalated_to)} can now decide too.")
        if approval["status"] != "pending":
            headline = f"Approval requested, and since {approval['status']}"
    elif approval:
        lines = [approval["summary"], approval["decided_by"] and f"By {approval['decided_by']}"]
    elif delivery.call:
        lines = [f"{delivery.call['tool'] or 'An unknown tool'}: {delivery.call['status']}"]
    elif delivery.schedule:
        lines = [f"The schedule {delivery.schedule} starts no run until this one has ended."]
    else:
        lines = [": ".join(filter(None, (delivery.reason, delivery.detail)))]
    asks = approval and delivery.event in ASKING and approval["status"] == "pending"
    return _message(delivery, console, headline, lines, asks=bool(asks)) | {"unfurl_links": False}


def slack_approval(
    delivery: Delivery,
    approval: ApprovalRow | None,
    redact: Callable[[str], str],
    console: str,
    context: str | None = None,
) -> dict[str, Any]:
    """Return a Slack app's message about an approval as it stands, whatever the event.

    While the approval is pending, the message has its facts, its arguments and buttons. Afterwards
    it has no more than any other webhook is sent.

    Args:
        delivery: Any delivery about the approval that has been through `without_content`.
        approval: The approval's row, or None if a restore has dropped it.
        redact: Hides what the run's agent redacts.
        console: The console's public URL.
        context: What a toolset's caller says about the call. It is no part of what is approved, so
            it may be cut short.
    """
    assert delivery.approval
    lines = [delivery.approval["summary"]]
    if approval is None or approval.status is not ApprovalStatus.PENDING:
        status = approval.status if approval else ApprovalStatus.CANCELLED
        if approval and status in ("approved", "rejected", "withdrawn"):
            # The delivery can be older than the row, and so have the summary from before an edit.
            lines = [approval.tool] if approval.proposed_arguments is not None else lines
            names = approval.votes if status == "approved" else [str(approval.decided_by)]
            edited = ", with edited arguments" if approval.proposed_arguments is not None else ""
            lines.append(f"By {', '.join(names)}{edited}")
        return _message(delivery, console, _HEADLINES[f"approval.{status}"], lines, asks=False)

    lines.append(delivery.approval["note"] or "")
    lines.append(_listed("What changed", approval.changes, redact))
    lines.append(_listed("Facts", approval.facts, redact))
    lines.append(_listed(f"Arguments of {approval.tool}", approval.arguments, redact))
    # Nobody may approve what they were not shown.
    is_whole = all(len(_escaped(line)) <= _SLACK_CHARACTERS for line in lines)
    if not is_whole:
        lines.append("This is too long to show here in full. Approve it in the console.")
    if context:
        lines.append(_listed("The caller's own words, unverified", {"context": context}, redact))
    if count := len(approval.attachments):
        lines.append(f"The console has {count} attached file{'s' * (count > 1)}.")
    if approval.not_before:
        lines.append(f"It will not start before {approval.not_before:%F %R %Z}.")
    lines.append(f"Deciding takes the permission {' or '.join(approval.permissions)}.")
    if approval.votes_needed > 1:
        so_far = ", ".join(approval.votes) or "nobody"
        lines.append(f"It needs {approval.votes_needed} people. So far: {so_far}.")
    headline = _HEADLINES["approval.escalated" if approval.escalated_to else "approval.requested"]
    message = _message(delivery, console, headline, lines, asks=True)
    message["blocks"] += _controls(approval.id, can_approve=is_whole)
    return message


def slack_aside(text: str) -> dict[str, Any]:
    """Return an answer to a click in Slack, which only the person who clicked will see.

    Args:
        text: What to tell them.
    """
    return {
        "response_type": "ephemeral",
        "replace_original": False,
        "text": "Your decision was not recorded.",
        "blocks": [{"type": "section", "text": _plain(text)}],
    }


def _listed(title: str, values: dict[str, Any], redact: Callable[[str], str]) -> str:
    """Return values one to a line. They are written as JSON, so that none can forge a line."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{written(k)}: {written(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        # Text is redacted before it is escaped, since an escape could hide a value from the rules.
        if isinstance(value, str):
            return json.dumps(redact(value), ensure_ascii=False)
        return redact(json.dumps(value))

    lines = [f"{written(name)[1:-1]}: {written(value)}" for name, value in values.items()]
    return "\n• ".join([title, *lines]) if lines else ""


def _controls(approval_id: str, *, can_approve: bool) -> list[dict[str, Any]]:
    """Return the box for a reason and the buttons, whose ids `api/slack.py` reads."""
    styles = {"approve": "primary", "reject": "danger"} if can_approve else {"reject": "danger"}
    button = {"type": "button", "value": approval_id}
    buttons = [
        button | {"action_id": action, "text": _plain(action.title()), "style": style}
        for action, style in styles.items()
    ]
    box = {"type": "plain_text_input", "action_id": "reason", "max_length": _SLACK_CHARACTERS}
    label = _plain("Reason, which the model reads after a rejection")
    return [
        {"type": "input", "block_id": "reason", "optional": True, "label": label, "element": box},
        {"type": "actions", "block_id": "decision", "elements": buttons},
    ]


def _message(
    delivery: Delivery, console: str, headline: str, lines: list[Any], *, asks: bool
) -> dict[str, Any]:
    """Return a Slack message. One that asks for a decision also says when the approval expires."""
    about = [f"Agent {delivery.agent}", delivery.run]
    about += [f"tenant {delivery.tenant}"] if delivery.tenant != DEFAULT_TENANT else []
    about += [f"for {delivery.user}"] if delivery.user else []
    about += ["dry run"] if delivery.dry_run else []
    action = f"<{html.escape(_link(delivery, console), quote=False)}|Open in the console>"
    if asks and delivery.approval:
        action += f" · expires {_in_local_time(delivery.approval['expires_at'])}"
    return {
        # Notifications show this field. It has no summary, since Slack would turn any address in it
        # into a link.
        "text": _escaped(f"{headline} ({delivery.agent})"),
        "blocks": [
            {"type": "header", "text": _plain(headline)},
            *({"type": "section", "text": _plain(line)} for line in lines if line and line.strip()),
            {"type": "context", "elements": [_plain(" · ".join(about))]},
            {"type": "section", "text": {"type": "mrkdwn", "text": action}},
        ],
    }


def _link(delivery: Delivery, console: str) -> str:
    if delivery.approval:
        return f"{console}/approvals/{delivery.approval['id']}"
    return f"{console}/runs/{delivery.run}"


def _plain(text: str) -> dict[str, Any]:
    shortened = shorten(_escaped(text), _SLACK_CHARACTERS)
    return {"type": "plain_text", "text": shortened, "emoji": False}


def _escaped(text: str) -> str:
    return html.escape(visible(text), quote=False)


def _in_local_time(moment: str) -> str:
    """Return the markup with which Slack shows a time in each reader's own time zone."""
    time = datetime.fromisoformat(moment)
    return f"<!date^{int(time.timestamp())}^{{date_short_pretty}} at {{time}}|{time:%F %R %Z}>"
