"""The `sleeping` scenario: what runs cost while they sleep, and how late they wake.

Three groups of equal size are measured, each on servers of its own, so that none pays for another:
runs that wait for approval, runs that sleep, and the floor, which is bare Temporal timers.

A sleeper's time is fixed when it starts, and all must be asleep before the first is due. So the
times are set after an estimate of how long the starts will take, with a margin.
"""

import asyncio
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from bench import storage, waiting
from bench.rig import Deployment, InvalidMeasurement, Rig, deploy, open_rig
from bench.targets import LATE_SECONDS, WAKES_PER_SECOND

MARGIN, SPARE_SECONDS = 1.3, 5
"""The factor by which starting may be slower than estimated, and the seconds allowed on top."""
STALL_SECONDS = 120
"""How long after the last time and the last wake-up a run counts as never woken."""
HISTORIES = 20
"""How many workflows' histories are measured. They are all alike."""
TRIALS, STEP = 4, 1.25
"""The most trials in the search for the highest rate, and the factor between two rates."""


async def sleeping(rig: Rig, runs: int, trial_seconds: int) -> dict[str, Any]:
    """Compare sleeping runs with runs that wait for approval, and time their waking.

    Args:
        rig: Gives the folder in which each group's servers keep their files.
        runs: How many runs each group has. They come due at `WAKES_PER_SECOND`.
        trial_seconds: How long a rate must be kept up in the search for the highest one.
    """
    async with open_rig(rig.folder / "approval") as own, deploy(own) as deployment:
        began = time.time()
        ids = await waiting.start_waiting(deployment, "gated", [{}] * runs)
        pace = (time.time() - began) / runs
        approval = await _cost(own, deployment, ids)
        print(f"sleeping: {runs:,} runs wait for approval, after {pace * runs:.0f} s")
    async with open_rig(rig.folder / "sleeping") as own, deploy(own) as deployment:
        idle_seconds = waiting.SETTLE_SECONDS + waiting.IDLE_SECONDS
        times = _spread(runs, WAKES_PER_SECOND, pace, idle_seconds)
        ids = await waiting.start_waiting(deployment, "sleeper", [{"due": at} for at in times])
        asleep = await _cost(own, deployment, ids)
        late = await _wake(own, deployment, ids, times)

        async def trial(rate: float) -> dict[str, float]:
            times = _spread(max(2, round(rate * trial_seconds)), rate, pace)
            ids = await waiting.start_waiting(deployment, "sleeper", [{"due": at} for at in times])
            return await _wake(own, deployment, ids, times)

        trials = await search(trial, late)
    async with open_rig(rig.folder / "floor") as own:
        floor = await _bare_timers(own, runs)
    return {
        "runs": runs,
        "trial_seconds": trial_seconds,
        "approval": approval,
        "asleep": asleep,
        "late": late,
        "trials": trials,
        "floor": floor,
    }


async def search(
    trial: Callable[[float], Awaitable[dict[str, float]]], first: dict[str, float]
) -> list[dict[str, float]]:
    """Look for the highest rate at which no run wakes too late, and return each trial's figures.

    It begins below the rate at which the first group really woke, and steps up or down until one
    rate has held and another has not.

    Args:
        trial: Measures runs that come due at a rate.
        first: The figures at the target's rate. If they meet it, there is nothing to look for.
    """
    trials: list[dict[str, float]] = []
    rate = first["woken_per_s"] / STEP
    while first["worst"] > LATE_SECONDS and len(trials) < TRIALS:
        trials.append(await trial(rate))
        held = [each["worst"] <= LATE_SECONDS for each in trials]
        if any(held) and not all(held):
            break
        rate = rate * STEP if held[-1] else rate / STEP
    return trials


def lateness(times: list[float], woken: list[tuple[float, float]], rate: float) -> dict[str, float]:
    """Return the median, the 99th percentile and the worst of the seconds by which runs woke late.

    Args:
        times: When the runs were due, in order.
        woken: For each wake-up, when it was due and when it happened.
        rate: How many runs came due in a second.

    Raises:
        InvalidMeasurement: A run woke early, twice or never.
    """
    if sorted(due for due, _ in woken) != times:
        raise InvalidMeasurement(f"Not each of {len(times):,} runs woke exactly once.")
    late = [at - due for due, at in woken]
    if min(late) < 0:
        raise InvalidMeasurement(f"A run woke {-min(late):.3f} s before its time.")
    return {
        "runs": len(times),
        "due_per_s": rate,
        "woken_per_s": len(times) / (max(at for _, at in woken) - times[0]),
        "median": statistics.median(late),
        "p99": statistics.quantiles(late, n=100, method="inclusive")[-1],
        "worst": max(late),
    }


