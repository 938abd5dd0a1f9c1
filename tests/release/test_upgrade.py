"""Today's code takes over a release's Postgres and Temporal, and carries on with what is there."""

import json
from contextlib import ExitStack

import pytest
from temporalio.service import RPCError, RPCStatusCode

from tests.release.api import ENDED, until
from tests.release.comparing import assert_all_kept, assert_kept
from tests.release.releases import RELEASES
from tests.release.replaying import agents_of, verdict, write_export
from tests.release.upgrading import open_upgraded

# The first test waits for the whole upgrade, which takes minutes on a busy machine.
pytestmark = pytest.mark.timeout(900)


def pytest_generate_tests(metafunc):
    """Each release is loaded once, for all the tests, and has cases of its own."""
    if "case" in metafunc.fixturenames:
        cases = [(release, case) for release in RELEASES for case in release.facts("upgrade")]
        # This case triggers a Temporal Schedule, and those are now deleted. A test below has it.
        cases = [(release, case) for release, case in cases if case != "fire a schedule"]
        metafunc.parametrize(("release", "case"), cases, ids=str)
    else:
        metafunc.parametrize("release", RELEASES, ids=str)


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """Upgrades a release when it is first asked for, and notes how its runs stood at that time."""
    upgrades = {}

    def once(release):
        if release not in upgrades:
            upgrades[release] = None
            folder = tmp_path_factory.mktemp("upgrade")
            upgraded = exits.enter_context(open_upgraded(release, folder))
            stored = upgraded.stored()
            exits.enter_context(upgraded.site.service("worker app.py")).expect("Serving")
            upgrades[release] = upgraded, stored
        assert upgrades[release], "The upgrade has failed in an earlier test."
        return upgrades[release]

    with ExitStack() as exits:
        yield once


@pytest.fixture
def upgraded(upgrade, release):
    return upgrade(release)[0]


def test_the_migration_changes_no_run(release, upgrade):
    assert_all_kept(release, "stored", upgrade(release)[1])


def test_it_goes_as_it_would_have_under_the_release(release, case, upgraded):
    facts = release.program("after").CASES[case](upgraded)

    assert_kept(release, "upgrade", {case: facts})


def test_schedules_outlive_their_temporal_schedules(release, upgraded):
    api, site = upgraded.api, upgraded.site
    yearly = api.get("/schedules/yearly")

    def is_deleted():
        try:
            site.call(site.temporal().get_schedule_handle(yearly["id"]).describe)
        except RPCError as error:
            return error.status is RPCStatusCode.NOT_FOUND
        return False

    until(is_deleted)

    statuses = [api.get(f"/schedules/{name}")["status"] for name in ("yearly", "paused")]
    assert statuses == ["active", "paused"]
    assert api.post("/schedules/paused/resume")["status"] == "active"
    assert api.get("/schedules/yearly")["next_times"][0].endswith("-07-01T09:00:00Z")


def test_a_run_left_waiting_is_approved_and_finishes(release, upgraded):
    run = upgraded.runs["waiting_approval"]
    [approval] = upgraded.api.pending(run)
    assert (approval["arguments"], upgraded.site.effects(run)) == (
        {"payee": "Acme", "amount": 420},
        [],
    )

    outcome = upgraded.outcome(upgraded.api.decide(run))

    assert (outcome["status"], outcome["effects"]) == ("succeeded", ["pay('Acme', 420)"])


@pytest.mark.parametrize(
    ("tool", "value", "runs_again"),
    [
        ("by_dict", {"apple": "2.0", "zebra": "1.1"}, False),
        ("by_dataclass", {"price": "19.9", "sku": "lamp"}, False),
        ("by_datetime", "2026-03-01T06:30:00Z", False),
        ("by_secret", "another dummy secret", True),
    ],
)
def test_a_stored_key_matches_by_its_value_and_not_its_spelling(
    release, upgraded, tool, value, runs_again
):
    move = release.program("before").use_key(tool, value=value)

    outcome = upgraded.outcome(upgraded.api.run("keys", move, user="ida"))

    assert outcome["calls"] == {"1.0": f"{tool} succeeded" + ("" if runs_again else " key")}
    assert len(outcome["effects"]) == runs_again


async def test_ended_runs_replay_from_the_migrated_database(
    release, upgraded, replay_export, tmp_path
):
    stored, found = release.facts("stored"), {}
    for name, run in upgraded.runs.items():
        subject = f"export {name} with the app"
        if stored[f"stored run {name}"]["status"] in ENDED and subject in release.facts("exports"):
            path = write_export(upgraded.api.get(f"/runs/{run}/export"), tmp_path)
            found[subject] = {"replay": await verdict(replay_export, path, *agents_of(release))}

    assert found
    assert_kept(release, "exports", found)


def test_the_audit_chains_verify(release, upgraded):
    """Chains that today's code has extended in the tests above are among these."""
    verified = json.loads(
        upgraded.site.command(
            "audit verify --json", LATCHWORK_URL=upgraded.url, LATCHWORK_API_KEY=upgraded.api.key
        )
    )

    assert verified["faults"] == []
    assert verified["chains"] > len(upgraded.runs)
