"""`latchwork resume-all` and `latchwork cancel-all`, which steer all the matching runs."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import typer

from latchwork.cli import options, terminal
from latchwork.cli.connections import with_client
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson, BudgetOption
from latchwork.client import Client
from latchwork.names import DEFAULT_TENANT
from latchwork.views import Batch

AgentFilter = Annotated[str | None, typer.Option(help="Only this agent's runs.")]
ReasonFilter = Annotated[
    str | None, typer.Option(help="Only runs that halted for this reason, such as `restored`.")
]
ThreadFilter = Annotated[str | None, typer.Option(help="Only runs on this thread.")]
UserFilter = Annotated[str | None, typer.Option(help="Only runs for this end user.")]
Preview = Annotated[bool, typer.Option("--preview", help="List the runs, but change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]


def resume_all(
    agent: AgentFilter = None,
    reason: ReasonFilter = None,
    thread: ThreadFilter = None,
    user: UserFilter = None,
    ceilings: BudgetOption = None,
    preview: Preview = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Resume all the halted runs that match, after listing them and asking.

    A run that needs a call's outcome or a higher ceiling is left halted. The exit code is then 1.
    """
    filters: dict[str, Any] = {"agent": agent, "reason": reason, "thread": thread, "user": user}
    filters["budget"] = options.parse_budget(ceilings)
    _steer(Client.resume_all, "resumed", filters, preview=preview, yes=yes, as_json=as_json)


def cancel_all(
    status: Annotated[
        Literal["running", "waiting", "halted"] | None,
        typer.Option(help="Only runs with this status."),
    ] = None,
    agent: AgentFilter = None,
    reason: ReasonFilter = None,
    thread: ThreadFilter = None,
    user: UserFilter = None,
    preview: Preview = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Cancel all the open runs that match, with their children, after listing them and asking.

    Give at least one filter.
    """
    filters = {"status": status, "agent": agent, "reason": reason, "thread": thread, "user": user}
    _steer(Client.cancel_all, "cancelled", filters, preview=preview, yes=yes, as_json=as_json)


def _steer(
    method: Callable[..., Awaitable[Batch]],
    done: str,
    filters: dict[str, Any],
    *,
    preview: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Call one of the client's two methods. `done` says what it does to a run, as in "resumed"."""
    if not (preview or yes or terminal.is_interactive()):
        raise CommandError("There is no terminal to confirm at. Give --yes, or --preview to look.")

    def request(**more: Any) -> Batch:
        async def send(client: Client) -> Batch:
            return await method(client, **filters, **more)

        return with_client(send)

    batch = request(preview=preview or not yes)
    if not (preview or yes) and any(not run.obstacle for run in batch.items):
        terminal.say(_listing(batch, done))
        if not terminal.confirm("Go ahead?"):
            raise CommandError(f"Nothing was {done}.")
        # Only the runs that were shown are changed, even if more have come to match since.
        batch = request(runs=[run.id for run in batch.items])
    if as_json:
        terminal.print_json(batch)
    else:
        terminal.out.print(terminal.plain(_listing(batch, done)))
    if not preview and any(run.obstacle for run in batch.items):
        raise typer.Exit(1)


def _listing(batch: Batch, done: str) -> str:
    """List the runs. Those that are left come last, next to the count, so that they are seen."""
    if not batch.items:
        return "No run matches."
    lines = []
    for run in sorted(batch.items, key=lambda run: bool(run.obstacle)):
        reason = f" ({run.reason})" if run.reason else ""
        tenant = "" if run.tenant == DEFAULT_TENANT else f" in {run.tenant}"
        lines.append(f"{run.id}  {run.agent}{tenant}, {run.status}{reason}")
        lines += [f"  Left as it is: {run.obstacle}"] if run.obstacle else []
    changed = sum(not run.obstacle for run in batch.items)
    verb = f"Would be {done}" if batch.preview else done.capitalize()
    return "\n".join([*lines, f"{verb}: {changed:,} of {len(batch.items):,}."])
