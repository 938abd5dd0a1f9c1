"""Feeding the machine its events in the recorded order, in the place of the workflow.

The machine says what may happen and the real activities do it. This only chooses which goes next,
and checks each step that they write against the record.
"""

from dataclasses import dataclass
from typing import cast

from latchwork import feedback
from latchwork.activities.runtime import Runtime
from latchwork.machine.advance import advance
from latchwork.machine.commands import Close, Decide, Look, Reply, SetAlarm, Sleep
from latchwork.machine.events import Began, Event, Slept, Woken
from latchwork.machine.run import RunState
from latchwork.record.jobs import Astray, Died, Job
from latchwork.record.lines import Line, lines_of
from latchwork.record.script import Script
from latchwork.record.world import World, stop_from_outside
from latchwork.store.errors import RequestError
from latchwork.store.rows import ApprovalRow, MessageRow, RunRow, StepRow
from latchwork.store.unit import select

MOST_IDLE_JOBS = 1000
"""In a row, with no step written. More than that, and today's code is going in circles."""


@dataclass
class Parted(Exception):
    """The first place at which today's code does something else."""

    recorded: Line | None
    replayed: Line | str
    """The step that it wrote instead, or what it would do."""


class Driver:
    def __init__(self, runtime: Runtime, run: RunRow, script: Script, world: World) -> None:
        self._runtime, self._run_id, self._script, self._world = runtime, run.id, script, world
        self._state = RunState(run.ceilings.counters(), used={"steps": run.turn})
        self._jobs: list[Job] = []
        self._checked = run.last_step
        self._idle = 0

    async def play(self) -> None:
        """To the end of the record. Raises `Parted`."""
        self._feed(Began())
        while head := self._script.head:
            if self._idle > MOST_IDLE_JOBS:
                raise Parted(head, "wait for ever")
            if group := self._script.interventions.get(head):
                job = self._under_way(group)
                await (self._work(job) if job else self._intervene(group))
            elif job := self._leading_to(head):
                await self._work(job)
            else:
                raise Parted(head, "have ended" if self._state.ending else "wait for a person")

    def _leading_to(self, line: Line) -> Job | None:
        """The job that writes this step, or else the one most likely to lead to it."""
        if line.call:
            return next((job for job in self._jobs if job.call == line.call), self._any())
        if stop_from_outside(line):
            gated = [job for job in self._jobs if not isinstance(job.command, Look | Sleep | Close)]
            fresh = [job for job in gated if not job.waits_for] or gated
            return max(fresh, key=lambda job: self._script.horizon(job.call), default=self._any())
        return next((job for job in self._jobs if job.waits_for == "model"), self._any())

    def _any(self) -> Job | None:
        return min(self._jobs, key=self._precedence, default=None)

    def _precedence(self, job: Job) -> tuple[float, ...]:
        """Calls that are known to have started do so first, before one of them can taint the run."""
        if job.call is None:
            return (0, isinstance(job.command, Look | Close))
        starts = not job.waits_for and self._script.ran_its_body(job.call)
        recorded = self._script.calls.get(job.call)
        tool = recorded and self._runtime.served[self._agent].agent.toolbox.get(recorded.tool)
        taints = bool(starts and tool and tool.untrusted)
        return (1, not starts, taints, self._script.horizon(job.call))

    def _under_way(self, group: list[Line]) -> Job | None:
        """Work that had begun when a person acted, and so must begin before that here too."""
        script, first = self._script, group[0]
        stopping = any(line.step.status == "stopping" for line in group)
        unstarted = [job for job in self._jobs if not job.waits_for]
        if stopping or first.step.kind == "guard":
            begun = [job for job in unstarted if script.ran_its_body(job.call)]
            if job := min(begun, key=self._precedence, default=None):
                return job
        running = {job.call for job in self._jobs if job.waits_for}
        awaited = stopping and any(map(script.ran_its_body, script.calls.keys() - running))
        thinking = any(job.waits_for in ("model", "code") for job in self._jobs)
        if awaited or (not thinking and self._was_deciding(group, stopping)):
            deciders = (job for job in unstarted if job.call is None)
            return min(deciders, key=self._precedence, default=None)
        return None

    def _was_deciding(self, group: list[Line], stopping: bool) -> bool:
        script, number = self._script, group[-1].number
        due = script.due(None)
        if (
            due is None
            or due.step.detail.get("stage") == "summarising"
            and script.next_work is not due
        ):
            return False
        if "aside" in due.step.detail:
            began = [
                row.after_step for row in script.observed("aside") if row.after_step < due.number
            ]
            heard = script.answer("aside", "", None)
            return stopping or (bool(began) and began[-1] < number) or self._missed(group, heard)
        if due.step.kind not in ("model", "code", "documents") or due.step.status == "aside":
            return False
        delivered = [
            row.value for row in script.observed("delivered") if row.after_step < due.number
        ]
        return stopping or (
            script.next_work is due and self._missed(group, max(delivered, default=0))
        )

    def _missed(self, group: list[Line], heard: int) -> bool:
        return group[-1].step.status == "note" and heard < group[-1].number

    async def _work(self, job: Job) -> None:
        self._idle += 1
        if isinstance(job.command, Sleep):
            self._jobs.remove(job)
            return self._feed(Slept(job.command.position))
        head = self._script.head
        stop = head and stop_from_outside(head)
        if stop and job.waits_for:
            job = self._afresh(job)
        if not job.waits_for:
            await self._world.prepare(job.call)
        report = await job.advance(self._runtime, self._run_id, stop or None)
        await self._check(intervening=False)
        if isinstance(report, Astray | Exception):
            failure = isinstance(report, Exception) and f"fail ({feedback.describe(report)})"
            raise Parted(self._script.due(job.call) or head, failure or cast(Astray, report).would)
        if isinstance(report, Died):
            self._afresh(job)
        elif report is not None:
            self._jobs.remove(job)
            self._feed(cast(Event, report))
        return None

    async def _intervene(self, group: list[Line]) -> None:
        try:
            await self._world.intervene(group)
        except RequestError as error:
            raise Parted(group[0], f"turn that down ({error})") from None
        await self._check(intervening=True)
        if self._script.head in group:
            raise Parted(self._script.head, "not be waiting for that")
        self._feed(Woken())

    def _feed(self, event: Event) -> None:
        self._state, commands = advance(self._state, event)
        turn = self._state.turn
        self._jobs += [Job(each, turn) for each in commands if not isinstance(each, SetAlarm)]

    def _afresh(self, job: Job) -> Job:
        """The attempt is left hanging, and the next one finds what it left."""
        again = self._jobs[self._jobs.index(job)] = Job(job.command, job.turn)
        return again

    async def _check(self, *, intervening: bool) -> None:
        db, run = self._runtime.database.pool, self._run_id
        steps = await select(
            db, StepRow, "run = $1 and number > $2 order by number", run, self._checked
        )
        if not steps:
            return
        self._checked = steps[-1].number
        numbers = [step.message for step in steps if step.message is not None]
        ids = [step.detail["approval"] for step in steps if "approval" in step.detail]
        messages = await select(db, MessageRow, "run = $1 and number = any($2)", run, numbers)
        approvals = await select(db, ApprovalRow, "id = any($1)", ids) if ids else []
        for line in lines_of(steps, messages, approvals):
            if not line.is_incidental:
                recorded = self._script.take(line.call, intervening=intervening)
                if recorded is None or recorded.essence() != line.essence():
                    raise Parted(recorded or self._script.head, line)
                self._idle = 0

    @property
    def _agent(self) -> str:
        return self._script.export.row.agent
