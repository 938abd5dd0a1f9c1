"""What the API accepted and the provider billed, against what became of the runs."""

from collections.abc import Iterator
from math import inf

from crashtest.checks.case import Case, grouped
from crashtest.evidence import Request, RunRecord, Workflow
from crashtest.kinds import KINDS

_EXPECTED_HALTS = ("budget", "unknown_outcome", "provider_unavailable")


def lost_starts(case: Case) -> Iterator[str]:
    for job in case.evidence.jobs:
        promised = {request.subject for request in case.requests(job, "start") if request.accepted}
        found = {record.run.id for record in case.runs_by_job[job]}
        if len(found) != 1 or promised != found:
            yield f"{job} was accepted as {sorted(promised)}, and the runs are {sorted(found)}."


def lost_decisions(case: Case) -> Iterator[str]:
    for record in case.evidence.runs.values():
        decisions = [r for r in case.requests(record.job, "approve", "reject") if r.accepted]
        withdrawn = {each.id for each in record.approvals if each.status == "withdrawn"}
        for approval, accepted in grouped(decisions, lambda request: request.subject).items():
            if approval in withdrawn:  # A rejection may follow an approval until its call starts.
                accepted = [each for each in accepted if each.action == "reject"] or accepted
            if len(accepted) > 1:
                yield f"{len(accepted)} decisions on {approval} were accepted."
            elif problem := _fate_of_decision(case, record, accepted[0]):
                yield f"{accepted[0].principal}'s {accepted[0].action} of {approval} {problem}."
        yield from _lost_outcomes(case, record)
        yield from _lost_cancels(case, record)


def _fate_of_decision(case: Case, record: RunRecord, decision: Request) -> str | None:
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
        return "did not stop the call" if case.visits(record, call) else None
    # A business key may have answered or refused it since.
    due = approval.status == "approved" and not KINDS[call.tool].keyed
    unstarted = record.run.status == "succeeded" and call.started_at is None
    return "never started the call" if due and unstarted else None


def _lost_outcomes(case: Case, record: RunRecord) -> Iterator[str]:
    for call in record.calls:
        for request in case.outcomes(record, call):
            happened = request.body["outcomes"][call.label]["happened"]
            came_late = any(
                step.call == call.label and step.name == "late_result" for step in record.steps
            )
            due = "succeeded" if happened or came_late else "failed"
            if request.accepted and call.status != due:
                yield f"Call {call.label} of {record.run.id} is {call.status}, against a person."


def _lost_cancels(case: Case, record: RunRecord) -> Iterator[str]:
    accepted = [r.answered or inf for r in case.requests(record.job, "cancel") if r.accepted]
    if accepted and record.run.status != "cancelled":
        yield f"A cancel of {record.run.id} was accepted, and it is {record.run.status}."
    for call in record.calls:
        if (call.started_at or 0) > min(accepted, default=inf):
            yield f"Call {call.label} of {record.run.id} started after a cancel was accepted."


def past_ceilings(case: Case) -> Iterator[str]:
    for record in case.evidence.runs.values():
        run, prompts = record.run, case.prompts_by_job[record.job]
        raises = [r.sent for r in case.requests(record.job, "resume") if "budget" in r.body]
        raised = min(raises, default=inf)
        early = [prompt for prompt in prompts if prompt.at < raised]
        tokens = sum(prompt.tokens for prompt in early)
        used = {
            "steps": len({prompt.turn for prompt in early}),
            "tool_calls": len({v.ref for v in case.visits_by_run[run.id] if v.began < raised}),
            "tokens": tokens,
            "cost": tokens / 1e6,
        }
        for name, ceiling in case.evidence.jobs[record.job].budget.items():
            if used[name] > ceiling:
                yield f"{run.id} used {used[name]} of {name}, under a ceiling of {ceiling}."
        if (billed := sum(prompt.tokens for prompt in prompts)) > run.usage.tokens:
            yield f"{run.id} was billed {billed} tokens, and counts only {run.usage.tokens}."


def stuck(case: Case) -> Iterator[str]:
    for job in case.evidence.given_up:
        runs = ", ".join(f"{each.run.id} is {each.run.status}" for each in case.runs_by_job[job])
        yield f"{job} stopped moving: {runs or 'it has no run'}."
    for record in case.evidence.runs.values():
        if record.job not in case.evidence.given_up and not _ended_as_meant(case, record):
            reason = f" ({record.run.stop.reason})" if record.run.stop else ""
            yield f"{record.run.id} of {record.job} should not be {record.run.status}{reason}."
        for step in record.steps:
            if (step.kind, step.status) == ("run", "halted") and step.name not in _EXPECTED_HALTS:
                yield f"{record.run.id} halted ({step.name}): {step.text}"
    yield from case.evidence.leftovers


def _ended_as_meant(case: Case, record: RunRecord) -> bool:
    job, run = case.evidence.jobs[record.job], record.run
    if run.status == "succeeded":
        planned = [call.ref for call in job.calls]
        return run.output == "Done." and [c.arguments["ref"] for c in record.calls] == planned
    if run.status == "cancelled":
        return bool(case.requests(job.name, "cancel"))
    at_ceiling = run.status == "halted" and run.stop is not None and run.stop.reason == "budget"
    return at_ceiling and job.at_ceiling == "leave"


def disagreements(case: Case) -> Iterator[str]:
    runs, workflows = case.evidence.runs, case.evidence.workflows
    for run_id, record in runs.items():
        if (workflow := workflows.get(run_id)) != Workflow.of(record.run):
            yield f"{run_id} is {record.run.status}, and Temporal has {workflow}."
    for name in workflows.keys() - runs.keys():
        yield f"The workflow {name} has no run."


def broken_chains(case: Case) -> Iterator[str]:
    for fault in case.evidence.audit_faults:
        yield f"Entry {fault.number} of {fault.chain}: {fault.problem}"
    if case.evidence.audit_entries < len(case.evidence.runs):
        yield "There are fewer entries than runs."


def breakdowns(case: Case) -> Iterator[str]:
    yield from case.evidence.unprompted_exits
    for refusal in case.evidence.malformed_prompts:
        yield f"The provider refused a request: {refusal}"
    for request in case.evidence.requests:
        if request.status == 500:
            yield f"{request.api} answered 500 to a {request.action} of {request.job}."
