"""The conditions by which runs are found.

Whether a run matches tells the searcher something about its content. So a condition only looks at
what that searcher could also read in the run.
"""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from latchwork.machine.run import RunStatus
from latchwork.store.auth.access import OWN_OR_ADMIN, READABLE_METADATA
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import add_parameter
from latchwork.store.runs import reviews
from latchwork.store.runs.starting import Name


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


Moment = Annotated[datetime, AfterValidator(_in_utc)]
"""A time from a request. Without a time zone it is taken as UTC."""
Phrase = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00]+$")]
"""Text from a request that is compared with stored text, such as a resource's name."""

IS_ON_RESOURCE = f"""(left(calls.resource, 200) = left({{0}}, 200) and calls.resource = {{0}}
    and ({OWN_OR_ADMIN} or not exists (
        select from definitions where digest = calls.definition
        and body->'outline'->'tools'->calls.tool->'options'->>'resource' ~ 'metadata|deps')))"""
"""SQL for whether a row of `calls` is on the resource whose parameter replaces `{0}`.

Only the start of a name is indexed, since a name can be of any length. A name that is built from
`call.metadata` or `call.deps` can hold what is private, so only the run's owner and admins find it.
"""

# A summary is left out because it retells runs that the searcher may not see. So is a step's
# detail, which can hold a traceback. `offset 0` keeps Postgres to one run's rows at a time.
_MENTIONS = """(runs.id = {0} or strpos(lower(output::text), lower({0})) > 0 or exists (
    select from steps
    left join messages on (messages.run, messages.number) = (steps.run, steps.message)
    where steps.run = runs.id and detail->>'stage' is distinct from 'summarising'
    and strpos(lower(coalesce(text, body->>'text')), lower({0})) > 0 offset 0) or exists (
    select from calls where run = runs.id and strpos(lower(arguments::text), lower({0})) > 0
    offset 0))"""

_NO_NUMBER = 2**62

# Runs are listed by number, which follows the time only roughly. This finds the lowest or highest
# number among the runs on one side of a time, with one look at an index for each day.
_DAY = "(created_at at time zone 'UTC')::date"
_EDGE = f"""(
    select {{edge}}(number) from (
        select min({_DAY}) as first, max({_DAY}) as last from latchwork.runs) as days,
    generate_series({{days}}) as later, lateral (
        select number from latchwork.runs where {_DAY} = first + later and created_at {{side}}
        order by number {{order}} limit 1) as found)"""
_FIRST_SINCE = _EDGE.format(
    edge="min",
    days="greatest(($1::timestamptz at time zone 'UTC')::date - first, 0), last - first",
    side=">= $1",
    order="asc",
)
_LAST_UNTIL = _EDGE.format(
    edge="max",
    days="0, least(($1::timestamptz at time zone 'UTC')::date, last) - first",
    side="< $1",
    order="desc",
)

# These two have the SQL for each field of a search. `{0}` stands for the field's parameter.
_INDEXED = {
    "status": "status = {0}",
    "tenant": "tenant = {0}",
    "agent": "agent = {0}",
    "principal": "principal = {0}",
    "thread": "thread = {0}",
    "user": "end_user = {0}",
    "since": "created_at >= {0}",
    "until": "created_at < {0}",
    # The first half has Postgres begin with the resource's calls, and not with the reader's runs.
    "resource": f"""id = any(array(select run from calls where resource is not null
                                   and left(resource, 200) = left({{0}}, 200)))
        and exists (select from calls where run = runs.id and {IS_ON_RESOURCE} offset 0)""",
    "review": "exists (select from reviews where run = runs.id and verdict = {0})",
}
_UNINDEXED = {
    "thread_contains": "strpos(lower(thread), lower({0})) > 0",
    "user_contains": "strpos(lower(end_user), lower({0})) > 0",
    "text": _MENTIONS,
}


class RunSearch(BaseModel):
    """Which runs to list. A run must meet every condition that is given."""

    status: RunStatus | None = None
    tenant: Name | None = Field(None, description="For the installation's admin, who sees all.")
    agent: Name | None = None
    principal: Name | None = Field(None, description="Who started the run.")
    thread: Name | None = Field(None, description="The thread's exact name.")
    user: Name | None = Field(None, description="The end user's exact name.")
    thread_contains: Name | None = Field(None, description="Part of that name, in any letter case.")
    user_contains: Name | None = Field(None, description="Part of that name, in any letter case.")
    since: Moment | None = Field(None, description="Started at or after it. UTC if it has no zone.")
    until: Moment | None = Field(None, description="Started before it. UTC if it has no zone.")
    text: Phrase | None = Field(
        None,
        description="The run's id, or part of its input, messages, arguments, results or output, "
        "in any letter case.",
    )
    metadata: list[Phrase] = Field(
        default_factory=list,
        max_length=20,
        description="`KEY=VALUE`, or `KEY` for any value. Repeat it for several.",
    )
    resource: Phrase | None = Field(None, description="The resource of one of the run's calls.")
    review: reviews.ReviewVerdict | None = Field(None, description="A reviewer's verdict.")

    async def numbers_between(self, db: Queryable) -> tuple[int, int]:
        """Return two numbers between which lie those of all runs in the search's period.

        Args:
            db: The database.
        """
        after, before = 0, _NO_NUMBER
        if self.since:
            after = (await db.fetchval(f"select {_FIRST_SINCE}", self.since) or _NO_NUMBER) - 1
        if self.until:
            before = (await db.fetchval(f"select {_LAST_UNTIL}", self.until) or 0) + 1
        return after, before

    def as_sql(self, values: list[Any], *, indexed: bool) -> str:
        """Return some of the conditions on a row of `runs`, each with an `and` before it.

        Args:
            values: The query's parameters so far, starting with the two that `access` describes.
                Those of the conditions are appended.
            indexed: Whether to return those that an index serves, or the others.
        """
        parameter = partial(add_parameter, values)
        conditions = [
            sql.replace("{0}", parameter(value))
            for name, sql in (_INDEXED if indexed else _UNINDEXED).items()
            if (value := getattr(self, name)) is not None
        ]
        for pair in () if indexed else self.metadata:
            key, equals, value = pair.partition("=")
            name = f"{parameter(key)}::text"
            test = f"= {parameter(value)}" if equals else "is not null"
            # The first test is much the cheaper, and leaves few runs for the second.
            conditions += [f"metadata->>{name} {test}", f"({READABLE_METADATA})->>{name} {test}"]
        return "".join(f" and {condition}" for condition in conditions)
