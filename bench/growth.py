"""What grows with a run's length: Temporal's history, the time of a turn, the worker's memory."""

import asyncio
import time
from typing import Any

from bench import agents, storage
from bench.rig import Deployment, Invalid, Rig, deploy

# Few enough that large results fit the window, so that every turn is an ordinary one.
FEW, MORE = 3, 13
SAMPLE_SECONDS = 0.5


async def history_per_turn(rig: Rig) -> dict[str, Any]:
    """The difference between two runs, which leaves out what starting and ending cost."""
    figures = {}
    async with deploy(rig) as ours:
        for agent in ("plain", "large"):
            few, more = [
                await storage.history_bytes(rig.temporal, await finish(ours, agent, turns))
                for turns in (FEW, MORE)
            ]
            figures[agent] = (more - few) / (MORE - FEW)
    rig.take_lookups()
    if (requests := await rig.take_requests()).keys() != {"whole"}:
        raise Invalid(f"Not every turn was an ordinary one: {dict(requests)}.")
    return figures


async def marathon(rig: Rig, turns: int) -> dict[str, Any]:
    """One run under compaction, timed in twenty stretches from one call's start to another's."""
    stretch, samples = turns // 20, []
    async with deploy(rig) as ours:
        run = asyncio.create_task(finish(ours, "folding", turns))
        while not run.done():
            await asyncio.wait([run], timeout=SAMPLE_SECONDS)
            samples.append((time.time(), ours.worker.memory_info().rss / 1e6))
        history = await storage.history_bytes(rig.temporal, run.result())
    requests, lookups = await rig.take_requests(), rig.take_lookups()
    if [step for step, _ in lookups] != list(range(1, turns + 1)):
        raise Invalid("The long run did not run its tool exactly once in each turn.")
    if not requests["summaries"]:
        raise Invalid(f"{turns} turns are too few to need a summary.")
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


async def finish(ours: Deployment, agent: str, turns: int) -> str:
    started = await ours.client.start(agent, f"turns={turns}", budget=agents.ceilings(turns))
    if (run := await ours.client.wait(started.id)).output != "done":
        raise Invalid(f"A run of {turns} turns is {run.status}: {run.stop}")
    return run.id
