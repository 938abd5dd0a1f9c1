"""The judge: pure functions of the evidence, each of which yields its violations."""

from collections.abc import Callable, Iterator

from crashtest.checks import effects, runs, scenes
from crashtest.checks.case import Case
from crashtest.evidence import Evidence

Check = Callable[[Case], Iterator[str]]

CHECKS: dict[Check, str] = {
    effects.unapproved: "No effect without approval of its arguments",
    effects.repeated: "Nothing repeated that is not idempotent",
    effects.wrong_keys: "One key for each call",
    effects.unreported_overlaps: "No unreported overlap on a resource",
    effects.misreported: "Outcomes on record agree with the ledger",
    runs.lost_starts: "No accepted start lost or doubled",
    runs.lost_decisions: "No accepted decision, outcome or cancel lost",
    runs.past_ceilings: "Nothing started past a ceiling",
    runs.stuck: "No run stuck, failed or halted by a fault",
    runs.disagreements: "Rows agree with Temporal",
    runs.broken_chains: "The audit chains verify",
    runs.breakdowns: "No exit, 500 or malformed prompt",
    scenes.wrong_aftermaths: "Each boundary crash ends as documented",
    scenes.slow_recoveries: f"A dead worker's run moves on within {scenes.RECOVERY_SECONDS} s",
    scenes.taken_for_dead: "A slow worker is not taken for dead",
}


def judge(evidence: Evidence) -> dict[str, list[str]]:
    """By promise, its violations. A promise whose scene was not played is left out."""
    case = Case(evidence)
    played: dict[Check, bool] = {
        scenes.wrong_aftermaths: bool(evidence.boundaries),
        scenes.slow_recoveries: bool(evidence.stranded),
        scenes.taken_for_dead: bool(evidence.slow),
    }
    return {said: list(check(case)) for check, said in CHECKS.items() if played.get(check, True)}
