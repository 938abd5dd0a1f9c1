"""Removes an API key from whatever a server sends back: errors, replies and libraries' logs.

Servers and proxies sometimes echo the key, and what they send is stored and shown to people.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from latchwork.gateway.exchange import OnText, Reply
from latchwork.transcript import ToolCall

# A shorter key is hidden only in errors. Servers that need no key are often given an ordinary word,
# such as their own name, and a reply may well use that word.
_SHORTEST_SECRET = 16
# These loggers write a request's or a response's headers at the level DEBUG.
_HTTP_LOGGERS = (
    *("httpx2", "httpcore2.http11", "openai._base_client", "anthropic._base_client"),
    "botocore.auth",
)
_secrets: ContextVar[tuple[str | None, ...]] = ContextVar("secrets", default=())


def hide(key: str | None, text: str) -> str:
    """Return a text with "[key]" in place of the key, even where the key is escaped.

    Args:
        key: The API key, if one was sent.
        text: The text.
    """
    return re.sub("".join(map(_spellings, key)), "[key]", text) if key else text


def hide_in_reply(key: str | None, reply: Reply) -> Reply:
    """Return a reply without the key, which it can hold if a proxy passes an error off as a reply.

    A reply that held the key also loses the provider's original blocks, since they are signed and
    cannot be edited.

    Args:
        key: The API key, if one was sent.
        reply: The reply as it was read.
    """
    if not _is_secret(key) or hide(key, whole := repr(reply)) == whole:
        return reply
    calls = tuple(
        ToolCall(hide(key, call.name), hide(key, call.arguments), hide(key, call.id))
        for call in reply.message.calls
    )
    message = replace(reply.message, text=hide(key, reply.message.text), calls=calls, native=None)
    return replace(
        reply,
        message=message,
        stop_reason=reply.stop_reason and hide(key, reply.stop_reason),
        version=hide(key, reply.version),
        id=reply.id and hide(key, reply.id),
    )


@contextmanager
def hiding_in_stream(key: str | None, on_text: OnText | None) -> Iterator[OnText | None]:
    """Yield a wrapper for `on_text` that removes the key, even if it is split between pieces.

    Text that could be the start of the key is held back. What is still held when the block ends is
    passed on, unless the block raised.

    Args:
        key: The API key, if one was sent.
        on_text: The function to wrap, if there is one.
    """
    if not (on_text and key and _is_secret(key)):
        yield on_text
        return
    held = ""

    def take(delta: str) -> None:
        nonlocal held
        # Only the exact key is sought here. The stored reply is checked for escaped forms too.
        text = (held + delta).replace(key, "[key]")
        tail = range(max(0, len(text) - len(key)), len(text) + 1)
        cut = next(at for at in tail if key.startswith(text[at:]))
        held = text[cut:]
        if cut:
            on_text(text[:cut])

    yield take
    if held:
        on_text(held)


@contextmanager
def hiding_in_logs(*secrets: str | None) -> Iterator[None]:
    """Remove secrets from what the HTTP libraries and the SDKs log for this task, during the block.

    They are forgotten afterwards, since tokens expire and a tenant's must not be kept.

    Args:
        *secrets: The secrets. Any that is None is ignored.
    """
    for name in _HTTP_LOGGERS:
        logging.getLogger(name).addFilter(_hide_in_record)
    token = _secrets.set(secrets)
    try:
        yield
    finally:
        _secrets.reset(token)


def _hide_in_record(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + logging.Formatter().formatException(record.exc_info)
    for key in _secrets.get():
        if (hidden := hide(key, text)) != text:
            text = record.msg = hidden
            record.args = record.exc_info = None
    return True


def _is_secret(key: str | None) -> bool:
    return len(key or "") >= _SHORTEST_SECRET


def _spellings(character: str) -> str:
    """Return a pattern that matches a character as it is, or as JSON or a URL would escape it."""
    if character.isalnum():
        return character
    # JSON that is nested in JSON doubles its backslashes, so up to four may come first.
    return rf"(?:\\{{0,4}}{re.escape(character)}|(?:%|\\{{1,4}}u00)(?i:{ord(character):02x}))"
