"""Everything that a call can wait for, in one table.

A waiting call has its kind of wait and a `wake_at` on its row, set by `CallRow.begin_wait`. There
are two ways to wait:

- A call that *parks* gets the status `awaiting`, `blocked` or `pending`. Once all of a run's calls
  have parked, the run is `waiting`. Whatever ends the wait changes the row and wakes the workflow,
  which also sets an alarm for `wake_at`.
- A call that *sleeps* keeps its status. The workflow tries it again at `wake_at`, and the run stays
  `running`.

Neither holds a worker's slot, and the budget's clock stops while a run does nothing else. Rows
store the names, so a name must never change.
"""

from enum import StrEnum
from typing import Self

from latchwork.machine.call import CallStatus


class Wait(StrEnum):
    """What a call waits for.

    Attributes:
        call_status: The status in which the call parks, or None if it sleeps.
    """

    call_status: CallStatus | None

    def __new__(cls, name: str, call_status: CallStatus | None = None) -> Self:
        wait = str.__new__(cls, name)
        wait._value_, wait.call_status = name, call_status
        return wait

    APPROVAL = "approval", CallStatus.AWAITING
    """A person's decision. The call wakes for the approval's reminder and its expiry."""
    QUESTION = "question", CallStatus.AWAITING
    """The user's answer to `ask_user`. The call wakes if the question has a timeout."""
    CHILD = "child", CallStatus.AWAITING
    """The end of a sub-agent's run."""
    PAUSE = "pause", CallStatus.BLOCKED
    """The end of a pause that an admin has put on the tool."""
    STUCK_LOCK = "stuck_lock", CallStatus.BLOCKED
    """A lock whose holder has an unknown outcome, or still runs past its timeout. Any long wait
    for a resource that another tenant holds has this kind."""
    PENDING_LOCK = "pending_lock", CallStatus.BLOCKED
    """A lock whose holder waits for a callback."""
    TIMER = "timer", CallStatus.BLOCKED
    """A time: the one that the tool's `not_before` gave, or the end of a long `Retry`."""
    CALLBACK = "callback", CallStatus.PENDING
    """The result of a tool that returned `Pending`. The call wakes at its timeout."""
    LOCK = "lock", None
    """A lock whose holder is running normally."""
    RATE = "rate", None
    """Room in the tool's rate limit."""
    CONCURRENCY = "concurrency", None
    """The end of another call of a tool that has as many executing as it allows."""
    QUEUE = "queue", None
    """A worker with a free slot."""
    RETRY = "retry", None
    """A delay of up to an hour before another try."""
