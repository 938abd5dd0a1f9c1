"""Runs a short crash test, whose evidence the tests of this folder share."""

import subprocess
import sys
from pathlib import Path

import pytest

from crashtest.evidence import Evidence
from crashtest.scenes.storm import FAULT_PLANS

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "crashtest"]


def crashtest(*arguments):
    """Run `python -m crashtest` to its end, and capture its output."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    """The path of a short run's evidence.

    The exit status is ignored, because it also depends on recovery times, which vary with load.
    """
    into = tmp_path_factory.mktemp("crash")
    scenes = ["--scenes", "boundaries", "failover", "lost_commits", "waits", "storm"]
    storm = ["--runs=12", f"--faults={len(FAULT_PLANS)}", "--longest=0.3"]
    done = crashtest("--seed=667", *storm, *scenes, f"--into={into}")
    [folder] = into.iterdir()
    assert (folder / "report.txt").exists(), done.stderr
    return folder / "evidence.json"


@pytest.fixture
def evidence(short_run):
    """A fresh copy of the short run's evidence, which the test may change."""
    return Evidence.load(short_run)
