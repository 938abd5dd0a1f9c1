"""The guards that stop a whole run: one that is cancelled, unauthorised, out of time or stuck."""

from latchwork.activities.runtime.attempt import Stopped, Superseded
from latchwork.activities.runtime.loaded_run import Grant, LoadedRun, out_of_budget, require_alive
from latchwork.machine.run import RunStatus
from latchwork.machine.stops import StopReason
from latchwork.store import progress


def require_active(loaded_run: LoadedRun) -> None:
    """Stop work for a run that has been cancelled or halted, or has lost its workflow.

    Args:
        loaded_run: The run.

    Raises:
        Stopped: The run has been cancelled.
        Superseded: The workflow that asked for the work may no longer act for the run.
    """
    require_alive(loaded_run.run)
    if loaded_run.run.status is RunStatus.HALTED:  # Only an outdated workflow still asks for work.
        raise Superseded


def require_authorised_principal(loaded_run: LoadedRun) -> None:
    """Halt a run whose principal has been revoked, or may no longer run agents.

    Args:
        loaded_run: The run.
    """
    principal = loaded_run.principal
    if not (principal and principal.can("run") and principal.reaches(loaded_run.run.tenant)):
        raise Stopped(
            StopReason.UNAUTHORIZED,
            f"{loaded_run.run.principal}, who started this run, may no longer run agents. "
            "Give that permission back, create a revoked key again or rotate an expired one. "
            "Then resume the run.",
        )


def require_active_tenant(loaded_run: LoadedRun) -> None:
    """Halt a run whose tenant is suspended.

    Args:
        loaded_run: The run.
    """
    if loaded_run.is_suspended:
        raise Stopped(StopReason.SUSPENDED, StopReason.SUSPENDED.meaning)


def require_time_left(loaded_run: LoadedRun) -> None:
    """Halt a run that has used up its budget's `seconds`.

    Args:
        loaded_run: The run.
    """
    allowed, spent = loaded_run.run.ceilings.seconds, loaded_run.run.seconds_at(loaded_run.now)
    if allowed is not None and spent >= allowed:
        raise out_of_budget("seconds", f"has run for {spent:.1f} of its {allowed:g} seconds")


def require_valid_input(loaded_run: LoadedRun) -> None:
    """Stop a run before it spends a token on an input that its agent cannot take.

    Args:
        loaded_run: The run.
    """
    loaded_run.context()  # This parses the input, and raises `Stopped` if it is invalid.


def require_progress(loaded_run: LoadedRun) -> None:
    """Halt a run whose model has gone on repeating itself after a warning.

    Args:
        loaded_run: The run.
    """
    stale = 0 if loaded_run.run.undoes else progress.stale_turns(loaded_run.run)
    if stale >= progress.HALT_AFTER:
        raise Stopped(
            StopReason.STUCK,
            f"For {stale} turns the model only repeated calls and got the same results, despite a "
            "warning. Send the run a message that helps and resume it, or cancel it.",
        )


async def current_grant(loaded_run: LoadedRun) -> Grant:
    """Return the permissions that the run has now, as narrowed by its `permissions` hooks.

    Latchwork is not told when a token's issuer removes a user. So permissions that came from a
    token count only for a while, unless a hook confirms them by including `run` in its answer.

    Args:
        loaded_run: A run that has passed `require_authorised_principal`.

    Raises:
        Stopped: A hook failed, or the permissions were confirmed too long ago.
    """
    principal, narrowed = loaded_run.principal, await loaded_run.narrowed_permissions()
    assert principal
    if (confirmed := principal.vouched_at) and "run" not in (narrowed or ()):
        age = (loaded_run.now - confirmed).total_seconds()
        if age > loaded_run.attempt.runtime.claims_seconds:
            raise Stopped(
                StopReason.UNAUTHORIZED,
                f"The permissions of {principal.id} were last confirmed on "
                f"{confirmed:%Y-%m-%d at %H:%M} UTC, which is too long ago. "
                "They can sign in again, then resume the run. To let runs wait longer, give the "
                "agent a `permissions` hook that confirms `run`.",
            )
    return Grant(principal, narrowed)
