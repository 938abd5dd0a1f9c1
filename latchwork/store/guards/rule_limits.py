"""Adds up what a tool's rule has approved, so that it stays within its `auto_approve_limit`.

An approval that a rule gave holds in `limit_usage` what it added to each counter. It counts from
the moment at which it was given, unless its call can no longer start.
"""

from collections.abc import Sequence
from decimal import Decimal

from latchwork.agents.tools.routing import Limit
from latchwork.store.db.database import advisory_lock
from latchwork.store.rows import CallRow
from latchwork.store.transaction import IS_UNUSED_APPROVAL, RunTransaction

_COUNTED = f"""
    select coalesce(sum((limit_usage->>$4)::numeric), 0)
    from approvals join calls as made using (run, turn, position)
    where approvals.tenant = current_tenant() and approvals.tool = $5
    and limit_usage is not null and decided_at > $6
    and approvals.status = 'approved' and (run, turn, position) <> ($1, $2, $3)
    and (made.started_at is not null or {IS_UNUSED_APPROVAL})
"""


async def first_exceeded(
    tx: RunTransaction, call: CallRow, charges: Sequence[tuple[Limit, str, Decimal]]
) -> Limit | None:
    """Return the first limit that a call would exceed, or None if it is within all of them.

    The tool's counters stay locked until the transaction ends. So if the caller records the rule's
    approval in it, two runs can never take the same room.

    Args:
        tx: The run's transaction.
        call: The call.
        charges: Each limit, with the counter to which the call adds and how much it adds.
    """
    await advisory_lock(tx.connection, "auto_approve_limit", tx.run.tenant, call.tool)
    for limit, counter, amount in charges:
        since = tx.now - limit.period
        used = await tx.connection.fetchval(_COUNTED, *call.place, counter, call.tool, since)
        if not limit.admits(used + amount):
            return limit
    return None
