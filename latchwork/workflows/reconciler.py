"""The sweep, which finds runs whose rows and workflows disagree, for `reconcile.py` to repair.

They can disagree when someone terminates or resets a workflow in Temporal, or when either database
is restored from a backup. Every process offers to sweep, and one of them gets each sweep.

- Every sweep resumes the runs that a deploy has unblocked, and checks the workflows that have ended
  abnormally since the last sweep. It also adds the latest charges to the running totals.
- After a restart of Postgres, it looks for signs that the restart was a restore.
- Once a minute it also holds a *roll call*, which compares all open runs with all running
  workflows, and wakes runs that have stalled.

The sweep asks Temporal for lists and counts, and about a single workflow only where these disagree
with the rows. So waiting runs cost next to nothing. An *attached* run is an open run that should
have a workflow.
"""

import json
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio.client import Client

from latchwork import names
from latchwork.store import totals
from latchwork.store.db.database import Database
from latchwork.store.recovery import detaching, restores, sweeps
from latchwork.store.runs import steering
from latchwork.store.workers import deploys, presence
from latchwork.workflows import reconcile
from latchwork.workflows.connection import RPC_TIMEOUT

SWEEP_SECONDS = 2
ROLL_CALL_EVERY = timedelta(minutes=1)
QUIET = timedelta(seconds=10)
"""How long a workflow may lag behind its rows before a roll call asks why."""
TIME_TO_FINISH = timedelta(minutes=10)
"""How long an ended run's workflow is left to finish by itself, which an outage can delay."""
_MOST_STALLED = 500
"""The most stalled runs that one roll call asks about. A backlog can make every run look so."""
_IDS_PER_QUERY = 1000
_LIST_LAG = timedelta(seconds=30)
"""The margin for Temporal's lists, which lag and use its own clock. A roll call finds the rest."""
_LIST_TIMEOUT = timedelta(minutes=1)
"""This is long because mutations wait for a list after a restart, and a retry only adds load."""

_RUNS = f"WorkflowType = '{names.RUN_WORKFLOW}'"
_ENDED_ABNORMALLY = "ExecutionStatus IN ('Terminated', 'TimedOut', 'Failed', 'Canceled')"

Connect = Callable[[], Awaitable[Client]]


async def sweep(database: Database, connect: Connect) -> None:
    """Do one sweep, unless another process has claimed this interval's.

    Args:
        database: The database.
        connect: Returns the Temporal client. It is called only after the work that needs none.
    """
    if claimed := await sweeps.claim(database.pool, timedelta(seconds=SWEEP_SECONDS)):
        try:
            await _sweep(database, connect, claimed)
        except Exception:
            await sweeps.release_claim(database.pool)
            raise


async def _sweep(database: Database, connect: Connect, claimed: sweeps.Sweep) -> None:
    restart = await restores.check(database)
    await totals.add_up(database.pool)
    served = await presence.served_again(database.pool)
    for run_id in (*served, *await deploys.halted_under_other_code(database.pool)):
        await steering.resume_if_cause_is_gone(database, run_id)
    temporal = await connect()
    if restart:
        await _look_for_a_restore(temporal, database, restart)
    # Temporal treats an open workflow as closing in the far future. Without the upper bound, it
    # would read all of those too.
    since, until = (claimed.swept_at - _LIST_LAG).isoformat(), (claimed.now + _LIST_LAG).isoformat()
    closed = f"CloseTime BETWEEN '{since}' AND '{until}'"
    ended = await _list_workflows(temporal, f"{_ENDED_ABNORMALLY} AND {closed}")
    for run_id in await sweeps.attached_among(database.pool, ended):
        await reconcile.inspect(temporal, database, run_id, closed=ended[run_id])
    await sweeps.finish(database.pool, claimed)
    if claimed.roll_call:
        await sweeps.postpone_roll_call(database.pool, ROLL_CALL_EVERY)
        await detaching.abandon_overdue(database)
        for run_id in await sweeps.stalled(database.pool, QUIET, _MOST_STALLED):
            await reconcile.wake_if_asleep(temporal, database, run_id)
        await _compare_open_runs(temporal, database)


async def _look_for_a_restore(
    temporal: Client, database: Database, restart: restores.Restart
) -> None:
    """Decide whether a restart of Postgres was really a restore from a snapshot.

    Postgres cannot tell that from a crash. After a restore, though, Temporal knows of runs that
    began or ended later than the rows show.
    """
    for task_queue in await sweeps.task_queues(database.pool):
        since = f"{_on(task_queue)} AND StartTime > '{restart.swept_at.isoformat()}'"
        started = await _list_workflows(temporal, since)
        if unknown := await sweeps.unknown_among(database.pool, started):
            await restores.declare(database, f"it lacks {min(unknown)}, which Temporal has run")
            return
        attached = await sweeps.attached_on(database.pool, task_queue)
        for run_id in attached.difference(await _list_workflows(temporal, _running_on(task_queue))):
            await reconcile.inspect(temporal, database, run_id, restarted=True)
    await restores.accept_restart(database.pool, restart)


async def _compare_open_runs(temporal: Client, database: Database) -> None:
    """Find open runs with no workflow, and running workflows that should have ended.

    The list of recently closed workflows shows neither.
    """
    pool = database.pool
    for task_queue in await sweeps.task_queues(pool):
        attached, running = await sweeps.attached_on(pool, task_queue), _running_on(task_queue)
        if await _matches_exactly(temporal, running, sorted(attached)):
            continue
        present = set(await _list_workflows(temporal, running))
        for run_id in attached - present:
            await reconcile.inspect(temporal, database, run_id)
        extra = present - attached
        for run_id in await sweeps.unknown_among(pool, extra):
            await reconcile.terminate(temporal, run_id, "Latchwork's database has no such run.")
        for run_id in await sweeps.ended_among(pool, extra, TIME_TO_FINISH):
            await reconcile.terminate(temporal, run_id, "The run has already ended.")
        for run_id in await sweeps.detached_among(pool, extra):
            await reconcile.wake(database, run_id)  # Delivering this terminates the workflow.


async def _matches_exactly(temporal: Client, condition: str, run_ids: list[str]) -> bool:
    """Return whether the workflows that meet a condition are exactly those of the given runs.

    It counts them in batches of ids, which costs far less than listing them.
    """

    async def count(query: str) -> int:
        counted = await temporal.count_workflows(f"{_RUNS} AND {query}", rpc_timeout=RPC_TIMEOUT)
        return counted.count

    if await count(condition) != len(run_ids):
        return False
    for start in range(0, len(run_ids), _IDS_PER_QUERY):
        batch = run_ids[start : start + _IDS_PER_QUERY]
        named = ", ".join(map(json.dumps, batch))
        if await count(f"{condition} AND WorkflowId IN ({named})") != len(batch):
            return False
    return True


def _on(task_queue: str) -> str:
    return f"TaskQueue = {json.dumps(task_queue, ensure_ascii=False)}"


def _running_on(task_queue: str) -> str:
    return f"{_on(task_queue)} AND ExecutionStatus = 'Running'"


async def _list_workflows(temporal: Client, condition: str) -> dict[str, str]:
    """Map the id of each run whose workflow meets a condition to that of its newest execution."""
    found: dict[str, str] = {}
    query = f"{_RUNS} AND {condition}"
    async for each in temporal.list_workflows(query, rpc_timeout=_LIST_TIMEOUT):
        found.setdefault(each.id, each.run_id)
    return found
