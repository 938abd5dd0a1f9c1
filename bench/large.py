"""The `large` scenario: lists, pages, migrations and erasure in a database of very many runs.

Two databases have the same tenants and principals, and differ in how many runs they hold. Each has
an API of its own. Every request is sent to one and then to the other, so that
both are timed under the same conditions.
"""

import asyncio
import statistics
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg
import httpx2

from bench import large_database
from bench.large_database import BIG_TENANT, DAYS, HEAVY_OWNER, HEAVY_USER, Samples
from bench.rig import ROOT, InvalidMeasurement, Rig
from latchwork.embedded.ports import LOOPBACK, accepts_connections, choose_ports
from latchwork.embedded.processes import running
from latchwork.names import DEFAULT_TENANT
from latchwork.settings import Settings
from latchwork.store.auth import keys
from latchwork.store.db import tenancy
from latchwork.store.db.database import open_database
from latchwork.testing.harness import Harness

FEW = 1000
WARM_UPS, LOADS = 2, 5
SLOW_SECONDS = 0.5
"""A request that takes longer than this is timed only once."""
READERS, WRITES = 20, 20
"""How many clients search at once, and how many starts and decisions are timed meanwhile."""

READERS_OF: dict[str, tuple[str, str, list[str]]] = {
    "admin": (DEFAULT_TENANT, "root", ["admin"]),
    "tenant's admin": (BIG_TENANT, "boss", ["admin"]),
    "small tenant's admin": ("tenant-0", "boss", ["admin"]),
    "busy key": (DEFAULT_TENANT, HEAVY_OWNER, ["run"]),
    "quiet key": (DEFAULT_TENANT, "rare", ["run"]),
    "approver": (DEFAULT_TENANT, "approver", ["approve"]),
    "team viewer": (DEFAULT_TENANT, "viewer", ["support"]),
}
"""The tenant, the name and the permissions of each kind of principal that is measured."""

# `{run}`, `{approval}` and the like stand for something that the reader may see.
PAGES = (
    *("/v1/runs", "/v1/runs?status=halted", "/v1/runs?agent=audited", "/v1/runs?agent=none"),
    *("/v1/runs?user={user}", "/v1/runs?thread=thread-4", "/v1/runs?principal=rare"),
    *("/v1/runs?since={recently}", "/v1/runs?until={long_ago}", "/v1/runs?resource=order:1"),
    *("/v1/runs?review=flagged", "/v1/runs?text=delivered", "/v1/runs?text=nowhere"),
    *("/v1/runs?user_contains=nobody", "/v1/runs?metadata=order%3D0"),
    *("/v1/runs/{run}", "/v1/runs/{run}/steps", "/v1/audit?chain={run}"),
    *("/v1/approvals", "/v1/approvals?status=pending", "/v1/approvals?status=expired"),
    *("/v1/calls", "/v1/incidents", "/v1/resources/{resource}/timeline"),
    *("/v1/threads/{thread}/messages?user={thread_user}", "/v1/usage?by=agent", "/v1/usage?by=day"),
    *("/v1/usage?by=tenant", "/v1/usage?by=principal", "/v1/usage?by=user&since={today}"),
    *("/v1/agents", "/v1/toolsets", "/v1/schedules", "/v1/deliveries", "/v1/webhooks"),
    *("/v1/endpoints", "/v1/tenants", "/v1/keys"),
    *("/console/", "/console/?q=nowhere", "/console/waiting", "/console/runs"),
    *("/console/runs?text=nowhere", "/console/runs/{run}", "/console/threads/{threaded}"),
    *("/console/approvals/{approval}", "/console/calls", "/console/timeline?resource={resource}"),
    *("/console/trends", "/console/agents", "/console/agents/desk", "/console/toolsets/orders"),
    *("/console/schedules", "/console/keys", "/console/caps", "/console/tenants"),
    *(f"/console/tenants/{BIG_TENANT}", "/console/erase", "POST /v1/erasures for {user}"),
)


@dataclass(frozen=True)
class Site:
    """A database with an API, and a signed-in client for each kind of principal."""

    database: str
    clients: dict[str, httpx2.AsyncClient]


async def large(rig: Rig, runs: int, tenants: int) -> dict[str, Any]:
    """Build the databases, and take all of the scenario's figures.

    Args:
        rig: The shared servers.
        runs: How many runs the large database has. It must be a multiple of 1,000.
        tenants: How many tenants both have, which must be at least 3.
    """
    if runs % FEW:
        raise InvalidMeasurement(f"The large database's runs must be a multiple of {FEW:,}.")
    async with Harness.open(rig.stack.database_url, rig.stack.temporal_address) as harness:
        samples = await large_database.take_samples(harness)
    figures: dict[str, Any] = {"runs": runs, "tenants": tenants}
    figures["migration_seconds"] = await migration_seconds(rig, samples, runs)
    print(f"large: {runs:,} runs were migrated in {figures['migration_seconds']:.0f} s")
    few, many = [await filled(rig, samples, size, tenants) for size in (FEW, runs)]
    async with serving(rig, many) as big:
        figures["rows"] = await _row_counts(many)
        async with serving(rig, few) as small:
            figures["pages"] = await page_times(small, big)
        figures["load"] = await under_load(big)
        figures["erasure"] = await erasure(big)
    await _drop(rig, many)
    return figures


