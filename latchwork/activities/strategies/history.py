"""Reads what has happened in a run, as values for code or as text for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latchwork.activities.model import window
from latchwork.activities.runtime.loaded_run import LoadedRun
from latchwork.agents.pipelines.stages import NoResult
from latchwork.decimals import read_json
from latchwork.machine.call import CallStatus
from latchwork.store import transcripts
from latchwork.store.db.database import Queryable
from latchwork.store.db.unit import select_one
from latchwork.store.guards import call_history
from latchwork.store.rows import ApprovalRow, ApprovalStatus, CallRow
from latchwork.store.transaction import calls_of_turn
from latchwork.text import shorten
from latchwork.transcript import Message

_MAX_MESSAGE_CHARACTERS = 4000


@dataclass(frozen=True)
class CallOutcome:
    """How a call ended.

    Attributes:
        call: The call.
        text: Its whole result, even if the transcript shows only a part, or why there is none.
        no_result: Why it gave no usable result, or None if it gave one.
    """

    call: CallRow
    text: str
    no_result: NoResult | None

    @property
    def succeeded(self) -> bool:
        """Whether it succeeded and gave a usable result."""
        return self.no_result is None

    @property
    def data(self) -> Any:
        """The result parsed as JSON, or its text if it is not JSON."""
        try:
            return read_json(self.text)
        except ValueError:
            return self.text


async def outcomes(loaded_run: LoadedRun, turn: int) -> list[CallOutcome]:
    """Return the outcome of each of a turn's calls, in order.

    Args:
        loaded_run: The run.
        turn: A turn whose calls all have their results.
    """
    pool, run_id = loaded_run.attempt.pool, loaded_run.run.id
    if not (calls := await calls_of_turn(pool, run_id, turn)):
        return []
    messages = await transcripts.read(pool, run_id, calls[0].message, calls[-1].message + 1)
    found = []
    for call, message in zip(calls, messages, strict=True):
        # A result that was cut short has a note that says so.
        whole = message.note and await call_history.whole_result(pool, run_id, call.message)
        succeeded = call.status is CallStatus.SUCCEEDED and not message.failed
        no_result = None if succeeded else await _why_no_result(pool, call)
        found.append(CallOutcome(call, whole or message.text, no_result))
    return found


async def _why_no_result(db: Queryable, call: CallRow) -> NoResult:
    if call.status is not CallStatus.REFUSED:
        return "failed"
    where = "(run, turn, position) = ($1, $2, $3) order by number desc limit 1"
    approval = await select_one(db, ApprovalRow, where, *call.place)
    match approval and approval.status:
        case ApprovalStatus.REJECTED | ApprovalStatus.WITHDRAWN:
            return "rejected"
        case ApprovalStatus.EXPIRED:
            return "expired"
    return "refused"


def as_plain_text(loaded_run: LoadedRun, messages: Sequence[Message]) -> str:
    """Write out a conversation as one text, for a model to plan from or to judge.

    The text takes at most half of the context window. If it is longer, its middle is left out.

    Args:
        loaded_run: The run.
        messages: The conversation.
    """
    lines = []
    for message in messages:
        speaker = f"result of {message.tool}" if message.role == "tool" else message.role
        said = [f"{speaker}: {message.note} {message.text}"] if message.text or message.note else []
        said += [f"assistant calls {call.name}({call.arguments})" for call in message.calls]
        lines += [shorten(line, _MAX_MESSAGE_CHARACTERS) for line in said]
    text = "\n".join(lines)
    room = window.size(loaded_run, loaded_run.model("reasoning")) * window.BYTES_PER_TOKEN // 2
    if len(text) <= room:
        return text
    start, end = text[: room // 4], text[-room * 3 // 4 :]
    return f"{start}\n[{len(text) - room:,} characters are left out]\n{end}"
