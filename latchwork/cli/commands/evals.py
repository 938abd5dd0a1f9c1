"""`eval`, which measures agents on test cases, and `check`, which inspects their declarations."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich.text import Text

from latchwork.agents.agent import Agent, with_sub_agents
from latchwork.agents.errors import require_extra
from latchwork.cli import terminal
from latchwork.cli.connections import with_client, with_database
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting import apps
from latchwork.cli.options import App, AsJson
from latchwork.cli.stopping import run_to_end
from latchwork.cli.terminal import err, exact, out, print_json, print_table, say, warn
from latchwork.client import local
from latchwork.settings import Settings
from latchwork.text import suggest

if TYPE_CHECKING:
    from latchwork.evals.cases import EvalCase
    from latchwork.evals.judging import TrialResult
    from latchwork.evals.report import Report
    from latchwork.evals.suite import Suite


def evaluate(
    cases: Annotated[
        Path, typer.Argument(metavar="CASES", help="A YAML or JSON Lines file of cases.")
    ],
    app: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="Your agents. By default, the `app` in CASES."),
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, metavar="K", help="Run each case K times.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Run N trials at once.")] = 8,
    model: Annotated[str | None, typer.Option(help="Replace every agent's main model.")] = None,
    only: Annotated[
        str, typer.Option(metavar="TEXT", help="Run the cases whose names contain this.")
    ] = "",
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier `--json` report to compare with."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, help="How far pass@1 may fall below the baseline's.")
    ] = 0,
    min_pass: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The lowest acceptable pass@1. With no baseline, it is 1."),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report.")] = None,
    as_json: AsJson = False,
    save: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only add this run to CASES, as a new case.")
    ] = None,
) -> None:
    """Run agents on a file of test cases, and report how often they pass.

    It starts a temporary Temporal and Postgres. Each run of a case is a trial, and pass@1 is the
    share of trials that pass, from 0 to 1. It exits with 1 if the results fall short.
    """
    require_extra("evals", "`latchwork eval`")
    from latchwork.evals import formats, saving
    from latchwork.evals.report import read_baseline, summarise
    from latchwork.evals.suite import read_suite

    if save:
        saving.append_case(cases, with_client(lambda client: saving.case_of(client, save)))
        say(f"Added {save} to {cases}. Remove what it should not insist on.")
        return
    suite = read_suite(cases)
    chosen = [case for case in suite.cases if only.casefold() in case.name.casefold()]
    if not chosen:
        raise CommandError(f"No case's name contains {only!r}.")
    earlier = read_baseline(baseline, chosen) if baseline else None
    files = [(f, form) for f, form in ((junit, formats.as_junit), (html, formats.as_html)) if f]
    for file, _ in files:
        _write(file, "", "a")  # Find an unwritable path before the trials are paid for.
    with redirect_stdout(sys.stderr):  # Keep what tools print out of the report.
        outcomes = run_to_end(_trials(chosen, _plan(suite, app, model), repeat, concurrency))
    report = summarise(
        str(cases), chosen, outcomes, baseline=earlier, min_pass=min_pass, tolerance=tolerance
    )
    sys.stdout.write(formats.as_json(report)) if as_json else _show(report)
    for file, form in files:
        _write(file, form(report), "w")
    _conclude(report)


def check(
    app: App,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE[:TOOL]", help="Skip a rule, or skip it for one tool. Repeatable."
        ),
    ] = None,
    deploy: Annotated[
        bool,
        typer.Option("--deploy", help="Instead, list what deploying APP would break."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Look for mistakes in APP's tools and instructions. Exits with 1 if it finds any.

    It calls no model. The rules are:

    * `thin-description`: a description has under 5 words, or a sub-agent has none.
    * `undescribed-argument`: an argument has neither a description nor a list of values.
    * `confusable-tools`: two tools share 60% of their word stems, and neither names the other.
    * `no-undo`: a write has no undo hook.
    * `no-summary`, `no-precondition`: an irreversible tool lacks one.
    * `rule-in-prompt`: the instructions state an access rule, which only code can enforce. Only
      common English phrasings are recognised.
    * `blind-rule`: a tool has `allow_untrusted=True`, and its `auto_approve` rule reads no facts.
    * `pending-lock`: a mutation can return `Pending`, and all its calls take one lock.

    It cannot see instructions that a hook writes.

    `--deploy` compares APP with the open runs, waiting approvals, schedules and business keys of
    `LATCHWORK_TASK_QUEUE`. It reads `LATCHWORK_DATABASE_URL` or a running `latchwork dev`, and
    changes nothing.
    """
    if deploy:
        if ignore:
            raise CommandError("--ignore is for the lints, and does not apply to --deploy.")
        _check_deploy(app, as_json=as_json)
    from latchwork.evals.lints import RULES, lint

    ignored = set(ignore or ())
    for rule in {each.partition(":")[0] for each in ignored} - RULES.keys():
        raise CommandError(f"There is no rule {rule!r}. {suggest(rule, RULES)}")
    agents = apps.import_agents(app)
    for agent in agents:
        agent.define({})  # Unlike a worker, this checks the declaration without a model's key.
    found = [f for f in lint(agents) if not ignored & {f.rule, f"{f.rule}:{f.subject}"}]
    if as_json:
        print_json(found)
    elif found:
        rows = ((f.agent, f.subject, exact(f.rule, "yellow"), f.message) for f in found)
        print_table(("agent", "where", "rule", "finding"), rows)
    else:
        say(f"Nothing found in {', '.join(agent.name for agent in agents)}.", "green")
    raise typer.Exit(1 if found else 0)


