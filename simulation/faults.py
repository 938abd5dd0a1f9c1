"""The faults, any of which can strike at any step of a worker or of the API.

A seed has only a few, so every run must end once they are over.
"""

from collections import Counter

from latchwork.machine.commands import Start
from simulation.deployment import Deployment
from simulation.scheduler import Step
from simulation.temporal import Temporal, current_attempt

CRASH = "crash"
STOP = "orderly stop"
PAUSE = "pause"
STALL = "stalled task"
DUPLICATE = "duplicate attempt"
LOST_STATEMENT = "connection lost before a statement"
LOST_ANSWER = "connection lost after a statement"
RESTART = "restart of every process"
_AT_A_STEP = (CRASH, STOP, PAUSE, STALL, DUPLICATE, DUPLICATE, LOST_STATEMENT, LOST_ANSWER)


class Faults:
    """Chooses and injects one seed's faults.

    Args:
        temporal: The stand-in for Temporal.
        deployment: The processes.

    Attributes:
        injected: How many faults of each kind there have been.
    """

    def __init__(self, temporal: Temporal, deployment: Deployment) -> None:
        self._temporal, self._deployment = temporal, deployment
        self._scheduler, random = temporal.scheduler, temporal.scheduler.random
        self.injected: Counter[str] = Counter()
        self._kinds = random.sample(_AT_A_STEP, random.randint(1, len(_AT_A_STEP)))
        self._most, self._rate = random.choice([2, 5, 10]), random.choice([0.001, 0.002, 0.006])
        if random.random() < 0.2:
            self._scheduler.outside.call_later(random.choice([0.3, 5, 100]), self._restart_all)

    def strike(self, step: Step) -> bool:
        """Perhaps inject a fault at a step, and return whether that keeps it from going ahead now.

        Args:
            step: The step that the scheduler has chosen.
        """
        scheduler, process = self._scheduler, step.process
        if not scheduler.chance(self._rate * _weight(step)):
            return False
        if self.injected.total() >= self._most or process not in self._deployment.processes:
            return False
        kind = scheduler.random.choice(self._kinds)
        if not self._applies(kind, step):
            return False
        self._record(kind)
        scheduler.note(process, f"meets that fault at: {step.label}")
        process.was_held_up |= kind != DUPLICATE
        self._inject(kind, step)
        return kind != LOST_ANSWER

    def _applies(self, kind: str, step: Step) -> bool:
        is_in_attempt = step.process in self._temporal.workers and current_attempt in step.context
        if kind in (LOST_STATEMENT, LOST_ANSWER):
            return step.statement is not None
        return is_in_attempt or kind not in (STOP, DUPLICATE)

    def _inject(self, kind: str, step: Step) -> None:
        process, random = step.process, self._scheduler.random
        later = self._scheduler.outside.call_later
        if kind == CRASH:
            self._deployment.kill(process)
        elif kind == STOP:
            self._deployment.stop(process)
        elif kind == PAUSE:
            process.is_paused = True
            later(random.choice([0.1, 10.05, 25, 60]), setattr, process, "is_paused", False)
        elif kind == LOST_STATEMENT:
            step.statement.session.is_lost = True
        elif kind == LOST_ANSWER:
            step.statement.loses_answer = True
        else:
            # The earlier of two attempts is held back too, so that its retry can overtake it.
            step.is_stalled = True
            later(random.uniform(0, random.choice([0.03, 0.3, 5])), self._end_stall, step)
            if kind == DUPLICATE:
                self._temporal.give_up_on(step.context[current_attempt])

    def _end_stall(self, step: Step) -> None:
        step.is_stalled = False

    def _restart_all(self) -> None:
        if len(self._temporal.ledger.endings) < len(self._temporal.ledger.jobs):
            self._record(RESTART)
            for process in self._deployment.processes:
                self._deployment.kill(process)

    def _record(self, kind: str) -> None:
        self.injected[kind] += 1
        self._scheduler.note(self._scheduler.outside, f"FAULT: {kind}")


def _weight(step: Step) -> int:
    """Return how much likelier a fault is at a step. Few steps concern calls, which matter most."""
    attempt = step.context.get(current_attempt)
    is_starting = attempt is not None and isinstance(attempt.command, Start)
    is_boundary = step.statement is None or step.label == "commit"
    return (4 if is_starting else 1) * (4 if is_boundary else 1)
