"""Validation against a declared type: of an agent's input and output, and of a tool's result."""

import re
from collections import abc
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache, cached_property, partial, reduce
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import or_
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

import jsonschema
import pydantic
from pydantic_core import SchemaError

from latchwork.agents.errors import DeclarationError
from latchwork.agents.values.parameters import (
    CompactSchemaGenerator,
    InvalidValue,
    refuse_dropped_keys,
    require_finite,
    validating,
)
from latchwork.agents.values.schemas import errors_in
from latchwork.decimals import exact_numbers, has_long_number, read_json, write_json

_LAZY = (abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)
# Each of these types has a `format` in its JSON Schema, and is what checks that format.
_FORMATTED: tuple[Any, ...] = (
    *(datetime, date, time, timedelta, pydantic.AnyUrl),
    *(UUID, pydantic.UUID1, pydantic.UUID3, pydantic.UUID4, pydantic.UUID5),
    *(
        IPv4Address,
        IPv6Address,
        IPv4Network,
        IPv6Network,
        pydantic.IPvAnyAddress,
        pydantic.IPvAnyNetwork,
    ),
)


class JsonShape:
    """A type whose values arrive as JSON, with its JSON Schema as `schema`.

    Args:
        annotation: The type.
        what: Names it in errors, as the start of a sentence.
        finite: Whether to refuse NaN and infinities, as for anything from a caller or a model.
        keep_digits: Whether a number that a float would round becomes text even where the type does
            not ask for a `Decimal`, because another type will read it later.
        by_name: Whether a field that has an alias can be given by its name too.

    Raises:
        DeclarationError: The type has no JSON form.
    """

    def __init__(
        self,
        annotation: Any,
        what: str,
        *,
        finite: bool = True,
        keep_digits: bool = False,
        by_name: bool = False,
    ) -> None:
        self._finite, self._keep_digits, self._by_name = finite, keep_digits, by_name
        try:
            self._adapter = pydantic.TypeAdapter[Any](annotation)
            self.schema = self._adapter.json_schema(schema_generator=CompactSchemaGenerator)
        except pydantic.PydanticUserError as error:
            raise DeclarationError(
                f"{what} has a type with no JSON form. "
                f"Use a pydantic model, a dataclass or a plain type. ({error.message})"
            ) from None

    def parse(self, data: Any) -> Any:
        """Return JSON data as a value of the type, or raise `InvalidValue` if it does not fit.

        Args:
            data: JSON data.
        """
        return self.read(write_json(data))

    def require_known_keys(self, data: Any) -> None:
        """Raise `InvalidValue` if the data has a key that the type would drop.

        Args:
            data: JSON data.
        """
        refuse_dropped_keys(self._adapter.validate_json, data)

    def read(self, text: str) -> Any:
        """Return JSON text as a value of the type, or raise `InvalidValue` if it does not fit.

        Args:
            text: The JSON. It may be in a Markdown code fence, as a model's reply often is.
        """
        fenced = re.fullmatch(r"\s*```\w*\n(.*)```\s*", text, re.DOTALL)
        with validating("shape", text):
            exact = self._exact(fenced[1] if fenced else text)
            parsed = self._adapter.validate_json(exact, by_name=self._by_name or None)
            if self._finite:
                require_finite(parsed)
        return parsed

    def _exact(self, text: str) -> str:
        """Rewrite the JSON where pydantic would pass a `Decimal`'s digits through a float."""
        with suppress(ValueError, RecursionError):  # Pydantic says what is wrong with it.
            if has_long_number(data := read_json(text)):
                return write_json(exact_numbers(data, None if self._keep_digits else self.schema))
        return text


