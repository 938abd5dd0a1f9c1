"""Checks of what became of the runs, against what the API accepted and the provider billed."""

from collections.abc import Iterator
from math import inf

from crashtest.checks.index import EvidenceIndex, grouped
from crashtest.evidence import Request, RunRecord, Workflow
from crashtest.kinds import KINDS, TOOLSET

_EXPECTED_HALTS = ("budget", "unknown_outcome", "provider_unavailable")


def lost_starts(index: EvidenceIndex) -> Iterator[str]:
    """Report each job that does not have exactly the one run that the API promised.

    Args:
        index: The evidence to read.
    """
    for job in index.evidence.jobs:
        promised = {request.subject for request in index.requests(job, "start") if request.accepted}
        found = {record.run.id for record in index.runs_by_job[job]}
        if len(found) != 1 or promised != found:
            yield f"{job} was accepted as {sorted(promised)}, and the runs are {sorted(found)}."


def lost_decisions(index: EvidenceIndex) -> Iterator[str]:
    """Report accepted decisions, outcomes and cancels that had no effect, or that conflict.

    Args:
        index: The evidence to read.
    """
    for record in index.evidence.runs.values():
        decisions = [r for r in index.requests(record.job, "approve", "reject") if r.accepted]
        withdrawn = {each.id for each in record.approvals if each.status == "withdrawn"}
        for approval, accepted in grouped(decisions, lambda request: request.subject).items():
            if approval in withdrawn:  # A rejection may follow an approval until its call starts.
                accepted = [each for each in accepted if each.action == "reject"] or accepted
            if len(accepted) > 1:
                yield f"{len(accepted)} decisions on {approval} were accepted."
            elif problem := _problem_with_decision(index, record, accepted[0]):
                yield f"{accepted[0].principal}'s {accepted[0].action} of {approval} {problem}."
        yield from _lost_outcomes(index, record)
        yield from _lost_cancels(index, record)


def _problem_with_decision(
    index: EvidenceIndex, record: RunRecord, decision: Request
) -> str | None:
    approval = next((each for each in record.approvals if each.id == decision.subject), None)
    statuses = ("approved", "stale") if decision.action == "approve" else ("rejected", "withdrawn")
    decided_on = decision.body.get("arguments", decision.shown)
    if (
        approval is None
        or approval.status not in statuses
        or approval.decided_by != decision.principal
        or (approval.status != "withdrawn" and approval.arguments != decided_on)
    ):
        return "is not what is on record"
    call = next(call for call in record.calls if call.label == approval.call)
    if decision.action == "reject":
        return "did not stop the call" if index.executions(record, call) else None
    # A keyed call need not start: another call may have used its business key since the approval.
    due = approval.status == "approved" and not KINDS[call.tool].keyed
    unstarted = record.run.status == "succeeded" and call.started_at is None
    return "never started the call" if due and unstarted else None


def _lost_outcomes(index: EvidenceIndex, record: RunRecord) -> Iterator[str]:
    for call in record.calls:
        for request in index.outcomes(record, call):
            happened = request.body["outcomes"][call.label]["happened"]
            came_late = any(
                step.call == call.label and step.name == "late_result" for step in record.steps
            )
            due = "succeeded" if happened or came_late else "failed"
            if request.accepted and call.status != due:
                yield f"Call {call.label} of {record.run.id} is {call.status}, not {due}."


def _lost_cancels(index: EvidenceIndex, record: RunRecord) -> Iterator[str]:
    accepted = [r.answered or inf for r in index.requests(record.job, "cancel") if r.accepted]
    if accepted and record.run.status != "cancelled":
        yield f"A cancel of {record.run.id} was accepted, and it is {record.run.status}."
    for call in record.calls:
        if (call.started_at or 0) > min(accepted, default=inf):
            yield f"Call {call.label} of {record.run.id} started after a cancel was accepted."


