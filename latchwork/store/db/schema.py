"""The schema's migrations, and the checks that keep two releases of Latchwork off one database.

A release is known by the number of its last migration, which it puts in the `application_name` of
every connection. A migration is refused while an older release is connected, and a new connection
is refused once the schema is newer than its release. Both checks take one advisory lock, so a
process that connects during a migration cannot slip between them.
"""

import asyncio
import re
from importlib.resources import files
from typing import Any, TypeAlias

import asyncpg

from latchwork.store.db.tenancy import VIEWS
from latchwork.store.errors import NewerSchema, StoreError
from latchwork.text import digest

_Connection: TypeAlias = "asyncpg.Connection[Any] | asyncpg.pool.PoolConnectionProxy[Any]"

_SCRIPTS = {path.name: path for path in (files("latchwork.store") / "migrations").iterdir()}
NUMBER = int(max(_SCRIPTS)[:4])
"""The number of this release's last migration."""
APPLICATION_NAME = f"latchwork-schema-{NUMBER}"

# This matches any release's `application_name`. The first release's has a random number after
# `latchwork-`, and no schema number.
_NAME = re.compile(r"latchwork-(?:schema-(?P<schema>\d+)|\d+)")
_LOCK = int(digest(["migrations"])[:15], 16)
_CLOSING_TRIES, _CLOSING_SECONDS = 10, 0.1
_ROOM_TO_SORT = """set local maintenance_work_mem = '256MB'; set local work_mem = '64MB';
                   set local jit = off"""
# A new column or index has no statistics until a tenth of its table has changed. A small table is
# left out, because plans for a table that is known to be small do not survive its growth. Half
# the usual sample is enough, and shortens the migration.
_ANALYZE = """
    do $$ declare name regclass; begin
        set local default_statistics_target = 50;
        for name in select oid from pg_class where relnamespace = 'latchwork'::regnamespace
                    and relkind = 'r' and pg_relation_size(oid) > 1000000 loop
            execute format('analyze %s', name);
        end loop;
    end $$
"""

# This selects the tables that have a `tenant` column and lack the view that tenancy.py describes.
# All do after a migration, and after the tables alone were loaded from a backup. The second column
# says whether the table holds runs or their parts.
_WITHOUT_VIEW = f"""
    select relname, relname = 'runs' or exists (
        select from pg_attribute where attrelid = base.oid and attname = 'run')
    from pg_class as base
    join pg_namespace on pg_namespace.oid = relnamespace and nspname = 'latchwork'
    join pg_attribute on attrelid = base.oid and attname = 'tenant'
    where relkind = 'r' and not exists (
        select from pg_depend join pg_rewrite on pg_rewrite.oid = objid
        join pg_class as view on view.oid = ev_class
        join pg_namespace as views on views.oid = view.relnamespace and views.nspname = '{VIEWS}'
        where (refclassid, refobjid) = ('pg_class'::regclass, base.oid))
"""
# `security_invoker` makes the tables' own privileges apply, so the views can be open to any role.
_VIEW = f"""
    create view {VIEWS}.{{table}} with (security_invoker) as select * from latchwork.{{table}}
    where {{condition}} with check option;
    grant select, insert, update, delete on {VIEWS}.{{table}} to public;
"""
_IS_OWN = "tenant = current_setting('latchwork.tenant')"
# This means the same, but the planner cannot see into it. Given the plain condition, it expects
# one row for a tenant that is small or new, reads all of that tenant's runs in a loop, and keeps
# the plan for other tenants. A query that wants an index on `tenant` must therefore say
# `tenant = current_tenant()` itself.
_IS_OWN_RUN = f"coalesce({_IS_OWN}, false)"


