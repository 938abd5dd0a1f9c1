"""A call's way through its gates. `Check` and `Start` take the same one, `Start` under locks."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from latchwork import feedback
from latchwork.activities.attempt import Attempt, Stopped, Superseded
from latchwork.activities.call import admission, delegation, perform
from latchwork.activities.call.admission import Held
from latchwork.activities.call.authorise import authorise, is_distrusted, settled_by_approval
from latchwork.activities.call.builtins import Builtins
from latchwork.activities.call.lease import Lease
from latchwork.activities.call.proposals import Unusable, check_failed, moved, reason_of, rebind
from latchwork.activities.compatibility import require_refusable
from latchwork.activities.serving import leave_to_another
from latchwork.activities.standing import Grant, Standing, read_standing, require_alive
from latchwork.agents.builtins import BUILTINS
from latchwork.agents.errors import Refused, Retry
from latchwork.agents.gates import Assessment, Proposal
from latchwork.machine.call import CallStatus, Effect
from latchwork.machine.commands import Check, Start
from latchwork.machine.events import CallMoved, Launch
from latchwork.store.ledger import Ledger, Result
from latchwork.store.repeats import EarlierTry
from latchwork.store.rows import CallRow

Verdict = Assessment | Exception


async def act(attempt: Attempt, command: Check | Start) -> CallMoved:
    return await attempt.supervise(_act(attempt, command), partial(_report_stop, command))


async def _act(attempt: Attempt, command: Check | Start) -> CallMoved:
    seen = await attempt.glance((command.turn, command.position))
    standing, call = await read_standing(attempt, seen), seen.call
    assert call, "A call is on record before the machine hears of it."
    starting = isinstance(command, Start)
    if starting and call.status is CallStatus.STARTED:
        await leave_to_another(standing, call)
        return await perform.recover(standing, call)
    if call.status is not (CallStatus.CLEARED if starting else CallStatus.PROPOSED):
        return moved(call)
    await leave_to_another(standing, call)
    outcome = await _Passage(standing, await standing.admit(), call, starting).walk()
    if attempt.was_relayed:  # Otherwise the turns need the lock, and would only start over.
        standing.pass_on()
    return outcome


async def _report_stop(command: Check | Start, ledger: Ledger, stop: Stopped) -> CallMoved:
    call = await ledger.call(command.turn, command.position)
    if call.status is CallStatus.CLEARED:
        await ledger.release(call)
    return replace(moved(call), stop=stop.reason)


@dataclass
class _Passage:
    standing: Standing
    grant: Grant
    call: CallRow
    starting: bool
    proposal: Proposal | None = None
    """Set while the call is on its way."""
    retry_in: float | None = None
    child: Launch | None = None
    tries: list[EarlierTry] = field(default_factory=list)
    lease: Lease | None = None
    has_marked_started: bool = False

    async def walk(self) -> CallMoved:
        attempt = self.standing.attempt
        await self._pass(self._admit)
        if self.proposal and self.proposal.tool.has_checks:
            # Users' code runs between two transactions, so that it holds no connection.
            verdict = await attempt.unless_cancelled(_assess(self.proposal))
            seen = await attempt.glance((self.call.turn, self.call.position))
            self.standing = await read_standing(attempt, seen)
            await leave_to_another(self.standing, self.call)  # A deploy may have come meanwhile.
            self.grant = await self.standing.admit()
            await self._pass(partial(self._conclude, self.proposal, verdict))
        if self.proposal and self.call.status is CallStatus.STARTED:
            return await perform.run(self.standing, self.proposal, self.call, self.lease)
        return replace(moved(self.call, self.retry_in), child=self.child)

    async def _pass(self, gates: Callable[[Ledger], Awaitable[None]]) -> None:
        seen, proposal = self.call, self.proposal

        async def through(ledger: Ledger) -> None:
            require_alive(ledger.run)
            self.call = await ledger.call(seen.turn, seen.position)
            self.proposal, self.retry_in = proposal, None
            if (self.call.status, self.call.fence) != (seen.status, seen.fence):
                raise Superseded
            self.standing.attempt.claim(self.call)
            try:
                await gates(ledger)
            except Unusable as unusable:
                if unusable.guard == "tool_changed":
                    await require_refusable(ledger.connection, self.standing, self.call)
                self.proposal = None
                await unusable.refuse(ledger, self.call)
            except Held as held:
                self.proposal = None
                self.retry_in = await held.hold(ledger, self.call)

        try:
            await self.standing.attempt.change(through)
        except (Exception, asyncio.CancelledError):
            if self.has_marked_started:  # The commit may have landed, and only its reply been lost.
                await perform.take_back(self.standing, self.call, self.lease)
            raise

    async def _admit(self, ledger: Ledger) -> None:
        call = self.call
        if not call.counted:
            call.counted = True
            ledger.run.tool_calls += 1
        proposal = await rebind(ledger.connection, self.standing, call)
        if await settled_by_approval(ledger, call):
            return
        await admission.require_allowed(ledger.connection, self.standing, self.grant, proposal)
        if self.starting and not self._only_pretends:
            await admission.require_unpaused(ledger, proposal.tool)
            # The first check spares an undo from waiting on a lock that is held in doubt.
            await admission.require_no_later_write(ledger, call)
            await admission.take_locks(ledger, call)
            await admission.require_no_later_write(ledger, call)
        # Its own effect may have spoilt the precondition, so a repeat is answered first. That
        # someone else has used its key is not for this run to know before the precondition holds.
        if await admission.answer_by_key(ledger, call, proposal, own_only=True):
            return
        self.tries = await admission.follow_earlier_tries(ledger, call, proposal)
        if call.answered:
            return
        await admission.require_news(ledger, call, proposal)
        self.proposal = proposal = proposal.with_key(call.key or call.own_key)
        if not proposal.tool.has_checks:
            await self._start(ledger, proposal, await _assess(proposal))

    async def _conclude(self, proposal: Proposal, verdict: Verdict, ledger: Ledger) -> None:
        """What could have changed while the tool's own checks ran is asked again."""
        call = self.call
        if await settled_by_approval(ledger, call):
            return
        await admission.require_allowed(ledger.connection, self.standing, self.grant, proposal)
        if self.starting and not self._only_pretends:
            await admission.require_unpaused(ledger, proposal.tool)
        self.tries = await admission.follow_earlier_tries(ledger, call, proposal)
        if not call.answered:
            self.proposal = proposal = proposal.with_key(call.key or call.own_key)
            await self._start(ledger, proposal, verdict)

    async def _start(self, ledger: Ledger, proposal: Proposal, verdict: Verdict) -> None:
        call, tool = self.call, proposal.tool
        if isinstance(verdict, Exception):
            return await self._turn_back(ledger, verdict)
        if await admission.answer_by_key(ledger, call, proposal, own_only=False):
            return None
        if self._only_pretends:
            needs_person = is_distrusted(ledger.run, tool) or (
                tool.gated and not verdict.rule_approves
            )
            text = feedback.dry_run(verdict.summary, needs_person)
            detail = {"guard": "dry_run", "summary": verdict.summary, "facts": verdict.facts}
            return await ledger.settle(
                call, CallStatus.SUCCEEDED, Result("", text), needs_person=needs_person, **detail
            )
        await authorise(ledger, call, proposal, verdict, self.tries)
        if call.status is CallStatus.AWAITING:
            return await ledger.release(call)
        if not self.starting:
            return None
        if tool is BUILTINS.get(tool.name):
            return await self._run_builtin(ledger, proposal)
        if wait := await admission.rate_wait(ledger, tool):
            raise Held("rate", f"Waiting for room in the rate limit of {tool.name}", wait)
        admission.mark_untrusted(ledger, tool)
        if tool.agent:
            self.child = await delegation.spawn(ledger, self.standing, self.grant, call, tool.agent)
            return None
        call.move(CallStatus.STARTED)
        call.started_at, call.tries = ledger.now, call.tries + 1
        self.lease = Lease.take(ledger, self.standing.attempt, call)
        self.has_marked_started = call.effect is not Effect.READ
        return None

    async def _run_builtin(self, ledger: Ledger, proposal: Proposal) -> None:
        try:
            result = await Builtins(ledger, self.standing, self.grant, self.call).run(
                proposal.values
            )
        except Refused as refusal:
            return await self._turn_back(ledger, refusal)
        if result:
            await ledger.settle(self.call, CallStatus.SUCCEEDED, result)
        return None

    async def _turn_back(self, ledger: Ledger, error: Exception) -> None:
        """A check that cannot be completed fails closed."""
        call = self.call
        if isinstance(error, Refused):
            reason = reason_of(error)
            raise Unusable("precondition", feedback.refused(call.tool, reason), quoted=reason)
        if not isinstance(error, Retry) or call.tries + 1 >= perform.MAX_TRIES:
            raise check_failed(call, error)
        call.tries += 1
        self.retry_in = await perform.put_off(ledger, call, error)

    @property
    def _only_pretends(self) -> bool:
        """A child really runs, as a dry run of its own."""
        return (
            self.standing.run.dry_run
            and self.call.effect is not Effect.READ
            and not self.call.child
        )


async def _assess(proposal: Proposal) -> Verdict:
    try:
        return await proposal.assess()
    except Exception as error:
        return error
