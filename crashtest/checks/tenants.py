"""The check that tenants stay apart, although they use the same keys, resources and callbacks.

Two checks in `effects` cover the rest: a business key that one tenant has used must still take
effect in the other, and no idempotency key may be sent for both.
"""

from collections.abc import Iterator

from crashtest.checks.index import EvidenceIndex
from crashtest.evidence import Request
from crashtest.kinds import TENANTS


def crossings(index: EvidenceIndex) -> Iterator[str]:
    """Report each run, execution, result, callback or request that left its job's tenant.

    Args:
        index: The evidence to read.
    """
    evidence = index.evidence
    for record in evidence.runs.values():
        tenant = evidence.jobs[record.job].tenant
        if record.run.tenant != tenant:
            yield f"{record.job} of {tenant} is stored in {record.run.tenant}."
        # Each result and each principal's id has its tenant's name in it.
        foreign = [f"{other}/" for other in TENANTS if other != tenant]
        for step in record.steps:
            if any(mark in step.model_dump_json() for mark in foreign):
                yield f"Step {step.number} of {record.job} holds another's result or principal."
    for execution in evidence.executions:
        if execution.tenant != evidence.jobs[execution.job].tenant:
            yield f"A tool of {execution.job} acted for {execution.tenant}."
    yield from _crossing_requests(evidence.requests)


def _crossing_requests(requests: list[Request]) -> Iterator[str]:
    for request in requests:
        is_answered = request.accepted or request.refused
        if request.action == "trespass" and is_answered and request.status != 404:
            yield f"{request.principal} got {request.status} for a cancel of {request.job}."
        if request.receipt:
            for stray in {call.run for call in request.receipt.calls} - {request.subject}:
                yield f"The callback of {request.job} reached {stray}."
