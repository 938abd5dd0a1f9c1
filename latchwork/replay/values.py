"""Turns an observation back into the Python value or exception that the user's code gave.

A live run stores such a value as JSON, in which `{"$": KIND, "value": ...}` tags anything that JSON
has no type for.
"""

import sys
from dataclasses import is_dataclass
from enum import Enum
from functools import reduce
from typing import Any, cast

from pydantic import BaseModel, TypeAdapter

from latchwork.activities.call.execution import TimedOut
from latchwork.activities.runtime.attempt import Stopped
from latchwork.agents.context import Document
from latchwork.agents.errors import Refused, Retry, WrongAnswer
from latchwork.agents.hooks.recorder import COLLECTIONS, SCALARS
from latchwork.agents.strategies import PlanStep
from latchwork.agents.tools.pending import Pending
from latchwork.agents.values.parameters import InvalidValue
from latchwork.attachment import Attachment
from latchwork.machine.stops import StopReason
from latchwork.names import stored_name
from latchwork.transcript import Message, Native, ToolCall

# Latchwork treats these errors specially. For any other, only the name and the message matter.
_KNOWN_ERRORS = {
    stored_name(kind): kind
    for kind in (Refused, Retry, TimedOut, InvalidValue, WrongAnswer, AssertionError)
}
# Our own classes are found by their stored names, wherever they live today.
_OUR_VALUES = {
    stored_name(kind): kind
    for kind in (Attachment, Document, Message, Native, Pending, PlanStep, ToolCall)
}


class UnknownObject(dict[str, Any]):
    """Takes the place of an object whose class is not loaded. Its keys are its attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def untag(data: Any) -> Any:
    """Return the Python value that an observation stands for.

    Args:
        data: The observation's JSON.
    """
    if isinstance(data, list):
        return list(map(untag, data))
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: untag(item) for key, item in data.items()}
    kind, value = data["$"], untag(data["value"])
    if kind in SCALARS:
        return TypeAdapter(SCALARS[kind]).validate_python(value)
    if kind == "error":
        return _error(**value)
    if kind in ("object", "enum"):
        return _instance(_find_class(data["class"]), value, is_enum=kind == "enum")
    return {**COLLECTIONS, "dict": dict}[kind](value)


def _error(classes: list[str], message: str, after: Any = None) -> Exception:
    """Make an exception with the recorded class name and message, without running a constructor."""
    if classes[0] == stored_name(Stopped) and not message:
        return Stopped(StopReason.CANCELLED)
    base = next((_KNOWN_ERRORS[name] for name in classes if name in _KNOWN_ERRORS), Exception)
    # The class of an MCP error result is known by name, since the SDK is an optional extra.
    shown = {"is_for_the_model": True} if "ServerError" in classes else {}
    kind: type[Exception] = type(classes[0], (base,), {"after": after, **shown})
    return kind.__new__(kind, message)


def _find_class(place: str) -> Any:
    """Find a class among the loaded modules. It imports nothing, so a file cannot make code run."""
    if place in _OUR_VALUES:
        return _OUR_VALUES[place]
    module, _, name = place.partition(":")
    start: Any = sys.modules.get(module)
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), start)


def _instance(kind: Any, value: Any, *, is_enum: bool) -> Any:
    """Make an instance without validating it, since the value was valid when it was recorded."""
    known = isinstance(kind, type)
    if is_enum:
        members = kind if known and issubclass(kind, Enum) else ()
        return next((member for member in members if member.value == value), value)
    if known and issubclass(kind, BaseModel):
        return kind.model_construct(**value)
    if known and is_dataclass(kind):
        made: object = object.__new__(cast(type, kind))
        for name, item in value.items():
            object.__setattr__(made, name, item)
        return made
    return UnknownObject(value)
