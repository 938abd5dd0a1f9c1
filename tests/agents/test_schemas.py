"""A tool's schema comes from its annotations and its docstring."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from latchwork import Budget, Call, Tool, tool
from latchwork.testing import check_tool, run_tool


class Address(BaseModel):
    city: str


def test_types_defaults_and_descriptions():
    @tool.read
    def search(
        call: Call,
        query: str,
        limit: Annotated[int, Field(gt=0, description="At most this many.")] = 10,
        order: Literal["new", "old"] = "new",
    ):
        """Search the notes.

        Not for policies.

        Args:
            query: Words to look for.

        Returns:
            The titles.
        """

    assert search.description == "Search the notes.\n\nNot for policies."
    assert search.definition.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "Words to look for."},
            "limit": {
                "type": "integer",
                "exclusiveMinimum": 0,
                "default": 10,
                "description": "At most this many.",
            },
            "order": {"type": "string", "enum": ["new", "old"], "default": "new"},
        },
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Search.\n\n:param query: Words.",
        "Search.\n\nParameters\n----------\nquery : str\n    Words.",
    ],
    ids=["reST", "NumPy"],
)
def test_other_styles_of_docstring(docstring):
    def search(query: str): ...

    search.__doc__ = docstring
    definition = tool.read(search).definition

    assert definition.description == "Search."
    assert definition.parameters["properties"]["query"]["description"] == "Words."


async def test_arguments_arrive_as_their_types_whatever_they_are_called():
    @tool.read
    def ship(to: Address, schema: "date", json: Decimal, _id: int, model_config: bool = True):
        return to, schema, json, _id, model_config

    sent = {"to": {"city": "Oslo"}, "schema": "2026-01-02", "json": 19.99, "_id": 7}

    expected = Address(city="Oslo"), date(2026, 1, 2), Decimal("19.99"), 7, True
    assert await run_tool(ship, sent) == expected


@pytest.mark.parametrize("kind", [float, Decimal])
@pytest.mark.parametrize("amount", ["NaN", "Infinity", "-inf"])
async def test_an_amount_must_be_finite(kind, amount):
    @tool.irreversible(auto_approve=lambda amount: not amount >= 100)
    def pay(amount: kind): ...

    assert (await check_tool(pay, {"amount": amount})).outcome == "invalid"


@pytest.mark.parametrize(
    "annotation",
    [Call, "Call", Call | None, "Call | None", Annotated[Call, "the run"]],
    ids=["plain", "quoted", "optional", "quoted optional", "annotated"],
)
async def test_the_model_can_never_fill_in_a_call(annotation):
    @tool.read
    def whoami(context: annotation = None):
        return context.user

    assert whoami.definition.parameters["properties"] == {}
    assert await run_tool(whoami, {}, Call(user="ada")) == "ada"


async def test_a_decorated_tool_stays_callable():
    @tool.write
    def double(number: int):
        """Double it."""
        return 2 * number

    @tool.irreversible(timeout=timedelta(minutes=1), expires=1)
    async def halve(number: int):
        return number / 2

    assert (double(2), await halve(number=2)) == (4, 1)
    assert (double.__name__, double.__doc__) == ("double", "Double it.")
    assert (double.timeout, halve.timeout, halve.expires) == (30, 60, 1)


async def test_a_method_can_be_a_tool():
    class Counter:
        def add(self, number: int):
            return number + 1

    assert await run_tool(tool.read(Counter().add), {"number": 1}) == 2


async def test_a_tool_built_from_a_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    built = Tool.from_schema("count", "Count.", schema, lambda call, n: (call.user, n))

    assert (built.definition.parameters, built.effect) == (schema, "read")
    assert await run_tool(built, {"n": 1}, Call(user="ada")) == ("ada", 1)
    assert "n: 'one' is not of type 'integer'" in (await check_tool(built, {"n": "one"})).reason


def test_the_default_budget():
    assert Budget() == Budget(steps=50, tool_calls=200, tokens=2_000_000, cost=5, seconds=1800)
