"""Lookups that match what the driver saw with what Latchwork recorded."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from crashtest.evidence import Action, CallRecord, Evidence, Request, RunRecord, ToolExecution
from crashtest.kinds import KINDS
from latchwork.steps import Step

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], str]) -> defaultdict[str, list[T]]:
    """Group items by a key, keeping their order.

    Args:
        items: The items to group.
        key: Returns an item's key.
    """
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class EvidenceIndex:
    """The evidence, grouped by run and by job."""

    def __init__(self, evidence: Evidence) -> None:
        """Build the index.

        Args:
            evidence: What the test recorded.
        """
        self.evidence = evidence
        self.mutations = [each for each in evidence.executions if KINDS[each.tool].mutates]
        self.executions_by_run = grouped(evidence.executions, lambda each: each.run)
        self.prompts_by_job = grouped(evidence.prompts, lambda prompt: prompt.job)
        self.runs_by_job = grouped(evidence.runs.values(), lambda record: record.job)
        self._requests_by_job = grouped(evidence.requests, lambda request: request.job)

    def requests(self, job: str, *actions: Action) -> list[Request]:
        """Return a job's requests that the API accepted, or may have carried out.

        Args:
            job: The job's name.
            *actions: The kinds of request to include.
        """
        sent = self._requests_by_job[job]
        return [request for request in sent if request.action in actions and not request.refused]

    def executions(self, record: RunRecord, call: CallRecord) -> list[ToolExecution]:
        """Return the executions that belong to a call.

        A run may propose the same business key twice, so a matching `ref` is not enough.

        Args:
            record: The call's run.
            call: The call.
        """
        executions = self.executions_by_run[record.run.id]
        same = [each for each in executions if each.ref == call.ref]
        same_ref = [other for other in record.calls if other.ref == call.ref]
        return [each for each in same if _owner(each, same_ref) is call]

    def call_of(self, execution: ToolExecution) -> tuple[RunRecord, CallRecord] | None:
        """Return the run and the call of an execution, or None if Latchwork has no record of it.

        Args:
            execution: What the external system recorded.
        """
        if record := self.evidence.runs.get(execution.run):
            same_ref = [call for call in record.calls if call.ref == execution.ref]
            if same_ref:
                return record, _owner(execution, same_ref)
        return None

    def steps(self, execution: ToolExecution) -> list[Step]:
        """Return the steps of the call to which an execution belongs.

        Args:
            execution: What the external system recorded.
        """
        found = self.call_of(execution)
        return [step for step in found[0].steps if step.call == found[1].label] if found else []

    def outcomes(self, record: RunRecord, call: CallRecord) -> list[Request]:
        """Return the requests in which a person said whether a call had happened.

        Args:
            record: The call's run.
            call: The call.
        """
        resumes = self.requests(record.job, "resume")
        return [request for request in resumes if call.label in request.body.get("outcomes", {})]

    def denied_by_a_person(self, execution: ToolExecution) -> bool:
        """Return whether a person said that an execution's call had not happened.

        They can be wrong through no fault of Latchwork's: a paused worker may cause the effect
        later.

        Args:
            execution: What the external system recorded.
        """
        if (found := self.call_of(execution)) is None:
            return False
        said = [request.body["outcomes"][found[1].label] for request in self.outcomes(*found)]
        return {"happened": False} in said


def _owner(execution: ToolExecution, same_ref: list[CallRecord]) -> CallRecord:
    """Return which of the calls with one `ref` started last before the execution began."""
    earlier = [call for call in same_ref if call.started_at and call.started_at <= execution.began]
    return earlier[-1] if earlier else same_ref[0]
