"""One metered attempt at a model call, for whatever purpose."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from latchwork.activities import metering
from latchwork.activities.attempt import Stopped, Superseded
from latchwork.activities.metering import NO_CHARGE, Charge
from latchwork.activities.standing import Standing, require_alive
from latchwork.gateway import ModelError, Reply, Request, Tokens, render
from latchwork.machine.run import StopReason
from latchwork.store.database import insist
from latchwork.store.ledger import Ledger

T = TypeVar("T")


@dataclass
class Question:
    """A request that the budget has room for."""

    standing: Standing
    request: Request
    body: bytes
    reserved: Charge
    clamped: bool
    seconds: float = 0
    charge: Charge = NO_CHARGE

    @classmethod
    def of(
        cls, standing: Standing, request: Request, earlier: tuple[int, int] | None
    ) -> "Question":
        body = render(request)
        most = metering.most_input_tokens(request.model, len(body), earlier)
        reserved = metering.reservation(standing.run, request.model, most, request.max_output)
        if clamped := reserved.tokens.output < request.max_output:
            request = replace(request, max_output=reserved.tokens.output)
            body = render(request)
        return cls(standing, request, body, reserved, clamped)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body).hexdigest()

    def detail(self) -> dict[str, Any]:
        return {
            "request": self.digest,
            "max_output": self.request.max_output,
            **self.charge.detail(),
        }

    def reserve(self, ledger: Ledger) -> None:
        """An attempt that never reports keeps what it reserved."""
        require_alive(ledger.run)
        if (ledger.run.tokens, ledger.run.turn) != (
            self.standing.run.tokens,
            self.standing.run.turn,
        ):
            raise Superseded  # An earlier attempt has just reported, so start again from that.
        self.standing.attempt.claim(ledger.run)
        metering.spend(ledger.run, self.reserved)

    async def ask(self, reply: Awaitable[Reply]) -> Reply | ModelError:
        started = time.monotonic()
        try:
            answer: Reply | ModelError = await self.standing.attempt.unless_cancelled(reply)
        except ModelError as error:
            answer = error
        except Stopped:
            answer = ModelError("The run was cancelled while the model was replying.")
        self.seconds = time.monotonic() - started
        self.charge = self._charge(answer)
        return answer

    async def record(self, write: Callable[[Ledger], Awaitable[T]]) -> T:
        """Correct the reservation, and `write` the answer unless the run has moved on."""

        async def once() -> T | Exception:
            async with self.standing.attempt.ledger() as ledger:
                run = ledger.run
                metering.spend(run, self.charge, instead_of=self.reserved)
                if run.fence != self.standing.attempt.fence or run.cancel_reason:
                    text = "The run had moved on, so this attempt's reply was not used."
                    ledger.step(
                        "guard", "unused_reply", text, seconds=self.seconds, **self.detail()
                    )
                    return Stopped(StopReason.CANCELLED) if run.cancel_reason else Superseded()
                run.fence = None
                try:
                    return await write(ledger)
                except Stopped as stop:
                    return stop

        # Raised out here, so that what was spent is committed.
        if isinstance(outcome := await insist(once), Exception):
            raise outcome
        return outcome

    def _charge(self, answer: Reply | ModelError) -> Charge:
        model = self.request.model
        if isinstance(answer, ModelError):
            # Counts that arrive before a stream breaks leave out what was generated after them.
            return self.reserved if answer.may_have_cost else NO_CHARGE
        if answer.tokens and answer.tokens.total:
            return metering.charge_for(model, answer.tokens)
        written = len(answer.message.text) + sum(len(c.arguments) for c in answer.message.calls)
        guess = Tokens(len(self.body) // 4, min(written // 4 + 1, self.request.max_output))
        return metering.charge_for(model, guess, estimated=True)
