"""Printing one step of a run. Any kind of step can be printed, including kinds not named here."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from latchwork.cli import terminal
from latchwork.cli.terminal import exact, literal, plain
from latchwork.steps import Step
from latchwork.text import shorten

TEXT_COLUMN = 13
"""The width of a step's number and kind, to the right of which its text is printed."""

_PREVIEW_CHARACTERS = 300
_KIND_STYLES = {"model": "cyan", "tool": "blue", "approval": "magenta", "guard": "yellow"}
_EFFECT_STYLES = {"write": "yellow", "irreversible": "bold red"}
_DETAIL_LABELS = {"guard": "guard:", "decided_by": "by", "resolved_by": "by", "reason": "reason:"}


def print_step(step: Step, *, whole: bool = False, console: Console = terminal.err) -> None:
    """Print a step as a headline, followed by its text.

    Args:
        step: The step.
        whole: Print its time and any traceback, and long texts in full.
        console: Where to print.
    """
    lead = Text.assemble(
        (f"{step.number:>3} ", "dim"), exact(f"{step.kind:<8} ", _KIND_STYLES.get(step.kind, ""))
    )
    lines = [_headline(step, whole)]
    if step.text:
        text = step.text if whole else shorten(" ".join(step.text.split()), _PREVIEW_CHARACTERS)
        lines.append(plain(text, "dim" if step.kind == "tool" else ""))
    if whole and (trace := step.detail.get("traceback")):
        lines.append(plain(str(trace).rstrip(), "dim"))
    terminal.print_hanging(console, lead, Text("\n").join(lines))


def as_call(tool: str, arguments: Mapping[str, Any]) -> str:
    """Format a tool call as it would be written in Python, with JSON values.

    Args:
        tool: The tool's name.
        arguments: The call's arguments.
    """
    return f"{tool}({', '.join(f'{name}={literal(value)}' for name, value in arguments.items())})"


def _headline(step: Step, whole: bool) -> Text:
    name = step.name
    if step.kind == "tool" and step.arguments is not None:
        name = as_call(name, step.arguments)
    parts = [exact(name if whole else shorten(name, _PREVIEW_CHARACTERS), "bold")]
    if step.effect:
        parts.append(exact(f"[{step.effect}]", _EFFECT_STYLES.get(step.effect, "dim")))
    if step.status:
        parts.append(terminal.status(step.status))
    if isinstance(calls := step.detail.get("calls"), list):
        parts.append(exact(", ".join(map(str, calls))))
    for key, label in _DETAIL_LABELS.items():
        if value := step.detail.get(key):
            parts.append(exact(f"{label} {value}"))
    if step.seconds is not None and step.seconds >= 0.1:
        parts.append(Text(f"{step.seconds:.1f} s", "dim"))
    if whole:
        parts.append(Text(f"at {terminal.timestamp(step.created_at, seconds=True)}", "dim"))
    return Text(" ").join(parts)
