"""Printing for a person at a terminal.

Much of what is printed was written by a model, a tool or a stranger, and could hold escape codes
that redraw the screen or fake an approval. Pass all such text through `plain` or `exact`, which
make control characters visible. Neither console interprets Rich's markup.
"""

import json
import logging
import re
import sys
import termios
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from latchwork.text import EMOJI, jsonable, visible

T = TypeVar("T")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
"""Standard output, for the result that was asked for, such as an answer or a listing."""
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
"""Standard error, for progress, prompts and errors."""

_UNWRAPPED = 1_000_000  # Output to a pipe gets this width, so that its lines are not wrapped.
_NOT_ASCII = re.compile(f"{EMOJI}|[^ -~]")
_QUOTE_MARGIN = "│ "
_STATUS_STYLES = {
    **dict.fromkeys(("succeeded", "approved"), "green"),
    **dict.fromkeys(("waiting", "pending", "halted", "stale", "unknown", "refused"), "yellow"),
    **dict.fromkeys(("unconfirmed", "overrunning", "withdrawn"), "yellow"),
    **dict.fromkeys(("failed", "error", "rejected", "expired", "cancelled", "revoked"), "red"),
    **dict.fromkeys(("skipped", "missed", "blocking", "unauthorized"), "yellow"),
}


def plain(text: str, style: str = "") -> Text:
    """Return text that is safe to print, and that keeps its line breaks.

    Args:
        text: Text from any source.
        style: A Rich style.
    """
    return Text(visible(text), style)


def exact(text: str, style: str = "") -> Text:
    """Return text as one line, with every unprintable character written as an escape sequence.

    Args:
        text: Text from any source.
        style: A Rich style.
    """

    def escaped(found: re.Match[str]) -> str:
        return found[0] if found["emoji"] or found[0].isprintable() else ascii(found[0])[1:-1]

    return plain(_NOT_ASCII.sub(escaped, text), style)


def status(name: str) -> Text:
    """Return a status in its colour.

    Args:
        name: The status of a run, a step, an approval or anything else.
    """
    return exact(name, _STATUS_STYLES.get(name, ""))


def literal(value: Any) -> str:
    """Return a value as JSON, so that "7" and 7 look different.

    Args:
        value: Any JSON value.
    """
    return json.dumps(value, ensure_ascii=False)


def timestamp(time: datetime, *, seconds: bool = False) -> str:
    """Format a time in the local time zone.

    Args:
        time: A time with a time zone.
        seconds: Give it to the second, as a record of events needs, and not to the minute.
    """
    return f"{time.astimezone():%Y-%m-%d %H:%M{':%S' if seconds else ''}}"


def dollars(cost: float | None) -> str:
    """Format a cost.

    Args:
        cost: The cost in dollars, or None if the model's price is unknown.
    """
    return "unknown" if cost is None else f"${cost:.4f}" if cost else "$0"


def say(text: str = "", style: str = "") -> None:
    """Print a message on standard error.

    Args:
        text: The message.
        style: A Rich style.
    """
    err.print(plain(text, style))


def warn(text: str) -> None:
    """Print a warning on standard error.

    Args:
        text: The warning.
    """
    err.print(Text.assemble(("Warning: ", "bold yellow"), plain(text)))


def is_interactive() -> bool:
    """Return whether a person can both see a prompt and answer it."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def discard_typeahead() -> None:
    """Drop pending input, so that keys pressed before a prompt appeared cannot answer it."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def confirm(question: str) -> bool:
    """Ask a question at the terminal, and return whether the answer is yes.

    Args:
        question: The question, to which "[y/N]" is added.
    """
    discard_typeahead()
    err.print(exact(f"{question} [y/N] ", "bold"), end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_hanging(console: Console, lead: Text, body: Text, margin: str | None = None) -> None:
    """Print text with a hanging indent, so that none of its lines can pass for one of ours.

    Args:
        console: Where to print.
        lead: What goes to the left of the first line.
        body: The text, which is wrapped to the terminal's width.
        margin: What goes to the left of the other lines. By default, spaces as wide as `lead`.
    """
    margin = " " * lead.cell_len if margin is None else margin
    width = console.width - max(lead.cell_len, len(margin)) if console.is_terminal else _UNWRAPPED
    for number, line in enumerate(body.wrap(console, max(width, 10), overflow="fold")):
        console.print(Text.assemble((margin, "dim") if number else lead, line))


def print_quoted(console: Console, lines: Iterable[Text]) -> None:
    """Print lines behind a vertical bar, which marks them as someone else's words.

    Args:
        console: Where to print.
        lines: The lines.
    """
    print_hanging(console, Text(_QUOTE_MARGIN, "dim"), Text("\n").join(lines), _QUOTE_MARGIN)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Print a table on standard output. Only the last column wraps, so that ids stay whole.

    Args:
        headers: The columns' names.
        rows: The cells of each row. Strings are made safe with `exact`.
    """
    cells = [[exact(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    cells.insert(0, [Text(header.upper(), "bold") for header in headers])
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for *fixed, last in cells:
        for cell, width in zip(fixed, widths, strict=False):
            cell.pad_right(width - cell.cell_len + 2)
        print_hanging(out, Text.assemble(*fixed), last)


def print_listing(
    items: Sequence[T], columns: dict[str, Callable[[T], str | Text]], empty: str, as_json: bool
) -> None:
    """Print the result of a command that lists things.

    Args:
        items: The things to list.
        columns: Each column's name, with a function that returns an item's cell.
        empty: The message to show in place of a table that has no rows.
        as_json: Print the items as JSON instead.
    """
    if as_json:
        print_json(items)
    elif items:
        print_table(list(columns), ([cell(item) for cell in columns.values()] for item in items))
    else:
        say(empty)


def print_json(value: Any) -> None:
    """Print a value as JSON. It is all ASCII, so it loses nothing and cannot control a terminal.

    Args:
        value: A JSON value, which may contain pydantic models and dataclasses.
    """
    print(json.dumps(jsonable(value), indent=2))


def show_logs() -> None:
    """Send warnings and errors to standard error, unless logging is already set up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_VisibleFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    # asyncpg's pool logs a stack trace for each outage, which the store already reports in a line.
    logging.getLogger("asyncpg.pool").setLevel(logging.ERROR)


class _VisibleFormatter(logging.Formatter):
    """Makes a log line safe to print, and adds the ids of the current run and trace."""

    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        from latchwork.telemetry import log_ids

        known = log_ids() | vars(record)
        ids = (f"{name}={known[name]}" for name in ("run_id", "trace_id") if name in known)
        return " ".join([super().formatMessage(record), *ids])