class ResultShape:
    """A tool's return type. A class that pydantic does not know is checked with `isinstance`.

    Args:
        annotation: The return annotation.
        apart_from: A class that the annotation may list as an alternative, and that is no result.

    Raises:
        DeclarationError: Values cannot be checked against it.
    """

    def __init__(self, annotation: Any, apart_from: type | None = None) -> None:
        self._annotation = annotation
        is_union = get_origin(annotation) in (Union, UnionType)
        members = get_args(annotation) if is_union else [annotation]
        if apart_from and apart_from in members:
            annotation = reduce(or_, [each for each in members if each is not apart_from] or [Any])
        if (get_origin(annotation) or annotation) in _LAZY:  # Its items are collected in a list.
            annotation = list[(*get_args(annotation), Any)[0]]  # type: ignore[misc]
        try:
            self._adapter = _adapter(annotation, "never")
            self._deep_adapter = _adapter(annotation, "always")
        except (pydantic.PydanticUserError, SchemaError) as error:
            raise DeclarationError(
                f"A tool's result cannot be checked against {annotation!r}. Annotate it with a "
                f"pydantic model, a dataclass, a plain type or Any. ({str(error).splitlines()[0]})"
            ) from None

    def check(self, result: Any) -> Any:
        """Return a result as a value of the type, or raise `InvalidValue` if it does not fit.

        Args:
            result: What the tool returned.
        """
        try:
            checked = self._adapter.validate_python((result,))
        except pydantic.ValidationError as error:
            raise InvalidValue(_faults(error)) from None
        try:
            # A dataclass holds whatever it was given, so its fields are checked too, on a copy.
            self._deep_adapter.validate_python(checked)
        except pydantic.ValidationError as error:
            if faults := _faults(error, but="missing"):  # An `InitVar` is always missing now.
                raise InvalidValue(faults) from None
        return checked[0]

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The type's JSON Schema. It allows anything if the type has no JSON form."""
        with suppress(pydantic.PydanticUserError):
            whole = self._adapter.json_schema(schema_generator=CompactSchemaGenerator)
            return {"$defs": whole.get("$defs", {}), **whole["prefixItems"][0]}
        return {}

    def parse(self, data: Any) -> Any:
        """Return JSON data as a value of the type, or raise `InvalidValue` if it does not fit.

        Args:
            data: The `data` of a callback.
        """
        try:
            return self._adapter.validate_json(write_json([data]))[0]
        except pydantic.ValidationError as error:
            raise InvalidValue(_faults(error)) from None

    def mentions(self, kind: type) -> bool:
        """Return whether a class appears in the type, as `Document` does in `list[Document]`.

        Args:
            kind: The class.
        """
        return _mentions(self._annotation, kind)


def _has_format(adapter: pydantic.TypeAdapter[Any], value: Any) -> bool:
    return not isinstance(value, str) or adapter.validate_python(value) is not None


@cache
def _formats() -> jsonschema.FormatChecker:
    checker = jsonschema.FormatChecker(["email"])
    for kind in _FORMATTED:
        adapter = pydantic.TypeAdapter[Any](kind)
        checker.checks(adapter.json_schema()["format"], ValueError)(partial(_has_format, adapter))
    return checker


def check_with_formats(schema: dict[str, Any], data: Any) -> None:
    """Check JSON data against a declared type, in a process that lacks the application's code.

    Args:
        schema: The type's JSON Schema. Its dates, times, UUIDs and addresses are checked too.
        data: JSON data.

    Raises:
        InvalidValue: It does not fit.
    """
    if faults := [(it.absolute_path, it.message) for it in errors_in(schema, data, _formats())]:
        raise InvalidValue(faults)


def _adapter(annotation: Any, revalidate: Literal["never", "always"]) -> pydantic.TypeAdapter[Any]:
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, revalidate_instances=revalidate)
    # The type is wrapped in a tuple, because pydantic refuses a config for a model itself.
    return pydantic.TypeAdapter[Any](tuple[annotation], config=config)


def _faults(error: pydantic.ValidationError, but: str = "") -> list[tuple[Any, str]]:
    return [(fault["loc"][1:], fault["msg"]) for fault in error.errors() if fault["type"] != but]


def _mentions(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_mentions(each, kind) for each in get_args(annotation))
