"""Takes the workflow's place in a replay.

The state machine issues commands and the real activities carry them out, as in a live run. The
driver only decides in which order they happen, and checks each step that they write against the
record.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import cast

from latchwork import feedback
from latchwork.activities.runtime.worker_state import Runtime
from latchwork.agents.definition import Definition
from latchwork.agents.tools.tool import AnyTool
from latchwork.machine.advance import advance
from latchwork.machine.call import CallStatus
from latchwork.machine.commands import Close, Poll, SetAlarm, Sleep
from latchwork.machine.events import Began, MachineEvent, Slept, Woken
from latchwork.machine.run import RunState
from latchwork.replay.entries import TraceEntry, load_entries
from latchwork.replay.environment import ReplayEnvironment
from latchwork.replay.jobs import Job, NotRecorded, WorkerDied
from latchwork.replay.recorded_run import RecordedRun
from latchwork.replay.toolset_thread import RecordedThread
from latchwork.replay.wording import WordingFilter
from latchwork.store.db.unit import select
from latchwork.store.errors import RequestError
from latchwork.store.rows import ApprovalRow, EpochRow, MessageRow, RunRow, StepRow

MAX_IDLE_JOBS = 1000
"""If this many jobs in a row write no step, today's code is taken to be in an endless loop."""


@dataclass
class Diverged(Exception):
    """Raised at the first point where today's code does something other than the record."""

    recorded: TraceEntry | None
    """The entry that should have come next, or None if the record has no more."""
    replayed: TraceEntry | str
    """The entry that was written instead, or words that complete "it would ..."."""


