"""The examples in a release's manual still run, and do what they did."""

import pytest

from tests.release import examples
from tests.release.comparing import assert_kept
from tests.release.releases import subjects_of


@pytest.mark.parametrize(("release", "subject"), subjects_of("examples"), ids=str)
async def test_example(release, subject, latchwork, tmp_path, monkeypatch):
    facts = await examples.observe(release, subject, latchwork, tmp_path, monkeypatch)

    assert_kept(release, "examples", {subject: facts})
