"""The demo's scenes.

The narration says only what will be tried. Every outcome is read from a real run or from an
example's database, so the demo cannot claim something that did not happen.
"""

import os
import signal
from pathlib import Path

from latchwork.cli.demo import payables
from latchwork.cli.demo.stage import DemoStage, heading, narrate
from latchwork.cli.terminal import out, print_table
from latchwork.examples.refund_desk.agent import open_shop
from latchwork.examples.refund_desk.shop import Shop
from latchwork.machine.run import RunStatus


def introduce(model: str | None, *, unpriced: bool, interactive: bool) -> None:
    """Say which parts of the demo are real, and who will decide the approvals.

    Args:
        model: The real model's name, or None if the models are scripted.
        unpriced: Whether that model's price is unknown.
        interactive: Whether there is a terminal at which to ask.
    """
    which = (
        f"The examples use the model {model}."
        if model
        else "No model is called: a script takes its place. --model uses a real one."
    )
    price = " Its price is unknown, so the ceilings on cost do not hold." if unpriced else ""
    narrate("Latchwork demo", "bold")
    narrate(f"{which}{price} Temporal, Postgres, the worker and the ledgers are real.")
    narrate(
        "You will be asked to decide the approvals."
        if interactive
        else "There is no terminal, so the demo decides the approvals itself."
    )
    narrate("Starting the servers and a worker.", "dim")


async def play(stage: DemoStage, notes: Path) -> None:
    """Run every scene in order, and then print the payments that were made.

    Args:
        stage: Starts and prints the runs.
        notes: The folder that the weekly digest reads and writes to.
    """
    await payables.play(stage)
    async with open_shop() as shop:
        await _small_refund(stage, shop)
        await _killed_worker(stage)
        await _forbidden_refunds(stage)
        await _invented_tool(stage)
        await _stuck_loop(stage)
        await _digest(stage, notes)
        _ledger(shop)
    out.print()
    narrate("To run these agents yourself, start `latchwork dev`.")


async def _small_refund(stage: DemoStage, shop: Shop) -> None:
    heading(
        "4. A small refund, asked for twice",
        "Under $100, a rule in code approves. The second request is a separate run.",
    )
    for _ in range(2):
        await stage.run("refunds", "Please refund the cracked teapot in order 20114.", user="alice")
    out.print()
    narrate(f"Payments in the shop's ledger after both runs: {len(shop.ledger())}.", "bold")


async def _killed_worker(stage: DemoStage) -> None:
    heading(
        "5. A large refund, and a worker killed while it waits",
        "From $100 up, a person decides. A waiting run needs no worker to stay alive.",
    )
    follower = await stage.start("refunds", "Please refund order 20115.", user="alice")
    run = await follower.until_at_rest()
    out.print()
    if run.status is RunStatus.WAITING:
        worker = stage.stack.worker
        narrate(f"The run waits for approval. Killing the worker: kill -9 {worker.pid}", "bold red")
        os.kill(worker.pid, signal.SIGKILL)
        status = await worker.exit_status()
        [approval, *_] = await stage.client.approvals(status=None, run=run.id)
        narrate(f"The worker is dead (exit status {status}). The approval is {approval.status}.")
        await stage.stack.replace_worker()
        narrate(f"A new worker is up, as process {stage.stack.worker.pid}.", "bold green")
    else:
        narrate("The model asked for no approval, so the worker is left alone.")
    await stage.finish(follower)


async def _forbidden_refunds(stage: DemoStage) -> None:
    heading(
        "6. Refunds that must not happen",
        "Bob asks for Alice's order. Then a model, scripted to be reckless, tries to refund a "
        "gift card as its first act, and tries again.",
    )
    await stage.run("refunds", "Please refund order 20116.", user="bob", objection="Not his.")
    await stage.run("eager", "Refund my gift card, order 20117.", user="alice")


async def _invented_tool(stage: DemoStage) -> None:
    heading("7. An invented tool", "This model is scripted to call a tool that does not exist.")
    await stage.run("inventive", "Where is order 20119?", user="bob")


async def _stuck_loop(stage: DemoStage) -> None:
    heading("8. A loop", "This model is scripted to make the same call for ever.")
    await stage.run("looping", "Tell me when order 20119 arrives.", user="bob")


async def _digest(stage: DemoStage, notes: Path) -> None:
    hint = " Reject the first draft to see it explain." if stage.interactive else ""
    heading(
        "9. A weekly digest",
        f"Another agent reads a folder of notes, and must ask before it writes there.{hint}",
    )
    before = set(notes.iterdir())
    run = await stage.run("digest", {"folder": str(notes)}, objection="The week is not over yet.")
    if await stage.client.approvals(status="rejected", run=run.id):
        await stage.run("digest", {"folder": str(notes)})
    added = sorted(path.name for path in set(notes.iterdir()) - before)
    out.print()
    narrate(f"New in the folder: {', '.join(added) or 'nothing'}.", "bold")


def _ledger(shop: Shop) -> None:
    heading("The shop's ledger", "Every payment made above, read from the shop's own database.")
    out.print()
    if not (receipts := shop.ledger()):
        narrate("It is empty.")
        return
    print_table(
        ["confirmation", "order", "amount", "item"],
        [(each.confirmation, each.order, f"${each.amount}", each.item) for each in receipts],
    )
