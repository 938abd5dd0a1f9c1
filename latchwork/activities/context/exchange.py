"""Makes a model call on which the run's next move depends, and applies its reply at most once.

Such an *exchange* has three parts, and no lock is held while the model replies:

1. `begin` claims the turn for this attempt, and reserves the call's cost in the budget.
2. `ModelCall.ask` sends the request.
3. `conclude` stores the reply, if the turn still belongs to this attempt.

A failed request is never sent again from here. `conclude` stores the failure and tells the workflow
when to ask for the turn again, so a wait between retries holds no worker slot.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from latchwork import gateway
from latchwork.activities.context import withholding
from latchwork.activities.context.epochs import Epoch, stored_epoch
from latchwork.activities.model.model_call import ModelAnswer, ModelCall, replace_retired_model
from latchwork.activities.runtime.attempt import Stopped, Superseded
from latchwork.activities.runtime.loaded_run import LoadedRun, require_alive
from latchwork.agents.definition import Stage
from latchwork.agents.scripted import Purpose, Transcript
from latchwork.agents.values.parameters import InvalidValue
from latchwork.agents.values.shapes import JsonShape
from latchwork.gateway import Model, ModelError, RejectedContent, Reply, Request
from latchwork.machine.events import Decided
from latchwork.machine.stops import StopReason
from latchwork.store.rows import RunRow
from latchwork.store.transaction import RunTransaction
from latchwork.text import as_text
from latchwork.transcript import Message, as_data

DECIDE_AGAIN = Decided()
"""Says that the turn is not decided yet, so that the workflow asks for it again at once."""


def next_model(loaded_run: LoadedRun, stage: Stage) -> Model:
    """Return the model to ask next: the run's own, or one of its fallbacks after failures.

    Args:
        loaded_run: The run.
        stage: What the model is for.
    """
    pinned = loaded_run.model(stage)
    return gateway.model_for(pinned, loaded_run.run.model_failures) or pinned


@asynccontextmanager
async def claim_turn(loaded_run: LoadedRun) -> AsyncIterator[RunTransaction]:
    """Open a transaction in which this attempt becomes the only one that may decide the turn.

    Args:
        loaded_run: The run, as this attempt read it without its lock.

    Raises:
        Superseded: A later attempt has claimed the turn, or an earlier one has changed the run
            since it was read. Temporal then retries the activity, which reads the run afresh.
        Stopped: The run has been cancelled.
    """
    async with loaded_run.attempt.transaction() as tx:
        require_alive(tx.run)
        if _position(tx.run) != _position(loaded_run.run):
            raise Superseded
        loaded_run.attempt.claim(tx.run)
        yield tx


async def begin(model_call: ModelCall, epoch: Epoch | None = None) -> None:
    """Claim the turn and reserve a model call's cost, before its request is sent.

    Args:
        model_call: The model call.
        epoch: The request's epoch, if the request is part of the conversation.

    Raises:
        Stopped: The budget has no room for the call.
        Deferred: The call must wait, for instance for room in a rate limit.
    """
    await model_call.find_payer()
    async with claim_turn(model_call.loaded_run) as tx:
        await model_call.reserve(tx)
        if epoch:
            epoch.begin(tx, request=model_call.digest)


async def conclude(
    model_call: ModelCall,
    answer: ModelAnswer,
    write: Callable[[RunTransaction, Reply], Awaitable[Decided]],
) -> Decided:
    """Store the answer to a model call, and return what the workflow must do next.

    Args:
        model_call: The model call, which `begin` was given.
        answer: The reply, or the provider's error.
        write: Applies the reply to the run, and must call `model_call.account`. It is called again
            if the commit fails, so it must change nothing outside the transaction. It is not called
            for an error, or if the turn no longer belongs to this attempt.

    Raises:
        Stopped: The run was cancelled, or the answer halts or ends it.
        Superseded: Another attempt has claimed the turn.
    """
    attempt = model_call.loaded_run.attempt

    async def store(tx: RunTransaction) -> Decided | Exception:
        run = tx.run
        if run.fence != attempt.fence or run.cancel_reason:
            # Our own commit may have raised an error and yet gone through. Its reservation must not
            # be given back twice.
            if not await model_call.is_accounted(tx):
                model_call.account(tx, answer, status="unused")
            return Stopped(StopReason.CANCELLED) if run.cancel_reason else Superseded()
        run.fence = None
        try:
            if isinstance(answer, ModelError):
                return await _record_failure(tx, model_call, answer)
            _check_version(tx, model_call, answer)
            if run.trials:
                await _keep_trial(tx, model_call)
            run.model_failures = 0
            return await write(tx, answer)
        except Stopped as stop:
            return stop

    # An exception is raised only after the commit, so that what the call cost is not rolled back.
    if isinstance(outcome := await attempt.write_until_stored(store), Exception):
        raise outcome
    return outcome


def standalone_call(
    loaded_run: LoadedRun,
    model: Model,
    instructions: str,
    text: str,
    max_output: int,
    schema: dict[str, Any] | None = None,
    stage: Stage = "summarising",
    purpose: Purpose = "summary",
) -> ModelCall:
    """Return a model call that is not part of the conversation: it has one message and no tools.

    Args:
        loaded_run: The run that pays for it.
        model: The model to ask.
        instructions: What the model must do with the text.
        text: The one message, which is marked as data.
        max_output: The most tokens that the reply may have.
        schema: The JSON schema that the reply must fit, if any.
        stage: Which of the agent's models this is.
        purpose: What a scripted model is told that the call is for.
    """
    run, messages = loaded_run.run, [Message("user", as_data(text))]
    request = Request(model, instructions, (), messages, max_output, output_schema=schema)
    transcript = Transcript(
        instructions, (), messages, as_text(run.input), run.turn + 1, (), purpose
    )
    return ModelCall(loaded_run, stage, request, transcript)


def read_json_reply(reply: Reply, shape: JsonShape) -> Any:
    """Return the value in a reply that was asked to be JSON.

    Args:
        reply: The reply.
        shape: The type that the value must have.

    Raises:
        InvalidValue: The reply is not a complete answer, or does not fit the type.
    """
    if reply.outcome != "answer":
        raise InvalidValue([((), f"the reply's outcome was {reply.outcome}")])
    return shape.read(reply.message.text)


def _position(run: RunRow) -> tuple[object, ...]:
    """Return the columns on which the deciding of a turn is based."""
    return run.turn, run.next_message, run.epoch, run.memo, run.trials


async def _record_failure(tx: RunTransaction, model_call: ModelCall, error: ModelError) -> Decided:
    """Record a provider's error, and either arrange another request or raise `Stopped`."""
    run, pinned = tx.run, model_call.loaded_run.model(model_call.stage)
    model_call.account(tx, error)
    match error.kind:
        case "interrupted":  # The provider is not at fault, and the guard on `seconds` now halts.
            return DECIDE_AGAIN
        case "denied":
            raise Stopped(StopReason.PROVIDER_DENIED, f"{error} Then resume the run.")
        case "bad_file" | "flagged" | "bad_thinking" | "permanent":
            # A pipeline's requests are made from its state, so withholding would not change them.
            can_withhold = not model_call.loaded_run.pinned.graph
            if error.kind != "permanent" and can_withhold and await _next_trial(tx, error.kind):
                return DECIDE_AGAIN
            run.trials = []
            raise Stopped(StopReason.MODEL_ERROR, str(error))
        case "too_long" if (
            model_call.live
        ):  # Only an ordinary turn has `live`, and can be compacted.
            run.overflowed = True
            return DECIDE_AGAIN
        case "too_long":
            remedy = "Correct its `context_window` or shorten its input."
            raise Stopped(StopReason.CONTEXT, f"{error} {remedy}")
    run.model_failures = gateway.failures_after(pinned, run.model_failures, error)
    following = gateway.model_for(pinned, run.model_failures)
    if following is None and error.kind == "unknown_model":
        if await replace_retired_model(tx, model_call.loaded_run, model_call.stage):
            run.model_failures = 0
            return DECIDE_AGAIN
        remedy = (
            "Deploy the agent with another model, then resume the run to go on with that one. It "
            "must serve the run's region, and have a price if the run has a cost ceiling."
        )
        raise Stopped(StopReason.PROVIDER_UNAVAILABLE, f"{error} {remedy}")
    # A trial may still hold the content that was rejected, so it is never sent to a fallback.
    if following is None or (run.trials and following != model_call.request.model):
        detail = f"{run.model_failures} attempts in a row failed. The last: {error}"
        raise Stopped(StopReason.PROVIDER_UNAVAILABLE, f"{detail} Resume the run to try again.")
    return Decided(retry_in=gateway.delay_after(pinned, run.model_failures, error))


