"""The activities of `AgentWorkflow`, which runs an agent for an application's own workflow.

Any workflow in the Temporal namespace can call `submit` and `fetch`, and none presents an API key.
So they act only for principals that were granted `latchwork:workflows`. They return a refusal as
`{"refused": reason}`, since Temporal would retry an exception.

`fire` is the activity of `FiringWorkflow`, which cleans up after the first release's schedules.
"""

from dataclasses import asdict
from typing import Any

from pydantic import ValidationError
from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from latchwork.activities.call.delegation import launch_of
from latchwork.activities.runtime.attempt import Attempt
from latchwork.agents.values.parameters import InvalidValue
from latchwork.store import definitions
from latchwork.store.auth import principals, tenants
from latchwork.store.auth.principals import WORKFLOWS, Principal
from latchwork.store.db import tenancy
from latchwork.store.errors import RequestError
from latchwork.store.queries import listings
from latchwork.store.runs import starting
from latchwork.store.runs.snapshots import read_snapshot
from latchwork.store.runs.starting import Fetch, Submit
from latchwork.store.schedules import firings, schedules

_SYSTEM = Principal("", {"admin"})


async def submit(attempt: Attempt, command: Submit) -> dict[str, Any]:
    """Create a run, or find the one that an earlier attempt created.

    Args:
        attempt: This attempt at the activity.
        command: The request, and the principal to act as.

    Returns:
        The run's `launch` and `task_queue`, with which to start its workflow, or a refusal.
    """
    if (principal := await _usable_principal(attempt, command.principal)) is None:
        return {
            "refused": f"A workflow cannot act as {command.principal!r}. That takes a principal "
            f"that exists, is not revoked, and has the permission {WORKFLOWS!r}."
        }
    try:
        request = dict(command.request)
        named = request.pop("tenant", None)
        wanted = principal.tenant if named is None else str(named)
        tenancy.enter(await tenants.admit(attempt.pool, principal, wanted))
        new = starting.NewRun.model_validate(request)
        run_id, _ = await starting.start(
            attempt.runtime.database, principal, new, _idempotency_key()
        )
    except ValidationError as error:
        return {"refused": str(InvalidValue.of(error))}
    except RequestError as error:
        return {"refused": str(error)}
    run = (await read_snapshot(attempt.pool, run_id)).run
    launch = launch_of(run, await definitions.get(attempt.pool, run.definition))
    return {"launch": asdict(launch), "task_queue": run.task_queue}


async def fetch(attempt: Attempt, command: Fetch) -> dict[str, Any]:
    """Return a run's id, status, output, stop and usage, or a refusal.

    Args:
        attempt: This attempt at the activity.
        command: The run to read.
    """
    tenancy.enter(await attempt.runtime.tenant_of(command.run))
    run = await listings.run(attempt.pool, _SYSTEM, command.run)
    # A workflow learns how its own run ended even if the grant has been taken away since.
    own = await starting.run_with_key(attempt.pool, run.principal, _idempotency_key())
    if not ((own and own.id == run.id) or await _usable_principal(attempt, run.principal)):
        return {"refused": f"This workflow did not start {run.id}, and may not read it."}
    return run.model_dump(mode="json", include={"id", "status", "output", "stop", "usage"})


async def _usable_principal(attempt: Attempt, name: str) -> Principal | None:
    """Return the principal of this name, if workflows may act as it."""
    principal = await principals.find(attempt.pool, name)
    return principal if principal and principal.can(WORKFLOWS) else None


def _idempotency_key() -> str:
    """Return the idempotency key of the one run that the calling workflow starts."""
    return f"temporal:{activity.info().workflow_run_id}"


async def delete_leftover_schedule(attempt: Attempt, command: firings.Fire) -> str:
    """Delete a leftover Temporal Schedule that has fired, and start no run.

    Schedules now fire from their rows. This catches a Temporal Schedule that `take_over` does not
    know of, as after a restore. `take_over` itself deletes those that it knows of, after
    reading whether they are paused.

    Args:
        attempt: This attempt at the activity.
        command: The firing.
    """
    if command.schedule not in await schedules.still_in_temporal(attempt.pool):
        try:
            await activity.client().get_schedule_handle(command.schedule).delete()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
    return "ignored"
