"""The one clock by which runs, approvals, schedules, rates and retention go.

The clock is the database's, so that all processes agree. SQL reads it as `clock()`, which is the
time at which the transaction began, or as `exact_clock()`, which is this instant but cannot use an
index. Python reads it here, or as `tx.now`.

Leases that tell whether a process is still alive use Postgres's own `now()` instead. Moving this
clock must not make every worker look dead.
"""

from datetime import datetime, timedelta

from latchwork.store.db.database import Queryable


async def now(db: Queryable) -> datetime:
    """Return the present time.

    Args:
        db: The database.
    """
    time: datetime = await db.fetchval("select exact_clock()")
    return time


async def run_ahead(db: Queryable, by: timedelta) -> None:
    """Make the clock run ahead of real time, for a test or a simulation.

    Temporal's timers are not moved, so wake a waiting run to have it notice the new time.

    Args:
        db: The database.
        by: How far ahead. Zero puts the clock right again.
    """
    await db.execute(
        f"""create or replace function latchwork.clock_offset() returns interval
            language sql stable as $$ select interval '{by.total_seconds():f} seconds' $$"""
    )


async def take_over(db: Queryable) -> None:
    """Cut the clock loose from real time for good, so that a simulation can repeat every reading.

    From then on, each transaction must begin with `begin_at`. In between, the clock moves by a
    microsecond whenever `exact_clock()` is read, so that no two readings are equal.

    Args:
        db: A database that is used for nothing else.
    """
    since_1970 = "select timestamptz 'epoch' + {} * interval '1 microsecond'"
    exact = since_1970.format("nextval('latchwork.microseconds')")
    began = since_1970.format("current_setting('latchwork.began')::bigint")
    await db.execute(
        f"""create sequence latchwork.microseconds;
            create or replace function latchwork.exact_clock() returns timestamptz
                language sql volatile as $$ {exact} $$;
            create or replace function latchwork.clock() returns timestamptz
                language sql stable as $$ {began} $$"""
    )


def begin_at(time: datetime, begin: str) -> str:
    """Return SQL that sets a clock which has been taken over, and begins a transaction.

    Args:
        time: The present time.
        begin: The SQL that would otherwise begin it.
    """
    microseconds = round(time.timestamp() * 1e6)
    # The query has a transaction of its own, so that the next can still choose its isolation level.
    setting = f"begin; select setval('latchwork.microseconds', {microseconds}); commit"
    return f"{setting}; {begin}; set local latchwork.began = '{microseconds}'"
