"""`worker`, `serve` and `migrate`: on a Temporal and a Postgres that the operator runs."""

import asyncio
import logging
from typing import Annotated

import typer

from latchwork.cli.errors import CommandError
from latchwork.cli.stopping import run_service, run_to_end
from latchwork.cli.terminal import say, show_logs, warn


def worker(
    app: Annotated[str, typer.Argument(metavar="APP", help="A Python file or a module's name.")],
) -> None:
    """Run APP's agents, on TEMPORAL_ADDRESS and LATCHWORK_DATABASE_URL.

    On SIGTERM it takes no new work, and running calls get LATCHWORK_DRAIN_SECONDS to finish.
    """
    from latchwork.cli import apps
    from latchwork.settings import Settings

    settings = Settings()
    agents = apps.load(app)
    if complaints := list(apps.unpriced(agents)):
        raise CommandError("\n".join(complaints))
    show_logs()
    run_service(apps.work(agents, settings, say))
    say("The worker has stopped.")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Serve the REST API, on TEMPORAL_ADDRESS and LATCHWORK_DATABASE_URL.

    On SIGTERM it takes no new requests, and those under way get LATCHWORK_DRAIN_SECONDS to finish.
    """
    from latchwork.cli.hosting import listen, serving_api
    from latchwork.settings import Settings
    from latchwork.workflows.connection import TemporalUnreachable, connect

    async def until_stopped(settings: Settings) -> None:
        async with serving_api(settings, listen(port, host)) as url:
            say(f"Serving the API at {url}")
            try:
                await connect(settings)
            except TemporalUnreachable as error:
                warn(f"{error}\nRuns are accepted meanwhile, and start once Temporal answers.")
            await asyncio.Event().wait()

    show_logs()
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    run_service(until_stopped(Settings()))
    say("The API has stopped.")


def migrate() -> None:
    """Bring the schema at LATCHWORK_DATABASE_URL up to date."""
    from latchwork.settings import Settings
    from latchwork.store.database import open_database

    async def open_once() -> None:
        async with open_database(Settings(migrate=True)):
            say("The schema is up to date.")

    run_to_end(open_once())