async def migrate(connection: _Connection) -> list[str]:
    """Apply the migrations that are due, and return their names.

    Args:
        connection: It must be in a transaction.

    Raises:
        StoreError: A migration is due, and a process of an older release is connected.
    """
    await connection.execute("select pg_advisory_xact_lock($1)", _LOCK)
    if names := await due(connection):
        await _require_no_older_release(connection)
        await connection.execute("create schema if not exists latchwork")
        await connection.execute("create table if not exists migrations (name text primary key)")
        await connection.execute(f"drop schema if exists {VIEWS} cascade")
        await connection.execute(_ROOM_TO_SORT)
    for name in names:
        await connection.execute(_SCRIPTS[name].read_text("utf-8"), timeout=3600)
        await connection.execute("insert into migrations values ($1)", name)
    if names:
        await connection.execute(_ANALYZE, timeout=3600)
    if await connection.fetch(_WITHOUT_VIEW):
        await _create_views(connection)
    return names


async def _create_views(connection: _Connection) -> None:
    await connection.execute(
        f"""drop schema if exists {VIEWS} cascade; create schema {VIEWS};
            grant usage on schema {VIEWS} to public"""
    )
    views = [
        _VIEW.format(table=table, condition=_IS_OWN_RUN if holds_runs else _IS_OWN)
        for table, holds_runs in await connection.fetch(_WITHOUT_VIEW)
    ]
    await connection.execute("".join(views))


async def is_current(connection: _Connection) -> bool:
    """Return whether `migrate` would have nothing to do.

    Args:
        connection: Any connection to the database.

    Raises:
        NewerSchema: The database has a migration that this release lacks.
    """
    return not (await due(connection) or await connection.fetch(_WITHOUT_VIEW))


async def due(connection: _Connection) -> list[str]:
    """Return the names of the migrations that the database lacks, in order.

    Args:
        connection: Any connection to the database.

    Raises:
        NewerSchema: The database has a migration that this release lacks.
    """
    applied = set()
    # `to_regclass` can answer from a cache that a migration has just made stale.
    exists = "select true from pg_tables where schemaname = 'latchwork' and tablename = $1"
    if await connection.fetchval(exists, "migrations"):
        records = await connection.fetch("select name from latchwork.migrations")
        applied = {name for (name,) in records}
    if unknown := applied - _SCRIPTS.keys():
        raise NewerSchema(
            f"A newer release of Latchwork has migrated this database (to {max(unknown)}, and this "
            f"release stops at {max(_SCRIPTS)}). Run that release, or restore an earlier backup."
        )
    return sorted(_SCRIPTS.keys() - applied)


async def require_known(connection: _Connection) -> None:
    """Refuse a new connection if the schema is newer than this release.

    A migration cannot see a process that is cut off from Postgres, so each process checks again
    whenever it connects.

    Args:
        connection: The new connection.

    Raises:
        NewerSchema: The database has a migration that this release lacks.
    """
    # This waits for a migration that is under way. Any later one will see this connection.
    await connection.execute(f"select pg_advisory_xact_lock_shared({_LOCK})")
    async with connection.transaction():  # Behind a pooler, a query's two messages need one.
        await due(connection)


async def _require_no_older_release(connection: _Connection) -> None:
    # Postgres lists a connection for a moment after its process has exited.
    for _ in range(_CLOSING_TRIES):
        if not (older := await _older_connections(connection)):
            return
        await asyncio.sleep(_CLOSING_SECONDS)
    raise StoreError(
        "The schema cannot be migrated while an older release of Latchwork is connected to this "
        "database. Stop its workers and API processes, run `latchwork migrate`, and then start the "
        f"new ones. Its connections, in pg_stat_activity: {', '.join(older)}."
    )


async def _older_connections(connection: _Connection) -> list[str]:
    # Within a transaction, Postgres would otherwise repeat its first answer.
    await connection.execute("select pg_stat_clear_snapshot()")
    # For another role's connections most columns are null, but these three are always shown.
    records = await connection.fetch(
        """select distinct application_name, usename from pg_stat_activity
           where datname = current_database() order by 1, 2"""
    )
    return [
        f"{name} (role {role})"
        for name, role in records
        if (found := _NAME.fullmatch(name or "")) and int(found["schema"] or 0) < NUMBER
    ]
