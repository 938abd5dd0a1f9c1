"""What the store does for telemetry: it places a run in a trace, and tells what was committed."""

import secrets
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace

from latchwork.machine.call import CallStatus
from latchwork.store.rows import ApprovalRow, ApprovalStatus, CallRow, RunRow, StepRow


def place_in_trace() -> dict[str, Any]:
    """The columns that put a new run under the current span, or in a trace of its own."""
    span = trace.get_current_span().get_span_context()
    if not span.is_valid:
        return {"trace_id": secrets.token_hex(16)}
    trace_id = trace.format_trace_id(span.trace_id)
    traceparent = f"00-{trace_id}-{span.span_id:016x}-{span.trace_flags:02x}"
    return {"trace_id": trace_id, "traceparent": traceparent}


@dataclass(frozen=True)
class Change:
    """The steps that one transaction added to a run, and the rows that they speak of, unmasked."""

    run: RunRow
    steps: list[StepRow]
    calls: list[tuple[CallRow, dict[str, Any]]]
    """Each with its columns as they were before."""
    approvals: list[tuple[ApprovalRow, dict[str, Any]]]

    def call_settled_by(self, step: StepRow) -> CallRow | None:
        """None unless the step is the first word on a call's outcome."""
        for call, before in self.calls if step.kind == "tool" else ():
            if (call.turn, call.position) == (step.turn, step.position):
                return None if before.get("status") is CallStatus.UNKNOWN else call
        return None

    def approval_closed_by(self, step: StepRow) -> ApprovalRow | None:
        """None unless the step ends a wait for a person."""
        for approval, before in self.approvals if step.kind == "approval" else ():
            if (approval.id, approval.status) == (step.detail["approval"], step.status):
                waited = before.get("status") is ApprovalStatus.PENDING
                return approval if waited and approval.decided_at else None
        return None
