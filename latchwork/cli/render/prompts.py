"""Showing an approval or a run's question in full, and reading the person's reply."""

import asyncio
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from latchwork.cli import terminal
from latchwork.cli.stopping import first_of
from latchwork.cli.terminal import discard_typeahead, err, exact, literal, plain, say
from latchwork.client import ApiError, Client
from latchwork.decimals import read_json
from latchwork.views import Approval, OpenQuestion

_CHOICES = "[a]pprove, [e]dit, [r]eject or [l]eave for later"


def print_approval(approval: Approval, console: Console = err) -> None:
    """Print an approval in a frame. Nothing is shortened, since a person decides on what is shown.

    Args:
        approval: The approval.
        console: Where to print.
    """
    lines = [exact(approval.summary, "bold")]
    if approval.note:
        lines.append(exact(approval.note, "yellow"))
    if approval.not_before:
        lines.append(exact(f"It starts at {terminal.timestamp(approval.not_before)}.", "yellow"))
    if approval.votes_needed > 1:
        so_far = ", ".join(approval.votes) or "nobody"
        lines.append(exact(f"Needs {approval.votes_needed} people. So far: {so_far}.", "yellow"))
    if approval.escalated_to:
        lines.append(exact(f"Escalated to {', '.join(approval.escalated_to)}.", "yellow"))
    if approval.changes:
        lines.append(Text("What changed:", "dim"))
    for name, change in approval.changes.items():
        was, now = literal(change["was"]), literal(change["now"])
        lines.append(exact(f"  {name}: was {was}, now {now}", "yellow"))
    lines += _section("Facts", approval.facts)
    lines += _section(f"Arguments of {approval.tool}", approval.arguments)
    if approval.attachments:
        lines.append(
            exact(f"Attachments, which `latchwork attachments {approval.id}` saves:", "dim")
        )
    for file in approval.attachments:
        lines.append(exact(f"  {file.number}. {file.filename}, {file.size:,} bytes"))
    if approval.context:
        lines += _section("The caller's own words, unverified", {"context": approval.context})
    console.print(exact(f"╭ {approval.id} for {approval.agent}, in {approval.run}", "magenta"))
    terminal.print_quoted(console, lines)
    console.print(exact(f"╰ {_status_line(approval)}", "magenta"))


async def ask(client: Client, approval: Approval) -> bool:
    """Show an approval, ask the person at the terminal to decide it, and send their decision.

    Args:
        client: The API's client.
        approval: A pending approval.

    Returns:
        Whether the approval is now decided, here or elsewhere. False leaves it for later.
    """
    discard_typeahead()
    say()
    print_approval(approval)
    while True:
        try:
            decision = await first_of(_choose(approval), _decided_elsewhere(client, approval))
        except EOFError:
            say()
            return False
        try:
            return await _carry_out(client, approval, decision)
        except ApiError as error:
            # 403 means that this person may not decide, and 409 that the approval is closed.
            # 422 means that the arguments or the reason were refused, so they are asked again.
            if error.status not in (403, 409, 422):
                raise
            say(error.detail, "red")
            if error.status != 422:
                return error.status == 409


async def answer_question(client: Client, run_id: str, question: OpenQuestion) -> bool:
    """Show a question, and send the answer that is typed.

    Args:
        client: The API's client.
        run_id: The run that asks.
        question: One of its open questions.

    Returns:
        Whether the question is now closed, here or elsewhere. False leaves it for later.
    """
    discard_typeahead()
    terminal.print_hanging(err, exact(f"Question {question.id}: ", "bold"), plain(question.text))
    try:
        if answer := (await _answer("Your answer, or Enter to leave it for later: ")).strip():
            await client.send(run_id, answer, question=question.id)
    except EOFError:
        return False
    except ApiError as error:
        if error.status != 409:
            raise
        say(error.detail, "red")
    return bool(answer)


async def _carry_out(client: Client, approval: Approval, decision: tuple[str, Any]) -> bool:
    match decision:
        case "approve", arguments:
            # An approval that needs several people's votes can still be pending after this one.
            return (await client.approve(approval.id, arguments=arguments)).status == "approved"
        case "reject", reason:
            await client.reject(approval.id, reason or None)
    return decision[0] != "leave"


async def _choose(approval: Approval) -> tuple[str, Any]:
    while True:
        match (await _answer(f"{approval.tool}: {_CHOICES}? ")).strip().lower():
            case "a" | "approve" | "y" | "yes":
                return "approve", None
            case "e" | "edit":
                if (edited := await _edit(approval)) is not None:
                    return "approve", edited
            case "r" | "reject" | "n" | "no":
                return "reject", (await _answer("Reason, which the model reads: ")).strip()
            case "l" | "leave" | "later":
                return "leave", None


async def _decided_elsewhere(client: Client, approval: Approval) -> tuple[str, Any]:
    while approval.status == "pending":
        await asyncio.sleep(1)
        # The prompt may stay open for hours, so it must survive a restart of the API.
        with suppress(ApiError):
            approval = await client.approval(approval.id)
    say(f"\nMeanwhile it was {approval.status}.", "yellow")
    return "decided elsewhere", None


async def _edit(approval: Approval) -> dict[str, Any] | None:
    say("Type a new value, or press Enter to keep one.")
    edited = {name: await _new_value(name, value) for name, value in approval.arguments.items()}
    discard_typeahead()
    terminal.print_quoted(err, _section(f"Arguments of {approval.tool}", edited))
    confirmed = (await _answer("Approve with these arguments? [y/N] ")).strip().lower()
    return edited if confirmed in ("y", "yes") else None


async def _new_value(name: str, current: Any) -> Any:
    while typed := await _answer(f"  {name} [{literal(current)}]: "):
        if isinstance(current, str) and not typed.startswith('"'):
            return typed
        try:
            return read_json(typed)
        except ValueError as error:
            say(f"That is not JSON ({error}). Put text in double quotes.", "red")
    return current


async def _answer(question: str) -> str:
    """Read a line like `input`, but without blocking the event loop, which may serve the API."""
    err.print(exact(question, "bold"), end="")
    loop, typed, stdin = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    loop.add_reader(stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(stdin)
    if not (line := os.read(stdin, 65536)):
        raise EOFError
    return line.decode(errors="replace").removesuffix("\n")


def _status_line(approval: Approval) -> str:
    if approval.status == "pending":
        return f"Pending until {terminal.timestamp(approval.expires_at)}"
    by = f", decided by {approval.decided_by}" if approval.decided_by else ""
    return approval.status.title() + by + (f": {approval.reason}" if approval.reason else "")


def _section(title: str, values: Mapping[str, Any]) -> list[Text]:
    lines = [exact(f"{title}:", "dim")] if values else []
    for name, value in values.items():
        if isinstance(value, str) and "\n" in value:
            lines.append(exact(f"  {name}:"))
            lines += [exact(f"    > {line}") for line in value.split("\n")]
        else:
            lines.append(exact(f"  {name}: {literal(value)}"))
    return lines
