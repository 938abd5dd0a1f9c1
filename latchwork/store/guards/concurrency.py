"""Counts the calls of a tool that are executing, for the tool's `concurrency`.

Nothing is taken or given back. A call counts for as long as its row says that its body may be
running, so a crash can neither leak a place nor free one too early.
"""

from latchwork.store.db.database import advisory_lock
from latchwork.store.rows import CallRow
from latchwork.store.transaction import RunTransaction

# A started call that sleeps before another try, or whose callback has come, has no running body.
# Nor has one whose run lost its workflow, as far as anyone can tell.
_COUNT = """
    with others as not materialized (
        select calls.*, principal, detached, runs.status as run_status
        from latchwork.calls join latchwork.runs on runs.id = run
        where tool = $1 and ($2 or calls.tenant = current_tenant())
        and (run, calls.turn, position) <> ($3, $4, $5))
    select (select count(*) from others where overrunning or status = 'started'
            and wake_at is null and callback is null and run_status = 'running' and not detached),
           (select count(*) from others where wake_at is not null and wait = 'concurrency'
            and principal = $6 and tenant = current_tenant() and run_status = 'running')
"""


async def count_others(tx: RunTransaction, call: CallRow, *, shared: bool) -> tuple[int, int]:
    """Count a tool's other calls, and keep any more from starting until the transaction ends.

    Args:
        tx: The transaction of the call's run.
        call: The call that is about to start.
        shared: Whether all tenants' calls count, and not only those of the run's own.

    Returns:
        How many are executing, and how many of the same principal's wait for their turn.
    """
    await advisory_lock(tx.connection, "concurrency", None if shared else tx.run.tenant, call.tool)
    record = await tx.connection.fetchrow(_COUNT, call.tool, shared, *call.place, tx.run.principal)
    assert record, "A count always has a row."
    return record[0], record[1]
