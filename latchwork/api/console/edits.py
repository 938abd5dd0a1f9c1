"""Works out what an approver's edit changed in a call's arguments, down to single words."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from latchwork.api.console.formats import literal

MOST_WORDS = 2000
"""Comparing takes quadratic time, so a longer stretch of changed text is shown as replaced."""

_MISSING: Any = object()

Piece = tuple[str, str]
"""Some text, after the tag that marks it: `del` if it was removed, `ins` if added, or `span`."""


def differences(was: Any, now: Any, path: str = "") -> Iterator[tuple[str, list[Piece]]]:
    """Yield the path of each part that differs between two values, with the pieces that show how.

    Args:
        was: JSON data before the edit.
        now: The same after it.
        path: Where these values are within the arguments.
    """
    if isinstance(was, dict) and isinstance(now, dict):
        for name in {**was, **now}:
            inner = f"{path}.{name}" if path else name
            yield from differences(was.get(name, _MISSING), now.get(name, _MISSING), inner)
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for place, pair in enumerate(zip(was, now, strict=True), 1):
            yield from differences(pair[0], pair[1], f"{path} {place}")
    elif isinstance(was, list) and isinstance(now, list):
        yield path, _compare(*([f"{literal(item)}\n" for item in it] for it in (was, now)))
    elif isinstance(was, str) and isinstance(now, str):
        if was != now:
            yield path, _compare(*(re.findall(r"\s+|\S+", text) for text in (was, now)))
    elif was != now or isinstance(was, bool) != isinstance(now, bool):
        sides = (("del", was), ("ins", now))
        yield path, [(tag, literal(value)) for tag, value in sides if value is not _MISSING]


def _compare(was: list[str], now: list[str]) -> list[Piece]:
    start = end = 0
    while start < min(len(was), len(now)) and was[start] == now[start]:
        start += 1
    while start + end < min(len(was), len(now)) and was[-end - 1] == now[-end - 1]:
        end += 1
    old, new = was[start : len(was) - end], now[start : len(now) - end]
    pieces = [("span", was[:start])]
    if max(len(old), len(new)) > MOST_WORDS:
        pieces += [("del", old), ("ins", new)]
    else:
        for verb, a, b, c, d in SequenceMatcher(str.isspace, old, new).get_opcodes():
            changed = [("del", old[a:b]), ("ins", new[c:d])]
            pieces += [("span", old[a:b])] if verb == "equal" else changed
    pieces.append(("span", was[len(was) - end :]))
    return [(tag, "".join(words)) for tag, words in pieces if words]
