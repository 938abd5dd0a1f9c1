"""Tool names and call ids that providers accept.

Each choice depends only on the declared tools and on what came earlier in the transcript, so a
longer transcript never renames anything in a shorter one.
"""

import re
from itertools import count

from latchwork.gateway.exchange import Request
from latchwork.text import digest

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolNames:
    """A one-to-one map between the tool names in a request and those on the wire."""

    def __init__(self, request: Request) -> None:
        self._wire: dict[str, str] = {}
        self._own: dict[str, str] = {}
        declared = [tool.name for tool in request.tools]
        called = [call.name for message in request.messages for call in message.calls]
        # Declared names that are legal go first, so that no stand-in can take their place.
        for name in (*filter(_LEGAL_NAME.fullmatch, declared), *declared, *called):
            if name not in self._wire:
                self._wire[name] = wire = self._unused_for(name)
                self._own[wire] = name

    def to_wire(self, name: str) -> str:
        return self._wire[name]

    def from_wire(self, wire: str) -> str:
        return self._own.get(wire, wire)

    def _unused_for(self, name: str) -> str:
        if _LEGAL_NAME.fullmatch(name) and name not in self._own:
            return name
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:57]
        stand_ins = (f"{stem}_{digest([name, attempt])[:6]}" for attempt in count())
        return next(wire for wire in stand_ins if wire not in self._own)


class CallIds:
    """Gives each call in turn its own id where the API allows, and a stand-in where not."""

    def __init__(self, legal: str, *, reusable: bool) -> None:
        self._legal = re.compile(legal)
        self._reusable = reusable
        self._taken: set[str] = set()
        # Nine letters and digits: the only form that every known server accepts.
        self._stand_ins = (f"c{number:08}" for number in count(1))

    def start_turn(self) -> None:
        if self._reusable:
            self._taken.clear()

    def assign(self, call_id: str) -> str:
        while call_id in self._taken or not self._legal.fullmatch(call_id):
            call_id = next(self._stand_ins)
        self._taken.add(call_id)
        return call_id
