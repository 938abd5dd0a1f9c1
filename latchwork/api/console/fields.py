"""Builds a form's fields from a JSON Schema, and reads what was entered back into values.

A form is a tree of `FormField`s, which the macro `field` in `parts.html` draws. A leaf is one
input. A *group* has a field for each property of an object. Three more kinds have *rows*, which a
person adds and removes: a *list*, a *mapping* of names to values, and a *slot*, which holds at most
one row and stands for an optional object or a union. Adding or removing a row sends the form to the
server, which draws it again, so no script is needed and a recursive schema is no special case.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from latchwork.api.console import field_schemas
from latchwork.api.console.field_schemas import Schema
from latchwork.api.console.formats import words
from latchwork.api.console.pages import FormValues
from latchwork.store.errors import Invalid
from latchwork.text import as_text, visible

ABSENT: Any = object()
"""The value of a property that is left out, as opposed to one that is null."""

_CLOCK = r"\d\d:\d\d(?::\d\d)?"
# For each format: the input that picks it, and the values that this input can show. The first group
# is what it shows, and the second is the time zone.
_PICKERS = {
    "date": ("date", r"(\d{4}-\d\d-\d\d)()"),
    "time": ("time", rf"({_CLOCK})()"),
    "date-time": (
        "datetime-local",
        rf"(\d{{4}}-\d\d-\d\dT{_CLOCK})(?:\.\d+)?(Z|[+-]\d\d:\d\d|)",
    ),
}
_NUMBER = r"[+-]?([0-9]{1,300}\.?[0-9]{0,300}|\.[0-9]{1,300})"
_NOUNS = {"string": "text", "integer": "whole number", "array": "list", "object": "group"}


class _Unreadable(Exception):
    """What was entered in one field is not a value for it. The message is shown beside it."""


@dataclass(frozen=True)
class FormField:
    """One value in a form.

    Attributes:
        name: The property's name, or the row's number.
        schema: Its JSON Schema.
        required: Whether it must have a value.
        value: The value that it has now.
        parent: The field that it is part of, if any.
        root: The schema to which references point. By default it is `schema`.
        title: Its label, if that is not its name.
    """

    name: str
    schema: Any
    required: bool
    value: Any = ABSENT
    parent: "FormField | None" = None
    root: Schema | None = None
    title: str | None = None

    @property
    def key(self) -> str:
        """The `name` of the HTML input, which for a field with rows is a hidden list of them."""
        own = quote(self.name, safe="", errors="replace").replace(".", "%2E")
        return f"{self.parent.key if self.parent else 'field'}.{own}"

    @property
    def label(self) -> str:
        """What a person calls it."""
        return self.title or words(self.name)

    @property
    def hint(self) -> str:
        """The help text under the input."""
        described = str(self._variant.get("description", ""))
        if self.kind != "datetime-local":
            return described
        zone = "UTC" if self._zone == "Z" else self._zone and f"UTC{self._zone}"
        return f"{described} {zone and f'The time is in {zone}.'}".strip()

    @cached_property
    def kind(self) -> str:
        """One of group, list, mapping, slot, choice, number and text, or a picker's input type."""
        variant = self._variant
        is_group = "properties" in variant or "prefixItems" in variant
        is_optional = self._is_nullable or not (self.required or self._has_start)
        # A value that is already there keeps its type, unless it is one of several classes.
        is_union = len(self._variants) > 1 and (is_group or not self._has_start)
        if is_union or (is_group and is_optional):
            return "slot"
        if is_group or "enum" in variant:
            return "group" if is_group else "choice"
        picker, pattern = _PICKERS.get(variant.get("format", ""), (None, ""))
        if picker and (not self._has_start or re.fullmatch(pattern, str(self._start))):
            return picker
        kinds = {"array": "list", "object": "mapping", "string": "text"}
        return kinds.get(variant["type"], "number")

    @property
    def has_rows(self) -> bool:
        """Whether a person can add and remove its parts."""
        return self.kind in ("list", "mapping", "slot")

    @property
    def choices(self) -> dict[str, Any]:
        """The values of a drop-down list, by the text that stands for each."""
        return {_written(value): value for value in self._variant.get("enum", ())}

    @property
    def may_be_blank(self) -> bool:
        """Whether a person can leave it without a value."""
        return self._is_nullable or not self.required

    @property
    def has_invisible_characters(self) -> bool:
        """Whether the value has characters that the input does not show."""
        return visible(self.text) != self.text

    @cached_property
    def text(self) -> str:
        """The text that the input starts with. For a field with rows, it lists their names."""
        if not self._has_start or self.kind == "group":
            return ""
        if self.has_rows:
            return "0" if self.kind == "slot" else " ".join(map(str, range(len(self._start))))
        if self.kind in ("date", "time", "datetime-local"):
            return self._picked[0]
        return _written(self._start)

    def is_in(self, submitted: FormValues) -> bool:
        """Return whether the form that was sent had this field, which a new row's did not.

        Args:
            submitted: What was entered in the form.
        """
        return any(f"{key}.".startswith(f"{self.key}.") for key in submitted)

    def parts(self, submitted: FormValues) -> list["FormField"]:
        """Return the fields that it is made of: a group's properties, or the present rows.

        Args:
            submitted: What was entered in the form, which may have changed the rows.
        """
        if self.has_rows:
            names = re.findall(r"[0-9]{1,6}(?:v[0-9]{1,3})?", submitted.get(self.key, self.text))
            rows = enumerate(dict.fromkeys(names[:1] if self.kind == "slot" else names), 1)
            return [self._row(name, place) for place, name in rows]
        if self.kind != "group":
            return []
        if (items := self._variant.get("prefixItems")) is None:
            start = self._start if self._has_start else {}
            found = of_object(self._variant, start)
            return [replace(each, parent=self, root=self._root) for each in found]
        values = dict(enumerate(self._start if self._has_start else ()))
        return [
            self._part(str(at), (items[at:] or [{}])[0], values.get(at, ABSENT), at + 1)
            for at in range(max(len(items), len(values)))
        ]

    def additions(self, submitted: FormValues) -> dict[str, str]:
        """Return the label of each button that adds a row, by the name of the row that it adds.

        Args:
            submitted: What was entered in the form.
        """
        rows = self.parts(submitted)
        if self.kind == "slot":
            nouns = [_noun(each) for each in self._variants]
            nouns = nouns if len(nouns) > 1 else [self.label.lower()]
            return {} if rows else {f"1v{at}": f"Add {noun}" for at, noun in enumerate(nouns)}
        # A new row never takes the name of one that was removed, or it would get that row's value.
        taken = [len(self.text.split()), *(int(row.name.partition("v")[0]) for row in rows)]
        return {str(max(taken) + 1): f"Add to {self.label.lower()}"}

    def read(self, submitted: FormValues) -> Any:
        """Return the field's value, or `ABSENT` if it was left out. Check `faults` first.

        Args:
            submitted: What was entered in the form.
        """
        if self.kind == "group" or self.has_rows:
            value = self._read_parts(submitted)
        else:
            value = self._read_text(submitted.get(self.key, self.text))
        if self.value is ABSENT and not self.required and _same(value, self._start):
            return ABSENT  # The application applies its own default.
        return value

    def fault(self, submitted: FormValues) -> str | None:
        """Return what is wrong with this field itself, if all its parts are right.

        Args:
            submitted: What was entered in the form.
        """
        return next((why for field, why in self.faults(submitted) if field is self), None)

    def faults(self, submitted: FormValues) -> Iterator[tuple["FormField", str]]:
        """Yield each wrong field within this one, with what is wrong.

        Args:
            submitted: What was entered in the form.
        """
        if inner := [it for part in self.parts(submitted) for it in part.faults(submitted)]:
            yield from inner
            return
        try:
            value = self.read(submitted)
        except _Unreadable as fault:
            yield self, str(fault)
            return
        is_new = value not in (ABSENT, None) and not _same(value, self.value)
        if is_new and self.kind != "slot" and (why := field_schemas.fault_in(value, self._variant)):
            yield self, why

    @property
    def _root(self) -> Schema:
        root: Schema = self.root or self.schema
        return root

    @cached_property
    def _variants(self) -> list[Schema]:
        return field_schemas.variants(self.schema, self._root)

    @cached_property
    def _is_nullable(self) -> bool:
        return field_schemas.allows_null(self.schema, self._root)

    @cached_property
    def _start(self) -> Any:
        """The value that the form starts with: its own, its default or the only one allowed."""
        if self.value is not ABSENT:
            return self.value
        first = self._variants[0]
        is_fixed = self.required and len(self._variants) == len(first.get("enum", ())) == 1
        return first["enum"][0] if is_fixed else first.get("default", ABSENT)

    @property
    def _has_start(self) -> bool:
        return self._start not in (ABSENT, None)

    @cached_property
    def _variant(self) -> Schema:
        if self._has_start:
            return field_schemas.variant_of(self._start, self._variants)
        return self._variants[0]

    @property
    def _picked(self) -> tuple[str, ...]:
        """The starting value as its picker shows it, and its time zone. A new time is in UTC."""
        found = re.fullmatch(_PICKERS[self._variant["format"]][1], str(self._start))
        return found.groups() if found else ("", "Z")

    @property
    def _zone(self) -> str:
        return self._picked[1] if self.kind == "datetime-local" else ""

    def _part(self, name: str, schema: Any, value: Any, place: int | None) -> "FormField":
        title = f"{self.label} {place}" if place else self.label
        return FormField(name, schema, True, value, self, self._root, title)

    def _row(self, name: str, place: int) -> "FormField":
        """Return a row. Its name is its index, and for a slot's new row also `v` and a variant."""
        index, _, chosen = name.partition("v")
        start = self._start if self._has_start else ()
        if self.kind == "slot":
            if not chosen and self._has_start:
                return self._part(name, self._variant, start, None)
            variant = self._variants[int(chosen or 0) % len(self._variants)]
            return self._part(name, {k: v for k, v in variant.items() if k != "default"}, ABSENT, 0)
        if self.kind == "list":
            schema, values = self._variant.get("items"), start
        else:
            entry = {"name": {"type": "string"}, "value": self._variant.get("additionalProperties")}
            schema = {"properties": entry, "required": list(entry)}
            values = [{"name": key, "value": value} for key, value in dict(start).items()]
        value = values[int(index)] if int(index) < len(values) else ABSENT
        return self._part(name, schema or {}, value, place)

    def _read_parts(self, submitted: FormValues) -> Any:
        values = {part.name: part.read(submitted) for part in self.parts(submitted)}
        rows = list(values.values())
        if self.kind == "group" and "prefixItems" not in self._variant:
            return {name: value for name, value in values.items() if value is not ABSENT}
        if self.kind == "slot":
            return rows[0] if rows else self._blank()
        if not rows and not self._has_start and self.may_be_blank:
            return self._blank()
        if self.kind != "mapping":
            return rows
        if len(mapping := {row["name"]: row["value"] for row in rows}) < len(rows):
            raise _Unreadable("Two of these have the same name.")
        return mapping

    def _read_text(self, text: str) -> Any:
        is_picker = self.kind in ("date", "time", "datetime-local")
        # An unchanged field keeps its value, even the parts that a form loses, such as a \r, or
        # the seconds that a picker drops if they are zero.
        if self._has_start and (text == self.text or (is_picker and f"{text}:00" == self.text)):
            return self._start
        if self.kind == "text" and (text or (self._has_start and not self._is_nullable)):
            was = self._start if self._has_start else ""
            # A form does not preserve line endings, so a value that had only \r\n gets them back.
            return text.replace("\n", "\r\n") if was.count("\r\n") == was.count("\n") > 0 else text
        if self.kind == "choice" and text in self.choices:
            return self.choices[text]
        if not (text := text.strip()):
            return self._blank()
        if self.kind == "choice":
            raise _Unreadable("Choose one of the values in the list.")
        if is_picker:
            lacks_seconds = re.fullmatch(r"(.*T)?\d\d:\d\d", text)
            return f"{text}{':00' if lacks_seconds else ''}{self._zone}"
        return _read_number(text, self._variant["type"])

    def _blank(self) -> Any:
        """Return what a field stands for when it is left empty."""
        if self._start is None or (self._is_nullable and (self.required or self._has_start)):
            return None
        if self.required:
            raise _Unreadable("Add one." if self.has_rows else "Fill this in.")
        return ABSENT


