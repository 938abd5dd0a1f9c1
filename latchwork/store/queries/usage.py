"""Adds up the tokens and the cost of model calls, each of which has a row in `charges`."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from latchwork import views
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Queryable
from latchwork.store.errors import Invalid
from latchwork.text import suggest

MOST_GROUPS = 10_000

_DAY = "(charges.created_at at time zone 'UTC')::date"
_GROUPINGS = {
    "tenant": "charges.tenant",
    "agent": "charges.agent",
    "model": "model",
    "principal": "charges.principal",
    "user": "charges.end_user",
    "stage": "stage",
    "day": f"{_DAY}::text",
}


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
    records = await db.fetch(
        f"""select array[{", ".join(groups)}]::text[] as keys, count(*) as calls,
                   sum(input_tokens) as input_tokens, sum(cached_tokens) as cached_tokens,
                   sum(output_tokens) as output_tokens,
                   coalesce(sum(charges.cost), 0) as known_cost,
                   count(*) filter (where charges.cost is null) as unpriced_calls,
                   count(*) filter (where estimated) as estimated_calls,
                   count(*) filter (where cache_hit) as cache_hits
            from charges join runs on runs.id = run
            where ($1::text is null or charges.principal = $1)
            and ($2::date is null or {_DAY} >= $2) and ($3::date is null or {_DAY} <= $3)
            group by 1 order by 1 limit {MOST_GROUPS + 1}""",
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
        values.append(name.removeprefix("metadata."))
        return f"runs.metadata->>${len(values)}"
    if name not in _GROUPINGS:
        hint = suggest(name, [*_GROUPINGS, "metadata.KEY"])
        raise Invalid(f"Usage cannot be grouped by {name!r}. {hint}")
    return _GROUPINGS[name]
