"""`latchwork webhooks`, which lists webhooks and their deliveries, and sends events again."""

from collections.abc import Callable
from typing import Annotated

import typer

from latchwork.cli import terminal
from latchwork.cli.connections import with_client
from latchwork.cli.options import AsJson, LimitOption
from latchwork.client import Client
from latchwork.views import DeliveryStatus, WebhookDelivery, WebhookProgress

PROGRESS_COLUMNS: dict[str, Callable[[WebhookProgress], str]] = {
    "status": lambda it: "stopped" if it.stopped else "paused" if it.paused_until else "active",
    "backlog": lambda it: f"{it.backlog:,}",
    "oldest": lambda it: f"{it.age:,.0f} s" if it.backlog else "-",
    "given up": lambda it: f"{it.given_up:,}",
    "last error": lambda it: it.error or "-",
}

app = typer.Typer(
    help="List webhooks and their deliveries, and send events again. This needs `admin`.",
    no_args_is_help=True,
)


@app.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List each webhook, with its undelivered events and its last error."""
    terminal.print_listing(
        with_client(lambda client: client.webhooks()),
        {
            "name": lambda hook: hook.name,
            "queue": lambda hook: hook.task_queue,
            **PROGRESS_COLUMNS,
        },
        "There are no webhooks.",
        as_json,
    )


@app.command()
def resume(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its name in latchwork.toml.")],
    queue: Annotated[
        str | None, typer.Option(help="The task queue, if several have a webhook of this name.")
    ] = None,
) -> None:
    """Restart a stopped or paused webhook, and resend the events whose delivery was given up."""
    resumed = with_client(lambda client: client.resume_webhook(name, queue=queue))
    terminal.say(f"Resumed {name}. Events to deliver: {resumed.backlog}.")


@app.command()
def deliveries(
    webhook: Annotated[str | None, typer.Option(help="Only this webhook's or endpoint's.")] = None,
    status: Annotated[DeliveryStatus | None, typer.Option(help="Only with this status.")] = None,
    run: Annotated[str | None, typer.Option(help="Only about this run.")] = None,
    limit: LimitOption = 20,
    as_json: AsJson = False,
) -> None:
    """List deliveries, newest first. One that has arrived is kept for 7 days."""

    async def newest(client: Client) -> list[WebhookDelivery]:
        found: list[WebhookDelivery] = []
        async for delivery in client.deliveries(webhook=webhook, status=status, run=run):
            if len(found) == limit:
                terminal.say(f"These are the newest {limit}. --limit shows more.", "dim")
                break
            found.append(delivery)
        return found

    terminal.print_listing(
        with_client(newest),
        {
            "delivery": lambda each: each.id,
            "webhook": lambda each: each.webhook,
            "event": lambda each: each.event,
            "run": lambda each: each.run,
            "status": lambda each: each.status + (f" ({each.error})" if each.error else ""),
            "tries": lambda each: str(each.tries),
        },
        "No delivery matches.",
        as_json,
    )


@app.command()
def resend(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Ids from `latchwork webhooks deliveries`.")
    ],
) -> None:
    """Send deliveries again, each with the same id, even if it has arrived before."""

    async def queue_each(client: Client) -> None:
        for id in ids:
            delivery = await client.resend_delivery(id)
            terminal.say(f"Queued {delivery.event} of {delivery.run} for {delivery.webhook}.")

    with_client(queue_each)