class ReplayDriver:
    """Runs the state machine and its activities through one recorded run.

    Args:
        runtime: The activities' runtime, which has the scratch database and serves the stub agent.
        run: The run's row as it was when the run started.
        record: The recorded run.
        today: The agent's definition under today's code.
    """

    def __init__(
        self, runtime: Runtime, run: RunRow, record: RecordedRun, today: Definition
    ) -> None:
        self._runtime, self._run_id, self._record = runtime, run.id, record
        self.wording = WordingFilter(record, today)
        self._state = RunState(run.counters(), used={"steps": run.turn})
        tools = runtime.served[run.agent].agent.toolbox
        required = {tool.requires for tool in tools.values() if tool.requires}
        self.environment = ReplayEnvironment(runtime.database, record, required)
        self._scheduler = JobScheduler(record, tools)
        self._thread = RecordedThread(runtime.database.pool, record, tools)
        self._jobs: list[Job] = []
        self._checked = run.last_step
        self._idle = 0
        self.reworded: list[int] = []
        """The numbers of the steps whose requests differed only in Latchwork's own prompts."""

    async def play(self) -> None:
        """Replay every remaining entry of the record.

        Raises:
            Diverged: Today's code does something else.
        """
        self._feed(Began())
        while head := self._record.head:
            if self._idle > MAX_IDLE_JOBS:
                raise Diverged(head, "wait for ever")
            if await self.environment.end_children(head, everyone=self._state.cancelling):
                self._feed(Woken())
            if group := self._record.interventions.get(head):
                job = self._scheduler.job_started_before(group, self._jobs)
                await (self._run_job(job) if job else self._intervene(group))
            elif await self._end_timer(head):
                self._feed(Woken())
            elif job := self._scheduler.job_for(head, self._jobs):
                await self._run_job(job)
            else:
                raise Diverged(head, "have ended" if self._state.ending else "wait for a person")

    async def _end_timer(self, head: TraceEntry) -> bool:
        """End a timer once the record shows that its call went on, and return whether one ended.

        A step about no call shows that only if nothing else can happen.
        """
        labels = [
            f"{self._state.turn}.{position}"
            for position, call in enumerate(self._state.calls)
            if call.status is CallStatus.BLOCKED
        ]
        due = [label for label in labels if label == head.call or not self._jobs]
        return bool(due) and await self.environment.end_timer(due)

    async def _run_job(self, job: Job) -> None:
        """Let a job run until it ends or waits, and give the machine its result."""
        self._idle += 1
        if isinstance(job.command, Sleep):
            self._jobs.remove(job)
            return self._feed(Slept(job.command.position))
        head = self._record.head
        stop = head.external_stop if head else None
        if stop and job.waits_for:
            job = self._restart(job)
        job.time = head.step.created_at if head else None
        if not job.waits_for:
            await self.environment.prepare(job.call)
            await self._thread.prepare(job.call)
        report = await job.advance(self._runtime, self._run_id, stop)
        await self._check(intervening=False)
        if isinstance(report, Exception):
            report = NotRecorded(f"fail ({feedback.describe(report)})")
        if isinstance(report, NotRecorded):
            raise Diverged(self._record.expected(job.call) or head, report.would)
        if isinstance(report, WorkerDied):
            await self.environment.excuse_lost_try(job.call)
            self._restart(job)
        elif report is not None:
            self._jobs.remove(job)
            self._feed(cast(MachineEvent, report))
        return None

    async def _intervene(self, group: list[TraceEntry]) -> None:
        """Repeat an intervention, and check that it had the recorded effect."""
        try:
            await self.environment.intervene(group)
        except RequestError as error:
            raise Diverged(group[0], f"turn that down ({error})") from None
        await self._check(intervening=True)
        if self._record.head in group:
            raise Diverged(self._record.head, "not be waiting for that")
        self._feed(Woken())

    def _feed(self, event: MachineEvent) -> None:
        """Give the machine an event and queue its commands, except alarms, which never ring."""
        self._state, commands = advance(self._state, event)
        turn = self._state.turn
        self._jobs += [Job(each, turn) for each in commands if not isinstance(each, SetAlarm)]

    def _restart(self, job: Job) -> Job:
        """Abandon a job and queue its command again, as Temporal does when a worker dies."""
        again = self._jobs[self._jobs.index(job)] = Job(job.command, job.turn)
        return again

    async def _check(self, *, intervening: bool) -> None:
        """Match each step written since the last check with its recorded entry."""
        db, run = self._runtime.database.pool, self._run_id
        where = "run = $1 and number > $2 order by number"
        if not (steps := await select(db, StepRow, where, run, self._checked)):
            return
        self._checked = steps[-1].number
        numbers = [step.message for step in steps if step.message is not None]
        ids = [step.detail["approval"] for step in steps if "approval" in step.detail]
        messages = await select(db, MessageRow, "run = $1 and number = any($2)", run, numbers)
        approvals = await select(db, ApprovalRow, "id = any($1)", ids) if ids else []
        for entry in load_entries(steps, messages, approvals):
            if not entry.is_incidental:
                recorded = self._record.consume(entry.call, intervening=intervening)
                if recorded is None or not await self._matches(recorded, entry):
                    raise Diverged(recorded or self._record.head, self._in_todays_words(entry))
                self._idle = 0

    async def _matches(self, recorded: TraceEntry, entry: TraceEntry) -> bool:
        if recorded.comparable() != entry.comparable():
            return False
        by_a_hook = entry.step.detail.get("guard") in ("menu", "precondition")
        if by_a_hook and entry.step.name in self._record.refused_otherwise:
            return False
        if recorded.request == entry.request:
            return True
        db, epoch_id = self._runtime.database.pool, entry.step.detail.get("epoch", "")
        epoch = next(iter(await select(db, EpochRow, "id = $1", epoch_id)), None)
        if alike := self.wording.only_our_prompt_differs(recorded, entry, epoch):
            self.reworded.append(recorded.number)
        return alike

    def _in_todays_words(self, entry: TraceEntry) -> TraceEntry:
        """Undo `WordingFilter.reword`, so that a report shows what today's code really says."""
        if entry.step.message not in self.wording.replaced:
            return entry
        return replace(entry, message=self.wording.replaced[entry.step.message])


