"""The check for a failover that loses commits, which promises only what a restore does.

The record of the runs that it hits is incomplete, so the other checks leave those runs out.
"""

from collections.abc import Iterator
from math import inf

from crashtest.checks.index import EvidenceIndex
from crashtest.kinds import KINDS


def halts(index: EvidenceIndex) -> dict[str, float]:
    """Return, for each job that lost commits, the seconds until its run halted as `restored`.

    Args:
        index: The evidence to read.
    """
    seconds = {}
    for job, failed_over in index.evidence.lost_commits.items():
        steps = (step for record in index.runs_by_job[job] for step in record.steps)
        times = [step.created_at.timestamp() for step in steps if step.name == "restored"]
        seconds[job] = min(times, default=inf) - failed_over
    return seconds


def unnoticed_losses(index: EvidenceIndex) -> Iterator[str]:
    """Report each run that did not halt, did not go on, or repeated a mutation unasked.

    Args:
        index: The evidence to read.
    """
    halted_after = halts(index)
    for job, failed_over in index.evidence.lost_commits.items():
        if halted_after[job] == inf:
            yield f"{job} did not halt as restored."
        if [record.run.status for record in index.runs_by_job[job]] != ["succeeded"]:
            yield f"{job} did not succeed once it was resumed."
        approved = min(
            (each.sent for each in index.requests(job, "approve") if each.sent > failed_over),
            default=inf,
        )
        own = [each for each in index.mutations if each.job == job]
        if not any(each.began < failed_over for each in own):
            yield f"{job} ran no mutation before the failover, so nothing was tested."
        if any(failed_over < each.began < approved for each in own):
            yield f"{job} ran a mutation after the failover, before a person had approved it."
        # If a call's proposal is lost too, a person can approve it again without knowing better.
        was_on_record = KINDS[index.evidence.jobs[job].calls[0].tool].mutates
        if was_on_record and len(own) > 1:
            yield f"{job} ran its mutation {len(own)} times."
