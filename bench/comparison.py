"""The scenarios that time every system on the same jobs: `short`, `long` and `concurrent`.

A machine's speed drifts, so the systems take turns over several rounds, and a different one goes
first in each. Every figure is the median of its rounds.
"""

import asyncio
import json
import statistics
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from bench import storage
from bench.rig import ROOT, InvalidMeasurement, Rig, cpu_seconds, deploy
from bench.systems import SYSTEMS


@dataclass(frozen=True)
class Job:
    """A batch for a driver: `runs` runs of `turns` turns each, `at_once` at a time."""

    turns: int
    runs: int
    at_once: int = 1


WARM_UP = Job(turns=5, runs=4, at_once=2)


@dataclass(frozen=True)
class Driver:
    """The running driver process of one system, which takes jobs on its standard input."""

    name: str
    rig: Rig
    process: asyncio.subprocess.Process
    database: str
    parts: Mapping[str, psutil.Process]
    """The processes whose CPU time is measured, by name."""

    async def time(self, job: Job) -> dict[str, Any]:
        """Run a job, and return its timings, its workflows' ids and each process's CPU time.

        Args:
            job: The runs to carry out.

        Raises:
            InvalidMeasurement: The driver stopped, or did other work than the job's.
        """
        figures = await self.carry_out(asdict(job), job.turns * job.runs)
        verify(self.name, job, await self.rig.take_requests(), self.rig.take_lookups())
        return figures

    async def carry_out(self, job: Mapping[str, Any], turns: int) -> dict[str, Any]:
        """Send the driver a job, and return its answer with each process's CPU time, unchecked.

        Args:
            job: The job, as the driver reads it.
            turns: How many turns all of its runs take together.

        Raises:
            InvalidMeasurement: The driver stopped.
        """
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        before = {name: cpu_seconds(part) for name, part in self.parts.items()}
        self.process.stdin.write(f"{json.dumps(job)}\n".encode())
        if not (line := await self.process.stdout.readline()):
            raise InvalidMeasurement(
                f"The driver of {self.name} has stopped, for the reason above."
            )
        cpu = {
            name: 1000 * (cpu_seconds(part) - before[name]) / turns
            for name, part in self.parts.items()
        }
        return {**json.loads(line), "cpu_ms_per_turn": cpu}

    async def measure(self, job: Job) -> dict[str, Any]:
        """Run a job, and return its timings and the bytes that each run stored.

        Args:
            job: The runs to carry out.
        """
        rows_before, disk_before = await storage.table_bytes(self.database)
        figures = await self.time(job)
        workflows = figures.pop("workflows")
        history = sum([await storage.history_bytes(self.rig.temporal, id) for id in workflows])
        rows, disk = await storage.table_bytes(self.database)
        added = {name: size - rows_before.get(name, 0) for name, size in rows.items()}
        return figures | {
            "bytes": (history + sum(added.values())) / job.runs,
            "history_bytes": history / job.runs,
            "table_bytes": {name: size / job.runs for name, size in added.items() if size},
            "bytes_on_disk": (history + disk - disk_before) / job.runs,
        }


def verify(name: str, job: Job, requests: Counter[str], lookups: list[tuple[float, float]]) -> None:
    """Check that a system did exactly the work of a job.

    Args:
        name: The system's name, for the error message.
        job: The runs to carry out.
        requests: The fake model's count of requests, from `Rig.take_requests`.
        lookups: The tool's executions, from `Rig.take_lookups`.

    Raises:
        InvalidMeasurement: A request or a tool call was missing, shortened or repeated.
    """
    if requests != (due := Counter(whole=job.runs * (job.turns + 1))):
        raise InvalidMeasurement(
            f"{name} sent {dict(requests)} conversations, where {dict(due)} were due."
        )
    if Counter(step for step, _ in lookups) != Counter([*range(1, job.turns + 1)] * job.runs):
        raise InvalidMeasurement(f"{name} did not run its tool exactly once in each turn.")


async def compare(
    rig: Rig, pythons: Mapping[str, Path], jobs: Mapping[str, Job], rounds: int
) -> dict[str, Any]:
    """Measure every system on every job.

    Args:
        rig: The shared servers.
        pythons: The interpreter of each system to measure, by the system's name.
        jobs: Each scenario's job, by the scenario's name.
        rounds: How many times to measure each.

    Returns:
        For each scenario and system, the median of each figure, and the `rounds` behind it.
    """
    taken: dict[str, dict[str, list[Any]]] = {job: {name: [] for name in pythons} for job in jobs}
    async with AsyncExitStack() as exits:
        drivers = []
        for name, python in pythons.items():
            drivers.append(await exits.enter_async_context(driving(rig, name, python)))
            await drivers[-1].time(WARM_UP)
        for number in range(rounds):
            first = number * len(drivers) // rounds
            for scenario, job in jobs.items():
                for driver in drivers[first:] + drivers[:first]:
                    taken[scenario][driver.name].append(figures := await driver.measure(job))
                    print(f"{scenario} {number + 1}/{rounds} {driver.name}: {_line(figures)}")
    return {
        scenario: asdict(jobs[scenario])
        | {"systems": {name: _medians(each) | {"rounds": each} for name, each in systems.items()}}
        for scenario, systems in taken.items()
    }


@asynccontextmanager
async def driving(
    rig: Rig, name: str, python: Path, package: str = "bench.drivers", workers: int = 1
) -> AsyncIterator[Driver]:
    """Run a system's driver, and for Latchwork a deployment too, until the block ends.

    Args:
        rig: The shared servers.
        name: The system's name.
        python: Its interpreter.
        package: The package that holds the driver.
        workers: How many workers Latchwork gets.
    """
    async with AsyncExitStack() as exits:
        if name == "latchwork":
            deployment = await exits.enter_async_context(deploy(rig, workers))
            database, parts = (
                deployment.database,
                {"worker": deployment.worker, "api": deployment.api},
            )
            parts |= {f"worker {n}": each for n, each in enumerate(deployment.other_workers, 2)}
            access = {
                "LATCHWORK_URL": deployment.url,
                "LATCHWORK_API_KEY": deployment.keys["caller"],
                "BENCH_APPROVER_KEY": deployment.keys["approver"],
            }
            print(
                f"Latchwork's worker is process {deployment.worker.pid}, "
                f"and its API {deployment.api.pid}."
            )
        else:
            database, parts, access = await rig.new_database(), {}, {}
        process = await asyncio.create_subprocess_exec(
            *(python, "-m", f"{package}.{SYSTEMS[name].driver}"),
            cwd=ROOT,
            env=rig.environment(database) | access,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=2**24,  # A line of timings can be long.
            start_new_session=True,  # Ctrl-C then reaches only this process, which cleans up.
        )
        parts |= {"driver": psutil.Process(process.pid), **rig.servers}
        try:
            yield Driver(name, rig, process, database, parts)
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


def _medians(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    numbers = [name for name, value in rounds[0].items() if not isinstance(value, dict)]
    return {name: statistics.median(each[name] for each in rounds) for name in numbers}


def _line(figures: dict[str, Any]) -> str:
    cpu = ", ".join(f"{name} {ms:.1f}" for name, ms in figures["cpu_ms_per_turn"].items())
    return (
        f"{figures['ms_per_turn']:.1f} ms a turn, {figures['turns_per_s']:.1f} turns/s, "
        f"{figures['bytes'] / 1000:,.0f} KB a run (CPU ms a turn: {cpu})"
    )
