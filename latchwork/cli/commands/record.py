"""The commands that work on recorded runs: `replay`, `export`, `fork`, `diff` and `audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latchwork.cli import options, terminal
from latchwork.cli.connections import with_client
from latchwork.cli.hosting import apps
from latchwork.cli.options import AsJson, BudgetOption, Detach, RunId
from latchwork.cli.render.endings import exit_for, follow_and_report, print_detached
from latchwork.cli.stopping import run_to_end
from latchwork.cli.terminal import exact, out, plain, print_json
from latchwork.client import Client, local
from latchwork.settings import Settings

if TYPE_CHECKING:
    from latchwork.store.queries.exports import Export

_RECORDED = "A run's id, or a file from `latchwork export`."
_MESSAGES_SHOWN = 6
_CHAIN = "Whose entries: a run's id, `key:NAME` or `tool:NAME`."

audit = typer.Typer(help="Read and verify the audit log.", no_args_is_help=True)


def replay(
    recorded: Annotated[str, typer.Argument(metavar="RUN", help=_RECORDED)],
    app: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="Your agents. By default, those of `latchwork dev`."),
    ] = None,
    scratch: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="LATCHWORK_SCRATCH_URL",
            help="A Postgres server for a temporary database. By default, one is started.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that a recorded run comes out the same under your current code.

    It uses the recorded replies and results, so it calls no model and changes nothing. It exits
    with 1 if the run differs.
    """
    from latchwork.replay import replay as replaying

    export = _load_export(recorded)
    app = app or _app_in_development(recorded)
    agents = apps.load(app) if app else []

    async def derive() -> replaying.ReplayReport:
        async with replaying.workbench(scratch) as url:
            return await replaying.replay(export, agents, url)

    report = run_to_end(derive())
    print_json(report) if as_json else out.print(plain(str(report)))
    if not agents:
        terminal.say("Only Latchwork's own code was tried. Give APP to try yours too.", "dim")
    if report.assumed:
        names = ", ".join(report.assumed)
        terminal.say(f"Taken from the record, as they reach outside: {names}.", "dim")
    raise typer.Exit(0 if report.identical else 1)


def export(
    run_id: RunId,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write, by default RUN.json. `-` is stdout.",
        ),
    ] = None,
) -> None:
    """Save a run as a JSON file, which `replay`, `diff` and your tests can read."""
    from latchwork.replay.files import write_export

    text = with_client(lambda client: client.export(run_id))
    if output == "-":
        return print(text)
    path = Path(output or f"{run_id}.json")
    write_export(path, text)
    return out.print(exact(str(path)))


def fork(
    run_id: RunId,
    step: Annotated[
        int | None, typer.Option(min=1, help="The step to continue from. By default, the last.")
    ] = None,
    message: Annotated[
        str | None, typer.Option(help="The next user message. At step 1, it replaces the input.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Another model: an alias or PROVIDER:NAME.")
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(help="Other instructions. `-` reads stdin.")
    ] = None,
    ceilings: BudgetOption = None,
    live: Annotated[bool, typer.Option("--live", help="Let tools make real changes.")] = False,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a step of an earlier one, to try another message, model or prompt.

    Unless you pass `--live`, it is a dry run: tools that read do run, and changes are only
    recorded.
    """
    budget = options.parse_budget(ceilings)
    message, instructions = (text and options.read_text(text) for text in (message, instructions))

    async def fork_and_follow(client: Client) -> None:
        run = await client.fork(
            run_id,
            step=step,
            message=message,
            model=model,
            instructions=instructions,
            budget=budget,
            dry_run=not live,
        )
        if detach:
            print_detached(run, as_json)
            return
        run = await follow_and_report(client, run.id, as_json=as_json)
        terminal.say(f"To compare the two runs: latchwork diff {run_id} {run.id}", "dim")
        exit_for(run)

    with_client(fork_and_follow)


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help=_RECORDED)],
    second: Annotated[str, typer.Argument(metavar="B", help="The run or file to compare it with.")],
    as_json: AsJson = False,
) -> None:
    """Show where two runs begin to differ. Exits with 1 if they do."""
    from latchwork.replay.describe import excerpt
    from latchwork.replay.diff import compare

    found = compare(_load_export(first), _load_export(second))
    if as_json:
        print_json(found)
        raise typer.Exit(0 if found.same else 1)
    for change in found.setup:
        terminal.print_hanging(out, exact("From A to B: ", "dim"), plain(change))
    alike = f"{found.shared} message{'s' * (found.shared != 1)}"
    out.print(f"The same: {alike}, and the ending." if found.same else f"They part after {alike}.")
    for letter, side in () if found.same else zip("AB", found.sides, strict=True):
        out.print()
        out.print(exact(f"{letter} {side.run}", "bold"))
        for said in side.rest[:_MESSAGES_SHOWN]:
            place = f"step {said.step}" if said.step and said.run == side.run else ""
            terminal.print_hanging(out, exact(f"  {place:<9}", "dim"), plain(excerpt(said.text)))
        if (more := len(side.rest) - _MESSAGES_SHOWN) > 0:
            out.print(exact(f"  {'':<9}and {more} more", "dim"))
        terminal.print_hanging(out, exact(f"  {'now':<9}", "dim"), plain(excerpt(side.ending)))
    raise typer.Exit(0 if found.same else 1)


@audit.command()
def verify(
    chain: Annotated[
        str | None, typer.Argument(metavar="[CHAIN]", help=f"{_CHAIN} By default, all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that no audit entry was edited, removed or inserted. Exits with 1 if one was."""
    found = with_client(lambda client: client.verify_audit(chain))
    if as_json:
        print_json(found)
    elif found.faults:
        rows = ((fault.chain, str(fault.number), fault.problem) for fault in found.faults)
        terminal.print_table(("chain", "entry", "problem"), rows)
    else:
        out.print(f"Intact. Chains: {found.chains:,}. Entries: {found.entries:,}.")
    raise typer.Exit(1 if found.faults else 0)


@audit.command("show")
def show_chain(
    chain: Annotated[str, typer.Argument(metavar="CHAIN", help=_CHAIN)], as_json: AsJson = False
) -> None:
    """List the audit entries of a run, a key or a tool."""
    entries = with_client(lambda client: client.audit(chain))
    if as_json:
        return print_json(entries)
    rows = (
        (
            str(entry.number),
            terminal.timestamp(entry.at, seconds=True),
            entry.event,
            entry.actor or "",
            " ".join(f"{name}={terminal.literal(value)}" for name, value in entry.detail.items()),
        )
        for entry in entries
    )
    return terminal.print_table(("entry", "at", "event", "by", "detail"), rows)


def _is_a_file(name: str) -> bool:
    return not name.startswith("run_") or "." in name or Path(name).exists()


def _load_export(name: str) -> "Export":
    from latchwork.replay.files import parse_export, read_export

    if _is_a_file(name):
        return read_export(Path(name))
    return parse_export(with_client(lambda client: client.export(name)), f"The export of {name}")


def _app_in_development(recorded: str) -> str | None:
    """Return the app that the local stack serves, if that is where the run came from."""
    running = None if Settings().url or _is_a_file(recorded) else local.find()
    if running:
        terminal.say(f"Under the agents of {running.app}.", "dim")
    return running.app if running else None
