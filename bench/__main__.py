"""Measure Latchwork and its peers. With no arguments, every scenario is run at full size."""

import argparse
import asyncio
import datetime
import json
import platform
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import asyncpg
import psutil
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest

from bench import (
    console,
    fairness,
    first_text,
    growth,
    large,
    load,
    report,
    sleeping,
    toolset,
    waiting,
)
from bench.comparison import Job, compare
from bench.rig import ROOT, InvalidMeasurement, Rig, open_rig
from bench.systems import SYSTEMS
from bench.targets import FULL_SIZE, SCENARIOS
from latchwork.embedded import StackError

COMPARED = {"short", "long", "concurrent", "load"}


def parse(arguments: list[str]) -> argparse.Namespace:
    """Parse the command line.

    Args:
        arguments: The words after the program's name.
    """
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    for option, default, least in (
        ("rounds", 5, 1),
        ("short-turns", FULL_SIZE["short"]["turns"], 1),
        ("short-runs", 5, 1),
        ("long-turns", FULL_SIZE["long"]["turns"], 1),
        ("at-once", FULL_SIZE["concurrent"]["at_once"], 1),
        ("concurrent-runs", 60, 1),
        ("marathon-turns", FULL_SIZE["marathon"]["turns"], 60),
        ("result-runs", FULL_SIZE["large_results"]["runs"], 1),
        ("waiting-runs", FULL_SIZE["waiting"]["runs"], waiting.FEW),
        ("sleeping-runs", FULL_SIZE["sleeping"]["runs"], 2),
        ("trial-seconds", 60, 1),
        ("backlog-runs", FULL_SIZE["fairness"]["backlog"], 100),
        ("slow-calls", FULL_SIZE["fairness"]["slow"], 1),
        ("slow-seconds", FULL_SIZE["fairness"]["slow_seconds"], 1),
        ("load-runs", FULL_SIZE["load"]["runs"], 1),
        ("load-turns", FULL_SIZE["load"]["turns"], 1),
        ("first-replies", 30, 2),
        ("large-runs", FULL_SIZE["large"]["runs"], large.FEW),
        ("large-tenants", FULL_SIZE["large"]["tenants"], 3),
        ("console-turns", FULL_SIZE["console"]["turns"], 1),
    ):
        parser.add_argument(
            f"--{option}",
            type=_at_least(least),
            default=default,
            metavar="N",
            help=f"(default: {default})",
        )
    parser.add_argument(
        "--load-workers",
        nargs="+",
        type=_at_least(1),
        default=[1, 2, 4],
        metavar="N",
        help="the numbers of workers with which `load` measures Latchwork (default: 1 2 4)",
    )
    output = ROOT / "bench" / "latest.json"
    parser.add_argument(
        "--output", type=Path, default=output, help="the results file (default: bench/latest.json)"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep the logs and databases here"
    )
    return parser.parse_args(arguments)


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


