"""The list of all commands, grouped and ordered as `--help` shows them."""

from collections.abc import Callable

import typer

from latchwork.cli.commands import (
    backups,
    bulk,
    dev,
    evals,
    init,
    keys,
    mcp,
    operating,
    production,
    reading,
    record,
    run,
    schedules,
    steering,
    webhooks,
)
from latchwork.cli.demo.command import demo

app = typer.Typer(
    help="Run LLM agents as durable state machines.\n\n"
    "New here? Try `latchwork demo`, then `latchwork init`. Commands that read or control runs "
    "use the API at `LATCHWORK_URL`, or else the `latchwork dev` that is running on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo, init.init, run.run, dev.dev],
    "Inspect": [
        reading.runs,
        reading.show,
        reading.approvals,
        reading.agents,
        operating.incidents,
        operating.usage,
    ],
    "Approve and control runs": [
        steering.approve,
        steering.reject,
        steering.cancel,
        steering.resume,
        bulk.cancel_all,
        bulk.resume_all,
        steering.release,
        steering.send,
        steering.undo,
    ],
    "Evaluate": [evals.evaluate, evals.check],
    "Recorded runs": [record.replay, record.export, record.fork, record.diff, operating.erase],
    "Production": [production.worker, production.serve, production.migrate, production.retire],
    "Backups": [backups.backup, backups.restore, backups.restored],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command("eval" if command is evals.evaluate else None, rich_help_panel=panel)(command)
app.add_typer(schedules.app, name="schedules", rich_help_panel="Production")
app.add_typer(record.audit, name="audit", rich_help_panel="Recorded runs")
app.add_typer(mcp.app, name="mcp", rich_help_panel="Production")
app.add_typer(keys.app, name="keys", rich_help_panel="Production")
app.add_typer(webhooks.app, name="webhooks", rich_help_panel="Production")
app.add_typer(operating.tools, name="tools", rich_help_panel="Production")