async def migration_seconds(rig: Rig, samples: Samples, runs: int) -> float:
    """Return how long it takes to migrate a database from the first release's schema.

    Args:
        rig: The shared servers.
        samples: The rows to copy.
        runs: How many runs the database has.
    """
    url = await rig.new_database()
    await large_database.build(url, samples, runs, 1, first_release=True)
    await _execute(url, "checkpoint")  # The migration must not pay for writing the copies.
    began = time.perf_counter()
    async with open_database(Settings(database_url=url, migrate=True)):
        seconds = time.perf_counter() - began
    await _drop(rig, url)
    return seconds


async def filled(rig: Rig, samples: Samples, runs: int, tenants: int) -> str:
    """Return the URL of a new database of this release.

    Args:
        rig: The shared servers.
        samples: The rows to copy.
        runs: How many runs it has.
        tenants: How many tenants it has.
    """
    url = await rig.new_database()
    await large_database.build(url, samples, runs, tenants)
    async with open_database(Settings(database_url=url, migrate=True)):
        await _execute(url, "vacuum latchwork.audiences, latchwork.spending_totals", "checkpoint")
    return url


@asynccontextmanager
async def serving(rig: Rig, database: str) -> AsyncIterator[Site]:
    """Run `latchwork serve` on a database, and sign each kind of principal in.

    Args:
        rig: The shared servers.
        database: The database's URL.
    """
    issued = {}
    async with open_database(Settings(database_url=database)) as opened:
        for kind, (tenant, name, permissions) in READERS_OF.items():
            with tenancy.within(tenant):
                if await keys.listing(opened.pool, name):
                    await keys.revoke(opened.pool, name)
                issued[kind] = await keys.create(opened.pool, name, permissions)
    [port] = choose_ports({"the API": None})
    url = f"http://{LOOPBACK}:{port}"
    async with AsyncExitStack() as exits:
        api = await exits.enter_async_context(
            running(
                "latchwork serve",
                [sys.executable, "-m", "latchwork", "serve", f"--port={port}"],
                folder=ROOT,
                log=rig.folder / f"serve-{uuid.uuid4().hex[:8]}.log",
                environment=rig.environment(database)
                | {
                    "LATCHWORK_DATABASE_URL": database,
                    "LATCHWORK_TEMPORAL_ADDRESS": rig.stack.temporal_address,
                    "LATCHWORK_REQUESTS_PER_SECOND": "0",
                },
            )
        )
        await api.until(lambda: accepts_connections(port))
        clients = {}
        for kind, key in issued.items():
            headers = {"Authorization": f"Bearer {key}", "Origin": url}
            client = httpx2.AsyncClient(
                base_url=url, headers=headers, timeout=None, trust_env=False
            )
            clients[kind] = await exits.enter_async_context(client)
            await client.post("/console/sign-in", data={"key": key})
        yield Site(database, clients)


async def page_times(small: Site, big: Site) -> list[dict[str, Any]]:
    """Time every page for every kind of principal that may read it, in both databases.

    Args:
        small: The database with few runs.
        big: The one with many.

    Raises:
        InvalidMeasurement: A request failed, or no principal could read a page.
    """
    found = []
    for kind in READERS_OF:
        clients = [site.clients[kind] for site in (small, big)]
        names = [await _names(client) for client in clients]
        for page in PAGES:
            try:
                paths = [page.format(**each) for each in names]
            except KeyError:  # This principal sees nothing of the kind.
                continue
            if times := await _compare(clients, paths, names):
                found.append({"page": page, "reader": kind, "few_ms": times[0], "ms": times[1]})
    if unread := set(PAGES) - {each["page"] for each in found}:
        raise InvalidMeasurement(f"No principal could read {', '.join(sorted(unread))}.")
    return found


async def _names(client: httpx2.AsyncClient) -> dict[str, str]:
    """Return what the placeholders in `PAGES` stand for, as far as a principal sees such things."""
    now = datetime.now(UTC)
    names = {
        "today": f"{now:%F}",
        "recently": f"{now - timedelta(minutes=1):%FT%T}",
        "long_ago": f"{now - timedelta(days=DAYS * 2 / 3):%FT%T}",
    }
    for run in (await client.get("/v1/runs?limit=200")).raise_for_status().json()["items"]:
        names["run"] = run["id"]
        if run["user"] != HEAVY_USER:
            names |= {name: run[name] for name in ("user", "principal", "tenant")}
        if run["thread"] and run["agent"] != "orders":
            names |= {"threaded": run["id"], "thread": run["thread"], "thread_user": run["user"]}
    for approval in (await client.get("/v1/approvals?limit=1")).raise_for_status().json()["items"]:
        run = (await client.get(f"/v1/runs/{approval['run']}")).raise_for_status().json()
        names |= {"approval": approval["id"], "resource": f"order:{run['metadata']['order']}"}
    return names


