"""Checking JSON Schemas, and data against them, with patterns from Python or from JavaScript.

The standard's patterns are JavaScript's, but `jsonschema` gives them to Python's `re`, which cannot
read `\\p{L}` or `(?<year>...)`. Those go to `regress`, a JavaScript engine. `re` still gets all
that it can read, since a schema that pydantic wrote means its `\\w` to match any letter.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import jsonschema
import referencing
import regress

from latchwork.text import clean

_NAMED_SCHEMAS = ("properties", "dependentSchemas", "dependencies", "$defs", "definitions")
_DATA = ("default", "const", "enum", "examples")


def schema_fault(schema: dict[str, Any]) -> str | None:
    """Return why something is not a JSON Schema, or None if it is one.

    Args:
        schema: The would-be schema.
    """
    draft = jsonschema.validators.validator_for(schema)
    formats = jsonschema.FormatChecker(())
    formats.checkers = dict(draft.FORMAT_CHECKER.checkers)
    formats.checks("regex", regress.RegressError)(
        lambda pattern: not isinstance(pattern, str) or bool(_searcher(pattern))
    )
    try:
        draft.check_schema(schema, format_checker=formats)  # type: ignore[call-arg]
    except jsonschema.SchemaError as error:
        return error.message
    return None


def errors_in(
    schema: dict[str, Any], data: Any, formats: jsonschema.FormatChecker | None = None
) -> Iterator[jsonschema.ValidationError]:
    """Yield each way in which data breaks a schema.

    Args:
        schema: A valid JSON Schema.
        data: JSON data.
        formats: Checks the keyword `format`, which is otherwise ignored.
    """
    draft = _with_patterns(jsonschema.validators.validator_for(schema))
    # The registry is empty, so that a `$ref` is never fetched from the network.
    checker = draft(_adapted(schema, data), registry=referencing.Registry(), format_checker=formats)
    yield from checker.iter_errors(data)


@lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], object]:
    """Return a function that finds the pattern in a text. Raises `regress.RegressError`."""
    if _is_python_pattern(pattern):
        return re.compile(pattern).search
    # Only the Unicode flag gives `\p` its meaning, but it forbids needless escapes such as `\_`.
    strict = re.sub(r"\\([ -/:-@\[-`{-~])", lambda it: f"\\x{ord(it[1]):02x}", pattern)
    try:
        compiled = regress.Regex(strict, "u")
    except regress.RegressError:
        if re.search(r"\\[pP]", strict):
            raise
        compiled = regress.Regex(pattern)
    return lambda text: compiled.find(clean(text))


def _is_python_pattern(pattern: str) -> bool:
    with suppress(re.error):
        return bool(re.compile(pattern))
    return False


@cache
def _with_patterns(draft: Any) -> Any:
    """Return a draft's validator class, with a `pattern` keyword that reads both syntaxes."""

    def pattern(_: Any, pattern: str, data: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(data, str) and not _searcher(pattern)(data):
            yield jsonschema.ValidationError(f"{data!r} does not match {pattern!r}")

    return jsonschema.validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _adapted(schema: Any, data: Any) -> Any:
    """Return a copy of a schema in which `jsonschema` gives no JavaScript pattern to `re`."""
    if isinstance(schema, list):
        return [_adapted(each, data) for each in schema]
    if not isinstance(schema, dict):
        return schema

    def of_keyword(keyword: str, value: Any) -> Any:
        if keyword == "patternProperties" and isinstance(value, dict):
            return {
                _as_python_pattern(key, data): _adapted(each, data) for key, each in value.items()
            }
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            return {name: _adapted(each, data) for name, each in value.items()}
        return value if keyword in _DATA else _adapted(value, data)

    # `$schema` is dropped. On meeting it again, as through `"$ref": "#"`, `jsonschema` would go
    # back to its standard validator.
    return {key: of_keyword(key, value) for key, value in schema.items() if key != "$schema"}


def _as_python_pattern(pattern: str, data: Any) -> str:
    """Return a Python pattern that matches the same keys of this data as the given one.

    Three keywords read the patterns in `patternProperties`. Replacing the patterns is simpler than
    overriding all three.
    """
    if _is_python_pattern(pattern):
        return pattern
    matching = [rf"\A{re.escape(key)}\Z" for key in set(_keys(data)) if _searcher(pattern)(key)]
    # The first choice never matches. It keeps two patterns apart, and shows in error messages.
    return "|".join([f"(?!){re.escape(pattern)}", *sorted(matching)])


def _keys(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _keys(item)
