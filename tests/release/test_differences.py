"""Only a declared difference passes, and each one is real and is told to users."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.release.comparing import assert_all_kept, assert_kept
from tests.release.differences import ABSENT, DIFFERENCES, Difference
from tests.release.releases import RELEASES, Release

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
EXIT_CODE = Difference("old", "run", "exit code", was=3, now=4, changelog="exits with 4")


def fault_of(difference, releases, changelog):
    """What is wrong with a declared difference, if anything."""
    recorded = [
        release.facts(path.stem).get(difference.subject, {}).get(difference.fact, ABSENT)
        for release in releases
        if str(release) == difference.release
        for path in release.folder.glob("facts/*.json")
    ]
    if difference.was == ABSENT or difference.was not in recorded:
        return "The release recorded no such fact."
    if difference.now == difference.was:
        return "Nothing differs."
    words = " ".join(difference.changelog.split())
    if len(words.split()) < 3 or words not in " ".join(changelog.split()):
        return "It must quote at least three words of CHANGELOG.md."
    return None


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    release = Release(tmp_path / "old")
    release.write("facts/tour.json", {"run": {"exit code": 3, ".id": "string"}})
    return release


def test_each_difference_is_real_and_in_the_changelog():
    changelog = CHANGELOG.read_text() if DIFFERENCES else ""

    faults = [(each, fault_of(each, RELEASES, changelog)) for each in DIFFERENCES]

    assert [(each, fault) for each, fault in faults if fault] == []


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"release": "other"}, "no such fact"),
        ({"fact": "status"}, "no such fact"),
        ({"was": 2}, "no such fact"),
        ({"now": 3}, "Nothing differs"),
        ({"changelog": "exits with 5"}, "CHANGELOG.md"),
        ({"changelog": "exits"}, "CHANGELOG.md"),
    ],
)
def test_a_faulty_difference_is_caught(old, changes, fault):
    changelog = "- A waiting run now exits\n  with 4."

    assert fault_of(EXIT_CODE, [old], changelog) is None
    assert fault in fault_of(replace(EXIT_CODE, **changes), [old], changelog)


@pytest.mark.parametrize(
    ("facts", "declared", "complaint"),
    [
        ({"exit code": 4, ".id": "string"}, [], "'exit code', was=3, now=4"),
        ({"exit code": 3}, [], "'.id', was='string', now='<absent>'"),
        ({"exit code": 3, ".id": "string"}, [EXIT_CODE], "now=3"),
        ({"exit code": 5, ".id": "string"}, [EXIT_CODE], "now=5"),
    ],
    ids=["changed", "removed", "declared but unchanged", "changed otherwise"],
)
def test_what_is_not_as_recorded_or_declared_fails(old, facts, declared, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_kept(old, "tour", {"run": facts}, declared)


def test_additions_and_declared_differences_pass_but_a_missing_subject_fails(old):
    today = {"run": {"exit code": 4, ".id": "string", ".tenant": "string"}, "tenants": {}}
    assert_kept(old, "tour", today, [EXIT_CODE])

    with pytest.raises(AssertionError, match="absent"):
        assert_all_kept(old, "tour", {})
