"""`latchwork dev`, which runs the local stack until it is stopped."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from latchwork.agents.agent import Agent
from latchwork.agents.toolset import Toolset
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting import apps
from latchwork.cli.options import Port
from latchwork.cli.stopping import run_service
from latchwork.cli.terminal import out, plain, say, show_logs, warn
from latchwork.client import local

if TYPE_CHECKING:
    from latchwork.cli.hosting.local_stack import LocalStack

EXAMPLES = "latchwork.examples"
_TRY_EXAMPLES = "latchwork run refunds 'Please refund order 20115' --user alice"


def dev(
    app: Annotated[
        str,
        typer.Argument(
            metavar="[APP]", help="The Python file or module that declares your agents."
        ),
    ] = EXAMPLES,
    port: Port = 8000,
    reload: Annotated[
        bool, typer.Option(help="Reload when APP's Python files or latchwork.toml change.")
    ] = True,
) -> None:
    """Serve your agents on this machine, with Temporal, Postgres, the API and the web console.

    With no APP, it serves the examples. Data is kept in `LATCHWORK_HOME`, and other commands
    connect to it with no set-up.

    For reloading, it watches APP's folder or, for a module, its package and the current folder.
    It ignores tests, hidden folders and installed packages.
    """
    if other := local.find():
        raise CommandError(
            f"`latchwork {other.command}` (process {other.pid}) is already running on "
            f"{local.home()}, at {other.url}. Stop it, or set LATCHWORK_HOME to another folder."
        )
    agents = apps.load(app)
    for message in apps.price_warnings(agents):
        warn(message)

    from latchwork.cli.hosting.api_server import listen
    from latchwork.cli.hosting.local_stack import LocalStack
    from latchwork.cli.hosting.reloading import Edits, reload_on, watching

    async def until_stopped() -> None:
        listener = listen(port)
        say(f"Starting Temporal, Postgres and a worker on {local.home()}", "dim")
        async with (
            watching(app) if reload else nullcontext(Edits()) as edits,
            LocalStack.open(app, "dev", listener=listener, reloads=reload) as stack,
        ):
            await _welcome(
                stack, agents, _TRY_EXAMPLES if app == EXAMPLES else _first_command(agents)
            )
            try:
                await stack.supervise(reload_on(edits, stack))
            finally:
                say("Stopping.", "dim")

    show_logs()
    run_service(until_stopped())
    say("Stopped. Unfinished runs carry on at the next start.")


async def _welcome(stack: "LocalStack", agents: Sequence[Agent], first_command: str) -> None:
    from latchwork.cli.hosting.local_stack import key_file

    facts = {
        "Console": await stack.sign_in_link(),
        "API": stack.local.url,
        "OpenAPI docs": f"{stack.local.url}/docs",
        "Temporal UI": stack.servers.temporal_ui,
        "Agents": ", ".join(agent.name for agent in agents),
        "Dev key": f"in {key_file()}",
    }
    lines = "\n".join(f"  {name:<14}{value}" for name, value in facts.items())
    out.print(plain(f"\n{lines}\n\nReady. Ctrl-C stops everything. In another terminal, try:"))
    out.print(plain(f"  {first_command}\n", "bold"))


def _first_command(agents: Sequence[Agent]) -> str:
    for agent in agents:
        if agent.define({}).input.get("type") == "string":
            return f"latchwork run {agent.name} 'What can you do?'"
    only_toolsets = all(isinstance(agent, Toolset) for agent in agents)
    return "latchwork toolsets" if only_toolsets else "latchwork agents"
