"""`RunTransaction`, through which every change to a run is made.

It holds the run's row lock, so deciding an approval, cancelling the run and starting a call cannot
race. Its methods change rows in memory. When they are written, the transaction also masks their
content, extends the audit log and reports the new steps to telemetry, so that no caller can forget
to.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from latchwork import feedback
from latchwork.agents.definition import Definition
from latchwork.attachment import Attachment
from latchwork.machine.call import CallStatus, Effect, has_result
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.redaction import mask
from latchwork.steps import StepKind
from latchwork.store import audit, definitions, observations, progress, transcripts
from latchwork.store.db import tenancy
from latchwork.store.db.commits import CommittedChange
from latchwork.store.db.database import Connection, Database, Queryable, report_on_commit
from latchwork.store.db.unit import UnitOfWork, build, select
from latchwork.store.errors import NotFound
from latchwork.store.rows import (
    ApprovalRow,
    ApprovalStatus,
    CallRow,
    MessageRow,
    OutboxRow,
    ResultRow,
    RunRow,
    StepRow,
)
from latchwork.text import clean, jsonable
from latchwork.transcript import Message

RESEND_AFTER = timedelta(seconds=3)
"""How long the writer of an outbox entry has to deliver it, before any sweep may."""

IS_UNUSED_APPROVAL = """(approvals.status = 'approved' and exists (
    select from calls where status in ('proposed', 'cleared', 'blocked')
    and (run, turn, position) = (approvals.run, approvals.turn, approvals.position)))"""
"""SQL for whether a row of `approvals` was granted for a call that has not started."""

# A pending call's locks are the resource $1 and the business keys $2.
_WAKE_CALLS_BEHIND = """
    insert into outbox (run, action, due_at) select distinct run, 'wake', clock() from calls
    where status = 'blocked' and wait <> 'timer'
    and (resource = $1 or business_key = any($2) or former_keys && $2)
"""
_WAKE_OTHER_TENANTS = """
    insert into latchwork.outbox (tenant, run, action, due_at)
    select distinct tenant, run, 'wake', clock() from latchwork.calls
    where status = 'blocked' and wait = 'stuck_lock' and shared_resource and resource = $1
    and tenant <> current_tenant()
"""

# The clock is read outside the locking query, so that it gives the time after any wait for the
# lock.
_LOCK = """
    with locked as (select * from runs where id = $1 for no key update)
    select locked.*, exact_clock() as now, exists (
        select from tenants where tenant = locked.tenant
        and coalesce(daily_cap, monthly_cap) is not null) as is_capped
    from locked
"""


@dataclass(frozen=True)
class Result:
    """What a tool returned, as opposed to Latchwork's explanation of why it returned nothing."""

    text: str
    """What the model is shown."""
    note: str = ""
    """Latchwork's own remark to the model about the result."""
    whole: str | None = None
    """The full result, if `text` is only a part. The model gets a handle with which to read it."""
    kept: str | None = None
    """The full result, to store for an undo hook or a business key without giving a handle."""
    form: str | None = None
    """How the stored result is to be read, as in `ResultRow.form`."""
    failed: bool = False
    """Whether `text` explains why the model is shown no result."""
    quoted: str = ""
    """The part of that explanation which Latchwork did not write. The model is shown it as data."""
    sources: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def failure(cls, text: str, quoted: str) -> "Result":
        """Return an explanation of a failure that quotes someone else's words.

        Args:
            text: The whole explanation.
            quoted: The part of it that could be a stranger's, such as an exception's message.
        """
        return cls(clean(text), failed=True, quoted=clean(quoted))


@asynccontextmanager
async def run_transaction(database: Database, run_id: str) -> AsyncIterator["RunTransaction"]:
    """Lock a run and yield its transaction, which is committed unless the block raises.

    If the block sets a child running, or stops or restarts its clock, its parent follows.

    Args:
        database: The database.
        run_id: The run's id.

    Raises:
        NotFound: There is no such run.
    """
    # A job that spans all tenants changes each run within that run's own tenant.
    with tenancy.within(tenancy.current() or await tenant_of(database.pool, run_id)):
        async with database.transaction() as connection:
            tx = await lock_run(connection, run_id)
            was_idle = tx.run.status is not RunStatus.RUNNING
            asleep_since = tx.run.asleep_since
            yield tx
            await tx.flush()
    if was_idle or tx.run.asleep_since != asleep_since:
        await update_parent(database, tx.run)


