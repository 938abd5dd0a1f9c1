"""Keeps every query to one tenant's rows, without the query having to say so.

Each table that holds a tenant's data has a `tenant` column. For each such table, a second schema
has a view of the same name that shows only the current tenant's rows and accepts no others. Every
transaction begins by putting that schema first in its search path. So `select * from runs` reads
one tenant's runs, and a new query cannot forget the condition.

The current tenant is a context variable. The API sets it when it has authenticated a request, and a
worker sets it for each activity. Code that sets nothing works in the default tenant. There are two
deliberate ways out: background jobs run within `everywhere()`, and a single statement can name a
table in full, as in `latchwork.principals`.

Postgres's row-level security would do the same, but superusers and many hosted services' own roles
bypass it, and forcing it on a table's owner makes `pg_dump` fail. Views apply to every role.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from latchwork import names
from latchwork.names import DEFAULT_TENANT

NAME = r"[a-z0-9][a-z0-9_.-]{0,62}"
"""The pattern that a tenant's name must match."""
VIEWS = "latchwork_tenant"
"""The schema that holds the views."""

_current: ContextVar[str | None] = ContextVar("tenant", default=DEFAULT_TENANT)


def current() -> str | None:
    """Return the tenant to which queries are kept, or None if they see all tenants."""
    return _current.get()


@contextmanager
def within(tenant: str | None) -> Iterator[None]:
    """Keep to one tenant the transactions that begin in the block, or in tasks that it starts.

    Args:
        tenant: The tenant's name, or None for all tenants.
    """
    token = _current.set(tenant)
    try:
        yield
    finally:
        _current.reset(token)


def everywhere() -> AbstractContextManager[None]:
    """Let the transactions that begin in the block see all tenants. They can insert for none."""
    return within(None)


def enter(tenant: str | None) -> None:
    """Change the current tenant until the enclosing `within` block ends.

    Args:
        tenant: The tenant's name, or None for all tenants.
    """
    _current.set(tenant)


def qualified(name: str) -> str:
    """Return a name of the current tenant's in a form that is unique across tenants.

    Args:
        name: A name that is unique only within a tenant, such as a principal's.
    """
    return names.qualified(name, current() or DEFAULT_TENANT)


def scope_sql() -> str:
    """Return the statements that keep the rest of a transaction to the current tenant.

    They change nothing beyond the transaction, so they are safe behind a connection pooler. They
    also take no snapshot, so the transaction can still choose its isolation level.
    """
    if (tenant := current()) is None:
        return "set local search_path = latchwork; set local latchwork.tenant = '*'"
    if not re.fullmatch(NAME, tenant):
        raise ValueError(f"{tenant!r} is not a tenant's name.")
    # Postgres skips a schema that is missing, and would then show all tenants' rows. Naming one of
    # the views makes that an error.
    return (
        f"set local search_path = {VIEWS}, latchwork; set local latchwork.tenant = '{tenant}'; "
        f"lock table {VIEWS}.tenants in access share mode"
    )
