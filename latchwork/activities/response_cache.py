"""Replies to requests that were the same byte for byte, and came from the same owner and region."""

from datetime import timedelta

from pydantic import TypeAdapter

from latchwork.gateway import Model, Reply
from latchwork.store import responses
from latchwork.store.ledger import Ledger
from latchwork.store.rows import ResponseRow, RunRow, new_id
from latchwork.text import digest

_REPLY = TypeAdapter(Reply)


def key_for(run: RunRow, model: Model, request_digest: str) -> str:
    return digest(
        [run.principal, run.end_user, run.region, model.api, model.endpoint, request_digest]
    )


async def look_up(ledger: Ledger, key: str) -> Reply | None:
    found = await responses.fresh(ledger.connection, key, ledger.run.id)
    return _REPLY.validate_python(found) if found else None


def keep(ledger: Ledger, key: str, reply: Reply, seconds: float) -> None:
    if reply.outcome in ("answer", "calls"):
        stored, until = (
            _REPLY.dump_python(reply, mode="json"),
            ledger.now + timedelta(seconds=seconds),
        )
        ledger.add(
            ResponseRow(
                id=new_id("reply"), run=ledger.run.id, key=key, reply=stored, expires_at=until
            )
        )
