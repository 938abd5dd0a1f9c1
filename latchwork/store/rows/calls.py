"""Calls and their approvals."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from latchwork.machine.call import CALL_TRANSITIONS, CallStatus, Effect
from latchwork.store.rows.base import Row

RULE = "rule:auto_approve"
"""Who decided, where code did. No principal's name has a colon."""


@dataclass(kw_only=True)
class CallRow(Row):
    table = "calls"
    content = ("arguments", "late_result")
    primary_key = ("run", "turn", "position")

    run: str
    turn: int
    position: int
    tool: str
    effect: Effect = Effect.READ
    definition: str = ""
    """The definition that holds the tool as it was offered."""
    signature: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    message: int
    """The place in the transcript that is kept for its result."""
    status: CallStatus = CallStatus.PROPOSED
    answered: bool = False
    """That place has been filled."""
    counted: bool = False
    """It has been counted against the budget."""
    edited: bool = False
    undone: bool = False
    fingerprint: str | None = None
    resource: str | None = None
    business_key: str | None = None
    tries: int = 0
    fence: datetime | None = None
    """Names the one attempt that may move this call."""
    started_at: datetime | None = None
    workers: list[int] = field(default_factory=list)
    """Who began each try of a mutation whose end is not known, oldest first."""
    waits_for: str | None = None
    late_result: str | None = None
    child: str | None = None
    """The id that its run has or will have, where the tool is an agent."""

    def __post_init__(self) -> None:
        self.effect, self.status = Effect(self.effect), CallStatus(self.status)

    @property
    def label(self) -> str:
        return f"{self.turn}.{self.position}"

    def move(self, status: CallStatus) -> None:
        if status is self.status:
            return
        if status not in CALL_TRANSITIONS[self.status]:
            raise ValueError(f"A call cannot go from {self.status} to {status}.")
        self.status, self.waits_for = status, None


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    STALE = "stale"
    CANCELLED = "cancelled"


class Cause(StrEnum):
    """Why a person is asked, where the tool's own rule is not the reason. These are stored."""

    FACTS = "facts_changed"
    APPROVERS = "approvers_changed"
    EDITED = "edited"
    RESTORED = "restored"
    IN_DOUBT = "in_doubt"
    FORK = "fork"
    UNTRUSTED = "untrusted"
    RULE_FAILED = "rule_failed"
    REJECTED = "rejected_before"


@dataclass(kw_only=True)
class ApprovalRow(Row):
    table = "approvals"
    content = ("arguments", "proposed_arguments", "summary", "facts", "changes", "note", "reason")

    id: str
    run: str
    turn: int
    position: int
    tool: str
    resource: str | None
    arguments: dict[str, Any]
    proposed_arguments: dict[str, Any] | None = None
    """What the model asked for, where the approver edited it."""
    summary: str
    facts: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)
    note: str | None = None
    """Why a person is asked, where that is not obvious."""
    cause: str | None = None
    """The `Cause` that the note explains. It is None in rows from before migration 14."""
    permission: str
    barred: list[str] = field(default_factory=list)
    """Principals who may not decide it, whatever their permissions."""
    votes_needed: int = 1
    votes: list[str] = field(default_factory=list)
    remind_at: datetime | None = None
    status: ApprovalStatus = ApprovalStatus.PENDING
    decided_by: str | None = None
    reason: str | None = None
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None

    def __post_init__(self) -> None:
        self.status = ApprovalStatus(self.status)
