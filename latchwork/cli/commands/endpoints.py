"""`latchwork endpoints`, which manages a tenant's own webhooks."""

from datetime import timedelta
from typing import Annotated, Any

import typer

from latchwork.cli import terminal
from latchwork.cli.commands.webhooks import PROGRESS_COLUMNS
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson
from latchwork.views import IssuedEndpoint

EndpointId = Annotated[str, typer.Argument(metavar="ID", help="From `latchwork endpoints list`.")]
EventsOption = Annotated[
    list[str] | None, typer.Option("--event", help="An event to send. Repeat it for several.")
]
AgentsOption = Annotated[
    list[str] | None, typer.Option("--agent", help="Only this agent's events. It can be repeated.")
]
DescriptionOption = Annotated[str | None, typer.Option(help="What it is for.")]
PrivateOption = Annotated[
    bool | None,
    typer.Option(
        "--allow-private/--no-allow-private",
        help="Let this URL lead to a private address. It needs `admin` in the default tenant.",
    ),
]

app = typer.Typer(
    help="Manage a tenant's own webhooks. This needs `admin` in that tenant.\n\n"
    "`latchwork webhooks deliveries` lists what they were sent.",
    no_args_is_help=True,
)


@app.command()
def create(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where events are posted.")],
    events: EventsOption = None,
    agents: AgentsOption = None,
    description: DescriptionOption = None,
    allow_private: PrivateOption = None,
    as_json: AsJson = False,
) -> None:
    """Create an endpoint, and print its signing secret. By default it gets every event."""
    given = _given(
        events=events, agents=agents, description=description, allow_private=allow_private
    )
    _print_secret(with_client(lambda client: client.create_endpoint(url, **given)), as_json)


@app.command("list")
def list_endpoints(as_json: AsJson = False) -> None:
    """List each endpoint, with its undelivered events and its last error."""
    terminal.print_listing(
        with_client(lambda client: client.endpoints()),
        {
            "endpoint": lambda each: each.id,
            "tenant": lambda each: each.tenant,
            "origin": lambda each: each.origin,
            "description": lambda each: each.description or "-",
            **PROGRESS_COLUMNS,
        },
        "There are no endpoints.",
        as_json,
    )


@app.command()
def change(
    id: EndpointId,
    url: Annotated[str | None, typer.Option(help="Where events are posted from now on.")] = None,
    events: EventsOption = None,
    agents: AgentsOption = None,
    all_agents: Annotated[bool, typer.Option("--all-agents", help="Undo --agent.")] = False,
    description: DescriptionOption = None,
    allow_private: PrivateOption = None,
) -> None:
    """Change an endpoint. Whatever is not given stays."""
    if agents and all_agents:
        raise CommandError("Give --agent or --all-agents, and not both.")
    given = _given(
        url=url, events=events, agents=agents, description=description, allow_private=allow_private
    ) | ({"agents": None} if all_agents else {})
    if not given:
        raise CommandError("Give something to change, such as --url or --event.")
    with_client(lambda client: client.change_endpoint(id, **given))
    terminal.say(f"Changed {id}.")


@app.command()
def rotate(
    id: EndpointId,
    overlap: Annotated[
        float,
        typer.Option(metavar="HOURS", min=0, max=2160, help="How long the old one signs too."),
    ] = 24,
    as_json: AsJson = False,
) -> None:
    """Give an endpoint a new signing secret, and print it."""
    both = timedelta(hours=overlap)
    issued = with_client(lambda client: client.rotate_endpoint_secret(id, overlap=both))
    _print_secret(issued, as_json)


@app.command()
def resume(id: EndpointId) -> None:
    """Restart a stopped or paused endpoint, and resend the events whose delivery was given up."""
    resumed = with_client(lambda client: client.resume_endpoint(id))
    terminal.say(f"Resumed {id}. Events to deliver: {resumed.backlog}.")


@app.command()
def delete(id: EndpointId) -> None:
    """Delete an endpoint, with the events that it has not yet been sent."""
    with_client(lambda client: client.delete_endpoint(id))
    terminal.say(f"Deleted {id}.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}


def _print_secret(issued: IssuedEndpoint, as_json: bool) -> None:
    if as_json:
        terminal.print_json(issued)
    else:
        terminal.say(f"The signing secret of {issued.id}, which cannot be shown again:")
        print(issued.secret)
