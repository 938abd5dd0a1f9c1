"""Stands in for Temporal, under the real `RunWorkflow` and the real `Dispatcher`.

It gives only what Temporal guarantees. A workflow never loses its state, but an activity is run *at
least* once: an attempt's answer can be lost, and an attempt that has been given up on can go on
beside its retry.
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partialmethod
from itertools import count
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from temporalio import workflow
from temporalio.activity import ActivityCancellationDetails
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.testing import ActivityEnvironment

from latchwork import names
from latchwork.workflows.run import RunWorkflow, Setup
from simulation.ledger import Activity, Ledger
from simulation.process import EPOCH, Process, running
from simulation.scheduler import Scheduler

HEARTBEAT_SECONDS = 10
_EVENTS_PER_ACTIVITY = 6
_SHORT_SLEEP_SECONDS, _LATEST_SLEEP_SECONDS = 10, 30

current_attempt: ContextVar["ActivityAttempt"] = ContextVar("attempt")
"""The attempt that the running task belongs to."""
_current_workflow: ContextVar["_Workflow"] = ContextVar("workflow")


@dataclass(eq=False)
class ActivityAttempt:
    """One attempt at an activity.

    Attributes:
        run: The workflow's id.
        command: The activity's input.
        process: The worker that runs it.
        environment: What the activity sees of Temporal.
        ended: Gets the activity's result or failure, or None if Temporal gives up on it.
    """

    run: str
    command: Any
    process: Process
    environment: ActivityEnvironment
    ended: asyncio.Future[Any]

    def cancel(self, **why: bool) -> None:
        """Cancel the activity's task, unless it is local. Those hear of no cancel.

        Args:
            **why: A field of `ActivityCancellationDetails`.
        """
        if not self.environment.info.is_local:
            self.process.call_soon(self.environment.cancel, ActivityCancellationDetails(**why))


class Temporal:
    """The workflows and the task queue. It is also the client that the dispatcher calls.

    Args:
        scheduler: The scheduler.
        ledger: Where activities and workflows are recorded.

    Attributes:
        workers: The activities, by their names, of each worker that takes work.
        attempts: The attempts that workers are running.
        on_result: Is called with a run's id and each activity's command and result, and with the
            command None and the run's status when its workflow has ended.
    """

    def __init__(self, scheduler: Scheduler, ledger: Ledger) -> None:
        self.scheduler, self.ledger = scheduler, ledger
        self.workers: dict[Process, dict[str, Callable[..., Any]]] = {}
        self.attempts: list[ActivityAttempt] = []
        self.on_result: Callable[[str, Any, Any], None] = lambda *_: None
        self._workflows: dict[str, _Workflow] = {}
        self._ids, self._scheduled_at = count(), EPOCH

    async def start_workflow(self, _: Any, setup: Setup, *, id: str, **__: Any) -> None:
        """Start a run's workflow, as a client or a parent asks.

        Args:
            setup: The workflow's input.
            id: The run's id.
        """
        await self.scheduler.step("start a workflow")
        if id in self._workflows:
            raise WorkflowAlreadyStartedError(id, names.RUN_WORKFLOW)
        self._workflows[id] = _Workflow(self, id, setup)

    def get_workflow_handle(self, id: str) -> Any:
        """Return the handle with which a client signals a run's workflow.

        Args:
            id: The run's id.
        """

        async def signal(*_: Any, **__: Any) -> None:
            if not await self.wake(id):
                raise RPCError("workflow not found", RPCStatusCode.NOT_FOUND, b"")

        return SimpleNamespace(signal=signal)

    async def execute_workflow(self, _: Any, command: Any, *, id: str, **__: Any) -> None:
        """Do what the workflow that checks an edit does, which is to run one activity.

        Args:
            command: The activity's input.
            id: The workflow's id.
        """
        name, policy = names.stored_name(type(command)), RetryPolicy(timedelta(seconds=0.2))
        await self.execute(id, name, command, retry_policy=policy)

    async def wake(self, id: str) -> bool:
        """Signal a run's workflow, and return whether it has one that is running.

        Args:
            id: The run's id.
        """
        await self.scheduler.step("signal a workflow")
        if (target := self._workflows.get(id)) is None or target.process.is_dead:
            return False
        target.process.call_soon(lambda: target.instance.wake())
        return True

    def give_up_on(self, attempt: ActivityAttempt) -> None:
        """Take an attempt's worker for dead. If it is not, it may hear of that later, or never.

        Args:
            attempt: The attempt.
        """
        if not attempt.ended.done():
            attempt.ended.set_result(None)
            if self.scheduler.chance(0.5):
                delay = self.scheduler.random.choice([0.003, 0.02, 5])
                attempt.process.call_later(delay, lambda: attempt.cancel(timed_out=True))

    async def execute(
        self,
        run: str,
        name: str,
        command: Any,
        *,
        retry_policy: RetryPolicy,
        heartbeat_timeout: timedelta | None = None,
        is_local: bool = False,
        **_: Any,
    ) -> Any:
        """Try an activity until it has a result, and return that.

        Args:
            run: The workflow's id.
            name: The activity's name.
            command: Its input.
            retry_policy: Gives the first delay, and the failures that are final.
            heartbeat_timeout: What the activity is told that its timeout is.
            is_local: Whether it is a local activity.

        Raises:
            ApplicationError: It failed for good.
        """
        clock, final = self.scheduler.clock, retry_policy.non_retryable_error_types or ()
        self.ledger.activities.append(activity := Activity(run, command, clock.now))
        info = replace(
            ActivityEnvironment.default_info(),
            workflow_id=run,
            activity_id=str(next(self._ids)),
            activity_type=name,
            heartbeat_timeout=heartbeat_timeout,
            is_local=is_local,
        )
        try:
            for tries in count(1):
                outcome = await self._attempt(replace(info, attempt=tries), command)
                if isinstance(outcome, ApplicationError):
                    if outcome.non_retryable or outcome.type in final:
                        raise outcome
                elif outcome:
                    self.scheduler.note(running(), f"gets {outcome[0]}")
                    self.on_result(run, command, outcome[0])
                    return outcome[0]
                backoff = retry_policy.initial_interval.total_seconds() * 2 ** min(tries - 1, 5)
                # A short delay lets the retry overlap with what is left of the last attempt.
                await asyncio.sleep(backoff if tries > 2 or self.scheduler.chance(0.3) else 0)
        finally:
            activity.ended_at = clock.now

    async def _attempt(self, info: Any, command: Any) -> Any:
        """Have a worker try an activity. Return its result in a tuple, its failure, or None."""
        scheduler = self.scheduler
        self._scheduled_at = max(scheduler.clock.date, self._scheduled_at + timedelta.resolution)
        info = replace(info, current_attempt_scheduled_time=self._scheduled_at)
        await scheduler.step(f"hand out {command}")
        while not (workers := [each for each in self.workers if not each.is_paused]):
            await asyncio.sleep(1)
        worker, environment = scheduler.random.choice(workers), ActivityEnvironment()
        environment.info = replace(info, started_time=scheduler.clock.date)
        ended = running().create_future()
        self.attempts.append(
            attempt := ActivityAttempt(info.workflow_id, command, worker, environment, ended)
        )
        task = scheduler.spawn(worker, self._run(attempt, self.workers[worker][info.activity_type]))
        task.add_done_callback(lambda _: self.attempts.remove(attempt))
        while not (await asyncio.wait([ended], timeout=HEARTBEAT_SECONDS))[0]:
            if worker.is_dead or worker.is_paused:
                self.give_up_on(attempt)
        return ended.result()

    async def _run(self, attempt: ActivityAttempt, activity: Callable[..., Any]) -> None:
        current_attempt.set(attempt)
        outcome: Any
        try:
            outcome = (await attempt.environment.run(activity, attempt.command),)
        except ApplicationError as error:
            outcome = error
            self.ledger.failures.append(error.type or type(error).__name__)
        except asyncio.CancelledError:
            outcome = ApplicationError("It was cancelled.", type="Cancelled")
        said = "its result" if isinstance(outcome, tuple) else f"the failure {outcome.type}"
        await self.scheduler.step(f"report {said} of {attempt.command}")
        if not attempt.ended.done():
            attempt.ended.set_result(outcome)


class _ContinueAsNew(Exception):
    def __init__(self, setup: Setup) -> None:
        self.setup = setup


class _Workflow:
    """One run's workflow. Its methods are the functions of `temporalio.workflow` that it calls."""

    ParentClosePolicy = workflow.ParentClosePolicy

    def __init__(self, temporal: Temporal, run: str, setup: Setup) -> None:
        self._temporal, self._run, self._short_sleeps = temporal, run, 0
        self._begin(setup)

    def _begin(self, setup: Setup) -> None:
        self.instance, self._history = RunWorkflow(setup), 0
        self.process = self._temporal.scheduler.start_process(self._run[:10])
        self._temporal.scheduler.spawn(self.process, self._carry_out(setup))

    async def _carry_out(self, setup: Setup) -> None:
        _current_workflow.set(self)
        temporal, process = self._temporal, self.process
        try:
            status = await self.instance.run(setup)
        except _ContinueAsNew as following:
            temporal.scheduler.note(process, "continues as new")
            self._begin(following.setup)
        else:
            temporal.ledger.endings[self._run] = (status, temporal.scheduler.clock.now)
            temporal.on_result(self._run, None, status)
        process.is_dead = True

    async def execute_activity(self, name: str, command: Any, **options: Any) -> Any:
        self._history += _EVENTS_PER_ACTIVITY
        return await self._temporal.execute(self._run, name, command, **options)

    execute_local_activity = partialmethod(execute_activity, is_local=True)

    async def start_child_workflow(self, *arguments: Any, **options: Any) -> None:
        await self._temporal.start_workflow(*arguments, **options)

    def get_external_workflow_handle(self, id: str) -> Any:
        return SimpleNamespace(signal=lambda _: self._temporal.wake(id))

    async def wait_condition(
        self, condition: Callable[[], bool], timeout: float | None = None
    ) -> None:
        async with asyncio.timeout(timeout):
            await self.process.until(condition)

    async def sleep(self, seconds: float, **_: Any) -> None:
        # A timer may always fire late. Here short ones get later and later, or a run that tries
        # again every quarter of a second for minutes would take thousands of steps.
        self._short_sleeps += seconds < _SHORT_SLEEP_SECONDS
        await asyncio.sleep(
            max(seconds, min(0.01 * 2 ** min(self._short_sleeps, 12), _LATEST_SLEEP_SECONDS))
        )

    def continue_as_new(self, setup: Setup) -> None:
        raise _ContinueAsNew(setup)

    def upsert_search_attributes(self, _: Any) -> None:
        pass

    def info(self) -> Any:
        return SimpleNamespace(
            workflow_id=self._run,
            priority=Priority.default,
            get_current_history_length=lambda: self._history,
            is_continue_as_new_suggested=lambda: False,
        )


class _CurrentWorkflow:
    def __getattr__(self, name: str) -> Any:
        with suppress(LookupError):
            return getattr(_current_workflow.get(), name)
        return getattr(workflow, name)


def standing_in() -> AbstractContextManager[object]:
    """Within the block, a simulated `RunWorkflow` calls this module in place of Temporal's SDK."""
    return patch("latchwork.workflows.run.workflow", _CurrentWorkflow())
