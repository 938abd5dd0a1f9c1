"""The scheduler, which lets one waiting task go on at a time, in an order that the seed chooses."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from random import Random
from typing import Any

from simulation.process import Clock, Process, running

STEP_SECONDS = 0.001
"""How far each step moves the clock."""


@dataclass(eq=False)
class Step:
    """A point at which a task waits until the scheduler lets it go on.

    Attributes:
        label: Names it in the trace.
        process: The task's process.
        answer: What the task awaits.
        statement: The `postgres.Statement` to carry out, if the step is one.
        context: The task's context variables.
        is_stalled: Whether a fault holds it back for now.
    """

    label: str
    process: Process
    answer: asyncio.Future[Any]
    statement: Any = None
    context: Context = field(default_factory=copy_context)
    is_stalled: bool = False


class Scheduler:
    """Holds the processes, the waiting steps and the one source of randomness.

    Args:
        seed: The seed.

    Attributes:
        outside: The process of everything that never fails: the people, the bank and the faults.
        trace: All that has happened, each with its time and its process's name.
        context: The context variables with which each task from `spawn` begins.
        errors: What the tasks from `spawn` have raised.
    """

    def __init__(self, seed: int) -> None:
        self.random, self.clock = Random(seed), Clock()
        self.trace: list[tuple[float, str, str]] = []
        self.context = Context()
        self.errors: list[BaseException] = []
        self._processes: list[Process] = []
        self._steps: list[Step] = []
        self._last: Process | None = None
        # Some faults need tasks to alternate at every statement, and others need one task to get
        # far ahead. So seeds differ in how long a task goes on once it has been chosen.
        self._persistence = self.random.choice([0.0, 0.7, 0.9, 0.97])
        self.outside = self.start_process("outside")

    def start_process(self, name: str) -> Process:
        """Return a new process.

        Args:
            name: Names it in the trace.
        """
        self._processes.append(process := Process(name, self.clock, self.random))
        return process

    def spawn(self, process: Process, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that is not meant to raise, and keep its error if it does.

        Args:
            process: Where it runs.
            work: What it runs.
        """

        def keep_error(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and (error := task.exception()) and not process.is_dead:
                self.errors.append(error)

        task = process.create_task(work, context=self.context.copy())
        task.add_done_callback(keep_error)
        return task

    async def step(self, label: str, statement: Any = None) -> Any:
        """Wait until the scheduler chooses the calling task. In a dead process, it never goes on.

        Args:
            label: Names the step in the trace.
            statement: What Postgres is to carry out, if anything.

        Returns:
            The statement's result.
        """
        if (process := running()).is_dead:
            raise asyncio.CancelledError
        self._steps.append(step := Step(label, process, process.create_future(), statement))
        return await step.answer

    def chance(self, probability: float) -> bool:
        """Return True with some probability.

        Args:
            probability: From 0 to 1.
        """
        return self.random.random() < probability

    def note(self, process: Process, text: str) -> None:
        """Add a line to the trace.

        Args:
            process: The process that it is about.
            text: What happened.
        """
        self.trace.append((self.clock.now, process.name, text))

    def settle(self) -> None:
        """Run the processes until each of their tasks waits for a step, a timer or another task."""
        while busy := [p for p in self._processes if p.is_dead or (p.ready and not p.is_paused)]:
            for process in busy:
                if process.is_dead:
                    self._processes.remove(process)
                    process.wind_up()
                else:
                    process.run()

    def waiting(self) -> list[Step]:
        """Return the steps of the processes that can run, oldest first."""
        self._steps = [step for step in self._steps if not step.answer.done()]
        return [step for step in self._steps if not step.process.is_paused]

    def choose(self) -> Step | None:
        """Return the step that is to go next, or None if only a timer can make anything happen."""
        if not (steps := [step for step in self.waiting() if not step.is_stalled]):
            return None
        if steps[-1].process is self._last and self.chance(self._persistence):
            return steps[-1]
        return self.random.choice(steps)

    def take(self, step: Step) -> None:
        """Record that a step goes ahead, and move the clock. The caller must give it its answer.

        Args:
            step: The step.
        """
        self._steps.remove(step)
        self._last = step.process
        self.clock.move_to(self.clock.now + STEP_SECONDS)
        self.note(step.process, step.label)

    def kill_all(self) -> None:
        """End every process, so that no task is left for the garbage collector."""
        for process in self._processes:
            process.is_dead = True
        self.settle()
