"""`latchwork run`, which starts a run and follows it.

Given an agent's name, it is only a client of the API. Given a Python file, it also needs a worker
for that file. It uses a running `latchwork dev` that serves the file, or else starts a local stack
for the length of the run.
"""

import asyncio
import shlex
import sys
import time
from collections.abc import Callable, Coroutine
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from latchwork.agents.agent import Agent
from latchwork.agents.toolset import Toolset
from latchwork.attachment import Attachment
from latchwork.cli import connections, options
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting import apps
from latchwork.cli.render.endings import exit_for, follow_and_report, print_detached
from latchwork.cli.stopping import run_to_end
from latchwork.cli.terminal import say, show_logs, warn
from latchwork.client import Client
from latchwork.client.local import LocalCommand, find, home
from latchwork.text import suggest
from latchwork.views import Run

StartRun = Callable[[Client, str], Coroutine[Any, Any, Run]]
"""Starts a run of the named agent, and follows it unless `--detach` was given."""

_RELOAD_SECONDS = 30


def run(
    agent: Annotated[
        str, typer.Argument(metavar="AGENT", help="An agent's name, FILE.py or FILE.py:NAME.")
    ],
    input: options.Input,
    thread: Annotated[str | None, typer.Option(help="A conversation to start or continue.")] = None,
    if_busy: Annotated[
        Literal["refuse", "join", "send"] | None,
        typer.Option(
            help="If the thread has an open run: refuse, follow it, or send it the input."
        ),
    ] = None,
    user: options.User = None,
    ceilings: options.BudgetOption = None,
    tools: options.Tools = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Data to store with the run, or a JSON object of it. Repeatable.",
        ),
    ] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Repeating a request with this key returns the first run.")
    ] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Attach an image, a PDF or a text file. Repeatable.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and record changes, but make none.")
    ] = False,
    region: Annotated[str | None, typer.Option(help="Use only models in this region.")] = None,
    untrusted: options.Untrusted = False,
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Wait until then, as in 2030-01-31T09:00Z.")
    ] = None,
    detach: options.Detach = False,
    as_json: options.AsJson = False,
) -> None:
    """Run an agent: show its steps, ask for approvals and print the answer.

    Given a file, it starts Temporal, Postgres and a worker itself. Given a name, it uses the API
    at `LATCHWORK_URL`, or a running `latchwork dev`.

    Exit codes: 0 succeeded, 3 waiting, 4 halted, 5 failed, 6 cancelled.
    """
    text = options.read_text(input)
    choices: dict[str, Any] = {
        "attachments": _attachments(attach or []) or None,
        "dry_run": dry_run or None,
        "region": region,
        "start_at": start_at and _parse_time(start_at),
        "untrusted": untrusted or None,
        "thread": thread,
        "if_busy": if_busy,
        "user": user,
        "budget": options.parse_budget(ceilings),
        "tools": options.split_commas(tools) if tools else None,
        "metadata": _parse_metadata(metadata) if metadata else None,
        "idempotency_key": idempotency_key and idempotency_key.strip(),
    }

    async def start(client: Client, name: str) -> Run:
        started = await client.start(name, await options.input_for(client, name, text), **choices)
        if detach:
            print_detached(started, as_json)
            return started
        say(f"{started.id} of {name}", "dim")
        return await follow_and_report(client, started.id, as_json=as_json)

    if agent.endswith(".py") or ".py:" in agent:
        result = _run_file(agent, text, start, detach=detach)
    else:
        result = connections.with_client(lambda client: start(client, agent))
    if not detach:
        exit_for(result)


