"""How the benchmark validates, judges and publishes its results, tested on made-up figures."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest

from bench import provider, publish, report, sleeping
from bench.comparison import Job, verify
from bench.rig import ROOT, InvalidMeasurement
from bench.targets import judge


def systems(figure, **values):
    return {name: {figure: value} for name, value in values.items()}


def results(date, **scenarios):
    how = {"date": date, "command": "make bench", "versions": {}, "scenarios": list(scenarios)}
    return {"machine": "a", "measurements": [how], "scenarios": scenarios}


def waking(rate, worst, woken_per_s=1):
    late = {"median": 0, "p99": 0, "worst": worst}
    return {"runs": round(60 * rate), "due_per_s": rate, "woken_per_s": woken_per_s, **late}


def outcomes(**scenarios):
    return [outcome for _, outcome in judge(scenarios)]


@pytest.mark.parametrize(("ours", "outcome"), [(70, "met"), (71, "missed")])
def test_short_runs_are_judged_against_the_faster_temporal_peer(ours, outcome):
    timed = systems("ms_per_turn", latchwork=ours, pydantic=200, openai=100, dbos=10, floor=61)
    assert outcomes(short={"turns": 10, "systems": timed}) == [outcome, outcome]


@pytest.mark.parametrize(("ours", "outcome"), [(29, "met"), (30, "missed")])
def test_under_load_every_peer_must_be_beaten_but_not_the_floor(ours, outcome):
    costs = {"latchwork": ours, "pydantic": 90, "openai": 80, "langgraph": 30, "dbos": 50}
    measured = {name: {"cpu_ms": n, "p99_ms": n} for name, n in (costs | {"floor": 5}).items()}
    assert outcomes(load={"runs": 1000, "turns": 10, "systems": measured}) == [outcome, outcome]


@pytest.mark.parametrize(("ours", "outcome"), [(30, "met"), (29, "missed")])
def test_throughput_is_judged_against_the_better_temporal_peer(ours, outcome):
    timed = systems("turns_per_s", latchwork=ours, pydantic=20, openai=10, langgraph=99)
    assert outcomes(concurrent={"turns": 10, "at_once": 20, "systems": timed}) == [outcome]


@pytest.mark.parametrize(("ms", "size", "outcome"), [(59, 100, "met"), (60, 101, "missed")])
def test_long_runs_must_beat_every_peer_but_not_the_floor(ms, size, outcome):
    pairs = {"latchwork": (ms, size), "pydantic": (160, 2000), "openai": (300, 1500)}
    pairs |= {"langgraph": (70, 3000), "dbos": (60, 50), "floor": (40, 40)}
    measured = {name: {"ms_per_turn": ms, "bytes": size} for name, (ms, size) in pairs.items()}
    assert outcomes(long={"turns": 100, "systems": measured}) == [outcome, outcome]


def test_the_last_stretch_is_judged_against_the_second():
    figures = {"ms_per_turn": [90, 50, 40, 61], "worker_mb": [100, 200, 300, 210]}
    assert outcomes(marathon={"turns": 2000, "stretch": 100, **figures}) == ["missed", "met"]


def test_the_slowest_approval_and_each_inbox_count():
    figures = {
        "runs": 10_000,
        "worker_mb": 499,
        "idle_cpu": {"worker": 0.03, "api": 0},
        "inbox_ms_at_few": {"rest": 5, "console": 30},
        "inbox_ms": {"rest": 10, "console": 61},
        "approval_ms": [50, 1001, 50],
    }
    assert outcomes(waiting=figures) == ["met", "missed", "met", "missed", "missed"]


@pytest.mark.parametrize(("ms", "outcome"), [(150, "met"), (151, "missed")])
def test_a_toolset_call_may_take_three_turns(ms, outcome):
    assert outcomes(toolset={"turns": 10, "ms_per_turn": 50, "ms_per_call": ms}) == [outcome]


def test_sleepers_are_judged_against_approvals_and_by_the_latest_to_wake():
    figures = {
        "runs": 10_000,
        "approval": {"worker_mb": 300, "idle_cpu": {"worker": 0.02, "api": 0.1}, "bytes": 9000},
        "asleep": {"worker_mb": 300, "idle_cpu": {"worker": 0.01, "api": 0.2}, "bytes": 8000},
        "late": waking(167, 2.1),
        "trials": [waking(20, 0.5), waking(25, 2), waking(31, 3)],
        "floor": waking(167, 1),
    }

    assert outcomes(sleeping=figures) == ["met", "missed", "met", "missed"]
    page = " ".join(report.markdown(results("2026-01-01", sleeping=figures)).split())
    assert "is 25 a second, kept up for 60 s." in page


def test_lateness_is_counted_from_each_runs_own_time():
    times = list(range(101))
    late = sleeping.lateness(times, [(at, at + at / 10) for at in reversed(times)], rate=1)
    assert [late[name] for name in ("median", "p99", "worst")] == pytest.approx([5, 9.9, 10])


@pytest.mark.parametrize(
    ("woken", "fault"),
    [
        ([(1, 1)], "exactly once"),
        ([(1, 1), (1, 2)], "exactly once"),
        ([(1, 1), (2, 1.999)], "before its time"),
    ],
)
def test_a_run_that_woke_never_twice_or_early_is_not_timed(woken, fault):
    with pytest.raises(InvalidMeasurement, match=fault):
        sleeping.lateness([1, 2], woken, rate=1)


@pytest.mark.parametrize(
    ("capacity", "tried"), [(110, [80, 100, 125]), (70, [80, 64]), (1, [80, 64, 51, 41])]
)
async def test_the_search_ends_between_a_rate_that_holds_and_one_that_does_not(capacity, tried):
    async def trial(rate):
        return waking(rate, 1 if rate <= capacity else 3)

    trials = await sleeping.search(trial, waking(167, 9, woken_per_s=100))

    assert [round(each["due_per_s"]) for each in trials] == tried
    assert await sleeping.search(trial, waking(167, 2)) == []


def test_the_manual_shows_the_published_results():
    published = json.loads((ROOT / "docs/performance.json").read_text())
    assert report.markdown(published) in (ROOT / "docs/performance.md").read_text()


def test_nothing_is_met_at_another_size_or_without_a_peer():
    timed = systems("ms_per_turn", latchwork=1, pydantic=100)
    assert outcomes(short={"turns": 10, "systems": timed}) == ["no peer"]
    timed |= systems("ms_per_turn", openai=100)
    assert outcomes(short={"turns": 3, "systems": timed}) == ["other size"]


@pytest.mark.parametrize(
    ("steps", "size", "seen"),
    [([1, 2, 3], 2000, "whole"), ([2, 3], 4000, "partial"), ([1, 2, 3], 1000, "partial")],
)
def test_the_provider_notices_a_shortened_conversation(steps, size, seen):
    results, tally = [f"step={step} {'f' * size}" for step in steps], Counter()
    body = json.dumps({"tools": [], "messages": ["turns=9", *results]}).encode()
    [call] = provider.next_message(body, tally)["tool_calls"]
    assert (call["function"]["arguments"], tally) == ('{"step": 4}', {seen: 1})


@pytest.mark.parametrize(
    ("requests", "steps", "fault"),
    [
        ({"whole": 2, "partial": 1}, [1, 2], "conversations"),
        ({"whole": 4}, [1, 2], "conversations"),
        ({"whole": 3}, [1, 2, 2], "exactly once"),
        ({"whole": 3}, [1, 1], "exactly once"),
    ],
)
def test_a_system_that_did_other_work_is_not_timed(requests, steps, fault):
    with pytest.raises(InvalidMeasurement, match=fault):
        verify("it", Job(turns=2, runs=1), Counter(requests), [(step, 0) for step in steps])


def test_publishing_replaces_the_figures_and_keeps_the_prose(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"Before.\n{publish.START}\nStale.\n{publish.END}\nAfter.\n")
    short = {"turns": 10, "systems": systems("ms_per_turn", latchwork=25, dbos=50)}
    first = results("2026-01-01", short=short, history={"plain": 1, "large": 1})
    again = results("2026-02-02", history={"plain": 1400, "large": 1600})

    publish.publish(publish.combined([first, again]), tmp_path)

    text = page.read_text()
    assert (text[:7], text[-7:], "Stale" in text) == ("Before.", "After.\n", False)
    assert "\n`short`: measured on 2026-01-01" in text
    assert "\n`history`: measured on 2026-02-02" in text
    assert ["missed" in line for line in text.splitlines() if "'s history" in line] == [False, True]
    bars = ElementTree.parse(tmp_path / "performance.svg").iterfind(".//*[@class='bar']")
    assert [float(bar.get("width")) for bar in bars] == [75, 150]
