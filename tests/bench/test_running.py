"""Runs the benchmark at its smallest size. Nothing here asserts a time."""

import json
import subprocess
import sys

import pytest

from bench.rig import ROOT


def test_latchwork_and_the_floor_do_the_work_and_are_measured(tmp_path):
    arguments = "--systems latchwork floor --scenarios long history marathon large_results"
    arguments += " --rounds 1 --long-turns 4 --marathon-turns 60 --result-runs 2 --output"
    command = [sys.executable, "-m", "bench", *arguments.split(), tmp_path / "results.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    found = json.loads((tmp_path / "results.json").read_text())["scenarios"]
    for figures in found["long"]["systems"].values():
        [only] = figures["rounds"]
        tables = {name.removeprefix("latchwork."): n for name, n in only["table_bytes"].items()}
        assert 4 * 2000 < tables["messages"] < 4 * 4000  # So the warm-up's rows are left out.
        assert figures["bytes"] == only["history_bytes"] + sum(tables.values())
    assert 500 < found["history"]["plain"] <= 1500
    assert abs(found["history"]["large"] - found["history"]["plain"]) < 50
    assert found["marathon"]["summaries"] >= 1
    assert found["large_results"]["peak_mb"] > found["large_results"]["before_mb"]
    assert "other size" in done.stdout


@pytest.mark.timeout(600)
def test_toolset_calls_and_sleeping_runs_are_measured(tmp_path):
    arguments = "--scenarios toolset sleeping --rounds 1 --short-runs 1 --short-turns 2"
    arguments += " --sleeping-runs 5 --trial-seconds 1 --output"
    command = [sys.executable, "-m", "bench", *arguments.split(), tmp_path / "results.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    assert [each["scenarios"] for each in results["measurements"]] == [["toolset", "sleeping"]]
    sleeping = results["scenarios"]["sleeping"]
    assert sleeping["late"]["runs"] == sleeping["floor"]["runs"] == 5
    assert 0 < sleeping["asleep"]["history_bytes"] < sleeping["asleep"]["bytes"]
    assert "A toolset's call" in done.stdout


@pytest.mark.timeout(600)
def test_load_and_first_text_are_measured(tmp_path):
    arguments = "--systems latchwork --scenarios load first_text --load-runs 3 --load-turns 1"
    arguments += " --load-workers 2 --first-replies 2 --output"
    command = [sys.executable, "-m", "bench", *arguments.split(), tmp_path / "results.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    found = json.loads((tmp_path / "results.json").read_text())["scenarios"]
    assert found["load"]["failed"] == {}
    assert found["load"]["workers"]["2"]["streamed"]
    assert "worker 2" in found["load"]["workers"]["2"]["cpu_ms_by_process"]
    assert len(found["first_text"]["ms"]) == 2
    assert "Latchwork, 2 workers" in done.stdout
