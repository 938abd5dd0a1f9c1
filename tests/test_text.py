"""How text and values from outside are made safe to store and to show."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.text import as_text, clean, digest, jsonable, shorten, visible

ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\udfff\x1b"))
ANY_VALUE = st.recursive(
    st.none() | st.integers() | st.floats() | st.decimals() | st.binary() | ANY_TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT | st.integers(), inner),
    max_leaves=8,
)


@dataclass
class Note:
    text: object


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def test_clean_replaces_only_what_cannot_be_stored():
    assert clean("a\0b\ud800 é😀\r\n") == "a\ufffdb\ufffd é😀\r\n"


def test_visible_spells_out_what_could_disguise_text():
    assert visible("\x1b[2J\r\u202e\x9b\té\n") == "\\x1b[2J\\r\\u202e\\x9b\té\n"


def test_visible_leaves_emoji_alone_but_not_what_hides_behind_one():
    wales = "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f"
    emoji = f"#\ufe0f\u20e3 ⚠\ufe0f 🏳\ufe0f\u200d🌈 👍🏽 🇫🇷 {wales}"

    assert visible(emoji) == emoji
    assert visible(f"{wales}\U000e0041") == f"{wales}\\U000e0041"
    assert visible("1\ufe0f ❤\ufe0f\ufe0f") == "1\\ufe0f ❤\ufe0f\\ufe0f"


def test_shorten():
    assert (shorten("abcd", 4), shorten("abcde", 4)) == ("abcd", "abc…")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("19.90"), "19.90"),
        (date(2026, 1, 2), "2026-01-02"),
        (float("nan"), "nan"),
        (b"caf\xc3\xa9 \xff", "café \\xff"),
        ({1: (2, {3})}, {"1": [2, [3]]}),
        (Note("a\0"), {"text": "a\ufffd"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_jsonable(value, expected):
    assert jsonable(value) == expected


def test_what_has_no_json_form_still_becomes_text():
    cycle = []
    cycle.append(cycle)

    for value in (cycle, Unprintable(), 10**5000, object(), Note(b"\xff")):
        assert as_text(value).encode()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(ANY_VALUE)
def test_any_value_can_be_stored_and_crossing_twice_changes_nothing(value):
    data = jsonable(value)

    assert json.loads(json.dumps(data, ensure_ascii=False, allow_nan=False).encode()) == data
    assert "\0" not in as_text(value)
    assert jsonable(data) == data


def test_as_text_leaves_a_string_unquoted():
    assert (as_text("é"), as_text(["é"]), as_text(None)) == ("é", '["é"]', "null")


def test_a_digest_ignores_the_order_of_keys_only():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})
