"""How an agent's context window is shared out."""

from dataclasses import dataclass

from pydantic import BaseModel, PositiveInt


class Context(BaseModel, frozen=True, extra="forbid"):
    window: PositiveInt | None = None
    """Tokens to work within, where that is less than the model's own window."""
    keep_turns: PositiveInt = 4
    """The latest turns, which are never folded into the summary."""
    documents: PositiveInt = 8000
    """Tokens for retrieved documents, though never more than a quarter of the window."""
    rank_above: PositiveInt = 25
    """With more tools than this, only the most relevant are offered."""
    shortlist: PositiveInt = 15
    """How many that is."""


@dataclass(frozen=True)
class Document:
    """Return these from a retriever or a tool, best first. They share a slice of the context."""

    __stored_as__ = "latchwork.agents.context:Document"

    text: str
    source: str = ""
    untrusted: bool = False
