"""A release's fixtures hold what they are meant to, so that the other tests prove something."""

import pytest

from tests.release.releases import RELEASES

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=str)

# `tool_changed` is left out, because a run that lived through a deploy does not replay.
GUARDS = {
    *("unknown_tool", "invalid_arguments", "menu", "after", "precondition", "check_failed"),
    *("permission", "repeat", "key", "cancelled", "shape", "size", "dry_run"),
}


def test_there_are_runs_in_every_status_and_each_open_one_is_as_its_name_says(release):
    runs = {name.split()[-1]: run["status"] for name, run in release.facts("stored").items()}
    is_open = {"running", "waiting", "halted"}

    assert set(runs.values()) == is_open | {"succeeded", "failed", "cancelled"}
    for name, status in runs.items():
        prefix = name.partition("_")[0]
        if is_open & {status, prefix} and not name.endswith("_child"):
            assert status == prefix, name


def test_there_are_histories_of_every_workflow_type(release):
    histories = release.read("histories.json.xz")

    kinds = {name.split()[0] for name in histories}
    assert kinds >= {"LatchworkRun", "LatchworkAgent", "LatchworkFiring"}
    assert any(name.endswith(" continued") for name in histories)


def test_every_guard_and_decision_is_in_an_export_that_is_replayed(release):
    exports = release.read("exports.json.xz")
    replayed = [exports[subject.split()[1]] for subject in release.facts("exports")]

    guards = {step["detail"].get("guard") for export in replayed for step in export["steps"]}
    decisions = {each["status"] for export in replayed for each in export["approvals"]}
    assert guards >= GUARDS
    assert decisions == {"pending", "approved", "rejected", "expired", "stale", "cancelled"}
