"""A limit on how often something may start."""

import re
from dataclasses import dataclass

from latchwork.agents.errors import DeclarationError

_PERIODS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_PERIODS |= {"h": 3600, "hour": 3600, "d": 86400, "day": 86400}


@dataclass(frozen=True)
class Rate:
    count: int
    seconds: float

    @classmethod
    def parse(cls, text: str, what: str) -> "Rate":
        found = re.fullmatch(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*([a-z]+?)s?\s*", str(text))
        if not found or found[3] not in _PERIODS:
            raise DeclarationError(f"{what} is {text!r}. Write it like '10/minute' or '1/5s'.")
        return cls(int(found[1]), int(found[2] or 1) * _PERIODS[found[3]])
