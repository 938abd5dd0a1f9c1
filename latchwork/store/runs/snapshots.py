"""Reading a run without taking its lock, for an activity that is about to work on it."""

from dataclasses import dataclass
from datetime import datetime

from latchwork.store.auth.principals import IS_ACTIVE, Principal
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import build
from latchwork.store.errors import NotFound
from latchwork.store.rows import CallRow, RunRow

_CALL = ", ".join(f"calls.{name} as call_{name}" for name in CallRow.columns())
_SELECT = f"""
    select runs.*, {_CALL}, exact_clock() as now, permissions, vouched_at, suspended_at
    from runs left join latchwork.principals on name = principal and {IS_ACTIVE}
    left join tenants on tenants.tenant = runs.tenant
    left join calls on (calls.run, calls.turn, calls.position) = (id, $2, $3) where id = $1
"""


@dataclass(frozen=True)
class RunSnapshot:
    """A run as it was at one moment. It may be out of date by the time it is used.

    Attributes:
        run: The run's row.
        call: The call that was asked for, if any.
        principal: Who started the run, or None if they have been revoked.
        now: When it was read.
        is_suspended: Whether the run's tenant is suspended.
    """

    run: RunRow
    call: CallRow | None
    principal: Principal | None
    now: datetime
    is_suspended: bool


async def read_snapshot(
    db: Queryable, run_id: str, call: tuple[int, int] | None = None
) -> RunSnapshot:
    """Read a run and its principal in one query.

    Args:
        db: The database.
        run_id: The run.
        call: The turn and position of a call to read with it.

    Raises:
        NotFound: There is no such run.
    """
    record = await db.fetchrow(_SELECT, run_id, *(call or (None, None)))
    if record is None:
        raise NotFound(f"There is no run {run_id}.")
    name, granted = record["principal"], record["permissions"]
    return RunSnapshot(
        build(RunRow, record),
        build(CallRow, record, "call_") if record["call_run"] else None,
        None if granted is None else Principal.of(name, granted, record["vouched_at"]),
        record["now"],
        record["suspended_at"] is not None,
    )
