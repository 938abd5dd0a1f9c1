"""The guards: everything that can stop a run, a turn or a call before it goes ahead.

This file lists them all, in the order in which they run. A guard is a plain function. To add one,
write it in the module of its topic, or in a new one, and add a line to the list where it belongs.

- A *run guard* gets the loaded run, and raises `Stopped` to halt or end it.
- A *call guard* gets a `Candidate`, and runs under the run's row lock. It lets the call pass by
  doing nothing. It refuses the call by raising `CallRefused`, whose text the model reads. It can
  also give the call its result with `tx.settle`, or make it wait with `waiting.hold`. No later
  guard then runs.

A call goes through its list more than once: before it asks for an approval, when it is about to
start, and again after its tool's own checks, which are hooks that run outside the lock. So a guard
must be safe to repeat. The last pass is in the very transaction that starts the call, so nothing
about the run can change between the guards and the start.

What a model or a tool returns is checked where it arrives: `call/proposals.py` refuses malformed
calls, `call/results.py` malformed results, and `turn/moves.py` malformed or unfinished answers.
"""

from collections.abc import Awaitable, Callable

from latchwork.activities.guards import approval, availability, repeats, run, threads, tool_rules
from latchwork.activities.guards.candidate import Candidate
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun

RunGuard = Callable[[LoadedRun], None]
CallGuard = Callable[[Candidate], Awaitable[None]]


def at_start(guard: CallGuard) -> CallGuard:
    """Return a guard that applies only to a call that is really about to run.

    It is skipped while a call is only being cleared or approved, and for a dry run's mutation.

    Args:
        guard: The guard.
    """

    async def limited(candidate: Candidate) -> None:
        if candidate.is_starting and not candidate.only_pretends:
            await guard(candidate)

    return limited


RUN_GUARDS: tuple[RunGuard, ...] = (
    run.require_active,
    run.require_active_tenant,
    run.require_authorised_principal,
    run.require_time_left,
)
"""These run before every turn and every call."""

TURN_GUARDS: tuple[RunGuard, ...] = (
    run.require_valid_input,
    run.require_progress,
)
"""These run before every turn, after the run guards."""

CALL_GUARDS: tuple[CallGuard, ...] = (
    approval.require_live_approval,
    tool_rules.require_permission,
    tool_rules.require_earlier_calls,
    threads.share_untrusted_mark,
    at_start(availability.require_unpaused),
    # An undo is checked on both sides of the lock. The first check spares it a pointless wait.
    at_start(availability.require_no_later_write),
    at_start(availability.take_locks),
    at_start(availability.require_no_later_write),
    # Repeats are answered before the precondition runs, since the first call's effect may fail it.
    repeats.answer_from_own_key,
    repeats.follow_earlier_tries,
    repeats.require_new_information,
    tool_rules.require_own_checks,
    # Only a call whose precondition holds may learn that someone else has used its key.
    repeats.answer_from_any_key,
    availability.set_start_time,
    approval.pretend_in_dry_run,
    approval.require_approval,
    at_start(availability.wait_for_start_time),
    at_start(availability.require_concurrency),
    at_start(availability.take_rate),
)
"""These run before every call, after the run guards."""

EDIT_GUARDS: tuple[CallGuard, ...] = (
    tool_rules.require_permission,
    tool_rules.require_earlier_calls,
    repeats.require_possible_edit,
)
"""These, with the tool's own checks, tell an approver at once that an edit would be refused.

They must change nothing. An edit that passes still meets all the call guards afterwards.
"""


async def admit(loaded_run: LoadedRun) -> Grant:
    """Apply the run guards, and return what the run may do at this moment.

    Args:
        loaded_run: The run.

    Raises:
        Stopped: A guard stops the run.
    """
    for guard in RUN_GUARDS:
        guard(loaded_run)
    return await run.current_grant(loaded_run)


async def admit_turn(loaded_run: LoadedRun) -> Grant:
    """Do what `admit` does, and then apply the turn guards.

    Args:
        loaded_run: The run.

    Raises:
        Stopped: A guard stops the run.
    """
    grant = await admit(loaded_run)
    for guard in TURN_GUARDS:
        guard(loaded_run)
    return grant


async def admit_call(candidate: Candidate) -> bool:
    """Apply the call guards, and return whether the call has passed them all.

    Args:
        candidate: The call.

    Raises:
        CallRefused: A guard refuses the call.
        ChecksDue: The tool's own checks must run first, outside the transaction.
    """
    for guard in CALL_GUARDS:
        await guard(candidate)
        if candidate.call.is_held:
            return False
    return True
