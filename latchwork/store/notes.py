"""Messages that people send to a run: answers to its questions, or notes for its next turn."""

from typing import Annotated

from pydantic import BaseModel, Field

from latchwork.machine.call import CallStatus
from latchwork.store import steering
from latchwork.store.database import Database, Queryable
from latchwork.store.errors import Conflict, Invalid
from latchwork.store.ledger import Result, open_ledger
from latchwork.store.principals import Principal
from latchwork.store.rows import RunRow, StepRow
from latchwork.store.unit import select
from latchwork.text import clean


class Note(BaseModel, extra="forbid"):
    text: Annotated[str, Field(max_length=100_000)]
    untrusted: bool = Field(False, description="After it, the thread's changes need a person.")


async def send(
    database: Database, principal: Principal, run_id: str, note: Note, *, key: str | None = None
) -> None:
    """A second note with the same `key` is dropped."""
    await steering.require_control(database, principal, run_id, "Writing to")
    if not (text := clean(note.text)).strip():
        raise Invalid("The message is blank.")
    async with open_ledger(database, run_id) as ledger:
        run = ledger.run
        keyed = "run = $1 and kind = 'input' and detail->>'key' = $2"
        if key and await select(ledger.connection, StepRow, keyed, run_id, key):
            return
        if run.status.ended or run.cancel_reason or run.undoes:
            raise Conflict(f"{run_id} takes no more messages. Start a new run on its thread.")
        if note.untrusted:
            ledger.distrust("a message marked untrusted")
        calls = await ledger.calls(run.turn)
        questions = [c for c in calls if c.tool == "ask_user" and c.status is CallStatus.AWAITING]
        if questions:
            ledger.step("input", principal.name, text, status="answer", call=questions[0], key=key)
            await ledger.settle(questions[0], CallStatus.SUCCEEDED, Result(text))
            run.shortlist = None  # The answer may call for other tools.
        else:
            ledger.step("input", principal.name, text, status="note", key=key)
            run.last_note = run.last_step
        ledger.wake()


async def unread(db: Queryable, run: RunRow) -> list[StepRow]:
    """The notes that are not yet in the transcript, among the replies that they have had."""
    where = "run = $1 and number > $2 and status in ('note', 'aside') order by number"
    return await select(db, StepRow, where, run.id, run.read_through)
