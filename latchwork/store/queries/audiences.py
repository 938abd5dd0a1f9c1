"""Finds what a principal may see without reading what it may not.

The conditions in `store/auth/access.py` say whether a principal sees one given run. No index can
serve them, since each is several alternatives. So a list is read once for each *audience* to which
the principal belongs, in the order of an index, and the results are merged.

| audience | is |
|---|---|
| `admins` | the admins of the tenant |
| `starter:ID` | the principal who started the run |
| `team:AGENT` | the team of the run's agent, or of an agent above it |
| `permission:NAME` | those who may decide an approval |
| `reviewers` | those who may review runs |

The table `audiences`, which triggers maintain, has a row for each audience of each item in these
lists: `incidents`, `approvals:STATUS` and `runs`. The last leaves out the audiences that the
indexes of `runs` serve, which are admins, the starter and the team of the run's own agent.

A query that shows an item still applies the condition from `access.py`. If you change one of those
conditions, change the triggers to match.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import Any

from latchwork.store.auth.principals import Principal
from latchwork.store.db.browsing import browses, in_tenant
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import add_parameter
from latchwork.store.paging import EPOCH
from latchwork.store.runs import reviews

END = (2**62, "")
"""A place that comes after every item."""

_ADMINS = "admins"
_MICROSECONDS_A_DAY = 86_400_000_000


async def run_numbers(
    db: Queryable,
    principal: Principal,
    conditions: str,
    values: Sequence[Any],
    before: int | None,
    limit: int,
    *,
    after: int = 0,
) -> list[int]:
    """Return the numbers of the newest runs that a principal may see and that meet some conditions.

    Args:
        db: A connection from `browsing`.
        principal: The reader.
        conditions: SQL about a row of `runs`, with `and` before each condition.
        values: Its parameters, starting with the two that `access` describes.
        before: Only runs with a lower number, if it is given.
        limit: The most numbers to return.
        after: Only runs with a higher number.
    """
    values, parts = list(values), []
    in_range = f"between {after + 1:d} and {(END[0] if before is None else before) - 1:d}"
    given = partial(add_parameter, values)

    def runs_where(condition: str) -> str:
        return f"""select number from runs
                   where {in_tenant()} and number {in_range} and {condition} {conditions}"""

    for audience in await _audiences_of(db, principal):
        kind, _, name = audience.partition(":")
        if kind in (_ADMINS, "starter"):
            parts.append(runs_where("true" if kind == _ADMINS else "principal = $1"))
            continue
        if kind == "team":
            parts.append(runs_where(f"agent = {given(name)}"))
        meets = f"and place in ({runs_where('true')})" if conditions else ""
        parts.append(
            f"""select place from audiences where audience = {given(audience)} and list = 'runs'
                and {in_tenant()} and place {in_range} {meets}"""
        )
    if not parts:
        return []
    newest = " union all ".join(f"({part} order by 1 desc limit {limit:d})" for part in parts)
    # Postgres needs a type for the first two parameters even where nothing uses them.
    records = await db.fetch(
        f"""select distinct number from ({newest}) as found (number)
            where $1::text is not null and $2::text[] is not null
            order by number desc limit {limit:d}""",
        *values,
    )
    return [number for (number,) in records]


async def items(
    db: Queryable,
    principal: Principal,
    lists: Sequence[str],
    *,
    after: tuple[int, str] = (-1, ""),
    before: tuple[int, str] = END,
    newest_first: bool,
    limit: int,
) -> list[Any]:
    """Return the `place`, `incident` and `run` of the first items that a principal may see.

    Args:
        db: A connection from `browsing`.
        principal: The reader.
        lists: The lists to merge.
        after: Only items whose `place` and `incident` come after these.
        before: Only items whose `place` and `incident` come before these.
        newest_first: Whether to begin with the highest place.
        limit: The most items to return.
    """
    order = "place desc, incident desc" if newest_first else "place, incident"
    found: list[Any] = await db.fetch(
        f"""select distinct first.* from unnest($1::text[]) as own, unnest($2::text[]) as wanted,
            lateral (select place, incident, run from audiences
                     where {_is_own(principal)} and {in_tenant()} and list = wanted
                     and (place, incident) > ($3, $4) and (place, incident) < ($5, $6)
                     order by {order} limit {limit:d}) as first
            order by {order} limit {limit:d}""",
        *(await _audiences_of(db, principal), lists, *after, *before),
    )
    return found


@browses
async def incidents_by_day(db: Queryable, principal: Principal, since: date) -> Counter[date]:
    """Count the incidents that a principal may see, by day in UTC.

    Args:
        db: The database.
        principal: The reader.
        since: The first day to count.
    """
    # An admin has one audience, so nothing is found twice.
    once = "" if principal.can("admin") else "distinct"
    records = await db.fetch(
        f"""select place / {_MICROSECONDS_A_DAY}, count(*) from (
                select {once} place, incident from audiences
                where audience = any($1) and {in_tenant()}
                and list = 'incidents' and place >= $2) as seen
            group by 1""",
        await _audiences_of(db, principal),
        (since - EPOCH.date()).days * _MICROSECONDS_A_DAY,
    )
    return Counter({EPOCH.date() + timedelta(days): count for days, count in records})


def _is_own(principal: Principal) -> str:
    # The index that spans all tenants is only used by a query that spells out its audience.
    return f"audience = '{_ADMINS}'" if principal.can("admin") else "audience = own"


async def _audiences_of(db: Queryable, principal: Principal) -> list[str]:
    if principal.can("admin"):
        return [_ADMINS]
    held = sorted(principal.permissions)
    others = [f"permission:{name}" for name in held]
    others += ["reviewers"] if principal.can(reviews.PERMISSION) else []
    # Each audience costs a part of a query, and most permissions were never an approval's.
    records = await db.fetch(
        """select 'team:' || agent from teams where viewers = any($1) or operators = any($1)
           union all select name from unnest($2::text[]) as name
           where (select true from latchwork.audiences where audience = name
                  order by list limit 1)""",
        *(held, others),
    )
    own = [f"starter:{principal.id}"] if principal.can("run") else []
    return own + [name for (name,) in records]
