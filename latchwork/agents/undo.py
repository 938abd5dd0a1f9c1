"""A write's `undo` hook as a tool of its own, so that it runs as carefully as any other write."""

import json
from contextlib import suppress
from typing import Any

from latchwork.agents.arguments import load
from latchwork.agents.call import Call
from latchwork.agents.options import ToolOptions
from latchwork.agents.parameters import InvalidValue
from latchwork.agents.tool import AnyTool, Tool

_PARAMETERS: dict[str, Any] = {
    "properties": {"of": {}, "arguments": {}, "result": {}, "resource": {}}
}


def undo_name(tool: str) -> str:
    return f"undo:{tool}"


def undoing(write: AnyTool) -> AnyTool:
    async def undo(call: Call, arguments: dict[str, Any], result: str | None, **more: Any) -> Any:
        loaded = load(write.parameters, arguments, more.get("defaulted", ()))
        values = dict.fromkeys(write.argument_names) | loaded.values
        returned = None if result is None else _restored(write, result, more.get("form"))
        return await write.hooks["undo"]({"result": returned, **values, "call": call})

    options = ToolOptions(timeout=write.timeout)
    if write.resource:
        options["resource"] = "{resource}"
    if write.requires:
        options["requires"] = write.requires
    return Tool.from_schema(undo_name(write.name), "", _PARAMETERS, undo, "write", **options)


def _restored(write: AnyTool, stored: str, form: str | None) -> Any:
    """The result as the write returned it, with its declared type if it fits that."""
    readings: list[Any] = [] if form == "json" else [stored]
    if form != "text":
        with suppress(ValueError):  # A row from before forms were stored may be either.
            if not isinstance(data := json.loads(stored), str):
                readings.insert(0, data)
    for reading in readings:
        with suppress(InvalidValue):
            return write.result.check(reading)
    return readings[0] if readings and form else stored
