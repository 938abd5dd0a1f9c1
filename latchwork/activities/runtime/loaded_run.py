"""A run as an activity has loaded it, together with the code that this worker has for it."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from latchwork import feedback, telemetry
from latchwork.activities.runtime.attempt import (
    Attempt,
    Stopped,
    Superseded,
    WrongWorker,
    format_traceback,
)
from latchwork.activities.runtime.worker_state import ServedAgent
from latchwork.agents.agent import Agent
from latchwork.agents.call import Call
from latchwork.agents.definition import Definition, Stage
from latchwork.agents.errors import Refused
from latchwork.agents.hooks import recorder
from latchwork.agents.tools.tool import AnyTool
from latchwork.agents.values.parameters import InvalidValue
from latchwork.gateway import ConfigError, Model, Tokens, cost_of
from latchwork.machine.call import Effect
from latchwork.machine.stops import StopReason
from latchwork.store import definitions
from latchwork.store.auth.principals import Principal
from latchwork.store.rows import CallRow, RunRow
from latchwork.store.runs.snapshots import read_snapshot
from latchwork.store.workers import deploys

HOOK_SECONDS = 30


@dataclass(frozen=True)
class Grant:
    """The permissions that a run has at this moment.

    Attributes:
        principal: The principal that started the run, with its current permissions.
        narrowed: What the agent's `permissions` hook allows, or None if it has no such hook.
    """

    principal: Principal
    narrowed: frozenset[str] | None

    def allows(self, tool: AnyTool) -> bool:
        """Return whether the principal and the hook both give the permission that a tool requires.

        The answer is recorded, so that a replay gets the same one.

        Args:
            tool: The tool.
        """
        if tool.requires is None:
            return True
        within = self.narrowed is None or tool.requires in self.narrowed
        allowed = within and self.principal.can(tool.requires)
        recorder.note("permission", tool.requires, allowed)
        return allowed


@dataclass(frozen=True)
class LoadedRun:
    """A run as an attempt has read it.

    It was read without the run's lock, so it may be out of date. Code that changes the run must
    check again inside a transaction, on `tx.run`.

    Attributes:
        run: The run's row.
        principal: The principal that started the run, or None if it can no longer be found.
        now: The database's time when the run was read.
        pinned: The agent's definition as it was when the run began.
        attempt: The attempt that read the run.
        call: The call that was read with the run, if one was asked for.
        is_suspended: Whether the run's tenant is suspended.
        loaded_at: This process's monotonic time when the run was read.
    """

    run: RunRow
    principal: Principal | None
    now: datetime
    pinned: Definition
    attempt: Attempt
    call: CallRow | None = None
    is_suspended: bool = False
    loaded_at: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float | None:
        """How much of its budget's `seconds` the run has left now, or None if it has no limit."""
        if (allowed := self.run.ceilings.seconds) is None:
            return None
        since_loaded = time.monotonic() - self.loaded_at - self.attempt.waited_since_load
        return allowed - self.run.seconds_at(self.now) - since_loaded

    @property
    def served(self) -> ServedAgent:
        """The run's agent as this worker has it. This raises `WrongWorker` if it lacks it."""
        if served := self.attempt.runtime.served.get(self.run.agent):
            return served
        raise WrongWorker(self.run)

    @property
    def agent(self) -> Agent:
        """The `Agent` in `served`, whose tools and hooks are the deployed code's."""
        return self.served.agent

    def model(self, stage: Stage) -> Model:
        """Return a stage's pinned model or its replacement, able to reach only the run's region.

        Args:
            stage: What the model is for.

        Raises:
            Stopped: The pinned model is not available in the run's region.
        """
        if replacements := self.run.replacements.get(stage):
            return Model.model_validate(replacements[-1]).in_region(self.run.region)
        known, key = self.attempt.runtime.models, (self.pinned.digest, stage)
        if key not in known:
            declared = self.pinned.models.get(stage) or self.pinned.models["reasoning"]
            known[key] = Model.model_validate(declared)
        try:
            return known[key].in_region(self.run.region)
        except ConfigError as error:
            raise Stopped(StopReason.MODEL_ERROR, str(error)) from None

    def replacement_for(self, stage: Stage) -> dict[str, Any] | None:
        """Return the deployed agent's model for a stage, if it is new and the run may use it.

        It must serve the run's region, and have a price if the run has a cost ceiling.

        Args:
            stage: What the model is for.
        """
        if recorded := self.attempt.runtime.recorded_replacement:
            return recorded(self.run, stage)
        models = self.served.definition.models
        deployed = models.get(stage) or models["reasoning"]
        try:
            model = Model.model_validate(deployed).in_region(self.run.region)
        except ConfigError:
            return None
        unpriced = any(cost_of(each, Tokens(1, 1)) is None for each in (model, *model.fallbacks))
        if model == self.model(stage) or (unpriced and self.run.ceilings.cost is not None):
            return None
        return deployed

    def context(self) -> Call:
        """Return the `Call` object that the application's hooks and tools get, with an empty key.

        Raises:
            Stopped: The run's input does not fit the agent's input type.
        """
        run = self.run
        try:
            parsed = self.agent.input.parse(run.input)
        except InvalidValue as fault:
            if run.turn or run.undoes:  # Some code has already accepted this input.
                raise code_changed(f"Its input is no longer valid: {fault}.") from None
            raise Stopped(StopReason.INVALID_INPUT, f"The input is invalid: {fault}") from None
        classifier = partial(self._classify, asyncio.get_running_loop())
        return Call(
            run=run.id,
            tenant=run.tenant,
            user=run.end_user,
            principal=run.principal,
            input=parsed,
            metadata=run.metadata,
            deps=self.served.deps,
            classifier=classifier,
        )

    async def _classify(self, loop: asyncio.AbstractEventLoop, *arguments: Any) -> str:
        """Carry out `call.classify` on the worker's event loop, for a caller on the users' loop."""
        classify = self.attempt.runtime.classify
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(classify(self, *arguments), loop)
        )

    async def hook(self, name: str, /, **extras: object) -> Any:
        """Run one of the agent's hooks and return its answer, or None if it has no such hook.

        Args:
            name: The hook's name.
            **extras: Values that the hook may take as parameters, besides `call` and its fields.

        Raises:
            HookFailed: The hook raised or timed out.
            Stopped: The run was cancelled meanwhile.
        """
        if (hook := self.agent.hooks.get(name)) is None:
            return None
        context = self.context()
        values = {"call": context, **vars(context), **extras}
        try:
            return await self.attempt.unless_cancelled(asyncio.wait_for(hook(values), HOOK_SECONDS))
        except Stopped:
            raise
        except Exception as error:
            raise HookFailed(name, error) from None

    async def narrowed_permissions(self) -> frozenset[str] | None:
        """Return what the `permissions` hooks allow, or None if there are no such hooks.

        A child may do at most what its parent may do now, so the hooks of its ancestors are asked
        too.

        Raises:
            Stopped: One of the hooks failed or refused.
        """
        own = await self._own_permissions()
        if self.run.parent is None:
            return own
        parent = (await read_snapshot(self.attempt.pool, self.run.parent)).run
        pinned = await definitions.get(self.attempt.pool, parent.definition)
        inherited = await replace(self, run=parent, pinned=pinned).narrowed_permissions()
        return own if inherited is None else inherited if own is None else own & inherited

    async def _own_permissions(self) -> frozenset[str] | None:
        if "permissions" not in self.agent.hooks:
            return None
        try:
            granted = await self.hook("permissions") or ()
        except HookFailed as failure:
            detail = str(failure.error) if isinstance(failure.error, Refused) else failure.detail
            raise Stopped(StopReason.UNAUTHORIZED, detail, **failure.evidence) from None
        return frozenset([granted] if isinstance(granted, str) else granted)


