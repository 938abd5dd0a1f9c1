"""How the console reads a form that it built from a schema, and compares an edit's two sides."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from latchwork.agents.values.parameters import CompactSchemaGenerator
from latchwork.api.console import edits, fields
from latchwork.api.console.fields import ABSENT
from latchwork.store.errors import Invalid


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Bank(BaseModel):
    kind: Literal["bank"]
    iban: str


class Tree(BaseModel):
    name: str
    left: "Tree | None" = None
    children: list["Tree"] = []


def read(annotation, value, typed):
    """Return what a form gives for one value. `typed` is its text, or its parts' by their paths."""
    schema = TypeAdapter(annotation).json_schema(schema_generator=CompactSchemaGenerator)
    typed = typed if isinstance(typed, dict) else {"": typed}
    submitted = {f"field.it.{path}".rstrip("."): text for path, text in typed.items()}
    return fields.read_object([fields.FormField("it", schema, True, value)], submitted)["it"]


def as_drawn(field):
    """Return what a browser sends for a field that nobody has touched."""
    sent = {} if field.kind == "group" else {field.key: field.text}
    return sent | {key: text for part in field.parts({}) for key, text in as_drawn(part).items()}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Tree, {"name": "a", "left": {"name": "b", "left": None}, "children": [{"name": ""}]}),
        (Card | Bank, {"kind": "bank", "iban": "DE1"}),
        (Any, {"a.b": [1, "1", True, None, 1e-9, {}], "": {"x": []}, "\u202e": "\r"}),
        (tuple[int, str], [1, "a"]),
        (datetime, "2027-03-31T09:30:00.123456+02:00"),
        (date, "next week"),
        (Literal["a", "b"], "c"),
        (Decimal, "0.1000000000000000000000001"),
        (list[int | None] | None, [None, 0]),
        (list[int] | None, None),
        (int, {"not": "a number"}),
    ],
)
def test_an_untouched_form_changes_nothing(annotation, value):
    schema = TypeAdapter(annotation).json_schema(schema_generator=CompactSchemaGenerator)
    field = fields.FormField("it", schema, True, value)
    assert repr(fields.read_object([field], as_drawn(field))) == repr({"it": value})


@pytest.mark.parametrize(
    ("annotation", "value", "typed", "expected"),
    [
        (int, ABSENT, " -12 ", -12),
        (float, 1, "2.5e3", 2500.0),
        (Decimal, "1", "0.1000000000000000000000001", "0.1000000000000000000000001"),
        (bool, True, "No", False),
        (Literal[1, 2] | None, 1, "2", 2),
        (Literal[1, 2] | None, 1, "", None),
        (str, "memo", "", ""),
        (time, ABSENT, "09:30", "09:30:00"),
        (timedelta, ABSENT, "3 days", "3 days"),
        (timedelta, ABSENT, "01:30:00", "01:30:00"),
        (datetime, "2027-03-31T09:30:00+02:00", "2027-04-01T10:00", "2027-04-01T10:00:00+02:00"),
        (list[int], [1, 2, 3], {"": "0 2 4", "4": "9"}, [1, 3, 9]),
        (dict[str, int], {"a": 1}, {"": "0 2", "2.name": "b", "2.value": "2"}, {"a": 1, "b": 2}),
        (Card | None, {"kind": "card", "last4": "1"}, "", None),
        (Any, ABSENT, {"": "1v1", "1v1": "7"}, 7),
        (
            Card | Bank,
            {"kind": "card", "last4": "1"},
            {"": "1v1", "1v1.iban": "DE1"},
            {"kind": "bank", "iban": "DE1"},
        ),
    ],
)
def test_what_is_typed_becomes_a_value_of_the_right_type(annotation, value, typed, expected):
    assert repr(read(annotation, value, typed)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "typed", "told"),
    [
        (Decimal, "$100", "such as 100, with no currency"),
        (Decimal, "1,200", "such as 1200.50"),
        (float, "nan", "only a number"),
        (float, "1e999", "only a number"),
        (int, "9" * 5000, "only a number"),
        (int, "1.5", "a whole number"),
        (Annotated[Decimal, Field(le=500)], "500.01", "Enter 500(.0)? or less"),
        (date, "31/03/2027", "Enter a date"),
        (datetime, "2027-03-31T25:00", "a date and a time"),
        (UUID, "7", "a UUID"),
        (Literal["a", "b"], "c", "Choose one"),
        (str, "", "Fill this in"),
        (Card | Bank, "", "Add one"),
        (set[int], {"": "1 2", "1": "7", "2": "7"}, "Two of these"),
        (list[date], {"": "4", "4": "soon"}, "It 1: Enter a date"),
    ],
)
def test_a_wrong_value_is_explained(annotation, typed, told):
    with pytest.raises(Invalid, match=told):
        read(annotation, ABSENT, typed)


def test_a_diff_has_only_what_changed():
    was = {"same": 1, "flag": 1, "gone": "x", "to": {"note": "pay by Friday please"}}
    now = {"same": 1, "flag": True, "to": {"note": "pay by Monday please"}}
    note = [("span", "pay by "), ("del", "Friday"), ("ins", "Monday"), ("span", " please")]
    assert list(edits.differences(was, now)) == [
        ("flag", [("del", "1"), ("ins", "true")]),
        ("gone", [("del", '"x"')]),
        ("to.note", note),
    ]
