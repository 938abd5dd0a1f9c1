"""A write's `undo` hook as a tool of its own, so that it runs as carefully as any other write."""

import json
from contextlib import suppress
from typing import Any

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
    async def undo(call: Call, arguments: dict[str, Any], result: str | None, **_: Any) -> Any:
        values = dict.fromkeys(write.argument_names) | write.parameters.validate(arguments)
        returned = result and _restored(write, result)
        return await write.hooks["undo"]({"result": returned, **values, "call": call})

    options = ToolOptions(timeout=write.timeout)
    if write.resource:
        options["resource"] = "{resource}"
    if write.requires:
        options["requires"] = write.requires
    return Tool.from_schema(undo_name(write.name), "", _PARAMETERS, undo, "write", **options)


def _restored(write: AnyTool, stored: str) -> Any:
    """The result as the write returned it, as far as its annotation tells."""
    with suppress(ValueError):
        if not isinstance(data := json.loads(stored), str):  # Text is stored without quotes.
            return write.result.check(data)
    with suppress(InvalidValue):
        return write.result.check(stored)
    return stored
