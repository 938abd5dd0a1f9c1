"""The tool and the timing loop that every system shares.

The peers import this in their own environments, so it may use only the standard library.
"""

import asyncio
import json
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

RESULT_BYTES = 2000

Run = Callable[[str], Awaitable[tuple[object, str | None]]]
"""Runs the agent on an input. It returns the answer and, on Temporal, the workflow's id."""


def address(of: str) -> str:
    """Return the address of one of the shared servers.

    Args:
        of: "provider", "temporal" or "postgres".
    """
    return os.environ[f"BENCH_{of.upper()}"]


def lookup_result(step: int, size: int = RESULT_BYTES, label: float | None = None) -> str:
    """Return the tool's result, and log the execution in a file that the benchmark checks.

    Args:
        step: The step that the model asked for.
        size: How many characters of random padding to add.
        label: What the log calls this execution, if not its step.
    """
    with open(os.environ["BENCH_LOOKUPS"], "a") as lookups:  # noqa: PTH123
        lookups.write(f"{label or step} {time.time()}\n")
    return f"step={step} {os.urandom(size // 2).hex()}"


async def serve(run: Run) -> None:
    """Read jobs from standard input until it closes, and print a line of timings for each.

    Args:
        run: Runs the system's agent once.
    """
    while job := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await _time(run, **json.loads(job))), flush=True)


async def _time(run: Run, turns: int, runs: int, at_once: int) -> dict[str, object]:
    slots = asyncio.Semaphore(at_once)

    async def timed() -> tuple[float, str | None]:
        async with slots:
            started = time.perf_counter()
            answer, workflow = await run(f"turns={turns}")
            if answer != "done":
                raise RuntimeError(f"The run ended with {answer!r}.")
            return time.perf_counter() - started, workflow

    started = time.perf_counter()
    results = await asyncio.gather(*(timed() for _ in range(runs)))
    return {
        "ms_per_turn": 1000 * statistics.median(seconds for seconds, _ in results) / turns,
        "turns_per_s": runs * turns / (time.perf_counter() - started),
        "workflows": [workflow for _, workflow in results if workflow],
    }
