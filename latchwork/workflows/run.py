"""The workflow of a run, which carries out the machine's commands and feeds back their answers.

Each command runs as a task of its own, so a turn's calls can run in parallel. A finished task puts
its event on a queue, as a signal does, and the main loop gives these to the machine one at a time.

Most commands become ordinary activities, which Temporal's server hands to any worker. Short ones
become *local activities*, which run in the workflow's own worker. That saves round trips, but they
can run twice, so they are never used for a mutation.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import (
    RetryPolicy,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
    WorkflowIDReusePolicy,
)
from temporalio.exceptions import FailureError

from latchwork import names
from latchwork.machine.advance import advance
from latchwork.machine.call import WorkState
from latchwork.machine.commands import (
    Check,
    Close,
    Command,
    Decide,
    Poll,
    ReplyWhileWaiting,
    SetAlarm,
    Sleep,
    Start,
    Withdraw,
)
from latchwork.machine.events import (
    Began,
    CallMoved,
    Closed,
    Decided,
    Launch,
    MachineEvent,
    PollResult,
    Slept,
    Woken,
)
from latchwork.machine.poll import POLL_SECONDS
from latchwork.machine.run import Phase, RunState

AGENT = SearchAttributeKey.for_keyword(names.AGENT_ATTRIBUTE)
STATUS = SearchAttributeKey.for_keyword(names.STATUS_ATTRIBUTE)

# Activities report failures of users' code or of a provider as events, and limit those retries
# themselves. What Temporal sees is a dead worker or database, so it retries without a limit.
_UNTIL_IT_WORKS = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5))
_UNLESS_WRONG_WORKER = replace(_UNTIL_IT_WORKS, non_retryable_error_types=[names.NOT_HERE_ERROR])
# Heartbeats detect a dead worker and tools have their own timeouts, so these are a last resort.
_ACTIVITY_TIMEOUT, _LOCAL_TIMEOUT = timedelta(days=30), timedelta(minutes=5)
_LONGEST_PAUSE = timedelta(days=1).total_seconds()

_ANSWERS: dict[type[Command], type[MachineEvent]] = {
    Decide: Decided,
    ReplyWhileWaiting: Decided,
    Check: CallMoved,
    Start: CallMoved,
    Poll: PollResult,
    Close: Closed,
    Withdraw: Woken,
}


@dataclass(frozen=True)
class Setup:
    """The input of a run's workflow. Histories store it, so its fields must not be renamed.

    Attributes:
        state: The machine's state to start from.
        model: The model's label, to be shown in Temporal's web UI.
        heartbeat_seconds: How long a worker may be silent before Temporal takes it for dead.
        history_events: The length of history at which the workflow continues as new, which means
            that it restarts from its current state with an empty history.
        parent: The id of the run that started this one as a child, if one did.
        decides_locally: Whether `Decide` runs as a local activity, which saves a round trip. It is
            set for a toolset's call, whose turns ask no model and are safe to repeat.
    """

    state: RunState
    model: str
    heartbeat_seconds: float = 10
    history_events: int = 2000
    parent: str | None = None
    decides_locally: bool = False


# Temporal's sandbox guards against code that is not deterministic. It is not needed here, since no
# user's code runs in a workflow and import-linter keeps the machine pure.
@workflow.defn(name=names.RUN_WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Drives one run until it has ended.

    Args:
        setup: The workflow's input.
    """

    @workflow.init
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._state = setup.state
        self._events: deque[MachineEvent | BaseException] = deque([Began()])
        self._tasks: set[asyncio.Task[None]] = set()
        self._activities_running = 0
        self._alarm: asyncio.Task[None] | None = None
        self._was_woken = False

    @workflow.signal(name=names.WAKE_SIGNAL)
    def wake(self) -> None:
        """Have the run read its rows again. This is the workflow's only signal."""
        self._events.append(Woken())
        self._was_woken = True

    @workflow.run
    async def run(self, setup: Setup) -> str:
        """Feed events to the machine and carry out its commands, and return the final status.

        Args:
            setup: The workflow's input.
        """
        while self._state.phase is not Phase.ENDED:
            before, event = self._state, await self._next_event()
            self._state, commands = advance(before, event)
            if self._state.status is not before.status:
                workflow.upsert_search_attributes([STATUS.value_set(self._state.status.value)])
            await self._start_child_and_wake_parent(event, before)
            # Never continue as new on the first event, or a low limit would prevent all progress.
            if not isinstance(event, Began) and self._should_continue_as_new(commands):
                workflow.continue_as_new(replace(setup, state=self._state))
            for command in commands:
                self._carry_out(command)
        return self._state.status

    async def _start_child_and_wake_parent(self, event: MachineEvent, before: RunState) -> None:
        """Start the child run that an event announces, and tell the parent run of a change.

        Failures are ignored, since the outbox also starts the child, and the parent also polls.
        """
        parked = isinstance(event, PollResult) and event.parked
        with suppress(FailureError):
            if isinstance(event, CallMoved) and (child := event.child):
                state, parent = RunState(child.ceilings), workflow.info().workflow_id
                setup = replace(self._setup, state=state, model=child.model, parent=parent)
                setup = replace(setup, decides_locally=False)
                # ABANDON lets the child survive when this workflow continues as new. A cancel
                # reaches the child through its rows.
                await start_child(child, setup, workflow.ParentClosePolicy.ABANDON)
            if parked or self._state.status is not before.status:
                await self._wake_parent()

    async def _wake_parent(self) -> None:
        if self._setup.parent:
            with suppress(FailureError):
                parent_workflow = workflow.get_external_workflow_handle(self._setup.parent)
                await parent_workflow.signal(names.WAKE_SIGNAL)

    async def _next_event(self) -> MachineEvent:
        while not self._events:
            try:
                await workflow.wait_condition(lambda: bool(self._events))
            except asyncio.CancelledError:  # Someone has cancelled the workflow in Temporal.
                self._carry_out(Withdraw())
        if isinstance(event := self._events.popleft(), BaseException):
            raise event
        return event

    def _should_continue_as_new(self, commands: list[Command]) -> bool:
        """Return whether to restart with an empty history in place of carrying out these commands.

        That is safe only while no activity is running and no event is queued, and if the next
        workflow will issue the commands again. It would cut short a sleep before a retry, which is
        accepted only once Temporal itself finds the history too long.
        """
        info, state = workflow.info(), self._state
        asleep = WorkState.SLEEPING in (state.decider, *(call.occupation for call in state.calls))
        long = info.get_current_history_length() >= self._setup.history_events and not asleep
        quiet = not self._activities_running and not self._events
        working = any(isinstance(command, Decide | Check | Start | Poll) for command in commands)
        return (long or info.is_continue_as_new_suggested()) and quiet and working

    def _carry_out(self, command: Command) -> None:
        match command:
            case Sleep(seconds, position):
                self._spawn(self._sleep(seconds, "before a retry", Slept(position)))
            case SetAlarm(seconds):
                if self._alarm:
                    self._alarm.cancel()
                if seconds is not None:
                    self._alarm = self._spawn(self._sleep(seconds, "until expiry", Woken()))
            case Close():
                self._spawn(self._close(command))
            case _:
                self._activities_running += 1
                summary, local = self._summary(command), self._runs_locally(command)
                self._spawn(self._execute(command, summary, local))

    def _summary(self, command: Command) -> str:
        """Return the text that Temporal's web UI shows beside a command's activity."""
        match command:
            case Decide(turn):
                return f"turn {turn}: {self._setup.model}"
            case ReplyWhileWaiting():
                return f"aside: {self._setup.model}"
            case Check(_, position) | Start(_, position):
                call = self._state.calls[position]
                return f"{call.tool} ({call.effect})"
        return ""

    def _runs_locally(self, command: Command) -> bool:
        if isinstance(command, Decide):
            return self._setup.decides_locally
        # A local activity delays the ordinary ones that are scheduled with it, so a turn's calls
        # run locally only if all of them can.
        brief = isinstance(command, Start) and all(call.brief for call in self._state.calls)
        return brief or isinstance(command, Poll | Close | Withdraw)

    async def _execute(self, command: Command, summary: str, local: bool) -> Any:
        name = names.stored_name(type(command))
        options: dict[str, Any] = {
            "result_type": _ANSWERS[type(command)],
            "summary": summary or None,
            "retry_policy": _UNTIL_IT_WORKS,
        }
        try:
            if local:
                here: dict[str, Any] = options | {"retry_policy": _UNLESS_WRONG_WORKER}
                # If this worker lacks the run's code, fall back to an ordinary activity, which
                # Temporal can give to another worker.
                with suppress(FailureError):
                    return await workflow.execute_local_activity(
                        name, command, start_to_close_timeout=_LOCAL_TIMEOUT, **here
                    )
            options["heartbeat_timeout"] = timedelta(seconds=self._setup.heartbeat_seconds)
            # Temporal would queue it by this priority anyway, but not always tell the worker of it.
            options["priority"] = workflow.info().priority
            return await workflow.execute_activity(
                name, command, start_to_close_timeout=_ACTIVITY_TIMEOUT, **options
            )
        finally:
            self._activities_running -= 1

    async def _close(self, command: Close) -> Closed:
        """Carry out `Close` until the run has ended, which takes days if a child's abort does.

        The children's signals cut each pause short. A closing workflow cannot continue as new, so
        the pauses grow, which keeps its history short.
        """
        pause = POLL_SECONDS
        while True:
            self._was_woken = False
            self._activities_running += 1
            closed: Closed = await self._execute(command, "", local=True)
            if closed.ending.ended:
                return closed
            await self._wake_parent()
            try:
                await workflow.wait_condition(lambda: self._was_woken, timeout=pause)
            except TimeoutError:
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def _sleep(self, seconds: float, summary: str, then: MachineEvent) -> MachineEvent:
        await workflow.sleep(seconds, summary=summary)
        return then

    def _spawn(self, work: Coroutine[Any, Any, MachineEvent]) -> "asyncio.Task[None]":
        """Run work in the background, and queue its event or its error for the main loop."""

        async def report() -> None:
            try:
                self._events.append(await work)
            except Exception as error:
                self._events.append(error)

        task = asyncio.create_task(report())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def start_options(agent: str, setup: Setup) -> dict[str, Any]:
    """Return the options with which every run's workflow is started, by a client or a parent.

    Args:
        agent: The agent's name.
        setup: The workflow's input.
    """
    attributes = [SearchAttributePair(AGENT, agent), SearchAttributePair(STATUS, "running")]
    return {
        # Local activities run inside a workflow task, so this timeout detects their worker's death.
        "task_timeout": timedelta(seconds=setup.heartbeat_seconds),
        "search_attributes": TypedSearchAttributes(attributes),
        "static_summary": f"{agent} on {setup.model}",
    }


async def start_child(
    launch: Launch,
    setup: Setup,
    on_close: workflow.ParentClosePolicy,
    task_queue: str | None = None,
) -> Awaitable[str]:
    """Start a run's workflow as a child of the calling workflow.

    Args:
        launch: The run.
        setup: Its workflow's input.
        on_close: What Temporal does to the child when the calling workflow closes.
        task_queue: The run's task queue, if it is not the caller's.

    Returns:
        A handle that can be awaited for the run's final status.

    Raises:
        WorkflowAlreadyStartedError: The run has, or has had, a workflow.
    """
    return await workflow.start_child_workflow(
        RunWorkflow.run,
        setup,
        id=launch.run,
        task_queue=task_queue,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        parent_close_policy=on_close,
        **start_options(launch.agent, setup),
    )
