"""Adds up the tokens and the cost of model calls, each of which has a row in `charges`."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from latchwork import views
from latchwork.store import totals
from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses, in_tenant
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import add_parameter
from latchwork.store.errors import Invalid
from latchwork.text import suggest

MOST_GROUPS = 10_000

_GROUPINGS = {name: name for name in ("tenant", "agent", "model", "principal")}
_GROUPINGS |= {"user": "end_user", "stage": "stage", "day": "day"}

# The running totals have no metadata, and no users of earlier days. A report by those reads this,
# which gives each charge the columns of a total.
_EACH_CHARGE = """(
    select charges.tenant, charges.agent, model, charges.principal, charges.end_user, stage,
           metadata, (charges.created_at at time zone 'UTC')::date as day, 1 as calls, input_tokens,
           cached_tokens, output_tokens, coalesce(charges.cost, 0) as known_cost,
           (charges.cost is null)::int as unpriced_calls, estimated::int as estimated_calls,
           cache_hit::int as cache_hits
    from charges left join runs on runs.id = run
    where {}
    and ($2::date is null or charges.created_at >= $2::date::timestamp at time zone 'UTC')
    and ($3::date is null or charges.created_at < ($3::date + 1)::timestamp at time zone 'UTC')
) as spending"""
_IN_PERIOD = "($2::date is null or day >= $2) and ($3::date is null or day <= $3)"


@browses
async def report(
    db: Queryable,
    principal: Principal,
    by: Sequence[str],
    since: date | None = None,
    until: date | None = None,
) -> list[views.Spending]:
    """Return the usage of model calls, added up in groups.

    Args:
        db: The database.
        principal: The reader. An admin sees everyone's usage, and others only their own.
        by: What to group by: agent, model, principal, user, stage, day or `metadata.KEY`.
        since: The first day to include, in UTC.
        until: The last day to include.

    Raises:
        Forbidden: The principal lacks the permission `run`.
        Invalid: A grouping is unknown, or there would be more than `MOST_GROUPS` groups.
    """
    principal.require("run", "Reading usage")
    values: list[Any] = [None if principal.can("admin") else principal.id, since, until]
    groups = [_grouping(name, values) for name in by]
    if any(name == "user" or name.startswith("metadata.") for name in by):
        source = _EACH_CHARGE.format(in_tenant("charges.tenant"))
    else:
        source = totals.source(
            "principal" if values[0] or "principal" in by else "tenant",
            _IN_PERIOD if since or until or "day" in by else None,
            each_tenant="tenant" in by,
        )
    records = await db.fetch(
        f"""select array[{", ".join(f"({each})::text" for each in groups)}]::text[] as keys,
                   {", ".join(f"sum({name}) as {name}" for name in totals.SUMS)}
            from {source} where ($1::text is null or principal = $1) and {_IN_PERIOD}
            group by {", ".join(groups) or "()"} having sum(calls) > 0
            order by 1 limit {MOST_GROUPS + 1}""",
        *values,
    )
    if len(records) > MOST_GROUPS:
        raise Invalid(f"That makes over {MOST_GROUPS:,} groups. Group by less, or take fewer days.")
    return [
        views.Spending(
            **record,
            group=dict(zip(by, record["keys"], strict=True)),
            cost=None if record["unpriced_calls"] else record["known_cost"],
            cache_hit_rate=record["cache_hits"] / record["calls"],
            cached_token_rate=record["cached_tokens"] / (record["input_tokens"] or 1),
        )
        for record in records
    ]


async def own_costs(db: Queryable, run_ids: Sequence[str]) -> dict[str, Decimal | None]:
    """Return what each run's own model calls cost, or None where a price is unknown.

    These add up to what `report` says. A run's `usage.cost` does not, since it takes in the cost
    of each child that has ended.

    Args:
        db: The database.
        run_ids: Runs that the reader may see.
    """
    records = await db.fetch(
        """select run, case when every(cost is not null) then sum(cost) end as cost
           from charges where run = any($1) group by run""",
        run_ids,
    )
    return dict.fromkeys(run_ids, Decimal(0)) | {row["run"]: row["cost"] for row in records}


def _grouping(name: str, values: list[Any]) -> str:
    """Return the SQL expression for a grouping, and append any parameter it needs to `values`."""
    if name.startswith("metadata."):
        return "metadata->>" + add_parameter(values, name.removeprefix("metadata."))
    if name not in _GROUPINGS:
        hint = suggest(name, [*_GROUPINGS, "metadata.KEY"])
        raise Invalid(f"Usage cannot be grouped by {name!r}. {hint}")
    return _GROUPINGS[name]
