"""Runs lists, searches and reports, which can be slow, without starving other work.

They get only part of the pool (see `Pool.slow_turn`). They are also planned afresh each time, since
the best plan depends on who asks and on the size of their tenant. Postgres would otherwise keep one
plan for a statement after its fifth use, and use that for everyone.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from latchwork.store.db import tenancy
from latchwork.store.db.database import Connection, Pool, Queryable, atomically


class _Reader(Protocol):
    @property
    def id(self) -> str: ...


P = ParamSpec("P")
R = TypeVar("R", bound=_Reader)
T = TypeVar("T")

_ONE_SNAPSHOT = "set transaction isolation level repeatable read, read only"
# This has the planner count rows, and hardly pages. Otherwise it reads all runs from the newest to
# find those of a common agent or principal, which takes long if that one has since gone quiet.
_FEWEST_ROWS = "set local seq_page_cost = 0.01; set local random_page_cost = 0.01"
PLAN_AFRESH = "set local plan_cache_mode = force_custom_plan; set local jit = off"
"""SQL that has the rest of a transaction's statements planned for their own parameters."""


def in_tenant(column: str = "tenant") -> str:
    """Return SQL that lets an index find the current tenant's rows.

    It changes no result. The views of runs and their parts keep to the tenant too, but in a way
    that no index can serve.

    Args:
        column: The column that holds the tenant.
    """
    return f"{column} = current_tenant()" if tenancy.current() else "true"


@asynccontextmanager
async def browsing(db: Queryable, reader: str) -> AsyncIterator[Connection]:
    """Wait for the reader's turn, and yield a connection whose queries all read one snapshot.

    Args:
        db: The database. A connection is yielded as it is, so that these blocks can be nested.
        reader: The id of the principal who asks.

    Raises:
        Unavailable: The turn did not come in time.
    """
    if not isinstance(db, Pool):
        yield db
        return
    async with db.slow_turn(reader), atomically(db) as connection:
        await connection.execute(f"{_ONE_SNAPSHOT}; {PLAN_AFRESH}; {_FEWEST_ROWS}")
        yield connection


def browses(
    query: Callable[Concatenate[Queryable, R, P], Awaitable[T]],
) -> Callable[Concatenate[Queryable, R, P], Awaitable[T]]:
    """Make a function run within `browsing`.

    Args:
        query: An async function whose first two arguments are the database and the principal.
    """

    @wraps(query)
    async def run(db: Queryable, reader: R, /, *arguments: P.args, **options: P.kwargs) -> T:
        async with browsing(db, reader.id) as connection:
            return await query(connection, reader, *arguments, **options)

    return run
