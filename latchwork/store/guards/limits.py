"""Limits that runs share: daily spending caps, and the rate limits of tools and models.

The caps on agents, principals and users come from `[caps]` in latchwork.toml. A tenant's *overall*
caps are in its row, where an admin can change them. Days and months are those of UTC.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field

from latchwork.agents.tools.options import Rate
from latchwork.config import read_table
from latchwork.names import DEFAULT_TENANT
from latchwork.store import totals
from latchwork.store.db.database import advisory_lock
from latchwork.store.transaction import RunTransaction

# A use counts against its rate until `until`. This finds the newest use that must run out before
# the amount $2 fits under the limit $3, and gives null if it fits now.
_SECONDS_UNTIL_ROOM = """
    with old as (delete from rate_uses where name = $1 and until <= clock())
    select extract(epoch from max(until) - exact_clock())::float from (
        select until, sum(amount) over (order by until desc) as since
        from rate_uses where name = $1 and until > exact_clock()) as uses
    where since + $2 > $3
"""
_OVERALL_CAPS = f"""
    select daily_cap, monthly_cap,
           exists (select from latchwork.tenants where tenant <> '{DEFAULT_TENANT}') from tenants
"""
# For each kind of cap: the level of its totals, and the conditions on those and on `charges`.
_SCOPES: dict[str, tuple[totals.Level, str, str]] = {
    "agent": ("tenant", "agent = $2", "agent = $2"),
    "principal": ("principal", "principal = $2", "principal = $2"),
    "user": (
        "user",
        "principal = $2 and user_digest = name_digest($3)",
        "principal = $2 and (end_user = $3 or erased_user = name_digest($3))",
    ),
    "tenant": ("tenant", "true", "true"),
}

Cap = Annotated[Decimal, Field(ge=0)]


class Caps(BaseModel, frozen=True, extra="forbid"):
    """Dollars a day for each principal, user and agent, with exceptions by name."""

    principal: Cap | None = None
    """The dollars that each principal may spend in a day (UTC)."""
    user: Cap | None = None
    """The dollars that each user may spend in a day."""
    agent: Cap | None = None
    """The dollars that each agent may spend in a day."""
    principals: dict[str, Cap] = Field(default_factory=dict)
    """Exceptions to `principal`, by name."""
    users: dict[str, Cap] = Field(default_factory=dict)
    """Exceptions to `user`, by name."""
    agents: dict[str, Cap] = Field(default_factory=dict)
    """Exceptions to `agent`, by name."""


def cap_on(kind: str, name: str, tables: Iterable[Caps]) -> Decimal | None:
    """Return the lowest daily cap that some `[caps]` tables put on someone, if any does.

    Args:
        kind: "agent", "principal" or "user".
        name: The agent's or the user's name, or the principal's id.
        tables: The tables.
    """
    caps = (getattr(table, f"{kind}s").get(name, getattr(table, kind)) for table in tables)
    return min((cap for cap in caps if cap is not None), default=None)


def read_caps() -> Caps | None:
    """Return the `[caps]` table, or None if there is none. An empty table lifts the caps."""
    caps: Caps | None = read_table("caps", Caps | None, None)
    return caps


@dataclass(frozen=True)
class Allowance:
    """One cap that applies to a run, and how much of it has been spent in its period."""

    whose: str
    """Whom it caps, such as "agent desk"."""
    period: str
    """The calendar period in UTC that it covers: "day" or "month"."""
    cap: Decimal
    spent: Decimal
    in_flight: bool
    """Whether the cap lacks room while part of `spent` is reserved, and may soon be given back."""
    is_overall: bool
    """Whether it caps all of a tenant's runs, and so is not set in latchwork.toml."""


async def allowances(
    tx: RunTransaction, tables: Sequence[Caps], wanted: Decimal
) -> list[Allowance]:
    """Return the caps that apply to a run, with what has been spent under each.

    Each cap is locked until the transaction ends, so that two runs cannot reserve the same money.

    Args:
        tx: The run's transaction.
        tables: The `[caps]` that each of the agent's workers has declared. The lowest of each
            applies.
        wanted: The most that the run is about to reserve.
    """
    run, found = tx.run, []
    agent_cap = cap_on("agent", run.agent, tables)
    principal_cap = cap_on("principal", run.principal, tables)
    user_cap = cap_on("user", run.end_user, tables) if run.end_user else None
    scopes: list[tuple[str, str, Decimal | None, str, list[Any]]] = [
        (f"agent {run.agent}", "day", agent_cap, "agent", [run.agent]),
        (f"principal {run.principal}", "day", principal_cap, "principal", [run.principal]),
        (f"user {run.end_user}", "day", user_cap, "user", [run.principal, run.end_user]),
    ]
    overall = await tx.connection.fetch(_OVERALL_CAPS) if tx.is_capped else []
    for daily, monthly, has_tenants in overall:
        everyone = f"tenant {run.tenant}" if has_tenants else "the installation"
        for period, cap in (("day", daily), ("month", monthly)):
            scopes.append((everyone, period, cap, "tenant", []))
    for whose, period, cap, kind, values in scopes:
        if cap is not None:
            level, of_totals, of_charges = _SCOPES[kind]
            await advisory_lock(tx.connection, "cap", run.tenant, kind, *values)
            # One statement reads both, so that a call cannot end in between. The recent charges are
            # only read once the cap is nearly spent.
            [(spent, in_flight)] = await tx.connection.fetch(
                f"""select spent, case when spent > $1 then exists (
                        select from charges where tenant = current_tenant() and {of_charges}
                        and not reported and created_at > clock() - interval '10 minutes'
                        and created_at >= date_trunc('{period}', clock(), 'UTC')) end
                    from (select coalesce(sum(known_cost), 0) as spent
                          from {totals.source(level, totals.PERIODS[period])}
                          where {of_totals}) as total""",
                *(cap - wanted, *values),
            )
            found.append(Allowance(whose, period, cap, spent, bool(in_flight), kind == "tenant"))
    return found


async def take_rate(tx: RunTransaction, *claims: tuple[str, Rate, int]) -> float | None:
    """Use up part of several rate limits: all of them, or none if any lacks room.

    Args:
        tx: The run's transaction.
        *claims: For each limit, its name, its rate and the amount to use.

    Returns:
        None if they were used, and otherwise the seconds until there will be room.
    """
    waits = []
    # The locks are always taken in the same order, so that two runs cannot deadlock.
    for name, rate, amount in sorted(claims, key=lambda claim: claim[0]):
        await advisory_lock(tx.connection, "rate", name)
        waits.append(await tx.connection.fetchval(_SECONDS_UNTIL_ROOM, name, amount, rate.count))
    if due := [wait for wait in waits if wait is not None]:
        return float(max(0.01, *due))
    await tx.connection.executemany(
        "insert into rate_uses values ($1, exact_clock() + $2, $3)",
        [(name, timedelta(seconds=rate.seconds), amount) for name, rate, amount in claims],
    )
    return None