def past_ceilings(index: EvidenceIndex) -> Iterator[str]:
    """Report each run that exceeded its budget, or counted fewer tokens than were billed.

    Args:
        index: The evidence to read.
    """
    for record in index.evidence.runs.values():
        run, prompts = record.run, index.prompts_by_job[record.job]
        raises = [r.sent for r in index.requests(record.job, "resume") if "budget" in r.body]
        raised = min(raises, default=inf)
        early = [prompt for prompt in prompts if prompt.at < raised]
        tokens = sum(prompt.tokens for prompt in early)
        used = {
            "steps": len({prompt.turn for prompt in early}),
            "tool_calls": len(
                {each.ref for each in index.executions_by_run[run.id] if each.began < raised}
            ),
            "tokens": tokens,
            "cost": tokens / 1e6,
        }
        for name, ceiling in index.evidence.jobs[record.job].budget.items():
            if used[name] > ceiling:
                yield f"{run.id} used {used[name]} of {name}, under a ceiling of {ceiling}."
        if (billed := sum(prompt.tokens for prompt in prompts)) > run.usage.tokens:
            yield f"{run.id} was billed {billed} tokens, and counts only {run.usage.tokens}."


def stuck(index: EvidenceIndex) -> Iterator[str]:
    """Report runs that stalled, or halted or ended unexpectedly, and anything that they left
    behind.

    Args:
        index: The evidence to read.
    """
    for job in index.evidence.given_up:
        runs = ", ".join(f"{each.run.id} is {each.run.status}" for each in index.runs_by_job[job])
        yield f"{job} stopped moving: {runs or 'it has no run'}."
    for record in index.evidence.runs.values():
        if record.job not in index.evidence.given_up and not _ended_as_planned(index, record):
            reason = f" ({record.run.stop.reason})" if record.run.stop else ""
            yield f"{record.run.id} of {record.job} should not be {record.run.status}{reason}."
        for step in record.steps:
            if (step.kind, step.status) == ("run", "halted") and step.name not in _EXPECTED_HALTS:
                yield f"{record.run.id} halted ({step.name}): {step.text}"
    yield from index.evidence.leftovers


def _ended_as_planned(index: EvidenceIndex, record: RunRecord) -> bool:
    job, run = index.evidence.jobs[record.job], record.run
    if run.status == "succeeded":
        planned = [call.ref for call in job.calls]
        answered = job.agent == TOOLSET or run.output == "Done."
        return answered and [c.arguments["ref"] for c in record.calls] == planned
    if run.status == "cancelled":
        return bool(index.requests(job.name, "cancel"))
    at_ceiling = run.status == "halted" and run.stop is not None and run.stop.reason == "budget"
    return at_ceiling and job.at_ceiling == "leave"


def disagreements(index: EvidenceIndex) -> Iterator[str]:
    """Report each run whose workflow has another status, and each workflow that has no run.

    Args:
        index: The evidence to read.
    """
    runs, workflows = index.evidence.runs, index.evidence.workflows
    for run_id, record in runs.items():
        if (workflow := workflows.get(run_id)) != Workflow.of(record.run):
            yield f"{run_id} is {record.run.status}, and Temporal has {workflow}."
    for name in workflows.keys() - runs.keys():
        yield f"The workflow {name} has no run."


def broken_chains(index: EvidenceIndex) -> Iterator[str]:
    """Report faults in the audit log's hash chains, and a log that is too short.

    Args:
        index: The evidence to read.
    """
    for fault in index.evidence.audit_faults:
        yield f"Entry {fault.number} of {fault.chain}: {fault.problem}"
    if index.evidence.audit_entries < len(index.evidence.runs):
        yield "There are fewer entries than runs."


def service_errors(index: EvidenceIndex) -> Iterator[str]:
    """Report processes that exited by themselves, malformed prompts, and answers of 500.

    Args:
        index: The evidence to read.
    """
    yield from index.evidence.unexpected_exits
    for refusal in index.evidence.malformed_prompts:
        yield f"The provider refused a request: {refusal}"
    for request in index.evidence.requests:
        if request.status == 500:
            yield f"{request.api} answered 500 to a {request.action} of {request.job}."
