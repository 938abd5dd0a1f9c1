"""The `fairness` scenario: how much one tenant's load delays another's runs, and any cancel."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import asyncpg

from bench.rig import Deployment, InvalidMeasurement, Rig, deploy
from bench.waiting import megabytes
from latchwork import Client
from latchwork.client import ApiError
from latchwork.settings import Settings
from latchwork.store import tenant_admin
from latchwork.store.auth import keys
from latchwork.store.auth.principals import Principal
from latchwork.store.db import tenancy
from latchwork.store.db.database import open_database

ORDINARY = "turns=3"
"""The input of an ordinary run: three reads and an answer, from a model that replies at once."""
HUNG_MODEL = "turns=0 takes=1000"
SAMPLES = 5
AT_ONCE = 50
PATIENCE_SECONDS = 240


@dataclass(frozen=True)
class Load:
    """What the busy tenant does.

    Attributes:
        runs: How many runs it starts.
        agent: Their agent, from `bench.agents`.
        input: Their input.
        in_flight: SQL that counts what must have begun before anything is measured.
        expected: The count to wait for.
    """

    runs: int
    agent: str
    input: str
    in_flight: str = "select 0"
    expected: int = 0


async def fairness(rig: Rig, backlog: int, slow: int, slow_seconds: int) -> dict[str, Any]:
    """Time a tenant's ordinary runs on an idle worker, and then behind three loads of another's.

    Args:
        rig: The shared servers.
        backlog: How many ordinary runs are started at once, in the second load.
        slow: How many slow model calls are then made at once, with nobody else there.
        slow_seconds: How long each of those takes.
    """
    reads = "select count(*) from latchwork.calls where status = 'started'"
    asking = "select count(*) from latchwork.runs where status = 'running' and fence is not null"
    loads = {
        "hung_reads": Load(13, "hanging", "Hang.", reads, 13 * 8),
        "backlog": Load(backlog, "plain", ORDINARY),
        "hung_models": Load(110, "plain", HUNG_MODEL, asking, 110),
    }
    async with (
        deploy(rig) as deployment,
        _other_tenant(deployment) as other,
        asyncpg.create_pool(deployment.database, min_size=1, max_size=1) as pool,
    ):
        await _ordinary_seconds(other)  # The first runs fill the caches.
        figures: dict[str, Any] = {"idle_seconds": await _ordinary_seconds(other), "cases": {}}
        for name, load in loads.items():
            figures["cases"][name] = await _behind(deployment, other, pool, load)
            print(f"fairness: {name}: {figures['cases'][name]}")
        figures |= {"backlog": backlog, "slow": slow, "slow_seconds": slow_seconds}
        figures["slow_calls"] = [await _slow_calls(deployment, pool, slow, slow_seconds)]
        # On a small machine, the first calls can end before Temporal has started the last runs.
        if figures["slow_calls"][0]["at_once"] < slow:
            figures["slow_calls"].append(
                await _slow_calls(deployment, pool, slow, 3 * slow_seconds)
            )
    rig.take_lookups()
    await rig.take_requests()
    return figures


@asynccontextmanager
async def _other_tenant(deployment: Deployment) -> AsyncIterator[Client]:
    async with open_database(Settings(database_url=deployment.database)) as database:
        new = tenant_admin.NewTenant(name="other")
        await tenant_admin.create(database, Principal("bench", {"admin"}), new)
        with tenancy.within("other"):
            key = await keys.create(database.pool, "caller", ["run"])
    async with Client(deployment.url, key) as client:
        yield client


async def _behind(
    deployment: Deployment, other: Client, pool: "asyncpg.Pool[Any]", load: Load
) -> dict[str, Any]:
    """Put the worker under a load, and time the other tenant's runs and both tenants' cancels."""
    busy = deployment.client
    ids = await _start(busy, load.agent, load.input, load.runs)
    await _until(pool, load.in_flight, load.expected)
    seconds = await _ordinary_seconds(other)
    # The newest run is furthest back in any queue, and the newest that has begun is in the worker.
    cancels = [await _cancel_seconds(busy, ids.pop())]
    begun = """select id from latchwork.runs where status = 'running' and epoch is not null
               order by number desc limit 1"""
    if run_id := await pool.fetchval(begun):
        cancels.append(await _cancel_seconds(busy, run_id))
    [own] = await _start(other, "plain", HUNG_MODEL, 1)
    cancels.append(await _cancel_seconds(other, own))
    left = await pool.fetch("select id from latchwork.runs where status = 'running'")
    if len(left) < len(ids) / 4:
        raise InvalidMeasurement("The load was nearly over before the measurement was.")
    for (run_id,) in left:
        try:
            await busy.cancel(run_id)
        except ApiError as error:
            if error.status != 409:  # The run has just succeeded.
                raise
    await _until(pool, "select -count(*) from latchwork.runs where status = 'running'", 0)
    return {
        "runs": load.runs,
        "runs_left": len(left),
        "seconds": seconds,
        "cancel_seconds": max(cancels),
    }


async def _slow_calls(
    deployment: Deployment, pool: "asyncpg.Pool[Any]", runs: int, seconds: int
) -> dict[str, Any]:
    """Make many slow model calls, and return the most that were in flight at one moment."""
    started = time.perf_counter()
    ids = await _start(deployment.client, "plain", f"turns=0 takes={seconds}", runs)
    await _until(pool, "select -count(*) from latchwork.runs where status = 'running'", 0)
    calls = await pool.fetch(
        """select extract(epoch from created_at)::float, seconds from latchwork.steps
           where run = any($1) and kind = 'model' and status = 'answer'""",
        ids,
    )
    if len(calls) != runs:
        raise InvalidMeasurement(f"{len(calls)} of {runs} slow model calls were answered.")
    spans = [(ended - lasted, ended) for ended, lasted in calls]
    return {
        "call_seconds": seconds,
        "at_once": max(sum(began <= at < ended for began, ended in spans) for at, _ in spans),
        "seconds": time.perf_counter() - started,
        "worker_mb": megabytes(deployment),
    }


async def _start(client: Client, agent: str, text: str, runs: int) -> list[str]:
    left, ids = iter(range(runs)), []

    async def start_some() -> None:
        for _ in left:
            ids.append((await client.start(agent, text)).id)

    await asyncio.gather(*(start_some() for _ in range(AT_ONCE)))
    return ids


async def _until(pool: "asyncpg.Pool[Any]", count: str, at_least: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := await pool.fetchval(count)) < at_least:
        if time.monotonic() > deadline:
            raise InvalidMeasurement(f"`{count}` stays at {found}, below {at_least}.")
        await asyncio.sleep(0.2)


async def _ordinary_seconds(client: Client) -> list[float]:
    """Make some ordinary runs, one after another, and return how long each took."""
    took = []
    for _ in range(SAMPLES):
        started = time.perf_counter()
        run = await client.wait((await client.start("plain", ORDINARY)).id)
        took.append(time.perf_counter() - started)
        if run.output != "done":
            raise InvalidMeasurement(f"An ordinary run is {run.status}: {run.stop}")
    return took


async def _cancel_seconds(client: Client, run_id: str) -> float:
    """Cancel a run, and return how long it took to end."""
    started = time.perf_counter()
    await client.cancel(run_id)
    if (run := await client.wait(run_id)).status != "cancelled":
        raise InvalidMeasurement(f"A cancelled run is {run.status}.")
    return time.perf_counter() - started
