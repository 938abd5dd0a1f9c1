"""`latchwork mcp`, which pins the tools of MCP servers and offers agents and toolsets over MCP."""

import asyncio
import difflib
import json
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import client_factory, connect
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting import apps
from latchwork.cli.options import App, Host, Untrusted, User, parse_pairs, split_commas
from latchwork.cli.stopping import run_service
from latchwork.cli.terminal import exact, out, say
from latchwork.settings import Settings
from latchwork.text import suggest

if TYPE_CHECKING:
    from latchwork.mcp.lock import Pin
    from latchwork.mcp.review import Review
    from latchwork.mcp.serving import AgentTools

app = typer.Typer(
    help="Pin the tools of MCP servers, or offer agents and toolsets over MCP.",
    no_args_is_help=True,
)

_STYLES = {"+": "green", "-": "red"}


@app.command()
def lock(
    app: App,
    server: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Review only these servers.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Pin the tools without asking.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Pin nothing, and exit with 1 if anything differs.")
    ] = False,
) -> None:
    """Review new or changed tools of APP's MCP servers, and pin them in the lock file.

    A server can change its tools' descriptions and schemas at any time. Pinning records the ones
    that you have reviewed.
    """
    from latchwork.mcp.review import reviewing

    named = split_commas(server)
    with reviewing(named) as reviews:
        apps.import_agents(app)
    for name in named:
        if name not in (review.server.name for review in reviews):
            raise CommandError(f"{app} declares no MCP server named {name!r}.")
    if not reviews:
        raise CommandError(f"{app} declares no McpServer.")
    left = []
    for review in reviews:
        _show(review)
        if review.is_due and not check and (yes or _confirmed(review)):
            review.pin()
            say(f"Pinned the tools of {review.server.name} in {review.server.lock}.")
        elif review.is_due:
            left.append(review.server.name)
    if left:
        how = "" if check or terminal.is_interactive() else " at a terminal, or with --yes"
        raise CommandError(
            f"The lock does not match {', '.join(left)}. "
            f"To pin what is shown, run `latchwork mcp lock {app}`{how}."
        )


def _show(review: "Review") -> None:
    """Print each new, changed or removed tool in full, marked as the server's own words."""
    server, pinned = review.server, review.pinned or {}
    for name, change in review.changes.items():
        before, now = _lines(pinned.get(name)), _lines(review.live.get(name))
        if change == "changed":  # Show the whole text as a diff, without its three header lines.
            now = list(difflib.unified_diff(before, now, n=len(before) + len(now)))[3:]
        styles = _STYLES if change == "changed" else {}
        label = change if change == "gone" else f"{change}, {server.effect_of(name)}"
        out.print(exact(f"╭ {server.name}: {name} ({label})", "magenta"))
        if now:
            terminal.print_quoted(out, (exact(line, styles.get(line[:1], "")) for line in now))
        out.print(exact(f"╰ sha256 {(review.live.get(name) or pinned[name]).sha256}", "magenta"))
    same = len(review.live.keys() - review.changes.keys())
    out.print(exact(f"{server.name}: {len(review.changes)} to review, {same} as locked."))


def _lines(pin: "Pin | None") -> list[str]:
    if pin is None:
        return []
    lines = pin.description.split("\n")
    for title, schema in (("Input", pin.input_schema), ("Output", pin.output_schema)):
        if schema:
            lines += f"{title}: {json.dumps(schema, indent=2, ensure_ascii=False)}".split("\n")
    if pin.hints:
        lines.append(f"Its own hints, which grant nothing: {terminal.literal(pin.hints)}")
    return lines


def _confirmed(review: "Review") -> bool:
    question = f"Pin the tools of {review.server.name} as shown?"
    return terminal.is_interactive() and terminal.confirm(question)


@app.command()
def serve(
    agents: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Offer only these agents.")
    ] = None,
    toolsets: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Offer only these toolsets.")
    ] = None,
    describe: Annotated[
        list[str] | None,
        typer.Option(metavar="AGENT=TEXT", help="An agent's description, for clients. Repeatable."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve over HTTP, not stdio. 0 picks a free port."),
    ] = None,
    host: Host = "127.0.0.1",
    user: User = None,
    untrusted: Untrusted = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds for which a call waits for its run to finish.")
    ] = 50,
) -> None:
    """Run an MCP server that offers your agents as tools, and the tools of your toolsets.

    Without `--agents` or `--toolsets` it offers all of both. A toolset's tools are named
    `TOOLSET__TOOL`, unless that one toolset is all that you name.

    It starts runs through the API at `LATCHWORK_URL`, or a running `latchwork dev`. Over stdio, it
    uses `LATCHWORK_API_KEY`. Over streamable HTTP, it uses each request's bearer key.
    """
    from latchwork.mcp.serving import AgentTools

    terminal.show_logs()
    descriptions = parse_pairs(describe or (), "--describe")
    tools = AgentTools(
        split_commas(agents), user, untrusted, wait, descriptions, split_commas(toolsets)
    )
    if port is not None:
        return run_service(_over_http(tools, host, port))
    # Let Ctrl-C kill the process, because a read of standard input cannot be cancelled. There is
    # nothing to clean up, since runs carry on without this server.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return asyncio.run(_over_stdio(tools))


async def _over_stdio(tools: "AgentTools") -> None:
    from latchwork.mcp.transports import serve_stdio

    async with connect() as client:
        known = [agent.name for agent in await client.agents()]
        for name in (*tools.agents, *tools.descriptions):
            if name not in known:
                raise CommandError(f"There is no agent {name!r}. {suggest(name, known)}")
        for name in tools.toolsets:
            await client.toolset_tools(name)  # This fails if there is no such toolset.
        await serve_stdio(tools, client)


async def _over_http(tools: "AgentTools", host: str, port: int) -> None:
    from latchwork.cli.hosting.api_server import listen, serving
    from latchwork.mcp.transports import http_app

    app = http_app(tools, client_factory(), host)
    with listen(port, host) as listener:
        async with app.router.lifespan_context(app), serving(app, Settings(), listener) as url:
            say(f"Serving agents as MCP tools at {url}/mcp")
            await asyncio.Event().wait()
