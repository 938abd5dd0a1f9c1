"""Retrieved documents, which share a fixed slice of the context."""

from collections.abc import Sequence

from latchwork import feedback
from latchwork.activities import window
from latchwork.activities.standing import Standing
from latchwork.agents.context import Document
from latchwork.store.ledger import Ledger, Result
from latchwork.text import as_text, shorten
from latchwork.transcript import Message


def room(standing: Standing) -> int:
    """In characters."""
    quarter = window.size(standing, standing.model("reasoning")) // 4
    return min(standing.agent.context.documents, quarter) * window.BYTES_PER_TOKEN


def fit(ledger: Ledger, standing: Standing, found: Sequence[Document]) -> Result:
    """The first documents, as far as the slice goes."""
    texts = [
        f"Source: {as_text(each.source) or 'unknown'}\n{as_text(each.text)}\n\n" for each in found
    ]
    limit, shown, used = room(standing), 0, 0
    while shown < len(texts) and (shown == 0 or used + len(texts[shown]) <= limit):
        used += len(texts[shown])
        shown += 1
    sources = tuple(shorten(as_text(each.source), 200) for each in found[:shown])
    for document, source in zip(found, sources, strict=False):
        if document.untrusted:
            ledger.distrust(f"the untrusted document {source!r}")
    left_out = sum(map(len, texts)) - min(used, limit)
    note = feedback.documents_cut(shown, len(found), left_out) if left_out else ""
    return Result("".join(texts[:shown])[:limit].rstrip(), note, sources=sources)


def crowded_out(standing: Standing, visible: dict[int, Message]) -> list[int]:
    """The oldest messages of documents that must go, for the rest to fit the slice."""
    sizes = {number: len(message.text) for number, message in visible.items() if message.sources}
    excess = sum(sizes.values()) - room(standing) if sizes else 0
    oldest = []
    for number, size in sizes.items():
        if excess > 0:
            oldest.append(number)
            excess -= size
    return oldest
