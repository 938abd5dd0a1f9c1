"""Running totals of `charges`, from which caps and usage are read without adding up every charge.

If each model call updated a total, all the runs that share that total would queue for its row. So a
trigger only appends what has changed to `spending_changes`, and the sweep moves those rows into
`spending_totals` every few seconds. A reader adds up both tables in one statement, so what it gets
is exact whenever the last move was.

Totals are kept at three levels. A column that a level does not tell apart is empty.

| level | one row for each | its days |
|---|---|---|
| `tenant` | tenant, agent, model and stage | each day, and `infinity` for all days together |
| `principal` | the same, and principal | the same |
| `user` | tenant, principal, user and agent | today and yesterday |

The level `tenant` also has the tenant `*`, for all tenants together. An erased user's totals have
the erasure's mark as their `end_user`, and keep their `user_digest` until the day is over.
"""

from typing import Literal

from latchwork.store.db.database import Connection, Queryable
from latchwork.text import digest

Level = Literal["tenant", "principal", "user"]

PERIODS = {
    "day": "day = (clock() at time zone 'UTC')::date",
    "month": "day >= date_trunc('month', clock() at time zone 'UTC')::date",
}
"""SQL for whether a total belongs to the present day, or to the present month."""
SUMS = (
    *("calls", "input_tokens", "cached_tokens", "output_tokens", "known_cost"),
    *("unpriced_calls", "estimated_calls", "cache_hits"),
)
"""The columns that can be added up."""

_COLUMNS = ", ".join(("tenant, day, principal, user_digest, end_user, agent, model, stage", *SUMS))
_LOCK = int(digest(["totals"])[:15], 16)


def source(level: Level, days: str | None, *, each_tenant: bool = False) -> str:
    """Return a subquery whose rows add up to the current tenant's spending.

    Args:
        level: The level that tells apart all the columns by which the caller filters or groups.
        days: SQL for which values of `day` to take. With None it takes all days, and `day` cannot
            be used.
        each_tenant: Whether to tell tenants apart, if the transaction spans them all.
    """
    together = level == "tenant" and not each_tenant
    tenant = "tenant = current_setting('latchwork.tenant')" if together else "tenant <> '*'"
    principal = "principal = ''" if level == "tenant" else "true"
    period = f"day < 'infinity' and {days}" if days else "day = 'infinity'"
    return f"""(
        select {_COLUMNS} from spending_totals
        where level = '{level}' and {tenant} and {principal} and {period}
        union all select {_COLUMNS} from spending_changes where {days or "true"}) as spending"""


async def add_up(db: Queryable) -> None:
    """Move the changes into the totals, unless another transaction is doing so.

    Args:
        db: The database.
    """
    await db.execute(f"select add_up_spending() where pg_try_advisory_xact_lock({_LOCK})")


async def add_up_now(connection: Connection) -> None:
    """Move the changes into the totals, so that no name which was just erased is left in either.

    Args:
        connection: The erasure's transaction. Nobody else can add up until that ends, so call this
            when it has nothing more to wait for.
    """
    await connection.execute(f"select pg_advisory_xact_lock({_LOCK})")
    await connection.execute("select add_up_spending()")
