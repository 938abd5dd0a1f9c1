"""Forgeries, which show that each check of the crash test can fail.

Each edits the evidence of a clean run so that it shows one violation.
"""

import time
from dataclasses import replace

from crashtest.checks import effects, failovers, runs, scenes, tenants, waits
from crashtest.evidence import Request, Workflow
from latchwork.machine.run import RunStatus
from latchwork.views import AuditFault

PERSON = "by_person before Temporal hears"
RULE = "by_rule before Temporal hears"
WRITE = "write before Temporal hears"
KEYED = "keyed before Temporal hears"
RETRIED = "idempotent after the effect"
RESOLVED = "by_rule after the effect"
DENIED = "reconciled before the effect"
TOLD = "toolset before Temporal hears"
CALLED_BACK = "acme chat in a crash"
TIMED = "acme chat due after a crash"
DELAYED = "acme delayed start"
LOST = "lost start after the effect"

FORGERIES = []


def noticed_by(check, saying):
    """Register a forgery, with the check that must catch it and words from its message."""
    return lambda forge: FORGERIES.append((forge, check, saying))


def record(evidence, job):
    return next(each for each in evidence.runs.values() if each.job == job)


def execution(evidence, job):
    return next(each for each in evidence.executions if each.job == job)


def accepted(evidence, job, action):
    return next(r for r in evidence.requests if (r.job, r.action) == (job, action) and r.accepted)


def cancel(evidence, job, at):
    request = Request(job, "cancel", record(evidence, job).run.id, "clerk", {})
    evidence.requests.append(replace(request, sent=at, answered=at, status=200))


def overlap(evidence, job, other):
    """Make the execution of `other` begin during that of `job`, on the same resource."""
    held, stray = execution(evidence, job), execution(evidence, other)
    stray.arguments["account"], stray.began, held.ended = job, held.began + 1e-6, time.time()


@noticed_by(effects.unapproved, "nobody had approved")
def other_arguments_than_a_person_saw(evidence):
    execution(evidence, PERSON).arguments["amount"] += 1


@noticed_by(effects.unapproved, "nobody had approved")
def a_body_before_its_approval(evidence):
    execution(evidence, PERSON).began = 0


@noticed_by(effects.unapproved, "nobody had approved")
def an_amount_beyond_the_rule(evidence):
    execution(evidence, RULE).arguments["amount"] = 1000


@noticed_by(effects.unapproved, "no approval of")
def a_rule_that_left_no_record(evidence):
    record(evidence, RULE).approvals.clear()


@noticed_by(effects.repeated, "ran 2 times")
def a_write_that_began_twice(evidence):
    evidence.executions.append(replace(execution(evidence, WRITE), took_effect=None))


@noticed_by(effects.repeated, "took effect 2 times")
def a_business_key_in_two_runs(evidence):
    evidence.executions.append(
        replace(execution(evidence, KEYED), run=record(evidence, RULE).run.id)
    )


@noticed_by(effects.wrong_keys, "2 keys")
def a_retry_with_a_new_key(evidence):
    execution(evidence, RETRIED).key = "another"


@noticed_by(effects.wrong_keys, "different calls")
def one_key_for_two_calls(evidence):
    execution(evidence, WRITE).key = execution(evidence, RULE).key


@noticed_by(effects.unreported_overlaps, "overlapped")
def two_healthy_calls_on_one_resource(evidence):
    overlap(evidence, WRITE, RULE)


@noticed_by(effects.unreported_overlaps, "overlapped")
def a_lost_try_that_the_trace_hides(evidence):
    steps = record(evidence, "failover idempotent").steps
    steps[:] = [step for step in steps if step.name != "lost_try"]


@noticed_by(effects.unreported_overlaps, "overlapped")
def a_call_on_a_resource_that_is_still_in_doubt(evidence):
    overlap(evidence, RESOLVED, WRITE)
    [doubt] = (step for step in record(evidence, RESOLVED).steps if step.status == "unknown")
    execution(evidence, WRITE).began = doubt.created_at.timestamp()


