"""One metered attempt at a model call, for whatever purpose: reserve, ask, account."""

import hashlib
import time
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from latchwork import feedback
from latchwork.activities import metering
from latchwork.activities.attempt import Stopped, trace_of
from latchwork.activities.metering import NO_CHARGE, Charge
from latchwork.activities.standing import Standing, require_alive
from latchwork.activities.streaming import LiveText
from latchwork.agents.definition import Stage
from latchwork.agents.scripted import Scripted, Transcript
from latchwork.gateway import ModelError, Reply, Request, Tokens, render
from latchwork.store.ledger import Ledger

Answer = Reply | ModelError


@dataclass
class Question:
    standing: Standing
    stage: Stage
    request: Request
    transcript: Transcript
    """The same, for a scripted policy."""
    earlier: tuple[int, int] | None = None
    """The bytes and tokens of a request that this one extends."""
    body: bytes = field(init=False)
    clamped: bool = False
    reserved: Charge = NO_CHARGE
    seconds: float | None = None
    live: LiveText | None = None
    """Where the reply's text goes as it is generated. Only a turn has one."""

    def __post_init__(self) -> None:
        self.body = render(self.request)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body).hexdigest()

    async def reserve(self, ledger: Ledger) -> None:
        """An attempt that never reports keeps what it reserved."""
        require_alive(ledger.run)
        model, wanted = self.request.model, self.request.max_output
        most = metering.most_input_tokens(model, len(self.body), self.earlier)
        self.reserved = await metering.reserve(ledger, model, most, wanted)
        if self.reserved.tokens.output < wanted:
            self.request = replace(self.request, max_output=self.reserved.tokens.output)
            self.body, self.clamped = render(self.request), True

    async def ask(self) -> Answer:
        started = time.monotonic()
        try:
            return await self.standing.attempt.unless_cancelled(self._send())
        except ModelError as error:
            return error
        except Stopped:
            return ModelError("The run was cancelled while the model was replying.")
        finally:
            self.seconds = time.monotonic() - started

    def account(self, ledger: Ledger, answer: Answer, **step: Any) -> None:
        """Replace the reservation with what was used, and record the attempt as a step."""
        charge = self._charge(answer)
        metering.spend(ledger.run, charge, instead_of=self.reserved)
        if isinstance(answer, ModelError):
            trace = trace_of(answer.__cause__) if answer.__cause__ else None
            said = {
                "text": str(answer),
                "status": "error",
                "error": answer.kind,
                "traceback": trace,
            }
        else:
            text = None if "message" in step else answer.message.text
            said = {"text": text, "status": answer.outcome}
            said |= {"version": answer.version, "stop_reason": answer.stop_reason}
        asked = {"stage": self.stage, "request": self.digest, "max_output": self.request.max_output}
        said["attempt"] = self.live and self.live.attempt
        details: dict[str, Any] = said | asked | charge.detail() | step
        ledger.step("model", self.request.model.label, seconds=self.seconds, **details)

    async def _send(self) -> Reply:
        if self.request.model.api != "scripted":
            gateway = self.standing.attempt.runtime.gateway
            async with self.live.saving() if self.live else nullcontext() as on_text:
                return await gateway.send(self.request, self.body, on_text)
        agent = self.standing.agent
        try:
            policy = agent.models.get(self.stage, agent.model)
            if not isinstance(policy, Scripted):
                raise LookupError("the agent no longer has one")
            message = await policy.reply(self.transcript)
        except Exception as error:
            text = f"The scripted policy failed ({feedback.describe(error)})."
            raise ModelError(text, "permanent", may_have_cost=False) from error
        if message.calls:
            return Reply("calls", message, None, None, "scripted")
        return Reply("answer" if message.text.strip() else "empty", message, None, None, "scripted")

    def _charge(self, answer: Answer) -> Charge:
        model = self.request.model
        if isinstance(answer, ModelError):
            # Counts that arrive before a stream breaks leave out what was generated after them.
            return self.reserved if answer.may_have_cost else NO_CHARGE
        if answer.tokens and answer.tokens.total:
            return metering.charge_for(model, answer.tokens)
        written = len(answer.message.text) + sum(len(c.arguments) for c in answer.message.calls)
        guess = Tokens(len(self.body) // 4, min(written // 4 + 1, self.request.max_output))
        return metering.charge_for(model, guess, estimated=True)


async def consult(question: Question) -> Answer | None:
    """Ask something that the run can do without. None if there is no room for it just now."""
    try:
        async with question.standing.attempt.ledger() as ledger:
            await question.reserve(ledger)
    except (Stopped, metering.Deferred):
        return None
    return await question.ask()
