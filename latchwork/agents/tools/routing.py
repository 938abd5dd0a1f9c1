"""The options that bring more people into an approval: `escalate` and `auto_approve_limit`."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from latchwork.agents.errors import DeclarationError, Duration, to_seconds
from latchwork.agents.values import template
from latchwork.text import digest


@dataclass(frozen=True)
class Limit:
    """A bound on what a tool's `auto_approve` rule may approve. Beyond it, a person is asked.

    A limit holds across all runs and agents of one tenant. What people approve does not count.

    Args:
        at_most: The most calls or, with `of`, the largest sum.
        per: The length of the period, which always ends now.
        of: The argument to sum, such as `"amount"` or `"payment.amount"`.
        by: A template. Each of its values has a limit of its own.

    Raises:
        DeclarationError: A value cannot work.

    Example:
        ```python
        from datetime import timedelta

        from latchwork import Agent, Limit, Scripted, tool, use

        @tool.irreversible(
            auto_approve=lambda: True,
            auto_approve_limit=[Limit(1, per=timedelta(hours=1), by="{service}")],
        )
        def restart(service: str) -> str:
            "Restart a service."
            return "Restarted."

        async def test_a_second_restart_needs_a_person(latchwork):
            agent = Agent("ops", Scripted([use("restart", service="db"), "Done."]), tools=[restart])
            assert (await latchwork.run(agent, "It is down.")).status == "succeeded"
            assert (await latchwork.run(agent, "It is down again.")).status == "waiting"
        ```
    """

    at_most: int | float | Decimal
    _: KW_ONLY
    per: Duration = timedelta(days=1)
    of: str | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.at_most, str) or _as_amount(self.at_most) is None:
            raise DeclarationError(f"A Limit is {self.at_most!r}. Give a number, 0 or more.")
        to_seconds(self.per, "The `per` of a Limit")
        if self.of is not None and not re.fullmatch(r"[^{}:!]+", str(self.of)):
            raise DeclarationError(f"A Limit has of={self.of!r}. Give a name, such as 'amount'.")

    def __str__(self) -> str:
        what = f"in {self.of}" if self.of else "call" if self.at_most == 1 else "calls"
        each = f" for each {self.by}" if self.by else ""
        return f"{self.at_most:,} {what} per {_in_words(self.period)}{each}"

    @property
    def period(self) -> timedelta:
        """`per` as a timedelta."""
        return self.per if isinstance(self.per, timedelta) else timedelta(seconds=self.per)

    def admits(self, total: Decimal) -> bool:
        """Return whether a count or a sum is within the limit.

        Args:
            total: The count or the sum, including the call in question.
        """
        return total <= Decimal(str(self.at_most))

    def charge(self, values: Mapping[str, Any]) -> tuple[str, Decimal]:
        """Return the name of the counter to which a call adds, and how much it adds.

        The name leaves out `at_most` and `per`, so a deploy that changes them keeps the count. A
        call that cannot be counted, such as one with a negative amount, adds infinity. It is then
        beyond any limit, and cannot make room for others.

        Args:
            values: The call's arguments, and `call`.
        """
        try:
            group = template.identity(self.by or "", values)
            value = template.TemplateFormatter().get_field(self.of, (), values)[0] if self.of else 1
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            group, value = "", None
        amount = _as_amount(value)
        return digest([self.of, self.by, group])[:32], Decimal("inf") if amount is None else amount


def read_limits(declared: object, what: str) -> list[Limit]:
    """Return the limits of an `auto_approve_limit` option.

    Args:
        declared: The option's value.
        what: Names it in the error, as the start of a sentence.

    Raises:
        DeclarationError: It is not a list of `Limit`.
    """
    if not isinstance(declared, list | tuple) or not all(isinstance(it, Limit) for it in declared):
        raise DeclarationError(f"{what} is {declared!r}. Give a list, such as [Limit(10)].")
    return list(declared)


def read_escalations(declared: object, expires: float, what: str) -> dict[str, float]:
    """Return the permissions of an `escalate` option, with the seconds until each, soonest first.

    Args:
        declared: The option's value.
        expires: The seconds after which the tool's approvals expire.
        what: Names it in the error, as the start of a sentence.

    Raises:
        DeclarationError: It does not map times to permissions, or a time is not before the expiry.
    """
    if not isinstance(declared, Mapping) or not all(
        isinstance(it, str) and re.fullmatch(r"\S+", it) for it in declared.values()
    ):
        raise DeclarationError(
            f"{what} is {declared!r}. Give the permission for each time, "
            "as in {timedelta(hours=4): 'finance_lead'}."
        )
    stages = [(to_seconds(after, f"{what} has a time that"), it) for after, it in declared.items()]
    found: dict[str, float] = {}
    for seconds, permission in sorted(stages):
        if seconds >= expires:
            raise DeclarationError(
                f"{what} reaches {permission!r} only once the approval has expired. "
                "Escalate sooner, or raise `expires`."
            )
        found.setdefault(permission, seconds)
    return found


def _as_amount(value: object) -> Decimal | None:
    """Return a value as a finite number that is not negative, or None if it is no such number."""
    try:
        amount = Decimal(str(value))
    except (ArithmeticError, ValueError):
        return None
    # A model chooses the value, and Postgres refuses a number with an absurd exponent.
    is_usable = amount.is_finite() and amount >= 0 and abs(amount.adjusted()) < 1000
    return amount if is_usable else None


def _in_words(period: timedelta) -> str:
    seconds = period.total_seconds()
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds % size == 0), "second")
    count = seconds / units.get(unit, 1)
    return unit if count == 1 else f"{count:g} {unit}s"
