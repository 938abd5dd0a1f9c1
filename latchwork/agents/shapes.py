"""Types that values must have: an agent's input and output, and a tool's result."""

import json
import re
from typing import Any, Literal, get_args

import pydantic
from pydantic_core import SchemaError

from latchwork.agents import witness
from latchwork.agents.errors import DeclarationError
from latchwork.agents.parameters import InvalidValue, Untitled


class JsonShape:
    def __init__(self, annotation: Any, what: str) -> None:
        try:
            self._adapter = pydantic.TypeAdapter[Any](annotation)
            self.schema = self._adapter.json_schema(schema_generator=Untitled)
        except pydantic.PydanticUserError as error:
            raise DeclarationError(
                f"{what} has a type with no JSON form. "
                f"Use a pydantic model, a dataclass or a plain type. ({error.message})"
            ) from None

    def parse(self, data: Any) -> Any:
        return self.read(json.dumps(data))

    def read(self, text: str) -> Any:
        """From a model's reply, which may come in a code fence."""
        fenced = re.fullmatch(r"\s*```\w*\n(.*)```\s*", text, re.DOTALL)
        try:
            return self._adapter.validate_json(fenced[1] if fenced else text)
        except pydantic.ValidationError as error:
            raise witness.refusal("shape", text, InvalidValue.of(error)) from None


class ResultShape:
    """A return annotation. A class that pydantic does not know is checked with `isinstance`."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        try:
            self._adapter = _adapter(annotation, "never")
            self._inspector = _adapter(annotation, "always")
        except (pydantic.PydanticUserError, SchemaError) as error:
            raise DeclarationError(
                f"A tool's result cannot be checked against {annotation!r}. Annotate it with a "
                f"pydantic model, a dataclass, a plain type or Any. ({str(error).splitlines()[0]})"
            ) from None

    def check(self, result: Any) -> Any:
        try:
            checked = self._adapter.validate_python((result,))
        except pydantic.ValidationError as error:
            raise InvalidValue(_faults(error)) from None
        try:
            # A dataclass holds whatever it was given, so its fields are checked too, on a copy.
            self._inspector.validate_python(checked)
        except pydantic.ValidationError as error:
            if faults := _faults(error, but="missing"):  # An `InitVar` is not kept.
                raise InvalidValue(faults) from None
        return checked[0]

    def mentions(self, kind: type) -> bool:
        return _mentions(self._annotation, kind)


def _adapter(annotation: Any, revalidate: Literal["never", "always"]) -> pydantic.TypeAdapter[Any]:
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, revalidate_instances=revalidate)
    # In a tuple, as a config cannot be given to a model that has its own.
    return pydantic.TypeAdapter[Any](tuple[annotation], config=config)


def _faults(error: pydantic.ValidationError, but: str = "") -> list[tuple[Any, str]]:
    return [(fault["loc"][1:], fault["msg"]) for fault in error.errors() if fault["type"] != but]


def _mentions(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_mentions(each, kind) for each in get_args(annotation))
