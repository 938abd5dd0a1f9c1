"""Collects a run's rows, and those of the earlier runs that it builds on, into an `Export`.

`export_format.py` says how an `Export` is written to a file.
"""

from dataclasses import replace

from pydantic import BaseModel

from latchwork.agents.definition import Definition
from latchwork.store import definitions
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database
from latchwork.store.db.unit import select
from latchwork.store.observations import ObservationRow
from latchwork.store.queries.disclosure import Disclosure
from latchwork.store.rows import (
    ApprovalRow,
    CallRow,
    EpochRow,
    MessageRow,
    ResultRow,
    RunRow,
    StepRow,
)

# This selects the run, the earlier runs of its thread or its fork's source, the run that it undoes,
# and any earlier undos of those.
_RELATED = """id in (
    with recursive chain as (
        select id, extends, undoes from runs where id = $1
        union select runs.id, runs.extends, runs.undoes
        from runs join chain on runs.id in (chain.extends, chain.undoes))
    select id from chain
    union select runs.id from runs join chain on runs.undoes = chain.id
    where number < (select number from runs where id = $1)
) order by number"""


class Export(BaseModel):
    """Everything that is needed to replay one run, or to compare it with another."""

    run: str
    """The id of the exported run."""
    runs: list[RunRow]
    """The run itself and the earlier runs that it builds on, oldest first."""
    children: list[RunRow]
    """The run's children, without their steps or calls. Each has an export of its own."""
    definitions: dict[str, Definition]
    permissions: dict[str, list[str]]
    """The permissions, at the time of export, of everyone who started a run or decided a call."""
    steps: list[StepRow]
    messages: list[MessageRow]
    calls: list[CallRow]
    results: list[ResultRow]
    approvals: list[ApprovalRow]
    epochs: list[EpochRow]
    """The instructions and tools that began each stretch of requests to the model."""
    observations: list[ObservationRow]
    """What hooks answered and how each run began, which a replay needs and no step says."""

    @property
    def row(self) -> RunRow:
        """The exported run's row."""
        return next(row for row in self.runs if row.id == self.run)

    @property
    def definition(self) -> Definition:
        """The definition of the agent that the exported run had."""
        return self.definitions[self.row.definition]

    def transcript(self) -> dict[int, MessageRow]:
        """Return the run's messages by number, including those it inherited from earlier runs.

        A call that has no result yet leaves a gap in the numbers.
        """
        runs = {row.id: row for row in self.runs}
        end_by_run = {self.run: self.row.next_message}
        current = self.row
        while current.extends:
            end_by_run[current.extends] = current.first_message
            current = runs[current.extends]
        kept = (row for row in self.messages if row.number < end_by_run.get(row.run, 0))
        return {row.number: row for row in sorted(kept, key=lambda row: row.number)}


async def export(database: Database, principal: Principal, run_id: str) -> Export:
    """Read a run's export from one snapshot of the database.

    Args:
        database: The database.
        principal: The caller. Tracebacks are left out unless they may see them.
        run_id: The run to export.

    Raises:
        RequestError: The run does not exist or was erased, or the caller is neither its starter
            nor an admin. Approvers are refused because an export holds the whole thread.
    """
    exported = await access.require_control(database, principal, run_id, "Exporting")
    disclosure = Disclosure.to(principal, exported)
    async with database.transaction() as db:
        await db.execute("set transaction isolation level repeatable read, read only")
        runs = await select(db, RunRow, _RELATED, run_id)
        ids = [run.id for run in runs]
        calls = await select(db, CallRow, "run = any($1) order by run, turn, position", ids)
        approvals = await select(db, ApprovalRow, "run = any($1) order by number", ids)
        epochs = await select(db, EpochRow, "run = any($1) order by first_native, id", ids)
        children = await select(db, RunRow, "parent = $1 order by number", run_id)
        digests = {row.definition for row in (*runs, *children)} | {it.definition for it in calls}
        digests |= {each for epoch in epochs for each in epoch.tools.values()}
        people = {run.principal for run in runs} | {each.decided_by or "" for each in approvals}
        sql = "select name, permissions from latchwork.principals where name = any($1) order by 1"
        permissions = {it["name"]: it["permissions"] for it in await db.fetch(sql, list(people))}
        steps = await select(db, StepRow, "run = any($1) order by run, number", ids)
        observations = await select(db, ObservationRow, "run = $1 order by id", run_id)
        return Export(
            run=run_id,
            runs=runs,
            children=children,
            definitions={each: await definitions.get(db, each) for each in sorted(digests - {""})},
            permissions=permissions,
            steps=[replace(step, detail=disclosure.detail(step.detail)) for step in steps],
            messages=await select(db, MessageRow, "run = any($1) order by number, run", ids),
            calls=calls,
            results=await select(db, ResultRow, "run = any($1) order by run, message", ids),
            approvals=approvals,
            epochs=epochs,
            observations=list(map(disclosure.observation, observations)),
        )