def _parse_time(text: str) -> datetime:
    """Read `--start-at`. A time without a zone is a local one, as the commands print them."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise CommandError(f"--start-at is {text!r}. Write it like 2030-01-31T09:00Z.") from None


def _parse_metadata(given: list[str]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for each in given:
        if each.lstrip().startswith("{"):
            metadata |= options.parse_object(each, "--metadata")
        else:
            metadata |= options.parse_pairs([each], "--metadata")
    return metadata


def _attachments(paths: list[Path]) -> list[Attachment]:
    try:
        return list(map(Attachment.from_path, paths))
    except ValueError as error:
        raise CommandError(f"--attach: {error}.") from None


def _run_file(target: str, text: str, start: StartRun, *, detach: bool) -> Run:
    file, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    agent = _choose(apps.load(file), file, name)
    # Parse the input now, so that a mistake in it is reported before the slow start.
    options.parse_input(text, agent.define({}).input, agent.name)
    for message in apps.price_warnings([agent]):
        warn(message)
    if running := find():
        _require_serving(running, file)
        return run_to_end(_on_dev(running, agent, start))
    if detach:
        raise CommandError(f"--detach needs a worker that stays. Start `{_dev(file)}` first.")
    show_logs()
    return run_to_end(_on_new_stack(file, agent, start))


async def _on_dev(running: LocalCommand, agent: Agent, start: StartRun) -> Run:
    async with connections.client_of(running) as client:
        return await start(client, agent.name)


async def _on_new_stack(file: str, agent: Agent, start: StartRun) -> Run:
    from latchwork.cli.hosting.local_stack import LocalStack

    say(f"Starting Temporal, Postgres and a worker on {home()}", "dim")
    async with LocalStack.open(file) as stack, connections.client_of(stack.local) as client:
        async for earlier in client.runs(status="running", agent=agent.name):
            say(f"{earlier.id} was interrupted earlier, and carries on too.")
        try:
            run = await stack.supervise(start(client, agent.name))
        except asyncio.CancelledError:
            _say_it_is_kept(file)
            raise
        if not run.status.ended:
            _say_it_is_kept(file)
        return run


def _say_it_is_kept(file: str) -> None:
    say("The run is kept. First start this in another terminal, to serve it again:")
    say(f"  {_dev(file)}", "bold")


def _choose(agents: list[Agent], file: str, name: str) -> Agent:
    # A toolset takes no task. If there is nothing else, the API's refusal says what to do instead.
    agents = [agent for agent in agents if not isinstance(agent, Toolset)] or agents
    named = {agent.name: agent for agent in agents}
    if not name and len(agents) == 1:
        return agents[0]
    if name and (agent := named.get(name) or _variable(file, name)):
        return agent
    if name:
        raise CommandError(f"{file} has no agent named {name!r}. {suggest(name, named)}")
    choices = ", ".join(f"{file}:{each}" for each in named)
    raise CommandError(f"{file} has several agents. Choose one: {choices}")


def _variable(file: str, name: str) -> Agent | None:
    """Return the agent in the variable of this name, which is how uvicorn reads FILE:NAME."""
    found = getattr(sys.modules.get(Path(file).stem), name, None)
    return found if isinstance(found, Agent) else None


def _require_serving(running: LocalCommand, file: str) -> None:
    """Check that the running stack serves the file as it is now, waiting for a reload if need be.

    A home has only one worker, so the run would otherwise use other code than the user named.
    """
    path = Path(file).resolve()
    other = f"`latchwork {running.command}` (process {running.pid}, on {home()})"
    elsewhere = "or set LATCHWORK_HOME to another folder for this run."
    if running.command == "run":
        raise CommandError(
            f"Another {other} has not finished. Wait for it, {elsewhere} "
            f"`{_dev(file)}` takes many runs at once."
        )
    if running.app != str(path):
        raise CommandError(f"{other} serves {running.app}, not {file}. Stop it, {elsewhere}")
    deadline = time.monotonic() + (_RELOAD_SECONDS if running.reloads else 0)
    while not connections.has_loaded(path) and time.monotonic() < deadline:
        time.sleep(0.05)
    if not connections.has_loaded(path):
        raise CommandError(f"{file} has changed since {other} loaded it. Restart it, {elsewhere}")


def _dev(file: str) -> str:
    return f"latchwork dev {shlex.quote(file)}"
