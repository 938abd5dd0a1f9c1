"""The exceptions that users raise, and the one that they are shown."""

from datetime import timedelta

Duration = float | timedelta


class Refused(Exception):
    """Raise from a tool or its precondition: nothing happened, and the model reads the message."""

    is_for_the_model = True
    __stored_as__ = "Refused"


class Retry(Exception):
    """Raise from a tool: nothing happened, so try again, a bounded number of times."""

    is_for_the_model = True
    __stored_as__ = "Retry"

    def __init__(self, message: str = "", *, after: Duration = 1) -> None:
        super().__init__(message)
        self.after = max(0.0, after.total_seconds() if isinstance(after, timedelta) else after)


class WrongAnswer(TypeError):
    """A hook or a script gave an answer that it may not. The message quotes no value."""

    is_for_the_model = True
    __stored_as__ = "WrongAnswer"


class DeclarationError(ValueError):
    """A tool or an agent that cannot work as it is declared. The message says how to mend it."""


def to_seconds(duration: Duration, what: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, int | float) or not 0 < seconds < 1e9:
        raise DeclarationError(
            f"{what} is {duration!r}. Give a positive number of seconds, or a timedelta."
        )
    return seconds
