"""The events of a run's stream, as the API sends them and the client yields them.

A stream has one of two views. The `full` view has every step. The `user` view has only what the end
user may see.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from latchwork.machine.run import RunStatus
from latchwork.steps import Step
from latchwork.views import ThreadMessage

View = Literal["full", "user"]
ApprovalOutcome = Literal["approved", "rejected", "withdrawn", "expired", "stale", "cancelled"]


class _StreamEvent(BaseModel):
    id: str = Field(description="Send it as `Last-Event-ID` for the events after this one.")


class StepEvent(Step, _StreamEvent):
    """A step of the trace. Only the full view has these."""

    type: Literal["step"] = "step"
    attempt: int | None = Field(description="The model attempt, if its text was streamed.")


class MessageEvent(ThreadMessage, _StreamEvent):
    """Something that the end user said or was told. Only the user view has these."""

    type: Literal["message"] = "message"
    step: int
    attempt: int | None = Field(description="The model attempt, if its text was streamed.")


class ApprovalEvent(_StreamEvent):
    """An approval has ended. Only the user view has these, since the full view has the step."""

    type: Literal["approval"] = "approval"
    approval: str = Field(description="The approval's id.")
    status: ApprovalOutcome


class TextEvent(_StreamEvent):
    """More of a model's reply as it is written. A step, a message or a `discard` follows it."""

    type: Literal["text"] = "text"
    attempt: int
    text: str


class DiscardEvent(_StreamEvent):
    """The text that was streamed for this attempt is not part of the reply, so remove it."""

    type: Literal["discard"] = "discard"
    attempt: int
    reason: str = Field(description="The status of the attempt's step, or `died` if it has none.")


class PauseEvent(_StreamEvent):
    """The run is waiting or halted. The stream stays open."""

    type: Literal["pause"] = "pause"
    status: RunStatus
    reason: str | None
    waits: list[str] = Field([], description="The `wait` of each waiting call, or `start`.")
    wake_at: datetime | None = Field(None, description="When the first of those waits is due.")


class EndEvent(_StreamEvent):
    """The run has ended. This is the stream's last event."""

    type: Literal["end"] = "end"
    status: RunStatus
    reason: str | None
    output: Any


Event = Annotated[
    StepEvent | MessageEvent | ApprovalEvent | TextEvent | DiscardEvent | PauseEvent | EndEvent,
    Field(discriminator="type"),
]
