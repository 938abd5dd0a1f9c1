"""The redaction rules that an agent declares. The package `redaction` applies them."""

import re
from string import ascii_lowercase
from typing import Literal, Self, get_args

from pydantic import BaseModel, Field, model_validator

from latchwork.text import suggest

SensitiveKind = Literal["key", "email", "bank", "card", "phone"]


class Redact(BaseModel, frozen=True, extra="forbid"):
    """Rules for hiding sensitive values from the model, and for never storing some of them.

    Before a request is sent, each value that is found is replaced by a placeholder. Tools,
    approvals and the answer get the real value back. Names and addresses are not found, and
    images and PDFs are sent as they are. Redacting needs the extra `latchwork[redaction]`.

    Attributes:
        kinds: The built-in kinds to find. By default these are all five: API keys, email addresses,
            and bank, card and phone numbers.
        patterns: Kinds of your own. Each is a name in small letters and underscores, with a regular
            expression for the whole value.
        mask: The kinds to replace for good before they are stored, as in `[card ending 4242]`.
            Tools do not get these values back.
        country: The countries whose phone numbers are found even without a country code, as in
            `"US"` or `"US,GB"`.

    Example:
        ```python
        from latchwork import Agent, Redact, Scripted

        rules = Redact(patterns={"staff": r"E-[0-9]{5}"}, mask=["card"])
        desk = Agent("desk", Scripted([lambda seen: seen.goal]), redact=rules)

        async def test_a_card_number_is_never_stored(latchwork):
            run = await latchwork.run(desk, "Charge 4242 4242 4242 4242")
            assert run.input == "Charge [card ending 4242]"
        ```
    """

    kinds: tuple[SensitiveKind, ...] = get_args(SensitiveKind)
    patterns: dict[str, str] = Field(default_factory=dict)
    mask: tuple[str, ...] = ()
    country: str = Field("US", pattern="^[A-Z]{2}(,[A-Z]{2})*$")

    @model_validator(mode="after")
    def _check_patterns_and_mask(self) -> Self:
        for name, pattern in self.patterns.items():
            if not re.fullmatch(r"[a-z][a-z_]{0,29}", name):
                raise ValueError(f"name the pattern {name!r} in small letters and underscores")
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"the pattern {name!r} is not valid: {error}") from None
        for name in self.mask:
            if name not in (known := (*get_args(SensitiveKind), *self.patterns)):
                raise ValueError(f"{name!r} is not a kind to mask. {suggest(name, known)}")
        return self

    def joined(self, other: "Redact") -> "Redact":
        """Return rules that hide whatever these or some other rules hide.

        Args:
            other: The rules to add.
        """
        patterns, mask = dict(self.patterns), list(self.mask)
        mask += [kind for kind in other.mask if kind not in other.patterns]
        for name, pattern in other.patterns.items():
            # Two patterns of one name must both apply, so the second gets a longer name.
            names = (name, *(f"{name[:28]}_{letter}" for letter in ascii_lowercase))
            free = next(each for each in names if patterns.get(each, pattern) == pattern)
            patterns[free] = pattern
            mask += [free] if name in other.mask else []
        return Redact(
            kinds=tuple(dict.fromkeys(self.kinds + other.kinds)),
            patterns=patterns,
            mask=tuple(dict.fromkeys(mask)),
            country=",".join(dict.fromkeys(f"{self.country},{other.country}".split(","))),
        )
