"""The `toolset` scenario: the time of a call that a rule approves, against an ordinary turn's.

Both are measured on one deployment and in alternation, so that the machine's drift cancels.
"""

import statistics
import time
import uuid
from collections import Counter
from typing import Any

from bench.comparison import WARM_UP, Job, verify
from bench.growth import run_to_end
from bench.rig import Deployment, InvalidMeasurement, Rig, deploy


async def toolset(rig: Rig, job: Job, rounds: int) -> dict[str, Any]:
    """Time ordinary turns, and as many calls of a toolset.

    Args:
        rig: The shared servers.
        job: The runs of one round. Each is followed by one call for each of its turns.
        rounds: How many times to measure each.

    Returns:
        The medians of the rounds, and the `rounds` themselves.
    """
    taken = []
    async with deploy(rig) as deployment:
        await _round(rig, deployment, WARM_UP)
        for number in range(1, rounds + 1):
            taken.append(figures := await _round(rig, deployment, job))
            call, turn = figures["ms_per_call"], figures["ms_per_turn"]
            print(f"toolset {number}/{rounds}: {call:.1f} ms a call, {turn:.1f} ms a turn")
    medians = {name: statistics.median(each[name] for each in taken) for name in taken[0]}
    return {"turns": job.turns, "runs": job.runs, **medians, "rounds": taken}


async def _round(rig: Rig, deployment: Deployment, job: Job) -> dict[str, float]:
    turns, calls, steps = [], [], range(1, job.turns + 1)
    for _ in range(job.runs):
        started = time.perf_counter()
        await run_to_end(deployment, "plain", job.turns)
        turns.append(1000 * (time.perf_counter() - started) / job.turns)
        verify("latchwork", Job(job.turns, 1), await rig.take_requests(), rig.take_lookups())
        thread = uuid.uuid4().hex
        calls += [await _call_ms(deployment, thread, step) for step in steps]
        if Counter(step for step, _ in rig.take_lookups()) != Counter(steps):
            raise InvalidMeasurement("The toolset did not run its tool exactly once for each call.")
    return {"ms_per_turn": statistics.median(turns), "ms_per_call": statistics.median(calls)}


async def _call_ms(deployment: Deployment, thread: str, step: int) -> float:
    started = time.perf_counter()
    call = await deployment.client.call(
        "ruled", "lookup", {"step": step}, thread=thread, idempotency_key=f"{thread}/{step}"
    )
    took = 1000 * (time.perf_counter() - started)
    if call.status != "succeeded" or call.approval is None:
        raise InvalidMeasurement(f"A call that a rule should approve is {call.status}.")
    return took
