"""A limit on how often something may start."""

import re
from dataclasses import dataclass

from latchwork.agents.errors import DeclarationError

_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hour hours",
    86400: "d day days",
}
_PERIODS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}


@dataclass(frozen=True)
class Rate:
    count: int
    seconds: float

    @classmethod
    def parse(cls, text: str, what: str) -> "Rate":
        found = re.fullmatch(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*([a-z]+)\s*", str(text))
        if not found or found[3] not in _PERIODS:
            raise DeclarationError(f"{what} is {text!r}. Write it like '10/minute' or '1/5s'.")
        return cls(int(found[1]), int(found[2] or 1) * _PERIODS[found[3]])