class HookFailed(Stopped):
    """Halts a run because one of its agent's hooks raised, and the run needs that hook's answer.

    Args:
        name: The hook's name.
        error: What it raised.
    """

    __stored_as__ = "HookFailed"

    def __init__(self, name: str, error: Exception) -> None:
        detail = f"The agent's {name} hook failed ({feedback.describe(error)}). Mend it and resume."
        super().__init__(StopReason.FAULT, detail, traceback=format_traceback(error))
        self.error = error


async def load_run(attempt: Attempt, call: tuple[int, int] | None = None) -> LoadedRun:
    """Load an attempt's run without taking its lock, and attribute later logs and spans to it.

    Args:
        attempt: The attempt.
        call: The turn and position of a call to load with the run.
    """
    async with attempt.in_turn():
        snapshot = await read_snapshot(attempt.pool, attempt.run_id, call)
    attempt.leave_queue(snapshot.run, snapshot.now)
    attempt.waited_since_load = 0
    attempt.ticket.is_control |= snapshot.run.cancel_reason is not None
    telemetry.enter(snapshot.run)
    pinned = await definitions.get(attempt.pool, snapshot.run.definition)
    return LoadedRun(pinned=pinned, attempt=attempt, **vars(snapshot))


def require_alive(run: RunRow) -> None:
    """Check that a workflow may still start new work for a run.

    Args:
        run: The run's row.

    Raises:
        Superseded: The run is detached, so its workflow may no longer act for it.
        Stopped: The run has been asked to stop.
    """
    if run.detached:
        raise Superseded
    if run.cancel_reason:
        raise Stopped(StopReason.CANCELLED)


def code_changed(what: str) -> Stopped:
    """Return the halt of a run that the deployed code does not fit.

    Args:
        what: One or more sentences that say what does not fit.
    """
    return Stopped(
        StopReason.CODE_CHANGED,
        f"The code has changed since this run began. {what.rstrip('.')}. Roll back or mend the "
        "deploy, and the run goes on by itself. Or cancel it.",
    )


def out_of_budget(ceiling: str, state: str) -> Stopped:
    """Return the halt of a run that has reached a ceiling of its budget.

    Args:
        ceiling: The field of the budget that must be raised.
        state: What has been used, in words that follow "The run", such as "has used all its steps
            (5)".
    """
    detail = f"The run {state}. To go on, resume it with a higher `{ceiling}`."
    return Stopped(StopReason.BUDGET, detail, ceiling=ceiling)


async def require_suitable_worker(loaded_run: LoadedRun, call: CallRow | None = None) -> None:
    """Raise `WrongWorker` unless this worker's code may decide what happens next.

    Normally that takes the current version, which costs a query to check. A turn or a plain read
    skips the query if the run has pinned exactly the definition that this worker has.

    Args:
        loaded_run: The run.
        call: The call that is about to be checked, started or recovered. None stands for a turn.
    """
    only_reads = call is None or (call.effect is Effect.READ and not call.child)
    if not (
        only_reads and loaded_run.served.definition.digest == loaded_run.pinned.declared_digest
    ):
        await require_current(loaded_run)


async def require_current(loaded_run: LoadedRun) -> None:
    """Raise `WrongWorker` unless this worker has the current version.

    Args:
        loaded_run: The run, whose task queue is the one in question.
    """
    attempt, run = loaded_run.attempt, loaded_run.run
    own = attempt.runtime.version
    if own and own != await deploys.current(attempt.pool, run.task_queue):
        raise WrongWorker(run)