async def _next_trial(tx: RunTransaction, rejection: RejectedContent) -> bool:
    """Choose what the next request leaves out, or return False if everything has been tried."""
    run, epoch = tx.run, await stored_epoch(tx)
    for places in withholding.trials(rejection, epoch.visible, epoch.row.withheld, run.goal):
        if places not in run.trials:
            # The next request does not extend the last one, so that one's token count is no guide.
            run.trials, run.sent_tokens = [*run.trials, places], None
            return True
    return False


async def _keep_trial(tx: RunTransaction, model_call: ModelCall) -> None:
    """Start an epoch that withholds for good what a trial left out, now that it was answered."""
    places, epoch = tx.run.trials[-1], await stored_epoch(tx)
    what = withholding.describe(places, epoch.visible)
    text = f"Withheld from the model, as its provider rejected the request: {what}."
    tx.step("guard", "withheld", text)
    tx.run.trials, withheld = [], [*epoch.row.withheld, *places]
    epoch = epoch.followed_by(model_call.loaded_run, "content was withheld", withheld=withheld)
    epoch.begin(tx, request=model_call.digest)


def _check_version(tx: RunTransaction, model_call: ModelCall, reply: Reply) -> None:
    """Note it if another version of the model now answers. For a `strict` model, halt the run."""
    run, model = tx.run, model_call.request.model
    before = run.model_versions.get(model.label, reply.version)
    if before != reply.version:
        change = f"{model.label} was {before} earlier in this run, and is now {reply.version}."
        if model.strict:
            model_call.account(tx, reply, status="unused")
            raise Stopped(StopReason.MODEL_CHANGED, f"{change} Resume the run to accept that.")
        tx.step("guard", StopReason.MODEL_CHANGED, change)
    run.model_versions = run.model_versions | {model.label: reply.version}
