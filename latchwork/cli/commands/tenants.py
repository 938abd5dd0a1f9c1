"""`latchwork tenants`, which manages the customers that share one installation."""

from typing import Annotated, Any

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson
from latchwork.views import Tenant

TenantName = Annotated[str, typer.Argument(metavar="NAME", help="The tenant's name.")]
Daily = Annotated[
    str | None,
    typer.Option(metavar="DOLLARS", help="The cap on model spending in a day (UTC), or `none`."),
]
Monthly = Annotated[
    str | None, typer.Option(metavar="DOLLARS", help="The cap for a calendar month, or `none`.")
]

app = typer.Typer(
    help="Keep customers' runs, approvals and keys apart.\n\n"
    "To act inside a tenant, add `--tenant NAME` to any command that uses the API.",
    no_args_is_help=True,
)


@app.command()
def create(name: TenantName, daily_cap: Daily = None, monthly_cap: Monthly = None) -> None:
    """Create a tenant."""
    with_client(lambda client: client.create_tenant(name, **_caps(daily_cap, monthly_cap)))
    terminal.say(
        f"Created {name}. Give it a key with:\n"
        f"  latchwork keys create NAME --tenant {name} --can run"
    )


@app.command("list")
def list_tenants(as_json: AsJson = False) -> None:
    """List the tenants, with their status and caps."""
    found = with_client(lambda client: client.tenants())
    if as_json:
        terminal.print_json(found)
    elif found:
        _print(found)
    else:
        terminal.say("Everything is in the default tenant. `latchwork tenants create` adds one.")


@app.command()
def cap(name: TenantName, daily_cap: Daily = None, monthly_cap: Monthly = None) -> None:
    """Change a tenant's caps, with immediate effect. With one tenant, its name is `default`."""
    if not (caps := _caps(daily_cap, monthly_cap)):
        raise CommandError("Give --daily-cap, --monthly-cap or both.")
    _print([with_client(lambda client: client.set_caps(name, **caps))])


@app.command()
def suspend(name: TenantName) -> None:
    """Shut out a tenant's keys and people, and halt its runs."""
    with_client(lambda client: client.suspend_tenant(name))
    terminal.say(f"Suspended {name}. `latchwork tenants resume {name}` lets it go on.")


@app.command()
def resume(name: TenantName) -> None:
    """End a tenant's suspension, and resume the runs that it halted."""
    with_client(lambda client: client.resume_tenant(name))
    terminal.say(f"Resumed {name}.")


@app.command()
def erase(
    name: TenantName,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Cancel a tenant's runs, permanently erase all its content, and revoke its keys."""
    with_client(lambda client: client.tenant(name))
    if not (yes or terminal.is_interactive()):
        raise CommandError("There is no terminal to confirm at. Give --yes.")
    if not (yes or terminal.confirm(f"Erase everything of {name}? This cannot be undone.")):
        raise CommandError("Nothing was erased.")
    with_client(lambda client: client.erase_tenant(name))
    terminal.say(f"Erased {name}.")


def _caps(daily: str | None, monthly: str | None) -> dict[str, Any]:
    """Return the caps that were given, with None for each that is to be lifted."""
    given = {"daily_cap": daily, "monthly_cap": monthly}
    return {name: None if cap == "none" else cap for name, cap in given.items() if cap is not None}


def _print(tenants: list[Tenant]) -> None:
    rows = (
        (
            each.name,
            terminal.status(each.status),
            "-" if each.daily_cap is None else f"${each.daily_cap:,f}",
            "-" if each.monthly_cap is None else f"${each.monthly_cap:,f}",
            terminal.timestamp(each.created_at),
        )
        for each in tenants
    )
    terminal.print_table(("name", "status", "a day", "a month", "created"), rows)
