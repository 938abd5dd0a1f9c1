"""The `load` scenario: many runs at once, with a model that streams its replies slowly.

All runs start together, and every tenth waits for one approval. Each system is measured once, on
servers of its own, so that none inherits another's memory or backlog.
"""

import asyncio
import resource
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from bench.comparison import Driver, driving
from bench.drivers.load import GATED_EVERY
from bench.rig import InvalidMeasurement, Rig, open_rig
from bench.systems import TEMPORAL_PEERS

ON_TEMPORAL = ("latchwork", "floor", *TEMPORAL_PEERS)


@dataclass(frozen=True)
class Load:
    """The work: `runs` runs at once, each of `turns` tool calls and then an answer."""

    runs: int = 1000
    turns: int = 10
    model_seconds: float = 2
    approver_seconds: float = 10

    @property
    def gated(self) -> range:
        """The numbers of the runs that need an approval."""
        return range(GATED_EVERY, self.runs + 1, GATED_EVERY)

    @property
    def gate(self) -> int:
        """The step at which they need it."""
        return (self.turns + 1) // 2


WARM_UP = Load(runs=GATED_EVERY, turns=2, model_seconds=0.1, approver_seconds=0.1)


@dataclass(frozen=True)
class Observed:
    """What a system was seen to do. Runs are numbered from 1, and times are Unix times.

    Attributes:
        started: When the driver began to start the runs.
        ended: When it had each run's answer.
        decisions: When the approver approved, by run.
        requests: The fake model's counts of requests.
        arrivals: The step and the time of each request, by run.
        executions: The label and the time of each execution of a tool. The label is the step for
            `lookup`, and minus the run's number for `change`.
    """

    started: float
    ended: Sequence[float]
    decisions: Mapping[int, float]
    requests: Counter[str]
    arrivals: Mapping[int, Sequence[tuple[int, float]]]
    executions: Sequence[tuple[float, float]]


async def load(
    rig: Rig, pythons: Mapping[str, Path], work: Load, workers: Sequence[int] = (1,)
) -> dict[str, Any]:
    """Measure each system under one load.

    Args:
        rig: The shared servers, of which only the folder is used.
        pythons: The interpreter of each system to measure, by the system's name.
        work: The load.
        workers: The numbers of workers with which to measure Latchwork.

    Returns:
        The load, the figures of the `systems`, and Latchwork's for each number of `workers`. Among
        the systems, Latchwork has the first number. A system that did not do the work has no
        figures, and `failed` says why.
    """
    # Each run holds a socket or two. The processes that start below inherit this limit.
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 4 * work.runs + 1024), most))
    found: dict[str, Any] = asdict(work) | {"systems": {}, "workers": {}, "failed": {}}
    for name, python in pythons.items():
        for count in workers if name == "latchwork" else [1]:
            title = name if count == 1 else f"{name} with {count} workers"
            try:
                async with (
                    open_rig(rig.folder / f"load-{name}-{count}") as own,
                    driving(own, name, python, "bench.drivers.load", count) as driver,
                ):
                    await _measure(driver, WARM_UP)
                    figures = await _measure(driver, work)
            except InvalidMeasurement as error:
                # Each system takes minutes, so one's failure must not lose the others' figures.
                found["failed"][title] = str(error)
                print(f"load {title}: {error}")
                continue
            print(f"load {title}: {_line(figures)}")
            if name == "latchwork":
                found["workers"][str(count)] = figures
            if name != "latchwork" or count == workers[0]:
                found["systems"][name] = figures
    return found


