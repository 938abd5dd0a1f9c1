"""The options of a tool, and the combinations that cannot work."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from latchwork.agents.errors import DeclarationError, Duration
from latchwork.agents.tools.key import Key
from latchwork.agents.tools.routing import Limit
from latchwork.machine.call import Effect
from latchwork.text import suggest

_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hour hours",
    86400: "d day days",
}
_PERIODS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}


@dataclass(frozen=True)
class Rate:
    """A rate limit of `count` calls in `seconds`."""

    count: int
    seconds: float

    @classmethod
    def parse(cls, text: str, what: str) -> "Rate":
        """Read a rate such as "10/minute" or "1/5s".

        Args:
            text: The user's value.
            what: Names it in the error, as the start of a sentence.

        Raises:
            DeclarationError: It is not written like that.
        """
        found = re.fullmatch(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*([a-z]+)\s*", str(text))
        if not found or found[3] not in _PERIODS:
            raise DeclarationError(f"{what} is {text!r}. Write it like '10/minute' or '1/5s'.")
        return cls(int(found[1]), int(found[2] or 1) * _PERIODS[found[3]])


Overflow = Literal["store", "truncate", "summarise"]
Shareable = Literal["resource", "rate", "concurrency"]


class ToolOptions(TypedDict, total=False):
    """The keyword arguments that the `tool` decorators take, with their types."""

    # These apply to every tool, and `tool.read` describes them.
    timeout: Duration
    resource: str
    rate: str
    concurrency: int
    across_tenants: Sequence[Shareable]
    requires: str
    after: Sequence[Callable[..., Any] | str]
    when: Callable[..., Any]
    not_before: Callable[..., Any]
    untrusted: bool
    max_output: int
    overflow: Overflow

    # These apply to mutations, and `tool.write` describes them.
    idempotent: bool
    key: str | Key
    allow_untrusted: bool
    approval: bool

    # These apply to approvals, and `tool.irreversible` describes them.
    summary: str
    auto_approve: Callable[..., Any]
    auto_approve_limit: Sequence[Limit]
    escalate: Mapping[Any, str]
    approvers: str | Callable[..., Any]
    self_approval: bool
    quorum: int
    expires: Duration
    remind: Duration | None
    stale_on: Sequence[str]


_APPROVAL_OPTIONS = ("auto_approve", "approvers", "stale_on", "self_approval", "quorum", "remind")


def check_options(name: str, effect: Effect, options: ToolOptions) -> None:
    """Check that a tool's options exist, have valid values and can work together.

    Args:
        name: The tool's name.
        effect: Its effect class.
        options: Its options.

    Raises:
        DeclarationError: They do not.
    """
    for option in options:
        if option not in ToolOptions.__annotations__:
            hint = suggest(option, ToolOptions.__annotations__)
            raise DeclarationError(f"Tool {name!r} has the unknown option {option!r}. {hint}")
    if fault := _wrong_value(options) or _wrong_mix(effect, options) or _wrong_sharing(options):
        raise DeclarationError(f"Tool {name!r} {fault}")


def _wrong_mix(effect: Effect, options: ToolOptions) -> str | None:
    needs_approval = effect is Effect.IRREVERSIBLE or options.get("approval")
    if useless := [
        option
        for option in (*_APPROVAL_OPTIONS, "auto_approve_limit", "escalate")
        if option in options and not needs_approval
    ]:
        return (
            f"needs no approval, so its {useless[0]} would never apply. "
            "Use tool.irreversible, or tool.write(approval=True)."
        )
    if options.get("auto_approve_limit") and not options.get("auto_approve"):
        return "has an auto_approve_limit, but no auto_approve rule for it to limit."
    if effect is Effect.IRREVERSIBLE and options.get("approval") is False:
        return "is irreversible, so it cannot do without approval. Give it an auto_approve rule."
    if effect is Effect.READ and (options.get("approval") or "key" in options):
        return "only reads, so it takes no approval and no key. Use tool.write if it needs one."
    if effect is Effect.READ and options.get("allow_untrusted"):
        return "only reads, which needs no allow_untrusted. To mark its result, use untrusted=True."
    if options.get("overflow") == "summarise" and effect is not Effect.READ:
        return "changes something, so its result is recorded at once. Use overflow='store'."
    return None


def _wrong_value(options: ToolOptions) -> str | None:
    overflow = options.get("overflow", "store")
    for option in ("stale_on", "after", "across_tenants"):
        if not isinstance(options.get(option, ()), list | tuple):
            return f"needs a list for {option}."
    if not isinstance(options.get("requires", ""), str):
        return "needs one permission, as a string, for requires."
    if not isinstance(options.get("allow_untrusted", False), bool):
        return "needs True or False for allow_untrusted."
    for option in ("max_output", "quorum", "concurrency"):
        if not isinstance(count := options.get(option, 1), int) or count < 1:
            return f"has {option}={count!r}. Give a whole number, 1 or more."
    if overflow not in get_args(Overflow):
        return f"has overflow={overflow!r}. {suggest(str(overflow), get_args(Overflow))}"
    return None


def _wrong_sharing(options: ToolOptions) -> str | None:
    for option in options.get("across_tenants", ()):
        if option not in get_args(Shareable):
            allowed = "'resource', 'rate' and 'concurrency'"
            return f"has {option!r} in across_tenants, which takes only {allowed}."
        if option not in options:
            return f"has {option!r} in across_tenants, but declares no {option}."
    return None
