"""Erases a run, a thread or a user, together with every run that holds their content.

An erasure is one transaction, so it removes everything or nothing. An *obstacle* prevents it: a run
that is still open, or one with a call whose outcome is in doubt.
"""

from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, Field, model_validator

from latchwork import views
from latchwork.machine.stops import StopReason
from latchwork.store import audit, endpoints
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.browsing import PLAN_AFRESH, browsing
from latchwork.store.db.database import Connection, Database, advisory_lock
from latchwork.store.db.unit import select
from latchwork.store.erasure import blanking, lineage, scrubbing
from latchwork.store.erasure.lineage import RelatedRun
from latchwork.store.errors import Conflict, Forbidden, Invalid, NotFound
from latchwork.store.runs import steering
from latchwork.store.runs.starting import Name
from latchwork.store.schedules.schedules import ScheduleRow
from latchwork.store.transaction import run_transaction

PERMISSION = "erase"
OBSTACLES_NAMED = 5
RUNS_AT_ONCE = 500

# This selects every run that is not yet erased and every schedule, each with its owner.
_OWNED = """
    select id, tenant, principal, end_user, thread, coalesce(forked_from, undoes, parent) as source
    from runs where erased_at is null
    union all select id, tenant, principal, run->>'user', run->>'thread', null from schedules
"""


class ErasureSubject(BaseModel, extra="forbid"):
    """What a request asks to erase: a run, a thread, or all of a user's runs."""

    run: Name | None = None
    thread: Name | None = Field(None, description="With its `user`, if it has one.")
    user: Name | None = Field(None, description="Alone, it means all of their runs.")
    principal: Name | None = Field(None, description="Whose thread or user, for an admin.")

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.run) == bool(self.thread or self.user) or (self.run and self.principal):
            raise ValueError("give either a `run`, or a `thread`, a `user` or both")
        return self

    @property
    def kind(self) -> str:
        """Which of "run", "thread" and "user" the request names."""
        return "run" if self.run else "thread" if self.thread else "user"


@dataclass(frozen=True)
class ErasureScope:
    """Everything that an erasure removes."""

    chosen: set[str]
    """The ids of the runs and schedules that the request itself names."""
    runs: list[RelatedRun]
    """The chosen runs and all that must be erased with them, oldest first."""
    schedules: list[ScheduleRow]

    def view(self, *, erased: bool) -> views.Erasure:
        """Return the API's answer, which says why each run is included and what is in the way.

        Args:
            erased: The erasure was carried out, and not only previewed.
        """
        ids = {run.id for run in self.runs}
        needed: dict[str | None, str] = {}
        for run in sorted(self.runs, key=lambda run: run.id in self.chosen):
            needed |= {run.parent: f"the parent of {run.id}", run.undoes: f"undone by {run.id}"}

        def why(run: RelatedRun) -> str:
            sources = {
                "a child of": run.parent,
                "an undo of": run.undoes,
                "a fork of": run.forked_from,
                "on the thread after": run.extends,
            }
            links = (f"{how} {source}" for how, source in sources.items() if source in ids)
            copy = "given a cached reply or a keyed result"
            return "asked for" if run.id in self.chosen else next(links, needed.get(run.id, copy))

        runs = [views.ErasedRun(**vars(r), why=why(r), obstacle=_obstacle(r)) for r in self.runs]
        return views.Erasure(erased=erased, runs=runs, schedules=[it.id for it in self.schedules])


async def preview(
    database: Database, principal: Principal, subject: ErasureSubject
) -> ErasureScope:
    """Return what an erasure would remove, and change nothing.

    Args:
        database: The database.
        principal: The caller, who needs the permission `erase`.
        subject: What to erase.

    Raises:
        Forbidden: The caller lacks that permission, or is not an admin and another principal's runs
            would be erased.
        NotFound: The subject is a run that does not exist, or that is not the caller's.
        Invalid: The subject is ambiguous without a `user` or a `principal`.
    """
    async with browsing(database.pool, principal.id) as connection:
        chosen = await _choose(connection, principal, subject)
        runs = await lineage.related_runs(connection, chosen, lineage.HOLDERS)
        _require_owned(principal, runs)
        return ErasureScope(chosen, runs, await _schedules(connection, chosen))


