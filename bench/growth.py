"""The `history`, `marathon` and `large_results` scenarios, which measure what might grow.

That is Temporal's history, the time that a turn takes, and the worker's memory.
"""

import asyncio
import time
from typing import Any

from bench import agents, storage
from bench.rig import Deployment, InvalidMeasurement, Rig, deploy
from bench.waiting import megabytes

# The lengths of two runs, in turns. Both are short enough to need no compaction.
FEW, MORE = 3, 13
SAMPLE_SECONDS = 0.5


async def history_per_turn(rig: Rig) -> dict[str, Any]:
    """Return the bytes of Temporal history that a turn adds, with small and large results.

    It subtracts a shorter run from a longer one, which cancels the cost of starting and ending.

    Args:
        rig: The shared servers.
    """
    figures = {}
    async with deploy(rig) as deployment:
        for agent in ("plain", "large"):
            few, more = [
                await storage.history_bytes(
                    rig.temporal, await run_to_end(deployment, agent, turns)
                )
                for turns in (FEW, MORE)
            ]
            figures[agent] = (more - few) / (MORE - FEW)
    rig.take_lookups()
    if (requests := await rig.take_requests()).keys() != {"whole"}:
        raise InvalidMeasurement(f"Not every turn was an ordinary one: {dict(requests)}.")
    return figures


async def marathon(rig: Rig, turns: int) -> dict[str, Any]:
    """Measure one very long run, which is compacted as it goes, in twenty equal stretches.

    Args:
        rig: The shared servers.
        turns: How many turns the run takes.

    Returns:
        Each stretch's time per turn and the worker's memory at its end, with the run's totals.
    """
    stretch, samples = turns // 20, []
    async with deploy(rig) as deployment:
        run = asyncio.create_task(run_to_end(deployment, "compacting", turns))
        while not run.done():
            await asyncio.wait([run], timeout=SAMPLE_SECONDS)
            samples.append((time.time(), megabytes(deployment)))
        history = await storage.history_bytes(rig.temporal, run.result())
    requests, lookups = await rig.take_requests(), rig.take_lookups()
    if [step for step, _ in lookups] != list(range(1, turns + 1)):
        raise InvalidMeasurement("The long run did not run its tool exactly once in each turn.")
    if not requests["summaries"]:
        raise InvalidMeasurement(f"{turns} turns are too few to need a summary.")
    starts = [at for _, at in lookups]
    ends = range(turns - 1 - 19 * stretch, turns, stretch)
    spans = [(max(0, end - stretch), end) for end in ends]
    return {
        "turns": turns,
        "stretch": stretch,
        "summaries": requests["summaries"],
        "history_bytes": history,
        "ms_per_turn": [1000 * (starts[end] - starts[at]) / (end - at) for at, end in spans],
        "worker_mb": [next(mb for at, mb in samples if at >= starts[end]) for end in ends],
    }


async def large_results(rig: Rig, runs: int) -> dict[str, Any]:
    """Measure a new worker's memory while many runs each fetch one very large result.

    Args:
        rig: The shared servers.
        runs: How many runs are started together.
    """
    async with deploy(rig) as deployment:
        client, sizes = deployment.client, [megabytes(deployment)]
        ids = [(await client.start("bulky", "Go.")).id for _ in range(runs)]
        for run_id in ids:
            while (run := await client.get(run_id, wait=SAMPLE_SECONDS)).status == "running":
                sizes.append(megabytes(deployment))
            steps = await client.steps(run_id)
            if [step.status for step in steps if step.kind == "tool"] != ["succeeded"]:
                raise InvalidMeasurement(f"A run with a large result is {run.status}: {run.stop}")
    total = runs * agents.BULKY_RESULT_BYTES / 1e6
    return {"runs": runs, "mb": total, "before_mb": sizes[0], "peak_mb": max(sizes)}


async def run_to_end(deployment: Deployment, agent: str, turns: int) -> str:
    """Start a run, wait until it has succeeded, and return its id.

    Args:
        deployment: Where to run it.
        agent: The name of an agent in `bench.agents`.
        turns: How many turns the run takes.
    """
    started = await deployment.client.start(agent, f"turns={turns}", budget=agents.ceilings(turns))
    if (run := await deployment.client.wait(started.id)).output != "done":
        raise InvalidMeasurement(f"A run of {turns} turns is {run.status}: {run.stop}")
    return run.id
