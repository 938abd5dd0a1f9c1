"""Runs many seeds, in several processes, and keeps their results so that a run can be resumed.

The results are a file with one line of JSON for each seed. Seeds do not depend on each other, so
such files can be joined, even from different machines.
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import signal
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import uvloop

from latchwork.embedded.stack import open_postgres
from latchwork.store.db import urls
from simulation.one_seed import open_simulator
from simulation.referee import CHECKS

# The server is thrown away, and its tables are vacuumed between seeds.
_FOR_SPEED = {"fsync": "off", "full_page_writes": "off", "autovacuum": "off", "track_counts": "off"}


@dataclass(frozen=True)
class Result:
    """One line of the results.

    Attributes:
        seed: The seed.
        seconds: The real time that it took.
        counts: How much of each kind happened.
        violations: The violations of each promise that was broken.
    """

    seed: int
    seconds: float
    counts: dict[str, int]
    violations: dict[str, list[str]]


@asynccontextmanager
async def throwaway_postgres() -> AsyncIterator[str]:
    """Run a Postgres that does not wait for the disk, and yield its URL."""
    with tempfile.TemporaryDirectory(prefix="latchwork-simulation-") as home:
        async with open_postgres(Path(home)) as url:
            connection = await urls.connect(url)
            for name, value in _FOR_SPEED.items():
                await connection.execute(f"alter system set {name} = {value}")
            await connection.execute("select pg_reload_conf()")
            await connection.close()
            yield url


def read(results: Path) -> dict[int, Result]:
    """Return the result of each seed in a file, or nothing if there is no such file.

    Args:
        results: The file.
    """
    lines = results.read_text().splitlines() if results.exists() else []
    return {each.seed: each for each in (Result(**json.loads(line)) for line in lines)}


async def run(server_url: str, seeds: Sequence[int], processes: int, results: Path) -> None:
    """Simulate some seeds, each process with a database of its own.

    Args:
        server_url: The URL of any database on the server.
        seeds: The seeds.
        processes: How many processes share them.
        results: The file to which each seed's result is added.
    """
    start = multiprocessing.get_context("spawn").Process
    shares = [seeds[number::processes] for number in range(min(processes, len(seeds)))]
    children = [start(target=_work, args=(server_url, share, results)) for share in shares]
    for child in children:
        child.start()
    try:
        while any(child.is_alive() for child in children):
            await asyncio.sleep(0.2)
    finally:
        for child in children:
            child.kill()


def _work(server_url: str, seeds: Sequence[int], results: Path) -> None:
    async def work() -> None:
        async with open_simulator(server_url) as simulator:
            gc.freeze()  # Otherwise the collector scans every imported module over and over.
            gc.set_threshold(50_000)
            for seed in seeds:
                began = time.perf_counter()
                outcome = await simulator.simulate(seed)
                seconds = round(time.perf_counter() - began, 3)
                line = json.dumps(
                    asdict(Result(seed, seconds, {**outcome.counts}, outcome.violations))
                )
                with results.open("ab", buffering=0) as file:  # One write keeps a line whole.
                    file.write(f"{line}\n".encode())
                for promise in outcome.violations:
                    print(f"Seed {seed} breaks: {promise}", flush=True)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    logging.disable(logging.WARNING)  # Every fault would be logged.
    uvloop.run(work())


def report(results: Sequence[Result]) -> str:
    """Return the totals of some seeds, and which of them broke which promise.

    Args:
        results: The seeds' results.
    """
    totals = sum((Counter(each.counts) for each in results), Counter[str]())
    lines = [f"{count:>14,}  {name}" for name, count in sorted(totals.items())]
    if seconds := sum(each.seconds for each in results):
        lines.append(f"{totals['runs'] / seconds:>14.1f}  runs a second in each process")
    for promise in CHECKS:
        failed = [each for each in results if promise in each.violations]
        lines.append(f"{f'BROKEN in {len(failed)}' if failed else 'kept':>14}  {promise}")
        lines += [f"{'':16}seed {each.seed}: {each.violations[promise][0]}" for each in failed[:5]]
    return "\n".join(lines)
