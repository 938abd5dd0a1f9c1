"""Removes an erased run's results from other owners' runs, which otherwise stay as they are.

The first release gave a business key's result to whoever used the key next, even to another
principal or user. Such a *copy* is blanked where the call received it, and wherever that run, or
one that builds on it, repeated it word for word. What the other owner said, and the calls and
approvals of their runs, belong to them and are kept.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from latchwork.store.db.database import Connection
from latchwork.store.erasure import lineage, scrubbing
from latchwork.store.erasure.scrubbing import ERASED
from latchwork.store.guards.reuse import SAME_OWNER

EVENT = "run.copy_erased"
SHORTEST_QUOTE = 8
"""A shorter result, such as "ok", is not looked for elsewhere: it would match unrelated words."""

# This selects the calls in the run $2 that were given the result of one of the runs $1.
_RECEIVED = """
    select run, steps.message, steps.created_at, results.text, body->>'text' as shown
    from steps join results using (run, message)
    join messages using (run) where messages.number = steps.message
    and run = $2 and kind = 'tool' and status = 'succeeded' and detail->>'done_in' = any($1)
"""
# This holds for a message that a model, a pipeline, a child run or `read_result` wrote since $2.
_DERIVED = """exists (
    select from steps left join calls using (run, turn, position)
    where (steps.run, steps.message) = (messages.run, messages.number) and steps.created_at >= $2
    and (kind in ('model', 'code') or kind = 'tool' and tries = 0 and tool <> 'ask_user'))"""

# These are the table and the name of each column that can quote a result, with a condition for the
# rows to search. $2 is the time at which the result was copied.
_QUOTING = (
    ("steps", "text", "kind <> 'input' and created_at >= $2"),
    ("steps", "detail", "created_at >= $2"),
    ("epochs", "summary", "true"),
    ("request_parts", "body", "true"),
    ("observations", "value", "true"),
    ("runs", "output", "status_since >= $2"),
    ("runs", "stop_detail", "status_since >= $2"),
    # An open pipeline's state is left alone, since it must still fit its type for the run to go on.
    ("runs", "memo", "status_since >= $2 and status in ('succeeded', 'failed', 'cancelled')"),
)


@dataclass(frozen=True)
class _Copy:
    """A result that a call in another owner's run was given."""

    run: str
    message: int
    created_at: datetime
    text: str
    shown: str
    """The part of the text that the model got."""

    def removed_from(self, value: Any) -> Any:
        """Return text or JSON data with each whole quote of the result replaced.

        Args:
            value: The content of a column.
        """
        if isinstance(value, str):
            escaped = json.dumps(self.text, ensure_ascii=False)[1:-1]
            for quote in (self.text, escaped, self.shown):
                value = value.replace(quote, ERASED) if len(quote) >= SHORTEST_QUOTE else value
            return value
        if isinstance(value, list | dict) and self._is_stored_as(value):
            return ERASED
        if isinstance(value, list):
            return list(map(self.removed_from, value))
        if isinstance(value, dict):
            return {name: self.removed_from(item) for name, item in value.items()}
        return value

    def _is_stored_as(self, data: Any) -> bool:
        try:
            return len(self.text) >= SHORTEST_QUOTE and bool(json.loads(self.text) == data)
        except ValueError:
            return False


async def blank_copies(connection: Connection, erased: Collection[str], actor: str | None) -> None:
    """Blank what other owners' runs were given by runs that are about to be erased.

    Args:
        connection: It must be in the erasure's transaction, before the runs lose their user.
        erased: All the runs that the erasure takes.
        actor: Who erases, for the audit log.
    """
    holders = await connection.fetch(
        f"""delete from copies where source = any($1) and run <> all($1) and not {SAME_OWNER}
            returning run""",
        list(erased),
    )
    for holder in sorted({run for (run,) in holders}):
        runs = await lineage.lock_related_runs(connection, [holder], lineage.HOLDERS)
        ids = [run.id for run in runs]
        # That locked the ended runs. Open ones are changed here too, so they also need locks.
        await connection.execute("select from runs where id = any($1) for no key update", ids)
        if received := await connection.fetch(_RECEIVED, list(erased), holder):
            for record in received:
                await _blank(connection, _Copy(**record), ids)
            await _drop_derived(connection, ids)
            await scrubbing.record(connection, [holder], EVENT, actor, {})


async def _blank(connection: Connection, copy: _Copy, ids: list[str]) -> None:
    sql = "update results set text = $3, form = 'note' where run = $1 and message = $2"
    await connection.execute(sql, copy.run, copy.message, ERASED)
    for run, number, body in await connection.fetch(
        f"""select run, number, body from messages
            where run = any($1) and ({_DERIVED} or (run, number) = ($3, $4))""",
        *(ids, copy.created_at, copy.run, copy.message),
    ):
        text = body.get("text", "")
        # `read_result` returns a long result a page at a time, and a page is not a whole quote.
        is_page = body["role"] == "tool" and len(text) >= SHORTEST_QUOTE and text in copy.text
        is_copy = is_page or (run, number) == (copy.run, copy.message)
        blanked = body | {"text": ERASED if is_copy else copy.removed_from(text)}
        # A model's thinking can quote the result, and is only valid after the very same messages.
        blanked.pop("native", None)
        sql = "update messages set body = $3 where run = $1 and number = $2"
        await connection.execute(sql, run, number, blanked)
    for table, column, condition in _QUOTING:
        # Postgres needs a type for $2 even where the condition does not use it. The table is named
        # in full because a view has no `ctid`.
        own = f"{'id' if table == 'runs' else 'run'} = any($1) and $2::timestamptz is not null"
        sql = f"""select ctid, {column} from latchwork.{table}
                  where {own} and {condition} for no key update"""
        for row_id, value in await connection.fetch(sql, ids, copy.created_at):
            if (blanked := copy.removed_from(value)) != value:
                sql = f"update latchwork.{table} set {column} = $2 where ctid = $1"
                await connection.execute(sql, row_id, blanked)


async def _drop_derived(connection: Connection, ids: list[str]) -> None:
    """Drop what only repeats the transcript: cached replies, streamed text and workers' caches."""
    for table in ("responses", "deltas"):
        await connection.execute(f"delete from {table} where run = any($1)", ids)
    # A worker uses its cached transcript of a run only while `revived_at` stays the same.
    await connection.execute(
        """update runs set revived_at = exact_clock()
           where id = any($1) and status in ('running', 'waiting')""",
        ids,
    )
