"""The activities under the names by which the workflow calls them."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from latchwork.activities import act, look, think
from latchwork.activities.attempt import Attempt, Superseded, log
from latchwork.activities.runtime import Runtime
from latchwork.machine.commands import Check, Close, Decide, Look, Start
from latchwork.machine.events import CallMoved, Closed, Decided, News

T = TypeVar("T")


def activities_of(runtime: Runtime) -> list[Callable[..., Any]]:
    async def attempt(work: Callable[..., Awaitable[T]], *command: object) -> T:
        try:
            return await work(Attempt(runtime), *command)
        except Exception as error:
            if not isinstance(error, Superseded):
                log.warning("An activity of %s failed.", activity.info().workflow_id, exc_info=True)
            kind = type(error).__name__
        # An error's message can quote content, which must stay out of Temporal's history.
        raise ApplicationError(
            "See the worker's log.", type=kind, category=ApplicationErrorCategory.BENIGN
        )

    @activity.defn(name="decide")
    async def decide(command: Decide) -> Decided:
        return await attempt(think.think, command)

    @activity.defn(name="check")
    async def check(command: Check) -> CallMoved:
        return await attempt(act.act, command)

    @activity.defn(name="start")
    async def start(command: Start) -> CallMoved:
        return await attempt(act.act, command)

    @activity.defn(name="look")
    async def look_for_news(command: Look) -> News:
        return await attempt(look.look, command)

    @activity.defn(name="close")
    async def close(command: Close) -> Closed:
        return await attempt(look.close, command)

    @activity.defn(name="withdraw")
    async def withdraw() -> None:
        return await attempt(look.withdraw)

    return [decide, check, start, look_for_news, close, withdraw]
