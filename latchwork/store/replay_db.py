"""The database in which a replay runs.

A replay runs the real activities, so it needs real tables. It gets them from a scratch database,
inside a transaction that is never committed. The functions here load an export into it, and make
the changes that came from outside the recorded run.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, cast

from latchwork.agents.definition import Definition
from latchwork.machine.call import CallStatus
from latchwork.settings import Settings
from latchwork.store import definitions
from latchwork.store.auth.principals import TENANTS
from latchwork.store.db import tenancy
from latchwork.store.db.database import Database, Queryable, atomically, open_database
from latchwork.store.db.unit import insert
from latchwork.store.queries.exports import Export
from latchwork.store.rows import CallRow, RunRow

_TO_RUN = ("run", TENANTS)
"""The permissions without which the replayed run would halt at once."""
_ENDING = (
    *("status", "output", "stop_reason", "stop_detail", "untrusted"),
    *("turn", "child_steps", "tool_calls", "tokens", "cost"),
)
"""The columns of a child run that its parent reads once the child has ended."""


@asynccontextmanager
async def open_replay_db(url: str, tenant: str) -> AsyncIterator[Database]:
    """Yield the scratch database inside a transaction that is rolled back afterwards.

    It has one connection, so only one task may use it at a time.

    Args:
        url: The scratch database.
        tenant: The tenant of the run that is replayed.
    """
    settings = Settings(database_url=url, migrate=True, pool_size=1)
    with tenancy.within(tenant):
        async with open_database(settings) as opened, atomically(opened.pool, keep=False) as db:
            await db.execute("set local idle_in_transaction_session_timeout = 0")
            yield Database(cast(Any, db), None)


async def insert_initial_rows(
    db: Queryable, export: Export, run: RunRow, definition: Definition
) -> None:
    """Insert an export's rows as they were when its run had just been accepted.

    Args:
        db: The scratch database.
        export: The recorded run.
        run: The run's row as it was at that moment.
        definition: The definition under which the run is replayed.
    """
    await db.executemany(
        "insert into latchwork.principals (name, permissions) values ($1, $2)",
        [
            (name, [*granted, *_TO_RUN] if name == run.principal else granted)
            for name, granted in sorted(export.permissions.items())
        ],
    )
    await db.executemany(
        "insert into definitions values ($1, $2)",
        [(name, each.model_dump(mode="json")) for name, each in export.definitions.items()],
    )
    await definitions.keep(db, definition)
    earlier = (*export.epochs, *export.results, *_calls_at_start(export), *export.approvals)
    await insert(
        db,
        *(replace(run if row.id == run.id else row, parent=None) for row in export.runs),
        *(row for row in earlier if vars(row)["run"] != run.id),
        *(row for row in export.messages if row.run != run.id or row.number < run.next_message),
        *(row for row in export.steps if row.run != run.id or row.number <= run.last_step),
    )


async def end_child(db: Queryable, call: CallRow, ended: RunRow) -> bool:
    """Give the child run that a call started its recorded ending, and return whether it exists.

    Args:
        db: The scratch database.
        call: The call.
        ended: The recorded child's row.
    """
    assignments = ", ".join(f"{name} = ${number}" for number, name in enumerate(_ENDING, 4))
    sql = f"""update runs set {assignments} where id = (
                  select child from calls where (run, turn, position) = ($1, $2, $3))
              returning true"""
    ending = (getattr(ended, name) for name in _ENDING)
    return bool(await db.fetchval(sql, *call.place, *ending))


async def grant(db: Queryable, principal: str, permissions: Iterable[str]) -> None:
    """Replace a principal's permissions, apart from those that any run needs.

    Args:
        db: The scratch database.
        principal: The principal's name.
        permissions: All that they may now do.
    """
    sql = "update latchwork.principals set permissions = $2 where name = $1"
    await db.execute(sql, principal, sorted({*permissions, *_TO_RUN}))


def _calls_at_start(export: Export) -> Sequence[CallRow]:
    """Return earlier runs' calls as they were before anything later resolved or undid them."""
    outcomes = [step for step in export.steps if step.kind == "tool"]
    settled_since = {
        (step.run, step.turn, step.position)
        for step in outcomes
        if step.detail.keys() & {"resolved_by", "late"} and step.created_at > export.row.created_at
    }
    unconfirmed = {(s.run, s.turn, s.position) for s in outcomes if s.status == "unconfirmed"}

    def before_settling(call: CallRow) -> CallRow:
        if call.place not in settled_since:
            return call
        status = CallStatus.UNCONFIRMED if call.place in unconfirmed else CallStatus.UNKNOWN
        return replace(call, status=status, misreported=False)

    calls = [replace(before_settling(call), overrunning=False) for call in export.calls]
    undoes = {row.id: row.undoes for row in export.runs if row.id != export.run}
    undone = {
        (undoes.get(call.run), str(call.arguments.get("of")))
        for call in calls
        if call.status is CallStatus.SUCCEEDED
    }
    return [replace(call, undone=(call.run, call.label) in undone) for call in calls]
