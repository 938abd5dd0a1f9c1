"""Reads a run's transcript, and caches it in the worker so that each turn need not read it again.

A run stores only its own messages. Its transcript begins with those of the run that it `extends`,
and so on back to the start of the thread. So threads and forks copy nothing.

Messages and epochs never change, so the cache needs no invalidation and is safe to lose. The
exception is a restore from a backup. That halts every run, so an entry from before a run's last
halt is not used.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select
from latchwork.store.rows import EpochRow, RunRow
from latchwork.transcript import Message

_MESSAGE = TypeAdapter(Message)

MAX_CHARACTERS = 128_000_000
"""The approximate size of a worker's cache. It holds 1,000 runs with 60 KB of messages each."""
IDLE_SECONDS = 300
"""An unused transcript is dropped after this long, so that erased content does not linger."""


def chain_sql(upto: str, follow: str = "true") -> str:
    """Return a `with` clause that defines `chain`: the run `$1` and the runs that it extends.

    Each row has a run's `id`, its `first_message` and `upto`. Only that run's messages with a
    number below `upto` are in the transcript, since a fork can leave its source midway.

    Args:
        upto: An SQL expression for the `upto` of the run `$1`.
        follow: An SQL condition for going back from a row of `chain` to the row of `runs` that it
            extends.
    """
    return f"""
        with recursive chain as (
            select id, extends, first_message, {upto}::integer as upto from runs where id = $1
            union all
            select runs.id, runs.extends, runs.first_message, chain.first_message
            from runs join chain on runs.id = chain.extends where {follow})"""


def dump(message: Message) -> dict[str, Any]:
    """Return a message as it is stored.

    Args:
        message: The message.
    """
    body: dict[str, Any] = _MESSAGE.dump_python(message, mode="json", exclude_defaults=True)
    return body


def load(body: Any) -> Message:
    """Return the message that `dump` stored.

    Args:
        body: The stored form.
    """
    return _MESSAGE.validate_python(body)


async def read(db: Queryable, run_id: str, start: int, stop: int) -> list[Message]:
    """Return a range of a run's transcript, which can include earlier runs' messages.

    Args:
        db: The database.
        run_id: The run's id.
        start: The number of the first message.
        stop: The number after the last.
    """
    sql = f"""{chain_sql("$3", "chain.first_message > $2")}
              select body from messages join chain on messages.run = chain.id
              where number >= $2 and number < chain.upto order by number"""
    return [load(body) for (body,) in await db.fetch(sql, run_id, start, stop)]


@dataclass
class _CachedTranscript:
    """One run's current epoch, and its messages by number."""

    revived_at: datetime | None
    epoch: EpochRow | None = None
    messages: dict[int, Message] = field(default_factory=dict)
    characters: int = 0
    expiry: asyncio.TimerHandle | None = None

    def add(self, numbered: Iterable[tuple[int, Message]]) -> None:
        for number, message in numbered:
            self.messages[number] = message
            # This is a rough estimate of the memory that the message takes.
            files = sum(3 * len(file.data) for file in message.attachments)
            self.characters += 2 * len(message.text) + 500 + files


class TranscriptCache:
    """The transcripts that one worker has used lately. The least recently used is dropped first."""

    def __init__(self) -> None:
        self._characters = 0
        self._runs: dict[str, _CachedTranscript] = {}

    async def in_epoch(self, db: Queryable, run: RunRow) -> tuple[EpochRow | None, list[Message]]:
        """Return a run's current epoch, and the messages from the epoch's first one on.

        Args:
            db: The database, from which anything that is not cached is read.
            run: The run. Each of its calls must have its result.

        Raises:
            LookupError: A message is missing.
        """
        entry = self._take(run) or _CachedTranscript(run.revived_at)
        if run.epoch != (entry.epoch and entry.epoch.id):
            [epoch] = await select(db, EpochRow, "id = $1", run.epoch) if run.epoch else [None]
            earlier, entry = entry.messages, _CachedTranscript(run.revived_at, epoch)
            entry.add(it for it in earlier.items() if it[0] >= _first_message(epoch))
        numbers = range(_first_message(entry.epoch), run.next_message)
        if (start := next((n for n in numbers if n not in entry.messages), None)) is not None:
            messages = await read(db, run.id, start, run.next_message)
            if len(messages) != run.next_message - start:
                raise LookupError(f"The transcript of {run.id} has a gap.")
            entry.add(it for it in enumerate(messages, start) if it[0] not in entry.messages)
        self._put(run.id, entry)
        return entry.epoch, [entry.messages[number] for number in numbers]

    def add(self, run: RunRow, bodies: Mapping[int, Any]) -> None:
        """Add messages that this worker has just committed, if their run is cached.

        Args:
            run: The run.
            bodies: The stored form of each message, by its number.
        """
        if bodies and (entry := self._take(run)):
            entry.add((number, load(body)) for number, body in bodies.items())
            self._put(run.id, entry)

    def forget(self, run_id: str) -> None:
        """Drop a run's transcript, if it is cached.

        Args:
            run_id: The run's id.
        """
        if entry := self._runs.pop(run_id, None):
            self._characters -= entry.characters
            assert entry.expiry
            entry.expiry.cancel()

    def _take(self, run: RunRow) -> _CachedTranscript | None:
        """Remove a run's entry, and return it unless the run has been halted since it was made."""
        entry = self._runs.get(run.id)
        self.forget(run.id)
        return entry if entry and entry.revived_at == run.revived_at else None

    def _put(self, run_id: str, entry: _CachedTranscript) -> None:
        self.forget(run_id)
        # The timer gets an empty context. It would otherwise keep the activity's context variables
        # alive.
        loop = asyncio.get_running_loop()
        entry.expiry = loop.call_later(IDLE_SECONDS, self.forget, run_id, context=Context())
        self._runs[run_id] = entry  # The dict's order is that of last use, oldest first.
        self._characters += entry.characters
        while self._characters > MAX_CHARACTERS:
            self.forget(next(iter(self._runs)))


def _first_message(epoch: EpochRow | None) -> int:
    return epoch.first_message if epoch else 0