def _check_deploy(app: str, *, as_json: bool) -> NoReturn:
    """Print what deploying an app would break, and exit with 1 if that is anything."""
    from latchwork.evals.deploy import breakages
    from latchwork.worker import Worker

    settings = Settings(migrate=False)
    if not settings.database_url:
        if settings.url or not (running := local.find()):
            raise CommandError("--deploy reads the database. Set LATCHWORK_DATABASE_URL.")
        settings.database_url = running.database_url
    worker = Worker(apps.import_agents(app), settings)
    found = with_database(lambda db: breakages(db.pool, settings.task_queue, worker), settings)
    if as_json:
        print_json(found)
    else:
        for each in found:
            out.print(exact(f"{each.rule} {each.subject} ({each.agent})", "yellow"))
            for line in each.message.splitlines():
                out.print(exact(f"  {line}"))
        verdict = f"has {len(found)} finding{'s' * (len(found) > 1)}" if found else "breaks nothing"
        say(f"Deploying {worker.version} on the task queue {settings.task_queue} {verdict}.")
    raise typer.Exit(1 if found else 0)


def _plan(suite: "Suite", app: str | None, model: str | None) -> dict[str, Agent]:
    """Load the app and return the agent that will run each case, after printing any warnings."""
    from latchwork.evals.planning import plan
    from latchwork.worker import Worker

    if not (app := app or suite.app):
        raise CommandError(f"Name the app: `latchwork eval {suite.document.path} APP`.")
    for case in suite.cases:
        case.model = model or case.model
    planned = plan(suite, apps.import_agents(app))
    served = with_sub_agents(dict.fromkeys(planned.values()))
    Worker(served)  # The constructor checks every declaration.
    for message in apps.price_warnings(served):
        warn(message)
    if live := dict.fromkeys(name for case in suite.cases for name in case.live):
        warn(f"The suite lets these tools really run: {', '.join(live)}.")
    return planned


async def _trials(
    cases: Sequence["EvalCase"], agents: Mapping[str, Agent], repeat: int, concurrency: int
) -> dict[str, list["TrialResult"]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from latchwork.cli.hosting.local_stack import clear_temporal_environment
    from latchwork.evals.running import run_trials, temporary_harness

    terminal.show_logs()
    clear_temporal_environment()
    say("Starting a throwaway Temporal and Postgres", "dim")
    columns = (BarColumn(), MofNCompleteColumn(), "trials,", "{task.fields[failed]} failed")
    async with temporary_harness() as harness:
        with (
            Progress(*columns, TimeElapsedColumn(), console=err) as progress,
            apps.locating_errors(),
        ):
            bar = progress.add_task("", total=len(cases) * repeat, failed=0)

            def advance(outcome: "TrialResult") -> None:
                failed = progress.tasks[bar].fields["failed"] + bool(outcome.failures)
                progress.update(bar, advance=1, failed=failed)

            return await run_trials(
                harness, cases, agents, repeat=repeat, concurrency=concurrency, on_trial=advance
            )


def _show(report: "Report") -> None:
    rows = (
        (
            exact(f"{case.passed}/{len(case.trials)}", "red" if case.failures else "green"),
            f"{fmean(trial.turns for trial in case.trials):.1f}",
            Text("\n").join([exact(case.name), *(exact(f"  {f}", "red") for f in case.failures)]),
        )
        for case in report.cases
    )
    print_table(("passed", "turns", "case"), rows)
    if report.selection:
        out.print()
        confusion = (
            (expected, str(count), exact(tool, "" if tool == expected else "red"))
            for expected, row in report.selection.confusion.items()
            for tool, count in row.items()
        )
        print_table(("expected", "times", "chosen"), confusion)
    lines = report.figures()
    if compared := report.comparison:
        lines += [("  worse", str(change)) for change in compared.worse]
        lines += [("  better", str(change)) for change in compared.better]
        lines += [("  new", name) for name in compared.added]
        lines += [("  not run", name) for name in compared.missing]
    out.print()
    for label, value in lines:
        terminal.print_hanging(out, Text(label.ljust(17), "bold"), exact(value))


def _conclude(report: "Report") -> None:
    for warning in report.warnings:
        warn(warning)
    for objection in report.objections:
        say(f"Failed: {objection}", "bold red")
    if report.objections:
        raise typer.Exit(1)
    say("Passed.", "bold green")


def _write(path: Path, text: str, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
