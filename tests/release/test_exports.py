"""The exports that a release wrote replay as identical."""

import re
from functools import cache

import pytest

from tests.release.comparing import assert_kept
from tests.release.releases import subjects_of
from tests.release.replaying import agents_of, verdict, write_export

# A subject reads "export NAME with the app", or "without" where only Latchwork's code is tried.
# The quick test has every guard and decision. It leaves out open runs and the many types of key.
QUICK = re.compile(r"export (?!waiting_|halted_|key_by_)\S+ with the app")
EXPORTS = subjects_of("exports")


@cache
def exports_of(release):
    return release.read("exports.json.xz")


@pytest.fixture
async def replayed(release, subject, replay_export, tmp_path):
    _, name, way, *_ = subject.split()
    path = write_export(exports_of(release)[name], tmp_path)
    agents = agents_of(release) if way == "with" else []
    return {subject: {"replay": await verdict(replay_export, path, *agents)}}


@pytest.mark.parametrize(("release", "subject"), [e for e in EXPORTS if QUICK.match(e[1])], ids=str)
def test_ended_runs(release, replayed):
    assert_kept(release, "exports", replayed)


@pytest.mark.parametrize(
    ("release", "subject"), [e for e in EXPORTS if not QUICK.match(e[1])], ids=str
)
def test_the_rest(release, replayed):
    assert_kept(release, "exports", replayed)
