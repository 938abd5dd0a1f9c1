"""Many runs that wait for approval: what they cost the worker, the inbox and the next decision."""

import asyncio
import statistics
import time
from collections.abc import Mapping
from typing import Any

import httpx2
import psutil

from bench.rig import Deployment, Invalid, Rig, cpu_seconds, deploy
from latchwork import Client

FEW = 100
AT_ONCE = 20
LOADS = 31
DECISIONS = 20
SETTLE_SECONDS, IDLE_SECONDS = 3, 15
PAGES = {"rest": "/v1/approvals?status=pending", "console": "/console/"}


async def waiting(rig: Rig, runs: int) -> dict[str, Any]:
    async with deploy(rig) as ours:
        await _park(ours, FEW)
        inbox_at_few = await _inbox_ms(ours)
        started = time.perf_counter()
        for parked in range(FEW, runs, 1000):
            await _park(ours, more := min(1000, runs - parked))
            print(f"waiting: {parked + more:,} runs, {_megabytes(ours):.0f} MB in the worker")
        figures = {
            "runs": runs,
            "seconds_to_start": time.perf_counter() - started,
            "inbox_ms_at_few": inbox_at_few,
            "inbox_ms": await _inbox_ms(ours),
            "idle_cpu": await _idle_cpu({"worker": ours.worker, "api": ours.api, **rig.servers}),
            "worker_mb": _megabytes(ours),
        }
        if rig.take_lookups():
            raise Invalid("A call started with no approval.")
        figures["approval_ms"] = await _approval_ms(rig, ours)
    await rig.take_requests()
    return figures


async def _park(ours: Deployment, runs: int) -> None:
    left = iter(range(runs))

    async def start_some() -> None:
        for _ in left:
            run = await ours.client.wait((await ours.client.start("gated", "turns=1")).id)
            if run.status != "waiting":
                raise Invalid(f"A run that should wait is {run.status}: {run.stop}")

    await asyncio.gather(*(start_some() for _ in range(AT_ONCE)))


async def _inbox_ms(ours: Deployment) -> dict[str, float]:
    """The first page, as an approver gets it."""
    await asyncio.sleep(SETTLE_SECONDS)
    key, medians = ours.keys["approver"], {}
    headers = {"Authorization": f"Bearer {key}", "Origin": ours.url}
    async with httpx2.AsyncClient(base_url=ours.url, headers=headers, trust_env=False) as http:
        await http.post("/console/sign-in", data={"key": key})
        for name, path in PAGES.items():
            pages = [(await http.get(path)).raise_for_status() for _ in range(LOADS)]
            if "Look up step 1" not in pages[-1].text:
                raise Invalid(f"{path} shows no approval.")
            medians[name] = 1000 * statistics.median(p.elapsed.total_seconds() for p in pages)
    return medians


async def _idle_cpu(parts: Mapping[str, psutil.Process]) -> dict[str, float]:
    """As shares of one core."""
    before = {name: cpu_seconds(part) for name, part in parts.items()}
    await asyncio.sleep(IDLE_SECONDS)
    return {name: (cpu_seconds(part) - before[name]) / IDLE_SECONDS for name, part in parts.items()}


async def _approval_ms(rig: Rig, ours: Deployment) -> list[float]:
    """From sending a decision to the tool's first line. The oldest runs are taken, since they are
    the first to leave the worker's cache."""
    took = []
    async with Client(ours.url, ours.keys["approver"]) as approver:
        for approval in (await approver.approvals())[:DECISIONS]:
            sent = time.time()
            await approver.approve(approval.id)
            async for _ in ours.client.stream(approval.run):
                pass
            [(_, started)] = rig.take_lookups()
            took.append(1000 * (started - sent))
    return took


def _megabytes(ours: Deployment) -> float:
    return float(ours.worker.memory_info().rss / 1e6)
