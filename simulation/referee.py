"""The referee, which decides from the ledger whether each promise was kept.

A check is a pure function that yields one sentence for each violation, and `CHECKS` lists them with
the README's promises. What happened is always taken from the ledger. Latchwork's rows are read only
as its account of that, which must be true.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from latchwork import Budget, names
from latchwork.store.rows import ApprovalRow, CallRow, RunRow, StepRow
from simulation.app import DOLLARS_PER_TOKEN, RULED, TOOLS
from simulation.jobs import RULE_LIMIT, TENANTS, Job
from simulation.ledger import Execution, Ledger, Place, Precondition, Request
from simulation.people import APPROVERS
from simulation.process import EPOCH

LONGEST_DELAY = 280
"""How long faults can delay work. It is less than a workflow waits before it polls unasked."""
# An attempt that has been given up on may find itself superseded, or behind the rows.
_EXPECTED_FAILURES = {"Unreachable", "DeadlockDetectedError", "Superseded", names.BEHIND_ERROR}


@dataclass
class Evidence:
    """A seed's ledger, and the rows as they were at its end."""

    ledger: Ledger
    runs: dict[str, RunRow]
    calls: dict[Place, CallRow]
    approvals: list[ApprovalRow]
    stops: list[StepRow]
    """The steps in which runs were asked to stop."""
    callback_waits: list[StepRow]
    """The steps in which calls began to wait for a callback."""

    def requests(self, *actions: str) -> list[Request]:
        """Return the requests that were not refused, and so may have taken effect.

        Args:
            *actions: The kinds of request.
        """
        return [r for r in self.ledger.requests if r.action in actions and r.answer != "refused"]

    def decisions(self, action: str, place: Place) -> list[Request]:
        """Return the requests to approve or to reject one call that were not refused.

        Args:
            action: "approve" or "reject".
            place: The call.
        """
        asked = (r for r in self.requests(action) if r.run == place[0])
        return [r for r in asked if r.detail["approval"].call == _label(place)]

    def was_denied(self, place: Place) -> bool:
        """Return whether a person said that a call had not happened. It may have happened since.

        Args:
            place: The call.
        """
        said = (r.detail["outcomes"] for r in self.requests("settle") if r.run == place[0])
        return any(outcomes.get(_label(place)) is False for outcomes in said)

    def mutations(self, *effects: str) -> list[Execution]:
        """Return the executions of the tools that change something.

        Args:
            *effects: Only those with these effects.
        """
        wanted = effects or ("write", "irreversible")
        return [each for each in self.ledger.executions if TOOLS[each.tool][0] in wanted]

    def precondition_of(self, execution: Execution) -> Precondition | None:
        """Return the last answer that the precondition gave to the attempt that ran a body.

        Args:
            execution: The run of the body.
        """
        own = [each for each in self.ledger.preconditions if each.attempt is execution.attempt]
        return own[-1] if own else None


def tools_not_given(evidence: Evidence) -> Iterator[str]:
    """Find the executions of tools that a run was not given, or has no permission for.

    Args:
        evidence: What the seed recorded.
    """
    for each in evidence.ledger.executions:
        is_left_out = each.job.tools is not None and each.tool not in each.job.tools
        if is_left_out or "requires" in TOOLS[each.tool][1]:
            yield f"{_name(each)} ran, though its run may not use that tool."
        if each.job.parent and each.job.parent.tools is not None:
            yield f"{_name(each)} ran in a sub-agent that its parent was not given."


def unapproved(evidence: Evidence) -> Iterator[str]:
    """Find irreversible executions without a live approval of their arguments and their facts.

    Args:
        evidence: What the seed recorded.
    """
    for each in evidence.mutations("irreversible"):
        checked = evidence.precondition_of(each)
        if not (checked and checked.facts and checked.arguments == each.arguments):
            yield f"{_name(each)} ran, though its precondition had not just held."
            continue
        voters = {
            vote.by
            for vote in evidence.decisions("approve", each.place)
            if vote.at < each.at and vote.by in APPROVERS and vote.tenant == each.job.tenant
            if (vote.detail["arguments"], vote.detail["approval"].facts)
            == (each.arguments, checked.facts)
            if (vote.detail["approval"].expires_at - EPOCH).total_seconds() > checked.at
        }
        by_rule = each.tool in RULED and each.arguments["amount"] < RULE_LIMIT
        if not by_rule and len(voters) < TOOLS[each.tool][1].get("quorum", 1):
            yield f"{_name(each)} ran on {checked.facts}, with the approval of {sorted(voters)}."
        rejections = evidence.decisions("reject", each.place)
        if not each.declined and any(it.answer == "accepted" for it in rejections):
            yield f"{_name(each)} ran, though its approver was told that it was rejected."
        recorded = [
            row
            for row in evidence.approvals
            if (row.run, row.turn, row.position, row.arguments) == (*each.place, each.arguments)
        ]
        if not any(row.status == "approved" or each.declined for row in recorded):
            yield f"{_name(each)} ran, and no approval of it is on record."


