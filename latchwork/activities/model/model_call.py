"""One attempt at a model call, whatever its purpose.

A caller takes three steps, so that the run's lock is not held while the model replies:

1. `reserve`, in a transaction, charges the run the most that the call can cost.
2. `ask` sends the request, with no transaction open.
3. `account`, in a second transaction, corrects the charge and records the step. The caller stores
   what it makes of the reply in the same transaction.

Retries and fallbacks are left to the caller, which creates a new `ModelCall` for each.
"""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter

from latchwork import feedback, telemetry
from latchwork.activities.model import metering, outgoing
from latchwork.activities.model.metering import NO_CHARGE, Charge, Reservation
from latchwork.activities.model.streaming import LiveText
from latchwork.activities.runtime.attempt import Stopped, format_traceback
from latchwork.activities.runtime.loaded_run import LoadedRun, require_alive
from latchwork.agents.definition import Stage
from latchwork.agents.errors import WrongAnswer
from latchwork.agents.hooks import recorder
from latchwork.agents.scripted import Scripted, Transcript
from latchwork.gateway import Account, Model, ModelError, Reply, Request, Tokens, render
from latchwork.machine.stops import StopReason
from latchwork.redaction import Redactor
from latchwork.store.db.unit import select
from latchwork.store.guards import reuse
from latchwork.store.rows import ChargeRow, ResponseRow, RunRow, StepRow, new_id
from latchwork.store.transaction import RunTransaction
from latchwork.text import digest

_REPLY = TypeAdapter(Reply)


ModelAnswer = Reply | ModelError


