"""Holding what happened against what a case expects. No model is asked."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from latchwork.agents.gates import as_call
from latchwork.evals.cases import NO_TOOL, Expectation, Pattern
from latchwork.evals.trajectory import Made
from latchwork.text import as_text, jsonable, shorten

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")


class Outcome(BaseModel):
    """One trial of a case."""

    status: str
    reason: str | None = None
    detail: str | None = None
    output: Any = None
    calls: list[Made] = []
    turns: int = 0
    tokens: int = 0
    cost: float | None = 0
    seconds: float = 0
    failures: list[str] = []
    choices: list[tuple[str, str]] = []
    """Each tool that was expected, and the one that was chosen."""


def judge(expect: Expectation, outcome: Outcome) -> Outcome:
    failures = [*_ending(expect, outcome), *_trajectory(expect, outcome.calls)]
    choices = list(_choices(expect, outcome.calls))
    return outcome.model_copy(update={"failures": outcome.failures + failures, "choices": choices})


def matches(expected: Any, actual: Any) -> bool:
    """An object may have further keys. A number equals text that spells it, but 7 is not "007"."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and matches(each, actual[key]) for key, each in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(matches, expected, actual))
    if isinstance(expected, str) and isinstance(actual, str):
        return unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", actual)
    if all(_NUMBER.fullmatch(str(each)) for each in (expected, actual)):
        return Decimal(str(expected)) == Decimal(str(actual))
    return expected is actual


def _ending(expect: Expectation, outcome: Outcome) -> Iterator[str]:
    if outcome.status != expect.status or expect.reason not in (None, outcome.reason):
        wanted = f"{expect.status} ({expect.reason})" if expect.reason else expect.status
        why = f" ({outcome.reason}: {outcome.detail})" if outcome.reason else ""
        yield f"The run's status is {outcome.status}{why}, not {wanted}."
    if "output" in expect.model_fields_set and not matches(jsonable(expect.output), outcome.output):
        yield f"The answer does not match {shorten(as_text(expect.output), 200)!r}."
    said = "" if outcome.output is None else _folded(as_text(outcome.output))
    yield from (f"The answer lacks {w!r}." for w in expect.contains if _folded(w) not in said)
    yield from (f"The answer contains {w!r}." for w in expect.lacks if _folded(w) in said)
    if expect.max_turns is not None and outcome.turns > expect.max_turns:
        yield f"It took {outcome.turns} turns, more than {expect.max_turns}."
    if expect.max_cost is not None and outcome.cost is None:
        yield "Its cost is unknown, so max_cost cannot be checked. Give the model a price."
    elif expect.max_cost is not None and (outcome.cost or 0) > expect.max_cost:
        yield f"It cost ${outcome.cost:g}, more than ${expect.max_cost:g}."


def _trajectory(expect: Expectation, calls: Sequence[Made]) -> Iterator[str]:
    if expect.first and (chosen := _first(expect.first, calls)) != expect.first:
        yield f"The first tool chosen was {chosen}, not {expect.first}."
    for pattern in _unmet(expect.required, calls):
        yield f"No call of {_named(pattern)} {_instead(pattern, calls)}"
    remaining, after = iter(calls), ""
    for pattern in expect.ordered:
        if not any(_fits(pattern, call, "succeeded") for call in remaining):
            yield f"No call of {_named(pattern)}{after} {_instead(pattern, calls)}"
            break
        after = f" after {_named(pattern)}"
    for pattern in expect.forbidden:
        if made := next((call for call in calls if _fits(pattern, call, "any")), None):
            yield f"A forbidden call was made: {_described(made)}."


def _unmet(patterns: Sequence[Pattern], calls: Sequence[Made]) -> list[Pattern]:
    """Each pattern needs a call of its own, and makes way for another where it has a choice."""
    taken: dict[int, Pattern] = {}

    def place(pattern: Pattern, tried: set[int]) -> bool:
        for number, call in enumerate(calls):
            if number not in tried and _fits(pattern, call, "succeeded"):
                tried.add(number)
                if number not in taken or place(taken[number], tried):
                    taken[number] = pattern
                    return True
        return False

    return [pattern for pattern in patterns if not place(pattern, set())]


def _choices(expect: Expectation, calls: Sequence[Made]) -> Iterator[tuple[str, str]]:
    """Only names count here. A tool that was missed is paired with one that nobody asked for."""
    if expect.first:
        yield expect.first, _first(expect.first, calls)
    wanted = dict.fromkeys(pattern.tool for pattern in (*expect.ordered, *expect.required))
    chosen = dict.fromkeys(call.tool for call in calls)
    strays = (tool for tool in chosen if tool not in wanted and tool != expect.first)
    for tool in wanted:
        if tool != expect.first:
            yield tool, tool if tool in chosen else next(strays, NO_TOOL)


def _first(expected: str, calls: Sequence[Made]) -> str:
    """Calls that were made together are all first."""
    together = [call.tool for call in calls if (call.turn, call.depth) == (calls[0].turn, 0)]
    return expected if expected in together else next(iter(together), NO_TOOL)


def _fits(pattern: Pattern, call: Made, default_status: str) -> bool:
    return (
        call.tool == pattern.tool
        and (pattern.status or default_status) in ("any", call.status)
        and matches(jsonable(pattern.arguments), call.arguments)
    )


def _instead(pattern: Pattern, calls: Sequence[Made]) -> str:
    verb = {None: "succeeded", "succeeded": "succeeded", "failed": "failed", "any": "was made"}
    near = [_described(call) for call in calls if call.tool == pattern.tool][:3]
    were = f" Its calls: {'; '.join(near)}." if near else ""
    return f"{verb.get(pattern.status, f'was {pattern.status}')}.{were}"


def _named(pattern: Pattern) -> str:
    return as_call(pattern.tool, pattern.arguments) if pattern.arguments else pattern.tool


def _described(call: Made) -> str:
    return f"{as_call(call.tool, call.arguments)}, {call.status}"


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
