"""How commands and events are written into Temporal's history."""

from typing import Any

from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
)

from latchwork.machine.events import Event


class _Json(PydanticJSONPlainPayloadConverter):
    def to_payload(self, value: Any) -> Payload | None:
        # Most of an event's fields are None, and every turn stores two events for good.
        data = to_json(value, exclude_none=isinstance(value, Event))
        return Payload(metadata={"encoding": self.encoding.encode()}, data=data)


# Temporal makes a converter for each workflow, which would build every type's validator anew.
_JSON = _Json()


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), _JSON)


CONVERTER = DataConverter(payload_converter_class=_Converter)
