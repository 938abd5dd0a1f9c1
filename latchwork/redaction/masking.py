"""Masks sensitive values permanently, before they are stored."""

from dataclasses import replace
from typing import Any

from latchwork.agents.redact import Redact
from latchwork.attachment import Attachment
from latchwork.redaction.finding import replace_all

# These fields of a message are not masked. `attachments` have been through `mask_file`. `native` is
# signed by the provider, and was written by a model that saw only placeholders.
_OPAQUE = ("native", "attachments")


def mask(data: Any, rules: Redact | None) -> Any:
    """Return JSON data in which each value of a masked kind is replaced, at any depth.

    Keys are masked too. So are long integers, which then become text.

    Args:
        data: The data. It is not changed.
        rules: The agent's rules, if it has any.
    """
    if rules is None or not rules.mask:
        return data
    match data:
        case str():
            return replace_all(data, rules, rules.mask, _masked)
        case int() if len(digits := str(data)) > 8:
            return data if (masked := mask(digits, rules)) == digits else masked
        case list():
            return [mask(item, rules) for item in data]
        case dict():
            opaque = _OPAQUE if "role" in data else ()
            return {
                mask(key, rules): item if key in opaque else mask(item, rules)
                for key, item in data.items()
            }
    return data


def mask_file(file: Attachment, rules: Redact | None) -> Attachment:
    """Return a text file with each value of a masked kind replaced, or any other file as it is.

    Args:
        file: The file.
        rules: The agent's rules, if it has any.
    """
    return replace(file, data=mask(text, rules).encode()) if (text := file.text) else file


def _masked(kind: str, value: str) -> str:
    return f"[card ending {value[-4:]}]" if kind == "card" else f"[{kind} removed]"
