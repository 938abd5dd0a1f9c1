"""Cancels or resumes all the runs that match a filter, as after a restore or an outage.

Each run is changed in a transaction of its own, by the function that changes a single run. So the
same permissions, steps and audit entries apply, and a run that cannot be changed holds up no other.
"""

from collections.abc import Awaitable, Callable
from typing import Literal

from pydantic import BaseModel, Field

from latchwork import views
from latchwork.agents.budget import Budget
from latchwork.machine.stops import StopReason
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database
from latchwork.store.errors import Invalid, RequestError
from latchwork.store.rows.runs import IS_OPEN
from latchwork.store.runs import steering
from latchwork.store.runs.starting import Name

RUNS_AT_ONCE = 200

Wake = Callable[..., None]
"""Takes the ids of runs whose outbox entries should be delivered."""


class RunFilter(BaseModel, extra="forbid"):
    """Which runs to change. A run must match every filter that is given."""

    agent: Name | None = None
    reason: StopReason | None = Field(None, description="Only runs that halted for this reason.")
    thread: Name | None = None
    user: Name | None = None
    runs: list[Name] | None = Field(None, description="Only these runs, such as a preview's.")
    preview: bool = Field(False, description="List the runs, but change nothing.")
    cursor: int | None = Field(None, ge=0, lt=2**63, description="The `next` of the last answer.")


class RunSelection(RunFilter):
    """Which open runs to cancel. A run must match every filter that is given."""

    status: Literal["running", "waiting", "halted"] | None = None


class BulkResumption(RunFilter):
    """Which halted runs to resume. A run must match every filter that is given."""

    budget: Budget | None = Field(None, description="The ceilings to change in each run.")


async def cancel(
    database: Database, principal: Principal, wanted: RunSelection, wake: Wake
) -> views.Batch:
    """Cancel one batch of the matching runs.

    Args:
        database: The database.
        principal: Who is asking. Runs that they may not steer do not match.
        wanted: The filters.
        wake: What is told of each change.

    Raises:
        Invalid: No filter is given.
    """
    if not wanted.model_dump(exclude={"preview", "cursor"}, exclude_none=True):
        raise Invalid("Say which runs to cancel, by status, agent, reason, thread, user or id.")

    async def cancel_one(run_id: str) -> None:
        if not wanted.preview:
            await steering.cancel(database, principal, run_id)
            wake(run_id)

    return await _for_each(database, principal, wanted, wanted.status, cancel_one)


async def resume(
    database: Database, principal: Principal, wanted: BulkResumption, wake: Wake
) -> views.Batch:
    """Resume one batch of the matching runs.

    Args:
        database: The database.
        principal: Who is asking. Runs that they may not steer do not match.
        wanted: The filters, and the ceilings to change.
        wake: What is told of each change.
    """
    resumed: set[str] = set()

    async def resume_one(run_id: str) -> None:
        if run_id in resumed:  # It is a child, and was resumed with its parent.
            return
        await steering.require_higher_ceiling(database, principal, run_id, wanted.budget)
        if wanted.preview:
            await steering.require_resumable(database, principal, run_id, wanted.budget)
        else:
            woken = await steering.resume(database, principal, run_id, wanted.budget, {})
            resumed.update(woken)
            wake(*woken)

    return await _for_each(database, principal, wanted, "halted", resume_one)


async def _for_each(
    database: Database,
    principal: Principal,
    wanted: RunFilter,
    status: str | None,
    change: Callable[[str], Awaitable[None]],
) -> views.Batch:
    """Apply a change to the next matching runs, oldest first, so parents before their children."""
    records = await database.pool.fetch(
        f"""select id, number, agent, tenant, status,
                   case status when 'halted' then stop_reason end as reason
            from runs where {access.STEERS_RUN} and {IS_OPEN} and number > $3
            and ($4::text is null or status = $4) and ($5::text is null or agent = $5)
            and ($6::text is null or (status, stop_reason) = ('halted', $6))
            and ($7::text is null or thread = $7) and ($8::text is null or end_user = $8)
            and ($9::text[] is null or id = any($9)) order by number limit $10""",
        *(principal.id, list(principal.permissions), wanted.cursor or 0, status),
        *(wanted.agent, wanted.reason, wanted.thread, wanted.user, wanted.runs, RUNS_AT_ONCE),
    )
    runs = [views.BatchRun(**record) for record in records]
    for run in runs:
        try:
            with tenancy.within(run.tenant):
                await change(run.id)
        except RequestError as error:
            run.obstacle = str(error)
    after = str(records[-1]["number"]) if len(records) == RUNS_AT_ONCE else None
    return views.Batch(preview=wanted.preview, items=runs, next=after)
