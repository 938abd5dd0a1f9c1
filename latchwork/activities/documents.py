"""Retrieved documents, which share a fixed slice of the context."""

from collections.abc import Sequence
from itertools import accumulate

from latchwork import feedback
from latchwork.activities import window
from latchwork.activities.standing import Standing
from latchwork.agents.context import Document
from latchwork.store.ledger import Ledger, Result
from latchwork.store.rows import CallRow
from latchwork.text import as_text, shorten
from latchwork.transcript import Message


def room(standing: Standing) -> int:
    """In bytes."""
    quarter = window.size(standing, standing.model("reasoning")) // 4
    return min(standing.agent.context.documents, quarter) * window.BYTES_PER_TOKEN


async def sharers(ledger: Ledger, standing: Standing, call: CallRow) -> int:
    """How many of the turn's calls fetch documents. If each took the whole slice, the last would
    crowd out the others before the model had seen them."""
    toolbox = standing.agent.toolbox
    fetchers = {call.tool, *(name for name in toolbox if toolbox[name].result.mentions(Document))}
    return sum(other.tool in fetchers for other in await ledger.calls(call.turn))


def fit(ledger: Ledger, standing: Standing, found: Sequence[Document], sharers: int = 1) -> Result:
    """The first documents, as far as the slice goes."""
    texts = [
        f"Source: {as_text(each.source) or 'unknown'}\n{as_text(each.text)}\n\n" for each in found
    ]
    limit = room(standing) // sharers
    shown = max(1, sum(used <= limit for used in accumulate(len(text.encode()) for text in texts)))
    text = "".join(texts[:shown]).encode()[:limit].decode(errors="ignore")
    sources = tuple(shorten(as_text(each.source), 200) for each in found[:shown])
    for document, source in zip(found, sources, strict=False):
        if document.untrusted:
            ledger.distrust(f"the untrusted document {source!r}")
    left_out = sum(map(len, texts)) - len(text)
    note = feedback.documents_cut(shown, len(found), left_out) if left_out else ""
    return Result(text.rstrip(), note, sources=sources)


def distrust_nested(ledger: Ledger, tool: str, result: str) -> None:
    """A document inside another value is written as JSON, and its mark with it."""
    if '"untrusted": true' in result:
        ledger.distrust(f"an untrusted document from {tool}")


def crowded_out(standing: Standing, visible: dict[int, Message]) -> list[int]:
    """The oldest messages of documents that must go, for the rest to fit the slice."""
    sizes = {number: len(each.text.encode()) for number, each in visible.items() if each.sources}
    excess = sum(sizes.values()) - room(standing) if sizes else 0
    oldest = []
    for number, size in sizes.items():
        if excess > 0:
            oldest.append(number)
            excess -= size
    return oldest
