"""`usage`, `incidents` and `tools`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from latchwork.cli import options, terminal
from latchwork.cli.options import AsJson
from latchwork.cli.remote import with_client
from latchwork.cli.terminal import print_json, print_table

if TYPE_CHECKING:
    from latchwork.client import Client
    from latchwork.views import Incident

tools = typer.Typer(help="Stop a tool across all runs, and let it go again.", no_args_is_help=True)

ToolName = Annotated[str, typer.Argument(metavar="NAME", help="The tool's name.")]
Day = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="In UTC, included.")]


def usage(
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="agent, model, principal, user, stage, day or metadata.KEY."
        ),
    ] = None,
    since: Day = None,
    until: Day = None,
    as_json: AsJson = False,
) -> None:
    """Show the tokens and dollars that models took. By agent and model, unless told otherwise."""
    groups = options.words(by or ["agent,model"])
    first, last = (day.date() if day else None for day in (since, until))
    found = with_client(lambda client: client.usage(by=groups, since=first, until=last))
    if as_json:
        print_json(found)
    elif not found:
        terminal.say("No model was called.")
    else:
        rows = (
            (
                *(each.group[name] or "-" for name in groups),
                *(f"{count:,}" for count in (each.calls, each.input_tokens, each.output_tokens)),
                f"{each.cached_token_rate:.0%}",
                f"{each.cache_hit_rate:.0%}",
                ("~" if each.estimated_calls and each.cost else "")
                + terminal.dollars(None if each.cost is None else float(each.cost)),
            )
            for each in found
        )
        print_table((*groups, "calls", "in", "out", "in cached", "cache hits", "cost"), rows)


def incidents(
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List halts, failures, overruns, expired approvals and skipped firings, newest first."""

    async def newest(client: "Client") -> list["Incident"]:
        found = []
        async for incident in client.incidents():
            found.append(incident)
            if len(found) == limit:
                break
        return found

    found = with_client(newest)
    if as_json:
        print_json(found)
    elif not found:
        terminal.say("No incidents.")
    else:
        rows = (
            (
                each.run,
                each.agent,
                terminal.status(each.status),
                each.reason + (f" (still {each.status})" if each.open else ""),
                terminal.moment(each.created_at),
            )
            for each in found
        )
        print_table(("run", "agent", "status", "reason", "when"), rows)


@tools.command()
def pause(name: ToolName) -> None:
    """No call of the tool starts, in any run, until it is resumed. They wait."""
    with_client(lambda client: client.pause_tool(name))
    terminal.say(f"{name} is paused. To let it go: latchwork tools resume {name}")


@tools.command()
def resume(name: ToolName) -> None:
    """Let a paused tool's calls go on."""
    with_client(lambda client: client.resume_tool(name))
    terminal.say(f"{name} is resumed.")