@noticed_by(effects.misreported, "on record as failed")
def an_effect_that_reconcile_denied(evidence):
    record(evidence, DENIED).calls[0].status = "failed"
    execution(evidence, DENIED).took_effect = time.time()


@noticed_by(effects.misreported, "had no effect")
def a_success_with_no_effect(evidence):
    execution(evidence, WRITE).took_effect = None


@noticed_by(effects.misreported, "no call is on record")
def a_body_with_no_call(evidence):
    record(evidence, WRITE).calls.clear()


@noticed_by(effects.wrong_answers, "has not settled")
def a_caller_that_still_waits(evidence):
    record(evidence, TOLD).toolset_call.status = "waiting"


@noticed_by(effects.wrong_answers, "had no effect")
def a_caller_told_of_a_false_success(evidence):
    execution(evidence, TOLD).took_effect = None


@noticed_by(effects.wrong_answers, "is told refused")
def a_caller_told_of_a_false_refusal(evidence):
    record(evidence, TOLD).toolset_call.status = "refused"


@noticed_by(waits.miscounted_callbacks, "took 2 callbacks")
def a_repeated_callback_that_was_used(evidence):
    steps = record(evidence, CALLED_BACK).steps
    steps += [step for step in steps if step.status == "data"]


@noticed_by(waits.miscounted_callbacks, "succeeded 2 times")
def a_call_that_was_completed_twice(evidence):
    steps = record(evidence, CALLED_BACK).steps
    steps += [step for step in steps if step.kind == "tool"]


@noticed_by(waits.miscounted_callbacks, "is pending")
def a_callback_that_was_lost(evidence):
    record(evidence, CALLED_BACK).calls[0].status = "pending"


@noticed_by(waits.miscounted_callbacks, "before any callback")
def a_success_that_did_not_wait_for_its_callback(evidence):
    for request in evidence.requests:
        if (request.job, request.action) == (CALLED_BACK, "callback"):
            request.sent = time.time()


@noticed_by(waits.miscounted_callbacks, "different receipts")
def a_repeat_with_another_receipt(evidence):
    first = accepted(evidence, CALLED_BACK, "callback")
    receipt = first.receipt.model_copy(update={"outcome": "late"})
    evidence.requests.append(replace(first, receipt=receipt))


@noticed_by(waits.miscounted_callbacks, "answered 422")
def a_callback_that_was_refused(evidence):
    accepted(evidence, CALLED_BACK, "callback").status = 422


@noticed_by(waits.wrong_times, "0.001 s early")
def a_call_just_before_its_time(evidence):
    early = execution(evidence, TIMED)
    early.began = evidence.due[early.ref] - 0.001


@noticed_by(waits.wrong_times, "never asked")
def a_call_that_skipped_its_hook(evidence):
    del evidence.due[execution(evidence, TIMED).ref]


@noticed_by(waits.wrong_times, "before its start_at")
def a_run_before_its_time(evidence):
    next(each for each in evidence.prompts if each.job == DELAYED).at = 0


@noticed_by(waits.wrong_times, "never fired")
def a_timer_that_was_lost(evidence):
    record(evidence, TIMED).run.status = RunStatus.WAITING
    record(evidence, TIMED).calls[0].status = "blocked"


@noticed_by(waits.wrong_times, "never fired")
def a_delayed_start_that_was_lost(evidence):
    record(evidence, DELAYED).run.status = RunStatus.WAITING
    evidence.prompts[:] = [each for each in evidence.prompts if each.job != DELAYED]


@noticed_by(tenants.crossings, "is stored in globex")
def a_run_in_the_wrong_tenant(evidence):
    record(evidence, TIMED).run.tenant = "globex"


@noticed_by(tenants.crossings, "acted for globex")
def a_tool_that_was_told_the_wrong_tenant(evidence):
    execution(evidence, TIMED).tenant = "globex"