class JobScheduler:
    """Chooses which of the queued jobs runs next.

    In a live run, calls run side by side and people act in the meantime. To get the same
    interleaving, each job is put off until the record needs it, unless the record shows that it had
    begun earlier.

    Args:
        record: The recorded run.
        tools: The agent's tools by name.
    """

    def __init__(self, record: RecordedRun, tools: Mapping[str, AnyTool]) -> None:
        self._record = record
        untrusted = {name for name, tool in tools.items() if tool.untrusted}
        self._untrusted = {label for label, call in record.calls.items() if call.tool in untrusted}

    def job_for(self, entry: TraceEntry, jobs: list[Job]) -> Job | None:
        """Return the job that writes an entry, or else the one most likely to lead to it.

        Args:
            entry: The next entry of the record.
            jobs: The queued jobs. If there are none, the result is None.
        """
        if entry.external_stop:
            gated = [job for job in jobs if not isinstance(job.command, Poll | Sleep | Close)]
            # If there are several calls, the stopped one is the one whose next step comes last.
            stoppable = [job for job in gated if not job.waits_for] or gated
            number = self._record.expected_number
            writer = max(stoppable, key=lambda job: number(job.call), default=None)
        elif entry.call:
            writer = next((job for job in jobs if job.call == entry.call), None)
        else:
            writer = next((job for job in jobs if job.waits_for == "model"), None)
        return writer or self._first(jobs)

    def job_started_before(self, intervention: list[TraceEntry], jobs: list[Job]) -> Job | None:
        """Return a job that has to start before an intervention is repeated, if there is one.

        Such a job was already under way in the recorded run. If it started afterwards, the
        intervention would stop it or change what it sees.

        Args:
            intervention: The intervention's entries.
            jobs: The queued jobs.
        """
        record, unstarted = self._record, [job for job in jobs if not job.waits_for]
        stops = any(entry.step.status == "stopping" for entry in intervention)
        taints = intervention[0].step.kind == "guard"
        started = self._first(job for job in unstarted if record.ran_its_body(job.call))
        if started and (stops or taints):
            return started
        # Nothing starts after a stop, so any work that ends after one had already started.
        idle_calls = record.calls.keys() - {job.call for job in jobs}
        calling = stops and any(map(record.ran_its_body, idle_calls))
        deciding = any(job.waits_for in ("model", "code") for job in jobs)
        if calling or (not deciding and self._was_deciding(intervention[-1], stops)):
            return self._first(job for job in unstarted if job.call is None)
        return None

    def _was_deciding(self, last: TraceEntry, stops: bool) -> bool:
        """Return whether the next reply was requested before `last`, which ends an intervention."""
        expected = self._record.expected(None)
        if expected is None or expected.step.kind not in ("model", "code", "documents"):
            return False
        # An aside is a reply to a person's note, given while the run waits.
        aside = "aside" in expected.step.detail or expected.step.status == "aside"
        source = "aside" if aside else "delivered"
        earlier = [row for row in self._record.observed(source) if row.after_step < expected.number]
        missed = last.step.status == "note" and (not earlier or earlier[-1].value < last.number)
        if aside:
            return stops or missed or (bool(earlier) and earlier[-1].after_step < last.number)
        return stops or (missed and self._record.next_work is expected)

    def _first(self, jobs: Iterable[Job]) -> Job | None:
        return min(jobs, key=self._precedence, default=None)

    def _precedence(self, job: Job) -> tuple[float, ...]:
        """Return a job's sort key.

        Jobs that concern no call come first. Then come calls that are known to have started, with
        the untrusted ones last, since their results could keep the others from starting.
        """
        if job.call is None:
            return 0, isinstance(job.command, Poll | Close)
        starts = not job.waits_for and self._record.ran_its_body(job.call)
        reads_untrusted = starts and job.call in self._untrusted
        return 1, not starts, reads_untrusted, self._record.expected_number(job.call)
