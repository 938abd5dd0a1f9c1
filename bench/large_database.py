"""Builds a large database quickly, by copying the rows that a few real runs wrote.

The real runs are the *samples*. Each copy gets an id, an owner, a tenant and a time of its own, all
of which follow from its number, so a database of one size is always the same. The copies
have no workflows, and their audit entries' hashes are those of their samples.
"""

import json
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from typing import Any

import asyncpg

from latchwork import Agent, Budget, Scripted, Toolset, tool, use
from latchwork.agents.scripted import ScriptedMove, Transcript
from latchwork.store.db import tenancy
from latchwork.testing.harness import Harness

DAYS = 30
"""The runs are spread evenly over this many days, up to now."""
BIG_TENANT = "acme"
HEAVY_USER, HEAVY_OWNER = "heavy", "busy"
"""Just over a tenth of all runs are this user's, started by this default tenant's principal."""
FIRST_RELEASE = 13
"""The number of the first release's last migration."""

# How many of a thousand runs are copies of each sample: in the newest thousand, and in any other.
# The newest have enough of each kind to fill a page, so that a small database shows as much as a
# large one. The rest are `plain`, or the `child` that follows a `parent`.
_MIX = {
    "approved": (80, 90),
    "pending": (120, 10),
    "halted": (60, 2),
    "failed": (60, 20),
    "parent": (60, 20),
    "reviewed": (60, 10),
    "call": (60, 20),
}
_SHARED = ("definitions", "agents", "teams")
_COPIED = (
    *("runs", "steps", "calls", "approvals", "charges", "reviews"),
    *("messages", "results", "epochs", "audit"),
)
_SCRIPTS = sorted((files("latchwork.store") / "migrations").iterdir(), key=lambda it: it.name)

# The number `n` decides what a run is, and a hash of it decides whose. A child takes the hash of
# its parent, which is the run before it. The default tenant has 40% of the runs and the big one
# 20%. The principal `rare` has only the oldest few of the default tenant's.
_CLONES = f"""
    create temporary table clones as
    select n, kind, 'run_' || left(md5(n::text), 20) as id, left(md5(n::text), 20) as suffix,
           'run_' || left(md5((n + case kind when 'child' then -1 else 1 end)::text), 20)
           as partner,
           now() - ({{runs}} - n + 1) * interval '{DAYS} days' / {{runs}} as at, tenant,
           concat(nullif(tenant, 'default') || '/', case
               when share < 102 then '{HEAVY_OWNER}'
               when share < 400 and n <= 500 then 'rare' else 'backend' end) as principal,
           case when share < 102 then '{HEAVY_USER}'
                else 'user-' || hash / 1000 % greatest({{runs}} / 20, 1) end as end_user
    from generate_series(1, {{runs}}) as n
    join unnest($1::text[]) with ordinality as k (kind, place)
    on place = (n - 1) % 1000 + case when n > {{runs}} - 1000 then 1 else 1001 end,
    lateral (select hashint4(n - (kind = 'child')::int) & 2147483647 as hash) as hashes,
    lateral (select hash % 1000 as share) as shares,
    lateral (select case when share < 400 or {{tenants}} < 2 then 'default'
                         when share < 600 or {{tenants}} < 3 then '{BIG_TENANT}'
                         else 'tenant-' || hash / 1000 % greatest({{tenants}} - 2, 1) end as tenant
    ) as tenants order by n
"""
# The SQL for the columns that differ between a sample `s` and its copy `c`, in any table that has
# them. An entry for one table comes first.
_APPROVAL_ID = "'apr_' || c.suffix"
_CHANGED = {
    "runs.id": "c.id",
    "runs.number": "c.n",
    "runs.parent": "case when s.parent is not null then c.partner end",
    "runs.thread": "case when c.n % 4 = 0 and s.parent is null then 'thread-' || c.n end",
    "runs.epoch": "case when s.epoch is not null then 'epoch_' || c.suffix end",
    "runs.idempotency_key": "case when s.idempotency_key is not null then c.suffix end",
    "runs.metadata": "json_build_object('order', c.n)",
    "runs.detached": "s.status in ('waiting', 'halted')",
    "steps.detail": f"""case when s.kind = 'approval'
        then (s.detail::jsonb || jsonb_build_object('approval', {_APPROVAL_ID}))::json
        else s.detail end""",
    "calls.child": "case when s.child is not null then c.partner end",
    "calls.resource": "case when s.resource is not null then 'order:' || c.n end",
    "calls.business_key": "case when s.business_key is not null then md5(c.id) end",
    "calls.key": "case when s.key is not null then md5(c.id) end",
    "calls.workers": "'{}'",
    "approvals.id": _APPROVAL_ID,
    "approvals.number": "c.n",
    "approvals.resource": "'order:' || c.n",
    "charges.id": "'charge_' || left(md5(c.id || s.id), 20)",
    "epochs.id": "'epoch_' || c.suffix",
    "epochs.instructed_by": "c.id",
    "audit.chain": "c.id",
    "run": "c.id",
    **{name: f"c.{name}" for name in ("tenant", "principal", "end_user")},
    **dict.fromkeys(("created_at", "status_since", "at"), "c.at"),
    **{
        name: f"case when s.{name} is not null then c.at end"
        for name in ("started_at", "decided_at")
    },
}


