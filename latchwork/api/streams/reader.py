"""Turns a run's log of steps and deltas into the events that one reader is sent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast, get_args

from latchwork.events import (
    ApprovalEvent,
    ApprovalOutcome,
    DiscardEvent,
    EndEvent,
    Event,
    MessageEvent,
    PauseEvent,
    StepEvent,
    TextEvent,
    View,
)
from latchwork.machine.run import RunStatus
from latchwork.steps import Step
from latchwork.store.queries.disclosure import Disclosure
from latchwork.store.queries.event_log import LoggedStep, LogPage
from latchwork.store.rows import RULE
from latchwork.store.runs.deltas import Delta

ID_PATTERN = r"^[0-9]{1,9}(\.[0-9]{1,9}){0,3}$"

_STOPPED = {RunStatus.HALTED, RunStatus.SUCCEEDED, RunStatus.FAILED, RunStatus.CANCELLED}


@dataclass(frozen=True)
class StreamPosition:
    """How far a reader has got. As text, such as `7.12.9`, it is an event's id.

    Trailing zeros are left out of the text, so a step's number is a valid id too.
    """

    step: int = 0
    """The number of the last step that the reader has."""
    delta: int = 0
    """The number of the last delta that the reader has after that step, or 0."""
    attempt: int = 0
    """The attempt whose text the reader has, and may yet have to discard, or 0."""
    stop_sent: int = 0
    """1 once the reader has been told that the run paused or ended here, and otherwise 0."""

    @classmethod
    def parse(cls, event_id: str) -> Self:
        """Return the position that an event's id stands for.

        Args:
            event_id: Text that matches `ID_PATTERN`.
        """
        return cls(*map(int, event_id.split(".")))

    def __str__(self) -> str:
        text = f"{self.step}.{self.delta}.{self.attempt}.{self.stop_sent}"
        return text.removesuffix(".0").removesuffix(".0").removesuffix(".0")


class EventReader:
    """Makes one reader's events, and keeps track of that reader's position.

    Args:
        run_id: The run.
        view: `full` for every step, or `user` for what an end user may see.
        position: Where the reader starts.
        disclosure: Which sensitive parts of steps the reader gets.
    """

    def __init__(
        self, run_id: str, view: View, position: StreamPosition, disclosure: Disclosure
    ) -> None:
        self._disclosure = disclosure
        self._run_id = run_id
        self._view = view
        self.position = position

    def events_in(self, page: LogPage) -> Iterator[Event]:
        """Yield the events for a page of the log, and move `position` past each.

        Args:
            page: The entries that follow `position`.
        """
        for entry in page.entries:
            yield from self._delta(entry) if isinstance(entry, Delta) else self._step(entry)
        status, reason = page.progress.status, page.stop_reason
        if page.more or status is RunStatus.RUNNING or self.position.stop_sent:
            return
        self.position = replace(self.position, stop_sent=1)
        if status.ended:
            yield EndEvent(id=self._id, status=status, reason=reason, output=page.output)
        else:
            yield PauseEvent(
                id=self._id, status=status, reason=reason, waits=page.waits, wake_at=page.wake_at
            )

    @property
    def _id(self) -> str:
        return str(self.position)

    def _delta(self, delta: Delta) -> Iterator[Event]:
        if delta.attempt != self.position.attempt:
            yield from self._discard("died")
        shown = self._view == "full" or not delta.held
        self.position = StreamPosition(
            delta.after_step, delta.number, delta.attempt if shown else 0
        )
        if shown:
            yield TextEvent(id=self._id, attempt=delta.attempt, text=delta.text)

    def _step(self, recorded: LoggedStep) -> Iterator[Event]:
        step = self._disclosure.step(recorded.step)
        attempt = step.detail.get("attempt") if step.kind == "model" else None
        if attempt != self.position.attempt:
            if _ends_any_attempt(step):
                yield from self._discard("died")
        elif not recorded.said:
            yield from self._discard(step.status or "error")
        still_open = 0 if attempt == self.position.attempt else self.position.attempt
        self.position = StreamPosition(step.number, attempt=still_open)
        if self._view == "full":
            yield StepEvent(**dict(step), id=self._id, attempt=attempt)
        elif _ends_an_approval(step):
            status = cast(ApprovalOutcome, step.status)
            yield ApprovalEvent(id=self._id, approval=step.detail["approval"], status=status)
        elif recorded.said and step.text:
            yield MessageEvent(
                id=self._id,
                role="user" if step.kind == "input" else "assistant",
                text=step.text,
                run=self._run_id,
                step=step.number,
                attempt=attempt,
            )

    def _discard(self, reason: str) -> Iterator[Event]:
        """Tell the reader to drop the text of its unfinished attempt, if it has any."""
        if attempt := self.position.attempt:
            self.position = replace(self.position, attempt=0, stop_sent=0)
            yield DiscardEvent(id=self._id, attempt=attempt, reason=reason)


def _ends_an_approval(step: Step) -> bool:
    """Return whether a step is the outcome of an approval that a person was asked for.

    As in webhooks, an approval that a rule gave is left out, since nobody waited for it.
    """
    is_outcome = step.kind == "approval" and step.status in get_args(ApprovalOutcome)
    return is_outcome and step.detail.get("decided_by") != RULE


def _ends_any_attempt(step: Step) -> bool:
    """Return whether a step shows that no earlier attempt can still become the reply.

    Other steps can be recorded in the middle of a reply, such as a user's message, or the late
    reply of an attempt that was replaced.
    """
    if step.kind == "run":
        return step.status in _STOPPED
    return step.kind in ("model", "code") and step.status != "unused"
