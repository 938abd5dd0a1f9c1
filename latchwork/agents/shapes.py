"""Types that values must have: an agent's input and output, and a tool's result."""

import json
import re
from typing import Any

import pydantic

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
            raise InvalidValue.of(error) from None


class ResultShape:
    """A return annotation. A class that pydantic does not know is checked with `isinstance`."""

    def __init__(self, annotation: Any) -> None:
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        # In a tuple, as a config cannot be given to a model that has its own.
        self._adapter = pydantic.TypeAdapter[Any](tuple[annotation], config=config)

    def check(self, result: Any) -> Any:
        try:
            return self._adapter.validate_python((result,))[0]
        except pydantic.ValidationError as error:
            faults = ((fault["loc"][1:], fault["msg"]) for fault in error.errors())
            raise InvalidValue(faults) from None