@noticed_by(tenants.crossings, "another's result")
def a_result_from_the_other_tenant(evidence):
    [step] = (each for each in record(evidence, CALLED_BACK).steps if each.kind == "tool")
    step.text = step.text.replace("acme/", "globex/")


@noticed_by(tenants.crossings, "reached")
def a_callback_that_reached_the_other_tenant(evidence):
    sent = (each for each in evidence.requests if each.job == CALLED_BACK and each.receipt)
    [call] = next(each.receipt.calls for each in sent if each.receipt.calls)
    call.run = record(evidence, "globex chat in a crash").run.id


@noticed_by(tenants.crossings, "got 200")
def a_cancel_by_the_other_tenant(evidence):
    next(each for each in evidence.requests if each.action == "trespass").status = 200


@noticed_by(runs.lost_starts, "the runs are []")
def a_start_that_vanished(evidence):
    del evidence.runs[record(evidence, WRITE).run.id]


@noticed_by(runs.lost_starts, "run_twin")
def a_start_that_made_two_runs(evidence):
    first = record(evidence, WRITE)
    evidence.runs["run_twin"] = replace(first, run=first.run.model_copy(update={"id": "run_twin"}))


@noticed_by(runs.lost_decisions, "2 decisions")
def a_race_with_two_winners(evidence):
    evidence.requests.append(replace(accepted(evidence, PERSON, "approve"), action="reject"))


@noticed_by(runs.lost_decisions, "not what is on record")
def an_approval_that_stayed_pending(evidence):
    record(evidence, PERSON).approvals[0].status = "pending"


@noticed_by(runs.lost_decisions, "never started")
def an_approval_that_led_nowhere(evidence):
    record(evidence, PERSON).calls[0].started_at = None


@noticed_by(runs.lost_decisions, "did not stop")
def a_rejected_call_that_ran(evidence):
    accepted(evidence, PERSON, "approve").action = "reject"
    record(evidence, PERSON).approvals[0].status = "rejected"


@noticed_by(runs.lost_decisions, "is unknown, not succeeded")
def an_outcome_that_was_ignored(evidence):
    record(evidence, RESOLVED).calls[0].status = "unknown"


@noticed_by(runs.lost_decisions, "it is succeeded")
def a_cancel_that_was_ignored(evidence):
    cancel(evidence, WRITE, time.time())


@noticed_by(runs.lost_decisions, "started after a cancel")
def a_call_after_a_cancel(evidence):
    cancel(evidence, WRITE, execution(evidence, WRITE).began - 1000)


@noticed_by(runs.past_ceilings, "used 2 of steps")
def a_turn_too_many(evidence):
    evidence.jobs[WRITE].budget = {"steps": 1}


@noticed_by(runs.past_ceilings, "used 1 of tool_calls")
def a_call_too_many(evidence):
    evidence.jobs[WRITE].budget = {"tool_calls": 0}


@noticed_by(runs.past_ceilings, "of tokens")
def a_token_too_many(evidence):
    billed = sum(prompt.tokens for prompt in evidence.prompts if prompt.job == WRITE)
    evidence.jobs[WRITE].budget = {"tokens": billed - 1}


@noticed_by(runs.past_ceilings, "of cost")
def too_dear(evidence):
    evidence.jobs[WRITE].budget = {"cost": 0.001}


@noticed_by(runs.past_ceilings, "counts only")
def a_prompt_that_nobody_counted(evidence):
    evidence.prompts += [prompt for prompt in evidence.prompts if prompt.job == WRITE] * 9


@noticed_by(runs.stuck, "stopped moving")
def a_run_that_people_gave_up_on(evidence):
    evidence.given_up.append(WRITE)


@noticed_by(runs.stuck, "should not be cancelled")
def a_cancel_that_nobody_sent(evidence):
    record(evidence, WRITE).run.status = RunStatus.CANCELLED


@noticed_by(runs.stuck, "should not be succeeded")
def a_success_that_skipped_a_call(evidence):
    record(evidence, WRITE).calls.clear()


