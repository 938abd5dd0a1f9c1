"""JSON Schemas in the forms that providers take."""

from typing import Any

from latchwork.gateway.exchange import Request
from latchwork.gateway.turns import Json
from latchwork.transcript import ToolSpec

_KEPT = {"type", "enum", "const", "title", "description"}
# Providers reject some of these, and the caller checks the answer against the whole schema.
_LEFT_OUT = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems"),
    *("default", "examples", "required", "additionalProperties", "$defs", "$schema"),
}
_DEEPEST = 8


class _UnenforceableError(Exception):
    pass


def parameters_of(tool: ToolSpec) -> Json:
    """Providers want `type` and `properties` even from a tool that takes nothing."""
    return {"type": "object", "properties": {}} | tool.parameters


def enforceable_output(request: Request) -> Json | None:
    """The output schema in the subset that providers enforce, or None where that is unsafe."""
    model, schema = request.model, request.output_schema
    # Many compatible servers reject a schema, or stop calling tools when they are given one.
    wanted = model.api != "chat" if model.structured_output is None else model.structured_output
    if not wanted or schema is None or schema.get("type") != "object" or "anyOf" in schema:
        return None
    try:
        return _closed(schema, schema.get("$defs", {}), depth=0)
    except _UnenforceableError:
        return None


def _closed(schema: Any, definitions: Json, depth: int) -> Json:
    """With references written out, every property required and no other allowed."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        raise _UnenforceableError
    closed = {key: value for key, value in schema.items() if key in _KEPT}

    def inner(part: Any) -> Json:
        return _closed(part, definitions, depth + 1)

    match sorted(schema.keys() - _KEPT - _LEFT_OUT):
        case ["$ref"]:
            return inner(definitions.get(schema["$ref"].removeprefix("#/$defs/"))) | closed
        case ["anyOf"]:
            return closed | {"anyOf": [inner(option) for option in schema["anyOf"]]}
        case ["items"]:
            return closed | {"items": inner(schema["items"])}
        case ["properties"] if schema["properties"] and not schema.get("additionalProperties"):
            properties = {name: inner(part) for name, part in schema["properties"].items()}
            return closed | {
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            }
        case [] if schema.get("type") in ("string", "number", "integer", "boolean", "null"):
            return closed
    raise _UnenforceableError
