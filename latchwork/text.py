"""The boundary that outside text and values cross once, on their way in.

A NUL or a lone surrogate breaks Postgres, Temporal and both provider SDKs, and NaN is not JSON.
Whatever has been through `clean` or `jsonable` can be stored and sent anywhere.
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

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Control characters but tab and newline, and the marks that reorder or hide what is displayed.
_DISGUISING = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0d\uffa0"
    "\U000e0000-\U000e01ef]"
    "|(?<=[\x00-\x7f\ufe0e\ufe0f])[\ufe0e\ufe0f]"  # One of these after an emoji is its style.
)


def clean(text: str) -> str:
    if text.isascii() and "\x00" not in text:  # Far quicker than a search, on a whole request.
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def visible(text: str) -> str:
    """Text for a person's screen: whatever could move the cursor or disguise it is spelt out."""
    return _DISGUISING.sub(lambda found: found[0].encode("unicode_escape").decode(), clean(text))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(choices)
    lowered = {name.lower(): name for name in names}
    if nearest := get_close_matches(wrong.lower(), lowered, n=1):
        return f"Did you mean {lowered[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def causes(error: BaseException) -> list[BaseException]:
    """The exceptions inside an exception group, at any depth, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for each in error.exceptions for cause in causes(each)]
    return [error]


def is_for_the_model(error: BaseException) -> bool:
    """Whether a model may read the text of an error, or of one of its causes."""
    return any(getattr(type(cause), "is_for_the_model", False) for cause in causes(error))


def jsonable(value: Any) -> JsonValue:
    """Any value as clean JSON data. What has no JSON form becomes its `repr`."""
    try:
        return _convert(value, 2 * MAX_DEPTH)
    except Exception:  # A cycle, or a serialiser or `repr` that raises.
        return clean(reprlib.repr(value))


def _convert(value: Any, room: int) -> JsonValue:
    if room < 0:
        return clean(reprlib.repr(value))
    match value:
        case str():
            return clean(value)
        case bytes() | bytearray():
            return clean(value.decode(errors="backslashreplace"))
        case float():
            return value if abs(value) < float("inf") else str(value)
        case int() if value.bit_length() > 10_000:
            return hex(value)  # Too long for `str`.
        case None | int():
            return value
        case Mapping():
            return {as_text(key): _convert(item, room - 1) for key, item in value.items()}
        case list() | tuple():
            return [_convert(item, room - 1) for item in value]
        case set() | frozenset():
            return sorted((_convert(item, room - 1) for item in value), key=repr)
    return _convert(_unpacked(value), room)


def _unpacked(value: Any) -> Any:
    try:
        return to_jsonable_python(value, by_alias=True, fallback=repr)
    except ValueError:  # It holds bytes or text that pydantic will not write.
        return dict(value) if isinstance(value, BaseModel) else vars(value)


def is_too_deep(data: Any, room: int = MAX_DEPTH) -> bool:
    """Input nested deeper is refused. A tool's own values get twice the room, and are then cut."""
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return room == 0 or any(is_too_deep(item, room - 1) for item in items)


def as_text(value: Any) -> str:
    """A string as itself, anything else as JSON."""
    data = jsonable(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def digest(data: Any) -> str:
    """A hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
