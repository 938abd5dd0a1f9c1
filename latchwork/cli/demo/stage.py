"""Starting the demo's runs, deciding their approvals, and printing a short view of each."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from rich.text import Text

from latchwork.api.backend import Backend, Connections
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
from latchwork.store.db import clock, tenancy
from latchwork.store.rows import RULE
from latchwork.testing.time_travel import MovableClock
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
        backend: The demo's own connections to the stack's servers.
        clock: Moves the stack's clock.
    """

    stack: LocalStack
    client: Client
    interactive: bool
    backend: Backend
    clock: MovableClock

    @classmethod
    @asynccontextmanager
    async def open(cls, app: str, *, interactive: bool) -> AsyncIterator[Self]:
        """Run a local stack for as long as the block lasts.

        Args:
            app: The module that the worker serves.
            interactive: Whether a person at the terminal decides the approvals.
        """
        async with LocalStack.open(app) as stack, AsyncExitStack() as exits:
            connections = Connections(stack.settings)
            exits.push_async_callback(connections.aclose)
            backend = await connections.open()
            key = await keys.create(backend.pool, _decider(interactive), ["run", "approve"])
            async with Client(stack.local.url, key) as client:
                yield cls(stack, client, interactive, backend, MovableClock(backend))

    @asynccontextmanager
    async def in_tenant(self, tenant: str, role: str) -> AsyncIterator[Self]:
        """Create a tenant, and yield a stage whose client belongs to it.

        Args:
            tenant: The tenant's name.
            role: The permission with which the client decides approvals.
        """
        url, admin_key = self.stack.local.url, self.stack.local.key
        async with Client(url, admin_key) as admin, Client(url, admin_key, tenant=tenant) as inside:
            await admin.create_tenant(tenant)
            permissions = ["run", role, "latchwork:callback"]
            created = await inside.create_key(_decider(self.interactive), permissions)
        async with Client(url, created.key) as client:
            yield replace(self, client=client)

    async def now(self) -> datetime:
        """Return the time on the stack's clock."""
        return await clock.now(self.backend.pool)

    async def advance(self, by: timedelta) -> None:
        """Move the stack's clock forward, and return once the runs have reacted.

        Args:
            by: How far.
        """
        with tenancy.everywhere():
            await self.clock.advance(by, is_served=True)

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

    async def start(self, agent: str, input: Any, **options: Any) -> Follower:
        """Start a run, print its input, and return a follower for its steps.

        Args:
            agent: The agent's name.
            input: The run's input.
            **options: Those of `Client.start`, such as `user`.
        """
        run = await self.client.start(agent, input, **options)
        out.print()
        _line(run.user or "input", as_text(input), "bold")
        return Follower(self.client, run.id, show=_show)

    async def finish(
        self,
        follower: Follower,
        objection: str | None = None,
        end_wait: Callable[[Run], Awaitable[bool]] | None = None,
    ) -> Run:
        """Follow a run through its approvals, print its outcome, and return it.

        Args:
            follower: The follower from `start`.
            objection: With no terminal, the demo rejects approvals for this reason. If there is no
                objection, it approves them.
            end_wait: Brings about what a waiting run waits for, and returns whether it could.

        Raises:
            CommandError: The model could not be used.
        """

        async def decide_alone(client: Client, approval: Approval) -> bool:
            out.print()
            print_approval(approval, out)
            if objection:
                narrate("With no terminal to ask at, the demo rejects this itself.")
                await client.reject(approval.id, objection)
            else:
                narrate("With no terminal to ask at, the demo approves this itself.")
                await client.approve(approval.id)
            return True

        decide = ask if self.interactive else decide_alone
        run = await follower.through_approvals(decide)
        while end_wait and run.status is RunStatus.WAITING and await end_wait(run):
            run = await follower.through_approvals(decide)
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


def _decider(interactive: bool) -> str:
    """Return the name for the demo's keys, which steps show as the one who decided."""
    return "you" if interactive else "demo"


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
