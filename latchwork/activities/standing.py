"""The gate that everything passes before it starts: is the run alive, authorised and in time?"""

from dataclasses import dataclass
from datetime import datetime

from latchwork.activities.attempt import Attempt, Stopped
from latchwork.activities.runtime import Served
from latchwork.agents.call import Call
from latchwork.agents.definition import Definition
from latchwork.agents.parameters import InvalidValue
from latchwork.machine.run import StopReason
from latchwork.store import definitions, queries
from latchwork.store.principals import Principal
from latchwork.store.rows import RunRow


@dataclass(frozen=True)
class Standing:
    """A run as an attempt found it, read without its lock."""

    run: RunRow
    principal: Principal | None
    now: datetime
    pinned: Definition
    attempt: Attempt

    @property
    def served(self) -> Served:
        if served := self.attempt.runtime.served.get(self.run.agent):
            return served
        raise LookupError(f"This worker has no agent named {self.run.agent!r}. Deploy it again.")

    def context(self, key: str = "") -> Call:
        run = self.run
        try:
            parsed = self.served.agent.parse_input(run.input)
        except InvalidValue as fault:
            raise Stopped(StopReason.INVALID_INPUT, f"The input is invalid: {fault}") from None
        return Call(
            key, run.id, run.end_user, run.principal, parsed, run.metadata, self.served.deps
        )

    def hook_values(self) -> dict[str, object]:
        """What an agent's hooks may take."""
        context = self.context()
        return {"call": context, **vars(context)}

    def admit(self) -> Principal:
        require_alive(self.run)
        if self.principal is None or not self.principal.can("run"):
            raise Stopped(
                StopReason.UNAUTHORIZED,
                f"The key of {self.run.principal}, who started this run, was revoked. "
                "Create it again to resume the run.",
            )
        allowed, spent = self.run.ceilings.seconds, self.run.seconds_at(self.now)
        if allowed is not None and spent >= allowed:
            raise out_of_budget("seconds", f"has run for {spent:.1f} of its {allowed:g} seconds")
        return self.principal


async def read_standing(attempt: Attempt) -> Standing:
    run, principal, now = await queries.snapshot(attempt.pool, attempt.run_id)
    return Standing(
        run, principal, now, await definitions.get(attempt.pool, run.definition), attempt
    )


def require_alive(run: RunRow) -> None:
    if run.cancel_reason:
        raise Stopped(StopReason.CANCELLED)


def out_of_budget(ceiling: str, state: str) -> Stopped:
    detail = f"The run {state}. To go on, resume it with a higher `{ceiling}`."
    return Stopped(StopReason.BUDGET, detail, ceiling=ceiling)
