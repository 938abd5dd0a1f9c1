"""A step with its message and approval, and the rules for what a replay compares in one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from latchwork.activities.runtime.attempt import Stopped
from latchwork.machine.stops import StopReason
from latchwork.store import transcripts
from latchwork.store.rows import RULE, ApprovalRow, Cause, MessageRow, StepRow
from latchwork.transcript import Message

# Only these keys of a step's detail are compared. The others hold wording, timing, tracebacks, ids
# and prices, which may all differ.
_COMPARED = ("stage", "guard", "ceiling", "decided_by", "votes", "tools", "score")
# These built-in tools answer with a sentence of ours.
_ACKNOWLEDGING_TOOLS = ("give_up", "discard_result")
# These guards only make a call wait, which depends on other runs and on the clock.
_WAITING_GUARDS = (
    *("resource", "rate", "concurrency", "paused"),
    *("late_result", "lost_try", "overrun", "released"),
    *("timer", "wait_ended", "unfit_callback"),
)
_EXTERNAL_STOPS = (
    StopReason.UNAUTHORIZED,
    StopReason.SPEND_CAP,
    StopReason.SUSPENDED,
    StopReason.UNSERVED,
    StopReason.CODE_CHANGED,
)

WORKER = "worker"
"""The cause of a fault that lay in the worker, and not in the agent's code."""

# The first release gave a step's cause only in a sentence, and its steps live on in exports and in
# upgraded databases. These patterns are therefore a stored format, and must not be changed when
# today's messages are reworded. Nothing else in a replay reads Latchwork's own words.
_FIRST_NOTES = {
    Cause.FACTS: r"The facts changed after it was approved\.",
    Cause.APPROVERS: r"It now takes the permission .*, which .* lacks\.",
    Cause.EDITED: r".* edited the arguments, so it needs approving again\.",
    Cause.RESTORED: r"The run was restored from a backup, and may have made this call since\.",
    Cause.IN_DOUBT: r"The same call was started before, and may have taken effect\.",
    Cause.FORK: r"This run's source, or a fork, made the same call\. It could happen twice\.",
    Cause.UNTRUSTED: r"This thread has read .*, so no rule approves in it\.",
    Cause.RULE_FAILED: r"The auto_approve rule failed \(.*\)\.",
    Cause.REJECTED: r"An earlier .* was rejected in this thread, so no rule applies\.",
}
_FIRST_WORKER_FAULT = "The worker failed repeatedly ("
_EMOJI_ESCAPE = re.compile(r"\\ufe0f|\\U000e00[67][0-9a-f]")
_FIRST_NEEDS_PERSON = " It would first need a person's approval."


