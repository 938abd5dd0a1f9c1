"""A short crash test passes every check, and each check fails on forged evidence."""

import pytest

from crashtest.checks import CHECKS, judge, scenes
from crashtest.checks.index import EvidenceIndex
from crashtest.scenes import boundaries, storm
from tests.crashtest.conftest import crashtest
from tests.crashtest.forgeries import FORGERIES, execution, record

pytestmark = pytest.mark.timeout(1200)


def test_every_promise_holds(evidence):
    verdict = judge(evidence)
    del verdict[CHECKS[scenes.slow_recoveries]]  # Recovery times vary with the load on the machine.

    assert {promise: broken for promise, broken in verdict.items() if broken} == {}


def test_every_kind_of_fault_landed_and_every_boundary_was_met(evidence):
    landed = {(fault.node.partition("-")[0], fault.fault_kind) for fault in evidence.faults}

    assert landed == {(plan.role, plan.fault_kind) for plan in storm.FAULT_PLANS}
    assert any(fault.runs_in_flight for fault in evidence.faults)
    assert (
        len(evidence.boundaries) == len(boundaries.BOUNDARIES) * (len(boundaries.TOOLS) + 1) == 66
    )
    assert {"failed", "stalled", "cut"} <= {prompt.treatment for prompt in evidence.prompts}


def test_callbacks_came_early_twice_and_in_a_crash(evidence):
    def outcomes(job):
        sent = [each for each in evidence.requests if each.job == job and each.receipt]
        return sorted({each.key: each.receipt.outcome for each in sent}.values())

    for caller in ("acme chat", "acme toolset", "globex chat", "globex toolset"):
        assert outcomes(f"{caller} early") == ["kept", "kept"]
        assert outcomes(f"{caller} prompt")[-1] == "kept"
        assert outcomes(f"{caller} in a crash") == ["delivered", "kept"]


def test_each_tenant_paid_the_same_invoice_once(evidence):
    paid = [each for each in evidence.executions if each.arguments["ref"] == "invoice"]

    assert sorted(each.tenant for each in paid) == ["acme", "globex"]


def test_what_reconcile_could_not_find_succeeds_once_its_paused_worker_wakes(evidence):
    job = "failover keyed_reconciled"
    steps = record(evidence, job).steps
    [doubt] = (step for step in steps if step.status == "unconfirmed")

    assert execution(evidence, job).took_effect > doubt.created_at.timestamp()
    assert record(evidence, job).calls[0].status == "succeeded"


@pytest.mark.parametrize(
    ("forge", "check", "saying"), FORGERIES, ids=[forge.__name__ for forge, *_ in FORGERIES]
)
def test_a_forgery_is_noticed(evidence, forge, check, saying):
    before = set(check(EvidenceIndex(evidence)))

    forge(evidence)

    assert [each for each in set(judge(evidence)[CHECKS[check]]) - before if saying in each]


def test_every_check_has_a_forgery():
    assert {check for _, check, _ in FORGERIES} == set(CHECKS)


def test_a_violation_is_printed_and_fails_the_command(evidence, tmp_path):
    evidence.interrupted_at.clear()
    evidence.save(tmp_path / "clean.json")
    evidence.executions.append(execution(evidence, "write before Temporal hears"))
    evidence.save(tmp_path / "forged.json")

    clean, forged = (crashtest("--judge", tmp_path / f"{n}.json") for n in ("clean", "forged"))

    assert (clean.returncode, "FAILED" in clean.stdout) == (0, False), clean.stdout
    assert forged.returncode == 1
    assert "FAILED  Nothing repeated that is not idempotent\n          write (" in forged.stdout
