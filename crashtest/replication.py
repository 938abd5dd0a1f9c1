"""Makes a streaming replica of the embedded Postgres, and promotes it."""

import shutil
from pathlib import Path

import asyncpg

from crashtest.waiting import until
from latchwork.embedded.home import Home
from latchwork.embedded.postgres import database_url
from latchwork.embedded.processes import running
from latchwork.embedded.unprivileged import hand_over, path_from_inside, postgres_user

_STREAMS = "select exists (select from pg_stat_replication where state = 'streaming')"


async def copy_as_replica(primary: Home, port: int, replica: Home, binaries: Path) -> None:
    """Fill a new home, so that `postgres_server` runs a replica in it.

    Args:
        primary: The home of the running primary.
        port: The port at which the replica is to reach the primary, now and later.
        replica: The new home.
        binaries: Where Postgres is installed.
    """
    shutil.copy(primary.path / "postgres.password", replica.path)
    data = replica.path / "postgres"
    data.mkdir(mode=0o700)
    hand_over(data)
    command: list[str | Path] = [
        binaries / "pg_basebackup",
        f"--dbname={database_url(primary, port)}",
        f"--pgdata={path_from_inside(data)}",
        "--write-recovery-conf",
        "--checkpoint=fast",
        "--no-sync",
    ]
    log = replica.log("postgres")
    async with running("pg_basebackup", command, folder=data, log=log, user=postgres_user()) as it:
        await it.succeed()


async def until_streaming(primary_url: str, *, synchronous: bool) -> None:
    """Wait until a primary streams to its replica, and Latchwork's sweep has since seen how.

    Args:
        primary_url: The primary's URL.
        synchronous: Whether to make each commit wait for the replica.
    """
    db = await asyncpg.connect(primary_url)
    try:
        await until("the replica was streaming", lambda: db.fetchval(_STREAMS))
        if synchronous:
            await db.execute("alter system set synchronous_standby_names = '*'")
            await db.execute("select pg_reload_conf()")
        seen = """select synchronous = $1 and booted_at = pg_postmaster_start_time()
                  from latchwork.upkeep"""
        await until("a sweep had seen the replica", lambda: db.fetchval(seen, synchronous))
    finally:
        db.terminate()


async def until_caught_up(primary_url: str) -> None:
    """Wait until a primary's replica has everything that has been committed so far.

    Args:
        primary_url: The primary's URL.
    """
    db = await asyncpg.connect(primary_url)
    try:
        position = await db.fetchval("select pg_current_wal_flush_lsn()")
        has_it = "select bool_or(flush_lsn >= $1) from pg_stat_replication"
        await until("the replica had caught up", lambda: db.fetchval(has_it, position))
    finally:
        db.terminate()


async def promote(replica_url: str) -> None:
    """Make a replica the primary, and wait until it can write.

    Args:
        replica_url: The replica's URL.
    """
    db = await asyncpg.connect(replica_url)
    try:
        await db.execute("select pg_promote()")
    finally:
        db.terminate()
