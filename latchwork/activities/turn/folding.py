"""Which messages a summary takes the place of. Pure, like the assembly that shows the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from latchwork.store import transcripts
from latchwork.text import as_text
from latchwork.transcript import Message


@dataclass(frozen=True)
class Fold:
    cut: int
    """The number of the first message to stay."""
    text: str
    """All that comes before it, for the summariser to read."""
    kept: dict[str, Any]
    """The goal and the retriever's documents for it, which outlive the fold."""


def choose_fold(
    visible: dict[int, Message], *, first: int, goal: int, keep_turns: int, room: int
) -> Fold | None:
    """As many of the older turns as `room` bytes hold, and at least one. A cut falls only where a
    turn or the run begins, so calls stay with their results."""
    turns = [number for number, message in visible.items() if message.role == "assistant"]
    cuts = turns[1 : max(0, len(turns) - keep_turns + 1)]
    if not cuts and goal > first:
        cuts = [goal]  # Or one outsize turn of an earlier run would block its thread for good.
    if not cuts:
        return None
    cut, parts, size = first, list[str](), 0
    for candidate in cuts:
        more = _spelt_out(visible[number] for number in range(cut, candidate))
        size += len(more.encode())
        if parts and size > room:
            break
        cut = candidate
        parts.append(more)
    kept = {
        str(number): transcripts.dump(message)
        for number, message in visible.items()
        if goal <= number < cut and (number == goal or (message.role == "user" and message.sources))
    }
    return Fold(cut, "".join(parts), kept)


def first_piece(text: str, room: int) -> str:
    """At most `room` bytes, ending between words if it can, so that no id or sum is split."""
    piece = text[:room].encode()[:room].decode(errors="ignore")
    end = max(piece.rfind(" "), piece.rfind("\n")) + 1
    return piece[:end] if end and piece != text else piece


def _spelt_out(messages: Iterable[Message]) -> str:
    """A line of JSON each, so that a result cannot pass for something that the user said."""
    lines = []
    for message in messages:
        speaker = "documents" if message.sources else message.role
        fields = {
            "from": f"tool {message.tool}" if message.role == "tool" else speaker,
            "note": message.note,
            "text": message.text,
            "calls": [f"{call.name}({call.arguments})" for call in message.calls],
        }
        lines.append(as_text({name: value for name, value in fields.items() if value}) + "\n")
    return "".join(lines)
