"""Which of the machine's commands a replay carries out next.

Calls run side by side, and people act while they do. The record says how that turned out, so each
command is put off until the record needs it, unless it shows that the command had begun earlier.
"""

from collections.abc import Collection, Iterable

from latchwork.machine.commands import Close, Look, Sleep
from latchwork.record.jobs import Job
from latchwork.record.lines import Line
from latchwork.record.script import Script
from latchwork.record.world import stop_from_outside


class Order:
    def __init__(self, script: Script, untrusted_tools: Collection[str]) -> None:
        self._script = script
        self._tainting = {
            label for label, call in script.calls.items() if call.tool in untrusted_tools
        }

    def leading_to(self, line: Line, jobs: list[Job]) -> Job | None:
        """The job that writes this step, or else the one most likely to lead to it."""
        if stop_from_outside(line):
            gated = [job for job in jobs if not isinstance(job.command, Look | Sleep | Close)]
            # Of several calls, the one that was stopped is the last to be heard of again.
            stoppable = [job for job in gated if not job.waits_for] or gated
            writer = max(stoppable, key=lambda job: self._script.horizon(job.call), default=None)
        elif line.call:
            writer = next((job for job in jobs if job.call == line.call), None)
        else:
            writer = next((job for job in jobs if job.waits_for == "model"), None)
        return writer or self._first(jobs)

    def begun_before(self, intervention: list[Line], jobs: list[Job]) -> Job | None:
        """Work that was under way when a person acted, and would otherwise be changed by it."""
        script, unstarted = self._script, [job for job in jobs if not job.waits_for]
        stops = any(line.step.status == "stopping" for line in intervention)
        taints = intervention[0].step.kind == "guard"
        started = self._first(job for job in unstarted if script.ran_its_body(job.call))
        if started and (stops or taints):
            return started
        # Nothing starts after a stop, so whatever ends after it had begun.
        idle_calls = script.calls.keys() - {job.call for job in jobs}
        calling = stops and any(map(script.ran_its_body, idle_calls))
        thinking = any(job.waits_for in ("model", "code") for job in jobs)
        if calling or (not thinking and self._was_thinking(intervention[-1], stops)):
            return self._first(job for job in unstarted if job.call is None)
        return None

    def _was_thinking(self, last: Line, stops: bool) -> bool:
        """Whether the next reply was asked for before this step, the last of an intervention."""
        due = self._script.due(None)
        if due is None or due.step.kind not in ("model", "code", "documents"):
            return False
        aside = "aside" in due.step.detail or due.step.status == "aside"
        source = "aside" if aside else "delivered"
        heard = [row for row in self._script.observed(source) if row.after_step < due.number]
        missed = last.step.status == "note" and (not heard or heard[-1].value < last.number)
        if aside:
            return stops or missed or (bool(heard) and heard[-1].after_step < last.number)
        return stops or (missed and self._script.next_work is due)

    def _first(self, jobs: Iterable[Job]) -> Job | None:
        return min(jobs, key=self._precedence, default=None)

    def _precedence(self, job: Job) -> tuple[float, ...]:
        """Calls that are known to have started do so first, before one can taint the thread."""
        if job.call is None:
            return 0, isinstance(job.command, Look | Close)
        starts = not job.waits_for and self._script.ran_its_body(job.call)
        return 1, not starts, starts and job.call in self._tainting, self._script.horizon(job.call)
