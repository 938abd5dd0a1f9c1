"""Simulate runs under seeded schedules and faults, and check Latchwork's promises.

Exits 1 if a promise was broken or a mutant survived, and 2 if the simulation could not be run.
"""

import argparse
import logging
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import uvloop

from latchwork.embedded import StackError
from simulation import campaign, mutants
from simulation.one_seed import open_simulator


def main() -> int:
    """Do what the command line asks, and return the exit status."""
    options = _parse()
    try:
        if options.replay is not None:
            return uvloop.run(_replay(options.replay, options.mutant))
        if options.mutants or options.mutant:
            chosen = [options.mutant] if options.mutant else list(mutants.MUTANTS)
            return uvloop.run(_hunt(chosen, options.seeds or range(2000)))
        with tempfile.TemporaryDirectory() as folder:
            results = options.results or Path(folder, "results.jsonl")
            return uvloop.run(_run(options.seeds or range(200), options.processes, results))
    except StackError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


async def _run(seeds: range, processes: int, results: Path) -> int:
    done = campaign.read(results)
    try:
        if left := [seed for seed in seeds if seed not in done]:
            async with campaign.throwaway_postgres() as url:
                await campaign.run(url, left, processes, results)
    finally:  # An interrupted run reports what it has done.
        found = [each for seed, each in sorted(campaign.read(results).items()) if seed in seeds]
        print(campaign.report(found))
    if any(result.violations for result in found):
        print("To see a seed's every step, run it again with --replay SEED.")
        return 1
    return 0 if len(found) == len(seeds) else 2


async def _replay(seed: int, mutant: str | None) -> int:
    async with campaign.throwaway_postgres() as url, open_simulator(url) as simulator:
        with mutants.applied(mutant) if mutant else nullcontext():
            outcome = await simulator.simulate(seed)
    for time, process, text in outcome.trace:
        print(f"{time:10.3f}  {process:10}  {text}")
    for promise, violations in outcome.violations.items():
        print(f"BROKEN: {promise}", *violations, sep="\n    ")
    return 1 if outcome.violations else 0


async def _hunt(names: list[str], seeds: range) -> int:
    logging.disable(logging.WARNING)
    status = 0
    async with campaign.throwaway_postgres() as url, open_simulator(url) as simulator:
        for name in names:
            if caught := await mutants.hunt(simulator, name, seeds):
                print(f"{name}: caught by seed {caught[0]}. {caught[1]}")
            else:
                print(f"{name}: SURVIVED {len(seeds)} seeds.")
                status = 1
    return status


def _seeds(text: str) -> range:
    first, end = map(int, text.split(":"))
    if not 0 <= first < end:
        raise ValueError(text)
    return range(first, end)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m simulation", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=_seeds, metavar="FIRST:END", help="by default 0:200; END is left out")
    add("--processes", type=int, default=1, choices=range(1, 17), metavar="N", help="by default 1")
    add("--results", type=Path, metavar="FILE", help="keep results here, and skip the seeds in it")
    add("--replay", type=int, metavar="SEED", help="print every step of one seed")
    add("--mutants", action="store_true", help="find the first seed that catches each mutant")
    add("--mutant", choices=mutants.MUTANTS, metavar="NAME", help="only this one, or --replay it")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
