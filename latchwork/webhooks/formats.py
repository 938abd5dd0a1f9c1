"""Writes the body of a delivery, either for a program or for Slack."""

import html
from datetime import datetime
from typing import Any

from latchwork.store.runs.deliveries import Delivery
from latchwork.text import shorten, visible

_HEADLINES = {
    "approval.requested": "Approval needed",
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
        console: The console's public URL.
    """
    data = {name: getattr(delivery, name) for name in ("run", "agent", "thread", "user", "dry_run")}
    if delivery.approval:
        data["approval"] = delivery.approval
    elif delivery.call:
        data["call"] = delivery.call
    elif delivery.schedule:
        data["schedule"] = delivery.schedule
    else:
        data |= {"reason": delivery.reason, "detail": delivery.detail}
    data["url"] = _link(delivery, console)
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
    about = [f"Agent {delivery.agent}", delivery.run]
    about += [f"for {delivery.user}"] if delivery.user else []
    about += ["dry run"] if delivery.dry_run else []
    action = f"<{html.escape(_link(delivery, console), quote=False)}|Open in the console>"
    if approval and delivery.event in ("approval.requested", "approval.reminder"):
        lines = [approval["summary"], approval["note"]]
        if approval["status"] == "pending":
            action += f" · expires {_in_local_time(approval['expires_at'])}"
        else:
            headline = f"Approval requested, and since {approval['status']}"
    elif approval:
        lines = [approval["summary"], approval["decided_by"] and f"By {approval['decided_by']}"]
    elif delivery.call:
        lines = [f"{delivery.call['tool'] or 'An unknown tool'}: {delivery.call['status']}"]
    elif delivery.schedule:
        lines = [f"The schedule {delivery.schedule} starts no run until this one has ended."]
    else:
        lines = [": ".join(filter(None, (delivery.reason, delivery.detail)))]
    return {
        # Notifications show this field. It has no summary, since Slack would turn any address in it
        # into a link.
        "text": _escaped(f"{headline} ({delivery.agent})"),
        "unfurl_links": False,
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
