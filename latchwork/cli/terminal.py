"""Writing for a person. Outside text passes through `plain` or `exact`, and is never markup."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from latchwork.text import jsonable, visible

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
"""What was asked for: an answer, a listing, a key."""
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
"""Everything else: progress, questions, errors."""

_UNWRAPPED = 1_000_000
_STATUS_STYLES = {
    **dict.fromkeys(("succeeded", "approved"), "green"),
    **dict.fromkeys(("waiting", "pending", "halted", "stale", "unknown", "refused"), "yellow"),
    **dict.fromkeys(("unconfirmed", "overrunning", "withdrawn"), "yellow"),
    **dict.fromkeys(("failed", "error", "rejected", "expired", "cancelled", "revoked"), "red"),
    **dict.fromkeys(("skipped", "missed", "blocking", "unauthorized"), "yellow"),
}


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def exact(text: str, style: str = "") -> Text:
    """One line, in which every character that would not show is spelt out."""
    spelt = (each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return plain("".join(spelt), style)


def status(name: str) -> Text:
    return exact(name, _STATUS_STYLES.get(name, ""))


def literal(value: Any) -> str:
    """As JSON, so that "7" and 7 look different."""
    return json.dumps(value, ensure_ascii=False)


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}" if cost else "$0"


def say(text: str = "", style: str = "") -> None:
    err.print(plain(text, style))


def warn(text: str) -> None:
    err.print(Text.assemble(("Warning: ", "bold yellow"), plain(text)))


def is_interactive() -> bool:
    """Whether a person can both see a question and answer it."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def print_hanging(console: Console, lead: Text, body: Text, margin: str | None = None) -> None:
    """Print all of `body` to the right of `lead`, so that none of it can pose as a line of ours."""
    margin = " " * lead.cell_len if margin is None else margin
    width = console.width - max(lead.cell_len, len(margin)) if console.is_terminal else _UNWRAPPED
    for number, line in enumerate(body.wrap(console, max(width, 10), overflow="fold")):
        console.print(Text.assemble((margin, "dim") if number else lead, line))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Only the last column wraps, so that ids stay whole."""
    cells = [[exact(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    cells.insert(0, [Text(header.upper(), "bold") for header in headers])
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for *fixed, last in cells:
        for cell, width in zip(fixed, widths, strict=False):
            cell.pad_right(width - cell.cell_len + 2)
        print_hanging(out, Text.assemble(*fixed), last)


def print_json(value: Any) -> None:
    """In ASCII, which is both exact for a program and inert on a screen."""
    print(json.dumps(jsonable(value), indent=2))


def show_logs() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_VisibleFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    # It logs a stack trace for an outage that the store reports in a line.
    logging.getLogger("asyncpg.pool").setLevel(logging.ERROR)


class _VisibleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        from latchwork.telemetry import log_ids

        known = log_ids() | vars(record)
        ids = (f"{name}={known[name]}" for name in ("run_id", "trace_id") if name in known)
        return " ".join([super().formatMessage(record), *ids])