async def update_parent(database: Database, child: RunRow) -> None:
    """Make a running child's parent count as running, and spend `seconds` only if the child does.

    Call this only after the child's commit. A cancel locks a parent before its children, so the
    opposite order could deadlock.

    Args:
        database: The database.
        child: Any run. Nothing happens unless it is running and has a parent.
    """
    if child.parent and child.status is RunStatus.RUNNING:
        async with run_transaction(database, child.parent) as tx:
            if tx.run.status is RunStatus.WAITING:
                tx.set_status(RunStatus.RUNNING)
            await tx.update_clock()


async def tenant_of(db: Queryable, run_id: str) -> str | None:
    """Return the tenant of any run, whichever tenant is current, or None if there is no such run.

    Args:
        db: The database.
        run_id: The run's id.
    """
    tenant: str | None = await db.fetchval(
        "select tenant from latchwork.runs where id = $1", run_id
    )
    return tenant


async def lock_run(connection: Connection, run_id: str) -> "RunTransaction":
    """Lock a run inside an existing transaction. The caller must `flush` what it changes.

    Args:
        connection: A connection that is in a transaction.
        run_id: The run's id.

    Raises:
        NotFound: There is no such run.
    """
    record = await connection.fetchrow(_LOCK, run_id)
    if record is None:
        raise NotFound(f"There is no run {run_id}.")
    tx = RunTransaction(connection, build(RunRow, record), record["now"])
    tx.is_capped = record["is_capped"]
    tx.track(tx.run)
    return tx


