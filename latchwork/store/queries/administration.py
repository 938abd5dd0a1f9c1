"""Reads what the console shows an admin, and the REST API does not offer.

That is the caps in force with what has been spent under them, and what a tenant holds.
"""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from latchwork.names import DEFAULT_TENANT
from latchwork.store import totals
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses, in_tenant
from latchwork.store.db.database import Queryable
from latchwork.store.guards.limits import Caps, cap_on
from latchwork.store.queries.inbox import MOST_COUNTED, stated
from latchwork.store.rows.runs import IS_OPEN

SPENDERS_SHOWN = 10

# For each kind of spender: its totals, its name and its grouping. A user is capped for each
# principal.
_SPENDERS: dict[str, tuple[totals.Level, str, str]] = {
    "agent": ("tenant", "agent", "agent"),
    "principal": ("principal", "principal", "principal"),
    "user": ("user", "end_user", "end_user, principal"),
}


@dataclass(frozen=True)
class Spender:
    """An agent, a principal or a user, with what it has spent today."""

    name: str
    spent: Decimal
    cap: Decimal | None
    """The lowest daily cap on it, among the agents that it has used today."""


@dataclass(frozen=True)
class CapsInForce:
    """The current tenant's spending, and the `[caps]` that workers have declared."""

    today: Decimal
    this_month: Decimal
    tables: list[tuple[Caps, list[str]]]
    """Each distinct `[caps]` table, with the agents for which it holds."""
    spenders: dict[str, list[Spender]]
    """Those who have spent most today, for each of "agent", "principal" and "user"."""


@browses
async def caps_in_force(db: Queryable, principal: Principal) -> CapsInForce:
    """Return the caps, and the current tenant's spending as the caps count it.

    Args:
        db: The database.
        principal: The reader. Only the installation's admin gets the exceptions for principals and
            users, since they can name other tenants' people.

    Raises:
        Forbidden: The reader is not an admin.
    """
    principal.require("admin", "Reading the caps")
    of_agent, agents_of = defaultdict(list), defaultdict(set)
    private = set() if principal.is_installation_admin else {"principals", "users"}
    for agent, value in await db.fetch("select agent, value from declarations where kind = 'caps'"):
        of_agent[agent].append(table := Caps.model_validate(value))
        if table != Caps():
            agents_of[table.model_dump_json(exclude=private)].add(agent)
    spenders = {}
    for kind, (level, name, group) in _SPENDERS.items():
        records = await db.fetch(
            f"""select {name}, sum(known_cost), array_agg(agent)
                from {totals.source(level, totals.PERIODS["day"])} where {name} <> ''
                group by {group} having sum(calls) > 0 order by 2 desc, 1 limit {SPENDERS_SHOWN}"""
        )
        spenders[kind] = [
            Spender(
                who, spent, cap_on(kind, who, [it for each in {*used} for it in of_agent[each]])
            )
            for who, spent, used in records
        ]
    [(today, this_month)] = await db.fetch(
        f"""select coalesce(sum(known_cost) filter (where {totals.PERIODS["day"]}), 0),
                   coalesce(sum(known_cost), 0)
            from {totals.source("tenant", totals.PERIODS["month"])}"""
    )
    tables = [(Caps.model_validate_json(it), sorted(agents_of[it])) for it in sorted(agents_of)]
    return CapsInForce(today, this_month, tables, spenders)


async def tenant_choices(db: Queryable, principal: Principal) -> list[str]:
    """Return the tenants among which someone can choose, or nothing if they have only one.

    Args:
        db: The database.
        principal: The viewer.
    """
    if not principal.is_installation_admin:
        return []
    sql = "select tenant from latchwork.tenants where tenant <> $1 and erased_at is null order by 1"
    others = [name for (name,) in await db.fetch(sql, DEFAULT_TENANT)]
    return [DEFAULT_TENANT, *others] if others else []


@browses
async def holdings(db: Queryable, principal: Principal) -> dict[str, int | str]:
    """Count what erasing the current tenant would remove, by its name in the console.

    As in the inbox, counting stops at `MOST_COUNTED`.

    Args:
        db: The database.
        principal: The reader, whose rights have been checked.
    """
    kinds = {
        "runs_to_erase": f"runs where {in_tenant()} and erased_at is null order by number desc",
        "open_runs_to_cancel": f"runs where {in_tenant()} and {IS_OPEN}",
        "schedules_to_delete": "schedules",
        "principals_to_revoke": "principals where revoked_at is null",
    }
    counts = (
        f"(select count(*) from (select from {rows} limit {MOST_COUNTED}) as it)"
        for rows in kinds.values()
    )
    [record] = await db.fetch(f"select {', '.join(counts)}")
    return dict(zip(kinds, map(stated, record), strict=True))
