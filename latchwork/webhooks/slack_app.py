"""Delivers events through a Slack app, whose messages have buttons and are kept up to date.

A request, an escalation and a reminder each post a message, since only a new message notifies
anyone. Every event of an approval then rewrites all of its messages from the approval's row.

Several workers can deliver events of one approval at once, and in any order. None takes a lock.
Instead, each reads the row again after it has written to Slack, and writes again if the row has
changed. So whichever writes last leaves the messages right. `api/slack.py` receives the clicks.
"""

import logging
from dataclasses import dataclass
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from latchwork.store.db import tenancy
from latchwork.store.db.database import Queryable
from latchwork.store.queries import listings
from latchwork.store.runs import slack_messages
from latchwork.store.runs.deliveries import Delivery
from latchwork.store.runs.slack_messages import SlackMessageRow
from latchwork.webhooks import formats
from latchwork.webhooks.config import Endpoint
from latchwork.webhooks.content import redactor_of

# After these errors a message can never be updated, as when someone has deleted it.
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed")

# At the debug level the SDK logs each message, and the logs must hold no content.
_sdk_log = logging.getLogger(f"{__name__}.sdk")
_sdk_log.setLevel(logging.INFO)


@dataclass(frozen=True)
class SlackRefusal:
    """Why Slack did not take an event."""

    error: str
    status: int | None = None
    retry_after: str = ""


async def deliver(db: Queryable, endpoint: Endpoint, delivery: Delivery) -> SlackRefusal | None:
    """Post or update the messages for an event, and return None or else why that failed.

    Args:
        db: The database.
        endpoint: A webhook of the format `slack_app`.
        delivery: A delivery that has been through `without_content`.
    """
    if delivery.tenant != endpoint.table.tenant:
        return None
    # The queue retries, so the SDK must not. It would post twice after a dropped connection.
    slack = AsyncWebClient(endpoint.token, endpoint.url, logger=_sdk_log, retry_handlers=[])
    try:
        if delivery.approval:
            with tenancy.within(endpoint.table.tenant):
                await _show_approval(db, slack, endpoint, delivery, delivery.approval["id"])
        else:
            message = formats.slack(delivery, endpoint.console)
            await slack.chat_postMessage(channel=endpoint.table.channel or "", **message)
    except SlackApiError as error:
        status = getattr(error.response, "status_code", None)
        what = _code_of(error) or (f"HTTP {status}" if status else "an unreadable answer")
        return SlackRefusal(what, status, error.response.headers.get("retry-after", ""))
    except aiohttp.ClientError as error:
        return SlackRefusal(type(error).__name__)
    return None


async def _show_approval(
    db: Queryable, slack: AsyncWebClient, endpoint: Endpoint, delivery: Delivery, approval: str
) -> None:
    redact = await redactor_of(db, delivery)
    context = await listings.callers_context(db, delivery.run)
    about = {"webhook": endpoint.name, "run": delivery.run, "approval": approval}
    shown: dict[str, dict[str, Any]] = {}  # What this delivery has written into each message.
    while True:
        row = await slack_messages.current_approval(db, approval)
        content = formats.slack_approval(delivery, row, redact, endpoint.console, context)
        posted = await slack_messages.posted(db, endpoint.name, delivery.run, approval)
        # A request that was decided before it could be sent is still posted, for the record.
        is_news = delivery.event == "approval.requested" or (row and row.status == "pending")
        asks = (
            delivery.event in formats.ASKING and delivery.event in endpoint.table.events and is_news
        )
        if asks and delivery.id not in {*shown, *(each.delivery for each in posted)}:
            channel = endpoint.table.channel or ""
            sent = await slack.chat_postMessage(channel=channel, unfurl_links=False, **content)
            place = {"channel": sent["channel"], "ts": sent["ts"]}
            await slack_messages.keep(db, SlackMessageRow(delivery=delivery.id, **about, **place))
            shown[delivery.id] = content
        elif message := next((it for it in posted if shown.get(it.delivery) != content), None):
            try:
                await slack.chat_update(channel=message.channel, ts=message.ts, **content)
            except SlackApiError as error:
                if _code_of(error) not in _GONE:
                    raise
            shown[message.delivery] = content
        else:
            return


def _code_of(error: SlackApiError) -> str | None:
    """Return Slack's name for an error, such as `not_in_channel`, if its answer has one."""
    data = getattr(error.response, "data", None)
    code = data.get("error") if isinstance(data, dict) else None
    return code[:100] if isinstance(code, str) and code.isidentifier() else None
