"""What an agent keeps from its models, and what it keeps out of the database too."""

import re
from typing import Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from latchwork.text import suggest

Kind = Literal["key", "email", "bank", "card", "phone"]


class Redact(BaseModel, frozen=True, extra="forbid"):
    kinds: tuple[Kind, ...] = get_args(Kind)
    patterns: dict[str, str] = Field(default_factory=dict)
    """Kinds of your own: a name, and a regular expression for the whole value."""
    mask: tuple[str, ...] = ()
    """Kinds that are masked for good before they are stored."""
    country: str = Field("US", pattern="^[A-Z]{2}$")
    """Whose phone numbers are recognised without a country code."""

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        for name, pattern in self.patterns.items():
            if not re.fullmatch(r"[a-z][a-z_]{0,29}", name):
                raise ValueError(f"name the pattern {name!r} in small letters and underscores")
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"the pattern {name!r} is not valid: {error}") from None
        for name in self.mask:
            if name not in (known := (*get_args(Kind), *self.patterns)):
                raise ValueError(f"{name!r} is not a kind to mask. {suggest(name, known)}")
        return self
