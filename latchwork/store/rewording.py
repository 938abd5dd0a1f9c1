"""The point at which a replay puts the recorded words in place of Latchwork's own.

It comes before a message is written, because the loop guard, hooks and the next request may all
read the message within the same activity. Outside a replay it changes nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from latchwork.transcript import Message

Reword = Callable[[str, int, Message], Message]

_current: ContextVar[Reword] = ContextVar("reword")


@contextmanager
def using(reword: Reword) -> Iterator[None]:
    """Reword the messages that this task, and the tasks that it starts, write within the block.

    Args:
        reword: Takes the arguments of `apply`, and returns the message to write.
    """
    token = _current.set(reword)
    try:
        yield
    finally:
        _current.reset(token)


def apply(run_id: str, number: int, message: Message) -> Message:
    """Return the message to write.

    Args:
        run_id: The run that writes it.
        number: Its place in the transcript.
        message: The message as today's code words it.
    """
    reword = _current.get(None)
    return reword(run_id, number, message) if reword else message
