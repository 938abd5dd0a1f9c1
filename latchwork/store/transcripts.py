"""Reading transcripts. A run's messages carry on the numbers of the run that it extends."""

from collections import OrderedDict
from typing import Any

from pydantic import TypeAdapter

from latchwork.store.database import Queryable
from latchwork.store.rows import RunRow
from latchwork.transcript import Message

_MESSAGE = TypeAdapter(Message)

_CHAIN = """
    with recursive chain as (
        select id, extends, first_message, $3::integer as upto from runs where id = $1
        union all
        select runs.id, runs.extends, runs.first_message, chain.first_message
        from runs join chain on runs.id = chain.extends
        where chain.first_message > $2
    )
    select body from messages join chain on messages.run = chain.id
    where number >= $2 and number < chain.upto order by number
"""


def dump(message: Message) -> dict[str, Any]:
    body: dict[str, Any] = _MESSAGE.dump_python(message, mode="json", exclude_defaults=True)
    return body


def load(body: Any) -> Message:
    return _MESSAGE.validate_python(body)


async def read(db: Queryable, run_id: str, start: int, stop: int) -> list[Message]:
    records = await db.fetch(_CHAIN, run_id, start, stop)
    return [load(record["body"]) for record in records]


class TranscriptCache:
    """Spares each turn from reading the whole conversation. Messages never change, so it is safe
    to lose and cannot be wrong."""

    def __init__(self, max_characters: int = 32_000_000) -> None:
        self._max_characters = max_characters
        self._characters = 0
        self._runs: OrderedDict[str, tuple[int, list[Message]]] = OrderedDict()

    async def since(self, db: Queryable, run: RunRow, start: int) -> list[Message]:
        """The messages from number `start` on. Every call must have its result."""
        first, known = self._runs.get(run.id, (start, []))
        known = known[start - first : run.next_message - first] if first <= start else []
        messages = known + await read(db, run.id, start + len(known), run.next_message)
        if len(messages) != run.next_message - start:
            raise LookupError(f"The transcript of {run.id} has a gap.")
        self.forget(run.id)
        self._runs[run.id] = (start, messages)
        self._characters += _size(messages)
        while self._characters > self._max_characters:
            self.forget(next(iter(self._runs)))
        return messages

    def forget(self, run_id: str) -> None:
        self._characters -= _size(self._runs.pop(run_id, (0, []))[1])


def _size(messages: list[Message]) -> int:
    return sum(
        len(message.text) + 500 + sum(3 * len(file.data) for file in message.attachments)
        for message in messages
    )
