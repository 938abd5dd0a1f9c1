"""Masking values for good."""

from typing import Any

from latchwork.agents.redact import Redact
from latchwork.redaction.finding import replace_all

# Signed by a provider, or not text. No model that wrote them ever saw a masked value.
_OPAQUE = ("native", "attachments")


def mask(data: Any, rules: Redact | None) -> Any:
    """JSON data, with each value of a masked kind replaced wherever it stands."""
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


def _masked(kind: str, value: str) -> str:
    return f"[card ending {value[-4:]}]" if kind == "card" else f"[{kind} removed]"