@dataclass
class ModelCall:
    """One request to a model, from its reservation to its step.

    Attributes:
        loaded_run: The run that pays for it.
        stage: What the model is used for.
        request: The request, before redaction.
        transcript: The same conversation, in the form that a scripted model takes.
        earlier: The size and the token count of a request that this one extends, which make the
            estimate of its tokens closer.
        origin: Where most of the request is stored already. Without it, all of it is stored.
        live: Where the reply's text goes as it is generated. Only a turn has one.
        pages: The number of pages of each PDF in the request, by `sha256`.
        digest: The SHA-256 of the body that is sent.
        size: The body's size in bytes, with attachments counted by what they cost.
    """

    loaded_run: LoadedRun
    stage: Stage
    request: Request
    transcript: Transcript
    earlier: tuple[int, int] | None = None
    origin: outgoing.Origin | None = None
    live: LiveText | None = None
    pages: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._redactor = Redactor(self.loaded_run.pinned.redact, self.loaded_run.run.salt)
        self._wanted_output = self.request.max_output
        self._payer: Account | None = None
        self._reservation: Reservation | None = None
        self._cached: Reply | None = None
        self._fresh: Reply | None = None
        self._seconds: float | None = None
        self._render()
        caches = self.loaded_run.agent.cache and self.stage != "summarising"
        self._key = caches and cache_key(self.loaded_run.run, self.request.model, self.digest)

    @property
    def shortfall(self) -> Stopped | None:
        """The halt for the ceiling that shortened the reply's limit, if a ceiling did."""
        return self._reservation.shortfall if self._reservation else None

    async def find_payer(self) -> Account:
        """Return the account that the call goes through. Call this before `reserve`, with no lock.

        It may run the application's hook, and decides whose rate limits the call counts against.
        """
        run, gateway = self.loaded_run.run, self.loaded_run.attempt.runtime.gateway
        self._payer = self._payer or await gateway.account(
            self.request.model, run.tenant, run.region
        )
        return self._payer

    async def reserve(self, tx: RunTransaction) -> None:
        """Charge the run the most that the call can cost, or nothing if its reply is cached.

        This lowers the request's `max_output` if the run cannot afford all of it.

        Args:
            tx: The run's transaction.

        Raises:
            Stopped: The run has been cancelled, or cannot afford the call.
            Deferred: The call must wait for room in a rate limit or a cap.
            Superseded: The run is detached from its workflow.
        """
        require_alive(tx.run)
        model, wanted = self.request.model, self._wanted_output
        found = self._key and await reuse.cached_response(tx.connection, self._key, tx.run.id)
        self._cached = _REPLY.validate_python(found) if found else None
        if self._cached:
            self._reservation = metering.book(tx, self.stage, model, NO_CHARGE)
            return
        most = metering.most_input_tokens(model, self.size, self.earlier)
        self._reservation = await metering.reserve(
            tx, self.loaded_run, self.stage, self._payer or Account(model), most, wanted
        )
        if (output := self._reservation.charge.tokens.output) != self.request.max_output:
            self.request = replace(self.request, max_output=output)
            self._render()

    async def ask(self, *, within_seconds: bool = True) -> ModelAnswer:
        """Get the reply, with the real values put back for any placeholders in it.

        A failure, or a cancel of the run, is returned as a `ModelError` and not raised, since it
        must be accounted for too.

        Args:
            within_seconds: Whether to interrupt the call when the run has used up its `seconds`.
        """
        started = time.monotonic()
        attempt, left = self.loaded_run.attempt, self.loaded_run.seconds_left
        deadline = asyncio.timeout(left if within_seconds else None)
        try:
            if not (reply := self._cached):
                async with deadline:
                    reply = self._fresh = await attempt.unless_cancelled(self._send())
            return replace(reply, message=self._redactor.restore(reply.message))
        except ModelError as error:
            return error
        except TimeoutError:
            if not deadline.expired():
                raise
            return ModelError("The run used up its `seconds` during the reply.", "interrupted")
        except Stopped:
            return ModelError("The run was cancelled while the model was replying.")
        finally:
            self._seconds = time.monotonic() - started

    async def is_accounted(self, tx: RunTransaction) -> bool:
        """Return whether `account` has been committed, for a caller that never heard if it was.

        Args:
            tx: The run's transaction.
        """
        assert self._reservation, "Nothing is asked before it is reserved."
        where = "id = $1 and reported"
        return bool(await select(tx.connection, ChargeRow, where, self._reservation.row.id))

    def account(self, tx: RunTransaction, answer: ModelAnswer, **step: Any) -> None:
        """Replace the reservation with what was used, and record the attempt as a step.

        Args:
            tx: The run's transaction.
            answer: What `ask` returned.
            **step: More fields for the step. `message` is the reply's number in the transcript, if
                the caller has put it there. Otherwise the step holds the reply's text.
        """
        assert self._reservation, "Nothing is asked before it is reserved."
        charge = self._charge(answer, self._reservation.charge)
        self._reservation.correct(tx, charge)
        details: dict[str, Any] = {"stage": self.stage, "request": self.digest} | charge.detail()
        details["stop_reason"] = answer.stop_reason
        if isinstance(answer, ModelError):
            trace = format_traceback(answer.__cause__) if answer.__cause__ else None
            details.update(text=str(answer), status="error", error=answer.kind, traceback=trace)
        else:
            details.update(text=None, status=answer.outcome, version=answer.version)
            if "message" not in step:
                # The transcript lacks this reply, so the step keeps its text, and the recording
                # keeps the rest for a replay.
                details["text"] = answer.message.text
                rest = replace(answer.message, text="")
                recorder.note("reply", str(tx.run.last_step + 1), [answer.outcome, rest])
        if not self._cached and self._payer and self.request.model.has_provider:
            details["server"] = telemetry.server_of(self._payer)
            details["stream"] = self.request.model.stream
            details["response_id"] = self._fresh and self._fresh.id
        if self._key and self._fresh and (lifetime := self.loaded_run.agent.cache):
            cache_reply(tx, self._key, self._fresh, lifetime)
        pinned = self.loaded_run.model(self.stage)
        details |= outgoing.store_request(tx, self.request, pinned, self.origin)
        if self.origin and (trials := self.loaded_run.run.trials):
            details["trial"] = trials[-1]  # This was left out, to find what the provider rejects.
        details["replacement"] = len(self.loaded_run.run.replacements.get(self.stage, ())) or None
        details["attempt"] = self.live and self.live.attempt
        tx.step("model", self.request.model.label, seconds=self._seconds, **(details | step))

    def _render(self) -> None:
        self._redacted = outgoing.redacted(self.request, self._redactor)
        self._body = render(self._redacted)
        self.digest = hashlib.sha256(self._body).hexdigest()
        self.size = outgoing.billable_size(self._redacted, self._body, self.pages)

    async def _send(self) -> Reply:
        """Send the request to the provider, or have the agent's scripted model answer it."""
        if self.request.model.api != "scripted":
            gateway, payer = self.loaded_run.attempt.runtime.gateway, await self.find_payer()
            async with self.live.saving() if self.live else nullcontext() as on_text:
                return await gateway.send(
                    self._redacted, self._body, self._redactor.streaming(on_text), payer
                )
        agent = self.loaded_run.agent
        try:
            policy = agent.models.get(self.stage, agent.model)
            if not isinstance(policy, Scripted):
                raise WrongAnswer("the agent no longer has one")
            message = await policy.reply(self._seen_by_policy())
        except Exception as error:
            if isinstance(error, ModelError) and error.kind == "interrupted":
                raise  # A replay repeats the interruption like this.
            text = f"The scripted policy failed ({feedback.describe(error)}). Its step has more."
            raise ModelError(text, "permanent", may_have_cost=False) from error
        if message.calls:
            return Reply("calls", message, None, None, "scripted")
        return Reply("answer" if message.text.strip() else "empty", message, None, None, "scripted")

    def _seen_by_policy(self) -> Transcript:
        """Return the transcript redacted, so that a scripted model sees what a provider would."""
        whole, hide = self.transcript, self._redactor
        return replace(
            whole,
            instructions=hide.text(whole.instructions),
            goal=hide.text(whole.goal),
            messages=list(map(hide.message, whole.messages)),
            results=list(map(hide.message, whole.results)),
        )

    def _charge(self, answer: ModelAnswer, reserved: Charge) -> Charge:
        model = self.request.model
        if isinstance(answer, ModelError):
            if answer.stop_reason and answer.tokens and answer.tokens.total:
                return metering.charge_for(model, answer.tokens)
            # The whole reservation stands, even if a broken stream reported some tokens. Those
            # counts leave out whatever was generated after them.
            return reserved if answer.may_have_cost else NO_CHARGE
        if self._cached:
            return replace(NO_CHARGE, cache_hit=True)
        if answer.tokens and answer.tokens.total:
            return metering.charge_for(model, answer.tokens)
        # The provider reported no usage, so assume four characters for each token.
        written = len(answer.message.text) + sum(len(c.arguments) for c in answer.message.calls)
        guess = Tokens(self.size // 4, min(written // 4 + 1, self.request.max_output))
        return metering.charge_for(model, guess, estimated=True)


async def ask_if_affordable(model_call: ModelCall) -> ModelAnswer | None:
    """Reserve and ask, for a call that the run can do without. The caller must account for it.

    Args:
        model_call: The call.

    Returns:
        The answer, or None if the run is stopping or has no room for the call just now.
    """
    await model_call.find_payer()
    try:
        async with model_call.loaded_run.attempt.transaction() as tx:
            await model_call.reserve(tx)
    except (Stopped, metering.Deferred):
        return None
    return await model_call.ask()


async def replace_retired_model(
    tx: RunTransaction, loaded_run: LoadedRun, stage: Stage, purpose: str | None = None
) -> bool:
    """Move a stage to the deployed agent's model, because the provider has retired the pinned one.

    A run never changes its model unasked. So this happens only if the run has been resumed since a
    provider first said that it did not know the model.

    Args:
        tx: The run's transaction.
        loaded_run: The run as the attempt found it.
        stage: The stage that has no model or fallback left.
        purpose: What the model was asked for, to be noted on the step.

    Returns:
        Whether the model was replaced.
    """
    run = tx.run
    resumed_since = """run = $1 and kind = 'run' and name = 'resume' and number > (
        select min(number) from steps where run = $1 and detail ->> 'error' = 'unknown_model')"""
    if not await select(tx.connection, StepRow, resumed_since, run.id):
        return False
    if (replacement := loaded_run.replacement_for(stage)) is None:
        return False
    change = f"{loaded_run.model(stage).label} is replaced by {Model(**replacement).label}."
    tx.step("guard", StopReason.MODEL_CHANGED, change, purpose=purpose)
    run.replacements = run.replacements | {stage: [*run.replacements.get(stage, ()), replacement]}
    return True


def cache_key(run: RunRow, model: Model, request_digest: str) -> str:
    """Return a request's key in the cache of responses. Principals and users share no entries.

    Args:
        run: The run that sends the request.
        model: The model that it is sent to.
        request_digest: The digest of the request's body.
    """
    owner = [run.principal, run.end_user, run.region]
    # Some APIs name the model in the path, so the body does not tell two models apart.
    served = [model.label, model.wire_name, model.endpoint, model.location]
    return digest([*owner, *served, request_digest])


def cache_reply(tx: RunTransaction, key: str, reply: Reply, seconds: float) -> None:
    """Put a reply in the cache of responses, if it is a complete answer or has calls.

    Args:
        tx: The run's transaction.
        key: The request's key.
        reply: The reply as the provider gave it, with any placeholders still in it.
        seconds: How long it may be reused.
    """
    if reply.outcome in ("answer", "calls"):
        stored = _REPLY.dump_python(reply, mode="json")
        until = tx.now + timedelta(seconds=seconds)
        tx.add(
            ResponseRow(id=new_id("reply"), run=tx.run.id, key=key, reply=stored, expires_at=until)
        )
