"""The list of all commands, grouped and ordered as `--help` shows them."""

import os
from collections.abc import Callable
from typing import Any

import typer

from latchwork.cli.commands import (
    attachments,
    backups,
    bulk,
    dev,
    endpoints,
    evals,
    init,
    keys,
    mcp,
    models,
    operating,
    production,
    reading,
    record,
    run,
    schedules,
    slack,
    steering,
    tenants,
    toolsets,
    waits,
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
        reading.timeline,
        reading.approvals,
        attachments.attachments,
        reading.agents,
        toolsets.toolsets,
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
        waits.callback,
        waits.end_wait,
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
app.add_typer(toolsets.app, name="calls", rich_help_panel="Approve and control runs")
app.add_typer(record.audit, name="audit", rich_help_panel="Recorded runs")
app.add_typer(mcp.app, name="mcp", rich_help_panel="Production")
app.add_typer(models.app, name="models", rich_help_panel="Evaluate")
app.add_typer(keys.app, name="keys", rich_help_panel="Production")
app.add_typer(tenants.app, name="tenants", rich_help_panel="Production")
app.add_typer(webhooks.app, name="webhooks", rich_help_panel="Production")
app.add_typer(endpoints.app, name="endpoints", rich_help_panel="Production")
app.add_typer(slack.app, name="slack", rich_help_panel="Production")
app.add_typer(operating.tools, name="tools", rich_help_panel="Production")


def _act_in(tenant: str | None) -> None:
    if tenant is not None:
        if not tenant:  # An empty variable counts as unset, which would mean the default tenant.
            raise typer.BadParameter("It is empty.")
        os.environ["LATCHWORK_TENANT"] = tenant


def _takes_tenant(tenant: str = typer.Option(None, hidden=True, callback=_act_in)) -> None:
    """Declare `--tenant`. It is hidden, since most installations have only one."""


def command_line() -> Any:
    """Return the `latchwork` command, in which every subcommand also takes `--tenant`."""
    holder = typer.Typer(add_completion=False)
    holder.command()(_takes_tenant)
    [option] = typer.main.get_command(holder).params
    option.expose_value = False
    everything: list[Any] = [typer.main.get_command(app)]
    for each in everything:  # The loop appends each group's commands.
        each.params.append(option)
        everything += getattr(each, "commands", {}).values()
    return everything[0]
