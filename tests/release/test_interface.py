"""A release's options, routes and settings are all still declared."""

import pytest

from tests.release import interface
from tests.release.comparing import assert_all_kept
from tests.release.releases import RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_nothing_is_gone(release):
    subjects = release.facts("interface")
    variables = [subject.split()[1] for subject in subjects if subject.startswith("setting ")]

    declared = interface.commands() | interface.routes() | interface.settings(variables)

    assert_all_kept(release, "interface", declared)
