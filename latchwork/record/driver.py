"""Feeding the machine its events in the recorded order, in the place of the workflow.

The machine says what may happen and the real activities do it. This only takes them in turn,
and checks each step that they write against the record.
"""

from dataclasses import dataclass, replace
from typing import cast

from latchwork import feedback
from latchwork.activities.runtime import Runtime
from latchwork.machine.advance import advance
from latchwork.machine.commands import SetAlarm, Sleep
from latchwork.machine.events import Began, Event, Slept, Woken
from latchwork.machine.run import RunState
from latchwork.record.jobs import Astray, Died, Job
from latchwork.record.lines import Line, lines_of
from latchwork.record.order import Order
from latchwork.record.script import Script
from latchwork.record.wording import Wording
from latchwork.record.world import World, stop_from_outside
from latchwork.store.errors import RequestError
from latchwork.store.rows import ApprovalRow, EpochRow, MessageRow, RunRow, StepRow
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
    def __init__(
        self, runtime: Runtime, run: RunRow, script: Script, world: World, wording: Wording
    ) -> None:
        self._wording = wording
        self._runtime, self._run_id, self._script, self._world = runtime, run.id, script, world
        self._state = RunState(run.counters(), used={"steps": run.turn})
        tools = runtime.served[run.agent].agent.toolbox
        self._order = Order(script, {name for name, tool in tools.items() if tool.untrusted})
        self._jobs: list[Job] = []
        self._checked = run.last_step
        self._idle = 0
        self.reworded: list[int] = []
        """The recorded steps whose requests matched in their ingredients, and not to the byte."""

    async def play(self) -> None:
        """To the end of the record. Raises `Parted`."""
        self._feed(Began())
        while head := self._script.head:
            if self._idle > MOST_IDLE_JOBS:
                raise Parted(head, "wait for ever")
            if await self._world.end_children(head, everyone=self._state.cancelling):
                self._feed(Woken())
            if group := self._script.interventions.get(head):
                job = self._order.begun_before(group, self._jobs)
                await (self._work(job) if job else self._intervene(group))
            elif job := self._order.leading_to(head, self._jobs):
                await self._work(job)
            else:
                raise Parted(head, "have ended" if self._state.ending else "wait for a person")

    async def _work(self, job: Job) -> None:
        self._idle += 1
        if isinstance(job.command, Sleep):
            self._jobs.remove(job)
            return self._feed(Slept(job.command.position))
        head = self._script.head
        stop = stop_from_outside(head) if head else None
        if stop and job.waits_for:
            job = self._afresh(job)
        if not job.waits_for:
            await self._world.prepare(job.call)
        report = await job.advance(self._runtime, self._run_id, stop)
        await self._check(intervening=False)
        if isinstance(report, Exception):
            report = Astray(f"fail ({feedback.describe(report)})")
        if isinstance(report, Astray):
            raise Parted(self._script.due(job.call) or head, report.would)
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
                if recorded is None or not await self._matches(recorded, line):
                    raise Parted(recorded or self._script.head, self._in_todays_words(line))
                self._idle = 0

    async def _matches(self, recorded: Line, line: Line) -> bool:
        if recorded.essence() != line.essence():
            return False
        by_a_hook = line.step.detail.get("guard") in ("menu", "precondition")
        if by_a_hook and line.step.name in self._script.refused_otherwise:
            return False
        if recorded.request == line.request:
            return True
        db, epoch_id = self._runtime.database.pool, line.step.detail.get("epoch", "")
        epoch = next(iter(await select(db, EpochRow, "id = $1", epoch_id)), None)
        if alike := self._wording.only_our_prompt_differs(recorded, line, epoch):
            self.reworded.append(recorded.number)
        return alike

    def _in_todays_words(self, line: Line) -> Line:
        if line.step.message not in self._wording.replaced:
            return line
        return replace(line, message=self._wording.replaced[line.step.message])
