"""Starting a run for someone's own workflow, and reading how it ended."""

from dataclasses import asdict
from typing import Any

from pydantic import ValidationError
from temporalio import activity

from latchwork.activities.attempt import Attempt
from latchwork.activities.call.delegation import launch_of
from latchwork.agents.parameters import InvalidValue
from latchwork.store import definitions, principals, queries, starting
from latchwork.store.errors import RequestError
from latchwork.store.glances import glance
from latchwork.store.principals import Principal
from latchwork.store.submitting import Fetch, Submit

_SYSTEM = Principal("", {"admin"})


async def submit(attempt: Attempt, command: Submit) -> dict[str, Any]:
    if (principal := await principals.find(attempt.pool, command.principal)) is None:
        return {"refused": f"There is no principal named {command.principal!r}, or it was revoked."}
    key = f"temporal:{activity.info().workflow_run_id}"
    try:
        new = starting.NewRun.model_validate(command.request)
        run_id, _ = await starting.start(attempt.runtime.database, principal, new, key)
    except ValidationError as error:
        return {"refused": str(InvalidValue.of(error))}
    except RequestError as error:
        return {"refused": str(error)}
    run = (await glance(attempt.pool, run_id)).run
    launch = launch_of(run, await definitions.get(attempt.pool, run.definition))
    return {"launch": asdict(launch), "task_queue": run.task_queue}


async def fetch(attempt: Attempt, command: Fetch) -> dict[str, Any]:
    run = await queries.run(attempt.pool, _SYSTEM, command.run)
    return run.model_dump(mode="json", include={"id", "status", "output", "stop", "usage"})