@dataclass(frozen=True)
class Samples:
    """The rows that real runs wrote, as JSON."""

    shared: dict[str, str]
    """The rows of each table that is copied once."""
    rows: dict[str, dict[str, str]]
    """For each table that is copied for every run, the rows of each kind of run."""


@tool.read
def lookup(order: int) -> str:
    """Look up an order."""
    return f"Order {order} was delivered on Tuesday, and was signed for at the front desk."


@tool.irreversible(summary="Refund order {order}", resource="order:{order}", key="{order}")
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} was refunded."


def _script(name: str, **arguments: Any) -> Scripted:
    def move(transcript: Transcript) -> ScriptedMove:
        if transcript.turn > 1:
            return "That is taken care of. Is there anything else that I can do for you?"
        return use(name, **(arguments or {"order": int(transcript.goal.split()[-1])}))

    return Scripted(move)


async def take_samples(harness: Harness) -> Samples:
    """Make one real run of each kind, and return their rows.

    Args:
        harness: A harness with an empty database.
    """
    desk = Agent("desk", _script("lookup"), tools=[lookup])
    refunds = Agent("refunds", _script("refund"), tools=[refund], viewers="finance")
    audited = Agent("audited", _script("lookup"), tools=[lookup], review=True)
    ask = _script("desk", input="Where is order 7")
    triage = Agent("triage", ask, tools=[desk], viewers="support")
    quitter = Agent("quitter", _script("give_up", reason="No such order."))
    orders = Toolset("orders", tools=[lookup])
    await harness.serve(desk, refunds, audited, triage, quitter, orders)
    ids = {
        "plain": (await harness.run(desk, "Where is order 1")).id,
        "approved": (await (await harness.run(refunds, "Refund order 2")).approve()).id,
        "pending": (await harness.run(refunds, "Refund order 3")).id,
        "halted": (await harness.run(desk, "Where is order 4", budget=Budget(steps=1))).id,
        "failed": (await harness.run(quitter, "Where is order 5")).id,
        "reviewed": (await harness.run(audited, "Where is order 6")).id,
        "parent": (await harness.run(triage, "Where is order 7")).id,
        "call": (await harness.call(orders, "lookup", {"order": 8})).run,
    }
    pool = (await harness.backend()).pool
    ids["child"] = await pool.fetchval("select id from runs where parent = $1", ids["parent"])

    async def rows(table: str, where: str = "true", *values: str) -> str:
        sql = f"select coalesce(json_agg({table}), '[]')::text from {table} where {where}"
        return str(await pool.fetchval(sql, *values))

    keys = {"runs": "id", "audit": "chain"}
    with tenancy.everywhere():
        return Samples(
            {table: await rows(table) for table in _SHARED},
            {
                table: {
                    kind: await rows(table, f"{keys.get(table, 'run')} = $1", id)
                    for kind, id in ids.items()
                }
                for table in _COPIED
            },
        )


