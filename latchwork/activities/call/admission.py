"""The gates of a call that need only the rows: permission, order, repeats, pauses and locks."""

from contextlib import suppress
from typing import Any

from latchwork import feedback
from latchwork.activities.call.builtins import handle_of
from latchwork.activities.call.proposals import Unusable
from latchwork.activities.standing import Grant, Standing
from latchwork.agents.gates import Proposal
from latchwork.agents.parameters import InvalidValue
from latchwork.agents.template import canonical
from latchwork.agents.tool import AnyTool
from latchwork.machine.call import CallStatus, Effect
from latchwork.store import copies, locks, pauses, precedents, rates
from latchwork.store.database import Queryable
from latchwork.store.ledger import Ledger, Result, is_in_doubt
from latchwork.store.rows import CallRow


class Held(Exception):
    """The call must wait: for some seconds, or until a person acts."""

    def __init__(self, guard: str, why: str, seconds: float | None) -> None:
        self.guard, self.why, self.seconds = guard, why, seconds

    async def hold(self, ledger: Ledger, call: CallRow) -> float | None:
        await ledger.release(call)
        if self.seconds is None:
            call.move(CallStatus.BLOCKED)
        if call.waits_for != self.why:
            call.waits_for = self.why
            ledger.step("guard", self.guard, f"{self.why}.", call=call)
        return self.seconds


async def require_allowed(
    db: Queryable, standing: Standing, grant: Grant, proposal: Proposal
) -> None:
    """The menu, enforced again now that the arguments are known and time may have passed."""
    tool = proposal.tool
    if not grant.allows(tool):
        why = "this run is no longer permitted to use it"
        raise Unusable("permission", feedback.not_offered(tool.name, why))
    done = await precedents.successes(db, standing.run.id, tool.after) if tool.after else []
    for name in tool.after:
        earlier = standing.agent.toolbox[name]
        shared = [each for each in tool.argument_names if each in earlier.argument_names]
        wanted = canonical([proposal.values.get(each) for each in shared])
        if wanted not in (_values(earlier, given, shared) for made, given in done if made == name):
            same = f" for the same {', '.join(shared)}" if shared else ""
            raise Unusable(
                "after", feedback.not_offered(tool.name, f"{name} must succeed first{same}")
            )


async def require_news(ledger: Ledger, call: CallRow) -> None:
    if call.effect is not Effect.READ and await precedents.repeats_without_learning(
        ledger.connection, ledger.run, call
    ):
        raise Unusable("repeat", feedback.repeated_mutation(call.tool))


async def answer_by_key(ledger: Ledger, call: CallRow, tool: AnyTool, *, own_only: bool) -> bool:
    """Settle a call whose business key has been used, without running it."""
    if call.business_key is None:
        return False
    first = await precedents.first_with_key(ledger.connection, ledger.run, call.business_key)
    if first is None or (own_only and not first.same_owner):
        return False
    if first.fingerprint != call.fingerprint:
        raise Unusable("key", feedback.key_reused(call.tool), done_in=first.run)
    mark_untrusted(ledger, tool)
    result, total = Result(first.result), len(first.result)
    if not await copies.claim(ledger.connection, first.run, call.run):
        result = Result(feedback.done_but_erased(call.tool))
    elif total > tool.max_output:
        note = feedback.cut_short(tool.max_output, total, total, handle_of(call))
        result = Result(first.result[: tool.max_output], note, first.result)
    await ledger.settle(call, CallStatus.SUCCEEDED, result, guard="key", done_in=first.run)
    return True


async def take_locks(ledger: Ledger, call: CallRow) -> None:
    acquired = await locks.acquire(ledger, call)
    for holder in await locks.holders(ledger.connection, call):
        wanted = call.resource if call.resource and call.resource == holder.resource else "its key"
        why = f"Waiting for {wanted}, held by {holder.tool} (call {holder.label} of {holder.run})"
        if is_in_doubt(holder):
            raise Held("resource", f"{why}, whose outcome a person must first resolve", None)
        busy = (ledger.now - (holder.started_at or ledger.now)).total_seconds()
        raise Held("resource", why, min(5, 0.2 + max(0, busy) / 4))
    if not acquired:  # It has just been released.
        raise Held("resource", call.waits_for or "Waiting for a lock", 0.05)


async def require_unpaused(ledger: Ledger, tool: AnyTool) -> None:
    if by := await ledger.paused_by(tool.name):
        raise Held("paused", f"Waiting for {tool.name} to be resumed: {by} paused it", None)


async def rate_wait(ledger: Ledger, tool: AnyTool) -> float | None:
    return await rates.take(ledger, (f"tool:{tool.name}", tool.rate, 1)) if tool.rate else None


async def is_still_blocked(db: Queryable, call: CallRow) -> bool:
    return call.tool in await pauses.paused(db) or any(
        map(is_in_doubt, await locks.holders(db, call))
    )


def mark_untrusted(ledger: Ledger, tool: AnyTool) -> None:
    """Before the body runs, since even its errors can carry a stranger's words."""
    if tool.untrusted:
        ledger.distrust(f"an untrusted result of {tool.name}")


def _values(tool: AnyTool, arguments: dict[str, Any], names: list[str]) -> Any:
    with suppress(InvalidValue):  # Its schema may have changed since.
        arguments = tool.parameters.validate(arguments)
    return canonical([arguments.get(name) for name in names])