@dataclass(frozen=True, eq=False)
class TraceEntry:
    """One step of a run, either recorded or replayed. Entries are equal only by identity.

    Attributes:
        step: The step's row.
        message: The message that the step wrote, if any.
        approval: The approval that the step is about, if any.
    """

    step: StepRow
    message: Message | None
    approval: ApprovalRow | None

    @property
    def number(self) -> int:
        """The step's number in its run."""
        return self.step.number

    @property
    def call(self) -> str | None:
        """The label of the call that the step concerns, if any."""
        step = self.step
        return None if step.position is None else f"{step.turn}.{step.position}"

    @property
    def text(self) -> str:
        """The step's text, which its message holds if it has one."""
        if self.message is None:
            return self.step.text or ""
        return "\n".join(filter(None, (self.message.note, self.message.text)))

    @property
    def is_incidental(self) -> bool:
        """Whether a replay ignores the step, because it need not happen again.

        A new epoch is ignored since any change in it shows in the requests that follow.
        """
        step = self.step
        return (
            step.kind == "epoch"
            or (step.kind, step.name) == ("guard", "withheld")  # It comes with an epoch.
            or step.status in ("reminder", "escalated")
            or step.detail.get("stage") == "embedding"
            or step.detail.get("purpose") == "label"  # A body or a hook asked for it.
            or (step.kind == "guard" and step.name in _WAITING_GUARDS)
            or (step.kind == "run" and "undone_by" in step.detail)
            or "while_waiting" in step.detail  # A suspension came and went, and changed nothing.
            or step.kind in ("review", "progress")
        )

    @property
    def ends_a_wait(self) -> bool:
        """Whether a callback, a timeout or a cancel ended the wait of a call or a question."""
        if self.step.kind == "callback":
            return self.step.status != "waiting"
        return (self.step.kind, self.step.detail.get("guard")) == ("tool", "timeout")

    @property
    def is_intervention(self) -> bool:
        """Whether a person or the clock caused the step, and not the run itself."""
        step, detail = self.step, self.step.detail
        if "late" in detail:  # A tool's body finished after the run had stopped waiting for it.
            return True
        if step.kind == "approval":
            by_a_person = detail.get("decided_by") != RULE
            decided = by_a_person and step.status in ("approved", "rejected", "withdrawn")
            return decided or step.status in ("expired", "vote") or self.is_edit_awaiting_votes
        if step.kind == "run":
            stopped = step.status == "stopping" and step.name != StopReason.GAVE_UP
            return stopped or step.name == "resume"
        return step.kind == "input" or "resolved_by" in detail

    @property
    def is_edit_awaiting_votes(self) -> bool:
        """Whether an approver edited the arguments, and the other approvers have yet to vote."""
        return self.step.status == "pending" and bool(self.step.detail.get("votes"))

    @property
    def external_stop(self) -> Stopped | None:
        """The stop that the step records, if its cause lay outside the run and cannot recur."""
        step, ceiling = self.step, self.step.detail.get("ceiling")
        external = step.name in _EXTERNAL_STOPS or ceiling == "seconds" or self.cause == WORKER
        if step.kind != "guard" or not external:
            return None
        return Stopped(StopReason(step.name), self.text, ceiling=ceiling, cause=self.cause)

    @property
    def request(self) -> str | None:
        """The hash of the request, if the step is a model call."""
        return self.step.detail.get("request")

    @property
    def cause(self) -> str | None:
        """Why a person was asked, or whose fault stopped the run."""
        return cause_of(self.step)

    @property
    def is_our_text(self) -> bool:
        """Whether Latchwork wrote the text, and not a model, a person or the user's code."""
        step, message = self.step, self.message
        if step.kind == "tool":
            return message is None or message.failed or step.name in _ACKNOWLEDGING_TOOLS
        if step.kind == "code":
            return step.status in ("aside", "valued")
        return step.kind in ("guard", "run", "callback") or step.status == "error"

    def comparable(self) -> dict[str, Any]:
        """Return the facts that must be equal in a recorded entry and its replay.

        Latchwork's own words are left out. So is the request's hash, which depends on them.
        """
        step, message, approval = self.step, self.message, self.approval
        text = message.text if message else step.text or ""
        text = _with_emoji(text) or "" if step.kind == "approval" else text
        return {
            "kind": step.kind,
            "name": step.name,
            "status": step.status,
            **{name: step.detail.get(name) for name in _COMPARED},
            "summary": _with_emoji(step.detail.get("summary")),
            "cause": self.cause,
            "needs_person": _needs_person(step, message),
            "text": "" if self.is_our_text or step.status == "unused" else text,
            "failed": message and message.failed,
            "noted": message and bool(message.note),
            "calls": message and [(call.name, call.arguments) for call in message.calls],
            "approvers": approval and approval.permission,
            "quorum": approval and approval.votes_needed,
            "barred": approval and sorted(approval.barred),
        }


def load_entries(
    steps: Iterable[StepRow], messages: Iterable[MessageRow], approvals: Iterable[ApprovalRow]
) -> list[TraceEntry]:
    """Return an entry for each step.

    Args:
        steps: The steps, in order.
        messages: At least the messages that the steps wrote.
        approvals: At least the approvals that the steps refer to.
    """
    bodies = {(row.run, row.number): row.body for row in messages}
    by_id = {approval.id: approval for approval in approvals}
    return [
        TraceEntry(
            step,
            None if step.message is None else transcripts.load(bodies[step.run, step.message]),
            by_id.get(step.detail.get("approval", "")),
        )
        for step in steps
    ]


def cause_of(step: StepRow) -> str | None:
    """Return the `Cause` for which a person was asked, or `WORKER`, or None.

    Args:
        step: A step that any release wrote.
    """
    if "cause" in step.detail:
        return str(step.detail["cause"])
    if step.kind == "approval":
        note = step.detail.get("note", "")
        found = (cause for cause, said in _FIRST_NOTES.items() if re.fullmatch(said, note, re.S))
        return next(found, None)
    is_fault = (step.kind, step.name) == ("guard", StopReason.FAULT)
    return WORKER if is_fault and (step.text or "").startswith(_FIRST_WORKER_FAULT) else None


def _needs_person(step: StepRow, result: Message | None) -> bool | None:
    """Return whether a dry run's call would have needed a person, or None for any other step."""
    if step.detail.get("guard") != "dry_run" or result is None:
        return None
    return bool(step.detail.get("needs_person", result.note.endswith(_FIRST_NEEDS_PERSON)))


def _with_emoji(summary: str | None) -> str | None:
    """Take out of a summary the escapes that earlier releases put into keycaps and flags."""
    return summary and _EMOJI_ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), summary)
