"""Reading transcripts. A run's messages carry on the numbers of the run that it extends."""

from typing import Any

from pydantic import TypeAdapter

from latchwork.store.database import Queryable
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