async def cancel_open(
    database: Database, principal: Principal, subject: ErasureSubject
) -> list[str]:
    """Ask the open runs that an erasure would remove to stop, and return their ids.

    Args:
        database: The database.
        principal: The caller.
        subject: What is to be erased.

    Raises:
        Conflict: A call is in doubt. That would prevent the erasure anyway, so nothing is
            cancelled.
        RequestError: As for `preview`.
    """
    runs = (await preview(database, principal, subject)).runs
    _require_no_obstacle([run for run in runs if run.in_doubt])
    return await cancel_runs(database, principal, [run.id for run in runs if not run.status.ended])


async def cancel_runs(database: Database, principal: Principal, stopping: list[str]) -> list[str]:
    """Ask some runs to stop because they are to be erased, and return their ids.

    Args:
        database: The database.
        principal: Who erases them. Their rights have been checked.
        stopping: The runs' ids.
    """
    for run_id in stopping:
        async with run_transaction(database, run_id) as tx:
            said = f"Cancelled by {principal.id}, to be erased."
            await steering.request_stop(tx, StopReason.CANCELLED, said, by=principal.id)
    return stopping


async def erase(database: Database, principal: Principal, subject: ErasureSubject) -> ErasureScope:
    """Erase the subject's runs, delete its schedules, and return what was removed.

    Args:
        database: The database.
        principal: The caller.
        subject: What to erase.

    Raises:
        Conflict: One of the runs is open, or has a call in doubt.
        RequestError: As for `preview`.
    """
    # `_choose` checks this too, but a caller without the permission must not take the lock.
    principal.require(PERMISSION, "Erasing")
    async with database.pool.slow_turn(principal.id), database.transaction() as connection:
        await connection.execute(PLAN_AFRESH)
        await advisory_lock(connection, tenancy.qualified("erasure"))
        # Schedules go first, so that a run which one is just starting is found below.
        schedules = await _schedules(connection, await _choose(connection, principal, subject))
        await _delete_schedules(connection, [each.id for each in schedules], principal.id)
        chosen = await _choose(connection, principal, subject)
        runs = await lineage.lock_related_runs(connection, chosen, lineage.HOLDERS)
        _require_owned(principal, runs)
        _require_no_obstacle(runs)
        ids = [run.id for run in runs]
        # A chosen run that retention has already erased can still have copies.
        await blanking.blank_copies(connection, {*ids, *chosen}, principal.id)
        await scrubbing.scrub(connection, ids, principal.id, subject.kind)
    return ErasureScope(chosen, runs, schedules)


async def erase_tenant(database: Database, actor: str) -> None:
    """Erase all of the current tenant's runs in batches, and delete its schedules and endpoints.

    Args:
        database: The database.
        actor: The id of whoever asked for it.

    Raises:
        Conflict: Some runs cannot be erased yet. All that do not depend on those have been.
    """
    async with database.transaction() as connection:
        schedules = [id for (id,) in await connection.fetch("select id from schedules")]
        await _delete_schedules(connection, schedules, actor)
        await delete_tenant_leftovers(connection, actor)
    sql = """select id, number from runs where tenant = current_tenant() and erased_at is null
             and number > $1 order by 2 limit $2"""
    after = 0
    kept: dict[str, RelatedRun] = {}
    while batch := await database.pool.fetch(sql, after, RUNS_AT_ONCE):
        async with database.transaction() as connection:
            await advisory_lock(connection, tenancy.qualified("erasure"))
            ids, after = [id for id, _ in batch], batch[-1]["number"]
            runs = await lineage.lock_related_runs(connection, ids, lineage.HOLDERS)
            kept |= {run.id: run for run in runs if _obstacle(run)}
            needed = await lineage.related_runs(connection, list(kept), lineage.RELATIVES)
            free = {run.id for run in runs} - {run.id for run in needed}
            await scrubbing.scrub(connection, sorted(free), actor, "tenant")
    _require_no_obstacle(list(kept.values()), "The tenant is suspended, but not yet wholly erased.")


