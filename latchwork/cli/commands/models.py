"""`latchwork models`. It calls the providers from this process, and needs no API or database."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from latchwork.cli import terminal
from latchwork.cli.errors import CommandError
from latchwork.cli.options import AsJson
from latchwork.names import DEFAULT_TENANT

if TYPE_CHECKING:
    from latchwork.gateway import Model
    from latchwork.gateway.checking import FeatureCheck

app = typer.Typer(help="Try the models that are configured here.", no_args_is_help=True)

_STYLES = {"ok": "green", "no": "yellow", "failed": "red"}


@app.command()
def check(
    alias: Annotated[
        str | None,
        typer.Argument(metavar="[ALIAS]", help="An alias or a spec. By default, every alias."),
    ] = None,
    region: Annotated[str | None, typer.Option(help="Use the endpoints in this region.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try a model and its fallbacks with a dozen small requests each, which cost a few cents.

    Run it with the worker's environment and latchwork.toml. It exits with 1 if a check fails. A
    feature that shows "no" is one that the model lacks, and that an agent can do without. With
    `--tenant`, it uses what the `model_credentials` hook gives that tenant.
    """
    from latchwork.config import config_path
    from latchwork.gateway import resolve
    from latchwork.gateway.config import alias_names

    if not (specs := [alias] if alias else alias_names()):
        raise CommandError(f"{config_path()} declares no model. Name one, such as openai:NAME.")
    models: list[Model] = []
    for main in (resolve(spec).in_region(region) for spec in specs):
        for model in (main.model_copy(update={"fallbacks": ()}), *main.fallbacks):
            models += [] if model in models else [model]
    results = asyncio.run(_check(models, region, shows_tables=not as_json))
    if as_json:
        terminal.print_json(results)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


async def _check(
    models: "list[Model]", region: str | None, *, shows_tables: bool
) -> "list[FeatureCheck]":
    from latchwork.gateway import Gateway
    from latchwork.gateway.accounts import load_hook
    from latchwork.gateway.checking import ModelChecker
    from latchwork.settings import Settings

    settings, results = Settings(), []
    gateway = Gateway(load_hook(settings.model_credentials))
    tenant = settings.tenant or DEFAULT_TENANT
    if settings.tenant and not settings.model_credentials:
        terminal.warn("LATCHWORK_MODEL_CREDENTIALS is not set, so no tenant has its own account.")
    try:
        for model in models:
            terminal.say(f"Checking {model.label} ...", "dim")
            checker = ModelChecker(gateway, await gateway.account(model, tenant, region))
            found = [result async for result in checker.checks()]
            results += found
            if shows_tables:
                terminal.print_table(
                    ["model", "check", "result", "detail"],
                    (
                        [
                            it.model,
                            it.check,
                            terminal.exact(it.status, _STYLES.get(it.status, "")),
                            it.detail,
                        ]
                        for it in found
                    ),
                )
    finally:
        await gateway.aclose()
    return results
