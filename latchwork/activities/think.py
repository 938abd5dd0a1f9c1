"""A turn of the model: build the request, ask once, and record the reply or the failure."""

from functools import partial

from latchwork import feedback
from latchwork.activities import proposals
from latchwork.activities.asking import Question
from latchwork.activities.attempt import Attempt, Stopped, trace_of
from latchwork.activities.epochs import Epoch, choose_epoch
from latchwork.activities.standing import Standing, out_of_budget, read_standing
from latchwork.agents.scripted import Scripted, Transcript
from latchwork.gateway import Model, ModelError, Reply, Request, delay_after, model_for
from latchwork.machine.commands import Decide
from latchwork.machine.events import Decided
from latchwork.machine.run import RunStatus, StopReason
from latchwork.store.ledger import Ledger
from latchwork.text import as_text

_FAILURES = {
    "refusal": (StopReason.REFUSAL, "The model refused to reply."),
    "empty": (StopReason.EMPTY, "The model's reply was empty."),
    "cut_off": (StopReason.CUT_OFF, "The reply was cut off. Raise the model's `max_output`."),
}
_FINAL = {StopReason.INVALID_INPUT, StopReason.MODEL_ERROR, *(r for r, _ in _FAILURES.values())}


async def think(attempt: Attempt, command: Decide) -> Decided:
    return await attempt.supervise(_think(attempt, command), _report_stop)


async def _report_stop(ledger: Ledger, stop: Stopped) -> Decided:
    if stop.reason in _FINAL and not ledger.run.cancel_reason:
        ledger.end(RunStatus.FAILED, stop.reason, stop.detail)
        return Decided(ending=RunStatus.FAILED)
    return Decided(stop=StopReason.CANCELLED if ledger.run.cancel_reason else stop.reason)


async def _think(attempt: Attempt, command: Decide) -> Decided:
    standing = await read_standing(attempt)
    run = standing.run
    if run.status.ended:
        return Decided(ending=run.status)
    if run.turn >= command.turn:
        async with attempt.ledger() as ledger:
            return Decided(calls=proposals.states(standing, await ledger.calls(command.turn)))
    standing.admit()
    standing.context()  # Before a token is spent on an input that the agent cannot take.

    pinned = Model.model_validate(standing.pinned.model)
    model = model_for(pinned, run.model_failures) or pinned
    epoch = await choose_epoch(standing, model)
    messages = await attempt.runtime.transcripts.since(attempt.pool, run, 0)
    specs = [tool.spec for tool in epoch.tools.values()]
    request = Request(
        model, epoch.row.instructions, specs, epoch.as_sent(messages), model.max_output
    )
    extends = run.sent_tokens is not None and not epoch.reason
    question = Question.of(
        standing, request, (run.sent_bytes, run.sent_tokens or 0) if extends else None
    )

    async with attempt.ledger() as ledger:
        question.reserve(ledger)
        if epoch.reason:
            ledger.run.epoch = ledger.add(epoch.row).id
            ledger.run.sent_bytes, ledger.run.sent_tokens = 0, None
            ledger.step(
                "epoch", model.label, f"A new epoch: {epoch.reason}.", request=question.digest
            )
    answer = await question.ask(_send(standing, question))
    if isinstance(answer, ModelError):
        return await question.record(partial(_record_failure, question, pinned, answer))
    decided = await question.record(partial(_record_reply, question, epoch, answer))
    if decided.ending:
        attempt.runtime.transcripts.forget(run.id)
    return decided


async def _send(standing: Standing, question: Question) -> Reply:
    request, run = question.request, standing.run
    policy = standing.served.agent.model
    if request.model.api != "scripted" or not isinstance(policy, Scripted):
        return await standing.attempt.runtime.gateway.send(request, question.body)
    own = request.messages[run.first_message :]
    transcript = Transcript(
        instructions=request.instructions,
        tools=[tool.name for tool in request.tools],
        messages=request.messages,
        goal=as_text(run.input),
        turn=run.turn + 1,
        results=[message for message in own if message.role == "tool"],
    )
    try:
        message = await policy.reply(transcript)
    except Exception as error:
        text = f"The scripted policy failed ({feedback.describe(error)})."
        raise ModelError(text, "permanent", may_have_cost=False) from error
    if message.calls:
        return Reply("calls", message, None, None, "scripted")
    return Reply("answer" if message.text.strip() else "empty", message, None, None, "scripted")


async def _record_failure(
    question: Question, pinned: Model, error: ModelError, ledger: Ledger
) -> Decided:
    run = ledger.run
    trace = trace_of(error.__cause__) if error.__cause__ else None
    label = question.request.model.label
    ledger.step(
        "model",
        label,
        str(error),
        status="error",
        seconds=question.seconds,
        error=error.kind,
        traceback=trace,
        **question.detail(),
    )
    if error.kind == "denied":
        raise Stopped(StopReason.PROVIDER_DENIED, f"{error} Then resume the run.")
    if error.kind != "passing":
        raise Stopped(StopReason.MODEL_ERROR, str(error))
    run.model_failures += 1
    if model_for(pinned, run.model_failures) is None:
        detail = f"{run.model_failures} attempts in a row failed. The last: {error}"
        raise Stopped(StopReason.PROVIDER_UNAVAILABLE, f"{detail} Resume the run to try again.")
    return Decided(retry_in=delay_after(pinned, run.model_failures, error))


async def _record_reply(question: Question, epoch: Epoch, reply: Reply, ledger: Ledger) -> Decided:
    run, message = ledger.run, reply.message
    step = partial(
        ledger.step,
        "model",
        question.request.model.label,
        status=reply.outcome,
        seconds=question.seconds,
        version=reply.version,
        stop_reason=reply.stop_reason,
        epoch=epoch.row.id,
        messages=run.next_message,
        unchanged_prefix=round(min(1, run.sent_bytes / len(question.body)), 3),
        calls=[call.name for call in message.calls[: proposals.MAX_CALLS]] or None,
        **question.detail(),
    )
    run.model_failures, run.sent_bytes = 0, len(question.body)
    run.sent_tokens = None if question.charge.estimated else question.charge.tokens.input
    if reply.outcome == "cut_off" and question.clamped:
        step(text=message.text)
        raise out_of_budget("tokens` or `cost", "had too little budget left for a whole reply")
    run.turn += 1
    if reply.outcome in _FAILURES:
        step(text=message.text)
        raise Stopped(*_FAILURES[reply.outcome])
    if len(message.calls) > proposals.MAX_CALLS:
        step(text=message.text)
        ledger.nudge(
            "too_many_calls", feedback.too_many_calls(len(message.calls), proposals.MAX_CALLS)
        )
        return Decided(calls=())
    step(message=ledger.append(message))
    if reply.outcome == "answer":
        run.output = message.text
        ledger.end(RunStatus.SUCCEEDED)
        return Decided(ending=RunStatus.SUCCEEDED)
    calls = await proposals.record(ledger, question.standing, epoch.tools, message.calls)
    return Decided(calls=proposals.states(question.standing, calls))
