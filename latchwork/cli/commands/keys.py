"""`latchwork keys`. These commands use the database, since the API cannot issue the first key."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import with_database
from latchwork.cli.options import AsJson, split_commas
from latchwork.names import DEFAULT_TENANT
from latchwork.settings import Settings

if TYPE_CHECKING:
    from latchwork.store.db.database import Database, Queryable

T = TypeVar("T")
KeyName = Annotated[
    str, typer.Argument(metavar="NAME", help="The person or service that holds the key.")
]
Expires = Annotated[
    datetime | None,
    typer.Option(
        metavar="DATE",
        formats=["%Y-%m-%d", "%Y-%m-%dT%H:%M"],
        help="When the key stops working, in UTC, such as 2030-01-31. By default it never does.",
    ),
]

app = typer.Typer(
    help="Create, rotate, revoke and list API keys.\n\n"
    "These commands use the database at `LATCHWORK_DATABASE_URL`, or a running `latchwork dev`.",
    no_args_is_help=True,
)


@app.command()
def create(
    name: KeyName,
    can: Annotated[
        list[str],
        typer.Option(
            metavar="A,B",
            help="The key's permissions: run, approve, budget, override, erase, latchwork:debug, "
            "latchwork:workflows, latchwork:callback, latchwork:tenants, admin, "
            "or any that your tools name.",
        ),
    ],
    expires: Expires = None,
) -> None:
    """Create a key and print it. Only its hash is stored, so it cannot be shown again."""
    from latchwork.store.auth import keys

    at = expires and expires.replace(tzinfo=UTC)
    print(in_tenant(lambda db: keys.create(db, name, split_commas(can), expires_at=at)))


@app.command()
def rotate(
    name: KeyName,
    overlap: Annotated[
        float,
        typer.Option(metavar="HOURS", min=0, max=2160, help="How long the old key still works."),
    ] = 24,
    expires: Expires = None,
) -> None:
    """Replace a key and print the new one. No run halts."""
    from latchwork.store.auth import keys

    at, both = expires and expires.replace(tzinfo=UTC), timedelta(hours=overlap)
    print(in_tenant(lambda db: keys.rotate(db, name, overlap=both, expires_at=at)))


@app.command()
def revoke(name: KeyName) -> None:
    """Stop a key from working, with immediate effect."""
    from latchwork.store.auth import keys

    in_tenant(lambda db: keys.revoke(db, name))
    terminal.say(f"Revoked {name}.")


@app.command()
def restore(name: KeyName) -> None:
    """Undo `revoke` for someone who signs in without a key, such as with a JWT."""
    from latchwork.store.auth import keys

    in_tenant(lambda db: keys.restore(db, name))
    terminal.say(f"Restored {name}.")


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List who has a key, their permissions, and when they last used it."""
    from latchwork.store.auth import keys

    found = in_tenant(keys.listing)
    if as_json:
        return terminal.print_json(found)
    rows = (
        (
            each.name,
            terminal.status(each.status),
            terminal.timestamp(each.created_at),
            _or_dash(max((it.last_used_at for it in each.keys if it.last_used_at), default=None)),
            _or_dash(each.expires_at),
            ",".join(each.permissions),
        )
        for each in found
    )
    return terminal.print_table(("name", "status", "created", "used", "expires", "can"), rows)


def _or_dash(time: datetime | None) -> str:
    return terminal.timestamp(time) if time else "-"


def in_tenant(work: Callable[["Queryable"], Awaitable[T]]) -> T:
    """Use the database, within the tenant that `--tenant` names or else the default one.

    Args:
        work: Gets the database's pool.
    """
    from latchwork.store.auth import tenants
    from latchwork.store.db import tenancy

    async def scoped(database: "Database") -> T:
        await tenants.require_known(database.pool, tenant := Settings().tenant or DEFAULT_TENANT)
        with tenancy.within(tenant):
            return await work(database.pool)

    return with_database(scoped)