async def run(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Run the chosen scenarios, write the results file, and return the results.

    Args:
        options: The parsed command line.
        folder: Where the logs and the databases go.
    """
    names = options.systems if COMPARED & {*options.scenarios} else ["latchwork"]
    pythons = {name: system.python() for name, system in SYSTEMS.items() if name in names}
    async with open_rig(folder) as rig:
        measurement: dict[str, Any] = {
            "date": str(datetime.date.today()),
            "command": command_of(options),
            "versions": await _versions(rig, pythons),
            "scenarios": [],
        }
        results: dict[str, Any] = {
            "machine": _machine(),
            "measurements": [measurement],
            "scenarios": {},
        }
        async for figures in _scenarios(rig, options, pythons):
            # Save after each scenario, so that a later failure loses nothing.
            results["scenarios"] |= figures
            measurement["scenarios"] = list(results["scenarios"])
            rounded = json.loads(json.dumps(results), parse_float=lambda n: round(float(n), 4))
            options.output.parent.mkdir(parents=True, exist_ok=True)
            options.output.write_text(json.dumps(rounded, indent=1) + "\n")
    return results


async def _scenarios(
    rig: Rig, options: argparse.Namespace, pythons: dict[str, Path]
) -> AsyncIterator[dict[str, Any]]:
    wanted = options.scenarios
    jobs = {
        "short": Job(options.short_turns, options.short_runs),
        "long": Job(options.long_turns, 1),
        "concurrent": Job(options.short_turns, options.concurrent_runs, options.at_once),
    }
    if jobs := {name: job for name, job in jobs.items() if name in wanted}:
        yield await compare(rig, pythons, jobs, options.rounds)
    if "load" in wanted:
        work = load.Load(options.load_runs, options.load_turns)
        yield {"load": await load.load(rig, pythons, work, options.load_workers)}
    if "latchwork" in pythons:
        for name, measure in _latchwork_alone(rig, options).items():
            if name in wanted:
                print(f"{name}: starting")
                yield {name: await measure()}


def _latchwork_alone(
    rig: Rig, options: argparse.Namespace
) -> dict[str, Callable[[], Awaitable[Any]]]:
    """Return the scenarios that have no peers, in the order in which they run."""
    chromium, short = shutil.which("chromium"), Job(options.short_turns, options.short_runs)
    crowds = (options.backlog_runs, options.slow_calls, options.slow_seconds)
    scenarios: dict[str, Callable[[], Awaitable[Any]]] = {
        "first_text": lambda: first_text.first_text(rig, options.first_replies),
        "history": lambda: growth.history_per_turn(rig),
        "marathon": lambda: growth.marathon(rig, options.marathon_turns),
        "large_results": lambda: growth.large_results(rig, options.result_runs),
        "console": lambda: console.page_load(rig, options.console_turns, str(chromium)),
        "toolset": lambda: toolset.toolset(rig, short, options.rounds),
        "fairness": lambda: fairness.fairness(rig, *crowds),
        "large": lambda: large.large(rig, options.large_runs, options.large_tenants),
        "sleeping": lambda: sleeping.sleeping(rig, options.sleeping_runs, options.trial_seconds),
        # This runs last, since its workflows stay open in Temporal.
        "waiting": lambda: waiting.waiting(rig, options.waiting_runs),
    }
    if "console" in options.scenarios and not chromium:
        print("console: left out, since `chromium` is not on the PATH")
        del scenarios["console"]
    return scenarios


def command_of(options: argparse.Namespace) -> str:
    """Return the shortest command that repeats this measurement, leaving out local paths.

    Args:
        options: The parsed command line.
    """
    words, defaults = [], vars(parse([]))
    for name, value in vars(options).items():
        if value != defaults[name] and not isinstance(value, Path):
            words += [
                f"--{name.replace('_', '-')}",
                *(value if isinstance(value, list) else [value]),
            ]
    return " ".join(map(str, ["python -m bench", *words])) if words else "make bench"


def _machine() -> str:
    cores = len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    return f"{platform.system()} {platform.machine()} with {cores} cores and {memory:.0f} GiB"


async def _versions(rig: Rig, pythons: dict[str, Path]) -> dict[str, str]:
    temporal = await rig.temporal.workflow_service.get_system_info(GetSystemInfoRequest())
    async with asyncpg.create_pool(rig.stack.database_url, min_size=1) as pool:
        postgres = await pool.fetchval("show server_version")
    versions = {
        "Python": platform.python_version(),
        "Temporal": temporal.server_version,
        "PostgreSQL": postgres,
    }
    for name, python in pythons.items():
        versions |= SYSTEMS[name].versions(python)
    return versions


def main(arguments: list[str]) -> None:
    """Run the benchmark and print its tables.

    Args:
        arguments: The words after the program's name.
    """
    options = parse(arguments)
    with tempfile.TemporaryDirectory(prefix="latchwork-bench-") as scratch:
        try:
            results = asyncio.run(run(options, (options.keep or Path(scratch)).resolve()))
        except (InvalidMeasurement, StackError) as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            sys.exit("Stopped. Each scenario that had ended is in the results file.")
    print(f"\n{report.markdown(results)}")


if __name__ == "__main__":
    main(sys.argv[1:])
