"""The drivers of the `load` scenario, and the tools and the approver that they share.

Each driver builds an agent with two tools, of which `change` needs approval by the means that its
framework offers. It raises the framework's limits to fit all runs at once, and passes `serve` a
function that runs the agent. The peers import this in their own environments, so it may use only
the standard library.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable

from bench import workload

SLOTS = 2000
"""What a driver raises a limit on concurrent work to."""
CONNECTIONS = 40
"""What a peer raises its pool of connections to Postgres to."""
PATIENCE_SECONDS = 600
"""What a driver raises a timeout to, so that a busy machine causes no retries."""
GATED_EVERY = 10
"""One run in this many needs an approval."""

_decisions: dict[int, float] = {}
_approver_seconds = 0.0


async def lookup(step: int) -> str:
    """Look up one step."""
    return workload.lookup_result(step)


async def change(step: int, run: int) -> str:
    """Make a change that needs approval."""
    return workload.lookup_result(step, label=-run)


async def approver_decides(run: int) -> None:
    """Take as long as the approver does. The caller then tells its system of the approval.

    Args:
        run: The number of the run that waits.
    """
    await asyncio.sleep(_approver_seconds)
    _decisions.setdefault(run, time.time())


async def serve(run: Callable[[str], Awaitable[object]]) -> None:
    """Read jobs from standard input until it closes, and print a line of times for each.

    Args:
        run: Runs the system's agent on an input, through any approval, and returns its answer.
    """
    # Temporal's SDK logs its warnings to standard output, so that is sent to standard error.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while job := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await _time(run, **json.loads(job))), file=answers, flush=True)


async def _time(
    run: Callable[[str], Awaitable[object]],
    runs: int,
    turns: int,
    model_seconds: float,
    approver_seconds: float,
) -> dict[str, object]:
    global _approver_seconds
    _approver_seconds = approver_seconds
    _decisions.clear()

    async def ended_at(number: int) -> float:
        gate = f" gate={(turns + 1) // 2}" if number % GATED_EVERY == 0 else ""
        answer = await run(f"turns={turns} run={number} takes={model_seconds}{gate}")
        if not str(answer).endswith("done"):
            raise RuntimeError(f"The run ended with {answer!r}.")
        return time.time()

    started = time.time()
    ended = await asyncio.gather(*map(ended_at, range(1, runs + 1)))
    return {"started": started, "ended": ended, "decisions": list(_decisions.items())}
