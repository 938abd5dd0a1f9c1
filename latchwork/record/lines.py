"""A step with its text, in the form in which a recorded one and a replayed one are compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from latchwork.record import causes
from latchwork.store import transcripts
from latchwork.store.rows import ApprovalRow, MessageRow, StepRow
from latchwork.transcript import Message

# The rest of a step's detail is wording, timing, tracebacks, ids and prices, which may all differ.
_TELLING = ("stage", "guard", "ceiling", "decided_by", "votes", "tools", "summary", "score")
# These built-in tools answer with a sentence of ours.
_ACKNOWLEDGING = ("give_up", "discard_result")
# How long a call waited, and for whom, is down to other runs and the clock.
_WAITS = ("resource", "rate", "paused", "late_result", "lost_try", "overrun", "released")


@dataclass(frozen=True, eq=False)
class Line:
    step: StepRow
    message: Message | None
    approval: ApprovalRow | None

    @property
    def number(self) -> int:
        return self.step.number

    @property
    def call(self) -> str | None:
        """Steps about one call keep their order, as do those about none. Calls interleave."""
        step = self.step
        return None if step.position is None else f"{step.turn}.{step.position}"

    @property
    def text(self) -> str:
        if self.message is None:
            return self.step.text or ""
        return "\n".join(filter(None, (self.message.note, self.message.text)))

    @property
    def is_incidental(self) -> bool:
        """Whether it need not happen again. An epoch shows in the requests that follow it."""
        step = self.step
        return (
            step.kind == "epoch"
            or (step.kind, step.name) == ("guard", "withheld")  # It comes with an epoch.
            or step.status == "reminder"
            or step.detail.get("stage") == "embedding"
            or step.detail.get("purpose") == "label"  # Asked by a body or a hook.
            or (step.kind == "guard" and step.name in _WAITS)
            or (step.kind == "run" and "undone_by" in step.detail)
            or step.kind == "review"
        )

    @property
    def request(self) -> str | None:
        """The hash of the request, if the step is a model call."""
        return self.step.detail.get("request")

    @property
    def cause(self) -> str | None:
        """Why a person was asked, or whose fault stopped the run."""
        return causes.cause_of(self.step)

    @property
    def is_our_text(self) -> bool:
        """Whether Latchwork wrote the text, and not a model, a person or the user's code."""
        step, message = self.step, self.message
        if step.kind == "tool":
            return message is None or message.failed or step.name in _ACKNOWLEDGING
        if step.kind == "code":
            return step.status in ("aside", "valued")
        return step.kind in ("guard", "run") or step.status == "error"

    def essence(self) -> dict[str, Any]:
        """Return what happened, without our own words and without the request, which has some."""
        step, message, approval = self.step, self.message, self.approval
        text = message.text if message else step.text or ""
        return {
            "kind": step.kind,
            "name": step.name,
            "status": step.status,
            **{name: step.detail.get(name) for name in _TELLING},
            "cause": self.cause,
            "needs_person": causes.needs_person(step, message),
            "text": "" if self.is_our_text or step.status == "unused" else text,
            "failed": message and message.failed,
            "noted": message and bool(message.note),
            "calls": message and [(call.name, call.arguments) for call in message.calls],
            "approvers": approval and approval.permission,
            "quorum": approval and approval.votes_needed,
            "barred": approval and sorted(approval.barred),
        }


def lines_of(
    steps: Iterable[StepRow], messages: Iterable[MessageRow], approvals: Iterable[ApprovalRow]
) -> list[Line]:
    bodies = {(row.run, row.number): row.body for row in messages}
    by_id = {approval.id: approval for approval in approvals}
    return [
        Line(
            step,
            None if step.message is None else transcripts.load(bodies[step.run, step.message]),
            by_id.get(step.detail.get("approval", "")),
        )
        for step in steps
    ]
