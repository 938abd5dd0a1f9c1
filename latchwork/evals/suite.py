"""A file of cases. Whatever is wrong with it is reported with its line, before anything runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from latchwork.agents.budget import Budget
from latchwork.evals.cases import Case, Decision, Expectation, Header, Pattern, Swap
from latchwork.evals.documents import Document, EvalError, Place, parse, read_text
from latchwork.text import as_text, clean, shorten, suggest

M = TypeVar("M", bound=BaseModel)

_OWNERS: dict[str, type[BaseModel]] = {
    "expect": Expectation,
    "approvals": Decision,
    "budget": Budget,
    "tools": Swap,
    **dict.fromkeys(("required", "ordered", "forbidden"), Pattern),
}


@dataclass(frozen=True)
class Suite:
    document: Document
    header: Header
    cases: list[Case]
    header_place: Place
    places: dict[str, Place]
    """Of each case, by its name."""

    @property
    def app(self) -> str | None:
        return self.header.app and self.locate(self.header.app)

    def locate(self, module: str) -> str:
        """A file is named from the suite's folder, so that it runs from anywhere."""
        return str(self.document.path.parent / module) if module.endswith(".py") else module

    def fault(self, case: Case, place: Place, cause: str) -> EvalError:
        """At the case's own key, or at the suite's if that is where the value came from."""
        own = self.places[case.name]
        inherited = not self._has([*own, *place]) and self._has([*self.header_place, *place])
        return self.document.fault([*(self.header_place if inherited else own), *place], cause)

    def _has(self, place: Place) -> bool:
        data = self.document.data
        for part in place:
            try:
                data = data[part]
            except (LookupError, TypeError):
                return False
        return True


def read_suite(path: Path) -> Suite:
    suite = suite_of(parse(path, read_text(path)))
    if not suite.cases:
        raise EvalError(f"{path} has no cases.")
    return suite


def suite_of(document: Document) -> Suite:
    header_place, said, listed = _parts(document)
    header = _validated(Header, said, document, header_place)
    shared = {key: getattr(header, key) for key in header.model_fields_set - {"app"}}
    cases, places = [], dict[str, Place]()
    for place, data in listed:
        case = _validated(Case, data, document, place)
        inherited = {key: shared[key] for key in shared.keys() - case.model_fields_set}
        name = clean(case.name) or shorten(" ".join(as_text(case.input).split()), 60)
        if name in places:
            cause = f"The case on line {document.line_of(places[name])} is also named {name!r}."
            raise document.fault(place, f"{cause} Give each its own `name`.")
        merged = {"tools": header.tools | case.tools, "metadata": header.metadata | case.metadata}
        cases.append(case.model_copy(update=inherited | merged | {"name": name}))
        places[name] = place
    return Suite(document, header, cases, header_place, places)


def _parts(document: Document) -> tuple[Place, Any, list[tuple[Place, Any]]]:
    """Where the header is, what it says, and the cases with their places."""
    data = document.data or []
    if isinstance(data, list):
        listed: list[tuple[Place, Any]] = [([number], each) for number, each in enumerate(data)]
        if data and isinstance(data[0], dict) and data[0].keys() & {"suite"}:
            if len(data[0]) > 1:
                raise document.fault([0], "`suite` must stand alone, before the first case.")
            return [0, "suite"], data[0]["suite"], listed[1:]
        return [], {}, listed
    if not isinstance(data, dict) or "cases" not in data:
        raise document.fault([], "Give a list of cases, or put one under the key `cases`.")
    if not isinstance(cases := data["cases"] or [], list):
        raise document.fault(["cases"], "`cases` must be a list. Start each case with a dash.")
    header = {key: value for key, value in data.items() if key != "cases"}
    return [], header, [(["cases", number], each) for number, each in enumerate(cases)]


def _validated(kind: type[M], data: Any, document: Document, place: Place) -> M:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # A misspelt key is the cause of the missing one.
        fault = min(error.errors(), key=lambda each: each["type"] == "missing")
        raise document.fault([*place, *fault["loc"]], _explain(kind, fault)) from None


def _explain(kind: type[BaseModel], fault: ErrorDetails) -> str:
    keys = [part for part in fault["loc"] if isinstance(part, str)]
    where = f"`{'.'.join(keys)}`" if keys else f"A {'case' if kind is Case else 'suite'}"
    match fault["type"]:
        case "extra_forbidden":
            owner = next((_OWNERS[key] for key in reversed(keys[:-1]) if key in _OWNERS), kind)
            return f"{where} is not a known key. {suggest(keys[-1], owner.model_fields)}"
        case "missing":
            return f"{where} is missing."
        case "model_type" | "dict_type":
            return f"{where} must be keys with values, not {shorten(as_text(fault['input']), 40)}."
        case "string_type":
            return f"{where} must be text. Put it in quotes."
    return f"{where}: {fault['msg'].removeprefix('Value error, ')}."
