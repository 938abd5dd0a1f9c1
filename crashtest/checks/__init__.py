"""The checks, which decide from the evidence alone whether each promise was kept.

A check is a pure function that yields one sentence for each violation. `CHECKS` lists them with
their promises. Those in `effects` are about what the tools did, those in `runs` about what became
of the runs, those in `waits` about timers and callbacks, the one in `tenants` about what tenants
keep apart, and those in `scenes` and `failovers` about one scene each.

A new check also needs an entry in tests/crashtest/forgeries.py, which shows that it can fail.
"""

from collections.abc import Callable, Iterator

from crashtest.checks import effects, failovers, runs, scenes, tenants, waits
from crashtest.checks.index import EvidenceIndex
from crashtest.evidence import Evidence

Check = Callable[[EvidenceIndex], Iterator[str]]

CHECKS: dict[Check, str] = {
    effects.unapproved: "No effect without approval of its arguments",
    effects.repeated: "Nothing repeated that is not idempotent",
    effects.wrong_keys: "One key for each call",
    effects.unreported_overlaps: "No unreported overlap on a resource",
    effects.misreported: "Outcomes on record agree with the external system",
    effects.wrong_answers: "A toolset's caller is told what happened",
    waits.miscounted_callbacks: "A callback completes its call exactly once",
    waits.wrong_times: "Every timer fires, and none early",
    tenants.crossings: "Nothing crosses between tenants",
    runs.lost_starts: "No accepted start lost or doubled",
    runs.lost_decisions: "No accepted decision, outcome or cancel lost",
    runs.past_ceilings: "Nothing started past a ceiling",
    runs.stuck: "No run stuck, failed or halted by a fault",
    runs.disagreements: "Rows agree with Temporal",
    runs.broken_chains: "The audit chains verify",
    runs.service_errors: "No exit, 500 or malformed prompt",
    scenes.wrong_boundary_outcomes: "Each boundary crash ends as documented",
    scenes.slow_recoveries: f"An interrupted run moves on within {scenes.RECOVERY_SECONDS} s",
    scenes.taken_for_dead: "A slow worker is not taken for dead",
    failovers.unnoticed_losses: "A failover that loses commits halts runs, and repeats nothing",
}


def judge(evidence: Evidence) -> dict[str, list[str]]:
    """Run the checks, except those of scenes that were not played.

    Args:
        evidence: What the test recorded.

    Returns:
        The violations of each promise. The list is empty if the promise was kept.
    """
    complete = EvidenceIndex(evidence.without_lost_commits())
    indexes: dict[Check, EvidenceIndex] = {failovers.unnoticed_losses: EvidenceIndex(evidence)}
    played: dict[Check, bool] = {
        scenes.wrong_boundary_outcomes: bool(evidence.boundaries),
        scenes.slow_recoveries: bool(evidence.interrupted_at),
        scenes.taken_for_dead: bool(evidence.slow),
        failovers.unnoticed_losses: bool(evidence.lost_commits),
    }
    return {
        promise: list(check(indexes.get(check, complete)))
        for check, promise in CHECKS.items()
        if played.get(check, True)
    }
