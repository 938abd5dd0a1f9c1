"""Renders results as Markdown, for the terminal and for the manual."""

import statistics
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bench.systems import SYSTEMS
from bench.targets import LATE_SECONDS, MOST_SLOWDOWN, Figures, Verdict, judge

_PROCESSES = ("worker", "API and its caller", "Temporal", "Postgres")


def _size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} KB"


@dataclass(frozen=True)
class Column:
    """One column of the table that compares the systems."""

    scenario: str
    figure: str
    heading: str
    better: str | None
    """Whether "less" or "more" is better. None leaves the column out of the chart."""
    show: Callable[[float], str] = "{:.0f}".format


COLUMNS = (
    Column("short", "ms_per_turn", "ms a turn, in runs of {turns} turns", "less"),
    Column("long", "ms_per_turn", "ms a turn, in runs of {turns} turns", "less"),
    Column("concurrent", "turns_per_s", "turns a second, {at_once} runs at once", "more"),
    Column("long", "bytes", "durable bytes, for {turns} turns", "less", _size),
    Column("long", "bytes_on_disk", "the same, with rows as on disk", None, _size),
)


def markdown(results: Figures) -> str:
    """Return how the results were measured, and tables of the systems, targets and CPU times.

    Args:
        results: The contents of a results file.
    """
    scenarios = results["scenarios"]
    parts = [_setting(results["machine"], each) for each in results["measurements"]]
    if columns := [column for column in COLUMNS if column.scenario in scenarios]:
        headings = [column.heading.format(**scenarios[column.scenario]) for column in columns]
        rows = [
            [system.title, *(_cell(scenarios, column, name) for column in columns)]
            for name, system in SYSTEMS.items()
            if any(name in scenarios[column.scenario]["systems"] for column in columns)
        ]
        parts.append(_table(["system", *headings], rows))
    verdicts = [
        [each.what, _measured(each), f"{each.bound} {each.limit:,}{each.unit}", outcome]
        for each, outcome in judge(scenarios)
    ]
    parts.append(_table(["Latchwork", "measured", "target", "outcome"], verdicts))
    if "load" in scenarios:
        parts += _under_load(scenarios["load"])
    if "sleeping" in scenarios:
        parts += _waking(scenarios["sleeping"])
    if "large" in scenarios:
        parts.append(_slowest_pages(scenarios["large"]))
    if profile := _profile(scenarios):
        parts.append(_table(["CPU ms a turn", *_PROCESSES], profile))
    return "\n\n".join(parts)


def _under_load(figures: Figures) -> list[str]:
    """Return the tables of the `load` scenario, and a sentence for each system that failed it."""
    measured = [
        (f"Latchwork, {count} worker{'s' * (count != '1')}", each)
        for count, each in figures["workers"].items()
    ] + [
        (SYSTEMS[name].title + ", not streaming" * (not each["streamed"]), each)
        for name, each in figures["systems"].items()
        if name != "latchwork"
    ]
    totals, by_process = [], []
    for title, each in measured:
        times = ("median_ms", "p99_ms", "p99_once_begun_ms", "median_run_ms")
        delays = (f"{each[name] / 1000:.1f}" for name in times)
        costs = (f"{each[name]:,.0f}" for name in ("cpu_ms", "mb", "repeated"))
        totals.append([title, f"{each['turns_per_s']:.0f}", *delays, *costs])
        by_process.append([title, *_by_process(each["cpu_ms_by_process"])])
    headings = ["turns a second", "median s added to a turn", "99th percentile"]
    headings += ["the same, once a run has begun", "median s for a run"]
    headings += ["CPU ms a turn", "peak MB", "repeats"]
    return [
        _table([f"{figures['runs']:,} runs at once", *headings], totals),
        _table(["`load`: CPU ms a turn", *_PROCESSES], by_process),
        *(f"In `load`, {title} has no figures. {why}" for title, why in figures["failed"].items()),
    ]


