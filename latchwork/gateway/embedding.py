"""Resolves an embedder's spec, and writes and reads the bodies of an `/embeddings` endpoint."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field, FiniteFloat, JsonValue, NonNegativeInt

from latchwork.config import ConfigError
from latchwork.gateway.config import resolve
from latchwork.gateway.embedding_local import resolve_local
from latchwork.gateway.exchange import ModelError, ReportedError, Tokens
from latchwork.gateway.model import Model
from latchwork.text import clean

# OpenAI takes 8,192 tokens in a text and 300,000 in a request, so a full batch always fits.
_LONGEST_TEXT = 8_192
_TEXTS_PER_BATCH = 32
# Many models add a token of their own at each end of a text.
_MARKER_TOKENS = 2


@dataclass(frozen=True)
class Embeddings:
    """The vectors of some texts, and the tokens that they cost if the provider reported those."""

    vectors: list[list[float]]
    """One vector for each text, in the texts' order."""
    tokens: Tokens | None


def resolve_embedder(spec: str) -> Model:
    """Return the embedding model that a spec means under the present configuration.

    Args:
        spec: Anything that `resolve` takes, or "local:OWNER/NAME" for a model on Hugging Face, or
            "local:FOLDER".

    Raises:
        ConfigError: The spec is unknown, or its provider cannot embed, or it has fallbacks.
    """
    provider, colon, name = (part.strip() for part in spec.partition(":"))
    if colon and provider == "local":
        return resolve_local(name)
    model = resolve(spec)
    if not (model.support and model.support.embeds):
        raise ConfigError(
            f"{model.label} cannot embed, since it has no embeddings endpoint like OpenAI's. "
            "Write openai:NAME, openai-chat:NAME, azure:NAME or local:NAME."
        )
    if model.fallbacks:
        raise ConfigError(
            f"Remove `fallbacks` from [models.{spec}]: two embedders' vectors cannot be compared."
        )
    return model


def batches(model: Model, texts: Sequence[str]) -> Iterator[list[str]]:
    """Yield the texts in batches that providers accept, with no text blank or too long.

    Args:
        model: The embedder, whose context window limits a text's length.
        texts: The texts.
    """
    # Texts are cut by bytes. No token is shorter than a byte, so they fit with any tokenizer.
    limit = min(model.context_window, _LONGEST_TEXT) - _MARKER_TOKENS
    fitted = [
        clean(text.strip()[:limit]).encode()[:limit].decode(errors="ignore") or "(empty)"
        for text in texts
    ]
    for start in range(0, len(fitted), _TEXTS_PER_BATCH):
        yield fitted[start : start + _TEXTS_PER_BATCH]


def render_batch(model: Model, texts: list[str]) -> bytes:
    """Return the body of the request for one batch.

    Args:
        model: The embedder.
        texts: A batch from `batches`.
    """
    fields = {
        **model.settings,
        "model": model.wire_name,
        "input": texts,
        "encoding_format": "float",
    }
    return json.dumps(fields, ensure_ascii=False).encode()


class _EmbeddingItem(BaseModel):
    index: int = 0  # Some servers leave out a zero, and some never number their items.
    embedding: list[FiniteFloat] = Field(min_length=1)


class _EmbeddingUsage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None


class _EmbeddingsBody(BaseModel, hide_input_in_errors=True):
    data: list[_EmbeddingItem] = []
    usage: _EmbeddingUsage | None = None
    error: JsonValue = None


def read_batch(body: bytes, texts: list[str]) -> Embeddings:
    """Return the vectors in an endpoint's answer to one batch.

    Args:
        body: The answer.
        texts: The batch that was sent.

    Raises:
        ReportedError: The answer holds an error.
        ModelError: It has the wrong number of vectors.
        ValidationError: It is malformed.
    """
    reply = _EmbeddingsBody.model_validate_json(body)
    if reply.error:
        raise ReportedError(reply.error)
    if len(reply.data) != len(texts):
        raise ModelError(f"sent {len(reply.data)} vectors for {len(texts)} texts")
    vectors = [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]
    count = reply.usage and (reply.usage.prompt_tokens or reply.usage.total_tokens)
    return Embeddings(vectors, Tokens(count, 0) if count else None)


def joined(parts: Sequence[Embeddings]) -> Embeddings:
    """Join the batches' results into one. Its usage is known only if every batch reported some.

    Args:
        parts: The results, in order.

    Raises:
        ModelError: The vectors differ in size.
    """
    vectors = [vector for part in parts for vector in part.vectors]
    if len(set(map(len, vectors))) > 1:
        raise ModelError("sent vectors of different sizes")
    is_counted = all(part.tokens for part in parts)
    return Embeddings(vectors, (reported_tokens(parts) or Tokens(0, 0)) if is_counted else None)


def reported_tokens(parts: Sequence[Embeddings]) -> Tokens | None:
    """Return the sum of the usage that was reported, or None if no batch reported any.

    Args:
        parts: The results of the batches that have succeeded.
    """
    counts = [part.tokens.input for part in parts if part.tokens]
    return Tokens(sum(counts), 0) if counts else None
