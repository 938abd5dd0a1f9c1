"""The kinds of tool under test: one table, for the app and for the judge."""

from dataclasses import dataclass
from typing import Literal

RULE_LIMIT = 80
"""The rule approves amounts under this, and a person decides the others."""
PATIENT = 600
"""A timeout so long that only heartbeats can explain a quick recovery."""


@dataclass(frozen=True)
class Kind:
    effect: Literal["read", "write", "irreversible"]
    approver: Literal["person", "rule"] | None = None
    idempotent: bool = False
    reconciles: bool = False
    keyed: bool = False
    """Its `ref` is a business key, which several runs share."""
    locks: bool = False
    """Its `account` is a resource."""
    runs_as: Literal["coroutine", "thread", "blocking coroutine"] = "coroutine"
    timeout: float = PATIENT

    @property
    def mutates(self) -> bool:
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
}

APIS = ("chat", "responses", "messages")
"""Each names an agent and its model."""
