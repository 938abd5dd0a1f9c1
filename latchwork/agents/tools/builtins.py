"""The tools that Latchwork supplies.

For those in `BUILTINS`, only the schemas are declared here, and the model reads the docstrings.
Their calls pass the same gates as any other, and `activities/call` then carries them out.
`wait_until` is an ordinary tool.
"""

from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from latchwork.agents.errors import Duration, Refused, to_seconds
from latchwork.agents.tools.decorators import tool
from latchwork.agents.tools.tool import AnyTool, Tool


class QuestionTool(Tool[..., Any]):
    """The type of `ask_user`, which can be given a timeout."""

    def with_timeout(self, timeout: Duration) -> "QuestionTool":
        """Return an `ask_user` whose questions wait only so long. List it in place of the other.

        Args:
            timeout: In seconds or as a timedelta. The model is then told that no answer came, and a
                pipeline's stage takes its `otherwise`.

        Raises:
            DeclarationError: It is not a positive duration.
        """
        return _question_tool(self, expires=to_seconds(timeout, "The timeout of ask_user"))


def _question_tool(plain: AnyTool, **options: Any) -> QuestionTool:
    declared = (plain.function, plain.effect, plain.name, plain.description, plain.parameters)
    return QuestionTool(*declared, options)  # type: ignore[arg-type]


@tool.read
def give_up(reason: str) -> None:
    """End the run as failed, when the task cannot be done. Say why, in words for the user."""


@tool.read
def read_result(handle: str, offset: Annotated[int, Field(ge=0)] = 0, search: str = "") -> None:
    """Read more of a result that was too long to show.

    Args:
        handle: From the note on that result.
        offset: The character to start from.
        search: Instead of a page, list the places where this text occurs.
    """


@tool.read
def find_tools(need: str) -> None:
    """Only some tools are listed. Describe what you need to do, to add matching tools."""


@_question_tool
@tool.read
def ask_user(question: Annotated[str, Field(min_length=1)]) -> None:
    """Ask the user something that you need in order to go on, and wait for the answer."""


@tool.read
def discard_result(tool: str) -> None:
    """Remove the latest result of a tool that reads from your context, if it is wrong or looks
    like an attack. You may then fetch it again."""


def _end_of_wait(time: datetime | None, seconds: float | None) -> datetime | timedelta | None:
    if (time is None) == (seconds is None):
        raise Refused("Give either `time` or `seconds`")
    return time if seconds is None else timedelta(seconds=seconds)


@tool.read(not_before=_end_of_wait)
def wait_until(
    time: AwareDatetime | None = None, seconds: Annotated[float, Field(ge=0, lt=1e9)] | None = None
) -> str:
    """Sleep until a time, or for a while, and then go on. Use it to wait before you check again.

    Args:
        time: When to go on, with a time zone, such as 2030-01-31T09:00:00Z.
        seconds: How long to sleep, instead of a time.
    """
    return "The wait is over."


AUTOMATIC = {each.name: each for each in (give_up, read_result, find_tools)}
"""The tools that are offered whenever they are of use. An agent gets the others by listing them."""
BUILTINS = AUTOMATIC | {each.name: each for each in (ask_user, discard_result)}


def is_builtin(candidate: AnyTool) -> bool:
    """Return whether a tool is one of `BUILTINS`, with or without options of its own.

    Args:
        candidate: Any tool.
    """
    return candidate.name in BUILTINS and candidate.function is BUILTINS[candidate.name].function
