"""Following a run until it is at rest, then saying how it stands and which command comes next."""

import asyncio
import shlex
from typing import NoReturn

import typer
from rich.console import Console
from rich.text import Text

from latchwork.cli import terminal
from latchwork.cli.render.following import Follower, pending_approvals
from latchwork.cli.render.prompts import answer_question, ask, print_approval
from latchwork.cli.render.steps import as_call
from latchwork.cli.terminal import err, exact, plain
from latchwork.client import ApiError, Client
from latchwork.machine.call import IN_DOUBT
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.machine.waits import Wait
from latchwork.names import DEFAULT_TENANT
from latchwork.text import as_text, shorten, visible
from latchwork.views import OpenCall, Run

_EXIT_CODES = {
    RunStatus.SUCCEEDED: 0,
    RunStatus.WAITING: 3,
    RunStatus.HALTED: 4,
    RunStatus.FAILED: 5,
    RunStatus.CANCELLED: 6,
}


async def follow_and_report(client: Client, run_id: str, *, after: int = 0, as_json: bool) -> Run:
    """Print a run's steps, ask for approvals if there is a terminal, and print the outcome.

    Only the answer goes to standard output, so that it can be piped.

    Args:
        client: The API's client.
        run_id: The run's id.
        after: Skip the steps up to this number.
        as_json: Print the whole run as JSON in place of its answer.

    Returns:
        The run, which has ended, has halted or waits for a person.
    """
    follower = Follower(client, run_id, after=after)
    try:
        run = await (
            _follow_interactively(client, follower)
            if terminal.is_interactive()
            else follower.until_at_rest()
        )
    except (asyncio.CancelledError, ApiError):
        terminal.say(f"\nNo longer following {run_id}, which is not cancelled. To go back to it:")
        _suggest(err, f"show {run_id} --follow")
        raise
    err.print()
    await print_summary(client, run, err)
    if as_json:
        terminal.print_json(run)
    elif run.status is RunStatus.SUCCEEDED or run.output is not None:
        print(visible(as_text(run.output).replace("\r\n", "\n")))
    return run


def exit_for(run: Run) -> NoReturn:
    """End the command with the exit code for a run's status.

    Args:
        run: A run that is at rest.
    """
    raise typer.Exit(_EXIT_CODES[run.status])


def print_detached(run: Run, as_json: bool) -> None:
    """Print the id of a run that the command will not follow.

    Args:
        run: The run.
        as_json: Print the whole run as JSON instead.
    """
    terminal.print_json(run) if as_json else print(run.id)


async def _follow_interactively(client: Client, follower: Follower) -> Run:
    while True:
        run = await follower.through_approvals(ask)
        asks = run.status is RunStatus.WAITING and run.questions
        if not (asks and await answer_question(client, run.id, run.questions[0])):
            return run


async def print_summary(client: Client, run: Run, console: Console) -> None:
    """Print a run's status and usage, why it stopped, and the commands that would continue it.

    Args:
        client: The API's client.
        run: The run.
        console: Where to print.
    """
    usage = run.usage
    spent = (
        f"steps {usage.steps}, tool calls {usage.tool_calls}, tokens {usage.tokens:,}, "
        f"cost {terminal.dollars(usage.cost)}, {usage.seconds:.1f} s"
    )
    if run.queued_seconds >= 1:
        spent += f", and {run.queued_seconds:.1f} s in a queue"
    console.print(exact(run.id), terminal.status(run.status))
    console.print(Text(spent, "dim"))
    if run.queued_since:
        console.print(
            f"It has been queued for a worker since {terminal.timestamp(run.queued_since)}."
        )
    if run.erased_at:
        console.print(f"Its content was erased on {terminal.timestamp(run.erased_at)}.")
    if run.unserved:
        console.print(exact(run.unserved, "yellow"))
    if run.stop:
        terminal.print_hanging(
            console, exact(f"{run.stop.reason}: ", "bold"), plain(run.stop.detail)
        )
        for done in run.stop.partial:
            line = f"Done so far: {as_call(done.tool, done.arguments)} gave {done.result}"
            console.print(exact(shorten(line, 200), "dim"))
    await _print_next_commands(client, run, console)


async def _print_next_commands(client: Client, run: Run, console: Console) -> None:
    if run.start_at and run.status is RunStatus.WAITING and not run.usage.steps:
        console.print(f"It waits to start at {terminal.timestamp(run.start_at)}.")
        _suggest(console, f"end-wait {run.id}")
    for question in run.questions:
        _suggest(console, f"send {run.id} 'YOUR ANSWER' --question {question.id}")
    for approval in await pending_approvals(client, run):
        print_approval(approval, console)
        _suggest(console, f"approve {approval.id}", f"reject {approval.id} --reason '...'")
    doubts = [call for call in run.open_calls if call.status in IN_DOUBT]
    for call in run.open_calls:
        if call.waits_for or call.progress or call in doubts:
            console.print(exact(_describe(call)))
        _suggest(console, *_ways_to_end_wait(run, call))
        if call.overrunning:
            console.print(exact(f"Call {call.call} still runs, and keeps its lock. To free that:"))
            _suggest(console, f"release {run.id} {call.call}")
    if run.status is RunStatus.HALTED and not doubts:
        _suggest(console, " ".join(["resume", run.id, *await _more_budget(client, run)]))
    elif doubts:
        console.print("Find out what happened, and say which for each call:")
        for answer in ("--happened", "--did-not-happen"):
            _suggest(console, " ".join(["resume", run.id, *(f"{answer} {c.call}" for c in doubts)]))


def _ways_to_end_wait(run: Run, call: OpenCall) -> list[str]:
    early = [f"end-wait {run.id} {call.call}"] if call.wait in (Wait.CALLBACK, Wait.TIMER) else []
    if call.wait == Wait.CALLBACK and call.callback:
        # An id leads to its tenant, but a name does not. In another tenant, nothing would get it.
        tenant = "" if run.tenant == DEFAULT_TENANT else f" --tenant {run.tenant}"
        return [f"callback {shlex.quote(call.callback)}{tenant} --data JSON", *early]
    return early


def _describe(call: OpenCall) -> str:
    state = "has an unknown outcome" if call.status in IN_DOUBT else f"is {call.status}"
    if call.waits_for:
        until = f", until {terminal.timestamp(call.wake_at)}" if call.wake_at else ""
        state = f"waits: {call.waits_for}{until}"
    progress = f" Progress: {call.progress}" if call.progress else ""
    late = f" A result came late: {call.late_result}" if call.late_result else ""
    return f"Call {call.call}, {as_call(call.tool, call.arguments)}, {state}.{progress}{late}"


async def _more_budget(client: Client, run: Run) -> list[str]:
    """Return the `--budget` options that would double the ceiling that halted the run."""
    if not run.stop or run.stop.reason != StopReason.BUDGET:
        return []
    steps = reversed(await client.steps(run.id))
    reached = next((step.detail["ceiling"] for step in steps if step.detail.get("ceiling")), "")
    if reached.startswith("tool:"):
        tool = reached.removeprefix("tool:")
        limits = {f"per_tool.{tool}": run.budget.per_tool.get(tool)}
    else:
        limits = {name: limit for name, limit in run.budget if name in reached}
    doubled = (f"{name}={limit * 2 or 1}" for name, limit in limits.items() if limit is not None)
    return [f"--budget {shlex.quote(ceiling)}" for ceiling in doubled]


def _suggest(console: Console, *commands: str) -> None:
    for command in commands:
        console.print(exact(f"  latchwork {command}", "bold"))
