"""The report that the crash test prints: counts of what happened, and each check's result."""

from collections import Counter
from collections.abc import Iterable, Iterator

from crashtest.checks import effects, failovers, scenes
from crashtest.checks.index import EvidenceIndex, grouped
from crashtest.evidence import Evidence

SHOWN_VIOLATIONS = 10


def report(evidence: Evidence, verdict: dict[str, list[str]]) -> str:
    """Return the text of the report.

    Args:
        evidence: What the test recorded.
        verdict: The violations of each promise, from `judge`.
    """
    index = EvidenceIndex(evidence)
    lines = [f"Seed {evidence.seed}, {evidence.seconds:.0f} s", ""]
    lines += [
        f"{label:<12}{text}" for label, text in (*_work(index), *_faults(index), *_scenes(index))
    ]
    lines += _recoveries(index)
    return "\n".join([*lines, "", *_verdict(verdict)])


def _work(index: EvidenceIndex) -> Iterator[tuple[str, str]]:
    evidence, records = index.evidence, index.evidence.runs.values()
    steps = [step for record in records for step in record.steps]
    yield "runs", _tally(record.run.status for record in records)
    yield "halts", _tally(s.name for s in steps if (s.kind, s.status) == ("run", "halted"))
    yield "calls", _tally(call.status for record in records for call in record.calls)
    yield "approvals", _tally(each.status for record in records for each in record.approvals)
    yield "prompts", _tally(prompt.treatment for prompt in evidence.prompts)
    yield (
        "POSTs",
        _tally(
            "accepted" if each.accepted else "refused" if each.refused else "left in doubt"
            for each in evidence.requests
        ),
    )
    effected = sum(each.took_effect is not None for each in index.mutations)
    again = len(index.mutations) - len({(each.run, each.ref) for each in index.mutations})
    yield (
        "tools",
        (
            f"{len(index.mutations)} mutations run, {effected} effects, {again} retries, "
            f"{len(list(effects.overlaps(index)))} overlaps"
        ),
    )
    yield (
        "in doubt",
        (
            f"{sum(step.status == 'unknown' for step in steps)} unknown outcomes, "
            f"{sum(bool(step.detail.get('reconciled')) for step in steps)} reconciled, "
            f"{sum(step.name == 'late_result' for step in steps)} late results"
        ),
    )
    yield "tenants", _tally(record.run.tenant for record in records)
    yield "toolset", _tally(each.toolset_call.status for each in records if each.toolset_call)
    yield "callbacks", _tally(each.receipt.outcome for each in evidence.requests if each.receipt)
    delayed = sum(record.run.start_at is not None for record in records)
    timed = sum(step.name == "timer" for step in steps)
    yield "timers", f"{timed} calls and {delayed} starts waited for their time"
    yield "audit", f"{evidence.audit_entries} entries"


def _faults(index: EvidenceIndex) -> Iterator[tuple[str, str]]:
    if not (faults := index.evidence.faults):
        return
    in_flight = sum(fault.runs_in_flight > 0 for fault in faults)
    caught = sum(fault.caught > 0 for fault in faults)
    yield (
        "faults",
        f"{len(faults)}: {in_flight} with runs in flight, {caught} in a mutation or a POST",
    )
    for role, own in sorted(grouped(faults, lambda fault: fault.node.partition("-")[0]).items()):
        yield f"  {role}", _tally(fault.fault_kind for fault in own)


def _scenes(index: EvidenceIndex) -> Iterator[tuple[str, str]]:
    if boundaries := index.evidence.boundaries:
        yield "boundaries", _tally(scenes.summarise_call(index, job).status for job in boundaries)


def _recoveries(index: EvidenceIndex) -> Iterator[str]:
    """Yield a line for each fault. A job's name begins with its fault and its kind of work."""
    seconds = scenes.recoveries(index)
    if halts := failovers.halts(index):
        seconds["lost_commits halt"] = max(halts.values())
    if seconds:
        yield f"\nMost seconds until a run moved on (the target is {scenes.RECOVERY_SECONDS})"
    for fault, jobs in grouped(seconds, lambda job: job.partition(" ")[0]).items():
        kinds = grouped(jobs, lambda job: job.split()[1]).items()
        worst = (f"{kind} {max(seconds[job] for job in own):.1f}" for kind, own in kinds)
        yield f"  {fault:<20}{max(seconds[job] for job in jobs):5.1f}   {', '.join(worst)}"


def _verdict(verdict: dict[str, list[str]]) -> Iterator[str]:
    for promise, violations in verdict.items():
        yield f"{'FAILED' if violations else 'ok':<8}{promise}"
        yield from (f"{'':<10}{violation}" for violation in violations[:SHOWN_VIOLATIONS])
        if len(violations) > SHOWN_VIOLATIONS:
            yield f"{'':<10}and {len(violations) - SHOWN_VIOLATIONS} more"


def _tally(words: Iterable[str]) -> str:
    counts = Counter(words)
    parts = ", ".join(f"{count} {word}" for word, count in counts.most_common())
    return f"{counts.total()}: {parts}" if counts else "0"
