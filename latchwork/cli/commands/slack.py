"""`latchwork slack`. Like `keys`, the commands for links use the database and not the API."""

import json
from importlib.resources import files
from typing import Annotated

import typer

from latchwork.cli import terminal
from latchwork.cli.commands.keys import in_tenant
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson
from latchwork.config import config_path, read_table

SlackTeam = Annotated[str, typer.Option(metavar="ID", help="The workspace's id, such as T012AB.")]
SlackUser = Annotated[str, typer.Option(metavar="ID", help="The member's id, such as U034CD.")]

app = typer.Typer(
    help="Set up the Slack app, and say who decides approvals in it.\n\n"
    "Links are kept in the database at `LATCHWORK_DATABASE_URL`, or of a running `latchwork dev`.",
    no_args_is_help=True,
)


@app.command()
def manifest() -> None:
    """Print the manifest from which to create the Slack app, with your `public_url` in it."""
    from latchwork.webhooks.config import Address

    if not (public_url := read_table("public_url", Address | None, None)):
        raise CommandError(
            f'Slack must reach the API. Write `public_url = "https://..."` in {config_path()}.'
        )
    content = json.loads((files("latchwork.webhooks") / "slack_manifest.json").read_text())
    content["settings"]["interactivity"]["request_url"] = f"{public_url.rstrip('/')}/slack/actions"
    terminal.print_json(content)


@app.command()
def link(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The principal's name.")],
    team: SlackTeam,
    user: SlackUser,
) -> None:
    """Let a Slack user decide approvals as a principal, with that principal's permissions."""
    from latchwork.store.auth import slack_users

    in_tenant(lambda db: slack_users.link(db, name, team, user))
    terminal.say(f"{user} now decides as {name}.")


@app.command()
def unlink(team: SlackTeam, user: SlackUser) -> None:
    """Stop a Slack user from deciding, with immediate effect."""
    from latchwork.store.auth import slack_users

    in_tenant(lambda db: slack_users.unlink(db, team, user))
    terminal.say(f"Unlinked {user}.")


@app.command("list")
def list_links(as_json: AsJson = False) -> None:
    """List the Slack users who can decide, and their principals."""
    from latchwork.store.auth import slack_users

    terminal.print_listing(
        in_tenant(slack_users.listing),
        {
            "principal": lambda it: it.principal,
            "team": lambda it: it.team,
            "user": lambda it: it.member,
        },
        "No Slack user is linked.",
        as_json,
    )