class RunTransaction(UnitOfWork):
    """A unit of work on one locked run. Get one from `run_transaction`.

    Change `tx.run` and the rows that the methods return in place. Use `tx.now` as the time, so that
    everything in the transaction has the same one.

    Args:
        connection: A connection that is in a transaction, and holds the run's row lock.
        run: The run.
        now: The time on the database's clock.
    """

    def __init__(self, connection: Connection, run: RunRow, now: datetime) -> None:
        super().__init__(connection)
        self.run = run
        self.now = now
        self.is_capped = True
        """Whether the run's tenant may have an overall cap. Most have none, which saves a query."""
        self.said: dict[int, Any] = {}
        """The stored form of each message that it has written, by number, for the cache."""

    async def definition(self) -> Definition:
        """Return the definition of the agent, as the run pinned it."""
        return await definitions.get(self.connection, self.run.definition)

    async def masked(self, content: Any) -> Any:
        """Return content as it may be stored, under the run's rules of redaction.

        Args:
            content: JSON data.
        """
        return mask(content, (await self.definition()).redact)

    async def flush(self) -> None:
        """Write the changes so far, with their audit entries.

        Raises:
            Conflict: Rows were added to a run that has been erased.
        """
        # An erased run takes no new rows, not even a result that comes late.
        if self._added:
            self.run.require_content()
        observations.record_initial_state(self, self.run)
        await audit.extend(self, self.run, self.now)
        if steps := [step for step, before in self.pending(StepRow) if not before]:
            change = CommittedChange.of(
                self.run, steps, self.pending(CallRow), self.pending(ApprovalRow)
            )
            report_on_commit(self.connection, change)
        for row, before in self.pending(MessageRow):
            if not before:
                self.said[row.number] = await self.masked(row.body)
        await super().flush()

    async def calls(self, turn: int) -> list[CallRow]:
        """Return the calls of a turn, in the model's order.

        Args:
            turn: The turn's number.
        """
        return list(map(self.track, await calls_of_turn(self.connection, self.run.id, turn)))

    async def call(self, turn: int, position: int) -> CallRow:
        """Return one of the run's calls.

        Args:
            turn: The turn's number.
            position: The call's place in the turn, from 0.

        Raises:
            NotFound: There is no such call, as when a failover has lost it.
        """
        where = "run = $1 and turn = $2 and position = $3"
        if calls := await self.load(CallRow, where, self.run.id, turn, position):
            return calls[0]
        raise NotFound(f"{self.run.id} has no call {turn}.{position}.")

    async def calls_in_doubt(self) -> list[CallRow]:
        """Return the run's calls that may or may not have taken effect, oldest first."""
        where = "run = $1 and status in ('unknown', 'unconfirmed') order by turn, position"
        return await self.load(CallRow, where, self.run.id)

    async def latest_approval(self, call: CallRow) -> ApprovalRow | None:
        """Return a call's newest approval, whatever its status, or None if it has none.

        Args:
            call: The call.
        """
        where = "run = $1 and turn = $2 and position = $3 order by number desc limit 1"
        return next(iter(await self.load(ApprovalRow, where, *call.place)), None)

    async def pending_approvals(self) -> list[ApprovalRow]:
        """Return the run's approvals that wait for a decision, oldest first."""
        where = "run = $1 and status = 'pending' order by number"
        loaded = await self.load(ApprovalRow, where, self.run.id)
        # The query cannot see that this transaction has closed one and not yet written it.
        return [approval for approval in loaded if approval.status is ApprovalStatus.PENDING]

    async def open_approvals(self) -> list[ApprovalRow]:
        """Return the approvals that can still expire: the pending, and the granted but unused."""
        where = f"run = $1 and (status = 'pending' or {IS_UNUSED_APPROVAL}) order by number"
        loaded = await self.load(ApprovalRow, where, self.run.id)
        still_open = (ApprovalStatus.PENDING, ApprovalStatus.APPROVED)
        return [approval for approval in loaded if approval.status in still_open]

    def step(
        self,
        kind: StepKind,
        name: str,
        text: str | None = None,
        *,
        status: str | None = None,
        call: CallRow | None = None,
        message: int | None = None,
        seconds: float | None = None,
        **detail: Any,
    ) -> None:
        """Add a step to the run's record. `latchwork.steps` says what each kind may hold.

        Args:
            kind: The kind of step.
            name: The principal, model, tool, guard or reason that it is about.
            text: Its text, unless a message holds that.
            status: Its status, if its kind has one.
            call: The call that it is about.
            message: The number of the message that holds its text.
            seconds: How long it took.
            **detail: Its detail. Values that are None are left out.
        """
        self.run.last_step += 1
        self.add(
            StepRow(
                run=self.run.id,
                number=self.run.last_step,
                turn=call.turn if call else self.run.turn,
                position=call.position if call else None,
                kind=kind,
                name=name,
                status=status,
                message=message,
                text=text and clean(text),
                detail={key: jsonable(value) for key, value in detail.items() if value is not None},
                seconds=seconds,
                created_at=self.now,
            )
        )

    def append(self, message: Message) -> int:
        """Add a message to the end of the transcript, and return its number.

        Args:
            message: The message.
        """
        number = self.reserve_message()
        self._write(number, message)
        return number

    def tell_model(self, guard: str, text: str, **detail: Any) -> None:
        """Tell the model what a guard found, and record that as a step.

        Args:
            guard: The guard's name.
            text: What the model is told.
            **detail: The step's detail.
        """
        self.step("guard", guard, message=self.append(Message("user", clean(text))), **detail)

    def reserve_message(self) -> int:
        """Take the next number in the transcript, for a message that may be written later."""
        self.run.next_message += 1
        return self.run.next_message - 1

    async def settle(
        self, call: CallRow, status: CallStatus, outcome: Result | str, **detail: Any
    ) -> None:
        """Give a call its outcome, free its locks, and give the model the result.

        An irreversible call whose outcome is unknown gets only its status and a step. It keeps its
        locks, and the model is told nothing until the outcome is known.

        Args:
            call: The call.
            status: The call's new status.
            outcome: What the tool returned, or a sentence that says why it returned nothing.
            **detail: The step's detail.
        """
        call.move(status)
        self.run.set_asleep(False, self.now)
        if not has_result(status, call.effect):
            text = outcome.text if isinstance(outcome, Result) else outcome
            self.step("tool", call.tool, text, status=status, call=call, **detail)
            return
        if call.resource or call.business_key:
            await self.release(call)
        self.answer(call, outcome, **detail)

    def answer(self, call: CallRow, outcome: Result | str, **detail: Any) -> None:
        """Write a call's result in the place that the transcript keeps for it, and add a step.

        Messages never change. If the place has been filled already, only the step is added.

        Args:
            call: The call, with its new status.
            outcome: What the tool returned, or a sentence that says why it returned nothing.
            **detail: The step's detail.
        """
        result = outcome if isinstance(outcome, Result) else Result(clean(outcome))
        returned = (result.whole or result.text) if result.kept is None else result.kept
        # The full result is stored if something will need it: a mutation's for its business key and
        # its undo hook, a long one for `read_result`, and any for a toolset's caller.
        is_needed = call.effect is not Effect.READ or self.run.toolset_call
        if result.whole or (is_needed and call.status is CallStatus.SUCCEEDED):
            self.add(ResultRow(run=call.run, message=call.message, text=returned, form=result.form))
        if call.answered:
            call.misreported = call.status is CallStatus.SUCCEEDED
            self.step("tool", call.tool, result.text, status=call.status, call=call, **detail)
            return
        call.answered = True
        note = f"{feedback.edited(call.arguments) if call.edited else ''} {result.note}".strip()
        message = Message(
            "tool",
            result.text,
            tool=call.tool,
            failed=result.failed or not isinstance(outcome, Result),
            note=note,
            quoted=result.quoted,
            sources=result.sources,
            attachments=result.attachments,
        )
        message = self._write(call.message, message)
        self.run.has_handles |= result.whole is not None
        progress.observe(self.run, call, result.whole or message.text)
        self.step("tool", call.tool, status=call.status, call=call, message=call.message, **detail)

    async def release(self, call: CallRow) -> None:
        """Free a call's locks, unless its body still runs. `guards.worker_liveness` then does.

        Args:
            call: The call.
        """
        own = "(run, turn, position) = ($1, $2, $3)"
        sql = f"delete from locks where {own} and not exists (select from bodies where {own})"
        freed = await self.connection.execute(sql, *call.place) != "DELETE 0"
        if call.shared_resource and freed and call.started_at:
            await self.connection.execute(_WAKE_OTHER_TENANTS, call.resource)
        if call.callback:
            await self.connection.execute(_WAKE_CALLS_BEHIND, call.resource, call.business_keys)

    async def update_clock(self, changed: CallRow | None = None) -> None:
        """Stop the count of `seconds` if all of the run's work sleeps, and otherwise restart it.

        Args:
            changed: The one call that has changed, if that is all. It can spare a query.
        """
        run = self.run
        if changed and not (run.asleep_since or changed.sleeps):
            is_alone = changed.position == 0 and run.next_message == changed.message + 1
            if is_alone or changed.status is CallStatus.STARTED:
                return
        calls = await self.calls(run.turn)
        asleep = [call.sleeps for call in calls if call.sleeps or call.status is CallStatus.STARTED]
        if run.lent:
            where = "id = any($1) and status = 'running'"
            children = await select(self.connection, RunRow, where, list(run.lent))
            asleep += [child.asleep_since is not None for child in children]
        run.set_asleep(bool(asleep) and all(asleep), self.now)

    def distrust(self, source: str, *, shared_by: str | None = None) -> None:
        """Mark the thread as untrusted, so that mutations need a person unless a tool is exempt.

        Args:
            source: What the thread read, as a phrase such as "an input marked untrusted".
            shared_by: The id of the run that has the mark, if this one only shares its thread.
        """
        self.run.mark_is_shared = shared_by is not None
        if self.run.untrusted is None:
            self.run.untrusted = clean(source)
            text = f"The thread has read {source}, so its changes need a person."
            self.step("guard", "untrusted", text, shared_by=shared_by)

    def set_status(self, status: RunStatus) -> None:
        """Give the run another status, as of now.

        Args:
            status: The new status.
        """
        self.run.move(status, self.now)

    def explain_stop(self, reason: StopReason, detail: str) -> None:
        """Record why the run is about to halt. As in the machine, the first reason is the one kept.

        Args:
            reason: The stop reason.
            detail: The particulars, for a person.
        """
        if self.run.stop_reason is None:
            self.run.stop_reason, self.run.stop_detail = reason, clean(detail)

    def end(self, reason: StopReason | None = None, detail: str | None = None) -> None:
        """End the run, with the status that the table of stop reasons gives.

        Args:
            reason: Why it has no answer. Without a reason, it has succeeded.
            detail: The particulars, for a person.
        """
        self.run.stop_reason, self.run.stop_detail = reason, detail and clean(detail)
        self.set_status(RunStatus(reason.status) if reason else RunStatus.SUCCEEDED)
        self.step("run", reason or "answer", detail, status=self.run.status)

    def wake(self) -> None:
        """Have the workflow read the rows again. A waiting run counts as running from now."""
        if self.run.status is RunStatus.WAITING:
            self.set_status(RunStatus.RUNNING)
        self.send("wake")

    def send(self, action: str) -> None:
        """Add an entry to the outbox, to be delivered to Temporal after the commit.

        Args:
            action: `start`, `restart` or `wake`.
        """
        if self.run.status_since == self.now:  # It has just been set running, and needs a worker.
            self.run.enter_queue(self.now)
        self.add(OutboxRow(run=self.run.id, action=action, due_at=self.now + RESEND_AFTER))

    def _write(self, number: int, message: Message) -> Message:
        message = observations.apply_wording(self.run.id, number, message)
        self.add(MessageRow(run=self.run.id, number=number, body=transcripts.dump(message)))
        return message


async def calls_of_turn(db: Queryable, run_id: str, turn: int) -> list[CallRow]:
    """Return the calls of a turn in the model's order, without locking their run.

    Args:
        db: The database.
        run_id: The run's id.
        turn: The turn's number.
    """
    return await select(db, CallRow, "run = $1 and turn = $2 order by position", run_id, turn)


def is_unknown_irreversible(call: CallRow) -> bool:
    """Return whether a call is irreversible and has an unknown outcome, which halts its run.

    Args:
        call: The call.
    """
    return call.status is CallStatus.UNKNOWN and call.effect is Effect.IRREVERSIBLE
