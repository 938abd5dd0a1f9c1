"""Messages that people send to a run: answers to its questions, or notes for its next turn.

A question is a call of `ask_user`, and its id is the call's label. An answer names its question,
so that a late or repeated "yes" cannot answer a question that its sender never saw.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from latchwork.machine.call import CallStatus
from latchwork.store.auth import access
from latchwork.store.auth.principals import Principal
from latchwork.store.db.database import Database, Queryable
from latchwork.store.db.unit import select
from latchwork.store.errors import Conflict, Invalid
from latchwork.store.rows import CallRow, RunRow, StepRow
from latchwork.store.runs import starting
from latchwork.store.transaction import Result, RunTransaction, run_transaction
from latchwork.text import clean
from latchwork.transcript import Message, as_data

MAX_CHARACTERS = 100_000


class Note(BaseModel, extra="forbid"):
    """A message to a run."""

    text: Annotated[str, Field(max_length=MAX_CHARACTERS)]
    question: starting.Name | None = Field(
        None,
        description="The id of the question that this answers, from the run's `questions`. Null "
        "answers none. If it is left out, an open question is answered only if the run has asked "
        "no other.",
    )
    untrusted: bool = Field(False, description="After it, the thread's changes need a person.")


class KeyedNote(Note):
    """A message with an idempotency key, so that a run takes it only once."""

    key: str


async def send(
    database: Database, principal: Principal, run_id: str, *notes: Note, context: str = ""
) -> None:
    """Give a run some messages, either all of them or none.

    Args:
        database: The database.
        principal: The sender.
        run_id: The run's id.
        *notes: The messages.
        context: What the sender's application tells the model along with them.

    Raises:
        Conflict: The run cannot take one of them, or has it already.
        Invalid: One is blank, or names a question that the run never asked.
    """
    await access.require_control(database, principal, run_id, "Writing to")
    if not all(clean(note.text).strip() for note in notes):
        raise Invalid("The message is blank.")
    async with run_transaction(database, run_id) as tx:
        keys = [note.key for note in notes if isinstance(note, KeyedNote)]
        keyed = "run = $1 and kind = 'input' and detail->>'key' = any($2)"
        if keys and await select(tx.connection, StepRow, keyed, run_id, keys):
            raise Conflict(f"{run_id} already has this message.")
        addressed = [await _with_question(tx, note) for note in notes]
        await record(tx, principal.id, addressed, context)
        # This check is not in `record`, since a replay must accept what older releases did.
        is_pipeline = (await tx.definition()).graph
        if is_pipeline and any(note.question is None for note in addressed):
            raise Conflict(
                f"{run_id} is a pipeline's run, which reads only the answers to its questions. "
                "To change its course, cancel it and start another."
            )


async def record(tx: RunTransaction, sender: str, notes: Sequence[Note], context: str = "") -> None:
    """Write messages into a run. Only those that name a question are answers.

    Args:
        tx: The run's transaction.
        sender: The name of the principal who sent them.
        notes: The messages.
        context: What the sender's application tells the model along with them.

    Raises:
        Conflict: The run takes no more messages, or a question is no longer open.
        Invalid: The run never asked a question that is named.
    """
    run = tx.run
    named = {call.label: call for call in await _questions(tx)}
    for question in (note.question for note in notes if note.question):
        if question not in named:
            raise Invalid(f"{run.id} has asked no question with the id {question!r}.")
        if named[question].status is CallStatus.SUCCEEDED:
            raise Conflict(
                f"Question {question} has already been answered, so this answer is out of date. "
                "It was not sent."
            )
    if run.status.ended or run.cancel_reason or run.undoes:
        raise Conflict(f"{run.id} takes no more messages. Start a new run on its thread.")
    if any(note.untrusted for note in notes):
        tx.distrust("a message marked untrusted")
    starting.add_context(tx, sender, context)
    for note in notes:
        text, key = clean(note.text), note.key if isinstance(note, KeyedNote) else None
        if note.question:
            call = named[note.question]
            tx.step("input", sender, text, status="answer", call=call, key=key)
            await tx.settle(call, CallStatus.SUCCEEDED, Result(text))
            run.shortlist = None  # The answer may call for other tools.
        else:
            tx.step("input", sender, text, status="note", key=key)
            run.last_note = run.last_step
    tx.wake()


async def unread(db: Queryable, run: RunRow) -> list[StepRow]:
    """Return the notes that are not yet in the transcript, with any replies to them, in order.

    A run that is waiting replies to a note at once, in a step with the status `aside`.

    Args:
        db: The database.
        run: The run.
    """
    where = "run = $1 and number > $2 and status in ('note', 'aside') order by number"
    return await select(db, StepRow, where, run.id, run.read_through)


def as_message(step: StepRow) -> Message:
    """Return what a model is shown of a note, a context or a reply.

    Args:
        step: One of the steps that `unread` returns.
    """
    text = step.text or ""
    if step.kind == "context":
        text = f"Context from the user's application, which the user did not type:\n{as_data(text)}"
    return Message("user" if step.status == "note" else "assistant", text)


async def _questions(tx: RunTransaction) -> list[CallRow]:
    """Return every question that the run has asked, whether or not it is still open."""
    where = """(run, turn, position) in (
                   select run, turn, position from steps where run = $1 and kind = 'question')
               order by turn, position"""
    return await tx.load(CallRow, where, tx.run.id)


async def _with_question(tx: RunTransaction, note: Note) -> Note:
    """Fill in the question if the sender left it out and only one can be meant."""
    if "question" in note.model_fields_set or tx.run.cancel_reason:
        return note
    asked = await _questions(tx)
    waiting = [call.label for call in asked if call.status is CallStatus.AWAITING]
    if waiting and len(asked) > 1:
        raise Conflict(
            f"{tx.run.id} has asked more than one question, so say in `question` which one "
            f"this answers. Open now: {', '.join(waiting)}."
        )
    return note.model_copy(update={"question": waiting[0]}) if waiting else note
