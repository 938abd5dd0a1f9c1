"""A release's commands, routes, webhooks and metrics still work as they did."""

import pytest

from tests.release import touring
from tests.release.comparing import assert_all_kept
from tests.release.releases import RELEASES

TOURS = [(release, name) for release in RELEASES for name in touring.tours_of(release)]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("release", "name"), TOURS, ids=str)
def test_tour(release, name, tmp_path):
    assert_all_kept(release, name, touring.take(release, name, tmp_path))
