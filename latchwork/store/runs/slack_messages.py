"""Where Slack keeps the messages that ask for an approval, so that they can be updated."""

from dataclasses import dataclass

from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select, select_one
from latchwork.store.rows import ApprovalRow, Row


@dataclass(kw_only=True)
class SlackMessageRow(Row):
    """A message with buttons that a webhook has posted. It holds no content."""

    table = "slack_messages"
    primary_key = ("delivery",)

    delivery: str
    """The id of the delivery that posted it."""
    webhook: str
    run: str
    approval: str
    channel: str
    ts: str
    """Slack's id for the message within its channel."""


async def keep(db: Queryable, message: SlackMessageRow) -> None:
    """Store a message's place, unless its delivery has posted one before.

    Args:
        db: The database.
        message: The message.
    """
    await db.execute(
        f"""insert into slack_messages ({", ".join(message.columns())})
            values ($1, $2, $3, $4, $5, $6) on conflict do nothing""",
        *vars(message).values(),
    )


async def posted(db: Queryable, webhook: str, run_id: str, approval: str) -> list[SlackMessageRow]:
    """Return the messages that a webhook has posted about an approval.

    Args:
        db: The database.
        webhook: The webhook's name.
        run_id: The id of the approval's run.
        approval: The approval's id.
    """
    where = "run = $1 and approval = $2 and webhook = $3"
    return await select(db, SlackMessageRow, where, run_id, approval, webhook)


async def current_approval(db: Queryable, approval: str) -> ApprovalRow | None:
    """Return an approval as it stands now, or None if a restore has dropped it.

    Args:
        db: The database.
        approval: The approval's id.
    """
    return await select_one(db, ApprovalRow, "id = $1", approval)
