"""Latchwork's performance targets, and whether one set of results meets them."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bench.systems import PEERS, TEMPORAL_PEERS

Figures = Mapping[str, Any]
Bound = Literal["at most", "under", "at least"]

FULL_SIZE: dict[str, dict[str, int]] = {
    "short": {"turns": 10},
    "long": {"turns": 100},
    "concurrent": {"turns": 10, "at_once": 20},
    "load": {"runs": 1000, "turns": 10},
    "marathon": {"turns": 2000},
    "large_results": {"runs": 500},
    "waiting": {"runs": 10_000},
    "console": {"turns": 1000},
    "large": {"runs": 1_000_000, "tenants": 1000},
    "toolset": {"turns": 10},
    "sleeping": {"runs": 10_000},
    "fairness": {"backlog": 500, "slow": 1000, "slow_seconds": 20},
}
"""The size of each scenario at which its targets apply."""
MOST_SLOWDOWN = 3
"""A page of the large database may take this many times as long as one of the small database."""
WAKES_PER_SECOND, LATE_SECONDS = 10_000 / 60, 2
"""Sleeping runs that come due at this rate should wake within this time."""


@dataclass(frozen=True)
class Verdict:
    """One target, and the value that was measured for it."""

    what: str
    value: float | None
    """None if a system that the target compares with was not measured."""
    bound: Bound
    limit: float
    unit: str = "x"
    detail: str = ""

    @property
    def met(self) -> bool | None:
        """Whether the value is within the limit, or None if there is no value."""
        if self.value is None:
            return None
        if self.value == self.limit:
            return self.bound != "under"
        return (self.value > self.limit) == (self.bound == "at least")


def judge(scenarios: Mapping[str, Figures]) -> Iterator[tuple[Verdict, str]]:
    """Yield the verdict on each target of the scenarios that were measured, with its outcome.

    The outcome is "met" or "missed". It is "no peer" if a system needed for the comparison was left
    out, and "other size" if the scenario was not run at its full size.

    Args:
        scenarios: The figures of each scenario, by the scenario's name.
    """
    for name, verdicts in _VERDICTS.items():
        if figures := scenarios.get(name):
            sized = all(figures[key] == size for key, size in FULL_SIZE.get(name, {}).items())
            for verdict in verdicts(figures):
                outcome = {True: "met", False: "missed", None: "no peer"}[verdict.met]
                yield verdict, outcome if sized else "other size"


def _ratio(
    figures: Figures, figure: str, peers: tuple[str, ...], best: Callable[[list[float]], float]
) -> float | None:
    systems = figures["systems"]
    if not {"latchwork", *peers} <= systems.keys():
        return None
    return float(systems["latchwork"][figure] / best([systems[peer][figure] for peer in peers]))


def _short(figures: Figures) -> Iterator[Verdict]:
    what = f"{figures['turns']} turns: time, against the faster Temporal peer"
    yield Verdict(what, _ratio(figures, "ms_per_turn", TEMPORAL_PEERS, min), "at most", 0.7)
    if "floor" in figures["systems"]:
        what = f"{figures['turns']} turns: time, against the bare Temporal loop"
        yield Verdict(what, _ratio(figures, "ms_per_turn", ("floor",), min), "at most", 1.15)


def _long(figures: Figures) -> Iterator[Verdict]:
    what = f"{figures['turns']} turns: time, against the fastest peer"
    yield Verdict(what, _ratio(figures, "ms_per_turn", PEERS, min), "under", 1)
    share = _ratio(figures, "bytes", TEMPORAL_PEERS, min)
    what = f"{figures['turns']} turns: the smaller Temporal peer's bytes, against Latchwork's"
    yield Verdict(what, share and 1 / share, "at least", 15)


def _concurrent(figures: Figures) -> Iterator[Verdict]:
    what = f"{figures['at_once']} at once: turns a second, against the better Temporal peer"
    yield Verdict(what, _ratio(figures, "turns_per_s", TEMPORAL_PEERS, max), "at least", 1.5)


def _load(figures: Figures) -> Iterator[Verdict]:
    for what, figure in (("CPU time a turn", "cpu_ms"), ("99th percentile of delay", "p99_ms")):
        floor = _ratio(figures, figure, ("floor",), min)
        detail = f"{floor:.2f}x the bare loop" if floor else ""
        title = f"{figures['runs']:,} at once: {what}, against the best peer"
        yield Verdict(title, _ratio(figures, figure, PEERS, min), "under", 1, detail=detail)


def _first_text(figures: Figures) -> Iterator[Verdict]:
    what = f"A reply's first text, from the provider to a client, the worst of {figures['replies']}"
    detail = f"median {figures['median_ms']:.0f}"
    yield Verdict(what, figures["worst_ms"], "at most", 50, " ms", detail)


def _history(figures: Figures) -> Iterator[Verdict]:
    for agent, size in (("plain", "2 KB"), ("large", "19 KB")):
        what = f"Temporal's history for a turn with a result of {size}"
        yield Verdict(what, figures[agent], "at most", 1500, " bytes")


def _marathon(figures: Figures) -> Iterator[Verdict]:
    run, stretch = f"{figures['turns']:,} turns", figures["stretch"]
    for what, figure, unit, limit in (
        (f"time of the last {stretch}, against the second {stretch}", "ms_per_turn", "ms", 1.2),
        ("the worker's memory, likewise", "worker_mb", "MB", 1.1),
    ):
        early, late = figures[figure][1], figures[figure][-1]
        detail = f"{late:.0f} against {early:.0f} {unit}"
        yield Verdict(f"{run}: {what}", late / early, "at most", limit, detail=detail)


def _large_results(figures: Figures) -> Iterator[Verdict]:
    what = f"{figures['runs']:,} results of 2 MB at once: the worker's growth, against their size"
    growth = figures["peak_mb"] - figures["before_mb"]
    detail = f"{growth:,.0f} against {figures['mb']:,.0f} MB"
    yield Verdict(what, growth / figures["mb"], "under", 1, detail=detail)


def _waiting(figures: Figures) -> Iterator[Verdict]:
    runs = f"{figures['runs']:,} waiting"
    yield Verdict(f"{runs}: the worker's memory", figures["worker_mb"], "under", 500, " MB")
    idle = figures["idle_cpu"]
    detail = f"{sum(idle.values()):.1%} with the API and both servers"
    yield Verdict(
        f"{runs}: the worker's use of a core", 100 * idle["worker"], "under", 2, "%", detail
    )
    for page, where in (("rest", "over REST"), ("console", "in the console")):
        many, few = figures["inbox_ms"][page], figures["inbox_ms_at_few"][page]
        what, detail = f"{runs}: the inbox {where}, against 100", f"{many:.1f} against {few:.1f} ms"
        yield Verdict(what, many / few, "at most", 2, detail=detail)
    took = figures["approval_ms"]
    what = f"{runs}: from approval to the call's start, the worst of {len(took)}"
    yield Verdict(what, max(took), "under", 1000, " ms", f"median {statistics.median(took):.0f}")


def _console(figures: Figures) -> Iterator[Verdict]:
    what = f"{figures['turns']:,} turns: the run's page opens in Chromium"
    yield Verdict(what, figures["ms"], "under", 1000, " ms", f"first {figures['first_ms']:,.0f}")


def _toolset(figures: Figures) -> Iterator[Verdict]:
    call, turn = figures["ms_per_call"], figures["ms_per_turn"]
    what = "A toolset's call that a rule approves, against a turn"
    yield Verdict(what, call / turn, "at most", 3, detail=f"{call:.0f} against {turn:.0f} ms")


def _sleeping(figures: Figures) -> Iterator[Verdict]:
    runs, groups = f"{figures['runs']:,} sleeping", (figures["asleep"], figures["approval"])
    for what, (ours, theirs), form in (
        ("the worker's memory", [each["worker_mb"] for each in groups], "{:.0f} MB"),
        ("idle CPU time", [sum(each["idle_cpu"].values()) for each in groups], "{:.1%}"),
        ("bytes a run", [each["bytes"] for each in groups], "{:,.0f}"),
    ):
        detail = f"{form.format(ours)} against {form.format(theirs)}"
        what = f"{runs}: {what}, against runs that wait for approval"
        yield Verdict(what, ours / theirs, "at most", 1, detail=detail)
    late = figures["late"]
    what = f"{runs}: the latest to wake, with {late['due_per_s']:.0f} due a second"
    yield Verdict(what, late["worst"], "at most", LATE_SECONDS, " s")


def _fairness(figures: Figures) -> Iterator[Verdict]:
    idle = statistics.median(figures["idle_seconds"])
    for name, words in (
        ("hung_reads", "runs with 8 hung reads each"),
        ("backlog", "runs"),
        ("hung_models", "hung model calls"),
    ):
        case = figures["cases"][name]
        behind, took = f"Behind {case['runs']:,} {words}", statistics.median(case["seconds"])
        detail = f"{took:.2f} against {idle:.2f} s; the slowest {max(case['seconds']):.2f}"
        yield Verdict(f"{behind}: another tenant's run", took / idle, "at most", 5, detail=detail)
        yield Verdict(f"{behind}: the slowest cancel", case["cancel_seconds"], "under", 2, " s")
    for slow in figures["slow_calls"]:
        what = f"Model calls of {slow['call_seconds']} s that one worker holds at once"
        yield Verdict(what, slow["at_once"], "at least", 1000, "", f"{slow['worker_mb']:.0f} MB")


def _large(figures: Figures) -> Iterator[Verdict]:
    runs, load, erasure = f"{figures['runs']:,} runs", figures["load"], figures["erasure"]
    ratios = [each["ms"] / each["few_ms"] for each in figures["pages"]]
    within = sum(ratio <= MOST_SLOWDOWN for ratio in ratios)
    detail = f"median {statistics.median(ratios):.2f}x; {within} of {len(ratios)} are within"
    what = f"{runs}: the worst list or page for any principal, against 1,000 runs"
    yield Verdict(what, max(ratios), "at most", MOST_SLOWDOWN, detail=detail)
    what = f"{runs}: the slowest start, decision or probe while {load['readers']} clients search"
    medians = (
        f"{name} {load['loaded_ms'][name]:.0f} against {load['idle_ms'][name]:.0f}"
        for name in ("start", "decision", "probe")
    )
    yield Verdict(what, load["loaded_ms"]["worst"], "under", 1000, " ms", ", ".join(medians))
    yield Verdict(f"{runs}: those of them that failed", load["failed"], "at most", 0, "")
    what = f"{runs}: the migration from the first release"
    yield Verdict(what, figures["migration_seconds"], "under", 60, " s")
    what, detail = f"{runs}: runs erased with one user", f"in {erasure['seconds']:.0f} s"
    yield Verdict(what, erasure["runs"], "at least", 100_000, "", detail)


_VERDICTS = {
    "short": _short,
    "long": _long,
    "concurrent": _concurrent,
    "load": _load,
    "first_text": _first_text,
    "history": _history,
    "marathon": _marathon,
    "large_results": _large_results,
    "waiting": _waiting,
    "console": _console,
    "toolset": _toolset,
    "sleeping": _sleeping,
    "fairness": _fairness,
    "large": _large,
}
SCENARIOS = tuple(_VERDICTS)