async def _compare(
    clients: list[httpx2.AsyncClient], paths: list[str], names: list[dict[str, str]]
) -> list[float] | None:
    """Return a page's median milliseconds in each database, or None if the reader gets none."""
    took: list[list[float]] = [[] for _ in clients]
    for _ in range(WARM_UPS + LOADS):
        for client, path, known, times in zip(clients, paths, names, took, strict=True):
            began = time.perf_counter()
            if path.startswith("POST "):
                subject = {name: known[name] for name in ("user", "principal")}
                response = await client.post(
                    path.split()[1],
                    json=subject | {"preview": True},
                    headers={"Latchwork-Tenant": known["tenant"]},
                )
            else:
                response = await client.get(path)
            times.append(1000 * (time.perf_counter() - began))
            if response.status_code in (403, 404):
                return None
            # A report by user is refused once it has too many groups, and that is timed too.
            if response.status_code != 200 and "Group by less" not in response.text:
                raise InvalidMeasurement(f"{path} got {response.status_code}: {response.text:.300}")
        if len(took[-1]) > 1 and min(took[-1]) > 1000 * SLOW_SECONDS:
            return [times[-1] for times in took]
    return [statistics.median(times[WARM_UPS:]) for times in took]


async def under_load(site: Site) -> dict[str, Any]:
    """Time starts, decisions and probes, alone and while many clients search all the runs.

    Args:
        site: The large database.
    """
    approver = site.clients["approver"]
    listed = await approver.get(f"/v1/approvals?status=pending&limit={2 * WRITES}")
    pending = [approval["id"] for approval in listed.json()["items"]]
    failed = []

    async def writes(approvals: list[str]) -> dict[str, float]:
        took: dict[str, list[float]] = {"start": [], "decision": [], "probe": []}
        for id in approvals:
            new = {"agent": "desk", "input": "Where is order 1"}
            for name, request in (
                ("start", site.clients["quiet key"].post("/v1/runs", json=new)),
                ("decision", approver.post(f"/v1/approvals/{id}/approve", json={})),
                ("probe", approver.get("/readyz")),
            ):
                began = time.perf_counter()
                if not (await request).is_success:
                    failed.append(name)
                took[name].append(1000 * (time.perf_counter() - began))
        return {name: statistics.median(times) for name, times in took.items()} | {
            "worst": max(max(times) for times in took.values())
        }

    async def search(client: httpx2.AsyncClient) -> None:
        while True:  # With a cursor, a search goes on for seconds.
            await client.get(f"/v1/runs?text=nowhere&cursor={2**31 - 1}")

    idle = await writes(pending[::2])
    kinds = ("admin", "tenant's admin", "busy key", "team viewer")
    readers = [asyncio.create_task(search(site.clients[kinds[n % 4]])) for n in range(READERS)]
    try:
        await asyncio.sleep(1)
        loaded = await writes(pending[1::2])
        if any(reader.done() for reader in readers):
            raise InvalidMeasurement("A client stopped searching.")
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.wait(readers)
    # The searches that were under way go on. These wait behind them.
    await asyncio.gather(*(site.clients[kind].get("/v1/runs") for kind in kinds))
    return {"readers": READERS, "idle_ms": idle, "loaded_ms": loaded, "failed": len(failed)}


async def erasure(site: Site) -> dict[str, float]:
    """Erase the user who has a tenth of all runs, and check that their name is gone.

    Args:
        site: The large database.

    Raises:
        InvalidMeasurement: The erasure failed, or left the name somewhere.
    """
    # No worker could end this user's open runs, so they are ended here.
    await _execute(
        site.database,
        f"""update latchwork.runs set status = 'cancelled'
            where end_user = '{HEAVY_USER}' and status in ('running', 'waiting', 'halted')""",
    )
    began = time.perf_counter()
    response = await site.clients["admin"].post("/v1/erasures", json={"user": HEAVY_USER})
    seconds = time.perf_counter() - began
    if not response.is_success:
        raise InvalidMeasurement(f"The erasure got {response.status_code}: {response.text:.300}")
    for table in ("runs", "charges", "spending_totals", "spending_changes"):
        sql = f"select count(*) from latchwork.{table} where end_user = '{HEAVY_USER}'"
        if await _execute(site.database, sql):
            raise InvalidMeasurement(f"The erasure left the user's name in {table}.")
    return {"runs": len(response.json()["runs"]), "seconds": seconds}


async def _row_counts(database: str) -> dict[str, int]:
    return {
        table: await _execute(database, f"select count(*) from latchwork.{table}")
        for table in ("steps", "approvals", "charges")
    }


async def _execute(database: str, *statements: str) -> Any:
    """Run some statements, and return the last one's value."""
    connection = await asyncpg.connect(database)
    try:
        return [await connection.fetchval(statement) for statement in statements][-1]
    finally:
        await connection.close()


async def _drop(rig: Rig, database: str) -> None:
    name = database.rpartition("/")[2]
    await _execute(rig.stack.database_url, f"drop database {name} with (force)")
