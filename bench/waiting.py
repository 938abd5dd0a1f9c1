"""The `waiting` scenario: what it costs to have many runs waiting for approval."""

import asyncio
import statistics
import time
from typing import Any

import httpx2

from bench.rig import Deployment, InvalidMeasurement, Rig, cpu_seconds, deploy
from latchwork import Client

FEW = 100
AT_ONCE = 20
LOADS = 31
DECISIONS = 20
SETTLE_SECONDS, IDLE_SECONDS = 3, 15
PAGES = {"rest": "/v1/approvals?status=pending", "console": "/console/"}


async def waiting(rig: Rig, runs: int) -> dict[str, Any]:
    """Leave runs waiting, and measure the worker, the inbox and the time that an approval takes.

    Args:
        rig: The shared servers.
        runs: How many runs to leave waiting.
    """
    async with deploy(rig) as deployment:
        await start_waiting(deployment, "gated", [{}] * FEW)
        inbox_at_few = await _inbox_ms(deployment)
        started = time.perf_counter()
        for so_far in range(FEW, runs, 1000):
            more = min(1000, runs - so_far)
            await start_waiting(deployment, "gated", [{}] * more)
            print(f"waiting: {so_far + more:,} runs, {megabytes(deployment):.0f} MB in the worker")
        figures = {
            "runs": runs,
            "seconds_to_start": time.perf_counter() - started,
            "inbox_ms_at_few": inbox_at_few,
            "inbox_ms": await _inbox_ms(deployment),
            "idle_cpu": await idle_cpu(rig, deployment),
            "worker_mb": megabytes(deployment),
        }
        if rig.take_lookups():
            raise InvalidMeasurement("A call started with no approval.")
        figures["approval_ms"] = await _approval_ms(rig, deployment)
    await rig.take_requests()
    return figures


async def start_waiting(
    deployment: Deployment, agent: str, runs: list[dict[str, Any]]
) -> list[str]:
    """Start runs of one turn, and return their ids once they are all `waiting`.

    Args:
        deployment: Where to run them.
        agent: The name of an agent in `bench.agents`.
        runs: Each run's metadata.
    """
    left, ids = iter(runs), []

    async def start_some() -> None:
        for metadata in left:
            started = await deployment.client.start(agent, "turns=1", metadata=metadata)
            ids.append((run := await deployment.client.wait(started.id)).id)
            if run.status != "waiting":
                raise InvalidMeasurement(f"A run that should wait is {run.status}: {run.stop}")

    await asyncio.gather(*(start_some() for _ in range(AT_ONCE)))
    return ids


async def _inbox_ms(deployment: Deployment) -> dict[str, float]:
    """Return the median time to load an approver's first page, over REST and in the console."""
    await asyncio.sleep(SETTLE_SECONDS)
    key, medians = deployment.keys["approver"], {}
    headers = {"Authorization": f"Bearer {key}", "Origin": deployment.url}
    async with httpx2.AsyncClient(
        base_url=deployment.url, headers=headers, trust_env=False
    ) as http:
        await http.post("/console/sign-in", data={"key": key})
        for name, path in PAGES.items():
            pages = [(await http.get(path)).raise_for_status() for _ in range(LOADS)]
            if "Look up step 1" not in pages[-1].text:
                raise InvalidMeasurement(f"{path} shows no approval.")
            medians[name] = 1000 * statistics.median(p.elapsed.total_seconds() for p in pages)
    return medians


async def idle_cpu(rig: Rig, deployment: Deployment) -> dict[str, float]:
    """Return the share of one core that each process uses while nothing happens.

    Args:
        rig: The servers.
        deployment: The worker and the API.
    """
    parts = {"worker": deployment.worker, "api": deployment.api, **rig.servers}
    before = {name: cpu_seconds(part) for name, part in parts.items()}
    await asyncio.sleep(IDLE_SECONDS)
    return {name: (cpu_seconds(part) - before[name]) / IDLE_SECONDS for name, part in parts.items()}


async def _approval_ms(rig: Rig, deployment: Deployment) -> list[float]:
    """Approve some runs, and return the time from each decision to its tool's first line.

    It takes the oldest runs, which are the slowest case because they leave the worker's cache
    first.
    """
    took = []
    async with Client(deployment.url, deployment.keys["approver"]) as approver:
        for approval in (await approver.approvals())[:DECISIONS]:
            sent = time.time()
            await approver.approve(approval.id)
            async for _ in deployment.client.stream(approval.run):
                pass
            [(_, started)] = rig.take_lookups()
            took.append(1000 * (started - sent))
    return took


def megabytes(deployment: Deployment) -> float:
    """Return the worker's resident memory.

    Args:
        deployment: The worker and the API.
    """
    return float(deployment.worker.memory_info().rss / 1e6)
