"""Reads a JSON Schema as a form needs it: which forms a value may take, and what is wrong with one.

A schema's *variants* are the alternatives that it offers, with references followed and with null
left out. `Optional[Colour]` has one variant, and `Card | BankAccount` has two.
"""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from ipaddress import IPv4Address, IPv6Address
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, TypeAdapter, ValidationError

from latchwork.agents.values.schemas import errors_in

Schema = Mapping[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array"}
_EVERY_TYPE = ("string", "number", "boolean", "array", "object")
_BOUNDS = {
    "minimum": "Enter {} or more.",
    "maximum": "Enter {} or less.",
    "exclusiveMinimum": "Enter more than {}.",
    "exclusiveMaximum": "Enter less than {}.",
    "multipleOf": "Enter a multiple of {}.",
    "minLength": "Enter at least {} characters.",
    "maxLength": "Enter at most {} characters.",
    "pattern": "This must match the pattern {}",
    "minItems": "Add at least {}.",
    "maxItems": "There can be at most {}.",
    "uniqueItems": "Two of these are the same.",
}
# A JSON Schema validator ignores `format`, but the worker's pydantic does not. These are the types
# that pydantic describes with each format, so a form refuses what the worker would.
_FORMATS: dict[str, tuple[TypeAdapter[Any], str]] = {
    "date": (TypeAdapter(date), "a date, such as 2027-03-31"),
    "date-time": (TypeAdapter(datetime), "a date and a time, such as 2027-03-31T09:30"),
    "time": (TypeAdapter(time), "a time, such as 09:30"),
    "duration": (TypeAdapter(timedelta), "a duration, such as 01:30:00 or 3 days"),
    "uuid": (TypeAdapter(UUID), "a UUID, which has 32 hexadecimal digits"),
    "uri": (TypeAdapter(AnyUrl), "a whole address, such as https://example.com/page"),
    "ipv4": (TypeAdapter(IPv4Address), "an IPv4 address, such as 192.0.2.1"),
    "ipv6": (TypeAdapter(IPv6Address), "an IPv6 address, such as 2001:db8::1"),
}


def variants(schema: Any, root: Schema) -> list[Schema]:
    """Return a schema's variants. Each has one `type`, or an `enum`.

    All the fixed values that it allows, `true` and `false` among them, become one `enum`. A
    `Decimal`, which JSON carries as a number or a string, becomes the type `decimal`.

    Args:
        schema: Any part of a JSON Schema.
        root: The whole schema, to which references point.
    """
    found = [each for each in _alternatives(schema, root) if each.get("type") != "null"]
    if [each.get("type") for each in found] == ["number", "string"] and "pattern" in found[1]:
        return [{**found[0], "type": "decimal"}]
    fixed = [each for each in found if "enum" in each]
    values = [value for each in fixed for value in each["enum"] if value is not None]
    others = [each for each in found if "enum" not in each]
    return [*others, {**fixed[0], "enum": values}] if fixed else others or [{"enum": []}]


def allows_null(schema: Any, root: Schema) -> bool:
    """Return whether a schema names null as one of its alternatives.

    Args:
        schema: Any part of a JSON Schema.
        root: The whole schema.
    """
    found = _alternatives(schema, root)
    return any(each.get("type") == "null" or None in each.get("enum", ()) for each in found)


def variant_of(value: Any, choices: list[Schema]) -> Schema:
    """Return the variant that a value belongs to, or one made for it if it fits none.

    Args:
        value: JSON data other than null.
        choices: What `variants` returned.
    """
    for choice in choices:
        # The members of a union of classes differ in their fixed and their required properties.
        tags = {
            name: {"const": each["const"]}
            for name, each in choice.get("properties", {}).items()
            if isinstance(each, dict) and "const" in each
        }
        outline = {key: choice[key] for key in ("type", "enum", "required") if key in choice}
        if "enum" in outline:
            outline.pop("type", None)
        elif outline.get("type") == "decimal":
            outline["type"] = ["number", "string"]
        if not any(errors_in(outline | {"properties": tags}, value)):
            return choice
    return variants({"type": _TYPES.get(type(value), "object")}, {})[0]


def fault_in(value: Any, variant: Schema) -> str | None:
    """Return what is wrong with a value, in words for a person. Its parts are not checked.

    Args:
        value: JSON data of the variant's type.
        variant: One of the results of `variants`.
    """
    if isinstance(value, str) and variant.get("format") in _FORMATS:
        adapter, wanted = _FORMATS[variant["format"]]
        try:
            adapter.validate_strings(value, strict=True)
        except ValidationError:
            return f"Enter {wanted}."
    if variant.get("format") == "email" and "@" not in str(value).strip("@"):
        return "Enter an email address, such as name@example.com."
    if variant.get("type") == "decimal":
        value = float(value)
    bounds = {key: variant[key] for key in _BOUNDS if key in variant}
    if not isinstance(value, int):
        bounds.pop("multipleOf", None)  # With floats, 0.07 would not be a multiple of 0.01.
    for key, bound in bounds.items():
        if any(errors_in({key: bound}, value)):
            return _BOUNDS[key].format(bound)
    return None


def _alternatives(schema: Any, root: Schema, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """Yield each alternative of a schema, with the keywords that surround it."""
    own = dict(schema) if isinstance(schema, Mapping) else {}
    if (reference := own.pop("$ref", None)) is not None:
        if reference not in seen:
            yield from _alternatives({**_follow(reference, root), **own}, root, (*seen, reference))
    elif options := own.pop("anyOf", None) or own.pop("oneOf", None):
        for option in options:
            yield from _alternatives(own | (option if isinstance(option, dict) else {}), root, seen)
    elif parts := own.pop("allOf", None):
        merged = {key: it for part in parts if isinstance(part, dict) for key, it in part.items()}
        yield from _alternatives(merged | own, root, seen)
    elif "const" in own or "enum" in own:
        yield {"enum": [own.get("const")]} | own
    else:
        names = own.get("type", "object" if "properties" in own else _EVERY_TYPE)
        for name in [names] if isinstance(names, str) else names:
            yield own | {"type": name} | ({"enum": [True, False]} if name == "boolean" else {})


def _follow(reference: str, root: Schema) -> Schema:
    """Return the part of a schema that a `$ref` points to, or an empty schema."""
    part: Any = root
    for name in reference.split("/")[1:]:
        part = part.get(name) if isinstance(part, Mapping) else None
    return part if isinstance(part, Mapping) else {}
