"""The commands that only read: `runs`, `timeline`, `show`, `approvals` and `agents`."""

from collections.abc import AsyncIterator
from typing import Annotated, TypeVar

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson, LimitOption, RunId, Since, Until, describe_schema
from latchwork.cli.render.endings import exit_for, follow_and_report, print_summary
from latchwork.cli.render.prompts import print_approval
from latchwork.cli.render.steps import as_call, print_step
from latchwork.cli.terminal import exact, out, print_json, print_listing
from latchwork.client import Client
from latchwork.machine.run import RunStatus
from latchwork.names import DEFAULT_TENANT
from latchwork.text import as_text, shorten
from latchwork.views import ResourceEvent, Run

T = TypeVar("T")

_PartOfName = Annotated[
    str | None, typer.Option(metavar="PART", help="Part of that name, in any letter case.")
]


def runs(
    status: Annotated[RunStatus | None, typer.Option(help="Only runs with this status.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only runs of this agent.")] = None,
    principal: Annotated[str | None, typer.Option(help="Only runs that it started.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only runs in this conversation.")] = None,
    thread_contains: _PartOfName = None,
    user: Annotated[str | None, typer.Option(help="Only runs for this end user.")] = None,
    user_contains: _PartOfName = None,
    since: Since = None,
    until: Until = None,
    text: Annotated[
        str | None,
        typer.Option(help="Part of a run's input, messages, arguments, results or output."),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY[=VALUE]", help="Only runs with this metadata. Repeatable."),
    ] = None,
    resource: Annotated[str | None, typer.Option(help="Only runs with a call on it.")] = None,
    limit: LimitOption = 20,
    as_json: AsJson = False,
) -> None:
    """List or find runs, newest first."""
    pairs = [pair.partition("=") for pair in metadata or ()]

    def matching(client: Client) -> AsyncIterator[Run]:
        return client.runs(
            status=status,
            agent=agent,
            principal=principal,
            thread=thread,
            thread_contains=thread_contains,
            user=user,
            user_contains=user_contains,
            since=since,
            until=until,
            text=text,
            metadata={key: value if equals else None for key, equals, value in pairs},
            resource=resource,
        )

    print_listing(
        with_client(lambda client: _newest(matching(client), limit)),
        {
            "run": lambda run: run.id,
            "agent": _agent_of,
            "status": lambda run: (
                terminal.status(run.status)
                + (", unserved" if run.unserved else ", queued" if run.queued_since else "")
            ),
            "started": lambda run: terminal.timestamp(run.created_at),
            "input": lambda run: shorten(" ".join(as_text(run.input).split()), 40),
        },
        "No runs.",
        as_json,
    )


def _agent_of(run: Run) -> str:
    notes = [f"tenant {run.tenant}"] if run.tenant != DEFAULT_TENANT else []
    notes += [f"child of {run.parent}"] if run.parent else []
    return f"{run.agent} ({', '.join(notes)})" if notes else run.agent


def timeline(
    resource: Annotated[
        str, typer.Argument(metavar="RESOURCE", help="The resource's name, such as `order:7`.")
    ],
    since: Since = None,
    until: Until = None,
    limit: LimitOption = 200,
    as_json: AsJson = False,
) -> None:
    """List every call on a resource, with its decisions and its outcome, oldest first."""
    events = with_client(
        lambda client: _newest(client.timeline(resource, since=since, until=until), limit)
    )
    print_listing(
        events[::-1],
        {
            "at": lambda it: terminal.timestamp(it.at, seconds=True),
            "run": lambda it: it.run,
            "event": lambda it: it.event + (" (dry run)" if it.dry_run else ""),
            "by": lambda it: it.by or "",
            "what": _describe,
        },
        "Nothing happened to it in that time.",
        as_json,
    )


def _describe(event: ResourceEvent) -> str:
    said = event.reason if event.approval else event.text
    call = as_call(event.tool, event.arguments)
    return f"{call}: {shorten(' '.join(said.split()), 200)}" if said else call


async def _newest(items: AsyncIterator[T], limit: int) -> list[T]:
    """Return the start of a list that is newest first, and say if there is more."""
    found: list[T] = []
    async for item in items:
        if len(found) == limit:
            terminal.say(f"These are the newest {limit}. --limit shows more.", "dim")
            break
        found.append(item)
    return found


def show(
    run_id: RunId,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Follow it as `latchwork run` does, with its exit codes."),
    ] = False,
    step: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this step.")] = None,
    request: Annotated[
        bool,
        typer.Option("--request", help="With --step, print the exact request sent to the model."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show every step of a run in full, its status, and what it is waiting for."""
    if step is not None:
        _show_request(run_id, step) if request else _show_step(run_id, step, as_json)
    elif request:
        raise CommandError("--request needs --step N, the number of a model step.")
    else:
        with_client(lambda client: _show_run(client, run_id, follow, as_json))


def _show_request(run_id: str, number: int) -> None:
    sent = with_client(lambda client: client.request(run_id, number))
    print_json(sent)
    if not sent.verified:
        raise CommandError("The rebuilt request does not match the hash that was stored for it.")


def _show_step(run_id: str, number: int, as_json: bool) -> None:
    if not (found := with_client(lambda client: client.steps(run_id, after=number - 1))):
        raise CommandError(f"{run_id} has no step {number}.")
    print_json(found[0]) if as_json else print_step(found[0], whole=True, console=out)


async def _show_run(client: Client, run_id: str, follow: bool, as_json: bool) -> None:
    run = await client.get(run_id)
    if follow:
        exit_for(await follow_and_report(client, run.id, as_json=as_json))
    steps = await client.steps(run_id)
    if as_json:
        print_json({**dict(run), "steps": steps})
        return
    for name in ("agent", "tenant", "principal", "user", "thread", "metadata", "trace_id"):
        if (value := getattr(run, name)) and (name, value) != ("tenant", DEFAULT_TENANT):
            out.print(exact(f"{name:<12}", "dim"), exact(as_text(value)))
    out.print()
    for step in steps:
        print_step(step, whole=True, console=out)
    out.print()
    await print_summary(client, run, out)


def approvals(
    status: Annotated[
        str,
        typer.Option(
            help="One of pending, approved, rejected, withdrawn, expired, stale, cancelled or all."
        ),
    ] = "pending",
    run: Annotated[str | None, typer.Option(help="Only approvals of this run.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tool calls that are waiting for approval, oldest first."""
    wanted = None if status == "all" else status
    found = with_client(lambda client: client.approvals(status=wanted, run=run))
    if as_json:
        print_json(found)
    elif not found:
        terminal.say(f"No {wanted} approvals." if wanted else "No approvals.")
    else:
        for approval in found:
            print_approval(approval, out)


def agents(as_json: AsJson = False) -> None:
    """List the agents that workers serve, with their models, inputs and tools."""
    print_listing(
        with_client(lambda client: client.agents()),
        {
            "agent": lambda agent: agent.name,
            "model": lambda agent: agent.model,
            "input": lambda agent: describe_schema(agent.input),
            "tools": lambda agent: ", ".join(f"{it.name} [{it.effect}]" for it in agent.tools),
        },
        "No agents. Start a worker, which publishes its own.",
        as_json,
    )
