"""Checks for the `boundaries` and `slow` scenes, and for those that time a recovery."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from crashtest.checks.index import EvidenceIndex
from crashtest.kinds import KINDS, Kind

RECOVERY_SECONDS = 15


class CallSummary(NamedTuple):
    """What became of the only call of a job."""

    executions: int
    effects: int
    status: str
    """The status of the call's first tool step, before any person reported an outcome."""


def expected_after(boundary: str, kind: Kind) -> CallSummary:
    """Return what should become of a call whose worker is killed at a boundary.

    Args:
        boundary: The boundary's name.
        kind: How the call's tool is declared.
    """
    if boundary in ("before started is committed", "before Temporal hears"):
        return CallSummary(1, 1, "succeeded")
    executions = int(boundary != "before the body")
    effects = int(boundary not in ("before the body", "before the effect"))
    if kind.idempotent:
        return CallSummary(executions + 1, effects + 1, "succeeded")
    if kind.reconciles:
        return CallSummary(executions, effects, "succeeded" if effects else "unconfirmed")
    return CallSummary(executions, effects, "unknown")


def summarise_call(index: EvidenceIndex, job: str) -> CallSummary:
    """Return what became of the only call of a job.

    Args:
        index: The evidence to read.
        job: The job's name.
    """
    records = index.runs_by_job[job]
    executions = [each for record in records for each in index.executions_by_run[record.run.id]]
    statuses = [step.status for record in records for step in record.steps if step.kind == "tool"]
    effects = sum(each.took_effect is not None for each in executions)
    return CallSummary(len(executions), effects, (statuses and statuses[0]) or "nothing")


def wrong_boundary_outcomes(index: EvidenceIndex) -> Iterator[str]:
    """Report each call that did not end as it should after a kill at its boundary.

    Args:
        index: The evidence to read.
    """
    for job, boundary in index.evidence.boundaries.items():
        due = expected_after(boundary, KINDS[index.evidence.jobs[job].calls[0].tool])
        if (found := summarise_call(index, job)) != due:
            yield f"{job}: {found}, and not {due}."


def recoveries(index: EvidenceIndex) -> dict[str, float]:
    """Return, for each interrupted job, the seconds until its run began the next turn or halted.

    A toolset's call has no next turn, so its end counts. For a run that had yet to begin, its first
    prompt or execution does.

    Args:
        index: The evidence to read.
    """
    seconds = {}
    for job, interrupted in index.evidence.interrupted_at.items():
        moves = [prompt.at for prompt in index.prompts_by_job[job] if prompt.turn > 0]
        steps = (step for record in index.runs_by_job[job] for step in record.steps)
        stops = (s for s in steps if s.kind == "run" and s.status in ("halted", "succeeded"))
        moves += [step.created_at.timestamp() for step in stops]
        if job in index.evidence.started_in_a_fault:
            moves += [prompt.at for prompt in index.prompts_by_job[job]]
            moves += [each.began for each in index.evidence.executions if each.job == job]
        seconds[job] = min(moves, default=inf) - interrupted
    return seconds


def slow_recoveries(index: EvidenceIndex) -> Iterator[str]:
    """Report each run that took too long to move on after a fault.

    Args:
        index: The evidence to read.
    """
    for job, seconds in recoveries(index).items():
        if seconds < 0:
            yield f"{job} moved on before it was interrupted, so nothing was measured."
        elif seconds > RECOVERY_SECONDS:
            yield f"{job} moved on after {seconds:.1f} s."


def taken_for_dead(index: EvidenceIndex) -> Iterator[str]:
    """Report each slow tool or model call that was retried or given up on by mistake.

    Args:
        index: The evidence to read.
    """
    for name in index.evidence.slow:
        [call] = index.evidence.jobs[name].calls
        status = "failed" if call.before > KINDS[call.tool].timeout else "succeeded"
        found = summarise_call(index, name)
        if (found.executions, found.status) != (1, status):
            yield f"{name} ran {found.executions} times, and is on record as {found.status}."
        if (asked := len(index.prompts_by_job[name])) != 2:
            yield f"{name} has two turns, and asked the model {asked} times."