def of_object(schema: Schema, values: Mapping[str, Any]) -> list[FormField]:
    """Return a field for each property that an object's schema or its values have.

    Args:
        schema: The object's JSON Schema.
        values: The values that the form starts with.
    """
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return [
        FormField(
            name, properties.get(name), name in required, values.get(name, ABSENT), None, schema
        )
        for name in {**properties, **values}
    ]


def read_object(fields: list[FormField], submitted: FormValues) -> dict[str, Any]:
    """Return the object that was entered in a form.

    Args:
        fields: The form's fields.
        submitted: What was entered in them.

    Raises:
        Invalid: A field is wrong. When the form is drawn again, it says so beside that field.
    """
    if faults := [fault for field in fields for fault in field.faults(submitted)]:
        raise Invalid(" ".join(f"{field.label}: {why}" for field, why in faults[:5]))
    values = {field.name: field.read(submitted) for field in fields}
    return {name: value for name, value in values.items() if value is not ABSENT}


def _read_number(text: str, type_name: str) -> Any:
    """Return a number as JSON carries it, which for a decimal is a string with all its digits."""
    if type_name == "number" and re.fullmatch(rf"{_NUMBER}[eE][+-]?[0-9]{{1,3}}", text):
        if math.isfinite(number := float(text)):
            return number
    elif re.fullmatch(_NUMBER, text):
        whole, _, fraction = text.partition(".")
        if type_name == "decimal":
            return text
        if not fraction.strip("0"):
            return int(f"{whole}0") // 10  # The extra digit lets ".0" and "-.0" through.
        if type_name == "integer":
            raise _Unreadable("Enter a whole number.")
        return float(text)
    # A comma is not guessed at, since "1,200" is about a thousand times more in some countries.
    bare = re.fullmatch(rf"[^\w.,+-]*({_NUMBER})[^\w.,+-]*", text)
    example = bare[1] if bare else "1200" if type_name == "integer" else "1200.50"
    raise _Unreadable(f"Enter only a number, such as {example}, with no currency, unit or comma.")


def _written(value: Any) -> str:
    text = {True: "Yes", False: "No"}[value] if isinstance(value, bool) else as_text(value)
    return text.replace("\r\n", "\n").replace("\r", "\n")  # A browser does the same.


def _same(one: Any, other: Any) -> bool:
    """Return whether two values are equal, where `True` is not 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _noun(variant: Schema) -> str:
    """Return what a button calls a variant, such as "Card" or "number"."""
    name = "choice" if "enum" in variant else variant.get("format", variant["type"])
    return str(variant.get("title") or _NOUNS.get(name, name))
