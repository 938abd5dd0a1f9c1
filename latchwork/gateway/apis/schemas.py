"""Rewrites the JSON Schemas of tools and of answers into the subsets that providers accept."""

import re
from typing import Any

from latchwork.gateway.exchange import Request
from latchwork.text import as_text
from latchwork.transcript import ToolSpec

Json = dict[str, Any]

# An output schema is sent with the keywords in `_KEPT`, and without those in `_LEFT_OUT`.
_KEPT = {"type", "enum", "const", "title", "description"}
# Providers reject some of these. Nothing is lost, since the caller checks the answer against the
# whole schema.
_LEFT_OUT = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems"),
    *("default", "examples", "required", "additionalProperties", "$defs", "$schema"),
}
_DEEPEST = 8
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MOST_ANTHROPIC_UNIONS = 16


class _UnenforceableError(Exception):
    """An output schema uses something that providers cannot enforce."""


def parameters_of(tool: ToolSpec) -> Json:
    """Return a tool's schema as a plain object, which is the only root that providers accept.

    A root that combines schemas is loosened to the properties of them all, and its rule moves to
    the description. Arguments are still checked against the tool's own schema.

    Args:
        tool: The tool.
    """
    schema: Json = {"type": "object", "properties": {}} | tool.parameters
    if not (rule := {key: schema[key] for key in _COMBINATORS if key in schema}):
        return schema
    forms, required = _properties_in(schema, schema, depth=0)
    description = f"{schema.get('description', '')} It must also fit: {as_text(rule)}".lstrip()
    return {key: value for key, value in schema.items() if key not in rule} | {
        "description": description,
        "properties": {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
        },
        "required": [name for name in forms if name in required],
    }


def _properties_in(schema: Any, root: Json, depth: int) -> tuple[dict[str, list[Any]], set[str]]:
    """Return each property's forms in all of a schema's branches, and the names always required."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {}, set()
    forms = {name: [form] for name, form in schema.get("properties", {}).items()}
    required = set(schema.get("required", ()))
    groups = {key: schema.get(key) for key in _COMBINATORS}
    if reference := re.fullmatch(r"#/([^/]+)/([^/]+)", schema.get("$ref", "")):
        groups["$ref"] = [root.get(reference[1], {}).get(reference[2])]
    for key, group in groups.items():
        if branches := [_properties_in(branch, root, depth + 1) for branch in group or ()]:
            combine = set.union if key == "allOf" else set.intersection
            required |= combine(*(names for _, names in branches))
        for found, _ in branches:
            for name, more in found.items():
                known = forms.setdefault(name, [])
                known += [form for form in more if form not in known]
    return forms, required


def enforceable_output(request: Request) -> Json | None:
    """Return the output schema in the subset that providers enforce, or None to send no schema.

    No schema is sent if the model's `structured_output` is off, or if the subset cannot express it.

    Args:
        request: The request.
    """
    model, schema = request.model, request.output_schema
    if schema is None or schema.get("type") != "object" or "anyOf" in schema:
        return None
    support, wanted = model.support, model.structured_output
    if support and wanted is None:
        wanted = support.structured_output
    if wanted is False or (support and request.tools and not support.schema_with_tools):
        return None
    try:
        closed = _closed(schema, schema.get("$defs", {}), depth=0)
    except _UnenforceableError:
        return None
    too_complex = model.api == "messages" and _count_unions(closed) > _MOST_ANTHROPIC_UNIONS
    return None if too_complex else closed


def _count_unions(closed: Json) -> int:
    """Count the values that have more than one type, as every nullable field does."""
    parts = [*closed.get("properties", {}).values(), *closed.get("anyOf", ())]
    parts += [closed["items"]] if "items" in closed else []
    is_union = "anyOf" in closed or isinstance(closed.get("type"), list)
    return is_union + sum(map(_count_unions, parts))


def _closed(schema: Any, definitions: Json, depth: int) -> Json:
    """Return a schema with its references inlined, every property required and no other allowed."""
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