async def _measure(driver: Driver, work: Load) -> dict[str, Any]:
    unused = {"provider"} if driver.name in ON_TEMPORAL else {"provider", "temporal"}
    parts = {name: part for name, part in driver.parts.items() if name not in unused}
    # Postgres's processes share most of their memory, so a sum of their sizes would mislead.
    sized = {name: part for name, part in parts.items() if name != "postgres"}
    peaks: Counter[str] = Counter()
    sampling = asyncio.create_task(_sample_memory(sized, peaks))
    try:
        answer = await replace(driver, parts=parts).carry_out(asdict(work), work.runs * work.turns)
    finally:
        sampling.cancel()
    rig = driver.rig
    seen = Observed(
        *(answer["started"], answer["ended"], dict(answer["decisions"])),
        *(await rig.take_requests(), await rig.take_arrivals(), rig.take_lookups()),
    )
    repeated = verify(driver.name, work, seen)
    by_run = list(added_delays(work, seen))
    delays = [delay for of_run in by_run for delay in of_run]
    return {
        "turns_per_s": work.runs * work.turns / (max(seen.ended) - seen.started),
        "median_ms": 1000 * statistics.median(delays),
        "p99_ms": 1000 * _percentile_99(delays),
        "p99_once_begun_ms": 1000 * _percentile_99([it for run in by_run for it in run[1:]]),
        "median_run_ms": 1000 * statistics.median(ended - seen.started for ended in seen.ended),
        "cpu_ms": sum(answer["cpu_ms_per_turn"].values()),
        "cpu_ms_by_process": answer["cpu_ms_per_turn"],
        "mb": peaks.total() / 1e6,
        "mb_by_process": {name: size / 1e6 for name, size in peaks.items()},
        "streamed": not seen.requests["unstreamed"],
        "repeated": repeated,
    }


def _percentile_99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


async def _sample_memory(parts: Mapping[str, psutil.Process], peaks: Counter[str]) -> None:
    while True:
        peaks |= Counter({name: part.memory_info().rss for name, part in parts.items()})
        await asyncio.sleep(0.5)


def verify(name: str, work: Load, seen: Observed) -> int:
    """Check that a system did all of the work, and return how many requests and reads it repeated.

    An overloaded system may time out and try again. That counts against its figures, and does not
    void them.

    Args:
        name: The system's name, for the error message.
        work: The load.
        seen: What the system did.

    Raises:
        InvalidMeasurement: A request was missing or shortened, a read was missing, or a change was
            not made exactly once and after its approval.
    """
    if seen.requests["partial"] or seen.requests["summaries"]:
        raise InvalidMeasurement(f"{name} did not always send the whole conversation.")
    for run in range(1, work.runs + 1):
        if {step for step, _ in seen.arrivals.get(run, ())} != {*range(work.turns + 1)}:
            raise InvalidMeasurement(f"{name} did not ask the model in each turn of run {run}.")
    reads = Counter(label for label, _ in seen.executions if label > 0)
    due = Counter([*range(1, work.turns + 1)] * work.runs) - Counter({work.gate: len(work.gated)})
    if any(reads[step] < count for step, count in due.items()):
        raise InvalidMeasurement(f"{name} did not run its tool in each turn.")
    changes = sorted((int(-label), at) for label, at in seen.executions if label < 0)
    if [run for run, _ in changes] != list(work.gated):
        raise InvalidMeasurement(f"{name} did not make each change exactly once.")
    if any(at < seen.decisions.get(run, float("inf")) for run, at in changes):
        raise InvalidMeasurement(f"{name} made a change before it was approved.")
    return seen.requests["whole"] - work.runs * (work.turns + 1) + reads.total() - due.total()


def added_delays(work: Load, seen: Observed) -> Iterator[list[float]]:
    """Yield for each run the seconds added to its turns, beyond the model's and the approver's.

    A turn lasts from one request to the model until the next, or until the caller has the answer.
    The wait for a run's first request counts as a turn too, so that a queue there is not hidden.

    Args:
        work: The load.
        seen: What the system did, which `verify` has accepted.
    """
    for run, ended in enumerate(seen.ended, 1):
        first = dict(reversed(seen.arrivals[run]))  # Of a repeated request, the first is kept.
        times = [*(first[step] for step in range(work.turns + 1)), ended]
        delays = [after - before - work.model_seconds for before, after in pairwise(times)]
        if run in work.gated:
            delays[work.gate - 1] -= work.approver_seconds
        yield [first[0] - seen.started, *delays]


def _line(figures: dict[str, Any]) -> str:
    cpu = ", ".join(f"{name} {ms:.1f}" for name, ms in figures["cpu_ms_by_process"].items())
    return (
        f"{figures['turns_per_s']:.1f} turns/s, {figures['median_ms']:,.0f} ms added to a turn "
        f"({figures['p99_ms']:,.0f} at the 99th percentile), {figures['mb']:,.0f} MB, "
        f"{figures['repeated']} repeated, {figures['cpu_ms']:.1f} ms of CPU a turn ({cpu})"
    )
