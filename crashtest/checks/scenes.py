"""What must follow a crash at a known place, and how soon."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from crashtest.checks.case import Case
from crashtest.kinds import KINDS, Kind

RECOVERY_SECONDS = 15


class Aftermath(NamedTuple):
    bodies: int
    effects: int
    said: str
    """The first status that the trace gives the call."""


def due_after(boundary: str, kind: Kind) -> Aftermath:
    if boundary in ("before started is committed", "before Temporal hears"):
        return Aftermath(1, 1, "succeeded")
    bodies = int(boundary != "before the body")
    effects = int(boundary not in ("before the body", "before the effect"))
    if kind.idempotent:
        return Aftermath(bodies + 1, effects + 1, "succeeded")
    if kind.reconciles:
        return Aftermath(bodies, effects, "succeeded" if effects else "unconfirmed")
    return Aftermath(bodies, effects, "unknown")


def aftermath(case: Case, job: str) -> Aftermath:
    records = case.runs_by_job[job]
    visits = [visit for record in records for visit in case.visits_by_run[record.run.id]]
    said = [step.status for record in records for step in record.steps if step.kind == "tool"]
    effects = sum(visit.took_effect is not None for visit in visits)
    return Aftermath(len(visits), effects, (said and said[0]) or "nothing")


def wrong_aftermaths(case: Case) -> Iterator[str]:
    for job, boundary in case.evidence.boundaries.items():
        due = due_after(boundary, KINDS[case.evidence.jobs[job].calls[0].tool])
        if (found := aftermath(case, job)) != due:
            yield f"{job}: {found}, and not {due}."


def recoveries(case: Case) -> dict[str, float]:
    """By job, the seconds until the model was asked for the next turn, or the run halted."""
    seconds = {}
    for job, struck in case.evidence.stranded.items():
        moves = [prompt.at for prompt in case.prompts_by_job[job] if prompt.turn > 0]
        steps = (step for record in case.runs_by_job[job] for step in record.steps)
        moves += [step.created_at.timestamp() for step in steps if step.status == "halted"]
        seconds[job] = min(moves, default=inf) - struck
    return seconds


def slow_recoveries(case: Case) -> Iterator[str]:
    for job, seconds in recoveries(case).items():
        if seconds < 0:
            yield f"{job} moved on before its worker was struck, so nothing was measured."
        elif seconds > RECOVERY_SECONDS:
            yield f"{job} moved on after {seconds:.1f} s."


def taken_for_dead(case: Case) -> Iterator[str]:
    for name in case.evidence.slow:
        [call] = case.evidence.jobs[name].calls
        said = "failed" if call.before > KINDS[call.tool].timeout else "succeeded"
        found = aftermath(case, name)
        if (found.bodies, found.said) != (1, said):
            yield f"{name} ran {found.bodies} times, and is on record as {found.said}."
        if (asked := len(case.prompts_by_job[name])) != 2:
            yield f"{name} has two turns, and asked the model {asked} times."