async def delete_tenant_leftovers(connection: Connection, actor: str | None) -> None:
    """Delete what the current tenant has that belongs to no run or schedule.

    Args:
        connection: A connection that is in a transaction.
        actor: The id of whoever asked for it, if anyone did.
    """
    for (id,) in await connection.fetch("select id from endpoints"):
        await endpoints.remove(connection, id, actor)
    await connection.execute("delete from callbacks where run is null")
    await connection.execute("delete from slack_users")


async def _delete_schedules(connection: Connection, ids: list[str], actor: str) -> None:
    for id in ids:
        await connection.execute("delete from schedules where id = $1", id)
        await audit.append(connection, f"schedule:{id}", "schedule.erased", actor)


async def _choose(
    connection: Connection, principal: Principal, subject: ErasureSubject
) -> set[str]:
    """Check the caller's permission, and return the ids of the subject's runs and schedules."""
    principal.require(PERMISSION, "Erasing")
    if subject.principal not in (None, principal.id):
        principal.require("admin", "Erasing what another principal started")
    owner = subject.principal or (None if principal.can("admin") else principal.id)
    if subject.run:
        sql = "select true from runs where id = $1 and principal = coalesce($2, principal)"
        if not await connection.fetchval(sql, subject.run, owner):
            raise NotFound(f"There is no run {subject.run}.")
        return {subject.run}
    found = await connection.fetch(
        f"""select * from ({_OWNED}) as owned where ($3::text is null or principal = $3)
            and tenant = current_tenant()
            and ($1::text is null or end_user = $1) and ($2::text is null or thread = $2)""",
        *(subject.user, subject.thread, owner),
        timeout=lineage.QUERY_SECONDS,
    )
    exact = [each for each in found if each["end_user"] == subject.user]
    if found and not exact:
        raise Invalid(f"Thread {subject.thread!r} belongs to a user. Name the `user` too.")
    # Derived runs are not counted: an admin who forks or undoes a user's run is not a second owner.
    if len(owners := sorted({each["principal"] for each in exact if not each["source"]})) > 1:
        raise Invalid(
            f"Several principals have such a {subject.kind}: {', '.join(owners)}. "
            "Name one as the `principal`."
        )
    return {each["id"] for each in exact}


async def _schedules(connection: Connection, chosen: set[str]) -> list[ScheduleRow]:
    return await select(connection, ScheduleRow, "id = any($1) order by number", list(chosen))


def _require_owned(principal: Principal, runs: list[RelatedRun]) -> None:
    if not principal.can("admin") and any(run.principal != principal.id for run in runs):
        raise Forbidden(
            "Another principal's fork or undo builds on this and would be erased too, "
            "so it takes an admin. Nothing was erased."
        )


def _require_no_obstacle(runs: list[RelatedRun], outcome: str = "Nothing was erased.") -> None:
    if obstacles := [f"{run.id} {why}." for run in runs if (why := _obstacle(run))]:
        more = len(obstacles) - OBSTACLES_NAMED
        rest = [f"A preview lists {more} more."] if more > 0 else []
        raise Conflict(" ".join([outcome, *obstacles[:OBSTACLES_NAMED], *rest]))


def _obstacle(run: RelatedRun) -> str | None:
    # With the call's arguments erased, nobody could find out its outcome and free its resource.
    if run.in_doubt:
        calls = ", ".join(run.in_doubt)
        return (
            f"has a call still running or in doubt ({calls}): resume it with the outcome, or wait"
        )
    return None if run.status.ended else f"is {run.status}: cancel it, or let it end"
