"""What the ledger saw, against what was allowed and what Latchwork says happened."""

from collections.abc import Iterator
from itertools import combinations
from math import inf

from crashtest.checks.case import Case, grouped
from crashtest.evidence import Visit
from crashtest.kinds import KINDS, RULE_LIMIT

_MAY_HAVE_ACTED = ("succeeded", "unknown", "unconfirmed")


def unapproved(case: Case) -> Iterator[str]:
    for visit in case.mutations:
        if (approver := KINDS[visit.tool].approver) is None:
            continue
        by_rule = approver == "rule" and visit.arguments["amount"] < RULE_LIMIT
        if not (by_rule or _someone_approved(case, visit)):
            yield f"{_name(visit)} began with {visit.arguments}, which nobody had approved."
        elif not _is_on_record(case, visit):
            yield f"{_name(visit)} began with no approval of {visit.arguments} on record."


def _someone_approved(case: Case, visit: Visit) -> bool:
    record = case.evidence.runs.get(visit.run)
    return any(
        request.sent < visit.began
        and request.body.get("arguments", request.shown) == visit.arguments
        for request in (case.requests(record.job, "approve") if record else ())
    )


def _is_on_record(case: Case, visit: Visit) -> bool:
    if (found := case.call_of(visit)) is None:
        return False
    return any(
        (approval.status, approval.arguments) == ("approved", visit.arguments)
        and approval.decided_at is not None
        and approval.decided_at.timestamp() <= visit.began
        for approval in found[0].approvals
        if approval.call == found[1].label
    )


def repeated(case: Case) -> Iterator[str]:
    for ref, visits in grouped(case.mutations, lambda visit: visit.ref).items():
        kind = KINDS[visits[0].tool]
        if kind.keyed:  # Another call may follow one that a person has given up on.
            effects = [v for v in visits if v.took_effect and not _was_written_off(case, v, visits)]
            if len(effects) > 1:
                yield f"The key {ref} took effect {len(effects)} times: {_names(effects)}."
        for tries in grouped(visits, lambda visit: _call_name(case, visit)).values():
            if len(tries) > 1 and not kind.idempotent:
                yield f"{_name(tries[0])} is not idempotent, and ran {len(tries)} times."


def _was_written_off(case: Case, visit: Visit, visits: list[Visit]) -> bool:
    """Whether a person said that it had not happened, or approved a repeat when told of it."""
    if (found := case.call_of(visit)) is None:
        return False
    name = f"call {found[1].label} of {visit.run}"
    runs = (case.evidence.runs[each.run] for each in visits if each.run in case.evidence.runs)
    approvals = (approval for record in runs for approval in record.approvals)
    repeats = (it for it in approvals if it.status == "approved" and name in (it.note or ""))
    return case.denied_by_a_person(visit) or any(repeats)


def _call_name(case: Case, visit: Visit) -> str:
    found = case.call_of(visit) if KINDS[visit.tool].keyed else None
    return f"{visit.run} {found[1].label}" if found else visit.ref


def wrong_keys(case: Case) -> Iterator[str]:
    for visits in grouped(case.mutations, lambda visit: visit.ref).values():
        if len(keys := {visit.key for visit in visits}) > 1:
            yield f"{_name(visits[0])} was sent with {len(keys)} keys."
    for key, visits in grouped(case.mutations, lambda visit: visit.key).items():
        if len({visit.ref for visit in visits}) > 1:
            yield f"The key {key} was sent for different calls: {_names(visits)}."


def overlaps(case: Case) -> Iterator[tuple[Visit, Visit]]:
    locking = (visit for visit in case.mutations if KINDS[visit.tool].locks)
    for visits in grouped(locking, lambda visit: visit.arguments["account"]).values():
        for first, second in combinations(sorted(visits, key=lambda visit: visit.began), 2):
            if second.began < (first.ended or inf):
                yield first, second


def unreported_overlaps(case: Case) -> Iterator[str]:
    """Either may be the stray: a worker can also be paused just before its body."""
    for first, second in overlaps(case):
        if not any(_was_given_up(case, visit, second.began) for visit in (first, second)):
            yield f"{_names([first, second])} overlapped on {first.arguments['account']}."


def _was_given_up(case: Case, visit: Visit, overlap_began: float) -> bool:
    """Whether, by then, the trace said that a body of this call was no longer waited for."""
    steps = [step for step in case.steps(visit) if step.created_at.timestamp() <= overlap_began]
    unknown = any(step.status == "unknown" for step in steps)
    if unknown and KINDS[visit.tool].effect == "irreversible":  # It keeps its lock until then.
        found = case.call_of(visit)
        answers = case.outcomes(*found) if found else []
        return any(request.sent <= overlap_began for request in answers)
    return unknown or any(s.name == "lost_try" or s.detail.get("reconciled") for s in steps)


def misreported(case: Case) -> Iterator[str]:
    for visit in case.mutations:
        if (found := case.call_of(visit)) is None:
            yield f"{_name(visit)} ran, and no call is on record."
        elif (status := found[1].status) in _MAY_HAVE_ACTED or not visit.took_effect:
            continue
        elif not case.denied_by_a_person(visit):
            yield f"{_name(visit)} took effect, and is on record as {status}."
    done = {visit.ref for visit in case.mutations if visit.took_effect}
    for record in case.evidence.runs.values():
        for call in record.calls:
            ref = call.arguments["ref"]
            if call.status == "succeeded" and KINDS[call.tool].mutates and ref not in done:
                yield f"{ref} of {record.run.id} is on record as succeeded, and had no effect."


def _name(visit: Visit) -> str:
    return f"{visit.tool} ({visit.ref} of {visit.run})"


def _names(visits: list[Visit]) -> str:
    return " and ".join(map(_name, visits))
