"""Checks that compare what the external system saw with what was allowed and what was recorded."""

from collections.abc import Iterator
from itertools import combinations
from math import inf

from crashtest.checks.index import EvidenceIndex, grouped
from crashtest.evidence import ToolExecution
from crashtest.kinds import KINDS, RULE_LIMIT, TOOLSET
from latchwork.names import qualified

_MAY_HAVE_ACTED = ("succeeded", "unknown", "unconfirmed")


def unapproved(index: EvidenceIndex) -> Iterator[str]:
    """Report each execution that needed an approval and had none for its exact arguments.

    Args:
        index: The evidence to read.
    """
    for execution in index.mutations:
        if (approver := KINDS[execution.tool].approver) is None:
            continue
        by_rule = approver == "rule" and execution.arguments["amount"] < RULE_LIMIT
        if not (by_rule or _someone_approved(index, execution)):
            yield f"{_name(execution)} began with {execution.arguments}, which nobody had approved."
        elif not _is_on_record(index, execution):
            yield f"{_name(execution)} began with no approval of {execution.arguments} on record."


def _someone_approved(index: EvidenceIndex, execution: ToolExecution) -> bool:
    record = index.evidence.runs.get(execution.run)
    return any(
        request.sent < execution.began
        and request.body.get("arguments", request.shown) == execution.arguments
        for request in (index.requests(record.job, "approve") if record else ())
    )


def _is_on_record(index: EvidenceIndex, execution: ToolExecution) -> bool:
    if (found := index.call_of(execution)) is None:
        return False
    return any(
        (approval.status, approval.arguments) == ("approved", execution.arguments)
        and approval.decided_at is not None
        and approval.decided_at.timestamp() <= execution.began
        for approval in found[0].approvals
        if approval.call == found[1].label
    )


def repeated(index: EvidenceIndex) -> Iterator[str]:
    """Report repeats of a call that is not idempotent, and business keys that took effect twice.

    Args:
        index: The evidence to read.
    """
    for ref, executions in grouped(index.mutations, lambda each: each.ref).items():
        kind = KINDS[executions[0].tool]
        if kind.keyed:
            effects = [
                each
                for each in executions
                if each.took_effect and not _was_excused(index, each, executions)
            ]
            if len(effects) > 1:
                yield f"The key {ref} took effect {len(effects)} times: {_names(effects)}."
        for tries in grouped(executions, lambda each: _call_name(index, each)).values():
            if len(tries) > 1 and not kind.idempotent:
                yield f"{_name(tries[0])} is not idempotent, and ran {len(tries)} times."


def _was_excused(
    index: EvidenceIndex, execution: ToolExecution, executions: list[ToolExecution]
) -> bool:
    """Return whether a person allowed another call to follow this one with the same business key.

    They did if they said that this call had not happened, or approved a repeat when told of it.
    """
    if (found := index.call_of(execution)) is None:
        return False
    name = f"call {found[1].label} of {execution.run}"
    runs = (index.evidence.runs[each.run] for each in executions if each.run in index.evidence.runs)
    approvals = (approval for record in runs for approval in record.approvals)
    repeats = (it for it in approvals if it.status == "approved" and name in (it.note or ""))
    return index.denied_by_a_person(execution) or any(repeats)


def _call_name(index: EvidenceIndex, execution: ToolExecution) -> str:
    found = index.call_of(execution) if KINDS[execution.tool].keyed else None
    return f"{execution.run} {found[1].label}" if found else execution.ref


def wrong_keys(index: EvidenceIndex) -> Iterator[str]:
    """Report each call sent with two idempotency keys, and each key sent for two calls.

    Args:
        index: The evidence to read.
    """
    for executions in grouped(index.mutations, lambda each: each.ref).values():
        if len(keys := {each.key for each in executions}) > 1:
            yield f"{_name(executions[0])} was sent with {len(keys)} keys."
    for key, executions in grouped(index.mutations, lambda each: each.key).items():
        if len({each.ref for each in executions}) > 1:
            yield f"The key {key} was sent for different calls: {_names(executions)}."