def outdated_preconditions(evidence: Evidence) -> Iterator[str]:
    """Find executions whose account another call changed after their precondition had read it.

    A worker that cannot renew its lease loses its locks, so those that were held up are excused.

    Args:
        evidence: What the seed recorded.
    """
    locking = [each for each in evidence.mutations() if "resource" in TOOLS[each.tool][1]]
    locking = [each for each in locking if not each.process.was_held_up]
    for each in locking:
        if checked := evidence.precondition_of(each):
            for other in locking:
                between = other.effect_at and checked.at < other.effect_at < each.at
                if between and _account(other) == _account(each):
                    yield f"{_name(other)} came between {_name(each)} and its precondition."


def repeated(evidence: Evidence) -> Iterator[str]:
    """Find mutations that ran twice, or with two keys, and invoices that were paid twice.

    Args:
        evidence: What the seed recorded.
    """
    executions = [each for each in evidence.mutations() if not each.declined]
    for first, second in combinations(executions, 2):
        if first.place == second.place:
            is_same = (first.key, first.arguments) == (second.key, second.arguments)
            if not (TOOLS[first.tool][1].get("idempotent") and is_same):
                yield f"{_name(first)} ran again, as {_name(second)}."
        elif _invoice(first) and _invoice(first) == _invoice(second):
            if first.key != second.key:
                yield f"{_name(first)} and {_name(second)} had different keys."
            paid_twice = first.effect_at and second.effect_at
            if paid_twice and not any(_was_chosen(evidence, it.place) for it in (first, second)):
                yield f"{_name(first)} and {_name(second)} both paid, and nobody risked that."


def _was_chosen(evidence: Evidence, place: Place) -> bool:
    """Return whether a person denied that a call had happened, or approved it as a repeat."""
    notes = (vote.detail["approval"].note or "" for vote in evidence.decisions("approve", place))
    return evidence.was_denied(place) or any("started before" in note for note in notes)


def doubled_starts(evidence: Evidence) -> Iterator[str]:
    """Find the jobs for which repeated requests made more than one run.

    Args:
        evidence: What the seed recorded.
    """
    for job in evidence.ledger.jobs:
        runs = {run.id for run in evidence.runs.values() if run.input == job.name}
        told = {it.result for it in evidence.requests("start") if it.job is job and it.result}
        if not job.parent and (len(runs) != 1 or told != runs):
            yield f"{job} has the runs {sorted(runs)}, and its caller was told of {sorted(told)}."


def misreported(evidence: Evidence) -> Iterator[str]:
    """Find mutations whose outcome is on record as known, and is not what happened.

    Args:
        evidence: What the seed recorded.
    """
    effects = [each for each in evidence.mutations() if each.effect_at]
    for place, call in evidence.calls.items():
        if call.effect == "read" or call.tool not in TOOLS:
            continue
        name = f"{call.tool} (call {call.label} of {call.run})"
        happened = any(each.place == place for each in effects)
        # A call with a business key, or a repeat of one in doubt, may get another's result.
        is_done = happened or any(each.key in (call.key, call.own_key) for each in effects)
        if call.status == "succeeded" and not is_done:
            yield f"{name} is on record as succeeded, and had no effect."
        is_denied = call.status not in ("succeeded", "unknown", "unconfirmed")
        if happened and is_denied and not evidence.was_denied(place):
            yield f"{name} had its effect, and is on record as {call.status}."


def stuck(evidence: Evidence) -> Iterator[str]:
    """Find runs that never ended, though the faults did and people attended to them.

    Args:
        evidence: What the seed recorded.
    """
    for run in evidence.runs.values():
        status, _ = evidence.ledger.endings.get(run.id, ("still open", 0))
        if run.status != status:
            yield f"{run.input} is {run.status} ({run.stop_reason}), and its workflow is {status}."


