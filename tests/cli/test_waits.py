"""The commands that say what a run waits for, and end that wait."""

import json
from datetime import UTC, datetime, timedelta


def test_a_delayed_run_says_so_and_can_be_started_early(dev):
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    delayed, bad = dev.each(
        f"run pings go --json --start-at {tomorrow}", "run pings go --start-at x"
    )
    run = json.loads(delayed.stdout)["id"]
    assert (delayed.returncode, f"latchwork end-wait {run}" in delayed.stderr) == (3, True)
    assert "2030-01-31T09:00Z" in bad.stderr

    assert dev(f"end-wait {run}").stdout == f"{run} starts now.\n"

    assert "pong" in dev(f"show {run} --follow").stdout


def test_a_callback_says_what_became_of_it(dev):
    kept, not_json, neither = dev.each("callback a --data 7", "callback a --data x", "callback a")

    assert "kept for 7 days" in kept.stdout
    assert "not JSON" in not_json.stderr
    assert "exactly one" in neither.stderr