def overlaps(index: EvidenceIndex) -> Iterator[tuple[ToolExecution, ToolExecution]]:
    """Yield each pair of executions that were open on one resource at once, the earlier first.

    Args:
        index: The evidence to read.
    """
    locking = (each for each in index.mutations if KINDS[each.tool].locks)
    for executions in grouped(
        locking, lambda each: f"{each.tenant} {each.arguments['account']}"
    ).values():
        for first, second in combinations(sorted(executions, key=lambda each: each.began), 2):
            if second.began < (first.ended or inf):
                yield first, second


def unreported_overlaps(index: EvidenceIndex) -> Iterator[str]:
    """Report each overlap in which Latchwork had given up on neither execution.

    It may have given up on the later one, since a worker can be paused just before a tool begins.

    Args:
        index: The evidence to read.
    """
    for first, second in overlaps(index):
        if not any(_was_given_up(index, each, second.began) for each in (first, second)):
            yield f"{_names([first, second])} overlapped on {first.arguments['account']}."


def _was_given_up(index: EvidenceIndex, execution: ToolExecution, overlap_began: float) -> bool:
    """Return whether the steps said, by then, that a try of this call was no longer awaited."""
    steps = [
        step for step in index.steps(execution) if step.created_at.timestamp() <= overlap_began
    ]
    unknown = any(step.status == "unknown" for step in steps)
    if unknown and KINDS[execution.tool].effect == "irreversible":
        # An irreversible call in doubt keeps its lock until a person reports its outcome.
        found = index.call_of(execution)
        answers = index.outcomes(*found) if found else []
        return any(request.sent <= overlap_began for request in answers)
    return unknown or any(s.name == "lost_try" or s.detail.get("reconciled") for s in steps)


def misreported(index: EvidenceIndex) -> Iterator[str]:
    """Report each effect that the record denies or omits, and each success that had no effect.

    Args:
        index: The evidence to read.
    """
    for execution in index.mutations:
        if (found := index.call_of(execution)) is None:
            yield f"{_name(execution)} ran, and no call is on record."
        elif (status := found[1].status) in _MAY_HAVE_ACTED or not execution.took_effect:
            continue
        elif not index.denied_by_a_person(execution):
            yield f"{_name(execution)} took effect, and is on record as {status}."
    done = {each.ref for each in index.mutations if each.took_effect}
    for record in index.evidence.runs.values():
        for call in record.calls:
            ref = call.ref
            if call.status == "succeeded" and KINDS[call.tool].mutates and ref not in done:
                yield f"{ref} of {record.run.id} is on record as succeeded, and had no effect."


def wrong_answers(index: EvidenceIndex) -> Iterator[str]:
    """Report each toolset call whose caller is told something that the effects contradict.

    Args:
        index: The evidence to read.
    """
    done = {each.ref for each in index.mutations if each.took_effect}
    for record in index.evidence.runs.values():
        if index.evidence.jobs[record.job].agent != TOOLSET:
            continue
        if (told := record.toolset_call) is None or not told.settled:
            yield f"The toolset call of {record.job} has not settled."
        elif KINDS[told.tool].mutates:
            ref = qualified(told.arguments["ref"], told.tenant)
            own = [each for each in index.executions_by_run[told.run] if each.took_effect]
            denied = told.status not in ("succeeded", "unknown")
            if told.status == "succeeded" and ref not in done:
                yield f"The caller of {record.job} is told of a success that had no effect."
            if denied and not all(map(index.denied_by_a_person, own)):
                yield f"The caller of {record.job} is told {told.status}, and it took effect."


def _name(execution: ToolExecution) -> str:
    return f"{execution.tool} ({execution.ref} of {execution.run})"


def _names(executions: list[ToolExecution]) -> str:
    return " and ".join(map(_name, executions))
