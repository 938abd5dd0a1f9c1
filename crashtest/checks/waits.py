"""Checks that callbacks complete their calls exactly once, and that timers keep their times."""

from collections.abc import Iterator
from datetime import datetime
from math import inf

from crashtest.checks.index import EvidenceIndex, grouped
from crashtest.evidence import CallRecord, RunRecord
from crashtest.kinds import KINDS, callback_name


def miscounted_callbacks(index: EvidenceIndex) -> Iterator[str]:
    """Report callbacks that were refused, lost or used twice, and calls that did not wait for one.

    Args:
        index: The evidence to read.
    """
    sent = [each for each in index.evidence.requests if each.action == "callback"]
    for name, copies in grouped(sent, lambda each: f"{each.key} from {each.principal}").items():
        yield from (f"{name} was answered {each.status}." for each in copies if each.refused)
        if len({each.receipt.model_dump_json() for each in copies if each.receipt}) > 1:
            yield f"The copies of {name} got different receipts."
    for record in index.evidence.runs.values():
        for call in record.calls:
            if KINDS[call.tool].calls_back and (problem := _problem_with(index, record, call)):
                yield f"Call {call.label} of {record.run.id} ({record.job}) {problem}."


def _problem_with(index: EvidenceIndex, record: RunRecord, call: CallRecord) -> str | None:
    name = callback_name(call.arguments["ref"])
    sent = [each for each in index.requests(record.job, "callback") if each.body["name"] == name]
    steps = [step for step in record.steps if step.call == call.label]
    used = [step for step in steps if (step.kind, step.status) == ("callback", "data")]
    successes = [step for step in steps if (step.kind, step.status) == ("tool", "succeeded")]
    if len(used) > 1:
        return f"took {len(used)} callbacks"
    if len(successes) > 1:
        return f"succeeded {len(successes)} times"
    if call.status != "succeeded" and any(each.accepted for each in sent):
        return f"is {call.status}, though its callback was accepted"
    first_sent = min((each.sent for each in sent), default=inf)
    too_soon = any(step.created_at.timestamp() < first_sent for step in successes)
    if too_soon and not index.outcomes(record, call):
        return "succeeded before any callback was sent"
    return None


def wrong_times(index: EvidenceIndex) -> Iterator[str]:
    """Report each call or run that began before its time, or that was left waiting for it.

    Args:
        index: The evidence to read.
    """
    due = index.evidence.due
    for execution in (each for each in index.mutations if KINDS[each.tool].timed):
        if execution.ref not in due:
            yield f"{execution.ref} began, and its hook was never asked when it was due."
        elif (early := due[execution.ref] - execution.began) > 0:
            yield f"{execution.ref} began {early:.3f} s early."
    for request in index.evidence.requests:
        if request.accepted and (start_at := request.body.get("start_at")):
            first = min((prompt.at for prompt in index.prompts_by_job[request.job]), default=inf)
            if first < datetime.fromisoformat(start_at).timestamp():
                yield f"{request.job} asked the model before its start_at."
    for record in index.evidence.runs.values():
        unstarted = record.run.start_at and not index.prompts_by_job[record.job]
        blocked = any(call.ref in due and call.status == "blocked" for call in record.calls)
        if record.run.status == "waiting" and (unstarted or blocked):
            yield f"The timer of {record.run.id} ({record.job}) never fired."
