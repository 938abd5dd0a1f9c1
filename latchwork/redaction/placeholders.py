"""Replaces sensitive values in a request with placeholders, and restores them in the reply.

A placeholder holds a keyed hash of its value. So no mapping has to be stored, earlier messages come
out byte for byte the same in every request, and a provider cannot test a guess.
"""

import hmac
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from latchwork.agents.redact import Redact
from latchwork.redaction.finding import replace_all
from latchwork.transcript import Message

_PLACEHOLDER = re.compile(r"<?\b([a-z][a-z_]*_[a-p]{10})\b>?")
_UNFINISHED = re.compile(r"<[a-z_]{0,41}$")
# The lines that enclose a tool's result carry a hash of it. A provider could test a guess against
# that hash, so it is replaced by a keyed one.
_DATA_MARK = re.compile(r"(?<=\[data )\w{20}(?=:)|(?<=\[end of data )\w{20}(?=\])")
_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")


class Redactor:
    """Redacts one request, and remembers the values in order to restore them in its reply.

    Args:
        rules: The agent's rules. With None, nothing is changed.
        salt: The run's secret, which is the key of the placeholders' hashes.
    """

    def __init__(self, rules: Redact | None, salt: str) -> None:
        self._rules = rules and rules.model_dump_json()
        self._salt = salt
        self._values: dict[str, str] = {}

    def text(self, text: str) -> str:
        """Return a text with a placeholder for each sensitive value.

        Args:
            text: Any part of the request.
        """
        if not self._rules or not text:
            return text
        redacted, values = _redacted(text, self._rules, self._salt)
        self._values.update(values)
        return redacted

    def message(self, message: Message) -> Message:
        """Return a message with its text, its calls' arguments and its files redacted.

        Of an image or a PDF, only the name is redacted.

        Args:
            message: A message of the request.
        """
        return _rewritten(message, self.text, self.text) if self._rules else message

    def restore(self, message: Message) -> Message:
        """Return a reply with the real value for each placeholder that this redactor has made.

        Args:
            message: The reply. Its native parts keep their placeholders, since the provider wants
                those parts back unchanged.
        """
        if not self._values:
            return message
        return _rewritten(message, self._restored, lambda text: self._restored(text, as_json=True))

    def streaming(self, on_text: Callable[[str], None] | None) -> Callable[[str], None] | None:
        """Return a wrapper for `on_text` that restores the values in a reply as it streams.

        Text that could be the start of a placeholder is held back until more arrives.

        Args:
            on_text: The function to wrap, if there is one.
        """
        if on_text is None or not self._values:
            return on_text
        held = ""

        def take(delta: str) -> None:
            nonlocal held
            unfinished = _UNFINISHED.search(text := held + delta)
            cut = unfinished.start() if unfinished else len(text)
            held = text[cut:]
            on_text(self._restored(text[:cut]))

        return take

    def _restored(self, text: str, *, as_json: bool = False) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1] not in self._values:
                return found[0]
            original = self._values[found[1]]
            return json.dumps(original, ensure_ascii=False)[1:-1] if as_json else original

        return _PLACEHOLDER.sub(value, text)


def _rewritten(
    message: Message, text: Callable[[str], str], arguments: Callable[[str], str]
) -> Message:
    calls = tuple(replace(call, arguments=arguments(call.arguments)) for call in message.calls)
    files = tuple(
        replace(
            file, name=text(file.name), data=text(file.text).encode() if file.text else file.data
        )
        for file in message.attachments
    )
    return replace(message, text=text(message.text), calls=calls, attachments=files)


@lru_cache(maxsize=2048)
def _redacted(text: str, rules_json: str, salt: str) -> tuple[str, dict[str, str]]:
    rules, values = Redact.model_validate_json(rules_json), {}

    def keyed(value: str) -> str:
        # The hash is written in letters, so that no part of it is mistaken for a number.
        return hmac.new(salt.encode(), value.encode(), "sha256").hexdigest().translate(_LETTERS)

    def placeholder(kind: str, value: str) -> str:
        values[name := f"{kind}_{keyed(value)[:10]}"] = value
        return f"<{name}>"

    rehashed = _DATA_MARK.sub(lambda mark: keyed(mark[0])[:20], text)
    kinds = dict.fromkeys((*rules.patterns, *rules.kinds, *rules.mask))
    return replace_all(rehashed, rules, kinds, placeholder), values
