"""Every command, in the order of `--help`."""

import typer

from latchwork.cli import demo, production

app = typer.Typer(
    help="Run LLM agents as durable state machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(demo.demo)
app.command()(production.worker)