def lost_wakes(evidence: Evidence) -> Iterator[str]:
    """Find accepted requests after which a waiting run's workflow slept on.

    Args:
        evidence: What the seed recorded.
    """
    ledger = evidence.ledger
    for request in evidence.requests("approve", "reject", "resume", "settle", "cancel"):
        run, due = request.run or "", request.answered_at + LONGEST_DELAY
        if request.answer == "accepted" and ledger.endings.get(run, ("", due))[1] >= due:
            cancels = (it for it in evidence.requests("cancel") if it.job.root is request.job.root)
            is_stopping = any(it.at < request.at for it in cancels)  # It then polls no more.
            looks = (it.ended_at for it in ledger.activities if it.run == run and it.ended_at)
            if not (is_stopping or any(request.at < at < due for at in looks)):
                yield f"{request.job} slept on after {request.by} asked to {request.action}."


def repeated_waits(evidence: Evidence) -> Iterator[str]:
    """Find calls that waited for a callback more often than their tool had returned `Pending`.

    Args:
        evidence: What the seed recorded.
    """
    waits = Counter((it.run, it.turn, it.position or 0) for it in evidence.callback_waits)
    for place in waits - Counter(each.place for each in evidence.ledger.executions):
        yield f"Call {_label(place)} of {place[0]} waited again, after its wait had ended."


def held_workers(evidence: Evidence) -> Iterator[str]:
    """Find activities that took so long that they must have been waiting on a worker.

    Args:
        evidence: What the seed recorded.
    """
    for activity in evidence.ledger.activities:
        if activity.ended_at and activity.ended_at - activity.at > 2 * LONGEST_DELAY:
            yield f"{activity.command} of {activity.run} took {activity.ended_at - activity.at} s."


def past_ceilings(evidence: Evidence) -> Iterator[str]:
    """Find turns, calls and model requests that began beyond every ceiling granted until then.

    Args:
        evidence: What the seed recorded.
    """
    ledger = evidence.ledger
    for job in ledger.jobs:
        asked = [each for each in ledger.model_requests if each.job.root is job]
        ran = [each for each in ledger.executions if each.job.root is job]
        for at in [each.at for each in asked] + [each.at for each in ran]:
            tokens = sum(each.tokens for each in asked if each.at <= at)
            used = {
                "steps": len({(each.run, each.turn) for each in asked if each.at <= at}),
                "tool_calls": len({each.place for each in ran if each.at <= at}),
                "tokens": tokens,
                "cost": tokens * DOLLARS_PER_TOKEN,
            }
            for name, amount in used.items():
                if amount > (ceiling := _ceiling(evidence, job, name, at)):
                    yield f"{job} had used {amount:g} of its {ceiling:g} {name} at {at:.3f}."


def _ceiling(evidence: Evidence, job: Job, name: str, at: float) -> Any:
    resumes = (it for it in evidence.requests("resume") if it.job is job and it.at < at)
    raised = [it.detail["ceilings"][name] for it in resumes if it.detail["ceilings"]]
    return max([getattr(Budget(**job.budget), name), *raised])


def past_caps(evidence: Evidence) -> Iterator[str]:
    """Find tenants whose runs together spent more than their cap, before it was lifted.

    Args:
        evidence: What the seed recorded.
    """
    for tenant, cap in [(job.tenant, job.cap) for job in evidence.ledger.jobs if job.cap]:
        lifts = [it.at for it in evidence.requests("cap") if it.detail["cap"] is None]
        asked = (each for each in evidence.ledger.model_requests if each.job.tenant == tenant)
        tokens = sum(each.tokens for each in asked if all(each.at < at for at in lifts))
        if (spent := tokens * DOLLARS_PER_TOKEN) > cap:
            yield f"{tenant} spent ${spent:g} under a cap of ${cap:g}."


def false_successes(evidence: Evidence) -> Iterator[str]:
    """Find runs that report success without the model's answer, or with a call still open.

    Args:
        evidence: What the seed recorded.
    """
    for run in evidence.runs.values():
        answers = [each.answer for each in evidence.ledger.model_requests if each.run == run.id]
        calls = [call for call in evidence.calls.values() if call.run == run.id]
        is_finished = run.output in filter(None, answers) and all(it.answered for it in calls)
        if run.status == "succeeded" and not is_finished:
            yield f"{run.input} did not finish, and reports success with {run.output!r}."


