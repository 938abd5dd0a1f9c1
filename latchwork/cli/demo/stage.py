"""Starting the demo's runs, deciding their approvals, and printing a short view of each."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from rich.text import Text

from latchwork.cli import terminal
from latchwork.cli.errors import CommandError
from latchwork.cli.hosting.local_stack import LocalStack
from latchwork.cli.render.following import Follower
from latchwork.cli.render.prompts import ask, print_approval
from latchwork.cli.render.steps import TEXT_COLUMN, print_step
from latchwork.cli.terminal import exact, out, plain
from latchwork.client import Client
from latchwork.machine.call import Effect
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.steps import Step
from latchwork.store.auth import keys
from latchwork.store.db.database import open_database
from latchwork.store.rows import RULE
from latchwork.text import as_text, shorten
from latchwork.views import Approval, Run

_NO_MODEL = (StopReason.MODEL_ERROR, StopReason.PROVIDER_DENIED, StopReason.PROVIDER_UNAVAILABLE)
_ARGUMENT_CHARACTERS = 24


@dataclass(frozen=True)
class DemoStage:
    """What the scenes use to run agents.

    Attributes:
        stack: The demo's local stack.
        client: A client that may start runs and decide approvals.
        interactive: Whether a person at the terminal decides the approvals.
    """

    stack: LocalStack
    client: Client
    interactive: bool

    @classmethod
    @asynccontextmanager
    async def open(cls, app: str, *, interactive: bool) -> AsyncIterator[Self]:
        """Run a local stack for as long as the block lasts.

        Args:
            app: The module that the worker serves.
            interactive: Whether a person at the terminal decides the approvals.
        """
        async with LocalStack.open(app) as stack:
            async with open_database(stack.settings) as database:
                # Steps show the key's name as the decider, so name it after whoever decides.
                name = "you" if interactive else "demo"
                key = await keys.create(database.pool, name, ["run", "approve"])
            async with Client(stack.local.url, key) as client:
                yield cls(stack, client, interactive)

    async def run(
        self, agent: str, input: Any, *, user: str | None = None, objection: str | None = None
    ) -> Run:
        """Start a run and print it until it is at rest.

        Args:
            agent: The agent's name.
            input: The run's input.
            user: The customer on whose behalf it acts.
            objection: As for `finish`.
        """
        return await self.finish(await self.start(agent, input, user=user), objection)

    async def start(self, agent: str, input: Any, *, user: str | None = None) -> Follower:
        """Start a run, print its input, and return a follower for its steps.

        Args:
            agent: The agent's name.
            input: The run's input.
            user: The customer on whose behalf it acts.
        """
        run = await self.client.start(agent, input, user=user)
        out.print()
        _line(user or "input", as_text(input), "bold")
        return Follower(self.client, run.id, show=_show)

    async def finish(self, follower: Follower, objection: str | None = None) -> Run:
        """Follow a run through its approvals, print its outcome, and return it.

        Args:
            follower: The follower from `start`.
            objection: With no terminal, the demo rejects approvals for this reason. If there is no
                objection, it approves them.

        Raises:
            CommandError: The model could not be used.
        """

        async def decide_alone(client: Client, approval: Approval) -> bool:
            out.print()
            if objection:
                narrate(f"With no terminal to ask at, the demo rejects this: {approval.summary}")
                await client.reject(approval.id, objection)
            else:
                print_approval(approval, out)
                narrate("With no terminal to ask at, the demo approves this itself.")
                await client.approve(approval.id)
            return True

        run = await follower.through_approvals(ask if self.interactive else decide_alone)
        if run.stop and run.stop.reason in _NO_MODEL:
            raise CommandError(f"The demo cannot go on without its model. {run.stop.detail}")
        if run.status is RunStatus.SUCCEEDED:
            _line("answer", as_text(run.output), "bold green")
        elif run.stop:  # For a halt, the guard's step has already printed the detail.
            detail = "" if run.status is RunStatus.HALTED else f" {run.stop.detail}"
            _line(run.status, f"Reason: {run.stop.reason}.{detail}", "bold yellow")
        else:
            _line(run.status, "Left undecided, so the call does not start.", "bold yellow")
        return run


def heading(title: str, story: str) -> None:
    """Print the start of a scene.

    Args:
        title: The scene's title.
        story: What the scene will try.
    """
    out.print()
    out.rule(plain(title, "bold cyan"), align="left", style="cyan")
    narrate(story)


def narrate(text: str, style: str = "") -> None:
    """Print a paragraph, wrapped to the terminal's width.

    Args:
        text: The paragraph.
        style: A Rich style.
    """
    terminal.print_hanging(out, Text(), plain(text, style))


def _line(label: str, text: str, style: str) -> None:
    terminal.print_hanging(out, exact(f"    {label} ".ljust(TEXT_COLUMN), style), plain(text))


def _show(step: Step) -> None:
    """Print a step briefly, leaving out the results of reads and whatever another line says."""
    match step.kind, step.status:
        case ("approval", "pending") | ("model", "answer") | ("input" | "epoch" | "run", _):
            return
        case "model", _ if not step.text:
            return
        case "approval", _ if step.detail.get("decided_by") != RULE:
            step = step.model_copy(update={"text": None})
        case "tool", "succeeded":
            result = shorten(" ".join((step.text or "").split()), max(out.width - TEXT_COLUMN, 20))
            step = step.model_copy(update={"text": None if step.effect is Effect.READ else result})
    arguments = step.arguments and {
        name: shorten(value, _ARGUMENT_CHARACTERS) if isinstance(value, str) else value
        for name, value in step.arguments.items()
    }
    print_step(step.model_copy(update={"arguments": arguments}), console=out)
