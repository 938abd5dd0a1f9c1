"""The kinds of tool under test. `app` builds its tools from this table, and the checks read it."""

from dataclasses import dataclass
from typing import Literal

RULE_LIMIT = 80
"""The `auto_approve` rule approves amounts below this. A person decides the others."""
LONG_TIMEOUT = 600
"""A timeout, in seconds, so long that a quick recovery must come from a missed heartbeat."""


@dataclass(frozen=True)
class Kind:
    """The options with which one tool is declared."""

    effect: Literal["read", "write", "irreversible"]
    approver: Literal["person", "rule"] | None = None
    idempotent: bool = False
    reconciles: bool = False
    keyed: bool = False
    """Whether its `ref` argument is a business key, which several runs share."""
    locks: bool = False
    """Whether it locks its `account` argument as a resource."""
    calls_back: bool = False
    """Whether it returns `Pending`, so that its result comes in a callback."""
    timed: bool = False
    """Whether it has a `not_before` hook, which asks the external system when the call is due."""
    runs_as: Literal["coroutine", "thread", "blocking coroutine"] = "coroutine"
    timeout: float = LONG_TIMEOUT

    @property
    def mutates(self) -> bool:
        """Whether the tool is a write or is irreversible."""
        return self.effect != "read"


KINDS = {
    "short_read": Kind("read", runs_as="thread", timeout=30),
    "hasty_read": Kind("read", runs_as="thread", timeout=5),
    "long_read": Kind("read"),
    "write": Kind("write", locks=True, runs_as="thread"),
    "hasty_write": Kind("write", locks=True, runs_as="thread", timeout=5),
    "blocking_write": Kind("write", runs_as="blocking coroutine"),
    "idempotent_write": Kind("write", idempotent=True, locks=True),
    "by_person": Kind("irreversible", "person", locks=True),
    "by_rule": Kind("irreversible", "rule", locks=True, runs_as="thread"),
    "idempotent": Kind("irreversible", "rule", idempotent=True, locks=True),
    "reconciled": Kind("irreversible", "rule", reconciles=True, locks=True),
    "keyed": Kind("irreversible", "rule", keyed=True),
    "keyed_reconciled": Kind("irreversible", "rule", keyed=True, reconciles=True),
    "called_back": Kind("irreversible", "rule", reconciles=True, locks=True, calls_back=True),
    "timed": Kind("irreversible", "rule", locks=True, timed=True),
}

APIS = ("chat", "responses", "messages")
"""The provider APIs under test. Each is also the name of an agent, and of that agent's model."""
TOOLSET = "toolset"
"""The name of the toolset, which has the same tools as the agents."""
TENANTS = ("acme", "globex")
"""The tenants of the `storm` and `waits` scenes. The other scenes use the default tenant."""


def callback_name(ref: str) -> str:
    """Return the name of the callback that completes a call. It is the same in every tenant.

    Args:
        ref: The call's `ref` argument.
    """
    return f"settled:{ref}"
