"""Making outside text and values safe to store and to show, and small helpers for messages.

A NUL or a lone surrogate breaks Postgres, Temporal and both provider SDKs, and NaN is not JSON. So
outside data goes through `clean` or `jsonable` once, on its way in. After that it can be stored and
sent anywhere.
"""

import hashlib
import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

MAX_DEPTH = 32
"""How deep input may be nested. A tool's own values may be twice as deep, and are then cut."""

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_PICTURE = "[\u2190-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff][\U0001f3fb-\U0001f3ff]?\ufe0f?"
# A flag is spelt in tag characters, which can hide any text. Only these three flags exist.
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in code) for code in ("gbeng", "gbsct", "gbwls")
)
EMOJI = (
    f"(?P<emoji>[0-9#*]\ufe0f\u20e3|\U0001f3f4(?:{_FLAGS})\U000e007f"
    f"|{_PICTURE}(?:\u200d{_PICTURE})*)"
)
"""A pattern for one emoji, in the group `emoji`. Its invisible parts disguise nothing."""
# After emoji, this matches control characters other than tab and newline, and marks that reorder or
# hide text.
_INVISIBLE = re.compile(
    f"{EMOJI}|"
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0d\uffa0"
    "\U000e0000-\U000e01ef]"
    "|(?<=[\x00-\x7f\ufe0e\ufe0f])[\ufe0e\ufe0f]"  # After an emoji, these only pick its style.
)


def clean(text: str) -> str:
    """Return text with each NUL and lone surrogate replaced by U+FFFD.

    Args:
        text: Any text.
    """
    if text.isascii() and "\x00" not in text:  # This is far quicker than the regular expression.
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def visible(text: str) -> str:
    """Return text for a person's screen, with escapes for characters that could disguise it.

    Args:
        text: Any text.
    """
    return _INVISIBLE.sub(
        lambda found: found["emoji"] or found[0].encode("unicode_escape").decode(), clean(text)
    )


def shorten(text: str, limit: int) -> str:
    """Return text that fits a limit, ending in an ellipsis if it was cut.

    Args:
        text: Any text.
        limit: The most characters, including the ellipsis.
    """
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid choice or, if none is near, lists them all.

    Args:
        wrong: The name that was given.
        choices: The valid names.
    """
    names = list(choices)
    lowered = {name.lower(): name for name in names}
    if nearest := get_close_matches(wrong.lower(), lowered, n=1):
        return f"Did you mean {lowered[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def causes(error: BaseException) -> list[BaseException]:
    """Return the exceptions inside an exception group, at any depth, or else the error itself.

    Args:
        error: An exception or a group.
    """
    if isinstance(error, BaseExceptionGroup):
        return [cause for each in error.exceptions for cause in causes(each)]
    return [error]


def is_for_the_model(error: BaseException) -> bool:
    """Return whether a model may read the text of an error, or of one of its causes.

    An exception's text may hold a secret, so its class must opt in with `is_for_the_model = True`.

    Args:
        error: An exception or a group.
    """
    return any(getattr(type(cause), "is_for_the_model", False) for cause in causes(error))


def jsonable(value: Any) -> JsonValue:
    """Return a value as clean JSON data. A part that has no JSON form becomes its `repr`.

    Args:
        value: Any value.
    """
    try:
        return _convert(value, 2 * MAX_DEPTH)
    except Exception:  # It has a cycle, or its serialiser or `repr` raises.
        return clean(reprlib.repr(value))


def _convert(value: Any, levels_left: int) -> JsonValue:
    if levels_left < 0:
        return clean(reprlib.repr(value))
    match value:
        case str():
            return clean(value)
        case bytes() | bytearray():
            return clean(value.decode(errors="backslashreplace"))
        case float():
            return value if abs(value) < float("inf") else str(value)
        case int() if value.bit_length() > 10_000:
            return hex(value)  # Python refuses to write so long an int in decimal.
        case None | int():
            return value
        case Mapping():
            return {as_text(key): _convert(item, levels_left - 1) for key, item in value.items()}
        case list() | tuple():
            return [_convert(item, levels_left - 1) for item in value]
        case set() | frozenset():
            return sorted((_convert(item, levels_left - 1) for item in value), key=repr)
    return _convert(_unpacked(value), levels_left)


def _unpacked(value: Any) -> Any:
    try:
        return to_jsonable_python(value, by_alias=True, fallback=repr)
    except ValueError:  # It holds bytes or text that pydantic will not write.
        return dict(value) if isinstance(value, BaseModel) else vars(value)


def is_too_deep(data: Any, levels_left: int = MAX_DEPTH) -> bool:
    """Return whether JSON data is nested deeper than a limit.

    Args:
        data: JSON data.
        levels_left: The limit.
    """
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return levels_left == 0 or any(is_too_deep(item, levels_left - 1) for item in items)


def as_text(value: Any) -> str:
    """Return a value as clean text: a string as itself, and anything else as JSON.

    Args:
        value: Any value.
    """
    data = jsonable(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def digest(data: Any) -> str:
    """Return a SHA-256 hash, in hexadecimal, that does not depend on the order of keys.

    Args:
        data: JSON data.
    """
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