def _by_process(cpu: Figures) -> list[str]:
    """Return a cell for each of `_PROCESSES`. Without a worker, the driver counts as one."""
    workers = sum(ms for name, ms in cpu.items() if name.startswith("worker"))
    caller = cpu["api"] + cpu["driver"] if "api" in cpu else 0
    spent = (workers or cpu["driver"], caller, cpu.get("temporal", 0), cpu["postgres"])
    return [f"{ms:.1f}" for ms in spent]


def _waking(figures: Figures) -> list[str]:
    """Return the table of how late sleeping runs woke, and a sentence on the highest rate."""
    ours = sorted([figures["late"], *figures["trials"]], key=lambda each: -each["due_per_s"])
    groups = [("Bare Temporal timers", figures["floor"]), *(("Latchwork", each) for each in ours)]
    rows = [
        [name, f"{each['runs']:,}", f"{each['due_per_s']:.0f}", f"{each['woken_per_s']:.0f}"]
        + [f"{each[figure]:.2f}" for figure in ("median", "p99", "worst")]
        for name, each in groups
    ]
    headings = ["waking", "runs", "due a second", "woken a second", "median s late"]
    said = f"At none of these rates did all of Latchwork's runs wake within {LATE_SECONDS} s."
    if best := next((each for each in ours if each["worst"] <= LATE_SECONDS), None):
        said = (
            f"The highest of these rates at which all of Latchwork's runs woke within "
            f"{LATE_SECONDS} s is {best['due_per_s']:.0f} a second, kept up for "
            f"{best['runs'] / best['due_per_s']:.0f} s."
        )
    return [_table([*headings, "99th percentile", "worst"], rows), textwrap.fill(said, 100)]


def _slowest_pages(figures: Figures) -> str:
    """Return the table of the pages that slow down most, which has all that miss the target."""
    worst: dict[str, Figures] = {}
    for each in sorted(figures["pages"], key=lambda each: -each["ms"] / each["few_ms"]):
        if len(worst) < 10 or each["ms"] > MOST_SLOWDOWN * each["few_ms"]:
            worst.setdefault(each["page"], each)
    rows = [
        [f"`{page}`", each["reader"], f"{each['few_ms']:.1f}", f"{each['ms']:.1f}"]
        for page, each in worst.items()
    ]
    return _table(["page", "worst for", "ms at 1,000 runs", f"ms at {figures['runs']:,}"], rows)


def _profile(scenarios: Figures) -> list[list[str]]:
    """Return the rows of the table of CPU times, for Latchwork and for the floor."""
    rows = []
    for scenario in ("long", "concurrent"):
        systems = scenarios.get(scenario, {}).get("systems", {})
        for name in ("latchwork", "floor") if {"latchwork", "floor"} <= systems.keys() else ():
            rounds = [each["cpu_ms_per_turn"] for each in systems[name]["rounds"]]
            cpu = {part: statistics.median(each[part] for each in rounds) for part in rounds[0]}
            rows.append([f"`{scenario}`: {SYSTEMS[name].title}", *_by_process(cpu)])
    return rows


def _setting(machine: str, measurement: Figures) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in measurement["versions"].items())
    scenarios = ", ".join(f"`{name}`" for name in measurement["scenarios"])
    said = (
        f"{scenarios}: measured on {measurement['date']} by `{measurement['command']}`, "
        f"on {machine}, with {versions}."
    )
    return textwrap.fill(said, 100, break_on_hyphens=False)


def _cell(scenarios: Figures, column: Column, system: str) -> str:
    figures = scenarios[column.scenario]["systems"].get(system)
    return column.show(figures[column.figure]) if figures else ""


def _measured(verdict: Verdict) -> str:
    if verdict.value is None:
        return ""
    is_whole = verdict.value >= 100 or isinstance(verdict.value, int)
    number = f"{verdict.value:,.{0 if is_whole else 2}f}{verdict.unit}"
    return f"{number} ({verdict.detail})" if verdict.detail else number


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