@noticed_by(runs.stuck, "halted (fault)")
def a_crash_that_was_taken_for_a_fault(evidence):
    next(s for s in record(evidence, RESOLVED).steps if s.status == "halted").name = "fault"


@noticed_by(runs.stuck, "holds a lock")
def a_lock_left_behind(evidence):
    evidence.leftovers.append("A run still holds a lock.")


@noticed_by(runs.disagreements, "RUNNING")
def a_workflow_that_outlived_its_run(evidence):
    evidence.workflows[record(evidence, WRITE).run.id].status = "RUNNING"


@noticed_by(runs.disagreements, "has no run")
def a_workflow_with_no_run(evidence):
    evidence.workflows["run_stray"] = Workflow("RUNNING", "running")


@noticed_by(runs.broken_chains, "It is missing")
def a_gap_in_a_chain(evidence):
    evidence.audit_faults.append(AuditFault(chain="run_1", number=2, problem="It is missing."))


@noticed_by(runs.broken_chains, "fewer entries")
def an_empty_audit_log(evidence):
    evidence.audit_entries = 0


@noticed_by(runs.service_errors, "answered 500")
def an_internal_error(evidence):
    evidence.requests[0].status = 500


@noticed_by(runs.service_errors, "exited")
def a_process_that_gave_up(evidence):
    evidence.unexpected_exits.append("worker-1 exited by itself, with status 1.")


@noticed_by(runs.service_errors, "refused a request")
def a_call_with_no_result_in_a_prompt(evidence):
    evidence.malformed_prompts.append("A call has no result.")


@noticed_by(scenes.wrong_boundary_outcomes, "status='unknown'")
def a_committed_result_that_was_doubted(evidence):
    next(step for step in record(evidence, WRITE).steps if step.kind == "tool").status = "unknown"


@noticed_by(scenes.slow_recoveries, "moved on after 15.1 s")
def a_recovery_that_was_just_too_slow(evidence):
    second = next(each for each in evidence.prompts if each.job == WRITE and each.turn == 1)
    evidence.interrupted_at[WRITE] = second.at - 15.1


@noticed_by(scenes.slow_recoveries, "nothing was measured")
def a_run_that_was_never_stranded(evidence):
    evidence.interrupted_at[WRITE] = time.time()


@noticed_by(scenes.taken_for_dead, "ran 2 times")
def a_slow_tool_that_ran_again(evidence):
    evidence.slow.append(RETRIED)


@noticed_by(scenes.taken_for_dead, "asked the model 3 times")
def a_slow_model_that_was_asked_again(evidence):
    evidence.slow.append("failover model_call")


@noticed_by(scenes.slow_recoveries, "moved on after 15.2 s")
def a_new_run_that_began_just_too_late(evidence):
    evidence.started_in_a_fault.append(TOLD)
    evidence.interrupted_at[TOLD] = execution(evidence, TOLD).began - 15.2


@noticed_by(failovers.unnoticed_losses, "did not halt")
def a_loss_that_halted_nothing(evidence):
    steps = record(evidence, LOST).steps
    steps[:] = [step for step in steps if step.name != "restored"]


@noticed_by(failovers.unnoticed_losses, "did not succeed")
def a_run_that_stayed_halted_after_a_loss(evidence):
    record(evidence, LOST).run.status = RunStatus.HALTED


@noticed_by(failovers.unnoticed_losses, "ran its mutation 2 times")
def a_call_that_ran_again_since_its_start_was_lost(evidence):
    evidence.executions.append(execution(evidence, LOST))


@noticed_by(failovers.unnoticed_losses, "before a person had approved")
def a_rule_that_approved_a_lost_call_again(evidence):
    accepted(evidence, "lost proposal", "approve").status = 404


@noticed_by(failovers.unnoticed_losses, "nothing was tested")
def a_failover_that_came_too_soon(evidence):
    evidence.lost_commits[LOST] = 0