async def build(
    url: str, samples: Samples, runs: int, tenants: int, *, first_release: bool = False
) -> None:
    """Fill an empty database. It must then be migrated, which derives its totals and audiences.

    Args:
        url: The database's URL, for a superuser.
        samples: What to copy.
        runs: How many runs to make. It must be a multiple of 1,000.
        tenants: How many tenants to spread them over, including the default one.
        first_release: Whether to stop at the first release's schema, which has only one tenant.
            Only the tables that later migrations read are then filled.
    """
    derives = next(n for n, it in enumerate(_SCRIPTS) if it.name.endswith("_large_databases.sql"))
    connection = await asyncpg.connect(url, server_settings={"search_path": "latchwork"})
    try:
        await connection.execute(
            """set synchronous_commit = off; set maintenance_work_mem = '512MB'; set jit = off;
               create schema latchwork; create table migrations (name text primary key)"""
        )
        for script in _SCRIPTS[: FIRST_RELEASE if first_release else derives]:
            await connection.execute(script.read_text("utf-8"))
            await connection.execute("insert into migrations values ($1)", script.name)
        await connection.execute("set session_replication_role = replica")  # No triggers fire.
        await connection.execute(
            _CLONES.format(runs=runs, tenants=1 if first_release else tenants), _kinds()
        )
        await _add_owners(connection, samples, None if first_release else tenants)
        for table in _COPIED[:6] if first_release else _COPIED:
            await _copy(connection, table, samples.rows[table])
        for table in ("runs", "approvals"):
            await connection.execute(f"alter table {table} alter number restart {runs + 1}")
        await connection.execute("vacuum analyze")
    finally:
        await connection.close()


def _kinds() -> list[str]:
    """Return the kinds of the newest thousand runs and then of any other, each kind spread out."""
    kinds = ["plain"] * 2000
    for part in (0, 1):
        free = (1000 * part + 2 * (number * 137 % 500) for number in range(500))
        for kind, counts in _MIX.items():
            for place in islice(free, counts[part]):
                kinds[place : place + 2] = kind, "child" if kind == "parent" else "plain"
    return kinds


async def _add_owners(
    connection: asyncpg.Connection, samples: Samples, tenants: int | None
) -> None:
    """Insert what the runs refer to. `tenants` is None for a schema that has none."""
    for table in _SHARED if tenants else _SHARED[:2]:
        await connection.execute(
            f"insert into {table} select * from json_populate_recordset(null::{table}, $1)",
            samples.shared[table],
        )
    column = ", tenant" if tenants else ""
    await connection.execute(
        f"""insert into principals (name, permissions, revoked_at{column})
            select distinct principal, array['run'], now(){column} from clones"""
    )
    if tenants:
        names = [BIG_TENANT, *(f"tenant-{number}" for number in range(tenants - 2))]
        await connection.execute("insert into tenants select unnest($1::text[])", names)
        # A tenant has its principal even in a database that is too small to give it a run.
        await connection.execute(
            """insert into principals (name, permissions, revoked_at, tenant)
               select tenant || '/backend', array['run'], now(), tenant from tenants
               on conflict do nothing"""
        )


async def _copy(connection: asyncpg.Connection, table: str, rows: dict[str, str]) -> None:
    """Give each copy its sample's rows of one table, and then build the table's indexes."""
    await connection.execute(
        f"""create temporary table sample as select kinds.key as sample_kind, it.*
            from json_each($1) as kinds, json_populate_recordset(null::{table}, value) as it""",
        json.dumps({kind: json.loads(found) for kind, found in rows.items()}),
    )
    columns = await connection.fetch(
        """select attname from pg_attribute where attrelid = $1::text::regclass
           and attnum > 0 and not attisdropped order by attnum""",
        table,
    )
    values = (
        _CHANGED.get(f"{table}.{name}") or _CHANGED.get(name) or f's."{name}"'
        for (name,) in columns
    )
    # Building an index afterwards is several times quicker than adding to it for each row.
    await connection.execute(
        f"""analyze sample, clones;
            update pg_index set indisready = false, indisvalid = false
            where indrelid = '{table}'::regclass"""
    )
    await connection.execute(
        f"""insert into {table} overriding system value select {", ".join(values)}
            from clones as c join sample as s on s.sample_kind = c.kind;
            reindex table {table}; drop table sample"""
    )
