"""Finds the runs that must be erased together, by following the links along which content passes.

A run links to the run whose messages it `extends` (on a thread, or as a fork), to its `parent`, and
to the run that it `undoes`. The table `copies` links it to a run whose cached reply or business
key's result it was given. `HOLDERS` and `RELATIVES` are two choices of links to follow.
"""

from collections.abc import Collection
from datetime import datetime

from pydantic import BaseModel

from latchwork.machine.run import RunStatus
from latchwork.store.db.database import Connection, Queryable
from latchwork.store.guards.reuse import SAME_OWNER

QUERY_SECONDS = 600
"""How long a query about all of an erasure's runs may take. One user can have very many."""

# Each of these queries selects the runs that are one link away from the run `here`.
_BUILT_ON = """
    select id from runs where extends = here.id
    union all select id from runs where parent = here.id
    union all select id from runs where undoes = here.id
    union all values (here.parent), (here.undoes)
"""
HOLDERS = f"{_BUILT_ON} union all select run from copies where source = here.id and {SAME_OWNER}"
"""The links to the runs that hold a run's content. An erasure on request follows these.

Another owner's run that has only a copy of a result is left to `blanking`. The run that an undo
reverses is included, since it could otherwise be undone twice."""

# A toolset's calls do not extend each other, so their thread is followed by its label.
_ON_SAME_LABEL = """select id from runs where here.toolset_call and toolset_call
    and (tenant, principal) = (here.tenant, here.principal) and thread = here.thread
    and end_user is not distinct from here.end_user"""
RELATIVES = f"""{_BUILT_ON} union all values (here.extends)
    union all ({_ON_SAME_LABEL} and number > here.number order by number limit 1)
    union all ({_ON_SAME_LABEL} and number < here.number order by number desc limit 1)"""
"""The links to a run's thread, forks, parent, children and undos, in both directions. Retention
follows these."""


class RelatedRun(BaseModel, frozen=True):
    """A run's owner, its links, and what decides whether it can be erased."""

    id: str
    agent: str
    principal: str
    status: RunStatus
    task_queue: str
    status_since: datetime
    extends: str | None
    forked_from: str | None
    parent: str | None
    undoes: str | None
    in_doubt: list[str]
    """The labels of its calls that still hold locks: those that are running past their timeout, and
    irreversible ones whose outcome is unknown."""


async def related_runs(db: Queryable, start: Collection[str], links: str) -> list[RelatedRun]:
    """Return some runs and all that their links lead to, oldest first, omitting erased runs.

    Args:
        db: The database.
        start: The ids of the runs to start from.
        links: `HOLDERS` or `RELATIVES`.
    """
    records = await db.fetch(
        f"""with recursive reached (id) as (
                select unnest($1::text[])
                union select linked.id from reached join runs as here using (id),
                lateral ({links}) as linked (id))
            select id, agent, principal, status, status_since, extends, forked_from, parent, undoes,
                   task_queue,
                   array(select turn || '.' || position from calls
                         where run = id
                         and (overrunning or status = 'unknown' and effect = 'irreversible')
                         order by turn, position) as in_doubt
            from runs where id = any(array(select id from reached)) and erased_at is null
            order by number""",
        list(start),
        timeout=QUERY_SECONDS,
    )
    return [RelatedRun(**record) for record in records]


async def lock_related_runs(
    connection: Connection, start: Collection[str], links: str
) -> list[RelatedRun]:
    """Return what `related_runs` does, with the ended runs locked until the transaction ends.

    The locks stop any new run from linking to them. One may have done so just before, so the search
    repeats until it finds no more. Open runs are not locked: finding one prevents the erasure
    anyway, and a lock would only delay it.

    Args:
        connection: A connection in a transaction.
        start: The ids of the runs to start from.
        links: `HOLDERS` or `RELATIVES`.
    """
    locked: set[str] = set()
    while True:
        found = await related_runs(connection, start, links)
        if not (more := {run.id for run in found if run.status.ended} - locked):
            return found
        sql = "select from runs where id = any($1) for update"
        await connection.execute(sql, list(more), timeout=QUERY_SECONDS)
        locked |= more