def _spread(runs: int, rate: float, pace: float, idle_seconds: float = 0) -> list[float]:
    """Return evenly spaced times, which begin once there has been time to start that many runs."""
    first = time.time() + MARGIN * pace * runs + SPARE_SECONDS + idle_seconds
    return [round(first + number / rate, 4) for number in range(runs)]


async def _cost(rig: Rig, deployment: Deployment, ids: list[str]) -> dict[str, Any]:
    """Return the memory, the idle CPU time and the storage that some waiting runs take."""
    await asyncio.sleep(waiting.SETTLE_SECONDS)
    idle = await waiting.idle_cpu(rig, deployment)
    rows, _ = await storage.table_bytes(deployment.database)
    found = [await rig.temporal.get_workflow_handle(id).describe() for id in ids[:HISTORIES]]
    history = statistics.mean(each.raw_info.history_size_bytes for each in found)
    return {
        "worker_mb": waiting.megabytes(deployment),
        "idle_cpu": idle,
        "bytes": history + sum(rows.values()) / len(ids),
        "history_bytes": history,
    }


async def _wake(
    rig: Rig, deployment: Deployment, ids: list[str], times: list[float]
) -> dict[str, float]:
    """Wait until every sleeper has woken and has ended, and return how late they woke."""
    figures = await _watch("Latchwork", times, rig.lookups)
    rig.take_lookups()
    for id in ids[-waiting.FEW :]:  # The last runs must not hold up the next trial.
        await deployment.client.wait(id)
    return figures


async def _watch(
    name: str, times: list[float], woken: Callable[[], list[tuple[float, float]]]
) -> dict[str, float]:
    if (spare := times[0] - time.time()) < 0:
        raise InvalidMeasurement(
            f"{name} was ready {-spare:.0f} s after its first run was due. Is the machine busy?"
        )
    await asyncio.sleep(times[-1] - time.time())
    while len(so_far := woken()) < len(times):
        if time.time() - max([times[-1], *(at for _, at in so_far)]) > STALL_SECONDS:
            break
        await asyncio.sleep(1)
    late = lateness(times, so_far, (len(times) - 1) / (times[-1] - times[0]))
    print(
        f"sleeping: {name}, {len(times):,} due at {late['due_per_s']:.1f} a second, were at worst "
        f"{late['worst']:.2f} s late (ready {spare:.0f} s before the first)"
    )
    return late


@workflow.defn(sandboxed=False)
class BareTimer:
    """The least that a sleeping run can be on Temporal: one timer, and one local activity."""

    @workflow.run
    async def run(self, due: float) -> None:
        """Sleep until a time, and then report that.

        Args:
            due: The time, in seconds since the epoch.
        """
        await workflow.sleep(max(0.001, due - workflow.time()))
        await workflow.execute_local_activity(
            "woke", due, start_to_close_timeout=timedelta(seconds=STALL_SECONDS)
        )


async def _bare_timers(rig: Rig, runs: int) -> dict[str, float]:
    """Return how late bare workflows wake, on a worker in this process."""
    queue, woken = uuid.uuid4().hex, dict[float, float]()
    slots = asyncio.Semaphore(waiting.AT_ONCE)

    @activity.defn
    async def woke(due: float) -> None:
        woken.setdefault(due, time.time())

    async def start(due: float) -> None:
        async with slots:
            id = uuid.uuid4().hex
            handle = await rig.temporal.start_workflow(BareTimer.run, due, id=id, task_queue=queue)
            async for event in handle.fetch_history_events(wait_new_event=True):
                if event.HasField("timer_started_event_attributes"):
                    return

    # It has as many pollers as Latchwork's worker.
    pollers = PollerBehaviorSimpleMaximum(20)
    async with Worker(
        rig.temporal,
        task_queue=queue,
        workflows=[BareTimer],
        activities=[woke],
        workflow_task_poller_behavior=pollers,
    ):
        began, sample = time.time(), min(runs, 2 * waiting.FEW)
        await asyncio.gather(*(start(began + 86_400) for _ in range(sample)))
        times = _spread(runs, WAKES_PER_SECOND, (time.time() - began) / sample)
        await asyncio.gather(*map(start, times))
        return await _watch("the floor", times, lambda: list(woken.items()))
