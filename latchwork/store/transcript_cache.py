"""A worker's memory of conversations, which spares each turn from reading its own again.

Messages and epochs never change, so it is safe to lose. Only a restore can rewrite them, and that
halts every run, so nothing is used from before a halt.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from latchwork.store import transcripts
from latchwork.store.database import Queryable
from latchwork.store.rows import EpochRow, RunRow
from latchwork.store.unit import select
from latchwork.transcript import Message

MAX_CHARACTERS = 32_000_000
IDLE_SECONDS = 300
"""So that what is erased does not linger here."""


@dataclass
class _Known:
    revived_at: datetime | None
    epoch: EpochRow | None = None
    messages: dict[int, Message] = field(default_factory=dict)
    characters: int = 0
    expiry: asyncio.TimerHandle | None = None

    def learn(self, numbered: Iterable[tuple[int, Message]]) -> None:
        for number, message in numbered:
            self.messages[number] = message
            files = sum(3 * len(file.data) for file in message.attachments)
            self.characters += 2 * len(message.text) + 500 + files


class TranscriptCache:
    def __init__(self) -> None:
        self._characters = 0
        self._runs: dict[str, _Known] = {}

    async def in_epoch(self, db: Queryable, run: RunRow) -> tuple[EpochRow | None, list[Message]]:
        """The run's epoch, and the messages from its first on. Every call must have its result."""
        known = self._take(run) or _Known(run.revived_at)
        if run.epoch != (known.epoch and known.epoch.id):
            [epoch] = await select(db, EpochRow, "id = $1", run.epoch) if run.epoch else [None]
            earlier, known = known.messages, _Known(run.revived_at, epoch)
            known.learn(each for each in earlier.items() if each[0] >= _first(epoch))
        numbers = range(_first(known.epoch), run.next_message)
        if (start := next((n for n in numbers if n not in known.messages), None)) is not None:
            read = await transcripts.read(db, run.id, start, run.next_message)
            if len(read) != run.next_message - start:
                raise LookupError(f"The transcript of {run.id} has a gap.")
            known.learn(each for each in enumerate(read, start) if each[0] not in known.messages)
        self._keep(run.id, known)
        return known.epoch, [known.messages[number] for number in numbers]

    def add(self, run: RunRow, bodies: Mapping[int, Any]) -> None:
        """Messages that this worker has just committed."""
        if bodies and (known := self._take(run)):
            known.learn((number, transcripts.load(body)) for number, body in bodies.items())
            self._keep(run.id, known)

    def forget(self, run_id: str) -> None:
        if known := self._runs.pop(run_id, None):
            self._characters -= known.characters
            assert known.expiry
            known.expiry.cancel()

    def _take(self, run: RunRow) -> _Known | None:
        known = self._runs.get(run.id)
        self.forget(run.id)
        return known if known and known.revived_at == run.revived_at else None

    def _keep(self, run_id: str, known: _Known) -> None:
        self.forget(run_id)
        # In a context of its own, or the timer would keep the whole activity's alive.
        loop = asyncio.get_running_loop()
        known.expiry = loop.call_later(IDLE_SECONDS, self.forget, run_id, context=Context())
        self._runs[run_id] = known
        self._characters += known.characters
        while self._characters > MAX_CHARACTERS:
            self.forget(next(iter(self._runs)))


def _first(epoch: EpochRow | None) -> int:
    return epoch.first_message if epoch else 0
