"""What a tool returns when its result will come later."""

import re
from dataclasses import dataclass
from datetime import timedelta

from latchwork.agents.errors import Duration
from latchwork.text import clean

MAX_NAME = 500
"""The most characters in a callback's name."""


@dataclass(frozen=True, init=False)
class Pending:
    """Return this from a tool that has begun something whose result a callback will bring.

    The run is then `waiting`, holds no worker and spends no `seconds`. The tool's body never runs
    again for this call. Annotate the tool as `-> Result | Pending`, and a callback's `data` is
    checked against `Result`.

    Args:
        name: What the callback will be called. Put `call.key` in it, so that it is this call's own.
        timeout: How long to wait, in seconds or as a timedelta. Then a read fails, and a mutation
            is in doubt unless its `reconcile` hook knows the outcome. The default and the most is
            the agent's `lifetime`.

    Raises:
        ValueError: No callback could have that name.
        TypeError: The timeout is not a duration.

    Example:
        ```python
        from latchwork import Agent, Pending, Scripted, tool, use

        @tool.read
        def quote(part: str) -> int | Pending:
            "Ask the vendor for a price."
            return Pending(f"quote:{part}", timeout=3600)

        async def test_the_vendor_replies(latchwork):
            model = Scripted([use("quote", part="bolt"), "Done."])
            run = await latchwork.run(Agent("buyer", model, tools=[quote]), "Price a bolt.")
            await latchwork.client.callback("quote:bolt", 12)
            assert await (await run.wait()).results() == ["12"]
        ```
    """

    __stored_as__ = "Pending"

    name: str
    timeout: float | None
    """In seconds."""

    def __init__(self, name: str, timeout: Duration | None = None) -> None:
        if not isinstance(name, str) or not re.fullmatch(rf"[^\x00-\x1f]{{1,{MAX_NAME}}}", name):
            raise ValueError(f"A callback's name must be one line of 1 to {MAX_NAME} characters.")
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if not isinstance(seconds, int | float | None):
            raise TypeError("The timeout of Pending must be a number of seconds, or a timedelta.")
        object.__setattr__(self, "name", clean(name))
        # A deadline that has passed is a timeout of zero. No lifetime reaches the upper bound.
        object.__setattr__(self, "timeout", seconds and min(max(0.0, seconds), 1e9))
