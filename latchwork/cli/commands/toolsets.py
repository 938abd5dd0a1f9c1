"""`latchwork toolsets` and `latchwork calls`, which list toolsets and make their calls."""

from typing import Annotated, NoReturn

import typer

from latchwork.cli import options, terminal
from latchwork.cli.connections import with_client
from latchwork.cli.options import AsJson, LimitOption
from latchwork.cli.render.prompts import print_approval
from latchwork.cli.terminal import exact, out, plain, print_json, print_listing, say
from latchwork.client import Client
from latchwork.text import as_text, visible
from latchwork.views import ToolsetCall

app = typer.Typer(help="Make, list and cancel the calls of toolsets.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id.")]
Wait = Annotated[
    bool, typer.Option("--wait", help="Go on waiting while the call waits, as for a person.")
]

_EXIT_CODES = {"succeeded": 0, "running": 3, "waiting": 3, "unknown": 4, "cancelled": 6}
_SETTLE_SECONDS = 5  # `show` and `cancel` wait this long for a call that is running.


def toolsets(as_json: AsJson = False) -> None:
    """List the toolsets that workers serve, with the tools that you may use."""
    print_listing(
        with_client(lambda client: client.toolsets()),
        {
            "toolset": lambda each: each.name,
            "tools": lambda each: ", ".join(f"{it.name} [{it.effect}]" for it in each.tools),
        },
        "No toolsets. Start a worker, which publishes its own.",
        as_json,
    )


@app.command()
def make(
    toolset: Annotated[str, typer.Argument(metavar="TOOLSET", help="A toolset's name.")],
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="One of its tools.")],
    arguments: Annotated[
        str, typer.Argument(metavar="JSON", help="The tool's arguments. `-` reads stdin.")
    ] = "{}",
    user: options.User = None,
    thread: Annotated[str | None, typer.Option(help="The conversation that it is part of.")] = None,
    context: Annotated[str | None, typer.Option(help="Why, for the approver to read.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A value for hooks. Repeatable.")
    ] = None,
    untrusted: options.Untrusted = False,
    idempotency_key: Annotated[
        str | None, typer.Option(help="With the same key, a repeat gets the first call.")
    ] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Call a toolset's tool through its gates, and print the result.

    Exit codes: 0 succeeded, 3 not settled yet, 4 unknown, 6 cancelled, and 5 for the rest.
    """
    parsed = options.parse_object(options.read_text(arguments), "The arguments")
    values = options.parse_pairs(metadata or (), "--metadata")

    async def make_and_follow(client: Client) -> ToolsetCall:
        call = await client.call(
            toolset,
            tool,
            parsed,
            user=user,
            thread=thread,
            metadata=values,
            untrusted=untrusted,
            context=context,
            idempotency_key=idempotency_key,
            wait=0,
        )
        say(f"{call.id} of {call.toolset}", "dim")
        return await _follow(client, await client.wait_call(call.id), wait)

    _report(with_client(make_and_follow), as_json)


@app.command("list")
def list_calls(
    toolset: Annotated[str | None, typer.Option(help="Only calls of this toolset.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only calls on this thread.")] = None,
    user: Annotated[str | None, typer.Option(help="Only calls for this user.")] = None,
    limit: LimitOption = 20,
    as_json: AsJson = False,
) -> None:
    """List calls, newest first."""

    async def newest(client: Client) -> list[ToolsetCall]:
        found: list[ToolsetCall] = []
        async for call in client.calls(toolset=toolset, thread=thread, user=user):
            if len(found) == limit:
                say(f"These are the newest {limit}. --limit shows more.", "dim")
                break
            found.append(call)
        return found

    print_listing(
        with_client(newest),
        {
            "call": lambda call: call.id,
            "toolset": lambda call: call.toolset,
            "tool": lambda call: call.tool,
            "status": lambda call: terminal.status(call.status),
            "made": lambda call: terminal.timestamp(call.created_at),
        },
        "No calls.",
        as_json,
    )


@app.command()
def show(call: CallId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Print a call's result, or why it has none. The exit codes are those of `make`."""

    async def read(client: Client) -> ToolsetCall:
        return await _follow(client, await client.get_call(call, wait=_SETTLE_SECONDS), wait)

    _report(with_client(read), as_json)


@app.command()
def cancel(call: CallId, as_json: AsJson = False) -> None:
    """Cancel a call. A change that is already under way is allowed to finish."""

    async def stop(client: Client) -> ToolsetCall:
        await client.cancel_call(call)
        return await client.get_call(call, wait=_SETTLE_SECONDS)

    stopped = with_client(stop)
    print_json(stopped) if as_json else out.print(exact(call), terminal.status(stopped.status))


async def _follow(client: Client, call: ToolsetCall, wait: bool) -> ToolsetCall:
    """Show the approvals that a call waits for and, with `wait`, return it only once it settles."""
    if call.status == "waiting":
        for approval in await client.approvals(run=call.run):
            print_approval(approval)
    return await client.wait_call(call.id, until="settled") if wait else call


def _report(call: ToolsetCall, as_json: bool) -> NoReturn:
    """Print how a call stands, and exit. Only a result goes to standard output, for piping."""
    if as_json:
        print_json(call)
    else:
        terminal.err.print(terminal.status(call.status), plain(call.reason or ""))
        say(f"For its record: latchwork show {call.run}", "dim")
        if call.result is not None:
            print(visible(as_text(call.result).replace("\r\n", "\n")))
    raise typer.Exit(_EXIT_CODES.get(call.status, 5))