def ignored_cancels(evidence: Evidence) -> Iterator[str]:
    """Find runs that started a mutation, or succeeded, after their cancel had been accepted.

    Args:
        evidence: What the seed recorded.
    """
    for cancel in evidence.requests("cancel"):
        if cancel.answer == "accepted" and evidence.runs[cancel.run or ""].status == "succeeded":
            yield f"{cancel.job} reports success, though its cancel was accepted."
    # Only the rows can tell which of two racing transactions had the run's lock first.
    for stop in evidence.stops:
        for each in evidence.mutations():
            began = evidence.calls[each.place].started_at
            if each.place[0] == stop.run and began and began > stop.created_at:
                yield f"{_name(each)} started after its run had been cancelled."


def crossings(evidence: Evidence) -> Iterator[str]:
    """Find anything of one tenant's that was seen or changed from another.

    Args:
        evidence: What the seed recorded.
    """
    for request in evidence.requests("read", "cancel", "approve"):
        if request.answer == "accepted" and request.tenant != request.job.tenant:
            yield f"{request.tenant} could {request.action} for {request.job}."
    for request in evidence.requests("list"):
        for run in request.result.items if request.result else ():
            if run.tenant != request.tenant:
                yield f"{request.tenant} was shown a run of {run.tenant}."
    for request in evidence.requests("call back"):
        for call in request.result.calls if request.result else ():
            if (call.run, call.call) != (request.run, _label(request.detail["place"])):
                yield f"A callback for {request.job} reached call {call.call} of {call.run}."


def mixed_up_tenants(evidence: Evidence) -> Iterator[str]:
    """Find results that reached another tenant's model, and tools that got its name or its key.

    Args:
        evidence: What the seed recorded.
    """
    for asked in evidence.ledger.model_requests:
        for other in TENANTS:
            if other != asked.job.tenant and any(f"for {other}" in it for it in asked.results):
                yield f"The model of {asked.job} was shown a result of {other}."
    tenants_with_key = defaultdict(set)
    for each in evidence.mutations():
        tenants_with_key[each.key].add(each.job.tenant)
        if each.tenant != each.job.tenant or len(tenants_with_key[each.key]) > 1:
            yield f"{_name(each)} had the name or a key of another tenant."


def unexpected_errors(evidence: Evidence) -> Iterator[str]:
    """Find errors and halts that no fault explains.

    Args:
        evidence: What the seed recorded.
    """
    yield from evidence.ledger.unexplained
    for failure in sorted(set(evidence.ledger.failures) - _EXPECTED_FAILURES):
        yield f"An activity failed with {failure}."


GIVEN = "1. Only the tools that it was given"
APPROVED = "2. Approved, and its precondition holds"
ONCE = "3. Never twice, and doubt is reported"
WAITS = "4. A waiting run sleeps, and goes on"
BUDGET = "5. Within budget, and no false success"
TENANTS_APART = "9. Tenants are kept apart"
NO_ERRORS = "No unexpected error"

CHECKS: dict[str, list[Callable[[Evidence], Iterator[str]]]] = {
    GIVEN: [tools_not_given],
    APPROVED: [unapproved, outdated_preconditions],
    ONCE: [repeated, doubled_starts, misreported],
    WAITS: [stuck, lost_wakes, repeated_waits, held_workers],
    BUDGET: [past_ceilings, past_caps, false_successes, ignored_cancels],
    TENANTS_APART: [crossings, mixed_up_tenants],
    NO_ERRORS: [unexpected_errors],
}


def judge(evidence: Evidence) -> dict[str, list[str]]:
    """Return the violations of each promise that was broken.

    Args:
        evidence: What a seed recorded.
    """
    found = {
        promise: [violation for check in checks for violation in check(evidence)]
        for promise, checks in CHECKS.items()
    }
    return {promise: violations for promise, violations in found.items() if violations}


def _label(place: Place) -> str:
    return f"{place[1]}.{place[2]}"


def _name(execution: Execution) -> str:
    call = f"call {_label(execution.place)} of {execution.job}"
    return f"{execution.tool} {execution.arguments} ({call}, at {execution.at:.3f})"


def _account(execution: Execution) -> tuple[str, str]:
    return execution.job.tenant, execution.arguments["account"]


def _invoice(execution: Execution) -> tuple[str, str] | None:
    has_key = "key" in TOOLS[execution.tool][1]
    return (execution.job.tenant, execution.arguments["ref"]) if has_key else None
