"""Prepares a request for sending, and stores what is needed to rebuild it later.

Storing each request whole would repeat the conversation on every turn. So a step refers to the rows
that hold most of its request already, and only the rest is stored with it.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from latchwork.activities.model.window import BYTES_PER_TOKEN
from latchwork.gateway import Model, Request
from latchwork.redaction import Redactor
from latchwork.store import transcripts
from latchwork.store.rows import RequestPartRow
from latchwork.store.transaction import RunTransaction

# Providers charge for attachments by pixels and pages, whatever their bytes. These are estimates.
_TOKENS_PER_IMAGE, _TOKENS_PER_PAGE = 1600, 3000


@dataclass(frozen=True)
class Origin:
    """Where the stored part of a request is to be found.

    Attributes:
        epoch: The id of the epoch, which is the row that holds the instructions and the tools.
        messages: How many messages the run's transcript had when the request was built.
        beyond: How many messages at the end of the request are not in that transcript.
        only: Which of the transcript's messages the request has, if it does not have all.
    """

    epoch: str
    messages: int
    beyond: int = 0
    only: list[int] | None = None


def redacted(request: Request, redactor: Redactor) -> Request:
    """Return a request with placeholders for the sensitive values in its instructions and messages.

    Each text file becomes a part of its message's text, which every provider accepts.

    Args:
        request: The request.
        redactor: The run's redactor.
    """
    messages = [redactor.message(message.with_text_inline()) for message in request.messages]
    return replace(request, instructions=redactor.text(request.instructions), messages=messages)


def billable_size(request: Request, body: bytes, pages: Mapping[str, int]) -> int:
    """Return the body's size, with each attachment counted as the text that would cost as much.

    Args:
        request: The request.
        body: The same, rendered.
        pages: The number of pages of each of its PDFs, by `sha256`.
    """
    size = len(body)
    for file in (file for message in request.messages for file in message.attachments):
        tokens = _TOKENS_PER_IMAGE if file.is_image else _TOKENS_PER_PAGE * pages[file.sha256]
        size += tokens * BYTES_PER_TOKEN - len(file.base64)
    return size


def store_request(
    tx: RunTransaction, request: Request, pinned: Model, origin: Origin | None
) -> dict[str, Any]:
    """Store the parts of a request that no other row holds, under the number of the next step.

    Args:
        tx: The run's transaction. The caller must write the model's step next.
        request: The request, before redaction.
        pinned: The stage's model. The request went to it or to one of its fallbacks.
        origin: Where the rest of the request is stored, or None if none of it is.

    Returns:
        The fields of that step's detail from which the request can be rebuilt.
    """
    if origin is None or origin.beyond:
        own = request.messages[-origin.beyond :] if origin else request.messages
        body: dict[str, Any] = {
            "messages": list(map(transcripts.dump, own)),
            "output_schema": request.output_schema,
        }
        if origin is None:
            body |= {
                "instructions": request.instructions,
                "tools": list(map(asdict, request.tools)),
            }
        tx.add(RequestPartRow(run=tx.run.id, step=tx.run.last_step + 1, body=body))
    return {
        "epoch": origin and origin.epoch,
        "messages": origin and origin.messages,
        "only": origin and origin.only,
        "menu": request.menu,
        "max_output": request.max_output,
        "fallback": (pinned, *pinned.fallbacks).index(request.model) or None,
        "sources": [source for message in request.messages for source in message.sources] or None,
    }
